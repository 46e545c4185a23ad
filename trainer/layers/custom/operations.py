"""The operations that a trace may hold, and replaying one into a graph.

A stored trace is untrusted. It names no shape for any result: each follows from the inputs, and is checked.
That also lets one trace serve other lengths and image sizes, as long as each `size` that its function read
still holds. Every tensor has the batch first or not at all, so no operation can mix rows.
"""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.graph import BATCH, Shape, Tensor
from trainer.graph.waves import wave
from trainer.layers import initializers
from trainer.layers.initializers import Initializer

MAX_OPERATIONS = 500
MAX_CONSTANTS = 20_000
MAX_VALUES = 1 << 28
FREE_WORK = 1 << 26
MAX_AXES = 7
LARGEST = 1e30
ROWS = 0
"""Stands for the batch among stored sizes."""
_SMALLEST = 1e-30
_MOST_FACTORS = 16
_NAME = re.compile(r"\w{1,64}", re.ASCII)
_EQUATION = re.compile(r"([a-z]{1,7}),([a-z]{1,7})->([a-z]{0,7})")


class TraceError(ValueError):
    """An operation cannot be applied. The message is a clause for users."""


class Call(NamedTuple):
    """Mirrors the schema's Operation."""

    name: str
    inputs: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    values: tuple[float, ...] = ()
    text: str = ""


Operation = Call | specs.Operation


@dataclass(frozen=True)
class Sources:
    """What a trace reads. Without `parameter` there are no weights, and without `uniform` no randomness."""

    inputs: Sequence[Tensor]
    masks: Sequence[Tensor | None]
    parameter: Callable[[str, Sequence[int], Initializer], Tensor] | None = None
    uniform: Callable[[Shape], Tensor] | None = None


def replay(operations: Sequence[Operation], sources: Sources) -> list[Tensor]:
    """The result of each operation. The last is the function's."""
    check_limits(count_of(operations), sum(len(each.values) for each in operations))
    results: list[Tensor] = []
    for operation in operations:
        results.append(apply(operation, results, sources))
    if not results or results[-1].shape[:1] != (BATCH,):
        raise TraceError("the result must have the batch as its first axis")
    check_work(operations, results)
    return results


def count_of(operations: Sequence[Operation]) -> int:
    """Each part of a concat compiles to a kernel."""
    return sum(max(len(each.inputs), 1) if each.name == "concat" else 1 for each in operations)


def check_work(operations: Sequence[Operation], results: Sequence[Tensor]) -> None:
    """Padding, joining and broadcasting make a tensor of any size from nothing, so a few bytes of a file
    could take all the memory or run for hours. Attention, whose work is quadratic, is well within this.
    """
    given = (y for each, y in zip(operations, results, strict=True) if each.name in ("input", "parameter"))
    largest = max((graph.fixed_size(each.shape) for each in given), default=1)
    most = FREE_WORK + MAX_OPERATIONS * largest**2
    if (work := sum(map(_work, set(results)))) > most:
        raise TraceError(
            f"it computes {work:,} values and products for each row, and may compute {most:,} from inputs and"
            f" parameters of up to {largest:,} values"
        )


def _work(result: Tensor) -> int:
    if result.op != "contract":
        return graph.fixed_size(result.shape)
    left, right = result.inputs
    sizes = dict(zip("".join(result.args[:2]), left.shape + right.shape, strict=True))
    return graph.fixed_size(sizes.values())


def check_limits(operations: int, constants: int) -> None:
    if operations > MAX_OPERATIONS or constants > MAX_CONSTANTS:
        raise TraceError(f"a function may have {MAX_OPERATIONS} operations and {MAX_CONSTANTS:,} constants")


