"""Image files, each paired with another as its target: a mask, or a picture such as an enlargement."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainer.config import specs
from trainer.data import splits, tiles
from trainer.data.duplicates import find_duplicates
from trainer.data.mask_colours import plain_name, usual_void
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.preprocessing import BYTE_RANGE, Array, Preprocessing, Shape, Target
from trainer.data.readers.array_files import allocate
from trainer.data.readers.image_files import decoding, is_deep, opened, upright_size
from trainer.data.readers.image_pairs import pair_files
from trainer.data.readers.image_pixels import LONGEST_DEFAULT_SIDE
from trainer.data.readers.mask_files import find_classes, read_mask
from trainer.datasets import targets
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.images import are_grey, file_labels, find_images
from trainer.datasets.own_files import fractions_of, with_validation
from trainer.errors import DataError
from trainer.features.image import ImageFeature
from trainer.tasks import for_loss
from trainer.tasks.images import WHITE

# Enough of an image to tell a copy, and to see any colour.
_THUMBNAIL = (32, 32, 3)
# How far a target's proportions may be from its image's.
_STRETCH = 1.1


class Pair(NamedTuple):
    image: str
    target: str
    size: tuple[int, int]
    target_size: tuple[int, int]


@dataclass(frozen=True)
class PairSurvey:
    """`target` has no shape yet. `scale` is how many times as high and wide as its image a target is."""

    pairs: list[Pair]
    target: Target
    scale: int


def file_size(file: str) -> tuple[int, int]:
    with decoding(), opened(file) as image:
        return upright_size(image)


def decode_at(file: str, preprocessing: Preprocessing, size: Sequence[int], notes: Notes) -> Array:
    """One image as the model's input is stored, but of another size."""
    resized = dataclasses.replace(preprocessing, array_shape=(*size, preprocessing.array_shape[-1]))
    pixels: Array = ImageFeature(resized).store_files([file], notes, show_progress=False)[0]
    return pixels


def _find_pairs(folder: Path, target_folder: Path, notes: Notes) -> list[Pair]:
    files = pair_files(folder, find_images(folder, notes), target_folder, find_images(target_folder, notes))
    pairs = [Pair(one, other, file_size(one), file_size(other)) for one, other in zip(*files, strict=True)]
    for pair in pairs:
        (height, width), (target_height, target_width) = pair.size, pair.target_size
        if not 1 / _STRETCH <= height * target_width / (width * target_height) <= _STRETCH:
            raise DataError(f"{_sizes(pair)}, so one cannot lie over the other. Turn or replace one of them.")
    return pairs


def _sizes(pair: Pair) -> str:
    return "{} is {} high by {} wide, but {} is {} by {}".format(
        pair.image, *pair.size, pair.target, *pair.target_size
    )


