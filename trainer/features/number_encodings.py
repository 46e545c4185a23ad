"""The encodings of numbers: how each is fitted, and their graph.

The graph is a few wide operations over all numbers at once, steered by constant tables.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.data.preprocessing import Array, Number
from trainer.data.statistics import fit_bounds, mean_and_std, storage_scale, to_stored
from trainer.features.feature import Parameter
from trainer.graph import Tensor
from trainer.graph.waves import wave
from trainer.layers.encodings import FARTHEST, NARROWEST, floats, pick, signed_log
from trainer.layers.initializers import normal, uniform

# Robust scaling, smooth clipping and the periodic embedding follow RealMLP (Holzmüller et al., 2024).
_ROBUST = ("robust", "periodic")
_SOFT_LIMIT = 3
WAVES, WAVE_MIXES = 8, 3
# In turns for each interquartile range.
_FREQUENCY_STD = 0.2


def fit_number(values: Array, encoding: str, bins: int, part: str = "") -> Number:
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    if not len(ordered):
        return Number(part, missing_share=1.0, deviation=0.0)
    offset, unit = storage_scale(ordered)
    stored = to_stored(ordered, offset, unit)
    middle = len(stored) // 2
    number = Number(
        part, offset, unit, fill=float(stored[middle]), missing_share=1 - len(stored) / len(values)
    )
    if part in ("", "days"):
        number = dataclasses.replace(
            number, bounds=fit_bounds(float(stored[0]), float(stored[-1]), len(stored), -offset / unit)
        )
    if stored[0] == stored[-1]:
        return dataclasses.replace(number, mean=number.fill, deviation=0.0)
    # The statistics describe what the graph sees: the column with its gaps filled.
    if len(stored) < len(values):
        stored = np.insert(stored, middle, np.full(len(values) - len(stored), stored[middle]))
    number = dataclasses.replace(number, encoding=encoding)
    if encoding in _ROBUST:
        lowest, lower, median, upper, highest = np.quantile(stored.astype(np.float64), np.linspace(0, 1, 5))
        spread = upper - lower or (highest - lowest) / 2
        return dataclasses.replace(number, mean=float(median), deviation=float(spread))
    if encoding == "log":
        stored = np.sign(stored) * np.log1p(np.abs(stored))
    elif encoding != "standard":
        edges = _edges(stored, bins)
        number = dataclasses.replace(number, edges=tuple(edges.tolist()))
        if encoding == "piecewise_linear":
            return dataclasses.replace(number, levels=tuple(_ramp_means(stored, edges).tolist()))
        ranks = (np.searchsorted(stored, edges) + np.searchsorted(stored, edges, "right")) / (2 * len(stored))
        number = dataclasses.replace(number, levels=tuple(ranks.tolist()))
        stored = np.interp(stored, edges, ranks)
    mean, std = mean_and_std(stored)
    return dataclasses.replace(number, mean=mean, deviation=std)


def _edges(ordered: Array, bins: int) -> Array:
    """Every distinct value if the bins allow, and otherwise the distinct quantiles."""
    distinct: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(distinct) <= bins + 1:
        return distinct
    return np.unique(ordered[np.linspace(0, len(ordered) - 1, bins + 1).round().astype(np.int64)])


def _ramp_means(ordered: Array, edges: Array) -> Array:
    """The mean over the values of each bin's ramp, which is 0 below the bin and 1 above it."""
    starts = np.searchsorted(ordered, edges)
    left = edges[:-1].astype(np.float64)
    inside = np.add.reduceat(ordered, starts, dtype=np.float64)[:-1] - np.diff(starts) * left
    means: Array = (inside / (edges[1:] - left) + len(ordered) - starts[1:]) / len(ordered)
    return means


class _Ramp(NamedTuple):
    """(clip(sources[source], low, high) - origin) * scale - shift: the form of every encoded number."""

    source: int
    low: float
    high: float
    origin: float
    scale: float
    shift: float = 0.0


def _standardized(source: int, number: Number) -> _Ramp:
    reach = FARTHEST * number.deviation
    scale = 1 / max(number.deviation, NARROWEST) if number.deviation else 0.0
    return _Ramp(source, number.mean - reach, number.mean + reach, number.mean, scale)


