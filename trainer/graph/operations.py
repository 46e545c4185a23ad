"""The primitives that are not methods of a tensor, and a few short compositions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trainer.graph.dtypes import DType
from trainer.graph.tensor import BATCH, Operand, Size, Tensor, constant, elementwise, labelled, resized

GradientRule = Callable[[Tensor, Tensor], Sequence[Tensor | None]]


def variable(name: str, shape: Sequence[int] = (), dtype: DType = "float") -> Tensor:
    """Memory that a backend keeps between runs and shares among its programs. It starts as zeros."""
    return Tensor("variable", (), shape, dtype, (name,))


def weight(name: str, shape: Sequence[int]) -> Tensor:
    """A variable of a network. Unlike one that holds data, it is taken to be `bounded`."""
    return Tensor("variable", (), shape, "float", (name, "weight"))


def weight_state(name: str, weight: Tensor) -> Tensor:
    """A variable with a value for each of a weight's, such as a running mean of its gradient."""
    return Tensor("variable", (), weight.shape, "float", (name, "weight state"))


def placeholder(name: str, shape: Sequence[Size], dtype: DType = "float") -> Tensor:
    """An array that is passed to each run."""
    return Tensor("placeholder", (), shape, dtype, (name,))


def arange(size: Size) -> Tensor:
    """The whole numbers below `size`, which may be the batch."""
    return Tensor("arange", (), (size,), "int")


def full(shape: Sequence[Size], value: float, dtype: DType = "float") -> Tensor:
    return constant(value, dtype).broadcast(shape)


def exp(x: Tensor) -> Tensor:
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    return elementwise("log", x)


def log1p(x: Tensor) -> Tensor:
    """log(1 + x), accurate near zero."""
    return elementwise("log1p", x)


def sqrt(x: Tensor) -> Tensor:
    return elementwise("sqrt", x)


def tanh(x: Tensor) -> Tensor:
    return elementwise("tanh", x)


def sigmoid(x: Tensor) -> Tensor:
    return elementwise("sigmoid", x)


def erf(x: Tensor) -> Tensor:
    return elementwise("erf", x)


def maximum(x: Operand, bound: Operand) -> Tensor:
    """The larger of two. A NaN in `x` passes through, and at a tie the gradient goes to `bound`."""
    return elementwise("maximum", x, bound)


def minimum(x: Operand, bound: Operand) -> Tensor:
    """The smaller of two, with the conventions of `maximum`."""
    return elementwise("minimum", x, bound)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def equal(left: Operand, right: Operand) -> Tensor:
    return elementwise("equal", left, right)


def is_nan(x: Tensor) -> Tensor:
    return Tensor("is_nan", (x,), x.shape, "bool")


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    """Choose by a bool tensor. Two plain numbers give floats."""
    return elementwise("where", condition, chosen, otherwise)


def absolute(x: Tensor) -> Tensor:
    """The magnitude, with a gradient of zero at zero."""
    return maximum(x, 0) - minimum(x, 0)


def one_hot(indices: Tensor, count: int) -> Tensor:
    """Bools along a new last axis."""
    return equal(indices[..., None], arange(count))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = range(first.ndim)[axis]
    if len({(resized(part.shape, axis), part.dtype) for part in parts}) > 1:
        raise ValueError(f"cannot join {parts} along axis {axis}")
    if len(parts) == 1:
        return first
    shape = resized(first.shape, axis, sum(part.size(axis) for part in parts))
    return Tensor("concat", parts, shape, first.dtype, (axis,))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = range(parts[0].ndim + 1)[axis]
    return concat([part.reshape(*part.shape[:axis], 1, *part.shape[axis:]) for part in parts], axis)


def split(x: Tensor, count: int, axis: int = -1) -> list[Tensor]:
    """Equal parts. Their gradients are joined, not padded and added."""
    length = x.size(axis) // count
    return [x.slice(axis, part * length, length) for part in range(count)]


def fold(windows: Tensor, axis: int, stride: int, length: int) -> Tensor:
    """The transpose of `Tensor.window`: adds each value onto the place that it was cut from."""
    shape = (*windows.shape[:axis], length, *windows.shape[axis + 2 :])
    return Tensor("fold", (windows,), shape, windows.dtype, (axis, stride))


