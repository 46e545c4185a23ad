"""Changes to a graph that keep its meaning and suit a CPU's vector code."""

from __future__ import annotations

from dataclasses import replace

from trainer.graph import Computation, Geometry, Tensor
from trainer.graph.operations import copy

# With fewer input channels than this, a tile must span the kernel's width, and so cannot skip padding.
_FEW_CHANNELS = 8


def rewrite(computation: Computation, capacity: int) -> Computation:
    padded: dict[tuple[Tensor, Geometry], Tensor] = {}

    def rule(tensor: Tensor) -> Tensor:
        if tensor.op == "convolution_input_gradient" and tensor.inputs[1].size(2) > 1:
            # The vector axis is now the input channel, so the weight is stored with that innermost.
            return tensor.with_inputs([tensor.inputs[0], copy(tensor.inputs[1], (0, 1, 3, 2))])
        if tensor.op in ("convolution", "convolution_weight_gradient"):
            (x, other), geometry = tensor.inputs, tensor.args[0]
            if any(geometry.padding[1]) and (x.size(3) // geometry.groups < _FEW_CHANNELS or capacity < 4):
                if (x, geometry) not in padded:
                    padded[x, geometry] = copy(x.pad(2, *geometry.padding[1]))
                inner = replace(geometry, padding=(geometry.padding[0], (0, 0)))
                return Tensor(tensor.op, (padded[x, geometry], other), tensor.shape, "float", (inner,))
        return tensor

    return computation.rewritten(rule)
