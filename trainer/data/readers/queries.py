"""What DuckDB reads: blocks of CSV text, and Parquet files."""

import glob
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from trainer.data.notes import Notes
from trainer.data.parsing.dates import ISO_TIME
from trainer.data.parsing.numerals import MISSING_MARKERS, decimal_mark
from trainer.data.readers.cells import EXACT_INTEGERS, Cells, Table, cells_of_strings, text_cells
from trainer.data.readers.delimited import CsvPlan
from trainer.data.readers.header import Request, positions_to_read, respell
from trainer.data.readers.totals import is_label
from trainer.errors import DataError

PARQUET_BLOCK_CELLS = 8 << 20
# With more distinct texts than this, Python's dict codes a column faster than DuckDB's enum.
_LARGEST_ENUM = 10_000
# What a number's expression gives for an empty cell, and for one that sends its whole column back to text.
_EMPTY, _ODD = "'nan'::DOUBLE", "'inf'::DOUBLE"


def _connect() -> duckdb.DuckDBPyConnection:
    # Nothing is downloaded, and nothing spills into the user's folder.
    settings = {
        "autoinstall_known_extensions": "false",
        "autoload_known_extensions": "false",
        "temp_directory": "",
        # Our queries have none, and the search takes a millisecond a column.
        "disabled_optimizers": "common_subexpressions",
    }
    connection = duckdb.connect(config={**settings})
    connection.execute("SET enable_progress_bar = false")
    return connection


def read_csv(content: bytearray, plan: CsvPlan) -> tuple[dict[str, Cells], int] | None:
    """The columns and the row count of UTF-8 text with no header, or None if DuckDB finds a fault in it."""
    texts = {name: f"c{position}" for name, position in plan.positions.items()}
    has_underscores = b"_" in content
    numbers = {
        name: _csv_number(texts[name], plan.decimal, name in plan.whole, has_underscores)
        for name in texts
        if name in plan.numeric
    }
    numbers |= {name: _csv_time(texts[name]) for name in texts if name in plan.times}
    types = ", ".join(f"c{position}: 'VARCHAR'" for position in range(plan.width))
    source = (
        f"read_csv(?, delim=?, columns={{{types}}}, header=false, auto_detect=false, quote='\"', "
        "escape='\"', comment='', new_line='\\n', strict_mode=true, hive_partitioning=false, "
        "buffer_size=4194304)"
    )
    if (connection := getattr(plan.by_thread, "connection", None)) is None:
        connection = plan.by_thread.connection = _connect()
        connection.execute("SET threads = 1")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "block.csv")
        try:
            path.write_bytes(content)
            return _fetch(
                connection, source, [glob.escape(str(path)), plan.separator], numbers, texts, plan.times
            )
        except (duckdb.Error, OSError):
            return None


def _csv_number(cell: str, decimal: str, is_whole: bool, has_underscores: bool) -> str:
    # 007 is a code, DuckDB would take 1_000 for a number, and beside decimal commas 1.234 is over a thousand.
    checks = {
        f"({cell} >= '00' AND {cell} < '0:')": is_whole,
        f"contains({cell}, '_')": has_underscores,
        f"contains({cell}, '.')": decimal == "comma",
    }
    digits = f"replace({cell}, ',', '.')" if decimal == "comma" else cell
    number = f"TRY_CAST({digits} AS DOUBLE)"
    if odd := " OR ".join(check for check, applies in checks.items() if applies):
        number = f"CASE WHEN NOT ({odd}) THEN {number} END"
    return _or_empty(number, cell)


def _csv_time(cell: str) -> str:
    seconds = f"epoch(TRY_CAST({cell} AS TIMESTAMP))"
    return _or_empty(f"CASE WHEN regexp_full_match({cell}, '{ISO_TIME.pattern}') THEN {seconds} END", cell)


def _or_empty(number: str, cell: str) -> str:
    markers = ", ".join(f"'{marker}'" for marker in sorted(MISSING_MARKERS))
    is_empty = f"{cell} IS NULL OR list_contains([{markers}], lower(trim({cell})))"
    return f"coalesce({number}, CASE WHEN {is_empty} THEN {_EMPTY} ELSE {_ODD} END)"


