"""Tables from any source: a file of any format, a dict of columns, a data frame or an array."""

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.parsing.numerals import decimal_mark
from trainer.data.readers.cells import (
    Table,
    cells_of_objects,
    join_tables,
    number_text,
)
from trainer.data.readers.delimited import read_delimited
from trainer.data.readers.formats import Content, open_content, refuse_other_formats
from trainer.data.readers.frames import read_memory
from trainer.data.readers.header import (
    SEARCHED_ROWS,
    Request,
    check_header,
    filled_width,
    find_header,
    positions_to_read,
)
from trainer.data.readers.json_rows import JSON_START, read_json
from trainer.data.readers.totals import is_label
from trainer.errors import DataError, suggestion


def read_table(source: Any, request: Request, notes: Notes) -> Table:
    return join_tables(list(read_blocks(source, request, notes)))


def read_blocks(source: Any, request: Request, notes: Notes) -> Iterator[Table]:
    """The source's rows in consecutive tables, of which there is at least one."""
    if not isinstance(source, str | os.PathLike):
        yield read_memory(source, request, notes)
        return
    path = Path(source)
    # A pipe lies in no folder of the user's.
    folder = Path() if path.parent in (Path("/dev"), Path("/dev/fd")) else path.parent
    for table in _read_file(path, request, notes):
        yield dataclasses.replace(table, folder=folder)


def _read_file(path: Path, request: Request, notes: Notes) -> Iterator[Table]:
    try:
        with open_content(path) as content:
            kind = content.kind
            if kind == "text":
                yield from _read_text(content, request, notes)
                return
            with content.on_disk() as file:
                if kind == "workbook":
                    yield _read_workbook(file, path, request, notes)
                else:
                    from trainer.data.readers.queries import read_parquet

                    yield from read_parquet(file, path, request, notes)
    except OSError as error:
        raise unreadable(path, error) from None


def _read_text(content: Content, request: Request, notes: Notes) -> Iterator[Table]:
    refuse_other_formats(content, has_names=bool(request.format.header))
    # The standard library's reader of byte order marks. It says utf-8 where there is none.
    marked = json.detect_encoding(content.start)
    encoding = request.format.encoding if marked == "utf-8" else marked
    try:
        with io.TextIOWrapper(content.stream, encoding) as text:
            start = content.start[:1000].decode(encoding, "ignore")
            # By its name, a file with a comment before its JSON is refused as JSON, and not as CSV.
            if JSON_START.match(start) or (".json" in "".join(content.path.suffixes[-2:]) and "{" in start):
                yield read_json(str(content.path), text, request, notes)
            else:
                yield from read_delimited(content, text, request, notes)
    except UnicodeError:
        raise DataError(
            f"{content.path} is not {encoding} text. Save it as such, or train with its `encoding` named, "
            "such as cp1252."
        ) from None


def unreadable(path: Path, error: OSError) -> DataError:
    if not isinstance(error, FileNotFoundError):
        return DataError(f"{path} cannot be read: {error.strerror or error}.")
    neighbours = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []
    return DataError(f"{path} does not exist.{suggestion(path.name, neighbours[:1000])}")


def require_columns(table: Table, names: list[str]) -> None:
    absent = [name for name in dict.fromkeys(names) if name not in table.columns]
    if absent:
        hint = suggestion(absent[0], set(table.names) - set(names)) or f" It has {listed(table.names)}."
        raise DataError(f"{table.source} has no column {listed(absent)}.{hint}")


def _read_workbook(unpacked: Path, path: Path, request: Request, notes: Notes) -> Table:
    import python_calamine as calamine

    sheets = []
    try:
        with unpacked.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
            names = workbook.sheet_names
            wanted = request.format.sheet
            chosen = [name for name in names if name.casefold() == wanted.casefold()]
            # The sheet that a model was trained on is only a preference in other workbooks.
            if wanted and not chosen and not request.only_known:
                raise DataError(f"{path} has no sheet '{wanted}'. It has {listed(names)}.")
            for name in chosen or names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
                rows = _sheet_rows(sheet)
                top = [[_cell_text(cell) for cell in row] for row in rows[:SEARCHED_ROWS]]
                sheets.append((find_header(top, request), name, rows, top, (sheet.start or (0, 0))[0]))
    except calamine.CalamineError as error:
        raise DataError(
            f"{path} cannot be read as a workbook ({error}). Save it as xlsx or CSV, with no password."
        ) from None
    if not sheets:
        raise DataError(f"{path} is empty.")
    header, name, rows, top, first = max(
        sheets, key=lambda sheet: (sheet[0].matches, len(sheet[0].names) > 1)
    )
    if sum(bool(sheet[0].names) for sheet in sheets) > 1:
        notes.add(f"Reading the sheet '{name}' of {path}. `sheet` names another.")
    check_header(str(path), header, top, request, notes)
    rows, width = rows[header.first_row :], len(header.names)
    if rows and len(rows[0]) < width:
        raise DataError(f"{path} has {len(rows[0])} columns, but `columns` names {width}.")
    if any(filled_width([_cell_text(cell) for cell in row[width:]]) for row in rows):
        notes.add(f"Cells to the right of the named columns of {path} are left out.")
    positions = positions_to_read(str(path), header.names, request, notes)
    columns = {
        name: cells_of_objects([row[position] for row in rows]) for name, position in positions.items()
    }
    lines = np.arange(len(rows)) + first + header.first_row + 1
    last = next((index for index in reversed(range(len(rows))) if any(cell != "" for cell in rows[index])), 0)
    labels = {
        int(lines[last]): cell
        for position, cell in enumerate(rows[last] if rows else ())
        if is_label(cell)
        and position not in positions.values()
        and [row[position] for row in rows].count(cell) == 1
    }
    mark = decimal_mark(cells.texts for cells in columns.values())
    header_rows = header.cells_by_name(positions)
    return Table(str(path), header.names, columns, lines, "row", mark, "", header_rows, labels)


def _sheet_rows(sheet: Any) -> list[list[Any]]:
    """The used cells. One that is merged down several rows holds for each of them."""
    from python_calamine import MergedCellsNotSupported

    rows: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    with contextlib.suppress(MergedCellsNotSupported):
        for (first, column), (last, last_column) in sheet.merged_cell_ranges:
            if column == last_column and 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
                for row in rows[first - top + 1 : last - top + 1]:
                    row[column - left] = rows[first - top][column - left]
    return rows


def _cell_text(cell: Any) -> str:
    return number_text(cell) if isinstance(cell, float) else str(cell)
