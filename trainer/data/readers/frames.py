"""Tables in Python's memory: data frames, dicts of columns, lists of rows and arrays.

Each library is known by its attributes, so that none is imported. Nothing here changes what it is given.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.parsing.numerals import decimal_mark
from trainer.data.readers.cells import EXACT_INTEGERS, Cells, Table, cells_of_objects, cells_of_strings
from trainer.data.readers.header import (
    Request,
    joined_names,
    name_key,
    positions_to_read,
    respell,
    without_extra_rows,
)
from trainer.data.readers.totals import is_label
from trainer.errors import DataError

IN_MEMORY = "the data"
# What pandas calls an index with no name when it becomes a column.
_INDEX = "index"
# From here on, it pays to convert each distinct value once.
_MANY_ROWS = 100


class Joined(NamedTuple):
    """A table, and further columns that match its rows by position."""

    table: Any
    columns: Mapping[str, Any]


def with_targets(table: Any, targets: Any, names: Sequence[str]) -> Joined:
    """`targets` is one column, or has one for each name."""
    if own := _keys(targets):
        columns = [_column(targets, own, position) for position in range(len(own))]
    else:
        columns = [targets] if _is_flat(targets) else list(as_matrix(targets).T)
    if len(columns) != len(names):
        raise DataError(f"The targets have {len(columns):,} columns, but should have {listed(names)}.")
    return Joined(table, dict(zip(names, columns, strict=True)))


def target_names(targets: Any) -> list[str]:
    """Their own names, if they have any."""
    if own := _keys(targets):
        return _column_names(own)
    if _is_flat(targets):
        return [name if isinstance(name := getattr(targets, "name", None), str) and name else "target"]
    return [f"target{position}" for position in range(as_matrix(targets).shape[1])]


def has_names(source: Any) -> bool:
    """Whether its columns go by name, and not by position."""
    is_series = hasattr(source, "reset_index") or hasattr(source, "collect_schema")
    return is_series or _are_records(source) or _keys(source) is not None


def as_matrix(source: Any) -> Any:
    try:
        return source if isinstance(source, np.ndarray) else np.array(source, dtype=object)
    except ValueError:
        raise DataError(
            "The rows differ in shape. If these are inputs and targets, pass them as a tuple."
        ) from None


def time_index(source: Any) -> list[str]:
    """The name of a pandas index of dates, or of such a level of it."""
    if not hasattr(source, "reset_index"):
        return []
    levels = getattr(source.index, "levels", [source.index])
    dated = [level for level in levels if level.inferred_type in ("datetime64", "datetime", "date", "period")]
    return [_INDEX if level.name is None else str(level.name) for level in dated[:1]]


def coded_columns(source: Any) -> list[str]:
    """Those that the frame declares as unordered categories, though their values would pass for numbers."""
    keys = [] if hasattr(source, "collect_schema") and hasattr(source, "collect") else _keys(source) or []
    found = []
    for position, name in enumerate(_column_names(keys)):
        column = _column(source, keys, position)
        dtype = getattr(column, "dtype", None)
        if type(dtype).__name__ in ("Categorical", "Enum"):
            values = column.drop_nulls().unique().to_list()
        elif getattr(dtype, "ordered", None) is False:
            values = column.cat.categories.tolist()
        else:
            continue
        with contextlib.suppress(ValueError, TypeError):
            if len([float(value) for value in values]) > 2:
                found.append(name.strip())
    return found


def read_memory(source: Any, request: Request, notes: Notes) -> Table:
    source, further = source if isinstance(source, Joined) else (source, {})
    source = _with_named_columns(source, request)
    if _are_records(source):
        source = {key: [row.get(key) for row in source] for key in {key: 0 for row in source for key in row}}
    if (keys := _keys(source)) is None:
        source = _columns_by_position(source, request, further)
        keys = list(source)
    names = respell([*_column_names(keys), *further], request.known)
    positions = positions_to_read(IN_MEMORY, names, request, notes)
    columns, last = {}, list(further.values())
    for name, position in positions.items():
        column = _column(source, keys, position) if position < len(keys) else last[position - len(keys)]
        columns[name] = _cells(name, column, name in request.as_text)
    lengths = {len(cells): name for name, cells in columns.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f"'{name}' has {length:,}" for length, name in lengths.items())
        raise DataError(f"The columns differ in length: {sizes}.")
    lines = np.arange(next(iter(lengths), 0)) + 1
    unread = [position for position in range(len(keys)) if names[position] not in positions]
    is_frame = len(lines) > 1 and hasattr(source, "columns")
    labels = _last_label(source, keys, unread, len(lines)) if is_frame else {}
    mark = decimal_mark(cells.texts for cells in columns.values())
    table = Table(IN_MEMORY, names, columns, lines, "row", mark, unread_labels=labels, has_nulls=True)
    return without_extra_rows(table, request, notes) if is_frame else table


def _is_flat(values: Any) -> bool:
    return bool((values if hasattr(values, "ndim") else as_matrix(values)).ndim < 2)


def _are_records(source: Any) -> bool:
    return (
        isinstance(source, list | tuple) and bool(source) and all(isinstance(row, Mapping) for row in source)
    )


def _keys(source: Any) -> list[Any] | None:
    if isinstance(source, Mapping):
        return list(source)
    if isinstance(source, np.ndarray):
        return list(source.dtype.names) if source.dtype.names else None
    # Arrow's `columns` are the values themselves. pandas would take either name for a column's.
    for attribute in ("column_names", "columns"):
        if hasattr(type(source), attribute):
            return list(getattr(source, attribute))
    return list(source.columns) if hasattr(source, "columns") and not hasattr(source, "iat") else None


def _column(source: Any, keys: Sequence[Any], position: int) -> Any:
    # In pandas a name may stand for several columns, and looking one up is quicker than counting to it.
    if hasattr(source, "iat") and not source.columns.is_unique:
        return source.iloc[:, position]
    return source[keys[position]]


def _column_names(keys: list[Any]) -> list[str]:
    """pandas' names of several levels become those of the file that it would write."""
    if not keys or not all(isinstance(key, tuple) for key in keys):
        return list(map(str, keys))
    top, *levels = ([str(part) for part in level] for level in zip(*keys, strict=False))
    if levels and len(set(top)) == 1 < len(top):
        top, *levels = levels
    return joined_names(top, levels, set())


