"""Writing a stream of predictions as CSV, JSON Lines, Parquet or .npy."""

import functools
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from trainer.backends.interface import Array
from trainer.errors import InputError
from trainer.files import replacing
from trainer.formatting import EXPONENT_FROM
from trainer.model.predictions import Predictions

Batches = Iterable[Predictions]

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_NUMBER = re.compile(r"\s*[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


def write_predictions(batches: Batches, path: Path) -> None:
    """Write in the format that the suffix names. The file appears whole or not at all."""
    writer = _WRITERS.get(path.suffix.lower() or ".csv")
    if writer is None:
        raise InputError(f"{path}: predictions are written as {', '.join(_WRITERS)}, not {path.suffix}.")
    with replacing(path) as partial:
        writer(batches, partial)


@functools.lru_cache(maxsize=4096)
def _csv_text(text: str) -> str:
    """A cell that stays one cell, and that no spreadsheet runs as a formula."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    # The csv module leaves a lone carriage return, a semicolon and a tab bare, and spreadsheets split there.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(column: Array) -> list[Any]:
    """Python values, with None for what is missing and no more digits than a float32 needs."""
    if column.dtype.kind == "f":
        cells = (column if column.dtype == np.float64 else column.astype(str).astype(np.float64)).astype(
            object
        )
        cells[~np.isfinite(column)] = None
        return list(cells)
    values: list[Any] = (column.astype(str) if column.dtype.kind in "mM" else column).tolist()
    return values


def plain_rows(columns: Mapping[str, Array]) -> Iterator[dict[str, Any]]:
    """As JSON holds them."""
    rows = zip(*map(_cells, columns.values()), strict=True)
    return (dict(zip(columns, row, strict=True)) for row in rows)


def _csv_cells(column: Array) -> list[str]:
    if column.dtype.kind in "iu":
        return list(map(str, column.tolist()))
    if column.dtype.kind in "OU":
        texts = column.tolist()
        if all(type(text) is str for text in dict.fromkeys(texts)):
            return list(map(_csv_text, texts))
        return ["" if cell is None else _csv_text(str(cell)) for cell in texts]
    cells = column.astype(str)
    if column.dtype.kind == "f":
        cells[np.isnan(column)] = ""
        # NumPy gives a float32 an exponent from a million on, and a double of the same digits none.
        large = (np.abs(column) >= 1e6) & (np.abs(column) < EXPONENT_FROM)
        cells[large] = cells[large].astype(np.float64).astype(str)
    return list(cells.tolist())


def csv_lines(columns: Mapping[str, Array]) -> Iterable[str]:
    """The rows, with no header and no line ends."""
    cells = list(map(_csv_cells, columns.values()))
    return cells[0] if len(cells) == 1 else map(",".join, zip(*cells, strict=True))


def write_csv(batches: Batches, stream: TextIO) -> None:
    for index, batch in enumerate(batches):
        if index == 0:
            stream.write(",".join(map(_csv_text, batch)) + "\n")
        stream.write("\n".join([*csv_lines(batch), ""]))


def _write_csv_file(batches: Batches, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_csv(batches, stream)


def _write_json_lines(batches: Batches, path: Path) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    with path.open("w", encoding="utf-8", newline="") as stream:
        for batch in batches:
            stream.writelines(encode(row) + "\n" for row in plain_rows(batch))


def _write_parquet(batches: Batches, path: Path) -> None:
    import duckdb

    # The rows wait in a database on disk, because DuckDB writes a Parquet file in one statement.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(f"{folder}/rows.duckdb") as database:
        for index, batch in enumerate(batches):
            columns, selected = {}, []
            for position, (name, column) in enumerate(batch.items()):
                columns[f"c{position}"] = np.ascontiguousarray(column)
                cast = "::VARCHAR" if column.dtype.kind in "OU" else ""
                quoted = name.replace('"', '""')
                selected.append(f'c{position}{cast} AS "{quoted}"')
            database.register("batch", columns)
            action = "INSERT INTO predictions" if index else "CREATE TABLE predictions AS"
            database.execute(f"{action} SELECT {', '.join(selected)} FROM batch")
        try:
            database.execute("COPY predictions TO ? (FORMAT parquet, USE_TMP_FILE false)", [str(path)])
        except duckdb.IOException as error:
            raise OSError(str(error)) from error


def _write_npy(batches: Batches, path: Path) -> None:
    rows, shapes = 0, set()
    with path.open("wb") as stream:
        for batch in batches:
            shapes.add(batch.output.shape[1:])
            if len(shapes) > 1:
                raise InputError("Images of several sizes make no one array. Write them to a folder instead.")
            rows += len(batch.output)
            header = {"descr": batch.output.dtype.str, "fortran_order": False}
            # NumPy pads the header so that the first axis can grow in place.
            stream.seek(0)
            np.lib.format.write_array_header_1_0(stream, header | {"shape": (rows, *batch.output.shape[1:])})
            stream.seek(0, 2)
            stream.write(batch.output.tobytes())


_WRITERS: dict[str, Callable[[Batches, Path], None]] = {
    ".csv": _write_csv_file,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
}
SUFFIXES = frozenset(_WRITERS)
