"""Seasonal indices from one window, by classical decomposition, as graph."""

from collections.abc import Sequence

import numpy as np

from trainer import graph
from trainer.graph import BATCH, Tensor

TINY = 1e-12
# A season's weight in the indices, as a fraction of the next season's.
_DECAYS = np.array([0.4, 0.7, 0.95])
# A step counts as this much of an independent value, since its departure is like its neighbours'.
_INDEPENDENCE = 0.3
# In mean absolute deviations.
_OUTLIER = 1.5
# The last harmonic of each band that is shrunk as one. All further ones are one more.
_BANDS = (2, 6, 18)
# A band has few harmonics, so noise alone often has more than its expected power.
_CAUTION = 1.5


def seasonal_indices(values: Tensor, observed: Tensor, season: int) -> Tensor:
    """Each phase's mean departure from a centred moving average, as (batch, season).

    Phase 0 is that of the first step after the window.
    """
    coverage = _moving_average(observed, season)
    departures = (values - _moving_average(values, season) / graph.maximum(coverage, TINY)) * observed
    # An average over part of a season has some of the season left in it.
    weights = observed * graph.where(coverage > 1 - 0.25 / season, 1, 0.25 * coverage)
    departures, weights = (
        each.pad(1, -values.size(1) % season, 0).reshape(BATCH, -1, season) for each in (departures, weights)
    )
    weights = weights * _recency(departures, weights)[:, :, None]
    totals = weights.sum(1)
    seasons = (totals * totals / graph.maximum((weights * weights).sum(1), TINY)).mean(1, keepdims=True)
    residuals = departures - _phase_means(departures, weights)[:, None]
    misses = graph.absolute(residuals)
    # One step of Huber's weights, so that a holiday does not mark its weekday for weeks.
    limit = _OUTLIER * (weights * misses).sum((1, 2), keepdims=True) / total(totals)[:, None] + TINY
    means = _phase_means(departures, weights * (limit / graph.maximum(misses, limit)))
    divisor = totals.mean(1, keepdims=True) * graph.maximum(seasons - 1, 0.01)
    noise = residuals * graph.sqrt(weights / graph.maximum(divisor, TINY)[:, None])
    return graph.where(seasons > 1.01, _shrunk(means, noise), 0)


def _recency(departures: Tensor, weights: Tensor) -> Tensor:
    """Each season's weight, as (batch, seasons): the decays, by how well each foretold the next."""
    count, season = departures.size(1), departures.size(2)
    decays = graph.constant(_DECAYS[:, None], "float")

    def update(state: Sequence[Tensor], row: Sequence[Tensor]) -> Sequence[Tensor]:
        (sums, totals, misses), (departure, weight) = state, (each[:, None] for each in row)
        miss = graph.where(totals > TINY, graph.absolute(departure - sums / graph.maximum(totals, TINY)), 0)
        return decays * sums + weight * departure, decays * totals + weight, misses + weight * miss

    zeros = graph.full((BATCH, len(_DECAYS), season), 0.0)
    rows = [each.permute(1, 0, 2) for each in (departures, weights)]
    _, totals, misses = (each[-1].sum(2) for each in graph.scan(update, [zeros] * 3, rows))
    foretold = graph.maximum(total(weights.sum(1)) - season, 0)
    shares = likelihoods(misses, _INDEPENDENCE * foretold) * season / graph.maximum(totals, 1e-3)
    # The floor keeps clear of subnormal numbers.
    return shares @ graph.constant(np.maximum(_DECAYS[:, None] ** np.arange(count)[::-1], 1e-9), "float")


def _shrunk(means: Tensor, noise: Tensor) -> Tensor:
    """Centred, and each band of harmonics less the share of its power that noise explains (James-Stein).

    This stands in for a test of seasonality, and leaves a noisy long season its broad shape. The squares of
    `noise`, which is (batch, seasons, season), add up to the variance of each of the `means`.
    """
    season = means.size(1)
    means, noise = (each - each.mean(-1, keepdims=True) for each in (means, noise))

    def kept(power: Tensor, of_noise: Tensor) -> Tensor:
        return graph.clip(1 - _CAUTION * of_noise / graph.maximum(power, TINY**2), 0, 1)

    columns = np.arange(min(season - 1, 2 * _BANDS[-1]))
    harmonics = 1 + columns // 2
    waves = np.cos(2 * np.pi * np.arange(season)[:, None] * harmonics / season - np.pi / 2 * (columns % 2))
    waves /= np.linalg.norm(waves, axis=0)
    bands = np.searchsorted(_BANDS, harmonics)
    there, back, in_band = (
        graph.constant(each, "float") for each in (waves, waves.T, bands[:, None] == bands)
    )
    sizes, noise_sizes = means @ there, noise @ there
    noise_power = (noise_sizes * noise_sizes).sum(1)
    smooth = (sizes * kept((sizes * sizes) @ in_band, noise_power @ in_band)) @ back
    if len(columns) == season - 1:
        return smooth
    rest = means - sizes @ back
    rest_of_noise = ((noise * noise).sum((1, 2)) - noise_power.sum(1))[:, None]
    return smooth + rest * kept((rest * rest).sum(1, keepdims=True), rest_of_noise)


def _phase_means(departures: Tensor, weights: Tensor) -> Tensor:
    return (weights * departures).sum(1) / graph.maximum(weights.sum(1), TINY)


def _moving_average(x: Tensor, season: int) -> Tensor:
    """Centred, so for an even season the two ends count half."""
    reach = season // 2
    weights = np.ones(2 * reach + 1) / season
    if season % 2 == 0:
        weights[[0, -1]] /= 2
    return (x.pad(1, reach, reach).window(1, len(weights)) * graph.constant(weights, "float")).sum(-1)


def likelihoods(misses: Tensor, count: Tensor) -> Tensor:
    """Of `count` Laplace errors whose sizes have these sums, scaled to add up to 1 along the second axis."""
    misses = misses + TINY
    relative = graph.exp(count * graph.log(misses.min(1, keepdims=True) / misses))
    return relative / relative.sum(1, keepdims=True)


def total(x: Tensor) -> Tensor:
    """A row's sum, fit to divide by."""
    return graph.maximum(x.sum(1, keepdims=True), TINY)
