"""What columns that are known ahead add to a series, by least squares within one window, as graph."""

from trainer import graph
from trainer.graph import Tensor
from trainer.layers.naive import changes, last_observed, season_earlier

# On columns of unit length. It shares an effect between columns that move together.
_RIDGE = 0.005
_MOST_ITERATIONS = 6
_TINY = 1e-20


def known_effects(
    history: Tensor, observed: Tensor, columns: Tensor, season: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The effects in the window and ahead of it, and from 0 to 1 how far the window can tell each one ahead.

    `history` is (batch, window), and `columns` (batch, window + horizon, columns) with NaN where missing.
    Changes over one season are regressed on each other, so that neither the level nor the season is taken
    for an effect.
    """
    window, horizon = history.size(1), columns.size(1) - history.size(1)
    past, ahead = columns.slice(1, 0, window), columns.slice(1, window, horizon)
    is_known = ~graph.is_nan(past) & observed[:, :, None]
    last = last_observed(past, is_known)
    past, ahead = graph.where(is_known, past - last, 0), graph.where(graph.is_nan(ahead), 0, ahead - last)

    x, y = changes(past, is_known, season)[0], changes(history, observed, season)[0]
    squares = (x * x).sum(1, keepdims=True)
    factors = graph.where(squares > _TINY, 1 / graph.sqrt(graph.maximum(squares, _TINY)), 0)
    size = graph.maximum(graph.absolute(y).max(1, keepdims=True), _TINY)
    slopes = _least_squares(x * factors, y / size) * factors

    # A step's leverage: 1/2 for a promotion that the window holds once, and endless for one that it lacks.
    planned = ahead - season_earlier(past, season, horizon)
    leverage = graph.minimum(planned * planned / graph.maximum(squares, _TINY), 1).sum(2)
    return (past * slopes).sum(2) * size, (ahead * slopes).sum(2) * size, graph.clip(2 - 2 * leverage, 0, 1)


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
