"""Classical forecasts from a window, and their blend with the network's. All are in stored units."""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from trainer import graph
from trainer.data.preprocessing import LARGEST, Preprocessing, Series
from trainer.data.series.season import longer_season
from trainer.features import features_of
from trainer.features.category import CategoryFeature
from trainer.features.numeric import NumericFeature
from trainer.graph import BATCH, Tensor
from trainer.layers.effects import known_effects
from trainer.layers.encodings import floats
from trainer.layers.naive import last_observed, naive_std, season_earlier
from trainer.layers.smoothing import smoothing_forecast
from trainer.layers.window_scale import HISTORY, LOWEST

# Of a `future` column. Further ones count as one.
_MOST_CATEGORIES = 64


def _seasonal_naive(history: Tensor, observed: Tensor, series: Series) -> tuple[Tensor, Tensor]:
    """The last value stands in for one that is missing."""
    filled, season = graph.where(observed, history, last_observed(history, observed)), max(series.season, 1)
    return season_earlier(filled, season, series.horizon), naive_std(
        history, observed, season, series.horizon
    )


def _smoothing(history: Tensor, observed: Tensor, series: Series) -> tuple[Tensor, Tensor]:
    longer = longer_season(series)
    # Some holidays keep to their weekday, and others to their date.
    seasons = (longer, 365) if longer == 52 * 7 else (longer,)
    return smoothing_forecast(history, observed, series.season, series.horizon, seasons)


RULES: dict[str, Callable[[Tensor, Tensor, Series], tuple[Tensor, Tensor]]] = {
    "seasonal_naive": _seasonal_naive,
    "smoothing": _smoothing,
}
"""In the order of a model's `rule_weights`. Each gives its forecast, and the std of its error."""
# Of the rules' stds. Smoothing's is the sharper, and seasonal naive's owes nothing to a fit.
_STD_WEIGHTS = (0.25, 0.75)


class RuleForecasts(NamedTuple):
    """Each is (batch, steps, targets)."""

    forecasts: list[Tensor]
    """Those of `RULES`."""
    trust: Tensor
    """The share of their weights that the rules keep. The rest is the network's."""
    std: Tensor
    """Of the rules' error."""


def rule_forecasts(preprocessing: Preprocessing, raw: Mapping[str, Tensor]) -> RuleForecasts:
    """A rule forecasts what the `future` columns leave unexplained, and their effects are put back."""
    series, is_observed = preprocessing.series, ~graph.is_nan(raw[HISTORY])
    columns, season, by_target = _future_columns(preprocessing, raw), max(series.season, 1), []
    for index in range(is_observed.size(2)):
        observed, ones = is_observed[:, :, index], graph.full((BATCH, series.horizon), 1.0)
        history = graph.where(observed, raw[HISTORY][:, :, index], 0)
        adjusted, factor, added, trust = (
            (history, ones, 0 * ones, ones)
            if columns is None
            else known_effects(history, observed, columns, season)
        )
        own, stds = zip(*(rule(adjusted, observed, series) for rule in RULES.values()), strict=True)
        std = (graph.stack(stds, 2) * floats(_STD_WEIGHTS)).sum(2)
        by_target.append([*(each * factor + added for each in own), trust, std * factor])
    *forecasts, trust, std = (graph.stack(each, 2) for each in zip(*by_target, strict=True))
    return RuleForecasts(
        [_floored(each[:, None], preprocessing, raw)[:, 0] for each in forecasts], trust, std
    )


def _future_columns(preprocessing: Preprocessing, raw: Mapping[str, Tensor]) -> Tensor | None:
    """Numbers as they are stored, and categories one-hot, as (batch, window + horizon, columns)."""
    parts = []
    for array, group in features_of(preprocessing).groups.items():
        start = 0
        for feature in group:
            if feature.name in preprocessing.series.future and isinstance(feature, NumericFeature):
                parts.append(raw[array].slice(2, start, feature.stored_width))
            elif feature.name in preprocessing.series.future and isinstance(feature, CategoryFeature):
                count = min(len(feature.column.categories), _MOST_CATEGORIES)
                indexes = graph.minimum(raw[array][:, :, start], count)
                parts.append(graph.one_hot(indexes, count + 1).cast("float"))
            start += feature.stored_width
    return graph.concat(parts, 2) if parts else None


def with_rules(
    result: Tensor,
    preprocessing: Preprocessing,
    raw: Mapping[str, Tensor],
    weights: Sequence[float],
    width: float,
) -> Tensor:
    """The weighted mean of the medians, and `width` times that of the bands. Quantiles keep their order.

    The rules' band is normal. Where a window is too short to give them one, the network's stands alone.
    """
    levels = preprocessing.target.levels or (0.5,)
    by_level = result.reshape(BATCH, len(levels), preprocessing.series.horizon, -1)
    median = by_level.slice(1, levels.index(0.5), 1)
    blend = median
    forecasts, trust, std = rule_forecasts(preprocessing, raw)
    for forecast, weight in zip(forecasts, weights, strict=True):
        if weight:
            blend = blend + (forecast[:, None] - median) * (trust[:, None] * weight)
    if len(levels) > 1:
        share = graph.where(std > 0, trust * sum(weights), 0)[:, None]
        normal = std[:, None] * floats([NormalDist().inv_cdf(each) for each in levels])[:, None, None]
        blend = blend + ((by_level - median) * (1 - share) + normal * share) * width
    return _floored(blend, preprocessing, raw).reshape(result.shape)


def _floored(x: Tensor, preprocessing: Preprocessing, raw: Mapping[str, Tensor]) -> Tensor:
    """A series that was never negative is not forecast so. `x` is (batch, levels, steps, targets)."""
    target = preprocessing.target
    zeros = floats([-offset / unit for offset, unit in zip(target.offsets, target.units, strict=True)])
    lowest = graph.where(graph.is_nan(raw[HISTORY]), LARGEST, raw[HISTORY]).min(1)
    if LOWEST in raw:
        lowest = graph.where(raw[LOWEST] < lowest, raw[LOWEST], lowest)
    return graph.maximum(x, graph.where(lowest < zeros, -LARGEST, zeros)[:, None, None])
