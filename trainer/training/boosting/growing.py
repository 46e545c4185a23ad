"""One oblivious tree, grown as graph from binned inputs and each row's gradient and curvature.

A leaf whose rows sum to the gradient G and the curvature H lowers the loss by about G² / (H + l2), if it is
given the value -G / (H + l2). Each level takes the one split that lowers it most, summed over all leaves.

Scoring costs as much for a bin as for a row, so an input of many bins has them joined in runs of 2, 4 or 8.
Each tree starts the runs at a random offset. A second histogram, of the winner's single bins around its best
run, then finds the exact threshold.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from trainer import graph
from trainer.config import specs
from trainer.graph import Tensor
from trainer.graph.operations import copy, scatter_add
from trainer.training.boosting.binning import HISTOGRAM_BINS

# The first levels' histograms have room for this many leaves, so that they fill vectors and share their code.
_FEWEST_LEAVES, _FEWEST_LEAVES_NEARBY = 8, 32
# How many thresholds on each side of a run's end the second histogram tries.
_REACH = 7
_INTERLEAVED = 4
_ROWS, _GROUPS, _NOISE, _OFFSETS = range(4)


class Tree(NamedTuple):
    inputs: Tensor
    thresholds: Tensor
    leaf_of_row: Tensor


class Sampling(NamedTuple):
    """Splits are chosen on `taken` of the first `blocks` runs of `length` rows, which lie in random order."""

    length: int
    blocks: int
    taken: int


def grow(
    config: specs.BoostingConfig,
    depth: int,
    binned: Mapping[str, Tensor],
    gradients: Tensor,
    curvature: Tensor,
    sampling: Sampling,
    key: Tensor,
) -> Tree:
    """`binned` has the tables and `bins` of `BinnedRows`. The gradients of a row share one curvature."""
    search = _Search(config, binned, gradients, curvature, sampling, key)
    most_bins = binned["inputs"].size(1)
    leaf_of_row, path = graph.full(curvature.shape, 0, "int"), graph.full((depth,), 0, "int")
    for level in range(depth):
        group, split = search.best_split(level, leaf_of_row)
        bins, is_ordered = (
            graph.take(binned["bins"], group).cast("int"),
            graph.take(binned["is_ordered"], group) > 0,
        )
        is_above = (bins >= split + is_ordered.cast("int")) & (
            bins <= graph.where(is_ordered, most_bins, split)
        )
        # The level's number is kept out of its kernels, so that all levels share their code.
        bit = copy(graph.full((), 2**level, "int"))
        leaf_of_row = copy(leaf_of_row + is_above.cast("int") * bit)
        path = graph.where(graph.equal(graph.arange(depth), level), group * most_bins + split, path)
    inputs, thresholds = (graph.take(binned[name].reshape(-1), path) for name in ("inputs", "thresholds"))
    return Tree(inputs, thresholds, leaf_of_row)


def leaf_values(leaf_of_row: Tensor, leaves: int, gradients: Tensor, curvatures: Tensor, l2: float) -> Tensor:
    """A Newton step for each leaf and output."""
    total, weight = (scatter_add(each, leaf_of_row, 0, 0, leaves) for each in (gradients, curvatures))
    return -total / (weight + l2)


class _Search:
    """One tree's sample of the rows, on which its levels choose their splits."""

    def __init__(
        self,
        config: specs.BoostingConfig,
        binned: Mapping[str, Tensor],
        gradients: Tensor,
        curvature: Tensor,
        sampling: Sampling,
        key: Tensor,
    ) -> None:
        self._config, self._binned, self._key = config, binned, key
        self._length, self._outputs = sampling.length, gradients.size(1)
        self._blocks = _sample(sampling.blocks, sampling.taken, graph.random_key(key, _ROWS))
        sums = graph.concat([self._sampled(curvature)[:, None], self._sampled(gradients)], 1)
        # A whole vector, or a power of two of its lanes, is added without a mask.
        padding = -sums.size(1) % min(1 << self._outputs.bit_length(), 16)
        self._sums = copy(sums.pad(1, 0, padding)) if padding else sums
        shifts = binned["shifts"]
        self._spans = graph.take(graph.constant([2**shift for shift in range(8)]), shifts)
        fractions = graph.uniform(graph.random_key(key, _OFFSETS), shifts.shape)
        self._offsets = copy((fractions * self._spans.cast("float")).cast("int"))
        bins = self._sampled(binned["bins"], 1).cast("int")
        self._runs = copy((bins + self._offsets[:, None]) >> shifts[:, None])
        # A split that tells nothing scores about the square of this for each leaf.
        self._chance = graph.sqrt((gradients * gradients).sum(1).sum() / (curvature.sum() + config.l2))

    def best_split(self, level: int, leaf_of_row: Tensor) -> tuple[Tensor, Tensor]:
        """A group, and one of its splits."""
        binned, (groups, most_bins) = self._binned, graph.concrete(self._binned["inputs"].shape, 0)
        count = max(round(groups * self._config.inputs), 1)
        tried = _sample(groups, count, graph.random_key(self._key, _GROUPS, level))
        leaves, leaf = max(2**level, _FEWEST_LEAVES), copy(self._sampled(leaf_of_row))

        width = min(most_bins, HISTOGRAM_BINS)
        histograms = self._histograms(copy(graph.take(self._runs, tried) * leaves + leaf), width * leaves)
        scores = self._scores(tried, histograms.reshape(count, width, leaves, -1))
        jitter = graph.uniform(graph.random_key(self._key, _NOISE, level), scores.shape)
        scores = graph.sqrt(scores) + jitter * (self._chance * self._config.noise)
        spans, offsets = graph.take(self._spans, tried), graph.take(self._offsets, tried)
        splits = (graph.arange(width)[:, None] + 1) * spans - offsets - 1
        best = _first_largest(scores, splits < graph.take(binned["splits"], tried))
        group, split = copy(graph.take(tried, best % count)), copy(graph.take(splits.reshape(-1), best))
        if most_bins == width:
            return group, split

        bins = self._sampled(graph.take(binned["bins"], group)).cast("int")
        width, first = 2 * _REACH + 2, split - _REACH
        leaves = max(leaves, _FEWEST_LEAVES_NEARBY)
        places = copy(graph.clip(bins - first, 0, width - 1) * leaves + leaf)
        # Most rows fall in the two outer bins, where each addition would wait for the one before.
        parts = self._histograms(places.reshape(math.gcd(self._length, _INTERLEAVED), -1), width * leaves)
        scores = self._scores(group[None], copy(parts.sum(0)).reshape(1, width, leaves, -1))[:-1, 0]
        splits, span = first + graph.arange(width - 1), graph.take(self._spans, group)
        is_near = (splits > graph.maximum(split - span, -1)) & (splits < split + span)
        return group, first + _first_largest(scores, is_near & (splits < graph.take(binned["splits"], group)))

    def _sampled(self, x: Tensor, axis: int = 0) -> Tensor:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        blocks = graph.take(x.reshape(*before, -1, self._length, *after), self._blocks, axis)
        return blocks.reshape(*before, -1, *after)

    @graph.labelled("histograms")
    def _histograms(self, places: Tensor, size: int) -> Tensor:
        """One for each row of `places`, which has a place for all the sampled rows or for its own part."""
        sums = self._sums.reshape(-1, places.size(1), self._sums.size(1))
        return scatter_add(sums.broadcast((*places.shape, sums.size(2))), places, 1, 1, size)

    @graph.labelled("splits")
    def _scores(self, groups: Tensor, histograms: Tensor) -> Tensor:
        """What each split gains, as (bins, groups), from sums as (groups, bins, leaves, columns)."""
        by_bin, carried = histograms.permute(1, 0, 2, 3), graph.take(self._binned["is_ordered"], groups)
        (one_side,) = graph.scan(
            lambda state, slices: [state[0] * carried[:, None, None] + slices[0]],
            [graph.full(by_bin.shape[1:], 0)],
            [by_bin],
        )

        def gain(sums: Tensor) -> Tensor:
            gradients = sums[..., 1 : self._outputs + 1]
            return (gradients * gradients).sum(-1) / (graph.maximum(sums[..., 0], 0) + self._config.l2)

        # A copy for each group lets vectors run on from one group's leaves to the next one's.
        totals = copy(histograms[0].sum(0).broadcast(by_bin.shape[1:]))
        return copy(gain(one_side) + gain(totals - one_side)).sum(-1)


def _first_largest(scores: Tensor, is_allowed: Tensor) -> Tensor:
    """Its place among all the scores, which are not negative."""
    x = graph.where(is_allowed, scores, -1).reshape(-1)
    places = graph.arange(x.size(0)).cast("float")
    return graph.where(x >= x.max(), places, float(x.size(0) - 1)).min().cast("int")


def _sample(count: int, taken: int, key: Tensor) -> Tensor:
    """`taken` different numbers below `count`: one from each of as many stretches, which start anywhere."""
    if taken >= count:
        return graph.arange(count)
    starts = graph.constant([count * index // taken for index in range(taken + 1)])
    within = (graph.uniform(key, (taken,)) * (starts[1:] - starts[:-1]).cast("float")).cast("int")
    return copy((starts[:-1] + within + (key >> 1) % count) % count)
