"""The pieces of graph from which features and tasks build their encodings."""

from collections.abc import Sequence

import numpy as np

from trainer import graph
from trainer.data.preprocessing import Array
from trainer.graph import Tensor

# A value further than this many stds from the mean is held there, so that features stay finite.
FARTHEST = 1e6
# Narrower bins would have a reciprocal beyond float32.
NARROWEST = 1e-30


def signed_log(x: Tensor) -> Tensor:
    return graph.log1p(graph.absolute(x)) * graph.where(x < 0, -1.0, 1.0)


def pick(x: Tensor, columns: Sequence[int]) -> Tensor:
    if list(columns) == list(range(x.size(-1))):
        return x
    return graph.take(x, graph.constant(np.array(columns, np.int32)), axis=-1)


def floats(values: Sequence[float] | Array) -> Tensor:
    return graph.constant(np.array(values, np.float64))
