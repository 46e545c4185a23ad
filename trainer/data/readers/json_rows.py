"""JSON and JSON Lines files, as rows of named values."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from trainer.data.notes import Notes
from trainer.data.parsing.numerals import decimal_mark
from trainer.data.readers.cells import Cells, Table, cells_of_objects, join_cells
from trainer.data.readers.header import Request, positions_to_read, respell
from trainer.errors import DataError

JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([{\]]|\[\s*[-\d"]))')
_BLOCK_ROWS = 50_000


def read_json(source: str, text: TextIO, request: Request, notes: Notes) -> Table:
    """One table, since a column may first appear in the last row."""
    parts: dict[str, list[Cells]] = {}
    count, rows = 0, _rows(source, text)
    try:
        while block := [dict(_flattened(row)) for row in itertools.islice(rows, _BLOCK_ROWS)]:
            for key in dict.fromkeys(itertools.chain(parts, *block)):
                if key not in parts:
                    parts[key] = [Cells(None, (), np.full(count, np.nan))]
                parts[key].append(cells_of_objects([row.get(key) for row in block]))
            count += len(block)
            names = respell(list(parts), request.known)
            positions = positions_to_read(source, names, request, notes)
    except RecursionError:
        raise DataError(f"{source} is nested too deeply.") from None
    if not parts:
        raise DataError(f"{source} is empty.")
    by_position = list(parts.values())
    columns = {name: join_cells(by_position[position]) for name, position in positions.items()}
    mark = decimal_mark(cells.texts for cells in columns.values())
    return Table(source, names, columns, np.arange(count) + 1, "row", mark, has_nulls=True)


def _rows(source: str, text: TextIO) -> Iterator[dict[str, Any]]:
    values = _values(source, text)
    first = list(itertools.islice(values, 2))
    for row in _document_rows(first[0]) if len(first) == 1 else itertools.chain(first, values):
        if not isinstance(row, dict):
            raise DataError(
                f'{source} has the row {json.dumps(row)[:60]}. Write each row as an object: {{"age": 41}}.'
            )
        yield row


def _values(source: str, text: TextIO) -> Iterator[Any]:
    """The value on each line or, if the first line holds no whole value, that of the whole text."""
    is_first = True
    for number, line in enumerate(text, start=1):
        if line.isspace():
            continue
        try:
            try:
                value = json.loads(line.rstrip())
            except json.JSONDecodeError:
                if not is_first:
                    raise
                value = json.loads(line + text.read())
        except json.JSONDecodeError as error:
            raise DataError(
                f"{source}, line {number + error.lineno - 1}: faulty JSON. {error.msg}."
            ) from None
        is_first = False
        yield value


def _document_rows(document: Any) -> Iterable[Any]:
    """The rows of a list, of an object that wraps one, or of the layouts that data frames write."""
    if isinstance(document, list):
        return document
    values = list(document.values())
    lists = [value for value in values if isinstance(value, list)]
    if len(records := [value for value in lists if value and isinstance(value[0], dict)]) == 1:
        return records[0]
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list):
        fitting = (isinstance(row, list) and len(row) == len(names) for row in rows)
        return (
            dict(zip(map(str, names), row, strict=True)) if fits else row
            for row, fits in zip(rows, fitting, strict=True)
        )
    if len(lists) == len(values) and len(set(map(len, lists))) == 1:
        return (dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True))
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdigit, document)) and not all(map(str.isdigit, values[0])):
            return values
        labels = dict.fromkeys(itertools.chain(*values))
        return ({name: column.get(label) for name, column in document.items()} for label in labels)
    return [document]


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
