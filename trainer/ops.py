"""The functions of tensors for a user's own layer or loss. See docs/custom.md."""

from collections.abc import Callable, Sequence

from trainer.layers.custom.tracing import Operand, Scope, Tensor, call

__all__ = [
    "Scope",
    "Tensor",
    "clip",
    "concat",
    "cos",
    "einsum",
    "erf",
    "exp",
    "log",
    "log1p",
    "log_softmax",
    "maximum",
    "minimum",
    "pad",
    "relu",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "stop_gradient",
    "tanh",
    "where",
]


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: call(name, x)


exp, log, log1p, sqrt = map(_unary, ("exp", "log", "log1p", "sqrt"))
sin, cos, tanh, erf = map(_unary, ("sin", "cos", "tanh", "erf"))
sigmoid, softplus, stop_gradient = map(_unary, ("sigmoid", "softplus", "stop_gradient"))


def maximum(x: Operand, bound: Operand) -> Tensor:
    """At a tie, the gradient goes to `bound`."""
    return call("maximum", x, bound)


def minimum(x: Operand, bound: Operand) -> Tensor:
    return call("minimum", x, bound)


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Tensor:
    """`chosen` where the condition is true or not zero. Both are computed everywhere."""
    return call("where", condition, chosen, otherwise)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = exp(_shifted(x, axis))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = _shifted(x, axis)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x - stop_gradient(x.max(axis, keepdims=True))


def concat(parts: Sequence[Operand], axis: int = -1) -> Tensor:
    return call("concat", *parts, sizes=[axis])


def stack(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    return concat([call("expand", part, sizes=[axis]) for part in parts], axis)


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """With zeros at the ends of an axis."""
    return call("pad", x, sizes=(axis, before, after))


def einsum(equation: str, left: Operand, right: Operand) -> Tensor:
    """A sum of products of two tensors, such as "bti,bsi->bts"."""
    return call("einsum", left, right, text=equation.replace(" ", ""))
