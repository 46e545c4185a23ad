"""One oblivious tree, grown as graph from binned inputs and each row's gradient and curvature.

A leaf whose rows sum to the gradient G and the curvature H lowers the loss by about G² / (H + l2), if it is
given the value -G / (H + l2). Each level takes the one split that lowers it most, summed over all leaves.
"""

from collections.abc import Mapping
from typing import NamedTuple

from trainer import graph
from trainer.config import specs
from trainer.graph import Tensor
from trainer.graph.operations import copy, scatter_add

# The first levels' histograms have room for this many leaves, so that they fill vectors and share their code.
_FEWEST_LEAVES = 8
_ROWS, _GROUPS, _NOISE = range(3)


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
    """`binned` has a `Binning`'s tables and its `bins`. The gradients of a row share one curvature."""
    bins, (groups, width) = binned["bins"], graph.concrete(binned["inputs"].shape, 0)
    blocks = _sample(sampling.blocks, sampling.taken, graph.random_key(key, _ROWS))

    def sampled(x: Tensor, axis: int = 0) -> Tensor:
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        runs = graph.take(x.reshape(*before, -1, sampling.length, *after), blocks, axis)
        return runs.reshape(*before, -1, *after)

    outputs = gradients.size(1)
    sums = graph.concat([sampled(curvature)[:, None], sampled(gradients)], 1)
    # A whole vector, or a power of two of its lanes, is added without a mask.
    padding = -(outputs + 1) % min(1 << outputs.bit_length(), 16)
    sums = copy(sums.pad(1, 0, padding)) if padding else sums
    sampled_bins = copy(sampled(bins, 1).cast("int"))
    # The score of a split that tells nothing is about the square of this, for each leaf.
    noise = graph.sqrt((gradients * gradients).sum() / (curvature.sum() + config.l2)) * config.noise

    leaf_of_row, chosen = graph.full(curvature.shape, 0, "int"), []
    for level in range(depth):
        tried = _sample(groups, max(round(groups * config.inputs), 1), graph.random_key(key, _GROUPS, level))
        leaves = max(2**level, _FEWEST_LEAVES)
        places = graph.take(sampled_bins, tried) * leaves + copy(sampled(leaf_of_row))
        with graph.labelled("histograms"):
            histograms = scatter_add(
                sums.broadcast((*places.shape, sums.size(1))), places, 1, 1, width * leaves
            )
        histograms = histograms.reshape(-1, width, leaves, sums.size(1))
        with graph.labelled("scores"):
            scores = _scores(histograms, graph.take(binned["is_ordered"], tried), outputs, config.l2)
            jitter = graph.uniform(graph.random_key(key, _NOISE, level), scores.shape)
            scores = graph.sqrt(scores) + jitter * noise
            is_split = graph.arange(width)[:, None] < graph.take(binned["splits"], tried)
            best = _first_largest(graph.where(is_split, scores, -1).reshape(-1))
        split, group = best // tried.size(0), graph.take(tried, best % tried.size(0))
        own = graph.take(bins, group).cast("int")
        last = graph.where(graph.take(binned["is_ordered"], group) > 0, width, split)
        first = graph.where(last > split, split + 1, split)
        leaf_of_row = copy(
            leaf_of_row + graph.where((own >= first) & (own <= last), graph.constant(2**level), 0)
        )
        chosen.append(group * width + split)
    splits = graph.stack(chosen, 0)
    inputs, thresholds = (graph.take(binned[name].reshape(-1), splits) for name in ("inputs", "thresholds"))
    return Tree(inputs, thresholds, leaf_of_row)


def leaf_values(leaf_of_row: Tensor, leaves: int, gradients: Tensor, curvatures: Tensor, l2: float) -> Tensor:
    """A Newton step for each leaf and output."""
    total, weight = (scatter_add(each, leaf_of_row, 0, 0, leaves) for each in (gradients, curvatures))
    return -total / (weight + l2)


def _scores(histograms: Tensor, is_ordered: Tensor, outputs: int, l2: float) -> Tensor:
    """From (groups, bins, leaves, sums), what the split at each bin gains, as (bins, groups)."""
    by_bin = histograms.permute(1, 0, 2, 3)
    (one_side,) = graph.scan(
        lambda state, slices: [state[0] * is_ordered[:, None, None] + slices[0]],
        [graph.full(by_bin.shape[1:], 0)],
        [by_bin],
    )
    whole = histograms[0].sum(0)

    def gain(sums: Tensor) -> Tensor:
        gradients = sums[..., 1 : outputs + 1]
        return (gradients * gradients).sum(-1) / (graph.maximum(sums[..., 0], 0) + l2)

    return copy(gain(one_side) + gain(whole - one_side)).sum(-1)


def _first_largest(x: Tensor) -> Tensor:
    places = graph.arange(x.size(0)).cast("float")
    return graph.where(x >= x.max(), places, float(x.size(0) - 1)).min().cast("int")


def _sample(count: int, taken: int, key: Tensor) -> Tensor:
    """`taken` different numbers below `count`: one from each of as many stretches, which start anywhere."""
    if taken >= count:
        return graph.arange(count)
    starts = graph.constant([count * index // taken for index in range(taken + 1)])
    within = (graph.uniform(key, (taken,)) * (starts[1:] - starts[:-1]).cast("float")).cast("int")
    return copy((starts[:-1] + within + (key >> 1) % count) % count)
