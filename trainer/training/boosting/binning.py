"""Inputs as small whole numbers, so that every split of an input can be scored from one histogram.

A number's bins lie between its quantiles. Neighbouring yes/no inputs of which no row has two, such as those
of a one-hot category, share one histogram with a bin for each (LightGBM's exclusive feature bundling).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.backends.interface import Array


class _Group(NamedTuple):
    """The splits of one histogram: split `s` asks whether `inputs[s]` is above `thresholds[s]`."""

    inputs: list[int]
    thresholds: list[float]
    is_ordered: bool
    """Whether a split parts the bins up to its own from the later ones. Otherwise it singles its own out."""


@dataclass(frozen=True)
class Binning:
    groups: Sequence[_Group]

    @staticmethod
    def fit(x: Array, bins: int) -> "Binning":
        """From some rows of the inputs. No group has more than `bins` bins."""
        groups: list[_Group] = []
        taken = None
        for index, column in enumerate(np.ascontiguousarray(x.T)):
            thresholds = _thresholds(column, bins)
            if len(thresholds) > 1:
                groups.append(_Group([index] * len(thresholds), thresholds, True))
                taken = None
            elif thresholds:
                is_above = column > thresholds[0]
                if taken is None or (taken & is_above).any() or len(groups[-1].inputs) == bins - 1:
                    groups.append(_Group([], [], False))
                    taken = np.zeros(len(x), bool)
                groups[-1].inputs.append(index)
                groups[-1].thresholds.append(thresholds[0])
                taken |= is_above
        # Where no input varies, a split that parts nothing still lets the trees learn a constant.
        return Binning(groups or [_Group([0], [float(x[0, 0])], True)])

    @property
    def shape(self) -> tuple[int, int]:
        """The groups, and the most bins in one."""
        return len(self.groups), max(len(group.inputs) for group in self.groups) + 1

    def tables(self) -> dict[str, Array]:
        """Each split's input and threshold in `shape`, and each group's kind and number of splits."""
        inputs, thresholds = np.zeros((2, *self.shape), np.float32)
        for row, group in enumerate(self.groups):
            inputs[row, : len(group.inputs)] = group.inputs
            thresholds[row, : len(group.inputs)] = group.thresholds
        return {
            "inputs": inputs,
            "thresholds": thresholds,
            "splits": np.array([len(group.inputs) for group in self.groups], np.int32),
            "is_ordered": np.array([group.is_ordered for group in self.groups], np.float32),
        }

    def bins(self, x: Array) -> Array:
        """Bytes, as (groups, rows)."""
        result = np.empty((len(self.groups), len(x)), np.uint8)
        for bins, group in zip(result, self.groups, strict=True):
            thresholds = np.array(group.thresholds, np.float32)
            if group.is_ordered:
                bins[:] = np.searchsorted(thresholds, x[:, group.inputs[0]])
            else:
                is_above = x[:, group.inputs] > thresholds
                bins[:] = np.where(is_above.any(1), is_above.argmax(1), len(thresholds))
        return result


def _thresholds(column: Array, bins: int) -> list[float]:
    """Halfway between neighbouring values, so that a backend's rounding moves no row across."""
    values, counts = np.unique(column, return_counts=True)
    below = np.arange(len(values) - 1)
    if len(values) > bins:
        # A value that fills several bins' worth of rows leaves the other bins to the other values.
        ranks = np.cumsum(np.minimum(counts, max(len(column) // bins, 1)))
        below = np.unique(np.searchsorted(ranks[:-2], np.arange(1, bins) * (ranks[-1] / bins)))
    lower, upper = values[below], values[below + 1]
    halfway = lower / 2 + upper / 2
    thresholds: list[float] = np.where(halfway < upper, halfway, lower).tolist()
    return thresholds
