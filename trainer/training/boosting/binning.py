"""Inputs as small whole numbers, so that every split of an input can be scored from one histogram.

A number's bins lie between its quantiles. Neighbouring yes/no inputs of which no row has two, such as those
of a one-hot category, share one histogram with a bin for each (LightGBM's exclusive feature bundling).
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.backends import open_backend
from trainer.backends.interface import Array
from trainer.compiler.memory import ceiling
from trainer.datasets import Dataset, Examples
from trainer.layers import Network
from trainer.model.definition import network_input, reading_only

HISTOGRAM_BINS = 32
# Values of the input: how many the thresholds are fitted on, and how many are encoded at a time.
_FITTED_VALUES, _ENCODED_VALUES = 1 << 22, 1 << 18
_FEWEST_FITTED_ROWS = 10_000


class Group(NamedTuple):
    """The splits of one histogram: split `s` asks whether `inputs[s]` is above `thresholds[s]`."""

    inputs: list[int]
    thresholds: list[float]
    is_ordered: bool
    """Whether a split parts the bins up to its own from the later ones. Otherwise it singles its own out."""
    bins: Array
    """A byte for each row."""

    @property
    def shift(self) -> int:
        """The bins fit a histogram in runs of two to this power, wherever the first run starts."""
        return next(each for each in range(8) if len(self.inputs) <= (HISTOGRAM_BINS - 1) << each)


class BinnedRows:
    """What the layer `source` gives for all but the test rows, in bins. No target has a say in them."""

    def __init__(self, network: Network, source: str, dataset: Dataset, most_bins: int) -> None:
        raw, encoded = network_input(dataset.preprocessing, network)
        computation = reading_only(list(raw.values()), [network.layer_output(encoded, source)])
        # NumPy needs no compiling, and gives every backend and rank the same bins.
        program = open_backend("reference").compile(computation)
        width = graph.fixed_size(computation.outputs[0].shape)

        def pieces(*parts: Examples) -> Iterator[Array]:
            for part in parts:
                for start in range(0, len(part), length := ceiling(_ENCODED_VALUES, width)):
                    inputs = [part.take(each.name, start, start + length) for each in computation.inputs]
                    yield program.run(*inputs, rows=min(length, len(part) - start))[0]

        train, validation = dataset.train, dataset.validation
        self._has_own_validation = validation.arrays is not train.arrays
        self._rows = (
            np.sort(train.rows) if self._has_own_validation else np.union1d(train.rows, validation.rows)
        )
        fitted = self._rows
        if len(fitted) > (most := max(_FITTED_VALUES // width, _FEWEST_FITTED_ROWS)):
            fitted = np.sort(np.random.default_rng(0).choice(fitted, most, replace=False))
        sample = np.concatenate([*pieces(dataclasses.replace(train, rows=fitted))])
        first = [sample] if fitted is self._rows else pieces(dataclasses.replace(train, rows=self._rows))
        others = pieces(validation) if self._has_own_validation else ()
        self.groups = binned(sample, itertools.chain(first, others), most_bins)

    def tables(self) -> dict[str, Array]:
        """Each split's input and threshold as (groups, bins), then what differs by group."""
        groups = self.groups
        counts = np.array([len(group.inputs) for group in groups], np.int32)
        inputs, thresholds = np.zeros((2, len(groups), counts.max() + 1), np.float32)
        for row, group in enumerate(groups):
            inputs[row, : counts[row]], thresholds[row, : counts[row]] = group.inputs, group.thresholds
        return {
            "inputs": inputs,
            "thresholds": thresholds,
            "splits": counts,
            "shifts": np.array([group.shift for group in groups], np.int32),
            "is_ordered": np.array([group.is_ordered for group in groups], np.float32),
        }

    def bins(self, train: Array, validation: Array, size: int) -> Array:
        """As (groups, size): those of some stored rows that train, then of those that validate."""
        places = np.zeros(max(self._rows[-1], validation.max(initial=0)) + 1, np.intp)
        places[self._rows] = np.arange(len(self._rows))
        later = (
            len(self._rows) + np.arange(len(validation)) if self._has_own_validation else places[validation]
        )
        order = np.resize(np.concatenate([places[train], later]), size)
        return np.stack([group.bins[order] for group in self.groups])


def binned(sample: Array, pieces: Iterable[Array], most_bins: int) -> list[Group]:
    """The rows of `pieces` in bins. `sample` sets the thresholds, and every row decides on the bundles."""
    cuts = [_thresholds(column, most_bins) for column in np.ascontiguousarray(sample.T)]
    varying = [index for index, own in enumerate(cuts) if len(own)]
    # Where no input varies, a split that parts nothing still lets the trees learn a constant.
    cuts[0] = cuts[0] if varying else sample[0, :1]
    parts: dict[int, list[Array]] = {index: [] for index in varying or [0]}
    lengths = []
    for piece in pieces:
        lengths.append(len(piece))
        columns = np.ascontiguousarray(piece.T)
        for index, own in parts.items():
            if len(cuts[index]) > 1:
                own.append(np.searchsorted(cuts[index], columns[index]).astype(np.uint8))
            else:
                # As bits, since a category may have thousands of values.
                own.append(np.packbits(columns[index] > cuts[index]))

    groups: list[Group] = []
    for index, own in parts.items():
        if len(cuts[index]) > 1:
            groups.append(Group([index] * len(cuts[index]), cuts[index].tolist(), True, np.concatenate(own)))
        else:
            bits = [np.unpackbits(each, count=length) for each, length in zip(own, lengths, strict=True)]
            _bundle(groups, index, cuts[index].item(), np.concatenate(bits).view(bool))
    for group in groups:
        np.minimum(group.bins, len(group.inputs), out=group.bins)
    return groups


def _bundle(groups: list[Group], index: int, threshold: float, is_above: Array) -> None:
    """Add a yes/no input to the last group, or to a new one. A bundle's last bin has the rows with none."""
    none = HISTOGRAM_BINS - 1
    last = groups[-1] if groups else None
    if not last or last.is_ordered or len(last.inputs) == none or (last.bins[is_above] != none).any():
        groups.append(last := Group([], [], False, np.full(len(is_above), none, np.uint8)))
    last.bins[is_above] = len(last.inputs)
    last.inputs.append(index)
    last.thresholds.append(threshold)


def _thresholds(column: Array, most_bins: int) -> Array:
    """Halfway between neighbouring values, so that a backend's rounding moves no row across."""
    values, counts = np.unique(column, return_counts=True)
    below = np.arange(len(values) - 1)
    if len(values) > most_bins:
        # A value that fills several bins' worth of rows leaves the other bins to the other values.
        ranks = np.cumsum(np.minimum(counts, max(len(column) // most_bins, 1)))
        below = np.unique(np.searchsorted(ranks[:-2], np.arange(1, most_bins) * (ranks[-1] / most_bins)))
    lower, upper = values[below], values[below + 1]
    halfway = lower / 2 + upper / 2
    return np.where(halfway < upper, halfway, lower)
