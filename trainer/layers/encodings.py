"""Preprocessing as graph: from stored arrays to the network's input and target, and from its output back.

Each encoding is a few wide operations over all columns at once, steered by constant tables, so the graph does
not grow with the number of columns.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.data.preprocessing import Column, Number, Preprocessing
from trainer.graph import Tensor

Raw = Mapping[str, Tensor]

# A value further than this many deviations from the mean is held there, so that features stay finite.
_FARTHEST = 1e6
# Narrower bins would have a reciprocal beyond float32.
_NARROWEST = 1e-30


def encode_inputs(
    preprocessing: Preprocessing, raw: Raw, parameter: Callable[[str, tuple[int, ...]], Tensor]
) -> Tensor:
    """The network's input. `parameter(name, shape)` makes the trainable table of embedded columns."""
    if preprocessing.has_deep_pixels:
        return _deep_pixels(raw["input"], *preprocessing.pixel_range)
    if "input" in raw:
        return (
            raw["input"].cast("float") * (1 / 255) if preprocessing.array_dtype == "uint8" else raw["input"]
        )
    parts = []
    if preprocessing.numbers:
        parts.append(_number_features(preprocessing.numbers, raw["numbers"]))
    columns = list(enumerate(preprocessing.category_columns))
    if one_hot := {index: column for index, column in columns if not column.embedding_size}:
        parts.append(_one_hot(one_hot, raw["categories"]))
    if embedded := {index: column for index, column in columns if column.embedding_size}:
        parts.append(_embed(embedded, raw["categories"], parameter))
    return graph.concat(parts, axis=-1)


def _deep_pixels(x: Tensor, black: float, white: float) -> Tensor:
    """From 0 to 1 within the range. Beyond it they grow as a logarithm, so a hot pixel drowns no others."""
    scaled = graph.clip((x - black) * (1 / max(white - black, _NARROWEST)), -_FARTHEST, _FARTHEST)
    within = graph.clip(scaled, 0, 1)
    return within + signed_log(scaled - within)


def signed_log(x: Tensor) -> Tensor:
    return graph.log1p(graph.absolute(x)) * graph.where(x < 0, -1.0, 1.0)


def pick(x: Tensor, columns: Sequence[int]) -> Tensor:
    if list(columns) == list(range(x.size(-1))):
        return x
    return graph.take(x, graph.constant(np.array(columns, np.int32)), axis=-1)


def floats(values: Sequence[float]) -> Tensor:
    return graph.constant(np.array(values, np.float64))


class _Feature(NamedTuple):
    """(clip(sources[source], low, high) - origin) * scale - shift: the form of every number feature."""

    source: int
    low: float
    high: float
    origin: float
    scale: float
    shift: float = 0.0


def _standardized(source: int, number: Number) -> _Feature:
    reach = _FARTHEST * number.deviation
    scale = 1 / max(number.deviation, _NARROWEST) if number.deviation else 0.0
    return _Feature(source, number.mean - reach, number.mean + reach, number.mean, scale)


def _number_features(numbers: Sequence[Number], x: Tensor) -> Tensor:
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
    features = []
    for index, number in enumerate(numbers):
        if number.encoding != "piecewise_linear":
            features.append(_standardized(derived.get(index, index), number))
            continue
        for left, right, mean in zip(number.edges, number.edges[1:], number.levels, strict=False):
            features.append(_Feature(index, left, right, left, 1 / max(right - left, _NARROWEST), mean))
    for place, index in enumerate(flagged, start=len(numbers) + len(derived)):
        features.append(_Feature(place, 0, 1, 0, 1, numbers[index].missing_share))

    picked, lows, highs, origins, scales, shifts = zip(*features, strict=True)
    clipped = graph.clip(pick(graph.concat(sources, axis=-1), picked), floats(lows), floats(highs))
    return (clipped - floats(origins)) * floats(scales) - floats(shifts)


def _ranks(numbers: Sequence[Number], x: Tensor) -> Tensor:
    """Each value's rank among the training rows, from 0 to 1: a sum of one ramp a bin."""
    bins = max(len(number.edges) for number in numbers) - 1
    lefts, rights, slopes = np.zeros((3, len(numbers), bins))
    for index, number in enumerate(numbers):
        count = len(number.edges) - 1
        lefts[index, :count], rights[index, :count] = number.edges[:-1], number.edges[1:]
        slopes[index, :count] = np.diff(number.levels) / np.maximum(np.diff(number.edges), _NARROWEST)
    left = graph.constant(lefts)
    ramps = (graph.clip(x[..., None], left, graph.constant(rights)) - left) * graph.constant(slopes)
    return ramps.sum(-1) + floats([number.levels[0] for number in numbers])


def _one_hot(columns: Mapping[int, Column], indexes: Tensor) -> Tensor:
    sizes = [len(column.categories) + 1 for column in columns.values()]
    slots = graph.constant(np.concatenate([np.arange(size) for size in sizes]))
    return graph.equal(pick(indexes, np.repeat(list(columns), sizes).tolist()), slots).cast("float")


def _embed(
    columns: Mapping[int, Column], indexes: Tensor, parameter: Callable[[str, tuple[int, ...]], Tensor]
) -> Tensor:
    """All embedded columns share one table, in which each has its own range of rows."""
    starts = np.cumsum([0, *(len(column.categories) + 1 for column in columns.values())])
    (size,) = {column.embedding_size for column in columns.values()}
    table = parameter("embedding", (int(starts[-1]), size))
    vectors = graph.take(table, pick(indexes, list(columns)) + graph.constant(starts[:-1]))
    return vectors.reshape(*indexes.shape[:-1], len(columns) * size)