def _last_label(frame: Any, keys: Sequence[Any], unread: Sequence[int], rows: int) -> dict[int, str]:
    """The likes of Total, by row, if the last row and no other has it in the index or an unread column."""
    is_pandas = hasattr(frame, "iat")
    # pandas gives one cell several times as fast as a column.
    labelled = [
        _column(frame, keys, position)
        for position in unread
        if is_label(frame.iat[-1, position] if is_pandas else frame[keys[position]][rows - 1])
    ]
    if is_pandas and is_label(frame.index[-1]):
        labelled.append(frame.index)
    labels = [cells[-1] for cells in map(list, labelled) if list(map(str, cells)).count(cells[-1]) == 1]
    return {rows: labels[0]} if labels else {}


def _with_named_columns(source: Any, request: Request) -> Any:
    """Lazy frames are computed, a pandas index becomes a column, and a pandas row goes by its names."""
    if hasattr(source, "collect_schema") and hasattr(source, "collect"):
        return source.collect()
    if not hasattr(source, "reset_index"):
        return source
    known = {name_key(name) for name in request.known}
    frame = source if source.ndim == 2 else source.to_frame("value" if source.name is None else source.name)
    taken = {name_key(str(name)) for name in frame.columns}
    if frame.index.names == [None] and _INDEX in known - taken and time_index(frame):
        frame = frame.rename_axis(_INDEX)
    named = {name_key(str(name)): level for level, name in enumerate(frame.index.names) if name is not None}
    wanted = (known if request.only_known else set(named)) - taken
    if levels := [level for key, level in named.items() if key in wanted]:
        return frame.reset_index(levels)
    if source.ndim == 2 or not request.only_known:
        return frame
    return [source.to_dict()] if all(isinstance(name, str) for name in source.index) else source


