"""What DuckDB reads: blocks of CSV text, and Parquet files. No cell becomes a Python object."""

import glob
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from trainer.data.cells import EXACT_INTEGERS, NUMERIC, Cells, Table, text_cells
from trainer.data.header import Request, positions_to_read, respell
from trainer.data.notes import Notes
from trainer.data.numerals import decimal_mark
from trainer.errors import DataError

PARQUET_BLOCK_CELLS = 8 << 20
_FLOAT_TYPES = ("FLOAT", "DOUBLE", "DECIMAL")


def _connect() -> duckdb.DuckDBPyConnection:
    # Nothing is downloaded, and nothing spills into the user's folder.
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def read_csv(
    content: bytes,
    separator: str,
    width: int,
    positions: Mapping[str, int],
    numeric: Collection[str],
    mark: str,
) -> tuple[dict[str, Cells], int] | None:
    """The columns and the row count of UTF-8 text with no header, or None if DuckDB finds a fault in it.

    In `numeric` columns it converts the cells that are plainly numbers. All others stay text.
    """
    numeric = set(numeric)
    casts, texts = ["*"], {}
    for name, position in positions.items():
        cell = texts[name] = f"c{position}"
        if name in numeric:
            # A column such as 007 holds codes, and DuckDB would take 1_000 for a number.
            odd = f"({cell} >= '00' AND {cell} < '0:') OR contains({cell}, '_')"
            if mark == "comma":
                odd, cell = f"{odd} OR contains({cell}, '.')", f"replace({cell}, ',', '.')"
            casts.append(f"CASE WHEN NOT ({odd}) THEN TRY_CAST({cell} AS DOUBLE) END AS n{position}")
            texts[name] = f"CASE WHEN n{position} IS NULL THEN c{position} END"
    numbers = {name: f"n{positions[name]}" for name in numeric}
    types = ", ".join(f"c{position}: 'VARCHAR'" for position in range(width))
    source = (
        f"(SELECT {', '.join(casts)} FROM read_csv(?, delim=?, columns={{{types}}}, header=false, "
        "auto_detect=false, quote='\"', escape='\"', comment='', new_line='\\n', strict_mode=true, "
        "hive_partitioning=false, buffer_size=4194304))"
    )
    with tempfile.TemporaryDirectory() as folder, _connect() as connection:
        path = Path(folder, "block.csv")
        path.write_bytes(content)
        try:
            return _fetch(connection, source, [glob.escape(str(path)), separator], numbers, texts)
        except duckdb.Error:
            return None


def read_parquet(path: Path, request: Request, notes: Notes) -> Iterator[Table]:
    """The file's rows in consecutive tables, of which there is at least one."""
    source, pattern = "read_parquet(?, hive_partitioning=false)", [glob.escape(str(path.absolute()))]
    try:
        with _connect() as connection:
            described = connection.execute(f"DESCRIBE SELECT * FROM {source}", pattern).fetchall()
            names = respell([column[0] for column in described], request.known)
            numbers, texts = {}, {}
            for name, position in positions_to_read(str(path), names, request, notes).items():
                cell, kind = f"#{position + 1}", described[position][1]
                texts[name] = f"CAST({cell} AS VARCHAR)"
                if kind.startswith(_FLOAT_TYPES) and not kind.endswith("]"):
                    numbers[name], texts[name] = f"CAST({cell} AS DOUBLE)", "CAST(NULL AS VARCHAR)"
                elif kind.endswith(("INT", "INTEGER")):
                    exact = f"abs(CAST({cell} AS DOUBLE)) < {EXACT_INTEGERS}"
                    numbers[name] = f"CASE WHEN {exact} THEN CAST({cell} AS DOUBLE) END"
                    texts[name] = f"CASE WHEN NOT {exact} THEN {texts[name]} END"
            total = connection.execute(f"SELECT count(*) FROM {source}", pattern).fetchall()[0][0]
            step = max(1, PARQUET_BLOCK_CELLS // max(1, len(texts)))
            for start in range(0, max(total, 1), step):
                block = f"(SELECT * FROM {source} LIMIT {step} OFFSET {start})"
                columns, count = _fetch(connection, block, pattern, numbers, texts)
                mark = decimal_mark(cells.texts for cells in columns.values())
                yield Table(str(path), names, columns, np.arange(count) + start + 1, "row", mark)
                if total > step:
                    notes.progress(f"Reading {path.name}", start + count, total)
    except duckdb.Error as error:
        raise DataError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _fetch(
    connection: duckdb.DuckDBPyConnection,
    source: str,
    parameters: Sequence[str],
    numbers: Mapping[str, str],
    texts: Mapping[str, str],
) -> tuple[dict[str, Cells], int]:
    """Cells from SQL expressions: one for each column's text, and one for its numbers if it has any."""
    indexes = {name: index for index, name in enumerate(texts)}
    selected = [f"{texts[name]} AS text{index}" for name, index in indexes.items()]
    selected += [f"coalesce({numbers[name]}, 'nan'::DOUBLE) AS number{indexes[name]}" for name in numbers]
    connection.execute(
        f"CREATE OR REPLACE TEMP TABLE block AS SELECT {', '.join(selected) or '1'} FROM {source}", parameters
    )
    counts = ", ".join(["count(*)", *(f"count(text{index})" for index in indexes.values())])
    row_count, *text_counts = connection.execute(f"SELECT {counts} FROM block").fetchall()[0]

    columns = {}
    for name, index in indexes.items():
        values = _column(connection, f"SELECT number{index} FROM block") if name in numbers else None
        if not text_counts[index]:
            columns[name] = Cells(None, (), np.full(row_count, np.nan) if values is None else values)
            continue
        cell = f"text{index}"
        connection.execute(
            f"CREATE TYPE known AS ENUM (SELECT DISTINCT {cell} FROM block WHERE {cell} NOT NULL)"
        )
        distinct = connection.execute("SELECT enum_range(NULL::known)").fetchall()[0][0]
        blank = len(distinct) if values is None else NUMERIC
        codes = _column(connection, f"SELECT coalesce(enum_code({cell}::known)::INTEGER, {blank}) FROM block")
        connection.execute("DROP TYPE known")
        has_blanks = values is None and text_counts[index] < row_count
        columns[name] = text_cells(codes, [*distinct, ""] if has_blanks else distinct, values)
    return columns, row_count


def _column(connection: duckdb.DuckDBPyConnection, query: str) -> Any:
    return np.asarray(next(iter(connection.execute(query).fetchnumpy().values())))
