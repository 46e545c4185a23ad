"""Predicting an image for an image, whatever its size."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from trainer.backends.interface import Array
from trainer.data import Notes, tiles
from trainer.data.readers.array_files import open_array
from trainer.datasets import Examples
from trainer.datasets.images import file_labels, find_images
from trainer.datasets.pairs import decode_at, file_size
from trainer.datasets.prediction import image_paths
from trainer.errors import ConfigError, DataError, InputError
from trainer.features.image import ImageFeature
from trainer.layers import Network
from trainer.model.definition import Definition, network_input
from trainer.model.inference import Inference
from trainer.tasks.images import ImageTask

Size = tuple[int, ...]

# A longer side is predicted in windows, to bound the memory.
_LONGEST_WINDOW = 1024
# Windows overlap, and this fraction of each is dropped at every inner edge, where it lacks its surroundings.
_MARGIN = 1 / 8
_STRIDES = (1, 2, 3, 4, 6, 8, 9, 12, 16, 32, 64, 128, 256)
_PROGRAMS_KEPT = 4
_VALUES_A_BAND = 1 << 22


class AnySize:
    """A model that was trained at its images' own scale predicts at that scale too.

    A network of convolutions is compiled again for each size, over the same weights. Any other sees the image
    in windows of its training size. A model of resized images resizes each, and then its output back.
    """

    def __init__(self, definition: Definition, network: Network, inference: Inference) -> None:
        self._definition, self._network, self._trained = definition, network, inference
        self._preprocessing = preprocessing = definition.preprocessing
        self._size = preprocessing.array_shape[:2]
        self._scale = preprocessing.target.shape[0] // self._size[0]
        self._inference = functools.lru_cache(_PROGRAMS_KEPT)(self._compile)

    def predict(self, data: Any, notes: Notes) -> Iterator[tuple[dict[str, Array], Array, Array]]:
        """For each image, as a batch of one: its pass-through columns, the output and the estimates."""
        for kept, size, pixels in self._read(data, notes):
            results = self._at_own_size(pixels, lambda output, estimates: [output, estimates])
            if pixels.shape[:2] != size:
                results = [_resized(each, [side * self._scale for side in size]) for each in results]
            yield kept, results[0][None], results[1][None]

    def draw(self, data: Any, task: ImageTask, notes: Notes) -> Iterator[Array]:
        """The pixels of each image's file. A photo's estimates for many classes would not fit in memory."""
        for kept, size, pixels in self._read(data, notes):
            yield self._draw(task, str(kept["file"][0]), size, pixels)

    def _draw(self, task: ImageTask, file: str, size: Size, pixels: Array) -> Array:
        is_resized = pixels.shape[:2] != size

        def keep(output: Array, estimates: Array) -> list[Array]:
            if not np.isfinite(estimates).all():
                raise DataError(f"The prediction for {file} overflows. Check it for an extreme value.")
            return [estimates if is_resized else task.pixels(estimates)]

        (result,) = self._at_own_size(pixels, keep)
        if not is_resized:
            return result
        height, width = (side * self._scale for side in size)
        step = _VALUES_A_BAND // (width * result.shape[-1]) + 1
        bands = (range(top, min(top + step, height)) for top in range(0, height, step))
        return np.concatenate([task.pixels(_resized(result, (height, width), band)) for band in bands])

    def network_at(self, size: Size) -> tuple[Definition, Network]:
        """Both for images of exactly this size, over the same weights. Raises if the layers take none."""
        if not self._takes(size):
            if not self._stride:
                trained = "{}x{}".format(*self._size)
                raise InputError(f"This network takes only images of {trained}, as one with flatten does.")
            larger = self._rounded(size)
            advice = " Take {}x{}, and pad the images.".format(*larger) if self._takes(larger) else ""
            raise InputError("This network cannot take images of {}x{}.{}".format(*size, advice))
        definition = self._at(size)
        network = definition.network()
        network.weights.update(self._network.weights)
        return definition, network

    def _read(self, data: Any, notes: Notes) -> Iterator[tuple[dict[str, Array], Size, Array]]:
        preprocessing = self._preprocessing
        if paths := image_paths(preprocessing, data):
            files = [
                file
                for path in paths
                for file in (find_images(path, notes) if path.is_dir() else [str(path)])
            ]
            # A file that is no image is named before anything is written.
            sizes = list(map(file_size, files))
            for done, (file, size) in enumerate(zip(files, sizes, strict=True), start=1):
                pixels = decode_at(file, preprocessing, size if preprocessing.is_tiled else self._size, notes)
                yield {"file": file_labels([file])}, size, pixels
                notes.progress("Predicting images", done, len(files))
            return
        array, name = open_array(data, "inputs")
        if preprocessing.is_tiled and array.ndim > 1:
            has_channels = array.ndim > 2 and array.shape[-1] == preprocessing.array_shape[-1]
            preprocessing = self._at(array.shape[-3:-1] if has_channels else array.shape[-2:]).preprocessing
        for pixels in ImageFeature(preprocessing).store(array, name, notes):
            yield {}, pixels.shape[:2], pixels

    def _at_own_size(self, pixels: Array, keep: Callable[[Array, Array], list[Array]]) -> list[Array]:
        """What `keep` makes of each window's output and estimates, put together."""
        size, scale = pixels.shape[:2], self._scale
        window = self._size
        if size != window and self._stride:
            size = self._rounded(size)
            window = self._rounded([min(side, _LONGEST_WINDOW) for side in size])
        inference = self._inference(window)
        if inference is None:
            window, inference = self._size, self._trained
        whole = tiles.padded(tiles.padded(pixels, size), window)
        windowed = self._at(window).preprocessing
        results: list[Array] = []
        for (top, skipped_rows), (left, skipped_columns) in itertools.product(
            *map(self._windows, whole.shape[:2], window)
        ):
            stored = np.ascontiguousarray(whole[None, top : top + window[0], left : left + window[1]])
            output, estimates = inference.predict(
                Examples(windowed, {"input": stored}, np.zeros(1, np.int32))
            )
            parts = keep(output[0], estimates[0])
            results = results or [
                np.empty((len(whole) * scale, whole.shape[1] * scale, part.shape[-1]), part.dtype)
                for part in parts
            ]
            for result, part in zip(results, parts, strict=True):
                kept = part[skipped_rows * scale :, skipped_columns * scale :]
                rest = result[(top + skipped_rows) * scale :, (left + skipped_columns) * scale :]
                rest[: len(kept), : kept.shape[1]] = kept
        return [result[: len(pixels) * scale, : pixels.shape[1] * scale] for result in results]

    def _windows(self, length: int, window: int) -> list[tuple[int, int]]:
        """Where each starts, and how much of its start is left to the one before."""
        margin, stride = int(window * _MARGIN), self._stride or 1
        step = max((window - 2 * margin) // stride, 1) * stride
        margin = min(margin, (window - step) // 2)
        return [(start, margin if start else 0) for start in tiles.starts(length, window, step)]

    def _rounded(self, size: Sequence[int]) -> Size:
        """Up to the next size that the poolings and strides divide as they do the training size."""
        return tuple(
            trained + math.ceil((side - trained) / self._stride) * self._stride
            for side, trained in zip(size, self._size, strict=True)
        )

    @functools.cached_property
    def _stride(self) -> int:
        """The least step from the training size to another that the network takes, or 0."""
        return next((step for step in _STRIDES if self._takes(tuple(side + step for side in self._size))), 0)

    def _at(self, size: Size) -> Definition:
        preprocessing, target = self._preprocessing, self._preprocessing.target
        target = dataclasses.replace(
            target, shape=(*(side * self._scale for side in size), *target.shape[2:])
        )
        shape = (*size, preprocessing.array_shape[-1])
        return dataclasses.replace(
            self._definition,
            preprocessing=dataclasses.replace(preprocessing, array_shape=shape, target=target),
        )

    def _takes(self, size: Size) -> bool:
        definition = self._at(size)
        network = definition.network()
        try:
            network.build(network_input(definition.preprocessing, network)[1])
        except ConfigError:
            return False
        weights = self._network.weights
        return all(
            each.variable.shape == weights[name].variable.shape for name, each in network.weights.items()
        )

    def _compile(self, size: Size) -> Inference | None:
        if size == self._size:
            return self._trained
        if not self._takes(size):
            return None
        inference = Inference(
            *self.network_at(size), self._trained.backend, precision=self._trained.precision
        )
        inference.lock = self._trained.lock
        return inference


def _resized(values: Array, size: Sequence[int], rows: range | None = None) -> Array:
    """Only `rows` of the result, if they are given."""
    rows = rows or range(size[0])
    top, bottom = (row * len(values) / size[0] for row in (rows.start, rows.stop))
    box = (0, top, values.shape[1], bottom)
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(values, -1, 0))
    return np.dstack(
        [np.asarray(each.resize((size[1], len(rows)), Image.Resampling.BILINEAR, box)) for each in planes]
    )
