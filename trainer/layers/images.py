"""Layers that bring an image to what a pretrained model takes: a size, a scale, and a sequence of patches."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.cropping import centre_crop
from trainer.data.preprocessing import Array
from trainer.errors import Fault
from trainer.graph import BATCH, Tensor
from trainer.layers.encodings import floats
from trainer.layers.initializers import ones, unit_rows
from trainer.layers.scope import Scope

# The free parameter of Keys' cubic kernel, on which the two libraries differ.
_PILLOW_CUBIC, _PYTORCH_CUBIC = -0.5, -0.75


def resize(config: specs.ResizeConfig, x: Tensor, scope: Scope) -> Tensor:
    _require_image(x, scope)
    old, new = (x.size(1), x.size(2)), (config.size[0], config.size[-1])
    if old == new:
        return x
    scaled, corner = centre_crop(old, new, config.crop or 0)
    rows, columns = (
        _antialiased(old[axis], scaled[axis], corner[axis] + np.arange(new[axis]), config.filter)
        for axis in (0, 1)
    )
    x = graph.contract("bhwc,hy->bywc", x, graph.constant(rows))
    return graph.contract("bywc,wx->byxc", x, graph.constant(columns))


def normalize(config: specs.NormalizeConfig, x: Tensor, scope: Scope) -> Tensor:
    channels = max(len(config.mean), len(config.std))
    if channels > 1 and x.size(-1) not in (1, channels):
        raise scope.needs(f"1 or {channels} channels in the last axis")
    return (x - floats(config.mean)) * floats([1 / each for each in config.std])


def check_normalize(config: specs.NormalizeConfig) -> Iterator[Fault]:
    if len({len(config.mean), len(config.std)} - {1}) > 1:
        yield config.fault("mean and std must each have one number, or one for each channel.", "std")


def layer_scale(config: specs.LayerScaleConfig, x: Tensor, scope: Scope) -> Tensor:
    return x * scope.parameter("scale", (x.size(-1),), ones)


def patch_sequence(config: specs.PatchSequenceConfig, x: Tensor, scope: Scope) -> Tensor:
    _require_image(x, scope)
    height, width, channels = x.size(1), x.size(2), x.size(3)
    grid: Sequence[int] = (config.grid[0], config.grid[-1]) if config.grid else (height, width)
    positions = scope.parameter("positions", (*grid, channels), unit_rows)
    if grid != (height, width):
        positions = graph.contract("hwc,hy->ywc", positions, graph.constant(_interpolating(grid[0], height)))
        positions = graph.contract("ywc,wx->yxc", positions, graph.constant(_interpolating(grid[1], width)))
    token = scope.parameter("class_token", (channels,), unit_rows).reshape(1, 1, channels)
    return graph.concat(
        [token.broadcast((BATCH, 1, channels)), (x + positions).reshape(BATCH, -1, channels)], 1
    )


def _require_image(x: Tensor, scope: Scope) -> None:
    if x.ndim != 4:
        raise scope.needs("an image of (height, width, channels)")
    if scope.lengths is not None:
        raise scope.cannot_mask("mixes the steps of padded sequences")


def _cubic(distance: Array, a: float) -> Array:
    d = np.abs(distance)
    return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))


def _antialiased(old: int, new: int, kept: Array, filter: str) -> Array:
    """The weight of each old pixel in each kept new one, as Pillow has it: shrinking widens the filter."""
    scale = old / new
    distance = (np.arange(old)[:, None] + 0.5 - (kept + 0.5) * scale) / max(scale, 1)
    weights = _cubic(distance, _PILLOW_CUBIC) if filter == "bicubic" else np.maximum(1 - np.abs(distance), 0)
    normalized: Array = weights / weights.sum(0)
    return normalized


def _interpolating(old: int, new: int) -> Array:
    """The same for PyTorch's bicubic `interpolate`, which has four taps and repeats the edges."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)[:, None]
    weights = np.zeros((old, new))
    np.add.at(weights, (taps.clip(0, old - 1), np.arange(new)), _cubic(taps - centres, _PYTORCH_CUBIC))
    return weights
