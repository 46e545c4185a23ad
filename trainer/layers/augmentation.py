"""Random changes to training images, as graph. A target that lies over its image moves with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.preprocessing import Preprocessing, Target
from trainer.graph import BATCH, Tensor
from trainer.layers.scope import shown

# A target of two axes may be a list of points or boxes, with up to this many numbers for each.
_MOST_COORDINATES = 8
_SMALLEST_IMAGE = 4
_MOVES = ("crop", "rotation", "flip", "shift")
# The graph has no sine, so a rotation is one of this many evenly spaced angles.
_ANGLES = 1001


def is_augmented(data: specs.DataConfig) -> bool:
    changes = (*_MOVES, "brightness", "cutout")
    return data.kind != "text" and any(getattr(data.options.augment, name) for name in changes)


def coordinates_fault(data: specs.DataConfig, image: Sequence[int], target: Target) -> str | None:
    """What to tell a user whose images are moved, while their targets could be points or boxes.

    A shape cannot prove it: two numbers could as well be an age and a weight.
    """
    assert data.kind != "text", "A text is never augmented."
    options = data.options.augment
    moves = [name for name in _MOVES if getattr(options, name)]
    values = [part for part in target.parts if part.holds_values and not part.is_image]
    is_suspect = len(values) > 1 or any(_could_be_coordinates(part.shape, image) for part in values)
    if not (moves and is_suspect) or options.invariant_targets:
        return None
    return (
        f"augment moves the images, and cannot move points or boxes with them. If the targets of"
        f" {shown(target.shape)} hold places, sizes or angles in the image, remove {', '.join(moves)}."
        " If they do not, add `invariant_targets: true` under augment."
    )


def _could_be_coordinates(shape: Sequence[int], image: Sequence[int]) -> bool:
    if len(shape) < 2:
        return math.prod(shape) > 1
    # A third axis of two holds the x and y of corners, unless the target has a cell for each pixel.
    is_list = tuple(shape[2:]) in ((), (2,)) and min(shape[:2]) <= _MOST_COORDINATES
    return is_list and tuple(shape[:2]) != tuple(image[:2])


def augment(
    raw: Mapping[str, Tensor], data: specs.DataConfig, key: Tensor, preprocessing: Preprocessing | None = None
) -> dict[str, Tensor]:
    """The batch with its images changed at random, as `data` asks. `key` must change with each step.

    Without `preprocessing`, black is 0 in the images and in their targets.
    """
    if data.kind == "text" or not is_augmented(data):
        return dict(raw)
    options = data.options.augment
    if preprocessing is None or not preprocessing.columns:
        black = preprocessing.pixel_range[0] if preprocessing and preprocessing.has_deep_pixels else 0
        return _augmented(raw, options, key, black, preprocessing)
    result = dict(raw)
    # One key for all columns, so that two views of a scene stay aligned.
    for column in preprocessing.columns:
        if column.type == "image":
            black = column.pixel_range[0] if column.dtype == "float32" else 0
            changed = _augmented({"input": raw[column.own_array]}, options, key, black, None)
            result[column.own_array] = changed["input"]
    return result


def _augmented(
    raw: Mapping[str, Tensor],
    options: specs.AugmentConfig,
    key: Tensor,
    black: float,
    preprocessing: Preprocessing | None,
) -> dict[str, Tensor]:
    images = raw["input"]
    size = height, width = images.size(1), images.size(2)
    draws = graph.uniform(key, (BATCH, 6))
    flip, down, right, gain, top, left = (draws[:, index : index + 1] for index in range(6))

    target = preprocessing.target if preprocessing else None
    aligns = preprocessing is None or preprocessing.aligns_targets
    has_image_target = "targets" in raw and (
        _is_image_target(raw["targets"], size, target) if aligns else raw["targets"].shape[1:3] == size
    )
    target_size = (raw["targets"].size(1), raw["targets"].size(2)) if has_image_target else size
    # A shift is a whole number of pixels in both the image and its target: some cells of a common grid.
    cells = [math.gcd(*sides) for sides in zip(size, target_size, strict=True)]
    strides = [side // count for side, count in zip(size, cells, strict=True)]
    if 0 < options.shift < max(strides):
        raise options.error(
            f"Targets of {target_size} can follow images of {size} only in moves of {max(strides)} pixels. "
            f"Set shift to 0, or to at least {max(strides)}.",
            "shift",
        )
    reaches = [options.shift // stride for stride in strides]
    moves = [
        _whole_number(draw, 2 * reach + 1) - reach for draw, reach in zip((down, right), reaches, strict=True)
    ]

    def moved(pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels in their new places, and which places have one."""
        high, wide = pixels.size(1), pixels.size(2)
        rows = _positions(high) + moves[0] * (high // cells[0])
        columns = _positions(wide) + moves[1] * (wide // cells[1])
        if options.flip:
            columns = graph.where(flip < 0.5, wide - 1 - columns, columns)
        if options.flip or options.shift:
            pixels = graph.take(graph.take(pixels, rows, axis=1, paired=1), columns, axis=2, paired=1)
        return pixels, _box(rows, columns, high, wide)

    result = dict(raw)
    if options.crop or options.rotation:
        # A key of its own, so that the other changes draw the same numbers with or without these.
        view = _random_view(options, size, graph.random_key(key, 1))
        images, inside = _resampled(images, view, interpolate=True)
        images = graph.where(inside[..., None], images, black)
        if has_image_target:
            is_continuous = target.holds_values if target else raw["targets"].dtype != "int"
            result["targets"] = _blanked(*_resampled(raw["targets"], view, is_continuous), target)
    images, visible = moved(images)
    if has_image_target:
        result["targets"], inside = moved(result["targets"])
        if options.shift and aligns:
            result["targets"] = _blanked(result["targets"], inside, target)
    if options.cutout:
        half = options.cutout // 2
        hole_rows = _positions(height) - _whole_number(top, height)
        hole_columns = _positions(width) - _whole_number(left, width)
        visible = visible & ~_box(hole_rows + half, hole_columns + half, options.cutout, options.cutout)
    pixels = images.cast("float")
    if options.brightness:
        factor = (1 + (2 * gain - 1) * options.brightness)[:, :, None, None]
        pixels = (pixels - black) * factor + black if black else pixels * factor
        if raw["input"].dtype == "byte":
            pixels = graph.minimum(pixels, 255)
    result["input"] = graph.where(visible[..., None], pixels, black)
    return result


@dataclass(frozen=True)
class _View:
    """An affine map for each image, from a place in the result to the place that it shows.

    Places are (down, across), from the centre in fractions of the sides, so one map suits any scale.
    """

    matrix: tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]
    centre: tuple[Tensor, Tensor]


def _random_view(options: specs.AugmentConfig, size: tuple[int, int], key: Tensor) -> _View:
    """A crop in the image's proportions that lies within it, turned about its own centre."""
    draws = graph.uniform(key, (BATCH, 4))
    turn, zoom, down, across = (draws[:, index, None, None] for index in range(4))
    angles, chosen = np.radians(np.linspace(-1, 1, _ANGLES) * options.rotation), _whole_number(turn, _ANGLES)
    cut = zoom * options.crop
    cosine, sine = (graph.take(graph.constant(each(angles)), chosen) * (1 - cut) for each in (np.cos, np.sin))
    aspect = size[1] / size[0]
    return _View(
        ((cosine, sine * aspect), (sine * (-1 / aspect), cosine)), ((down - 0.5) * cut, (across - 0.5) * cut)
    )


def _resampled(pixels: Tensor, view: _View, interpolate: bool) -> tuple[Tensor, Tensor]:
    """What the view shows, bilinearly or by the nearest pixel, and which places lie within the image."""
    sides = height, width = pixels.size(1), pixels.size(2)
    down, across = ((graph.arange(side).cast("float") + 0.5) * (1 / side) - 0.5 for side in sides)
    rows, columns = (
        (by_down * down[:, None] + by_across * across + centre + 0.5) * side
        for (by_down, by_across), centre, side in zip(view.matrix, view.centre, sides, strict=True)
    )
    inside = (rows >= 0) & (rows <= height) & (columns >= 0) & (columns <= width)
    flat = pixels.reshape(BATCH, height * width, *pixels.shape[3:])

    def at(row: Tensor, column: Tensor) -> Tensor:
        place = graph.minimum(row, height - 1) * width + graph.minimum(column, width - 1)
        return graph.take(flat, place, axis=1, paired=1)

    # A pixel's value belongs at its centre, half a pixel from its corner.
    rows, columns = (graph.maximum(each - 0.5 if interpolate else each, 0) for each in (rows, columns))
    top, left = rows.cast("int"), columns.cast("int")
    if not interpolate:
        return at(top, left), inside

    def between(first: Tensor, second: Tensor, place: Tensor) -> Tensor:
        fraction = graph.bounded(place - place.cast("int").cast("float"))
        fraction = fraction.reshape(*place.shape, *[1] * (pixels.ndim - 3))
        return first.cast("float") * (1 - fraction) + second.cast("float") * fraction

    upper, lower = (between(at(row, left), at(row, left + 1), columns) for row in (top, top + 1))
    return between(upper, lower, rows), inside


def _is_image_target(targets: Tensor, size: tuple[int, int], target: Target | None) -> bool:
    """Whether a target lies over its image, at any scale. A list of points or of boxes does not."""
    # The last axis of soft labels holds the classes, so two axes are a sequence.
    if targets.ndim != 3 or (target and target.kind == "soft_labels"):
        return targets.ndim > 3
    height, width = targets.size(1), targets.size(2)
    # To within the rounding of an odd side.
    is_in_proportion = abs(height * size[1] - width * size[0]) < max(size)
    if is_in_proportion and (targets.dtype == "int" or width >= min(size[1], _SMALLEST_IMAGE)):
        return True
    return min(height, width) > _MOST_COORDINATES


def _blanked(targets: Tensor, inside: Tensor, target: Target | None) -> Tensor:
    """Where a move leaves the image black, the target is class 0, or what the network learns as 0."""
    inside = inside.reshape(*inside.shape, *[1] * (targets.ndim - 3))
    if target and target.kind == "soft_labels":
        return graph.where(inside, targets, graph.equal(graph.arange(targets.size(-1)), 0).cast("float"))
    if targets.dtype == "int":
        return graph.where(inside, targets, 0)
    return graph.where(inside, targets.cast("float"), target.means[0] if target else 0.0)


def _positions(count: int) -> Tensor:
    return graph.arange(count).broadcast((BATCH, count))


def _whole_number(draw: Tensor, count: int) -> Tensor:
    return graph.minimum((draw * count).cast("int"), count - 1)


def _box(rows: Tensor, columns: Tensor, height: int, width: int) -> Tensor:
    """For each pixel, whether its row and column lie in a box that starts at zero."""
    return ((rows >= 0) & (rows < height))[:, :, None] & ((columns >= 0) & (columns < width))[:, None, :]
