"""Statistics of one column, fitted on its training rows."""

import numpy as np

from trainer.data.preprocessing import LARGEST, Array

# Beyond this factor from 1, squares and reciprocals would leave float32's range.
_SAFE_MAGNITUDE = 1e15
# The fraction of a column's spread that rounding to float32 may lose.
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
    """A constant has the std 1, so that it stays finite."""
    if values.min() == values.max():
        return float(values[0]), 1.0
    return float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))


def fit_bounds(least: float, greatest: float, count: int, zero: float = 0.0) -> tuple[float, float]:
    """With room for values that chance puts just outside, more of it for few rows, but not across zero."""
    margin = (greatest - least) * (_RANGE_MARGIN + 1 / count)
    low = max(least - margin, zero if least >= zero else -LARGEST)
    return low, min(greatest + margin, zero if greatest <= zero else LARGEST)
