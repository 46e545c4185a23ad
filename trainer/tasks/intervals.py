"""95% confidence intervals: how far a score could move on other rows of the same kind."""

import math

import numpy as np

from trainer.data.preprocessing import Array

_Z = 1.959964
# Student's t for 1 to 4 degrees of freedom. From 5, two terms of its expansion are within 0.3%.
_FIRST_T = (12.706, 4.303, 3.182, 2.776)


def accuracy_interval(row_accuracies: Array, groups: Array | None, labels: int) -> list[float]:
    """Wilson's interval, which has width even at 34 right of 34, where it starts at 0.898.

    Labels of one row or group may be right or wrong together. They count as the number of independent
    labels that would give the same variance (Kish's effective sample size).
    """
    accuracy = float(row_accuracies.mean())
    variance, units = _variance_of_mean(row_accuracies, groups)
    size = min(max(accuracy * (1 - accuracy) / variance, units), labels) if variance else units
    centre = accuracy + _Z**2 / (2 * size)
    reach = _Z * math.sqrt(accuracy * (1 - accuracy) / size + (_Z / (2 * size)) ** 2)
    low, high = ((centre + side * reach) / (1 + _Z**2 / size) for side in (-1, 1))
    return [low if accuracy > 0 else 0.0, high if accuracy < 1 else 1.0]


def rmse_interval(row_squares: Array, groups: Array | None) -> list[float] | None:
    """Student's interval for the logarithm of the mean square, since squared errors are skewed."""
    mean = float(row_squares.mean())
    if not math.isfinite(mean):
        return None
    variance, units = _variance_of_mean(row_squares / (mean or 1), groups)
    if units < 2:
        return None
    factor = math.exp(_student_t(units - 1) * math.sqrt(variance * units / (units - 1)) / 2)
    return [math.sqrt(mean) / factor, math.sqrt(mean) * factor]


def _variance_of_mean(values: Array, groups: Array | None) -> tuple[float, int]:
    """The cluster-robust variance, and the number of clusters."""
    deviations = values - values.mean()
    if groups is not None:
        deviations = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    return float(np.square(deviations).sum()) / len(values) ** 2, len(deviations)


def _student_t(freedom: int) -> float:
    if freedom <= len(_FIRST_T):
        return _FIRST_T[freedom - 1]
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
