"""An image for each example: bytes, or floats where its files have more than 8 bits."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.array_checks import check_finite, example_shape, refuse
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import BYTE_RANGE, Array, Preprocessing
from trainer.errors import DataError
from trainer.features.array import ArrayFeature
from trainer.features.feature import Parameter
from trainer.graph import Tensor
from trainer.layers.encodings import FARTHEST, NARROWEST, signed_log


class ImageFeature(ArrayFeature):
    """The network sees black as 0 and white as 1. The decoders are imported only for files."""

    noun = "images"
    trained_on = "images of more than 8 bits"

    @property
    def is_picture(self) -> bool:
        """Whether it is grey or RGB, so that a file can hold it and a page can show it."""
        return self.shape[2:] in ((1,), (3,))

    @classmethod
    def fit(
        cls, unfitted: Preprocessing, inputs: Array, name: str, options: specs.ArraysConfig, needs: Needs
    ) -> Preprocessing:
        return dataclasses.replace(
            unfitted, array_shape=example_shape(inputs), array_dtype="uint8", pixel_range=BYTE_RANGE
        )

    @classmethod
    def fit_files(
        cls, unfitted: Preprocessing, files: Sequence[str], options: specs.ImagesConfig, needs: Needs
    ) -> Preprocessing:
        """With the size and depth that the training files call for."""
        from trainer.data.readers.image_pixels import fit_depth, usual_size

        asked = options.size
        if (reader := needs.pretrained.get(cls.array)) and not options.targets:
            wanted = wanted_image(reader)
            asked, unfitted = (
                wanted.size,
                dataclasses.replace(unfitted, crop=wanted.crop or 0, filter=wanted.filter),
            )
        size = (asked * 2)[:2] if asked else usual_size(files)
        dtype, pixel_range, are_grey = fit_depth(files)
        if needs.resumed and needs.resumed.kind == "images":
            dtype, pixel_range = needs.resumed.array_dtype, needs.resumed.pixel_range
        shape = (*size, options.channels or (1 if are_grey else 3))
        return dataclasses.replace(unfitted, array_shape=shape, array_dtype=dtype, pixel_range=pixel_range)

    def store_files(self, files: Sequence[str], notes: Notes, show_progress: bool = True) -> Array:
        from trainer.data.readers.image_pixels import decode_images

        return decode_images(files, self.preprocessing, notes, show_progress)

    def check_type(self, array: Array, name: str) -> None:
        if self.dtype == "uint8" and array.dtype.kind in "fb":
            raise DataError(
                f"The model takes uint8 images, which it divides by 255 itself. {name} holds {array.dtype}."
            )
        super().check_type(array, name)

    def check_values(self, rows: Array, name: str, first: int, notes: Notes) -> None:
        check_finite(name, rows, first)
        if self.dtype == "uint8" and rows.dtype != np.uint8:
            refuse(name, rows, first, (rows < 0) | (rows > 255), "is not a pixel from 0 to 255.")

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        preprocessing = group[0].preprocessing
        if preprocessing.has_deep_pixels:
            return [_deep_pixels(stored, *preprocessing.pixel_range)]
        return [stored.cast("float") * (1 / 255)]

    def pictures(self, stored: Array) -> Array:
        """Stored images as bytes, for the report."""
        black, white = self.preprocessing.pixel_range if self.preprocessing.has_deep_pixels else (0, 255)
        levels: Array = (stored.clip(black, white) - black) * (255 / (white - black))
        return levels.round().astype(np.uint8)

    @property
    def meaning(self) -> str:
        if self.preprocessing.has_deep_pixels:
            return "pixels from about {:g} to {:g}, channels last".format(*self.preprocessing.pixel_range)
        return "pixels from 0 to 255, channels last"

    @property
    def plausible_range(self) -> tuple[float, ...]:
        return self.preprocessing.pixel_range if self.preprocessing.has_deep_pixels else (0, 256)

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        (image,) = features
        if not image.is_picture:
            return []
        (height, width, channels), preprocessing = image.shape, image.preprocessing
        fitting = "cut it into tiles of"
        if not preprocessing.is_tiled:
            part = (
                f"its centre ({preprocessing.crop:.1%} of the shorter side)" if preprocessing.crop else "it"
            )
            fitting = (
                f"resize {part} {'bicubically' if preprocessing.filter == 'bicubic' else 'bilinearly'} to"
            )
        steps = [
            f"Turn each image upright, lay it on white, convert it to {'grey' if channels == 1 else 'RGB'}, "
            f"and {fitting} {height} high by {width} wide."
        ]
        if preprocessing.has_deep_pixels or preprocessing.pixel_range not in ((), BYTE_RANGE):
            steps.append(_depth_step(preprocessing))
        return steps


def wanted_image(reader: specs.PretrainedConfig) -> specs.ResizeConfig:
    """How files are decoded for the pretrained layer that reads them."""
    if not (reader.body and reader.body.image):
        raise reader.error(f"{reader.model} does not read images.", "model")
    return reader.body.image.replace(size=reader.size)


def _deep_pixels(x: Tensor, black: float, white: float) -> Tensor:
    """From 0 to 1 within the range. Beyond it they grow as a logarithm, so a hot pixel drowns no others."""
    scaled = graph.clip((x - black) * (1 / max(white - black, NARROWEST)), -FARTHEST, FARTHEST)
    within = graph.clip(scaled, 0, 1)
    return within + signed_log(scaled - within)


def _depth_step(preprocessing: Preprocessing) -> str:
    black, white = preprocessing.pixel_range
    if preprocessing.has_deep_pixels:
        return (
            f"Pass pixels as the file holds them, and {black:g} for one with no finite value. "
            f"Spread those of an 8-bit file over {black:g} to {white:g}."
        )
    return f"Bring a file of more than 8 bits to 8, with {black:g} as black and {white:g} as white."
