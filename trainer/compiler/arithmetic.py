"""How much a computation calculates, counted from its graph."""

import math

from trainer.compiler.lowering import live_tensors
from trainer.graph import Computation, concrete
from trainer.graph.ops import CONTRACTIONS


def arithmetic(computation: Computation, rows: int) -> int:
    """The multiplications and additions of a step's contractions, each done the direct way."""
    total = 0
    for tensor in live_tensors(computation):
        if tensor.op in CONTRACTIONS:
            shapes = [concrete(each.shape, rows) for each in (*tensor.inputs, tensor)]
            if tensor.op == "contract":
                labelled = zip(
                    "".join(tensor.args), (size for shape in shapes for size in shape), strict=True
                )
                products = math.prod(dict(labelled).values())
            else:
                weight, output = {"convolution": (1, 2), "convolution_input_gradient": (1, 0)}.get(
                    tensor.op, (2, 1)
                )
                products = math.prod(shapes[weight]) * math.prod(shapes[output][:3])
            total += 2 * products * (tensor.loop.length if tensor.loop else 1)
    return total
