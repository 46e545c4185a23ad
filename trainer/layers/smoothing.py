"""A classical forecast from one window, with no weights: seasonal adjustment, then exponential smoothing.

Nothing is optimized. Each smoother runs at a fixed grid of rates, whose forecasts are averaged by their
likelihood on the window, so the whole method is graph and exports with the network.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.data.preprocessing import Array
from trainer.graph import Tensor
from trainer.layers.encodings import floats
from trainer.layers.naive import changes
from trainer.layers.seasonality import TINY, likelihoods, seasonal_indices, total


class _Smoother(NamedTuple):
    has_slope: bool
    """Whether its trend starts as the window's slope, or as 0."""
    damping: float
    trend_rates: tuple[float, ...]
    reverts: bool
    """Whether the last value's distance from the level dies away, as in AR(1), or is dropped at once."""


_SMOOTHERS = (
    _Smoother(True, 1, (0,), True),  # A fixed drift, like the Theta method.
    _Smoother(True, 0.9, (0.05, 0.25), False),  # Holt's damped trend.
    _Smoother(False, 1, (0,), True),  # A level alone.
)
_LEVEL_RATES = (0.02, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
# The likelihoods share out this much of the weight. The smoothers have equal parts of the rest.
_EARNED = 0.5
# An error moves the level by at most this many of the window's mean changes or, so that a lasting shift is
# soon followed, by a multiple of the last error in the same direction.
_OUTLIER, _PERSISTING = 3, 2
# Below this fraction of the mean, a value is too near zero for a root.
_NEAR_ZERO = 0.01
# So many values, or one season, have no trend to speak of. Twice as many have all of it.
_TOO_FEW_FOR_TREND = 3
# The weight of a series' first error in its std, beside that of its last.
_OLDEST_WEIGHT = 0.1
# From mean absolute errors on a window, which flatter the fit: their variance is larger by _FITTED / values.
_STD_FACTOR, _FITTED = np.sqrt(np.pi / 2), 20


def smoothing_forecast(
    history: Tensor, observed: Tensor, season: int, horizon: int, longer_seasons: Sequence[int] = ()
) -> tuple[Tensor, Tensor]:
    """From (batch, window) values in their own units to (batch, horizon) forecasts, and their errors' std.

    `observed` is 0 for a missing step. A window that is clear of zero is forecast as its fourth root
    (Box-Cox), so that seasons, trend and errors grow with the level. Each of `longer_seasons`, such as the
    week of hourly rows, is fitted to what the ones before it leave.
    """
    observed = observed.cast("float")
    values = graph.where(observed > 0, history, 0)
    size = graph.absolute(values).max(1, keepdims=True)
    size = graph.where(size > 0, size, 1)
    values = values / size
    window, count = values.size(1), total(observed)
    lowest = graph.where(observed > 0, values, 1).min(1, keepdims=True)
    is_root = lowest > _NEAR_ZERO * graph.absolute(values).sum(1, keepdims=True) / count
    values = graph.where(is_root, graph.sqrt(graph.sqrt(graph.absolute(values))), values)
    # Centring keeps small changes of a large level within float32's precision.
    forecast = values.sum(1, keepdims=True) / count
    values = (values - forecast) * observed
    for period in (each for each in (season, *longer_seasons) if 1 < each < window):
        indices = seasonal_indices(values, observed, period)
        past, ahead = (
            graph.take(indices, graph.constant(steps % period, "int"), axis=1)
            for steps in (np.arange(-window, 0), np.arange(horizon))
        )
        values, forecast = (values - past) * observed, forecast + ahead
    adjusted, std = _extrapolated(values, observed, horizon, max(season, _TOO_FEW_FOR_TREND))
    forecast = forecast + adjusted
    root = graph.maximum(forecast, 0)
    cube = root * root * root
    return graph.where(is_root, cube * root, forecast) * size, graph.where(is_root, 4 * cube, 1) * std * size


def _extrapolated(values: Tensor, observed: Tensor, horizon: int, too_few: int) -> tuple[Tensor, Tensor]:
    """The mean of the smoothers, and the std of its error.

    They are judged one step ahead and a third of the horizon ahead, from every step of the window. The first
    alone would favour those that chase noise which is alike from one step to the next.
    """
    window, count = values.size(1), total(observed)
    grid = [
        (index, each.has_slope, each.damping, each.reverts, level, level * trend)
        for index, each in enumerate(_SMOOTHERS)
        for trend in each.trend_rates
        for level in _LEVEL_RATES
    ]
    kinds, has_slope, dampings, reverts, level_rates, trend_rates = np.array(grid, float).T
    far = max(horizon // 3, 2)
    growth = np.cumsum(dampings[:, None] ** np.arange(1, max(horizon, far) + 1), axis=1)
    steps = floats(np.arange(window))
    has_begun = (steps >= graph.where(observed > 0, steps, window).min(1, keepdims=True)).cast("float")
    levels, trends = _states(values, observed, has_begun, has_slope, dampings, level_rates, trend_rates)
    # From here on the steps come first, as in a scan, and the grid last.
    recency = graph.exp((window - 1 - steps) * np.log(_OLDEST_WEIGHT) / graph.maximum(count, 1))
    values, observed, has_begun, recency = (
        each.permute(1, 0)[:, :, None] for each in (values, observed, has_begun, recency)
    )
    distances = (values - levels) * observed

    def later(x: Tensor, lead: int) -> Tensor:
        return x.pad(0, 0, lead).slice(0, lead, window)

    def errors(lead: int) -> Tensor:
        return (later(values, lead) - levels - trends * floats(growth[:, lead - 1])) * later(observed, lead)

    slopes = (errors(1) * distances).sum(0) / graph.maximum((distances * distances).sum(0), TINY**2)
    log_persistence = graph.log(graph.clip(slopes * floats(reverts), TINY, 0.999))
    weights, usual = graph.constant(0, "float"), []
    for lead in (1, far):
        counted = later(observed, lead) * has_begun
        misses = graph.absolute(errors(lead) - distances * graph.exp(lead * log_persistence)) * counted
        weights = weights + _weights(misses.sum(0), counted.sum(0) / lead, kinds) / 2
        usual.append((misses * recency).sum(0) / graph.maximum((counted * recency).sum(0), TINY))

    trend = (weights * trends[-1]) @ floats(growth[:, :horizon]) * graph.clip(count / too_few - 1, 0, 1)
    fading = graph.exp(log_persistence[:, :, None] * floats(np.arange(1, horizon + 1)))
    forecast = (weights * levels[-1]).sum(1, keepdims=True) + trend
    forecast = forecast + ((weights * distances[-1])[:, :, None] * fading).sum(1)
    near_miss, far_miss = ((weights * each).sum(1, keepdims=True) for each in usual)
    added = graph.maximum(far_miss * far_miss - near_miss * near_miss, 0) / (far - 1)
    variance = (near_miss * near_miss + added * floats(np.arange(horizon))) * (1 + _FITTED / count)
    return forecast, _STD_FACTOR * graph.sqrt(variance)


def _states(values: Tensor, observed: Tensor, has_begun: Tensor, *grid: Array) -> list[Tensor]:
    """The level and the trend after each step, as (window, batch, grid)."""
    has_slope, damping, level_rate, trend_rate = map(floats, grid)
    steps, count = floats(np.arange(values.size(1))), total(observed)
    centred = (steps - (observed * steps).sum(1, keepdims=True) / count) * observed
    slope = (centred * values).sum(1, keepdims=True) / total(centred * centred)
    age = steps + 1 - (1 - has_begun).sum(1, keepdims=True)
    early = observed * (age <= 3).cast("float")
    start, early_age = ((early * each).sum(1, keepdims=True) / total(early) for each in (values, age))
    differences, is_pair = changes(values, observed > 0, 1)
    usual = graph.absolute(differences).sum(1, keepdims=True) / total(is_pair.cast("float"))
    # With no two values in a row, nothing says what an outlier is.
    limit = graph.where(usual > 0, _OUTLIER * usual, 2)

    def update(state: Sequence[Tensor], row: Sequence[Tensor]) -> Sequence[Tensor]:
        (level, trend, last), (value, is_observed, is_running) = state, (each[:, None] for each in row)
        trend = graph.where(is_running > 0, damping * trend, trend)
        level = level + is_running * trend
        low, high = graph.minimum(-limit, _PERSISTING * last), graph.maximum(limit, _PERSISTING * last)
        error = graph.minimum(graph.maximum(value - level, low), high) * is_observed
        return level + level_rate * error, trend + trend_rate * error, error

    initial = [start - slope * early_age * has_slope, slope * has_slope, 0 * slope * has_slope]
    return graph.scan(update, initial, [each.permute(1, 0) for each in (values, observed, has_begun)])[:2]


def _weights(misses: Tensor, count: Tensor, kinds: Array) -> Tensor:
    """Of each point of the grid. `kinds` has its smoother's number, in order."""
    sizes = np.bincount(kinds.astype(int))
    within = [
        likelihoods(misses.slice(1, int(stop - size), int(size)), count)
        for size, stop in zip(sizes, np.cumsum(sizes), strict=True)
    ]
    overall = likelihoods(misses, count) / floats(np.repeat(sizes, sizes))
    return _EARNED * overall / total(overall) + (1 - _EARNED) / len(sizes) * graph.concat(within, 1)
