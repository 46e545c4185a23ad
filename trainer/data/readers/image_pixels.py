"""Image files to pixels of one size and depth, and the size and depth that some files call for."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageOps

from trainer.cores import allowed_cores
from trainer.data.notes import Notes
from trainer.data.preprocessing import BYTE_RANGE, Array, Preprocessing
from trainer.data.readers import image_depth
from trainer.data.readers.array_files import allocate
from trainer.data.readers.image_depth import Range
from trainer.data.readers.image_files import (
    decoding,
    deep_values,
    is_deep,
    is_deep_grey,
    opened,
    upright_size,
)
from trainer.data.readers.image_resizing import draft_side, resized

LONGEST_DEFAULT_SIDE = 128
_SAMPLED_IMAGES = 256
_SAMPLED_PIXELS = 4096
_IMAGES_A_TASK = 64


def _decode(file: str, preprocessing: Preprocessing) -> tuple[Array, bool]:
    """Upright, opaque, in the model's depth and size; and whether its values suit the model's range."""
    (height, width, channels), pixel_range = preprocessing.array_shape, preprocessing.pixel_range
    with opened(file, pillow_only=not pixel_range) as source:
        suits = True
        if isinstance(source, np.ndarray) or (pixel_range and is_deep(source)):
            values = deep_values(file, source)
            if preprocessing.has_deep_pixels:
                pixels = image_depth.resized(values, preprocessing)
                return pixels, image_depth.suits(pixels, pixel_range)
            suits = image_depth.suits(values[..., :3], pixel_range)
            own_range = pixel_range if suits else image_depth.fit_range(values[..., :3], "uint8")
            image = image_depth.to_bytes(values, own_range)
        elif is_deep_grey(source):
            # A model that stores no range was trained on the full scale of each file's type.
            image = image_depth.to_bytes(deep_values(file, source), (0, 1 if source.mode == "F" else 65535))
        else:
            image = source
            image.draft(None, (draft_side(preprocessing),) * 2)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
        image = resized(image, preprocessing)
    if channels == 1 and image.mode != "L":
        image = image.convert("L")
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)
    if preprocessing.has_deep_pixels:
        black, white = pixel_range
        return black + pixels * ((white - black) / 255), False
    return pixels, suits


def decode_images(
    files: Sequence[str], preprocessing: Preprocessing, notes: Notes, show_progress: bool = True
) -> Array:
    pixels = allocate((len(files), *preprocessing.array_shape), preprocessing.array_dtype)
    suited = np.ones(len(files), bool)

    def decode_from(start: int) -> int:
        stop = min(start + _IMAGES_A_TASK, len(files))
        for index in range(start, stop):
            pixels[index], suited[index] = _decode(files[index], preprocessing)
        return stop

    with decoding():
        pool = ThreadPoolExecutor(allowed_cores())
        try:
            for done in pool.map(decode_from, range(0, len(files), _IMAGES_A_TASK)):
                if show_progress:
                    notes.progress("Decoding images", done, len(files))
        finally:
            pool.shutdown(cancel_futures=True)
    if not suited.all():
        black, white = preprocessing.pixel_range
        what = f"Images whose depth or range is not that of the training images ({black:g} to {white:g})"
        notes.count(what, np.count_nonzero(~suited))
    return pixels


def _sample(files: Sequence[str]) -> Sequence[str]:
    return files[:: len(files) // _SAMPLED_IMAGES + 1]


def fit_depth(files: Sequence[str]) -> tuple[str, Range, bool]:
    """The type that suits most of the images, the range of the deep ones, and whether all are deep grey."""

    def some_pixels(file: str) -> Array | None:
        with opened(file) as image:
            if not is_deep(image):
                return None
            values = deep_values(file, image)[..., :3]
        pixels = values.reshape(-1, values.shape[-1])
        if len(pixels) <= _SAMPLED_PIXELS:
            return pixels
        return pixels[np.random.default_rng(0).integers(len(pixels), size=_SAMPLED_PIXELS)]

    files = _sample(files)
    with decoding(), ThreadPoolExecutor(allowed_cores()) as pool:
        deep = [pixels for pixels in pool.map(some_pixels, files) if pixels is not None]
    if not deep:
        return "uint8", BYTE_RANGE, False
    dtype = "float32" if 2 * len(deep) > len(files) else "uint8"
    are_grey = len(deep) == len(files) and all(pixels.shape[-1] == 1 for pixels in deep)
    return dtype, image_depth.fit_range(np.concatenate(deep, axis=None), dtype), are_grey


def usual_size(files: Sequence[str]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    with decoding():
        for file in _sample(files):
            with opened(file) as image:
                sizes[upright_size(image)] += 1
    (height, width), count = sizes.most_common(1)[0]
    if 2 * count <= sizes.total():
        height, width = (int(side) for side in np.median(list(sizes.elements()), axis=0))
    shrink = min(1, LONGEST_DEFAULT_SIDE / max(height, width))
    return max(1, round(height * shrink)), max(1, round(width * shrink))
