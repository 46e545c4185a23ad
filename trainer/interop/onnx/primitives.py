"""Graph primitives as ONNX nodes. Layers are made of primitives, so none has export code of its own."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import helper

from trainer import graph
from trainer.backends.interface import Array
from trainer.errors import TrainerError
from trainer.graph import BATCH, NUMPY_TYPES, Shape, Tensor
from trainer.graph.loops import transitions
from trainer.graph.ops import Op
from trainer.interop.onnx.nodes import Nodes, integers, value_info

_ONE = np.float32(1)


class Translation:
    """Adds a graph's tensors to `nodes`.

    `names` starts with the ONNX value of each placeholder, and `rows` holds the batch size as a list of one.
    """

    def __init__(
        self, nodes: Nodes, names: Mapping[Tensor, str], rows: str, weights: Mapping[str, Array]
    ) -> None:
        self.nodes = nodes
        self.add = nodes.add
        self.names = dict(names)
        self.rows = rows
        self.weights = weights

    def translate(self, outputs: Sequence[Tensor]) -> list[str]:
        order = graph.ancestors(outputs)
        for tensor in order:
            if tensor.op == "scan":
                self._scan(tensor, order)
            # Broadcasts and constants wait for a use, since ONNX Runtime warns of an unused constant.
            elif tensor.loop is None and tensor.op not in ("broadcast", "constant"):
                self.name(tensor)
        return [self.name(output) for output in outputs]

    def name(self, tensor: Tensor) -> str:
        """The tensor's ONNX value, whose nodes are added on first use."""
        if tensor not in self.names:
            if tensor.op in _OPERATORS:
                self.names[tensor] = self._elementwise(tensor)
            elif tensor.op in _RULES:
                self.names[tensor] = _RULES[tensor.op](self, tensor, *map(self.name, tensor.inputs))
            else:
                raise TrainerError(f"'{tensor.label}' uses {tensor.op}, which cannot be exported.")
        return self.names[tensor]

    def sizes(self, shape: Shape) -> str:
        parts = [self.rows if size is BATCH else integers(size) for size in shape]
        return self.add("Concat", *parts, axis=0)

    def _elementwise(self, tensor: Tensor) -> str:
        # ONNX broadcasts by itself, so only an operand that must give the result its shape is expanded.
        operands = [each.inputs[0] if each.op == "broadcast" else each for each in tensor.inputs]
        if tensor.op == "divide" and self._is_one(operands[0]):
            # ONNX Runtime fuses 1 / x with a product that follows, and can then lose the other factor.
            return self.add("Reciprocal", self.name(tensor.inputs[1]))
        for axis in range(-tensor.ndim, 0):
            if all(each.ndim < -axis or each.shape[axis] != tensor.shape[axis] for each in operands):
                operands[0] = tensor.inputs[0]
        operator = _OPERATORS[tensor.op]
        if tensor.op in ("and", "or", "xor") and tensor.dtype != "bool":
            operator = f"Bitwise{operator}"
        return self.add(operator, *map(self.name, operands))

    def _is_one(self, tensor: Tensor) -> bool:
        if tensor.op == "variable":
            return bool(np.all(self.weights[tensor.name] == 1))
        return tensor.op == "constant" and bool(np.all(tensor.args[0] == 1))

    def _scan(self, closed: Tensor, order: Sequence[Tensor]) -> None:
        loop = closed.args[0]
        carries, updates = zip(*transitions(closed), strict=True)
        inside = [tensor for tensor in order if tensor.loop is loop]
        steps = [tensor for tensor in inside if tensor.op == "step"]
        stacks = [tensor for tensor in order if tensor.op == "stacked" and tensor.inputs[0] is closed]
        if not steps:
            raise TrainerError(f"'{closed.label}' has a scan over no sequence, which cannot be exported.")
        entering = {tensor: self.nodes.fresh(tensor.op) for tensor in (*carries, *steps)}
        starts = [self.name(tensor.inputs[0]) for tensor in entering]

        body = Translation(self.nodes.nested(), self.names | entering, self.rows, self.weights)
        for tensor in inside:
            if tensor.op != "broadcast":
                body.name(tensor)
        leaving = [
            body.nodes.output(body.name(each), self.nodes.fresh("next"), NUMPY_TYPES[each.dtype], each.shape)
            for each in (*updates, *(stack.inputs[1] for stack in stacks))
        ]
        inputs = [value_info(name, NUMPY_TYPES[each.dtype], each.shape) for each, name in entering.items()]
        self.names |= {stack: self.nodes.fresh("history") for stack in stacks}
        node = helper.make_node(
            "Scan",
            starts,
            [*(self.nodes.fresh("final") for _ in carries), *(self.names[stack] for stack in stacks)],
            body=helper.make_graph(body.nodes.nodes, self.nodes.fresh("body"), inputs, leaving),
            num_scan_inputs=len(steps),
            scan_input_directions=[int(loop.reverse)] * len(steps),
            scan_output_directions=[int(loop.reverse)] * len(stacks),
        )
        self.nodes.nodes.append(node)


