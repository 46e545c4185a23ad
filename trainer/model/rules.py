"""Classical forecasts from a window, and their blend with the network's. All are in stored units."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trainer import graph
from trainer.data.preprocessing import LARGEST, Preprocessing
from trainer.graph import BATCH, Tensor
from trainer.layers.encodings import floats
from trainer.layers.smoothing import smoothing_forecast
from trainer.layers.window_scale import HISTORY, LOWEST


def _seasonal_naive(history: Tensor, observed: Tensor, season: int, horizon: int) -> Tensor:
    """The last value stands in for one that is missing."""
    window = history.size(1)
    places = graph.where(observed, graph.arange(window).cast("float"), -1)
    is_last = graph.equal(places, places.max(1, keepdims=True))
    filled = graph.where(observed, history, graph.where(is_last, history, 0).sum(1, keepdims=True))
    sources = window - season + np.arange(horizon) % season
    return graph.take(filled, graph.constant(np.where(sources < 0, window - 1, sources), "int"), axis=1)


RULES: dict[str, Callable[[Tensor, Tensor, int, int], Tensor]] = {
    "seasonal_naive": _seasonal_naive,
    "smoothing": smoothing_forecast,
}
"""In the order of a model's `rule_weights`."""


def rule_forecast(name: str, preprocessing: Preprocessing, raw: Mapping[str, Tensor]) -> Tensor:
    """As (batch, steps, targets)."""
    series, observed = preprocessing.series, ~graph.is_nan(raw[HISTORY])
    history = graph.where(observed, raw[HISTORY], 0)
    by_target = [
        RULES[name](history[:, :, index], observed[:, :, index], max(series.season, 1), series.horizon)
        for index in range(history.size(2))
    ]
    return _floored(graph.stack(by_target, 2)[:, None], preprocessing, raw)[:, 0]


def with_rules(
    result: Tensor,
    preprocessing: Preprocessing,
    raw: Mapping[str, Tensor],
    weights: Sequence[float],
    width: float,
) -> Tensor:
    """The weighted mean of the medians. The quantiles keep their order, `width` times as far out."""
    levels = preprocessing.target.levels or (0.5,)
    by_level = result.reshape(BATCH, len(levels), preprocessing.series.horizon, -1)
    median = by_level.slice(1, levels.index(0.5), 1)
    blend = median
    for name, weight in zip(RULES, weights, strict=True):
        if weight:
            blend = blend + (rule_forecast(name, preprocessing, raw)[:, None] - median) * weight
    return _floored(blend + (by_level - median) * width, preprocessing, raw).reshape(result.shape)


def _floored(x: Tensor, preprocessing: Preprocessing, raw: Mapping[str, Tensor]) -> Tensor:
    """A series that was never negative is not forecast so. `x` is (batch, levels, steps, targets)."""
    target = preprocessing.target
    zeros = floats([-offset / unit for offset, unit in zip(target.offsets, target.units, strict=True)])
    lowest = graph.where(graph.is_nan(raw[HISTORY]), LARGEST, raw[HISTORY]).min(1)
    if LOWEST in raw:
        lowest = graph.where(raw[LOWEST] < lowest, raw[LOWEST], lowest)
    return graph.maximum(x, graph.where(lowest < zeros, -LARGEST, zeros)[:, None, None])
