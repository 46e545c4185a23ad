"""The seasonal naive forecast of one window and its usual error, as graph. Steps are the second axis."""

import numpy as np

from trainer import graph
from trainer.graph import Tensor


def last_observed(values: Tensor, observed: Tensor) -> Tensor:
    """Along the second axis, which is kept. 0 if there is none."""
    steps = np.arange(values.size(1)).reshape(-1, *[1] * (len(values.shape) - 2))
    places = graph.where(observed, graph.constant(steps, "float"), -1)
    is_last = graph.equal(places, places.max(1, keepdims=True)) & observed
    return graph.where(is_last, values, 0).sum(1, keepdims=True)


def season_earlier(values: Tensor, season: int, horizon: int) -> Tensor:
    """For each step ahead, the window's latest step at the same point of the season, or else its last."""
    window = values.size(1)
    sources = window - season + np.arange(horizon) % season
    return graph.take(values, graph.constant(np.where(sources < 0, window - 1, sources), "int"), axis=1)


def changes(values: Tensor, observed: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """Each step less the one `lag` before it, or 0, and whether both were observed."""
    window = values.size(1)
    earlier, was_observed = (
        each.pad(1, min(lag, window), 0).slice(1, 0, window) for each in (values, observed.cast("float"))
    )
    is_pair = observed & (was_observed > 0)
    return graph.where(is_pair, values - earlier, 0), is_pair


def naive_std(history: Tensor, observed: Tensor, season: int, horizon: int) -> Tensor:
    """That of a seasonal random walk at each step ahead, from the mean change in a season or else a step."""
    mean = graph.constant(0, "float")
    for lag in dict.fromkeys((1, season)):
        differences, is_pair = changes(history, observed, lag)
        count = is_pair.cast("float").sum(1, keepdims=True)
        own = (graph.absolute(differences) / graph.maximum(count, 1)).sum(1, keepdims=True)
        mean = graph.where(count > 0, own, mean)
    return mean * graph.constant(np.sqrt(np.pi / 2 * (1 + np.arange(horizon) // season)), "float")