def survey_pairs(options: specs.ImagesConfig, needs: Needs, notes: Notes) -> PairSurvey:
    """The loss tells masks from pictures. Without one, masks are those of a few colours."""
    assert options.targets is not None
    pairs = _find_pairs(Path(options.path), Path(options.targets), notes)
    scale = max(round(float(np.median([pair.target_size[0] / pair.size[0] for pair in pairs]))), 1)
    found = None if needs.target == "values" else find_classes([pair.target for pair in pairs])
    if needs.target == "values" or (needs.target == "infer" and not (found and found.is_evident)):
        if options.ignore_label not in (None, "none"):
            message = (
                "ignore_label is for masks, and these targets are pictures. For masks, use cross_entropy."
            )
            raise options.error(message, "ignore_label")
        picture = Target("values", ("image",), (), "uint8", deviations=(float(WHITE),), is_image=True)
        if needs.loss and for_loss(picture, needs.loss) != picture:
            raise needs.loss.error(
                f"Image files hold shades, and cannot take the loss {needs.loss.kind}. "
                "Use mean_squared_error, or save the numbers as arrays."
            )
        return PairSurvey(pairs, picture, scale)
    if found is None:
        raise DataError(
            f"The loss needs masks, but the images of {options.targets} have too many shades to be classes. "
            "To predict them as pictures, use mean_squared_error."
        )
    ignored = _ignored_label(options, found.names, needs, notes)
    classes = tuple(name for name in found.names if name != ignored)
    if set(classes) <= set(numbers := tuple(map(str, range(needs.class_count)))):
        classes = numbers
    if found.is_blurred:
        notes.add(
            f"The masks have blurred edges, so each pixel is taken for the nearest of {listed(classes)}."
        )
    target = targets.class_target(options.targets, "mask", classes, needs)
    dtype = target.dtype if target.holds_indexes else "uint8"
    if ignored and not target.holds_indexes:
        raise options.error(
            f"Only a loss over classes can leave out the pixels of {ignored}. Use cross_entropy, with no "
            "sigmoid at the end.",
            "targets",
        )
    mask = dataclasses.replace(target, dtype=dtype, is_image=True, is_blurred=found.is_blurred)
    return PairSurvey(pairs, dataclasses.replace(mask, ignored_label=ignored), 1)


def _ignored_label(options: specs.ImagesConfig, found: Sequence[str], needs: Needs, notes: Notes) -> str:
    if needs.resumed:
        return needs.resumed.target.ignored_label
    if options.ignore_label is None:
        if label := usual_void(found):
            notes.add(
                f"Pixels of {label} are taken for unlabelled, and are neither learned nor scored. If they "
                "are a class, set `ignore_label: none`."
            )
        return label
    if options.ignore_label == "none":
        return ""
    if (label := plain_name(options.ignore_label)) not in found:
        notes.warn(f"No mask of {options.targets} holds the ignore_label {label}, only {listed(found)}.")
    return label


def _pictures(shape: Shape, target: Target) -> Preprocessing:
    return Preprocessing("images", target, array_shape=shape, array_dtype="uint8", pixel_range=BYTE_RANGE)


def load_pairs(
    options: specs.ImagesConfig, split: specs.SplitConfig, seed: int, needs: Needs, notes: Notes
) -> Dataset:
    survey = survey_pairs(options, needs, notes)
    pairs, small = survey.pairs, ImageFeature(_pictures(_THUMBNAIL, survey.target))
    thumbnails = small.store_files([pair.image for pair in pairs], Notes())
    copies = find_duplicates(split, [thumbnails], None, notes)
    parts = splits.split_randomly(len(pairs), fractions_of(options, split), seed, None, copies)
    train = splits.rows_of(parts, splits.TRAIN)
    preprocessing = _fit(options, survey, [pairs[row] for row in train], needs, are_grey(thumbnails, train))
    whole, sources = _examples(preprocessing, pairs, notes)

    def own(folder: str | None, target_folder: str | None) -> Examples | None:
        if folder is None or target_folder is None:
            return None
        return read_labelled_pairs(preprocessing, Path(folder), Path(target_folder), notes)

    test = own(options.test_path, options.test_targets)
    groups = sources if copies is None else copies[sources]
    dataset = divide(preprocessing, whole.arrays, parts[sources], test, groups, None, **whole.origins)
    return with_validation(dataset, own(options.validation_path, options.validation_targets))


