"""A shortcut past the table reader, for a few rows of cells that their features find plain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.data.notes import Notes, note_missing, note_out_of_range
from trainer.data.parsing.columns import missing_numbers
from trainer.data.parsing.quantities import TIME_UNITS
from trainer.data.preprocessing import LARGEST, Array, Preprocessing
from trainer.data.statistics import to_stored
from trainer.features.column import ColumnFeature
from trainer.features.number import NumberFeature

# Up to this many rows, Python loops beat NumPy's cost for each call.
_FEW_ROWS = 128


class FewRows:
    """All that can be is worked out once, for one-row calls."""

    def __init__(self, preprocessing: Preprocessing, columns: Sequence[ColumnFeature]) -> None:
        self._preprocessing, table_format = preprocessing, preprocessing.table_format
        # A bare number in a column of times could be in any unit.
        has_times = any(notation.unit in TIME_UNITS for notation in table_format.notations)
        self._applies = not has_times and all(feature.has_shortcut for feature in columns)
        self._is_verbatim = not (table_format.missing or table_format.missing_in or preprocessing.is_rescaled)
        self._are_numbers = all(type(feature) is NumberFeature for feature in columns)
        groups: dict[tuple[str, str], list[ColumnFeature]] = {}
        for feature in columns:
            groups.setdefault((feature.array, feature.dtype), []).append(feature)
        self._groups = [(array, np.dtype(dtype), group) for (array, dtype), group in groups.items()]

    def store(self, source: Any, notes: Notes) -> tuple[dict[str, Array], int] | None:
        """The stored arrays and their length. None calls for the full reader."""
        if not self._applies:
            return None
        try:
            if type(source) is not dict and type(source) is not np.ndarray:
                source = _lone_row(source)
            if self._is_verbatim and type(source) is dict and (row := self._one_row(source, notes)):
                return row, 1
            stored, count = self._plain_cells(source)
        except (KeyError, TypeError, ValueError):
            return None
        if "numbers" in stored:
            if (numbers := self._stored_numbers(stored["numbers"], notes)) is None:
                return None
            stored["numbers"] = numbers
        return stored, count

    def _one_row(self, source: dict[str, Any], notes: Notes) -> dict[str, Array] | None:
        """A single row with no number out of range. NumPy's checks would cost more than the network."""
        stored, missing = {}, []
        for array, dtype, group in self._groups:
            values = []
            for feature in group:
                cell = source[feature.name]
                if type(cell) is list and len(cell) == 1:
                    cell = cell[0]
                if (value := feature.store_cell(cell)) is None:
                    return None
                if value != value:
                    missing.append(feature.name)
                values.append(value)
            stored[array] = np.array([values], dtype)
        for name in missing:
            note_missing(name, 1, notes)
        return stored

    def _plain_cells(self, source: Any) -> tuple[dict[str, Array], int]:
        """Raises KeyError, TypeError or ValueError at anything odd. Numbers keep the type that they have."""
        if type(source) is np.ndarray and self._are_numbers:
            numbers = np.atleast_2d(source)
            return {"numbers": numbers}, len(numbers)
        if type(source) is not dict:
            raise TypeError
        stored: dict[str, Array] = {}
        count = 0
        for array, dtype, group in self._groups:
            columns = []
            for feature in group:
                cells = source[feature.name]
                if type(cells) is not list:
                    is_column = bool(getattr(cells, "shape", ()))
                    if is_column and type(cells) is not np.ndarray:
                        raise TypeError
                    cells = cells[: _FEW_ROWS + 1].tolist() if is_column else [cells]
                if len(cells) > _FEW_ROWS:
                    raise ValueError
                columns.append(feature.store_cells(cells))
            if stored and len(cells) != count:
                raise ValueError
            count = len(cells)
            stored[array] = np.array(columns, None if array == "numbers" else dtype, order="F").T
        return stored, count

    def _stored_numbers(self, numbers: Array, notes: Notes) -> Array | None:
        preprocessing = self._preprocessing
        if (
            numbers.dtype.kind not in "fiu"
            or numbers.shape[1:] != (len(preprocessing.numbers),)
            or not len(numbers)
        ):
            return None
        if not self._is_verbatim and _holds_markers(preprocessing, numbers):
            return None
        if preprocessing.is_rescaled:
            offsets, units = np.array([(number.offset, number.unit) for number in preprocessing.numbers]).T
            if not np.isfinite(numbers).all():
                return None
            numbers = to_stored(numbers, offsets, units)
        return (
            np.ascontiguousarray(numbers, np.float32)
            if _note_unusual(preprocessing, numbers, notes)
            else None
        )


def _lone_row(source: Any) -> dict[str, Any]:
    """The columns of a list of one dict, or of a frame with one row. Anything else raises TypeError.

    A longer frame may start with a row of units or end with a total, which only the full reader finds.
    """
    shape: Sequence[int] = getattr(source, "shape", ())
    if type(source) is list and len(source) == 1 and type(source[0]) is dict:
        names, cells = list(source[0]), source[0].values()
    elif len(shape) == 1 and hasattr(source, "iat"):
        names, cells = source.index.tolist(), source.tolist()
    elif len(shape) == 2 and shape[0] == 1 and hasattr(source, "iat"):
        names, cells = source.columns.tolist(), source.to_numpy(object)[0].tolist()
    elif len(shape) == 2 and shape[0] == 1 and hasattr(source, "row"):
        names, cells = source.columns, source.row(0)
    else:
        raise TypeError
    columns = {name: [cell] for name, cell in zip(names, cells, strict=True) if type(name) is str}
    if len(columns) < len(names):
        raise TypeError
    return columns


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