def _constant(onnx: Translation, tensor: Tensor) -> str:
    with np.errstate(over="ignore"):
        return onnx.nodes.constant(tensor.args[0].astype(NUMPY_TYPES[tensor.dtype]))


def _variable(onnx: Translation, tensor: Tensor) -> str:
    return onnx.nodes.constant(onnx.weights[tensor.name], tensor.name)


def _row_count(onnx: Translation, tensor: Tensor) -> str:
    return onnx.nodes.cast(onnx.add("Squeeze", onnx.rows), np.int32)


def _arange(onnx: Translation, tensor: Tensor) -> str:
    size = tensor.shape[0]
    return onnx.add(
        "Range", np.int32(0), _row_count(onnx, tensor) if size is BATCH else np.int32(size), np.int32(1)
    )


def _log1p(onnx: Translation, tensor: Tensor, x: str) -> str:
    """ONNX has none. Scaling by x / ((1 + x) - 1) undoes the rounding of the sum."""
    total = onnx.add("Add", x, _ONE)
    scaled = onnx.add("Mul", onnx.add("Log", total), onnx.add("Div", x, onnx.add("Sub", total, _ONE)))
    return onnx.add("Where", onnx.add("Equal", total, _ONE), x, scaled)


def _sigmoid(onnx: Translation, tensor: Tensor, x: str) -> str:
    """Written out, because ONNX Runtime's Sigmoid loses the digits of a small probability."""
    return onnx.add("Reciprocal", onnx.add("Add", onnx.add("Exp", onnx.add("Neg", x)), _ONE))


def _reshape(onnx: Translation, tensor: Tensor, x: str) -> str:
    return onnx.add("Reshape", x, integers(*graph.concrete(tensor.shape, -1)))


def _slice(onnx: Translation, tensor: Tensor, x: str) -> str:
    axis, start, step = tensor.args
    stop = start + (tensor.size(axis) - 1) * step + 1
    return onnx.add("Slice", x, integers(start), integers(stop), integers(axis), integers(step))


def _reverse(onnx: Translation, tensor: Tensor, x: str) -> str:
    (axis,) = tensor.args
    return onnx.add("Gather", x, np.arange(tensor.size(axis))[::-1], axis=axis)


def _pad(onnx: Translation, tensor: Tensor, x: str) -> str:
    axis, before, fill = tensor.args
    # Every axis is listed, because ONNX Runtime overlooks `axes` when it moves a Transpose past a Pad.
    margins = np.zeros((2, tensor.ndim), np.int64)
    margins[:, axis] = before, tensor.size(axis) - tensor.inputs[0].size(axis) - before
    return onnx.add("Pad", x, margins.ravel(), np.array(fill, NUMPY_TYPES[tensor.dtype]))


def _window(onnx: Translation, tensor: Tensor, x: str) -> str:
    axis, stride = tensor.args
    places = np.arange(tensor.size(axis))[:, None] * stride + np.arange(tensor.size(axis + 1))
    if np.array_equal(places.ravel(), np.arange(tensor.inputs[0].size(axis))):
        return _reshape(onnx, tensor, x)
    return onnx.add("Gather", x, places, axis=axis)


def _reduce(onnx: Translation, tensor: Tensor, x: str) -> str:
    return onnx.add(f"Reduce{tensor.op.title()}", x, integers(*tensor.args[0]), keepdims=0)


