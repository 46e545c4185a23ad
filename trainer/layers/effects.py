"""What columns that are known ahead do to a series, by least squares within one window, as graph."""

from typing import NamedTuple

from trainer import graph
from trainer.graph import Tensor
from trainer.layers.naive import changes, last_observed, season_earlier

# On columns of unit length. It shares an effect between columns that move together.
_RIDGE = 0.005
_MOST_ITERATIONS = 6
# A window is raised until its least value is this fraction of its mean, so that a zero has a logarithm.
# Any more would bias the factors towards 1.
_LEAST = 0.1
_LARGEST_LOG_FACTOR = 5
_TINY = 1e-20


class Effects(NamedTuple):
    """A forecast of `adjusted`, times `factor` and plus `added`, has the effects of each step ahead."""

    adjusted: Tensor
    """The window as it would have been with the columns at their last values."""
    factor: Tensor
    added: Tensor
    trust: Tensor
    """From 0 to 1, how far the window can tell them."""


def known_effects(history: Tensor, observed: Tensor, columns: Tensor, season: int) -> Effects:
    """They add or, if that fits the window better, multiply.

    `history` is (batch, window), and `columns` (batch, window + horizon, columns) with NaN where missing.
    Changes over one season are regressed on each other, so that neither the level nor the season is taken
    for an effect.
    """
    window, horizon = history.size(1), columns.size(1) - history.size(1)
    past, ahead = columns.slice(1, 0, window), columns.slice(1, window, horizon)
    is_known = ~graph.is_nan(past) & observed[:, :, None]
    last = last_observed(past, is_known)
    past, ahead = graph.where(is_known, past - last, 0), graph.where(graph.is_nan(ahead), 0, ahead - last)

    x = changes(past, is_known, season)[0]
    squares = (x * x).sum(1, keepdims=True)
    factors = graph.where(squares > _TINY, 1 / graph.sqrt(graph.maximum(squares, _TINY)), 0)

    def fitted(values: Tensor) -> list[Tensor]:
        y = changes(values, observed, season)[0]
        size = graph.maximum(graph.absolute(y).max(1, keepdims=True), _TINY)
        slopes = _least_squares(x * factors, y / size) * factors
        return [(each * slopes).sum(2) * size for each in (past, ahead)]

    def unexplained(values: Tensor, factor: Tensor | float) -> Tensor:
        return (graph.absolute(changes(values, observed, season)[0]) * factor).sum(1, keepdims=True)

    count = graph.maximum(observed.cast("float").sum(1, keepdims=True), 1)
    least = _LEAST * (graph.absolute(history) / count).sum(1, keepdims=True) + _TINY
    shift = graph.maximum(least - graph.where(observed, history, least).min(1, keepdims=True), 0)
    added_before, added = fitted(history)
    factor_before, factor = (
        graph.exp(graph.clip(each, -_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR))
        for each in fitted(graph.log(graph.maximum((history + shift) / least, 1)))
    )
    divided, subtracted = (history + shift) / factor_before - shift, history - added_before
    multiplies = (history.min(1, keepdims=True) >= 0) & (
        unexplained(divided, factor_before) < unexplained(subtracted, 1)
    )

    # A step's leverage: 1/2 for a promotion that the window holds once, and endless for one that it lacks.
    planned = ahead - season_earlier(past, season, horizon)
    leverage = graph.minimum(planned * planned / graph.maximum(squares, _TINY), 1).sum(2)
    return Effects(
        graph.where(multiplies, divided, subtracted),
        graph.where(multiplies, factor, 1),
        graph.where(multiplies, shift * (factor - 1), added),
        graph.clip(2 - 2 * leverage, 0, 1),
    )


def _least_squares(x: Tensor, y: Tensor) -> Tensor:
    """By conjugate gradients, as (batch, 1, columns)."""

    def correlated(values: Tensor) -> Tensor:
        return (x * values).sum(1, keepdims=True)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(2, keepdims=True)

    residual = direction = correlated(y[:, :, None])
    slopes = residual * 0
    for _ in range(min(x.size(2), _MOST_ITERATIONS)):
        moved, before = correlated(dot(x, direction)) + _RIDGE * direction, dot(residual, residual)
        step = before / graph.maximum(dot(direction, moved), _TINY)
        slopes, residual = slopes + step * direction, residual - step * moved
        direction = residual + dot(residual, residual) / graph.maximum(before, _TINY) * direction
    return slopes