def _fit(
    options: specs.ImagesConfig, survey: PairSurvey, train: Sequence[Pair], needs: Needs, is_grey: bool
) -> Preprocessing:
    target, sizes = survey.target, {pair.size for pair in survey.pairs}
    unfitted = Preprocessing("images", target, aligns_targets=True)
    fitted = ImageFeature.fit_files(unfitted, [pair.image for pair in train], options, needs)
    height, width, channels = fitted.array_shape
    # Resizing would change the very blur or noise that a picture's network is to undo.
    is_tiled = options.fit == "tile" or (
        options.fit == "auto" and (not target.classes or sizes == {(height, width)})
    )
    if is_tiled and not options.size:
        height, width = (min(*sides, LONGEST_DEFAULT_SIDE) for sides in zip(*sizes, strict=True))
    shape: Shape = (height * survey.scale, width * survey.scale)
    if not target.classes:
        small = ImageFeature(_pictures(_THUMBNAIL, target)).store_files(
            [pair.target for pair in train], Notes()
        )
        shape += (1 if are_grey(small, np.arange(len(small))) else 3,)
    elif not target.holds_indexes:
        shape += (1,)
    return dataclasses.replace(
        fitted,
        target=dataclasses.replace(target, shape=shape),
        array_shape=(height, width, options.channels or (1 if is_grey else channels)),
        is_tiled=is_tiled,
    )


def _read_target(pair: Pair, preprocessing: Preprocessing, size: Sequence[int], notes: Notes) -> Array:
    """The target of an image that is read at `size`."""
    target = preprocessing.target
    if target.classes:
        with decoding():
            indexes = read_mask(pair.target, target, size)
        return indexes if target.holds_indexes else indexes[..., None] * WHITE
    with decoding(), opened(pair.target) as image:
        if is_deep(image):
            raise DataError(
                f"{pair.target} has more than 8 bits a channel, which a target picture would lose. "
                "Save both sides as .npy files, and train on those with `data: arrays`."
            )
    scale, pictures = target.shape[0] // preprocessing.array_shape[0], _pictures(target.shape, target)
    wanted = [side * scale for side in size]
    if not preprocessing.is_tiled:
        return decode_at(pair.target, pictures, wanted, notes)
    # Shrinking an odd side drops what is left over.
    if any(not 0 <= side - least < scale for side, least in zip(pair.target_size, wanted, strict=True)):
        raise DataError(
            f"{_sizes(pair)}, and not {wanted[0]} by {wanted[1]}. Replace it, or train with `fit: resize`."
        )
    return decode_at(pair.target, pictures, pair.target_size, notes)[: wanted[0], : wanted[1]]


def _examples(preprocessing: Preprocessing, pairs: Sequence[Pair], notes: Notes) -> tuple[Examples, Array]:
    """An example for each tile, where a resized image is one tile; and the pair that each comes from."""
    shape, target = preprocessing.array_shape, preprocessing.target
    sizes = [pair.size if preprocessing.is_tiled else shape[:2] for pair in pairs]
    corners = [tiles.corners(size, shape) for size in sizes]
    sources = np.repeat(np.arange(len(pairs)), list(map(len, corners)))
    arrays = {
        "input": allocate((len(sources), *shape), preprocessing.array_dtype),
        "targets": allocate((len(sources), *target.shape), target.dtype),
    }
    row = 0
    for done, (pair, size, places) in enumerate(zip(pairs, sizes, corners, strict=True), start=1):
        sides = (
            decode_at(pair.image, preprocessing, size, notes),
            _read_target(pair, preprocessing, size, notes),
        )
        for array, pixels in zip(arrays.values(), sides, strict=True):
            height, width = array.shape[1:3]
            scale, whole = height // shape[0], tiles.padded(pixels, (height, width))
            for index, (top, left) in enumerate(places):
                array[row + index] = whole[top * scale :, left * scale :][:height, :width]
        row += len(places)
        notes.progress("Decoding images", done, len(pairs))
    origins = {"file": file_labels([pair.image for pair in pairs])[sources]}
    if len(sources) > len(pairs):
        origins["top"], origins["left"] = np.array(list(itertools.chain(*corners))).T
    rows = np.arange(len(sources), dtype=np.int32)
    return Examples(preprocessing, arrays, rows, origins, origins, sources), sources


def read_labelled_pairs(
    preprocessing: Preprocessing, folder: Path, target_folder: Path, notes: Notes
) -> Examples:
    return _examples(preprocessing, _find_pairs(folder, target_folder, notes), notes)[0]
