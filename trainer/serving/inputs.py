"""A request's rows to a model's examples. No text of a client's ever reaches a reader as a path."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trainer.data import Notes
from trainer.data.parsing.doubts import settle_doubts
from trainer.data.preprocessing import Array, Preprocessing
from trainer.data.readers.cells import EXACT_INTEGERS
from trainer.data.readers.header import respell
from trainer.data.readers.sources import read_table
from trainer.datasets import Examples, tables
from trainer.datasets.prediction import clean_rows
from trainer.errors import CellError, DataError
from trainer.features import features_of
from trainer.features.array import ArrayFeature
from trainer.serving import limits
from trainer.serving.images import Uploads

Columns = dict[str, list[Any]]
IMAGE, INPUT = "image", "input"


def column_types(preprocessing: Preprocessing) -> dict[str, str]:
    """The columns that a request has, and the type of each."""
    if preprocessing.kind == "images" or preprocessing.target.is_image:
        return {IMAGE: "image"}
    if preprocessing.kind == "arrays":
        return {INPUT: "array"}
    types = {column.name: column.type for column in preprocessing.columns}
    if preprocessing.kind == "table":
        return types
    series = preprocessing.series
    types.pop(series.time_name, None)
    is_date = len(series.time) == 1 and series.step_unit != "number"
    return {
        **dict.fromkeys(series.groups, "category"),
        **dict.fromkeys(series.time, "date" if is_date else "number"),
        **types,
        **dict.fromkeys(preprocessing.target.names, "number"),
    }


def columns_of(rows: Sequence[Any], types: dict[str, str], may_omit: bool) -> Columns:
    """Unless a row `may_omit` columns, a misspelt name is refused, and not taken for a missing value."""
    columns: Columns = {name: [] for name in types}
    absent = set(types)
    for number, row in enumerate(rows, start=1):
        if type(row) is not dict:
            raise CellError(f"Row {number:,} is not an object of columns and their values.", number)
        if not types.keys() <= row.keys():
            row = dict(zip(respell(list(row), types), row.values(), strict=True))
        if absent:
            absent.difference_update(row)
        for name, cells in columns.items():
            if name not in row and not may_omit:
                raise CellError.at(number, name, "is absent. For a missing value, send null.")
            cell = row.get(name)
            if type(cell) in (list, dict) and types[name] != "array":
                raise CellError.at(number, name, "must hold one value, and no list or object.")
            cells.append(str(cell) if type(cell) is int and abs(cell) > EXACT_INTEGERS else cell)
    for name in types:
        if name in absent:
            raise CellError(f"No row has the column '{name}'.", None, name)
    return columns


def save_images(columns: Columns, names: Sequence[str], saved: Uploads) -> Columns:
    """With our own files in the place of the images' bytes."""
    return columns | {
        name: [saved.save(cell, row, name) for row, cell in enumerate(columns[name], start=1)]
        for name in names
    }


def table_examples(preprocessing: Preprocessing, columns: Columns, notes: Notes) -> Examples:
    """Unlike in a file, a row that reads "Total" or repeats the header is a record, and gets its answer."""
    if (clean := clean_rows(preprocessing, columns, notes)) is not None:
        return clean
    table = read_table(columns, tables.request_for(preprocessing, list(columns)), notes)
    return tables.table_examples(preprocessing, settle_doubts(table, preprocessing, notes), (), notes)


def array_examples(feature: ArrayFeature, cells: Sequence[Any], most_rows: int, notes: Notes) -> Examples:
    arrays = list(_arrays(feature, cells))
    if (token := feature.preprocessing.padding_token) is not None:
        longest = max(1, *map(len, arrays))
        if len(arrays) > 1 and len(arrays) * longest > most_rows * feature.shape[0]:
            raise DataError(f"That is too many rows beside one of {longest:,} tokens. Send fewer at once.")
        arrays = [np.append(each, np.full(longest - len(each), token)) for each in arrays]
    try:
        stored = feature.store(np.stack(arrays), INPUT, notes)
    except DataError:
        for row, array in enumerate(arrays, start=1):
            try:
                feature.store(array[None], INPUT, Notes())
            except DataError as error:
                raise CellError.at(row, INPUT, str(error).removeprefix(f"{INPUT}, index 0: ")) from None
        raise
    rows = np.arange(len(stored), dtype=np.int32)
    return Examples(feature.fitted_to(stored), {feature.array: stored}, rows)


def most_tokens(preprocessing: Preprocessing) -> int:
    return max(limits.TOKENS, features_of(preprocessing).shape[0])


def _arrays(feature: ArrayFeature, cells: Sequence[Any]) -> Iterator[Array]:
    shape, is_padded = feature.shape, feature.preprocessing.padding_token is not None
    longest = most_tokens(feature.preprocessing)
    for row, cell in enumerate(cells, start=1):
        try:
            array = np.array(cell, np.float64)
        except (ValueError, TypeError, OverflowError):
            raise CellError.at(row, INPUT, "must hold numbers, in lists of equal lengths.") from None
        if is_padded:
            if array.ndim != 1 or len(array) > longest:
                raise CellError.at(row, INPUT, f"must be a list of at most {longest:,} tokens.")
        elif shape in (array.shape, (*array.shape, 1)):
            array = array.reshape(shape)
        else:
            raise CellError.at(row, INPUT, f"must have the shape {shape}, but has {array.shape}.")
        if feature.dtype == "uint8":
            if not ((array >= 0) & (array <= 255) & (array == array.round())).all():
                raise CellError.at(row, INPUT, "must hold pixels, which are whole numbers from 0 to 255.")
            array = array.astype(np.uint8)
        yield array
