"""The NumPy interpreter, which defines what each primitive means."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from trainer.backends.interface import Array, Backend, Program, Scratch
from trainer.graph import NUMPY_TYPES, Computation, Geometry, Tensor, concrete
from trainer.graph.loops import transitions
from trainer.graph.ops import ElementwiseOp, Op

Sizes = tuple[int, ...]


class ReferenceBackend(Backend):
    """Runs the graph as written, one primitive at a time, in float32 or float64."""

    description = "reference (NumPy)"

    def __init__(self, precision: type = np.float32) -> None:
        self.types = {**NUMPY_TYPES, "float": precision}
        self.variables: dict[Tensor, Array] = {}

    def compile(self, computation: Computation, capacity: int = 1, scratch: Scratch | None = None) -> Program:
        return _Interpreter(self, computation)

    def write(self, variable: Tensor, values: ArrayLike) -> None:
        self.bind(variable, np.array(values))

    def bind(self, variable: Tensor, values: Array) -> None:
        converted: Array = np.asarray(values, self.types[variable.dtype])
        self.variables[variable] = np.broadcast_to(converted, concrete(variable.shape, 0))

    def read(self, variable: Tensor) -> Array:
        return self.values(variable).copy()

    def values(self, variable: Tensor) -> Array:
        if variable not in self.variables:
            self.write(variable, 0)
        return self.variables[variable]


class _Interpreter(Program):
    def __init__(self, backend: ReferenceBackend, computation: Computation) -> None:
        self.backend = backend
        self.computation = computation
        self.order = computation.tensors()

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        given = dict(zip(self.computation.inputs, inputs, strict=True))
        values: dict[Tensor, Array] = {}
        with np.errstate(all="ignore"):
            for _ in range(steps):
                values = {tensor: np.asarray(array) for tensor, array in given.items()}
                for tensor in self.order:
                    if tensor.op == "scan":
                        self._scan(tensor, values, rows)
                    elif tensor.loop is None:
                        values[tensor] = self._evaluate(tensor, values, rows)
                for variable, update in self.computation.updates.items():
                    self.backend.write(variable, values[update])
        return [values[output].copy() for output in self.computation.outputs]

    def _evaluate(self, tensor: Tensor, values: dict[Tensor, Array], rows: int) -> Array:
        shape = concrete(tensor.shape, rows)
        result: ArrayLike
        if tensor.op in ("placeholder", "carry", "step", "stacked"):
            result = values[tensor]
        elif tensor.op == "variable":
            result = self.backend.values(tensor)
        elif tensor.op == "row_count":
            result = rows
        elif tensor.op in _ELEMENTWISE:
            result = _ELEMENTWISE[tensor.op](*(values[source] for source in tensor.inputs))
        else:
            result = _STRUCTURAL[tensor.op](shape, tensor.args, *(values[source] for source in tensor.inputs))
        array: Array = np.asarray(result, self.backend.types[tensor.dtype])
        if array.shape != shape:
            raise ValueError(f"{tensor} has shape {array.shape} in a run of {rows} rows")
        return array

    def _scan(self, closed: Tensor, values: dict[Tensor, Array], rows: int) -> None:
        loop = closed.args[0]
        body = [tensor for tensor in self.order if tensor.loop is loop]
        watched = [tensor for tensor in self.order if tensor.op == "stacked" and tensor.inputs[0] is closed]
        history: dict[Tensor, list[Array]] = {tensor: [] for tensor in watched}
        direction = -1 if loop.reverse else 1
        state = {carry: values[carry.inputs[0]] for carry, _ in transitions(closed)}
        for time in range(loop.length)[::direction]:
            values.update(state)
            for tensor in body:
                if tensor.op == "step":
                    values[tensor] = values[tensor.inputs[0]][time]
                values[tensor] = self._evaluate(tensor, values, rows)
            state = {carry: values[update] for carry, update in transitions(closed)}
            for tensor in watched:
                history[tensor].append(values[tensor.inputs[1]])
        values.update({tensor: np.stack(steps[::direction]) for tensor, steps in history.items()})


def _along(axis: int, start: int, length: int, step: int = 1) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, start + (length - 1) * step + 1, step))


def _pad(shape: Sizes, args: Sequence[Any], x: Array) -> Array:
    axis, before, fill = args
    result = np.full(shape, fill, x.dtype)
    result[_along(axis, before, x.shape[axis])] = x
    return result


def _window(shape: Sizes, args: Sequence[int], x: Array) -> Array:
    axis, stride = args
    windows = sliding_window_view(x, shape[axis + 1], axis)
    return np.moveaxis(windows, -1, axis + 1)[_along(axis, 0, shape[axis], stride)]


def _fold(shape: Sizes, args: Sequence[int], windows: Array) -> Array:
    axis, stride = args
    result = np.zeros(shape, windows.dtype)
    for place in range(windows.shape[axis + 1]):
        result[_along(axis, place, windows.shape[axis], stride)] += windows.take(place, axis + 1)
    return result


def _take(shape: Sizes, args: Sequence[int], x: Array, indices: Array) -> Array:
    axis, paired = args
    result = np.empty(shape, x.dtype)
    for pair in np.ndindex(shape[:paired]):
        result[pair] = x[pair].take(indices[pair], axis - paired, mode="clip")
    return result


def _scatter_add(shape: Sizes, args: Sequence[int], values: Array, indices: Array) -> Array:
    axis, paired = args
    result = np.zeros(shape, values.dtype)
    for pair in np.ndindex(shape[:paired]):
        places: Any = (*[slice(None)] * (axis - paired), indices[pair].clip(0, shape[axis] - 1))
        np.add.at(result[pair], places, values[pair])
    return result


def _put(shape: Sizes, args: Sequence[int], x: Array, indices: Array, chosen: Array, rows: Array) -> Array:
    result = x.copy()
    result[indices[chosen].clip(0, shape[0] - 1)] = rows[chosen]
    return result


def _last_occurrence(shape: Sizes, args: Sequence[int], indices: Array) -> list[int]:
    clamped = indices.clip(0, args[0] - 1).tolist()
    places = {index: place for place, index in enumerate(clamped)}
    return [places[index] for index in clamped]


def _padding(geometry: Geometry) -> list[tuple[int, int]]:
    return [(0, 0), *geometry.padding, (0, 0)]


def _taps(
    geometry: Geometry, weight: Sizes, output: Sizes
) -> Iterator[tuple[tuple[slice, ...], tuple[int | slice, ...], tuple[slice, ...]]]:
    """For each kernel position and group: the parts of the padded input, weight and output that meet."""
    inputs, outputs = weight[2], weight[3] // geometry.groups
    for row, column, group in np.ndindex(*weight[:2], geometry.groups):
        down = _along(1, row * geometry.dilation[0], output[1], geometry.stride[0])
        across = _along(0, column * geometry.dilation[1], output[2], geometry.stride[1])
        made = _along(3, group * outputs, outputs)
        yield (*down, *across, *_along(0, group * inputs, inputs)), (row, column, *made[2:]), made


def _convolution(shape: Sizes, args: Sequence[Geometry], x: Array, weight: Array) -> Array:
    padded, result = np.pad(x, _padding(args[0])), np.zeros(shape, x.dtype)
    for seen, tap, made in _taps(args[0], weight.shape, shape):
        result[made] += np.tensordot(padded[seen], weight[tap], 1)
    return result


def _input_gradient(shape: Sizes, args: Sequence[Geometry], upstream: Array, weight: Array) -> Array:
    padded = np.pad(np.zeros(shape, weight.dtype), _padding(args[0]))
    for seen, tap, made in _taps(args[0], weight.shape, upstream.shape):
        padded[seen] += np.tensordot(upstream[made], weight[tap].T, 1)
    (top, _), (left, _) = args[0].padding
    return padded[:, top : top + shape[1], left : left + shape[2]]


def _weight_gradient(shape: Sizes, args: Sequence[Geometry], x: Array, upstream: Array) -> Array:
    padded, result = np.pad(x, _padding(args[0])), np.zeros(shape, x.dtype)
    for seen, tap, made in _taps(args[0], shape, upstream.shape):
        result[tap] = np.tensordot(padded[seen], upstream[made], ((0, 1, 2), (0, 1, 2)))
    return result


def _transform_tiles(shape: Sizes, args: Sequence[Any], tiles: Array) -> Array:
    (down, across), noise = (np.array(matrix, tiles.dtype) for matrix in args[0]), args[1]
    result = np.einsum("yi,xj,...ijc->...yxc", down, across, tiles, optimize=True)
    return np.where(result**2 < noise**2 * (tiles**2).sum((-3, -2), keepdims=True), 0, result)


def _place_tiles(shape: Sizes, args: Sequence[Any], tiles: Array) -> Array:
    windows = _transform_tiles(shape, args, tiles).transpose(0, 1, 3, 2, 4, 5)
    down, across = args[2]
    return _fold(shape, (1, down), _fold((*windows.shape[:3], *shape[2:]), (3, across), windows))


def _all_reduce(shape: Sizes, args: Sequence[Callable[[Array], None]], x: Array) -> Array:
    args[0](flat := x.flatten())
    return flat.reshape(shape)


def _sum(shape: Sizes, args: Sequence[Sizes], x: Array) -> Array:
    # NumPy adds along outer axes one value at a time, which in float32 would drift on long sums.
    return np.asarray(x.sum(args[0], np.float64 if x.dtype.kind == "f" else None))


_ELEMENTWISE: dict[ElementwiseOp, Callable[..., Any]] = {
    "negate": np.negative,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "is_nan": np.isnan,
    "cast": lambda x: x,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": lambda x, bound: np.where(x < bound, bound, x),
    "minimum": lambda x, bound: np.where(x > bound, bound, x),
    "where": np.where,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_right": lambda x, bits: (x.astype(np.uint32) >> bits.astype(np.uint32)).astype(np.int32),
    "quotient": np.floor_divide,
    "remainder": np.remainder,
}

# Called with the result's shape, the primitive's settings and its inputs.
_STRUCTURAL: dict[Op, Callable[..., Any]] = {
    "constant": lambda shape, args: args[0],
    "arange": lambda shape, args: np.arange(*shape),
    "identity": lambda shape, args, x, *sources: x,
    "bounded": lambda shape, args, x: x,
    "copy": lambda shape, args, x: x,
    "reshape": lambda shape, args, x: x.reshape(shape),
    "permute": lambda shape, args, x: x.transpose(*args),
    "broadcast": lambda shape, args, x: np.broadcast_to(x, shape),
    "slice": lambda shape, args, x: x[_along(args[0], args[1], shape[args[0]], args[2])],
    "reverse": lambda shape, args, x: np.flip(x, *args),
    "pad": _pad,
    "window": _window,
    "fold": _fold,
    "concat": lambda shape, args, *parts: np.concatenate(parts, *args),
    "sum": _sum,
    "all_reduce": _all_reduce,
    "max": lambda shape, args, x: x.max(*args),
    "contract": lambda shape, args, *pair: np.einsum("{},{}->{}".format(*args), *pair, optimize=True),
    "convolution": _convolution,
    "convolution_input_gradient": _input_gradient,
    "convolution_weight_gradient": _weight_gradient,
    "transform_tiles": _transform_tiles,
    "place_tiles": _place_tiles,
    "take": _take,
    "scatter_add": _scatter_add,
    "put": _put,
    "last_occurrence": _last_occurrence,
}
