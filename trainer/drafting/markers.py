"""Finding numbers that stand for a missing value, such as -999."""

from collections.abc import Collection

import numpy as np

from trainer.config import specs
from trainer.data.notes import listed
from trainer.data.preprocessing import Array
from trainer.data.readers.cells import number_text
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.draft import Draft

_EITHER_SIGN = (
    *(10**digits - 1 for digits in range(2, 10)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99),
    *(97, 98, 777, 888, 997, 998, 7777, 8888, 9998, 32767),
)
_NEGATIVE = (1, 9, 9.9, 9.99, 200, 999.25, 2**15, 2**31)
_USUAL = np.array([*_EITHER_SIGN, 2**16 - 1, 2**31 - 1, *(-each for each in (*_EITHER_SIGN, *_NEGATIVE))])
# Those of NetCDF and of raster files, which are printed with any number of digits.
_FILL_VALUES = (1e20, 1e30, 9.96921e36, 3.4028235e38)
# A gap is far if it is this many times the range, or the spacing, that it is held against.
_FAR = 5


def list_markers(draft: Draft, columns: Collection[ColumnSurvey]) -> bool:
    """List as missing each usual marker that lies far from a column's values. Says whether any did."""
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    # The user has said what these columns are, so their values are meant as they stand.
    settled = {*options.types, *getattr(options, "time", ()), *(getattr(options, "group", None) or ())}
    settled |= {config.split.group, config.split.time}
    needed = {*settled, *options.target}
    used = [each for each in columns if each.name in needed or not (each.flaw or each.name in options.ignore)]
    found: dict[float, list[str]] = {}
    for column in used:
        for marker in _far_markers(column) if column.name not in settled else ():
            found.setdefault(marker, []).append(column.name)
    everywhere, by_column = [*options.missing], {name: [*own] for name, own in options.missing_in.items()}
    for marker, names in found.items():
        text = number_text(marker)
        others = (column for column in used if column.name not in names)
        is_own = any(_may_hold_as_value(each, marker, each.name in settled) for each in others)
        for markers in (by_column.setdefault(name, []) for name in names) if is_own else [everywhere]:
            markers.append(text)
        key = "missing_in" if is_own else "missing"
        draft.note(
            f"{text} lies far from all other values of {listed(names)}, so it is listed under `{key}`."
        )
    if found:
        listings = {"data.missing": everywhere, "data.missing_in": by_column}
        draft.amendments |= {key: markers for key, markers in listings.items() if markers}
    return bool(found)


def _far_markers(column: ColumnSurvey) -> list[float]:
    values = column.parsed.values
    if column.parsed.type != "number" or column.distinct < 3:
        return []
    if not _are_usual(np.array([np.nanmin(values), np.nanmax(values)])).any():
        return []
    ordinary = _ordinary(values)
    if len(ordinary) < 2:
        return []
    low, high = ordinary[0], ordinary[-1]
    # Beside prices of 19, 29 and 149, 999 is one more.
    are_prices = high > 9 and (np.isin(np.round(ordinary % 10, 2), (9, 9.9, 9.99)).mean() > 0.5)
    markers = []
    for marker in np.unique(values[(values < low) | ((values > high) & (not are_prices))]).tolist():
        # A price of 99 is common beside others of 15 and 20.
        extent = max(high - low, high) if 0 < marker < 1000 else high - low
        is_far = max(low - marker, marker - high) > _FAR * extent
        # However wide its range, a quantity that is never negative is not -999 either.
        if is_far or (marker < 0 <= low and _stands_apart(marker, ordinary)):
            markers.append(marker)
    return markers


def _ordinary(values: Array) -> Array:
    distinct = np.unique(values[~np.isnan(values)])
    ordinary: Array = distinct[~_are_usual(distinct)]
    return ordinary


def _are_usual(values: Array) -> Array:
    are_usual: Array = np.isin(values, _USUAL)
    huge = np.flatnonzero(np.abs(values) >= _FILL_VALUES[0])
    are_usual[huge] = np.isclose(np.abs(values[huge, None]), _FILL_VALUES, 1e-2).any(axis=1)
    return are_usual


def _stands_apart(marker: float, ordinary: Array) -> bool:
    """Whether the marker is beyond the sorted values, by far more than those at that end are apart."""
    if len(ordinary) < 2:
        return True
    end = ordinary[:10] if marker < ordinary[0] else ordinary[-10:]
    return bool(max(ordinary[0] - marker, marker - ordinary[-1]) > _FAR * np.diff(end).mean())


def _may_hold_as_value(column: ColumnSurvey, marker: float, is_settled: bool) -> bool:
    """Later rows count too: a column of ages up to 97 will meet a 99."""
    parsed = column.parsed
    if parsed.type == "category":
        return (is_settled or marker > 0) and number_text(marker) in parsed.texts
    if parsed.type != "number" or parsed.is_missing().all():
        return False
    low, high = np.nanmin(parsed.values), np.nanmax(parsed.values)
    if (parsed.values == marker).any():
        return is_settled or not _stands_apart(marker, _ordinary(parsed.values))
    return bool(low - (high - low) * (low < 0) <= marker <= high + (high - low))
