"""Winograd's convolution, as a rewrite of the graph.

Tiles of 6x6 inputs and the kernel are both evaluated at six points an axis. There the convolution is one
matmul for each of the 36 places, and its result is interpolated back. A 3x3 kernel then takes a quarter of
the multiplications, and a 5x5 kernel about a third. The gradients are the transposes of the same maps.

Every output of a tile gets the rounding of the tile's largest input, even one outside its window. So only a
convolution whose input is known to be bounded is rewritten. Its gradients go with it: they end in sums over
all pixels, which have the rounding of their largest term in any case.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from trainer.compiler.memory import ceiling
from trainer.compiler.ranges import Ranges
from trainer.compiler.transforms import Matrix, place_tiles, transform_tiles
from trainer.graph import Geometry, Tensor, contract

# With infinity, the points of evaluation. These lose far less to rounding than 1 and 2 would.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
_TILE = len(_POINTS) + 1
# Over a blank patch the result must be zero, not rounding noise from the rest of the tile: a ReLU after it
# would otherwise pass gradients there. This fraction of a tile's norm is the reach of that noise.
_NOISE = 1e-6


class _Maps(NamedTuple):
    """From one axis of an input tile, of the kernel and of an output tile, to the points."""

    inputs: Matrix
    kernel: Matrix
    outputs: Matrix


class Sizes(NamedTuple):
    """What a backend needs to judge whether the rewrite pays, for one row of the batch."""

    tiles: int
    places: int
    direct: int
    """The pairs of an output pixel and a kernel position, less those that fall on padding."""
    inputs: int
    outputs: int


@functools.cache
def _maps(kernel: int) -> _Maps:
    if kernel == 1:
        return _Maps(*[((1.0,),)] * 3)

    def powers(count: int) -> list[list[float]]:
        return [*([point**power for power in range(count)] for point in _POINTS), [0.0] * (count - 1) + [1.0]]

    others = [[other for other in _POINTS if other != point] for point in _POINTS]
    inputs = [[*polyfromroots(roots), 0] for roots in others] + [list(polyfromroots(_POINTS))]
    scales = [
        math.prod(point - other for other in roots) for point, roots in zip(_POINTS, others, strict=True)
    ]
    maps = inputs, np.array(powers(kernel)) / np.array([*scales, 1])[:, None], powers(_TILE + 1 - kernel)
    return _Maps(*(tuple(map(tuple, np.array(matrix, float).tolist())) for matrix in maps))


def _transposed(matrices: list[Matrix]) -> list[Matrix]:
    return [tuple(zip(*matrix, strict=True)) for matrix in matrices]


class Winograd:
    """Rewrites those convolutions, and gradients of them, that are safe and that `pays` accepts.

    Call it on every tensor, inputs first. If products are `rounded` to bfloat16, the error is about a
    hundredth of a tile's values, which is too much to tell a blank patch by.
    """

    def __init__(self, pays: Callable[[Sizes], bool], rounded: bool = False) -> None:
        self.pays = pays
        self.noise = 0 if rounded else _NOISE
        self.shared: dict[tuple[object, ...], Tensor] = {}
        self.ranges = Ranges()
        self.safe: dict[tuple[object, ...], bool] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        self.ranges.is_bounded(tensor)
        match tensor.op:
            case "convolution":
                (x, weight), y = tensor.inputs, tensor
            case "convolution_input_gradient":
                (y, weight), x = tensor.inputs, tensor
            case "convolution_weight_gradient":
                (x, y), weight = tensor.inputs, tensor
            case _:
                return tensor
        geometry: Geometry = tensor.args[0]
        kernel = weight.size(0), weight.size(1)
        if (geometry.stride, geometry.dilation, geometry.groups) != ((1, 1), (1, 1), 1) or not 1 < max(
            kernel
        ) < _TILE:
            return tensor
        # The input's gradient does not read the input, and so follows the convolutions by its weight.
        layer = weight, x.shape, geometry
        if tensor is y:
            self.safe[layer] = self.safe.get(layer, True) and self.ranges.is_bounded(x)
        if not (self.safe.get(layer) if tensor is x else self.ranges.is_bounded(x)):
            return tensor
        inputs, kernels, outputs = (list(maps) for maps in zip(*map(_maps, kernel), strict=True))
        steps = [len(matrix[0]) for matrix in outputs]
        counts = [ceiling(y.size(axis + 1), steps[axis]) for axis in range(2)]
        direct = math.prod(
            sum(
                0 <= pixel + tap - before < x.size(axis + 1)
                for pixel in range(y.size(axis + 1))
                for tap in range(kernel[axis])
            )
            for axis, (before, _) in enumerate(geometry.padding)
        )
        if not self.pays(
            Sizes(math.prod(counts), len(inputs[0]) * len(inputs[1]), direct, x.size(3), y.size(3))
        ):
            return tensor

        def tiles_of(image: Tensor, matrices: list[Matrix], before: list[int]) -> Tensor:
            for axis in (1, 0):
                size = len(matrices[axis][0])
                after = (counts[axis] - 1) * steps[axis] + size - before[axis] - image.size(axis + 1)
                image = image.pad(axis + 1, before[axis], after).window(axis + 1, size, steps[axis])
            return transform_tiles(image.permute(0, 1, 3, 2, 4, 5), matrices)

        def weights() -> Tensor:
            places = transform_tiles(weight.reshape(*kernel, -1), kernels)
            return places.reshape(*places.shape[:2], *weight.shape[2:])

        top, left = (before for before, _ in geometry.padding)
        if tensor is y:
            products = contract(
                "byxijc,ijck->byxijk", tiles_of(x, inputs, [top, left]), self._once(weights, weight)
            )
            return place_tiles(products, _transposed(outputs), steps, self.noise)[:, : y.size(1), : y.size(2)]
        upstream = self._once(lambda: tiles_of(y, outputs, [0, 0]), y, kernel)
        if tensor is x:
            products = contract("byxijk,ijck->byxijc", upstream, self._once(weights, weight))
            return place_tiles(products, _transposed(inputs), steps)[
                :, top : top + x.size(1), left : left + x.size(2)
            ]
        # The input is transformed again, which is quicker than fetching a copy over twice its size.
        products = contract("byxijc,byxijk->ijck", tiles_of(x, inputs, [top, left]), upstream)
        flat = products.reshape(*products.shape[:2], -1)
        return transform_tiles(flat, _transposed(kernels)).reshape(weight.shape)

    def _once(self, make: Callable[[], Tensor], *key: object) -> Tensor:
        if key not in self.shared:
            self.shared[key] = make()
        return self.shared[key]