def take(x: Tensor, indices: Tensor, axis: int = 0, paired: int = 0) -> Tensor:
    """Pick along an axis, as `numpy.take` does, with indices clamped into range.

    The first `paired` axes of `x` and `indices` run together, so that each row can have its own indices.
    """
    axis = range(x.ndim)[axis]
    if indices.dtype != "int" or x.shape[:paired] != indices.shape[:paired] or x.shape[axis] is BATCH:
        raise ValueError(f"cannot take {indices} along axis {axis} of {x}")
    shape = resized(x.shape, axis, *indices.shape[paired:])
    if x.shape[axis] == 1:
        return x.reshape(resized(x.shape, axis, *[1] * (indices.ndim - paired))).broadcast(shape)
    return Tensor("take", (x, indices), shape, x.dtype, (axis, paired))


def scatter_add(values: Tensor, indices: Tensor, axis: int, paired: int, length: int) -> Tensor:
    """The transpose of `take`: sums values by index, in a fixed order, along an axis of `length`."""
    shape = (*values.shape[:axis], length, *values.shape[axis + indices.ndim - paired :])
    return Tensor("scatter_add", (values, indices), shape, values.dtype, (axis, paired))


def put(variable: Tensor, indices: Tensor, is_chosen: Tensor, rows: Tensor) -> Tensor:
    """The variable with the chosen `rows` in place of those at their `indices`, which must differ.

    It can only be the variable's update, and touches no other row. So `rows` may depend on a variable that is
    updated in this way only elementwise, by a `take` at the same indices, or else through a `copy`.
    """
    if variable.op != "variable" or rows.shape != (*indices.shape, *variable.shape[1:]):
        raise ValueError(f"cannot put {rows} at {indices} of {variable}")
    return Tensor("put", (variable, indices, is_chosen, rows), variable.shape, variable.dtype)


def last_occurrence(indices: Tensor, length: int) -> Tensor:
    """For each of a vector of indices below `length`, the last place in the vector that has the same."""
    return Tensor("last_occurrence", (indices,), indices.shape, "int", (length,))


@dataclass(frozen=True)
class Geometry:
    """How a 2-D convolution walks its input. Padding is (before, after) for each axis."""

    stride: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1


def convolution(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """Cross-correlate (batch, height, width, in) with (kernel height, kernel width, in / groups, out)."""
    sizes = []
    for axis in range(2):
        reach = (weight.size(axis) - 1) * geometry.dilation[axis] + 1
        sizes.append((x.size(axis + 1) + sum(geometry.padding[axis]) - reach) // geometry.stride[axis] + 1)
    if min(sizes) < 1 or x.size(3) != weight.size(2) * geometry.groups or weight.size(3) % geometry.groups:
        raise ValueError(f"cannot convolve {x} with {weight} under {geometry}")
    return Tensor("convolution", (x, weight), (x.shape[0], *sizes, weight.size(3)), "float", (geometry,))


def transposed_convolution(x: Tensor, weight: Tensor, geometry: Geometry, sizes: Sequence[int]) -> Tensor:
    """The transpose of the convolution by `weight` that takes an image of `sizes` to the shape of `x`."""
    shape = (x.shape[0], *sizes, weight.size(2) * geometry.groups)
    return Tensor("convolution_input_gradient", (x, weight), shape, "float", (geometry,))


def all_reduce(x: Tensor, sum_in_place: Callable[[Any], None]) -> Tensor:
    """The sum of `x` over all processes, which `sum_in_place` makes in place in a flat array on the host.

    `x` has no batch axis and is outside any scan. Two of these keep their order only if one needs the other.
    """
    return Tensor("all_reduce", (x,), x.shape, x.dtype, (sum_in_place,))


def copy(x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """`x`, held in memory of its own with its axes in `order`."""
    with labelled(x.label):
        return Tensor("copy", (x,), x.shape, x.dtype, (tuple(order or range(x.ndim)),))


def with_gradient(value: Tensor, sources: Sequence[Tensor], rule: GradientRule) -> Tensor:
    """`value`, with a closed form for its gradient: `rule(upstream, result)` gives one for each source."""
    return Tensor("identity", (value, *sources), value.shape, value.dtype, (rule,))


def bounded(x: Tensor) -> Tensor:
    """`x`, with the promise that no data gives it an outlier or a large offset.

    A compiler may then use methods whose rounding follows the largest value nearby.
    """
    return Tensor("bounded", (x,), x.shape, x.dtype)


def stop_gradient(x: Tensor) -> Tensor:
    return with_gradient(x, (), lambda upstream, result: ())
