"""Cutting an image into pieces of one size."""

import math
from collections.abc import Sequence

import numpy as np

from trainer.data.preprocessing import Array


def starts(length: int, tile: int, step: int = 0) -> list[int]:
    """Where tiles start along a side. The last ends at the edge, and so may overlap the one before."""
    last = max(length - tile, 0)
    return [min(index * (step or tile), last) for index in range(math.ceil(last / (step or tile)) + 1)]


def corners(size: Sequence[int], tile: Sequence[int]) -> list[tuple[int, int]]:
    return [(top, left) for top in starts(size[0], tile[0]) for left in starts(size[1], tile[1])]


def padded(pixels: Array, size: Sequence[int]) -> Array:
    """Mirrored at the bottom and the right, until it is at least that high and wide."""
    widths = [(0, max(wanted - side, 0)) for wanted, side in zip(size[:2], pixels.shape, strict=False)]
    return np.pad(pixels, widths + [(0, 0)] * (pixels.ndim - 2), "symmetric")
