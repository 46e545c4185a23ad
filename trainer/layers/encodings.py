"""Preprocessing as graph: from stored arrays to the network's input and target, and from its output back.

Each encoding is a few wide operations over all columns at once, steered by constant tables, so the graph does
not grow with the number of columns.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.config import Spec
from trainer.data.examples import window_steps
from trainer.data.loading import is_augmented
from trainer.data.preprocessing import Column, Number, Preprocessing
from trainer.graph import BATCH, Tensor

Raw = Mapping[str, Tensor]

# A value further than this many deviations from the mean is held there, so that features stay finite.
_FARTHEST = 1e6
# Narrower bins would have a reciprocal beyond float32.
_NARROWEST = 1e-30


def gather(preprocessing: Preprocessing, stored: Raw, rows: Tensor) -> dict[str, Tensor]:
    """The batch that `rows` picks from the stored arrays. A series' windows are cut here."""
    raw = {}
    for name, array in stored.items():
        steps = window_steps(preprocessing, name)
        raw[name] = graph.take(array, rows if steps is None else rows[:, None] + graph.constant(steps))
    if "targets" in raw:
        raw["targets"] = raw["targets"].reshape(BATCH, *preprocessing.target.shape)
    return raw


def encode_inputs(
    preprocessing: Preprocessing, raw: Raw, parameter: Callable[[str, tuple[int, ...]], Tensor]
) -> Tensor:
    """The network's input. `parameter(name, shape)` makes the trainable table of embedded columns."""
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


def _pick(x: Tensor, columns: Sequence[int]) -> Tensor:
    if list(columns) == list(range(x.size(-1))):
        return x
    return graph.take(x, graph.constant(np.array(columns, np.int32)), axis=-1)


def _floats(values: Sequence[float]) -> Tensor:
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
    filled = graph.where(is_missing, _floats([number.fill for number in numbers]), x)
    logged = [index for index, number in enumerate(numbers) if number.encoding == "log"]
    ranked = [index for index, number in enumerate(numbers) if number.encoding == "quantile"]
    flagged = [index for index, number in enumerate(numbers) if number.missing_share > 0]
    sources = [filled]
    if logged:
        values = _pick(filled, logged)
        sources.append(graph.log1p(graph.absolute(values)) * graph.where(values < 0, -1.0, 1.0))
    if ranked:
        sources.append(_ranks([numbers[index] for index in ranked], _pick(filled, ranked)))
    if flagged:
        sources.append(graph.is_nan(_pick(x, flagged)).cast("float"))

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
    clipped = graph.clip(_pick(graph.concat(sources, axis=-1), picked), _floats(lows), _floats(highs))
    return (clipped - _floats(origins)) * _floats(scales) - _floats(shifts)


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
    return ramps.sum(-1) + _floats([number.levels[0] for number in numbers])


def _one_hot(columns: Mapping[int, Column], indexes: Tensor) -> Tensor:
    sizes = [len(column.categories) + 1 for column in columns.values()]
    slots = graph.constant(np.concatenate([np.arange(size) for size in sizes]))
    return graph.equal(_pick(indexes, np.repeat(list(columns), sizes).tolist()), slots).cast("float")


def _embed(
    columns: Mapping[int, Column], indexes: Tensor, parameter: Callable[[str, tuple[int, ...]], Tensor]
) -> Tensor:
    """All embedded columns share one table, in which each has its own range of rows."""
    starts = np.cumsum([0, *(len(column.categories) + 1 for column in columns.values())])
    (size,) = {column.embedding_size for column in columns.values()}
    table = parameter("embedding", (int(starts[-1]), size))
    vectors = graph.take(table, _pick(indexes, list(columns)) + graph.constant(starts[:-1]))
    return vectors.reshape(*indexes.shape[:-1], len(columns) * size)


def _target_scale(preprocessing: Preprocessing, raw: Raw) -> tuple[Tensor, Tensor]:
    """The centre and the deviation of the target, shaped to broadcast against it."""
    target = preprocessing.target
    repeats = preprocessing.series.horizon or 1
    if len(target.deviations) == 1:
        repeats = 1
    deviations = _floats(target.deviations * repeats)
    if not target.relative:
        return _floats(target.means * repeats), deviations
    return _pick(raw["last"], list(range(len(target.names))) * preprocessing.series.horizon), deviations


def encode_targets(preprocessing: Preprocessing, raw: Raw) -> Tensor:
    """What the loss compares the network's output with."""
    target, stored = preprocessing.target, raw["targets"]
    if target.kind == "values":
        centre, deviation = _target_scale(preprocessing, raw)
        return (stored.cast("float") - centre) / deviation
    return stored.cast("float") * (1 / 255) if target.dtype == "uint8" else stored


def decode_output(preprocessing: Preprocessing, raw: Raw, output: Tensor) -> Tensor:
    """A regression's output in stored units, which `Target.to_user_units` finishes. Others pass unchanged."""
    if preprocessing.target.kind != "values":
        return output
    centre, deviation = _target_scale(preprocessing, raw)
    return output * deviation + centre


def augment(raw: Raw, data: Spec, key: Tensor) -> dict[str, Tensor]:
    """The batch with its images changed at random, as `data` asks. `key` must change with each step."""
    if not is_augmented(data):
        return dict(raw)
    options, images = data.options.augment, raw["input"]
    height, width = images.size(1), images.size(2)
    draws = graph.uniform(key, (BATCH, 6))
    flip, down, right, gain, top, left = (draws[:, index : index + 1] for index in range(6))

    rows, columns = (
        graph.arange(height).broadcast((BATCH, height)),
        graph.arange(width).broadcast((BATCH, width)),
    )
    from_rows = rows + _whole_number(down, 2 * options.shift + 1) - options.shift
    from_columns = columns + _whole_number(right, 2 * options.shift + 1) - options.shift
    if options.flip:
        from_columns = graph.where(flip < 0.5, width - 1 - from_columns, from_columns)
    visible = _box(from_rows, from_columns, height, width)

    def moved(pixels: Tensor) -> Tensor:
        return graph.take(graph.take(pixels, from_rows, axis=1, paired=1), from_columns, axis=2, paired=1)

    result = dict(raw)
    if options.flip or options.shift:
        images = moved(images)
        # A target that lies over the image pixel for pixel, such as a mask, moves with it.
        if "targets" in raw and raw["targets"].shape[1:3] == (height, width):
            result["targets"] = moved(raw["targets"])
    if options.cutout:
        half = options.cutout // 2
        hole_rows, hole_columns = rows - _whole_number(top, height), columns - _whole_number(left, width)
        visible = visible & ~_box(hole_rows + half, hole_columns + half, options.cutout, options.cutout)
    pixels = images.cast("float")
    if options.brightness:
        pixels = pixels * (1 + (2 * gain - 1) * options.brightness)[:, :, None, None]
        if images.dtype == "byte":
            pixels = graph.minimum(pixels, 255)
    result["input"] = graph.where(visible[..., None], pixels, 0)
    return result


def _whole_number(draw: Tensor, count: int) -> Tensor:
    return graph.minimum((draw * count).cast("int"), count - 1)


def _box(rows: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """For each pixel, whether its row and column lie in a box that starts at zero."""
    return ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None, :]
