"""Mask files: finding the classes among their pixels, and reading them as class indexes."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from trainer.cores import allowed_cores
from trainer.data.mask_colours import COLOUR, TRANSPARENT, class_codes, class_name, to_rgba
from trainer.data.notes import listed
from trainer.data.preprocessing import Array, Target
from trainer.data.readers.image_files import decoding, deep_values, is_deep_grey, opened
from trainer.errors import DataError

MOST_CLASSES = 256
# So few values are a mask's, whatever shapes they make.
_FEW_VALUES = 32
# A value is solid if this fraction of its pixels have it on all four sides too. Blur is not solid.
_SOLID_FRACTION = 0.1
_FEWEST_BLURRED_VALUES = 8
# In a blurred mask, values within this many levels are one class, and most pixels are that near to one.
_NEAR = 32
_NEAR_FRACTION = 0.85
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_FILES_A_PASS = 32


@dataclass(frozen=True)
class MaskClasses:
    """`is_blurred` is for JPEG's noise or smoothed edges. `is_evident` rules out pictures."""

    names: tuple[str, ...]
    is_blurred: bool
    is_evident: bool


def read_codes(file: str) -> Array:
    """Each pixel's code, upright. A palette counts by its colours, since programs reorder its indexes."""
    with opened(file) as image:
        if isinstance(image, np.ndarray) or is_deep_grey(image):
            values = deep_values(file, image)
            if values.shape[-1] > 1 or not ((values >= 0) & (values < 1 << 16) & (values % 1 == 0)).all():
                raise DataError(f"{file} is no mask: its pixels are not whole numbers from 0 to 65,535.")
            return values[..., 0].astype(np.int32)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("1", "L") and not image.has_transparency_data:
            return np.asarray(image.convert("L"), np.int32)
        red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA"), np.int32), -1, 0)
    codes = np.where((red == green) & (red == blue), red, COLOUR + (red << 16) + (green << 8) + blue)
    return np.where(alpha < 128, TRANSPARENT, codes).astype(np.int32)


def _counts(codes: Array) -> dict[int, int]:
    values, counts = np.unique(codes, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def _census(file: str) -> tuple[dict[int, int], dict[int, int]]:
    """How many pixels have each code, and how many of those lie among their like."""
    codes = read_codes(file)
    inner = codes[1:-1, 1:-1]
    sides = codes[:-2, 1:-1], codes[2:, 1:-1], codes[1:-1, :-2], codes[1:-1, 2:]
    return _counts(codes), _counts(inner[np.logical_and.reduce([inner == side for side in sides])])


def find_classes(files: Sequence[str]) -> MaskClasses | None:
    """None if the files have too many colours to be masks."""
    pixels: Counter[int] = Counter()
    solid: Counter[int] = Counter()
    file_with: dict[frozenset[int], str] = {}
    are_lossy = all(file.lower().endswith(_JPEG_SUFFIXES) for file in files)
    with decoding(), ThreadPoolExecutor(allowed_cores()) as pool:
        for start in range(0, len(files), _FILES_A_PASS):
            some = files[start : start + _FILES_A_PASS]
            for file, (of_file, solid_of_file) in zip(some, pool.map(_census, some), strict=True):
                pixels.update(of_file)
                solid.update(solid_of_file)
                file_with.setdefault(frozenset(of_file.keys() & {1, 255}), file)
            # Photos show at once, and counting all their colours would take long.
            if len(pixels) > MOST_CLASSES**2 and _classes(pixels, solid, are_lossy) is None:
                return None
    if pixels.keys() == {0, 1, 255} and frozenset({1, 255}) not in file_with:
        raise DataError(
            f"{file_with[frozenset({1})]} marks its subject with 1, but {file_with[frozenset({255})]} with "
            "255. Save all masks alike or, if these are two classes, number them 1 and 2."
        )
    if are_lossy and 0 < max(pixels) <= _NEAR:
        raise DataError(
            f"{files[0]} and the other masks hold class numbers as JPEG, whose noise turns one class into "
            "another. Make them again as PNG."
        )
    return _classes(pixels, solid, are_lossy)


def _classes(pixels: Counter[int], solid: Counter[int], are_lossy: bool) -> MaskClasses | None:
    solids = [code for code, count in solid.most_common() if count >= _SOLID_FRACTION * pixels[code]]
    # Class numbers, with perhaps 255 for the unlabelled, may well be thin. Blur spans the levels between.
    is_spread = any(code >= 128 and code != 255 for code in pixels)
    may_be_blurred = are_lossy or (is_spread and len(pixels) - len(solids) >= _FEWEST_BLURRED_VALUES)
    if may_be_blurred and (kept := _under_blur(pixels, solids)):
        return MaskClasses(tuple(map(class_name, sorted(kept))), True, True)
    is_solid = 2 * solid.total() > pixels.total()
    if are_lossy or len(pixels) > MOST_CLASSES or (len(pixels) > _FEW_VALUES and is_spread and not is_solid):
        return None
    is_evident = len(pixels) <= _FEW_VALUES or is_solid
    return MaskClasses(tuple(map(class_name, sorted(pixels))), False, is_evident)


def _under_blur(pixels: Counter[int], solids: Sequence[int]) -> list[int]:
    """The few codes that most pixels are near to, if there are such."""
    is_grey = max(pixels) < 256
    kept: list[int] = []
    # Thin white lines are nowhere solid.
    for code in [*(end for end in (0, 255) if is_grey and end in pixels), *solids[:MOST_CLASSES]]:
        if not kept or _nearest(np.array([code]), np.array(kept))[1][0] > _NEAR:
            kept.append(code)
    if not 1 < len(kept) <= _FEW_VALUES:
        return []
    # Each further grey class would bring more of a photo's levels near to one.
    reach = _NEAR // (len(kept) - 1) if is_grey else _NEAR
    is_near = _nearest(np.array(list(pixels), np.int32), np.array(kept))[1] <= reach
    return kept if np.average(is_near, weights=list(pixels.values())) >= _NEAR_FRACTION else []


def _nearest(codes: Array, classes: Array) -> tuple[Array, Array]:
    """The index of the class nearest to each code, and how many levels away it is."""
    colours = to_rgba(codes)
    distances = np.stack([np.abs(colours - each).max(-1) for each in to_rgba(classes)])
    return distances.argmin(0), distances.min(0)


def read_mask(file: str, target: Target, size: Sequence[int]) -> Array:
    """Class indexes, resized by the nearest pixel, with -1 for the ignored label."""
    codes = read_codes(file)
    values = np.unique(codes)
    labels = [*target.classes, *filter(None, [target.ignored_label])]
    indexes, distances = _nearest(values, class_codes(labels))
    indexes[indexes == len(target.classes)] = -1
    if not target.is_blurred and distances.any():
        unknown = listed([class_name(code) for code in values[distances > 0].tolist()])
        raise DataError(
            f"{file} holds {unknown}, but the model's classes are {listed(target.classes)}. "
            "If that marks unlabelled pixels, train with it as `ignore_label`."
        )
    resized = np.asarray(Image.fromarray(codes).resize((size[1], size[0]), Image.Resampling.NEAREST))
    found: Array = indexes[np.searchsorted(values, resized)]
    return found
