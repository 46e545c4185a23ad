"""A classical forecast from one window, with no weights: seasonal adjustment, then exponential smoothing.

Nothing is optimized. Each smoother runs at a fixed grid of rates, whose forecasts are averaged by their
likelihood on the window, so the whole method is graph and exports with the network.
"""

from collections.abc import Sequence

import numpy as np

from trainer import graph
from trainer.graph import BATCH, Tensor

_LEVEL_RATES = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_TREND_RATES = (0.02, 0.1, 0.3)
_DAMPING = 0.9
# A season's weight in the seasonal indices, as a fraction of the next season's.
_SEASON_DECAY = 0.7
# Below this fraction of the mean, a value is too small to divide by.
_NEAR_ZERO = 0.01
# In mean absolute deviations.
_OUTLIER = 1.5
_TINY = 1e-12


def smoothing_forecast(
    history: Tensor, observed: Tensor, season: int, horizon: int, longer_season: int = 1
) -> Tensor:
    """From (batch, window) values in their own units to (batch, horizon). `observed` is 0 for a missing step.

    Seasons multiply where the whole window is clear of zero, and otherwise add. A `longer_season`, such as
    the week of hourly rows, is fitted to what the first leaves.
    """
    observed = observed.cast("float")
    values = graph.where(observed > 0, history, 0)
    size = graph.absolute(values).max(1, keepdims=True)
    size = graph.where(size > 0, size, 1)
    values = values / size
    window = values.size(1)
    lowest = graph.where(observed > 0, values, 1).min(1, keepdims=True)
    multiplies = lowest > _NEAR_ZERO * graph.absolute(values).sum(1, keepdims=True) / _total(observed)
    coming = []
    for period in (each for each in (season, longer_season) if 1 < each < window):
        indices = _seasonal_indices(values, observed, multiplies, period)
        past, ahead = (
            graph.take(indices, graph.constant(steps % period, "int"), axis=1)
            for steps in (np.arange(-window, 0), np.arange(horizon))
        )
        values = graph.where(multiplies, values / (1 + past), values - past)
        coming.append(ahead)
    forecast = _extrapolated(values, observed, horizon)
    for ahead in coming:
        forecast = graph.where(multiplies, forecast * (1 + ahead), forecast + ahead)
    return forecast * size


def _seasonal_indices(values: Tensor, observed: Tensor, multiplies: Tensor, season: int) -> Tensor:
    """Classical decomposition: each phase's mean departure from a centred moving average, as (batch, season).

    The indices shrink towards zero by the share of their variance that noise explains (James-Stein), which
    stands in for a test of seasonality. Phase 0 is that of the first step after the window.
    """
    window = values.size(1)
    coverage = _moving_average(observed, season)
    trend = _moving_average(values, season) / graph.maximum(coverage, _TINY)
    departures = graph.where(multiplies, values / graph.maximum(trend, _TINY) - 1, values - trend)
    # An average over part of a season has some of the season left in it.
    weights = observed * graph.where(coverage > 1 - 0.25 / season, 1, 0.25 * coverage)
    weights = weights * graph.constant(_SEASON_DECAY ** (np.arange(window)[::-1] / season), "float")
    departures, weights = (
        each.pad(1, -window % season, 0).reshape(BATCH, -1, season) for each in (departures, weights)
    )
    totals = weights.sum(1)
    seasons = (totals * totals / graph.maximum((weights * weights).sum(1), _TINY)).mean(1, keepdims=True)
    misses = graph.absolute(departures - _phase_means(departures, weights)[:, None])
    variance = (weights * misses * misses).sum(1).sum(1, keepdims=True) / _total(totals)
    # One step of Huber's weights, so that a holiday does not mark its weekday for weeks.
    limit = _OUTLIER * (weights * misses).sum((1, 2), keepdims=True) / _total(totals)[:, None] + _TINY
    means = _phase_means(departures, weights * limit / graph.maximum(misses, limit))
    indices = means - means.mean(1, keepdims=True)
    signal = graph.maximum((indices * indices).mean(1, keepdims=True), _TINY)
    kept = graph.maximum(1 - variance / graph.maximum(seasons - 1, _TINY) / signal, 0)
    indices = indices * graph.where(seasons > 1.01, kept, 0)
    return graph.where(multiplies, graph.maximum(indices, -0.999), indices)