def _contract(onnx: Translation, tensor: Tensor, left: str, right: str) -> str:
    left_labels, right_labels, labels = tensor.args
    if right_labels == left_labels[-1:] + labels[-1:] and left_labels[:-1] == labels[:-1] != "":
        return onnx.add("MatMul", left, right)
    return onnx.add("Einsum", left, right, equation=f"{left_labels},{right_labels}->{labels}")


def _convolution(
    onnx: Translation,
    tensor: Tensor,
    x: str,
    weight: str,
    operator: str = "Conv",
    **attributes: Sequence[int],
) -> str:
    (geometry,) = tensor.args
    (top, bottom), (left, right) = geometry.padding
    channels_first = onnx.add(
        operator,
        onnx.add("Transpose", x, perm=(0, 3, 1, 2)),
        onnx.add("Transpose", weight, perm=(3, 2, 0, 1)),
        strides=geometry.stride,
        pads=(top, left, bottom, right),
        dilations=geometry.dilation,
        group=geometry.groups,
        **attributes,
    )
    return onnx.add("Transpose", channels_first, perm=(0, 2, 3, 1))


def _transposed_convolution(onnx: Translation, tensor: Tensor, x: str, weight: str) -> str:
    (geometry,), kernel = tensor.args, tensor.inputs[1]
    reaches = [(kernel.size(axis) - 1) * geometry.dilation[axis] + 1 for axis in range(2)]
    beyond_last_window = [
        (tensor.size(axis + 1) + sum(geometry.padding[axis]) - reaches[axis]) % geometry.stride[axis]
        for axis in range(2)
    ]
    return _convolution(onnx, tensor, x, weight, "ConvTranspose", output_padding=beyond_last_window)


def _take(onnx: Translation, tensor: Tensor, x: str, indices: str) -> str:
    axis, paired = tensor.args
    source, picks = tensor.inputs
    indices = onnx.add("Clip", indices, np.int32(0), np.int32(source.size(axis) - 1))
    if not paired:
        return onnx.add("Gather", x, indices, axis=axis)
    # GatherND picks along the axis after the paired ones, so ours goes there and its picks come back.
    order = [each for each in range(source.ndim) if each != axis]
    moved = onnx.add("Transpose", x, perm=[*order[:paired], axis, *order[paired:]])
    indices = onnx.add("Unsqueeze", onnx.nodes.cast(indices, np.int64), integers(-1))
    picked = onnx.add("GatherND", moved, indices, batch_dims=paired)
    order = [*range(paired), *range(picks.ndim, tensor.ndim)]
    return onnx.add("Transpose", picked, perm=[*order[:axis], *range(paired, picks.ndim), *order[axis:]])


_OPERATORS: dict[Op, str] = {
    **{op: op.title() for op in ("exp", "log", "sqrt", "tanh", "erf", "add", "where", "less", "equal")},
    **{op: op.title() for op in ("and", "or", "xor")},
    "negate": "Neg",
    "is_nan": "IsNaN",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "quotient": "Div",
    "remainder": "Mod",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
}

# Called with the tensor and the values of its inputs. What only gradients and random numbers use is absent.
_RULES: dict[Op, Callable[..., str]] = {
    "constant": _constant,
    "variable": _variable,
    "row_count": _row_count,
    "arange": _arange,
    "cast": lambda onnx, tensor, x: onnx.nodes.cast(x, NUMPY_TYPES[tensor.dtype]),
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "identity": lambda onnx, tensor, x, *sources: x,
    "bounded": lambda onnx, tensor, x: x,
    "reshape": _reshape,
    "permute": lambda onnx, tensor, x: onnx.add("Transpose", x, perm=tensor.args[0]),
    "broadcast": lambda onnx, tensor, x: onnx.add("Expand", x, onnx.sizes(tensor.shape)),
    "slice": _slice,
    "reverse": _reverse,
    "pad": _pad,
    "window": _window,
    "concat": lambda onnx, tensor, *parts: onnx.add("Concat", *parts, axis=tensor.args[0]),
    "sum": _reduce,
    "max": _reduce,
    "contract": _contract,
    "convolution": _convolution,
    "convolution_input_gradient": _transposed_convolution,
    "take": _take,
}
