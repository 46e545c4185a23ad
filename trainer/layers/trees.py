"""A sum of oblivious decision trees, in which all the nodes of a level ask the same question."""

from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.graph import Tensor
from trainer.layers.initializers import zeros
from trainer.layers.scope import Scope


class Forest(NamedTuple):
    """The layer's weights, each with the trees along its first axis. Trees not yet grown are all zeros."""

    inputs: Tensor
    """The position in the input that each level reads. A float, as every weight is."""
    thresholds: Tensor
    leaves: Tensor
    """Bit `d` of a leaf's number is set where the input of level `d` is above its threshold."""


def trees(config: specs.TreesConfig, x: Tensor, scope: Scope) -> Tensor:
    assert config.output_size, "The network has filled this in."
    if x.ndim != 2:
        raise scope.needs("(features)", "Add a flatten.")
    if scope.lengths is not None:
        raise scope.cannot_mask("reads every place of its input")
    count, depth, width = config.count, config.depth, 2**config.depth
    shapes = (count, depth), (count, depth), (count, width, config.output_size)
    forest = Forest(
        *(scope.parameter(name, shape, zeros) for name, shape in zip(Forest._fields, shapes, strict=True))
    )
    # With the trees innermost, a vector of them is walked at once.
    is_above = graph.take(x, forest.inputs.permute(1, 0).cast("int"), 1) > forest.thresholds.permute(1, 0)
    leaf = graph.where(is_above, graph.constant(2.0 ** np.arange(depth))[:, None], 0).sum(1).cast("int")
    leaves = forest.leaves.reshape(count * width, config.output_size)
    return graph.take(leaves, graph.arange(count) * width + leaf).sum(1)
