"""Functions that no backend needs to know, written with arithmetic, `exp` and `log`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from trainer.compiler.expressions import Constant, Expression, apply
from trainer.graph.ops import ElementwiseOp

Number = TypeVar("Number", bound=Any)


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Horner's rule on anything with + and *. There are at least two coefficients, lowest power first."""
    result: Number = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def _clip(x: Expression, limit: float) -> Expression:
    return apply("minimum", apply("maximum", x, -limit), limit)


def _saturating(x: Expression, limit: float, above: Sequence[float], below: Sequence[float]) -> Expression:
    """An odd function that is 1 in float32 from `limit` on, as a ratio fitted for least relative error."""
    x = _clip(x, limit)
    return _clip(x * polynomial(x * x, above) / polynomial(x * x, below), 1)


def _tanh(x: Expression) -> Expression:
    above = [0.999999979, 0.13381027, 0.00349558972, 2.06091068e-05, 1.33546921e-08]
    below = [1.0, 0.467143426, 0.0258769883, 0.000328563735, 7.77657155e-07]
    return _saturating(x, 9, above, below)


def _erf(x: Expression) -> Expression:
    above = [1.12837914, 0.193545495, 0.0531018076, 0.00388336436, 0.000284566674, 1.98678287e-06]
    below = [1.0, 0.504857784, 0.115350183, 0.0152072909, 0.00118557671, 3.74202213e-05]
    return _saturating(x, 4, above, below)


def _sigmoid(x: Expression) -> Expression:
    return Constant(1, "float") / (apply("exp", apply("negate", x)) + 1)


def _log1p(x: Expression) -> Expression:
    # Near zero, the series of 2 atanh(x / (2 + x)), because 1 + x would round x away.
    ratio = x / (x + 2)
    series = ratio * polynomial(ratio * ratio, [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9])
    return apply("where", apply("less", x * x, 1 / 16), series, apply("log", x + 1))


def expanded(op: ElementwiseOp, *operands: Expression) -> Expression:
    """An elementwise primitive of the graph, in scalar ops."""
    match op:
        case "tanh":
            return _tanh(*operands)
        case "erf":
            return _erf(*operands)
        case "sigmoid":
            return _sigmoid(*operands)
        case "log1p":
            return _log1p(*operands)
    return apply(op, *operands)