def width_of(number: Number) -> int:
    widths = {"piecewise_linear": len(number.edges) - 1, "periodic": 1 + WAVE_MIXES}
    return widths.get(number.encoding, 1) + (number.missing_share > 0)


def encode_numbers(numbers: Sequence[Number], x: Tensor, parameter: Parameter) -> list[Tensor]:
    """Each number's own features, then the flags of missing values, then the periodic embeddings."""
    is_missing = graph.is_nan(x)
    filled = graph.where(is_missing, floats([number.fill for number in numbers]), x)
    logged = [index for index, number in enumerate(numbers) if number.encoding == "log"]
    ranked = [index for index, number in enumerate(numbers) if number.encoding == "quantile"]
    flagged = [index for index, number in enumerate(numbers) if number.missing_share > 0]
    sources = [filled]
    if logged:
        sources.append(signed_log(pick(filled, logged)))
    if ranked:
        sources.append(_ranks([numbers[index] for index in ranked], pick(filled, ranked)))
    if flagged:
        sources.append(graph.is_nan(pick(x, flagged)).cast("float"))

    derived = {index: place for place, index in enumerate([*logged, *ranked], start=len(numbers))}
    ramps: list[_Ramp] = []
    places: dict[str, list[int]] = {encoding: [] for encoding in _ROBUST}
    for index, number in enumerate(numbers):
        if number.encoding in _ROBUST:
            places[number.encoding].append(len(ramps))
        if number.encoding != "piecewise_linear":
            ramps.append(_standardized(derived.get(index, index), number))
            continue
        for left, right, mean in zip(number.edges, number.edges[1:], number.levels, strict=False):
            ramps.append(_Ramp(index, left, right, left, 1 / max(right - left, NARROWEST), mean))
    for place, index in enumerate(flagged, start=len(numbers) + len(derived)):
        ramps.append(_Ramp(place, 0, 1, 0, 1, numbers[index].missing_share))

    picked, lows, highs, origins, scales, shifts = zip(*ramps, strict=True)
    clipped = graph.clip(pick(graph.concat(sources, axis=-1), picked), floats(lows), floats(highs))
    encoded = (clipped - floats(origins)) * floats(scales) - floats(shifts)
    if softened := places["robust"] + places["periodic"]:
        ratios = encoded * floats((np.isin(np.arange(len(ramps)), softened) / _SOFT_LIMIT).tolist())
        encoded /= graph.sqrt(1 + ratios * ratios)
    if not places["periodic"]:
        return [encoded]
    return [encoded, _periodic(pick(encoded, places["periodic"]), parameter)]


def _periodic(x: Tensor, parameter: Parameter) -> Tensor:
    """For each number, a few learned mixes of sine waves with learned frequencies and phases."""
    count = x.size(-1)
    frequencies = parameter("frequencies", (count, WAVES), normal(_FREQUENCY_STD))
    phases = parameter("phases", (count, WAVES), uniform(-math.pi, math.pi))
    mixes = parameter("mixes", (count, WAVES, WAVE_MIXES), normal((3 * WAVES) ** -0.5))
    waves = wave(x[..., None] * frequencies + phases * (1 / math.tau))
    rows = "bs"[: x.ndim - 1]
    mixed = graph.contract(f"{rows}nw,nwm->{rows}nm", waves, mixes)
    return mixed.reshape(*x.shape[:-1], count * WAVE_MIXES)


def _ranks(numbers: Sequence[Number], x: Tensor) -> Tensor:
    """Each value's rank among the training rows, from 0 to 1: a sum of one ramp a bin."""
    bins = max(len(number.edges) for number in numbers) - 1
    lefts, rights, slopes = np.zeros((3, len(numbers), bins))
    for index, number in enumerate(numbers):
        count = len(number.edges) - 1
        lefts[index, :count], rights[index, :count] = number.edges[:-1], number.edges[1:]
        slopes[index, :count] = np.diff(number.levels) / np.maximum(np.diff(number.edges), NARROWEST)
    left = graph.constant(lefts)
    ramps = (graph.clip(x[..., None], left, graph.constant(rights)) - left) * graph.constant(slopes)
    return ramps.sum(-1) + floats([number.levels[0] for number in numbers])
