"""Statistics of one column, fitted on its training rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trainer.data.preprocessing import LARGEST, Array, Number

# Beyond this factor from 1, squares and reciprocals would leave float32's range.
_SAFE_MAGNITUDE = 1e15
# The share of a column's spread that rounding to float32 may lose.
_TOLERATED_LOSS = 1e-4
# How far a value may lie outside the training range before it is counted, as a fraction of that range.
_RANGE_MARGIN = 0.1


def storage_scale(ordered: Array) -> tuple[float, float]:
    """The offset and unit under which float32 tells these sorted values apart: 0 and 1 for most."""
    if not len(ordered):
        return 0.0, 1.0
    low, lower, median, upper, high = (float(ordered[(len(ordered) - 1) * step // 4]) for step in range(5))
    spread = upper / 2 - lower / 2 or high / 2 - low / 2
    offset = 0.0
    if abs(median) * 2.0**-24 > _TOLERATED_LOSS * spread > 0:
        with np.errstate(over="ignore"):
            if (ordered.astype(np.float32) != ordered).any():
                offset = median
    largest = max(abs(high - offset), abs(low - offset))
    if largest == 0 or 1 / _SAFE_MAGNITUDE < largest < _SAFE_MAGNITUDE:
        return offset, 1.0
    return offset, float(2.0 ** np.floor(np.log2(largest)))


def to_stored(values: Array, offset: float | Array, unit: float | Array) -> Array:
    if np.count_nonzero(offset) or np.count_nonzero(unit != 1):
        with np.errstate(over="ignore"):
            values = (values - offset) / unit
    stored: Array = np.clip(
        values, -LARGEST, LARGEST, out=np.empty(values.shape, np.float32), casting="same_kind"
    )
    return stored


def mean_and_std(values: Array) -> tuple[float, float]:
    """A constant has the deviation 1, so that it stays finite."""
    if values.min() == values.max():
        return float(values[0]), 1.0
    return float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))


def fit_number(values: Array, encoding: str, bins: int, part: str = "") -> Number:
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    if not len(ordered):
        return Number(part, missing_share=1.0, deviation=0.0)
    offset, unit = storage_scale(ordered)
    stored = to_stored(ordered, offset, unit)
    middle = len(stored) // 2
    number = Number(
        part, offset, unit, fill=float(stored[middle]), missing_share=1 - len(stored) / len(values)
    )
    if part in ("", "days"):
        number = dataclasses.replace(
            number, bounds=fit_bounds(float(stored[0]), float(stored[-1]), len(stored), -offset / unit)
        )
    if stored[0] == stored[-1]:
        return dataclasses.replace(number, mean=number.fill, deviation=0.0)
    # The statistics describe what the graph sees: the column with its gaps filled.
    if len(stored) < len(values):
        stored = np.insert(stored, middle, np.full(len(values) - len(stored), stored[middle]))
    number = dataclasses.replace(number, encoding=encoding)
    if encoding == "log":
        stored = np.sign(stored) * np.log1p(np.abs(stored))
    elif encoding != "standard":
        edges = _edges(stored, bins)
        number = dataclasses.replace(number, edges=tuple(edges.tolist()))
        if encoding == "piecewise_linear":
            return dataclasses.replace(number, levels=tuple(_ramp_means(stored, edges).tolist()))
        ranks = (np.searchsorted(stored, edges) + np.searchsorted(stored, edges, "right")) / (2 * len(stored))
        number = dataclasses.replace(number, levels=tuple(ranks.tolist()))
        stored = np.interp(stored, edges, ranks)
    mean, deviation = mean_and_std(stored)
    return dataclasses.replace(number, mean=mean, deviation=deviation)


def fit_bounds(least: float, greatest: float, count: int, zero: float = 0.0) -> tuple[float, float]:
    """With room for values that chance puts just outside, more of it for few rows, but not across zero."""
    margin = (greatest - least) * (_RANGE_MARGIN + 1 / count)
    low = max(least - margin, zero if least >= zero else -LARGEST)
    return low, min(greatest + margin, zero if greatest <= zero else LARGEST)


def _edges(ordered: Array, bins: int) -> Array:
    """Every distinct value if the bins allow, and otherwise the distinct quantiles."""
    distinct: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(distinct) <= bins + 1:
        return distinct
    return np.unique(ordered[np.linspace(0, len(ordered) - 1, bins + 1).round().astype(np.int64)])


def _ramp_means(ordered: Array, edges: Array) -> Array:
    """The mean over the values of each bin's ramp, which is 0 below the bin and 1 above it."""
    starts = np.searchsorted(ordered, edges)
    left = edges[:-1].astype(np.float64)
    inside = np.add.reduceat(ordered, starts, dtype=np.float64)[:-1] - np.diff(starts) * left
    means: Array = (inside / (edges[1:] - left) + len(ordered) - starts[1:]) / len(ordered)
    return means


def fit_categories(codes: Array, texts: Sequence[str], min_count: int, limit: int | None) -> tuple[str, ...]:
    """The commonest categories, in alphabetical order."""
    counts = np.bincount(codes, minlength=len(texts))
    common = sorted(
        (-int(counts[code]), texts[code]) for code in np.flatnonzero(counts >= min_count).tolist()
    )
    return tuple(sorted(text for _, text in common[:limit]))
