"""Changes to a graph that keep its meaning and suit a CPU's vector code."""

from __future__ import annotations

from dataclasses import replace

from trainer.backends.native.groups import narrow_input_gradient
from trainer.backends.native.jobs import FEWEST_SHARED_ROWS
from trainer.backends.native.target import CACHED_FLOATS
from trainer.compiler.attention import in_query_blocks
from trainer.compiler.memory import ceiling
from trainer.compiler.winograd import Sizes, Winograd
from trainer.graph import BATCH, Computation, Geometry, Tensor, fixed_size
from trainer.graph.operations import copy

# With fewer input channels than this, a tile must span the kernel's width, and so cannot skip padding.
_FEW_CHANNELS = 8
# With no more multiply-adds for each of its values than this, a second pass over a weight shows.
_FEW_USES = 1024
# In vector multiply-adds: transforming one vector of a tile, and one vector of the weights.
_TILE_COST, _WEIGHT_COST = 10, 60
# Where each thread has rows of its own, the scores of this many queries stay in its cache.
_QUERY_BLOCK = 64


def rewrite(computation: Computation, capacity: int, lanes: int, depth: int = 1) -> Computation:
    """`depth` is the terms that the micro-kernel adds in each lane."""
    padded: dict[tuple[Tensor, Geometry], Tensor] = {}

    def pays(sizes: Sizes) -> bool:
        inputs, outputs = ceiling(sizes.inputs, lanes), ceiling(sizes.outputs, lanes)
        products = sizes.inputs * outputs / (depth if sizes.inputs >= _FEW_CHANNELS else 1)
        per_place = (
            sizes.tiles * (products + _TILE_COST * (inputs + outputs))
            + sizes.inputs * outputs * _WEIGHT_COST / capacity
        )
        return sizes.places * per_place < 0.85 * sizes.direct * products

    winograd = Winograd(pays, rounded=depth > 1)

    def rule(tensor: Tensor) -> Tensor:
        if (faster := winograd(tensor)) is not tensor:
            return faster
        if tensor.op in ("take", "broadcast") and BATCH in tensor.shape and capacity > 1:
            *others, shared = tensor.inputs
            if _is_permuted_weight(shared):
                # Every row reads it, and can do so by whole vectors once it is stored in this order.
                return tensor.with_inputs([*others, copy(shared)])
        if tensor.op == "convolution_input_gradient":
            tensor = narrow_input_gradient(tensor, lanes)
        if tensor.op == "convolution_input_gradient" and tensor.inputs[1].size(2) > 1:
            upstream, weight = tensor.inputs
            if depth > 1 and tensor.args[0].groups == 1 and min(weight.size(2), weight.size(3)) >= 2 * lanes:
                return tensor  # Packing the pairs turns the weight.
            if _is_packed_anyway(tensor, capacity):
                return tensor
            # The vector axis is now the input channel, so the weight is stored with that innermost.
            return tensor.with_inputs([upstream, copy(weight, (0, 1, 3, 2))])
        if tensor.op in ("convolution", "convolution_weight_gradient"):
            (x, other), geometry = tensor.inputs, tensor.args[0]
            if any(geometry.padding[1]) and (x.size(3) // geometry.groups < _FEW_CHANNELS or capacity < 4):
                if (x, geometry) not in padded:
                    padded[x, geometry] = copy(x.pad(2, *geometry.padding[1]))
                inner = replace(geometry, padding=(geometry.padding[0], (0, 0)))
                return Tensor(tensor.op, (padded[x, geometry], other), tensor.shape, "float", (inner,))
        return tensor

    if capacity >= FEWEST_SHARED_ROWS:
        computation = in_query_blocks(computation, _QUERY_BLOCK)
    return computation.rewritten(rule)


def _is_packed_anyway(gradient: Tensor, capacity: int) -> bool:
    """Whether an input gradient's weight is large and little used, so that packing had better turn it too."""
    weight, geometry = gradient.inputs[1], gradient.args[0]
    uses = capacity * gradient.size(1) * gradient.size(2)
    is_plain = (geometry.stride, geometry.groups) == ((1, 1), 1) and capacity >= FEWEST_SHARED_ROWS
    return is_plain and fixed_size(weight.shape) > CACHED_FLOATS and uses <= _FEW_USES


def _is_permuted_weight(tensor: Tensor) -> bool:
    while tensor.op in ("cast", "reshape"):
        tensor = tensor.inputs[0]
    return tensor.op == "permute" and tensor.inputs[0].is_weight
