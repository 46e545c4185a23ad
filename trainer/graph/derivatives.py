"""The one table of derivatives: for each primitive, the gradients of its inputs from that of its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from trainer.graph.operations import convolution, equal, exp, fold, scatter_add, take, where
from trainer.graph.ops import Op
from trainer.graph.tensor import Tensor, contract, kept_shape, resized

# Called with the upstream gradient, the result and the inputs. Trailing inputs may be left without one.
Derivative = Callable[..., Sequence[Tensor | None]]


def _bounded(upstream: Tensor, free: Tensor) -> Sequence[Tensor]:
    return where(free, upstream, 0), where(free, 0, upstream)


def _restored(reduced: Tensor, result: Tensor) -> Tensor:
    """A tensor shaped like a reduction's result, repeated over the reduced axes."""
    shape = result.inputs[0].shape
    return reduced.reshape(kept_shape(shape, result.args[0])).broadcast(shape)


def _max(upstream: Tensor, result: Tensor, x: Tensor) -> Sequence[Tensor]:
    winners = equal(x, _restored(result, result))
    share = upstream / winners.cast("float").sum(result.args[0])
    return (where(winners, _restored(share, result), 0),)


def _broadcast(upstream: Tensor, result: Tensor, x: Tensor) -> Sequence[Tensor]:
    source = (1,) * (result.ndim - x.ndim) + x.shape
    repeated = [axis for axis, size in enumerate(source) if size != result.shape[axis]]
    return (upstream.sum(repeated).reshape(x.shape),)


def _permute(upstream: Tensor, result: Tensor, x: Tensor) -> Sequence[Tensor]:
    return (upstream.permute([result.args[0].index(axis) for axis in range(x.ndim)]),)


def _slice(upstream: Tensor, result: Tensor, x: Tensor) -> Sequence[Tensor]:
    axis, start, step = result.args
    if step > 1:
        windows = upstream.reshape(resized(result.shape, axis, result.shape[axis], 1))
        upstream = fold(windows, axis, step, x.size(axis) - start)
    return (upstream.pad(axis, start, x.size(axis) - start - upstream.size(axis)),)


def _concat(upstream: Tensor, result: Tensor, *parts: Tensor) -> Sequence[Tensor]:
    axis, start, pieces = result.args[0], 0, []
    for part in parts:
        pieces.append(upstream.slice(axis, start, part.size(axis)))
        start += part.size(axis)
    return pieces


def _contract(upstream: Tensor, result: Tensor, left: Tensor, right: Tensor) -> Sequence[Tensor]:
    left_labels, right_labels, labels = result.args
    return (
        contract(f"{labels},{right_labels}->{left_labels}", upstream, right),
        contract(f"{left_labels},{labels}->{right_labels}", left, upstream),
    )


def _convolution(upstream: Tensor, result: Tensor, x: Tensor, weight: Tensor) -> Sequence[Tensor]:
    return (
        Tensor("convolution_input_gradient", (upstream, weight), x.shape, "float", result.args),
        Tensor("convolution_weight_gradient", (x, upstream), weight.shape, "float", result.args),
    )


def _transposed_convolution(upstream: Tensor, result: Tensor, x: Tensor, weight: Tensor) -> Sequence[Tensor]:
    return (
        convolution(upstream, weight, *result.args),
        Tensor("convolution_weight_gradient", (upstream, x), weight.shape, "float", result.args),
    )


def _take(upstream: Tensor, result: Tensor, x: Tensor, indices: Tensor) -> Sequence[Tensor]:
    axis, paired = result.args
    return (scatter_add(upstream, indices, axis, paired, x.size(axis)),)


DERIVATIVES: dict[Op, Derivative] = {
    "negate": lambda up, y, x: (-up,),
    "exp": lambda up, y, x: (up * y,),
    "log": lambda up, y, x: (up / x,),
    "log1p": lambda up, y, x: (up / (1 + x),),
    "sqrt": lambda up, y, x: (up * 0.5 / y,),
    "tanh": lambda up, y, x: (up * (1 - y * y),),
    "sigmoid": lambda up, y, x: (up * (y * (1 - y)),),
    "erf": lambda up, y, x: (up * (exp(-(x * x)) * (2 / math.sqrt(math.pi))),),
    "add": lambda up, y, left, right: (up, up),
    "subtract": lambda up, y, left, right: (up, -up),
    "multiply": lambda up, y, left, right: (up * right, up * left),
    "divide": lambda up, y, left, right: (up / right, -(up * y) / right),
    # These two test the result, which the next layer keeps anyway, so the input need not be stored.
    "maximum": lambda up, y, x, bound: _bounded(up, y > bound),
    "minimum": lambda up, y, x, bound: _bounded(up, y < bound),
    "where": lambda up, y, condition, chosen, otherwise: (None, *_bounded(up, condition)),
    "sum": lambda up, y, x: (_restored(up, y),),
    "max": _max,
    "identity": lambda up, y, *inputs: (None, *y.args[0](up, y)),
    "bounded": lambda up, y, x: (up,),
    "reshape": lambda up, y, x: (up.reshape(x.shape),),
    "permute": _permute,
    "broadcast": _broadcast,
    "slice": _slice,
    "reverse": lambda up, y, x: (up.reverse(*y.args),),
    "pad": lambda up, y, x: (up.slice(y.args[0], y.args[1], x.size(y.args[0])),),
    "window": lambda up, y, x: (fold(up, y.args[0], y.args[1], x.size(y.args[0])),),
    "fold": lambda up, y, x: (up.window(y.args[0], x.size(y.args[0] + 1), y.args[1]),),
    "concat": _concat,
    "contract": _contract,
    "convolution": _convolution,
    "convolution_input_gradient": _transposed_convolution,
    "take": _take,
    "scatter_add": lambda up, y, values, indices: (take(up, indices, *y.args),),
}
