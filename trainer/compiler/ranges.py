"""Which tensors keep to a moderate range whatever the data holds.

Bytes do, and so does whatever has been normalized or squashed. Float data may hold an outlier or a large
offset, and passes that on to all that is computed from it. Weights are taken to be of a moderate size.
"""

from __future__ import annotations

import numpy as np

from trainer.compiler.materialization import operands
from trainer.graph import Tensor
from trainer.graph.ops import Op

_BOUNDING: frozenset[Op] = frozenset({"bounded", "tanh", "sigmoid", "erf"})
# The range of a byte.
_LARGEST_CONSTANT = 255


class Ranges:
    """Ask about tensors inputs first, which keeps the recursion shallow."""

    def __init__(self) -> None:
        self.known: dict[Tensor, bool] = {}

    def is_bounded(self, tensor: Tensor) -> bool:
        if tensor not in self.known:
            self.known[tensor] = self._derive(tensor)
        return self.known[tensor]

    def _derive(self, tensor: Tensor) -> bool:
        if tensor.dtype in ("byte", "bool") or tensor.op in _BOUNDING:
            return True
        match tensor.op, tensor.inputs:
            case "variable" | "placeholder", _:
                return tensor.is_weight
            case "constant", _:
                return bool(np.all(np.abs(tensor.args[0]) <= _LARGEST_CONSTANT))
            case "take", (source, _):
                return self.is_bounded(source)
            case "minimum", (Tensor(op="maximum", inputs=(_, low)), high) if _is_zero(low):
                return self.is_bounded(high)
        return all(map(self.is_bounded, operands(tensor)))


def _is_zero(tensor: Tensor) -> bool:
    source = tensor.inputs[0] if tensor.op == "broadcast" else tensor
    return source.op == "constant" and not source.args[0].any()