def read_parquet(unpacked: Path, path: Path, request: Request, notes: Notes) -> Iterator[Table]:
    """The file's rows in consecutive tables, of which there is at least one."""
    source, pattern = "read_parquet(?, hive_partitioning=false)", [glob.escape(str(unpacked.absolute()))]
    try:
        with _connect() as connection:
            described = connection.execute(f"DESCRIBE SELECT * FROM {source}", pattern).fetchall()
            names = respell([column[0] for column in described], request.known)
            numbers, texts, times = {}, {}, set()
            for name, position in positions_to_read(str(path), names, request, notes).items():
                cell, kind = f"#{position + 1}", described[position][1]
                texts[name], number = f"{cell}::VARCHAR", f"coalesce({cell}::DOUBLE, {_EMPTY})"
                if kind.startswith(("FLOAT", "DOUBLE", "DECIMAL")) and not kind.endswith("]"):
                    numbers[name] = number
                elif kind.startswith("TIMESTAMP") and not kind.endswith("]") and name not in request.as_text:
                    numbers[name] = f"coalesce(epoch_us({cell}) / 1e6, {_EMPTY})"
                    times.add(name)
                elif kind.endswith(("INT", "INTEGER")):
                    numbers[name] = (
                        f"CASE WHEN abs({cell}::DOUBLE) >= {EXACT_INTEGERS} THEN {_ODD} ELSE {number} END"
                    )
            total = connection.execute(f"SELECT count(*) FROM {source}", pattern).fetchall()[0][0]
            unread = [
                f"#{position + 1}"
                for position, name in enumerate(names)
                if name not in texts and described[position][1] == "VARCHAR"
            ]
            step = max(1, PARQUET_BLOCK_CELLS // max(1, len(texts)))
            for start in range(0, max(total, 1), step):
                block = f"(SELECT * FROM {source} LIMIT {step} OFFSET {start})"
                columns, count = _fetch(connection, block, pattern, numbers, texts, times)
                mark = decimal_mark(cells.texts for cells in columns.values())
                lines = np.arange(count) + start + 1
                is_end = start + count == total > 1
                labels = _last_label(connection, source, pattern, unread, total) if is_end else {}
                yield Table(
                    str(path), names, columns, lines, "row", mark, unread_labels=labels, has_nulls=True
                )
                if total > step:
                    notes.progress(f"Reading {path.name}", start + count, total)
    except duckdb.Error as error:
        raise DataError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _last_label(
    connection: duckdb.DuckDBPyConnection, source: str, pattern: list[str], cells: Sequence[str], total: int
) -> dict[int, str]:
    """The likes of Total, by row, if the last row and no other has it in one of these text columns."""
    if not cells:
        return {}
    query = f"SELECT {', '.join(cells)} FROM {source} OFFSET {total - 1}"
    for cell, last in zip(cells, connection.execute(query, pattern).fetchall()[0], strict=True):
        count = f"SELECT count(*) FROM {source} WHERE {cell} = ?"
        if is_label(last) and connection.execute(count, [*pattern, last]).fetchall()[0][0] == 1:
            return {total: last}
    return {}


def _fetch(
    connection: duckdb.DuckDBPyConnection,
    source: str,
    parameters: Sequence[str],
    numbers: Mapping[str, str],
    texts: Mapping[str, str],
    times: Collection[str] = (),
) -> tuple[dict[str, Cells], int]:
    """Cells from SQL expressions: one for each column as text, and for some, one to try first as numbers."""
    aliases = {name: f"column{index}" for index, name in enumerate(texts)}
    selected = ", ".join(f"{numbers.get(name, texts[name])} AS {alias}" for name, alias in aliases.items())
    create = f"CREATE OR REPLACE TEMP TABLE block AS SELECT {selected or '1'} FROM {source}"
    row_count = connection.execute(create, parameters).fetchall()[0][0]
    values = dict(zip(numbers, _arrays(connection, [aliases[name] for name in numbers]), strict=True))
    odd = {name: texts[name] for name in numbers if np.isinf(values[name]).any()}
    columns = {
        name: Cells(None, (), values[name], name in times) if name in numbers else _coded(connection, alias)
        for name, alias in aliases.items()
    }
    return columns | (_fetch(connection, source, parameters, {}, odd)[0] if odd else {}), row_count


def _coded(connection: duckdb.DuckDBPyConnection, column: str) -> Cells:
    cell = f"coalesce({column}, '')"
    if (
        connection.execute(f"SELECT approx_count_distinct({column}) FROM block").fetchall()[0][0]
        > _LARGEST_ENUM
    ):
        return cells_of_strings(_arrays(connection, [cell])[0].tolist())
    connection.execute(f"CREATE OR REPLACE TYPE known AS ENUM (SELECT DISTINCT {cell} FROM block)")
    distinct = connection.execute("SELECT enum_range(NULL::known)").fetchall()[0][0]
    (codes,) = _arrays(connection, [f"enum_code({cell}::known)::INTEGER"])
    return text_cells(codes, distinct)


def _arrays(connection: duckdb.DuckDBPyConnection, expressions: Sequence[str]) -> list[Any]:
    if not expressions:
        return []
    arrays = connection.execute(f"SELECT {', '.join(expressions)} FROM block").fetchnumpy()
    return [np.asarray(array) for array in arrays.values()]