def _phase_means(departures: Tensor, weights: Tensor) -> Tensor:
    return (weights * departures).sum(1) / graph.maximum(weights.sum(1), _TINY)


def _moving_average(x: Tensor, season: int) -> Tensor:
    """Centred, so for an even season the two ends count half."""
    reach = season // 2
    weights = np.ones(2 * reach + 1) / season
    if season % 2 == 0:
        weights[[0, -1]] /= 2
    return (x.pad(1, reach, reach).window(1, len(weights)) * graph.constant(weights, "float")).sum(-1)


def _extrapolated(values: Tensor, observed: Tensor, horizon: int) -> Tensor:
    """The mean of two smoothers: one with the window's slope as a fixed drift, and Holt's damped trend."""
    window, count = values.size(1), _total(observed)
    steps = graph.constant(np.arange(window), "float")
    # Centring keeps small changes of a large level within float32's precision.
    mean = (observed * values).sum(1, keepdims=True) / count
    values = (values - mean) * observed
    centred = (steps - (observed * steps).sum(1, keepdims=True) / count) * observed
    slope = (centred * values).sum(1, keepdims=True) / _total(centred * centred)
    first = graph.where(observed > 0, steps, window).min(1, keepdims=True)
    early = observed * (steps < first + 3).cast("float")
    start = (early * (values - slope * (steps - first + 1))).sum(1, keepdims=True) / _total(early)

    grid = [(level, trend) for trend in (0, *_TREND_RATES) for level in _LEVEL_RATES]
    level_rates, trend_rates = np.array(grid).T
    dampings = np.where(trend_rates > 0, _DAMPING, 1)
    level_rate, trend_rate, damping = (
        graph.constant(each, "float") for each in (level_rates, level_rates * trend_rates, dampings)
    )

    def update(state: Sequence[Tensor], row: Sequence[Tensor]) -> Sequence[Tensor]:
        (level, trend, squares), (value, is_observed, has_begun) = state, (each[:, None] for each in row)
        trend = graph.where(has_begun > 0, damping * trend, trend)
        level = level + has_begun * trend
        error = (value - level) * is_observed
        return level + level_rate * error, trend + trend_rate * error, squares + error * error

    shape = (BATCH, len(grid))
    initial = [start.broadcast(shape), slope.broadcast(shape), graph.full(shape, _TINY**2)]
    rows = [each.permute(1, 0) for each in (values, observed, (steps >= first).cast("float"))]
    level, trend, squares = (each[-1] for each in graph.scan(update, initial, rows))
    drifting, damped = (
        _likelihoods(part, count)
        for part in (squares[:, : len(_LEVEL_RATES)], squares[:, len(_LEVEL_RATES) :])
    )
    weights = graph.concat([drifting, damped], 1) / 2
    growth = graph.constant(np.cumsum(dampings[:, None] ** np.arange(1, horizon + 1), axis=1), "float")
    return mean + (weights * level).sum(1, keepdims=True) + (weights * trend) @ growth


def _likelihoods(squares: Tensor, count: Tensor) -> Tensor:
    """Of normal errors with these sums of squares, scaled to add up to 1."""
    relative = graph.exp(count / 2 * graph.log(squares.min(1, keepdims=True) / squares))
    return relative / relative.sum(1, keepdims=True)


def _total(x: Tensor) -> Tensor:
    """A row's sum, fit to divide by."""
    return graph.maximum(x.sum(1, keepdims=True), _TINY)