def apply(operation: Operation, earlier: Sequence[Tensor], sources: Sources) -> Tensor:
    name = operation.name
    if not all(0 <= index < len(earlier) for index in operation.inputs):
        raise TraceError(f"{name[:40]} reads a result that does not come before it")
    if not all(abs(value) <= LARGEST for value in operation.values):
        raise TraceError(f"a constant is NaN, or larger than {LARGEST:g}")
    inputs = [earlier[index] for index in operation.inputs]
    try:
        result = _result(operation, inputs, sources)
    except TraceError:
        raise
    except (ValueError, TypeError, IndexError, ArithmeticError):
        given = " and ".join(str(x.shape) for x in inputs[:4])
        settings = f" with {list(operation.sizes[:8])}" * bool(operation.sizes)
        raise TraceError(f"{name[:40]}{settings} does not fit {given or 'the inputs'}") from None
    has_rows = any(BATCH in x.shape for x in inputs)
    if BATCH in result.shape[1:] or (has_rows and result.shape[:1] != (BATCH,)):
        raise TraceError(
            f"{name} would mix rows. Axis 0 is the batch and must stay: name another, as axis=-1"
        )
    _check_shape(result.shape)
    return result


def _check_shape(shape: Sequence[graph.Size]) -> None:
    if len(shape) > MAX_AXES or not all(size is BATCH or size > 0 for size in shape):
        raise TraceError(f"a tensor may have {MAX_AXES} axes, of length 1 or more")
    if graph.fixed_size(shape) > MAX_VALUES:
        raise TraceError(f"a tensor may have {MAX_VALUES:,} values for each row")


def _result(operation: Operation, inputs: Sequence[Tensor], sources: Sources) -> Tensor:
    name, sizes = operation.name, operation.sizes
    floats = [x.cast("float") for x in inputs]
    if name in _ARITHMETIC:
        return _ARITHMETIC[name](*floats)
    if name in _LOGIC:
        return _LOGIC[name](*(x.cast("bool") for x in inputs))
    if name in _ALONG_AXES:
        (x,) = floats
        return _ALONG_AXES[name](x, *sizes)
    match name, floats:
        case "input", []:
            index, rank = sizes
            if sources.inputs[index].ndim != rank:
                raise TraceError(f"it was traced for an input of {rank} axes")
            return sources.inputs[index]
        case "mask", []:
            (index,) = sizes
            return _mask(sources.inputs[index], sources.masks[index])
        case "constant", []:
            _check_shape(sizes)
            return graph.constant(np.reshape(operation.values, sizes), "float")
        case "parameter", []:
            return _parameter(operation, sources)
        case "uniform", [x]:
            if sources.uniform is None:
                raise TraceError("random numbers are for a layer in training, under `if scope.training:`")
            return sources.uniform(x.shape)
        case "where", [_, chosen, otherwise]:
            return graph.where(inputs[0].cast("bool"), chosen, otherwise)
        case "concat", [_, *_]:
            return graph.concat(floats, *sizes)
        case "einsum", [left, right]:
            return _einsum(operation.text, left, right)
    raise TraceError(f"there is no operation {name[:40]!r} of {len(inputs)} tensors")


def _mask(x: Tensor, mask: Tensor | None) -> Tensor:
    shape = (*x.shape[:-1], 1) if x.ndim > 2 else x.shape
    if mask is None:
        return graph.full(shape, 1)
    return mask.cast("float").reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)).broadcast(shape)


def _parameter(operation: Operation, sources: Sources) -> Tensor:
    if sources.parameter is None:
        raise TraceError("a loss has no parameters. Learn them in a layer")
    if not _NAME.fullmatch(operation.text):
        raise TraceError("a parameter's name is made of letters, digits and underscores")
    _check_shape(shape := operation.sizes)
    initializer = initializers.glorot_uniform if len(shape) > 1 else initializers.zeros
    if operation.values:
        initializer = initializers.constant(*operation.values)
    # Files and optimizers take a weight to have an axis.
    return sources.parameter(operation.text, shape or (1,), initializer).reshape(shape)