def _columns_by_position(source: Any, request: Request, further: Mapping[str, Any]) -> dict[str, Any]:
    """An array has just the wanted columns or, as a file with no header row has, those of `columns`."""
    array = np.atleast_2d(as_matrix(source))
    header = [name for name in request.format.header if name not in further]
    wanted = [name for name in request.known if name not in request.ignored and name not in further]
    inputs = [name for name in header if name not in request.optional]
    # The wanted targets come last, which is not where an array that was trained on need have them.
    orders = (wanted, inputs, header) if request.optional else (header, wanted * request.only_known)
    choices = [names for names in orders if names]
    for names in choices if array.ndim == 2 else ():
        if array.shape[1] == len(names):
            return dict(zip(names, array.T, strict=True))
    names = inputs or wanted
    raise DataError(
        f"Expected a path, a dict of columns, a data frame, or an array with the {len(names)} columns "
        f"{listed(names)}, but got {type(source).__name__} of shape {array.shape}."
    )


def _cells(name: str, column: Any, as_text: bool) -> Cells:
    if isinstance(column, list | tuple):
        if any(isinstance(item, list | tuple | dict | np.ndarray) for item in column):
            raise DataError(f"Column '{name}' must hold one value a row, but holds lists.")
        return cells_of_objects(column)
    if isinstance(column, Mapping):
        raise DataError(f"Column '{name}' is a dict. Pass a list of its values, as to_dict('list') gives.")
    dtype: Any = getattr(column, "dtype", None)
    # As an array, a column of polars or Arrow would lose its time zone.
    if getattr(dtype, "time_zone", None):
        return cells_of_objects(column.to_list())
    if dtype is None and getattr(getattr(column, "type", None), "tz", None):
        return cells_of_objects(column.to_pylist())
    if type(dtype).__name__ == "PeriodDtype":
        column = column.array.to_timestamp()
    elif type(dtype).__name__ in ("CategoricalDtype", "DatetimeTZDtype") and len(column) >= _MANY_ROWS:
        codes, distinct = column.factorize(use_na_sentinel=False)
        values = _cells(name, distinct.to_numpy(), as_text=True)
        numbers = None if values.numbers is None else values.numbers[codes]
        return Cells(None if values.codes is None else values.codes[codes], values.texts, numbers)
    has_own_way = dtype is not None and hasattr(column, "to_numpy")
    array = np.atleast_1d(column.to_numpy() if has_own_way else column)
    if array.ndim != 1:
        raise DataError(f"Column '{name}' must hold one value a row, but has the shape {array.shape}.")
    if np.ma.is_masked(array):
        return cells_of_objects(array.tolist())
    # Missing values make floats of whole numbers, which rounds long codes.
    is_rounded = array.dtype.kind == "f" and dtype is not array.dtype and (abs(array) >= EXACT_INTEGERS).any()
    if is_rounded and (exact := getattr(column, "to_list", None) or getattr(column, "to_pylist", None)):
        return cells_of_objects(exact())
    return _array_cells(array, as_text)


def _array_cells(array: Any, as_text: bool) -> Cells:
    kind = array.dtype.kind
    if kind == "f" or (kind in "iu" and np.abs(array).max(initial=0) <= EXACT_INTEGERS):
        return Cells(None, (), np.array(array, np.float64))
    if kind == "b":
        distinct, codes = np.unique(array, return_inverse=True)
        return Cells(codes.astype(np.int32), cells_of_objects(distinct.tolist()).texts, None)
    if kind in "Mm":
        # In nanoseconds, dates and durations would become plain integers.
        array = array.astype(f"{kind}8[us]")
    if kind == "M" and not as_text and len(array) >= _MANY_ROWS:
        return Cells(None, (), np.where(np.isnat(array), np.nan, array.view(np.int64) / 1e6), are_times=True)
    items = array.tolist()
    is_text = len(items) >= _MANY_ROWS and set(map(type, items)) == {str}
    return cells_of_strings(items) if is_text else cells_of_objects(items)
