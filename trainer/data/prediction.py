"""Raw data read under a stored model's preprocessing, for `evaluate` and `predict`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data import arrays, series, tables
from trainer.data.array_files import open_array, stretches
from trainer.data.columns import labels_alike, missing_numbers
from trainer.data.doubts import settle_doubts
from trainer.data.examples import Examples
from trainer.data.features import note_missing, note_out_of_range
from trainer.data.filler import blocks_without_filler
from trainer.data.notes import Notes
from trainer.data.numerals import BOOLEANS
from trainer.data.preprocessing import Array, Column, Preprocessing
from trainer.data.quantities import TIME_UNITS
from trainer.data.sources import read_blocks, require_columns
from trainer.data.statistics import LARGEST, to_stored
from trainer.errors import DataError

# Up to this many rows, Python loops beat NumPy's cost for each call.
_FEW_ROWS = 128
_BOOLEAN_CELLS: dict[Any, float] = {False: 0, True: 1, **BOOLEANS}


def read_labelled(
    preprocessing: Preprocessing, source: Any, targets: Any = None, notes: Notes | None = None
) -> Examples:
    """The examples of `source` that have a target. Only arrays have their `targets` apart."""
    notes = notes or Notes()
    paths = _image_paths(preprocessing, source)
    if preprocessing.kind in ("arrays", "images") and not paths:
        return arrays.read_labelled_arrays(preprocessing, source, targets, notes)
    if targets is not None:
        raise DataError(
            "Only arrays have their targets apart. A table holds them as a column, and images as folders."
        )
    if paths:
        from trainer.data.images import read_labelled_images

        if len(paths) > 1 or not paths[0].is_dir() or not preprocessing.target.classes:
            raise DataError(
                "Scoring image files needs a classifier, and a folder that holds one folder a class."
            )
        return read_labelled_images(preprocessing, paths[0], notes)
    if preprocessing.kind == "series":
        return series.read_series(preprocessing, source, notes, labelled=True)
    return tables.read_labelled_table(preprocessing, source, notes)


def read_batches(
    preprocessing: Preprocessing, source: Any, keep: Sequence[str] = (), notes: Notes | None = None
) -> Iterable[Examples]:
    """Every example of `source` in order, in one or more batches that each fit in memory."""
    notes = notes or Notes()
    if preprocessing.kind == "table":
        clean = None if keep else _clean_rows(preprocessing, source, notes)
        return _table_batches(preprocessing, source, keep, notes) if clean is None else (clean,)
    if preprocessing.kind == "series":
        return (series.read_series(preprocessing, source, notes, labelled=False, keep=keep),)
    if keep:
        raise DataError(f"Only tables have columns to keep, and this model takes {preprocessing.kind}.")
    if paths := _image_paths(preprocessing, source):
        from trainer.data.images import read_image_batches

        return read_image_batches(preprocessing, paths, notes)
    return _array_batches(preprocessing, source, notes)


def _image_paths(preprocessing: Preprocessing, source: Any) -> list[Path]:
    """The image files and folders that `source` names, if it does and the model takes pictures."""
    if not preprocessing.takes_images:
        return []
    sources = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) for item in sources):
        return []
    from trainer.data.image_files import SUFFIXES

    paths = [Path(item) for item in sources]
    return paths if all(path.is_dir() or path.suffix.lower() in SUFFIXES for path in paths) else []


def _table_batches(
    preprocessing: Preprocessing, source: Any, keep: Sequence[str], notes: Notes
) -> Iterator[Examples]:
    request = tables.request_for(preprocessing, [column.name for column in preprocessing.columns], keep)
    blocks = read_blocks(source, request, notes)
    for table in blocks_without_filler(blocks, notes, tables.known_labels(preprocessing)):
        require_columns(table, list(request.known))
        yield tables.table_examples(preprocessing, settle_doubts(table, preprocessing, notes), keep, notes)


def _array_batches(preprocessing: Preprocessing, source: Any, notes: Notes) -> Iterator[Examples]:
    array, name = open_array(source, "inputs")
    array = arrays.with_model_shape(preprocessing, array, name)
    for rows in stretches(array):
        stored = arrays.store_array(preprocessing, array[rows], name, notes, rows.start)
        yield Examples(preprocessing, {"input": stored}, np.arange(len(stored), dtype=np.int32))
        if len(stored) < len(array):
            notes.progress("Reading the inputs", rows.start + len(stored), len(array))


def _clean_rows(preprocessing: Preprocessing, source: Any, notes: Notes) -> Examples | None:
    """A shortcut for a few rows of plain numbers and known categories. None calls for the full reader."""
    try:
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
        if _holds_markers(preprocessing, numbers):
            return None
        if preprocessing.is_rescaled:
            offsets, units = np.array([(number.offset, number.unit) for number in preprocessing.numbers]).T
            if not np.isfinite(numbers).all():
                return None
            numbers = to_stored(numbers, offsets, units)
        lows, highs = preprocessing.expected_ranges
        if unusual := numbers.size - np.count_nonzero((numbers >= lows) & (numbers <= highs)):
            names = [column.name for column in preprocessing.columns if column.numbers]
            missing = np.isnan(numbers.T).nonzero()[0].tolist()
            if unusual > len(missing):
                if (np.abs(numbers, dtype=np.float64) >= LARGEST).any():
                    return None
                numbers = numbers.astype(np.float32)
                for index in ((numbers < lows) | (numbers > highs)).T.nonzero()[0].tolist():
                    note_out_of_range(names[index], 1, notes)
            for index in missing:
                note_missing(names[index], 1, notes)
        stored["numbers"] = np.ascontiguousarray(numbers, np.float32)
    return Examples(preprocessing, stored, np.arange(count, dtype=np.int32))


def _holds_markers(preprocessing: Preprocessing, numbers: Array) -> bool:
    table_format = preprocessing.table_format
    own = (marker for each in table_format.missing_in for marker in each.markers)
    markers = missing_numbers([*table_format.missing, *own])
    return bool(markers and np.isin(numbers, markers).any())


def _plain_cells(preprocessing: Preprocessing, source: Any) -> tuple[Array, Array]:
    """Numbers and category indexes by row. Raises KeyError, TypeError or ValueError at anything odd."""
    # A bare number in a column of times could be in any unit.
    for notation in preprocessing.table_format.notations:
        if notation.unit in TIME_UNITS:
            raise ValueError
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
    return np.array(numbers).T, np.ascontiguousarray(np.array(categories, np.int32).T)


def _label(number: int, column: Column) -> str:
    if str(number) in labels_alike(column.categories):
        raise ValueError
    return str(number)
