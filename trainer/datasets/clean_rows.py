"""A shortcut past the table reader, for a few rows of plain numbers and known categories."""

from typing import Any

import numpy as np

from trainer.data.features import note_missing, note_out_of_range
from trainer.data.notes import Notes
from trainer.data.parsing.columns import labels_alike, missing_numbers
from trainer.data.parsing.numerals import BOOLEANS
from trainer.data.parsing.quantities import TIME_UNITS
from trainer.data.preprocessing import LARGEST, Array, Column, Preprocessing
from trainer.data.statistics import to_stored
from trainer.datasets.examples import Examples

# Up to this many rows, Python loops beat NumPy's cost for each call.
_FEW_ROWS = 128
_BOOLEAN_CELLS: dict[Any, float] = {False: 0, True: 1, **BOOLEANS}
_FIRST_ROW = np.zeros(1, np.int32)


def clean_rows(preprocessing: Preprocessing, source: Any, notes: Notes) -> Examples | None:
    """None calls for the full reader."""
    table_format = preprocessing.table_format
    # A bare number in a column of times could be in any unit.
    for notation in table_format.notations:
        if notation.unit in TIME_UNITS:
            return None
    try:
        is_verbatim = not (table_format.missing or table_format.missing_in or preprocessing.is_rescaled)
        if (
            is_verbatim
            and type(source) is dict
            and (row := _one_row(preprocessing, source, notes)) is not None
        ):
            return row
        numbers, categories = _plain_cells(preprocessing, source)
    except (KeyError, TypeError, ValueError):
        return None
    count = len(numbers if preprocessing.numbers else categories)
    stored = {}
    if preprocessing.category_columns:
        if len(categories) != count:
            return None
        stored["categories"] = categories
    if preprocessing.numbers:
        if (
            numbers.dtype.kind not in "fiu"
            or numbers.shape != (count, len(preprocessing.numbers))
            or not count
        ):
            return None
        if not is_verbatim and _holds_markers(preprocessing, numbers):
            return None
        if preprocessing.is_rescaled:
            offsets, units = np.array([(number.offset, number.unit) for number in preprocessing.numbers]).T
            if not np.isfinite(numbers).all():
                return None
            numbers = to_stored(numbers, offsets, units)
        if not _note_unusual(preprocessing, numbers, notes):
            return None
        stored["numbers"] = np.ascontiguousarray(numbers, np.float32)
    return Examples(preprocessing, stored, np.arange(count, dtype=np.int32))


def _one_row(preprocessing: Preprocessing, source: dict[str, Any], notes: Notes) -> Examples | None:
    """A single row with no number out of range. NumPy's checks would cost more than the network."""
    numbers, categories, missing = [], [], []
    for column in preprocessing.columns:
        cell = source[column.name]
        if type(cell) is list and len(cell) == 1:
            cell = cell[0]
        kind = type(cell)
        if column.type == "category" and kind is str:
            categories.append(column.category_indexes[cell])
        elif column.type != "number" or not (kind is float or kind is int or cell is None):
            return None
        elif cell is None or cell != cell:
            numbers.append(np.nan)
            missing.append(column.name)
        else:
            low, high = column.numbers[0].bounds or (-LARGEST, LARGEST)
            if not low <= cell <= high:
                return None
            numbers.append(cell)
    for name in missing:
        note_missing(name, 1, notes)
    stored = {"numbers": np.array([numbers], np.float32), "categories": np.array([categories], np.int32)}
    return Examples(preprocessing, stored, _FIRST_ROW)


def _holds_markers(preprocessing: Preprocessing, numbers: Array) -> bool:
    table_format = preprocessing.table_format
    own = (marker for each in table_format.missing_in for marker in each.markers)
    markers = missing_numbers([*table_format.missing, *own])
    return bool(markers and np.isin(numbers, markers).any())


def _note_unusual(preprocessing: Preprocessing, numbers: Array, notes: Notes) -> bool:
    """Count the numbers that are missing or out of range. False if one is too large to store."""
    lows, highs = preprocessing.expected_ranges
    if unusual := numbers.size - np.count_nonzero((numbers >= lows) & (numbers <= highs)):
        names = [column.name for column in preprocessing.columns if column.numbers]
        missing = np.isnan(numbers.T).nonzero()[0].tolist()
        if unusual > len(missing):
            if (np.abs(numbers, dtype=np.float64) >= LARGEST).any():
                return False
            numbers = numbers.astype(np.float32)
            for index in ((numbers < lows) | (numbers > highs)).T.nonzero()[0].tolist():
                note_out_of_range(names[index], 1, notes)
        for index in missing:
            note_missing(names[index], 1, notes)
    return True


def _plain_cells(preprocessing: Preprocessing, source: Any) -> tuple[Array, Array]:
    """Numbers and category indexes by row. Raises KeyError, TypeError or ValueError at anything odd."""
    if type(source) is np.ndarray and all(column.type == "number" for column in preprocessing.columns):
        return np.atleast_2d(source), source[:0]
    if type(source) is not dict:
        raise TypeError
    numbers, categories = [], []
    for column in preprocessing.columns:
        cells = source[column.name]
        if type(cells) is not list:
            cells = cells[: _FEW_ROWS + 1].tolist() if type(cells) is np.ndarray and cells.ndim else [cells]
        if len(cells) > _FEW_ROWS or column.type == "date":
            raise ValueError
        if column.type == "category":
            indexes = column.category_indexes
            categories.append(
                [indexes[cell if type(cell) is not int else _label(cell, column)] for cell in cells]
            )
        elif column.type == "number":
            numbers.append([np.nan if cell is None else cell for cell in cells])
        else:
            numbers.append([_BOOLEAN_CELLS[cell] for cell in cells])
    return np.array(numbers, order="F").T, np.array(categories, np.int32, order="F").T


def _label(number: int, column: Column) -> str:
    if str(number) in labels_alike(column.categories):
        raise ValueError
    return str(number)