def _einsum(equation: str, left: Tensor, right: Tensor) -> Tensor:
    parts = match.groups() if (match := _EQUATION.fullmatch(equation)) else ()
    if (
        [len(part) for part in parts[:2]] != [left.ndim, right.ndim]
        or any(len(set(part)) < len(part) for part in parts)
        or any(equation.count(letter) < 2 for letter in "".join(parts))
    ):
        raise TraceError(
            f"einsum of {left.shape} and {right.shape} needs the likes of 'bi,ij->bj', with a letter for each"
            " axis, and each letter in two or three of the parts"
        )
    return graph.contract(equation, left, right)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    if right.ndim == 1:
        return (left @ right[:, None])[..., 0]
    if not left.ndim or right.ndim not in (2, left.ndim):
        raise ValueError
    return left @ right


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    """A small whole exponent takes any base. With another, a base below zero gives zero."""
    if exponent.op == "constant" and not exponent.ndim:
        count = float(exponent.args[0])
        if count.is_integer() and abs(count) <= _MOST_FACTORS:
            product = (
                functools.reduce(operator.mul, [x] * int(abs(count))) if count else graph.full(x.shape, 1)
            )
            return 1 / product if count < 0 else product
    return graph.where(x > 0, graph.exp(graph.log(graph.maximum(x, _SMALLEST)) * exponent), 0.0)


def _softplus(x: Tensor) -> Tensor:
    # The composed gradient would be zero at zero.
    value = graph.maximum(x, 0) + graph.log1p(graph.exp(-graph.absolute(x)))
    return graph.with_gradient(value, [x], lambda upstream, result: [upstream * graph.sigmoid(x)])


def _size(x: Tensor, axis: int, size: int) -> Tensor:
    if x.shape[axis] != size:
        raise TraceError(f"it reads the length of axis {axis}, which was {size} and is now {x.shape[axis]}")
    return x


def _reduction(reduce: Callable[[Tensor, Sequence[int], bool], Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, keepdims: int, *axes: int) -> Tensor:
        chosen = {range(x.ndim)[axis] for axis in axes}
        if any(x.shape[axis] is BATCH for axis in chosen):
            raise TraceError("axis 0 is the batch, and rows cannot be mixed. Name another axis, as axis=-1")
        return reduce(x, sorted(chosen), bool(keepdims))

    return reduced


def _reshape(x: Tensor, *sizes: int) -> Tensor:
    if BATCH in x.shape and sizes[:1] != (ROWS,):
        raise TraceError("a reshape keeps the batch first, as in x.reshape(x.shape[0], -1)")
    if len(sizes) > MAX_AXES or min(sizes, default=1) < -1 or sizes.count(-1) > 1:
        raise ValueError
    return x.reshape([BATCH if size == ROWS else size for size in sizes])


def _slice(x: Tensor, axis: int, start: int, stop: int, step: int) -> Tensor:
    kept = range(x.size(axis))[start:stop:step]
    return x.slice(axis, kept.start, len(kept), step)


def _pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    if min(before, after) < 0:
        raise ValueError
    return x.pad(axis, before, after)


def _expand(x: Tensor, axis: int) -> Tensor:
    axis = range(x.ndim + 1)[axis]
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": graph.equal,
    "maximum": graph.maximum,
    "minimum": graph.minimum,
    "power": _power,
    "matmul": _matmul,
    "absolute": graph.absolute,
    "exp": graph.exp,
    "log": graph.log,
    "log1p": graph.log1p,
    "sqrt": graph.sqrt,
    "tanh": graph.tanh,
    "sigmoid": graph.sigmoid,
    "erf": graph.erf,
    "sin": lambda x: wave(x * (1 / math.tau)),
    "cos": lambda x: wave(x * (1 / math.tau) + 0.25),
    "softplus": _softplus,
    "stop_gradient": graph.stop_gradient,
    "result": lambda x: x,
}
_LOGIC: dict[str, Callable[..., Tensor]] = {"and": operator.and_, "or": operator.or_, "not": operator.invert}
_ALONG_AXES: dict[str, Callable[..., Tensor]] = {
    "size": _size,
    "sum": _reduction(Tensor.sum),
    "mean": _reduction(Tensor.mean),
    "max": _reduction(Tensor.max),
    "min": _reduction(Tensor.min),
    "reshape": _reshape,
    "transpose": lambda x, *axes: x.permute(axes),
    "slice": _slice,
    "select": lambda x, axis, index: x[(*[slice(None)] * range(x.ndim)[axis], index)],
    "expand": _expand,
    "pad": _pad,
}
