"""Image files: a folder a class, decoded once and kept as bytes, or as floats if they are deeper."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from trainer.config import Spec
from trainer.cores import allowed_cores
from trainer.data import splits
from trainer.data.duplicates import find_duplicates
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import match_labels
from trainer.data.preprocessing import BYTE_RANGE, Array, Preprocessing, Target
from trainer.data.readers import image_depth
from trainer.data.readers.array_files import STRETCH_BYTES, allocate
from trainer.data.readers.image_depth import Range
from trainer.data.readers.image_files import (
    SUFFIXES,
    decoding,
    deep_values,
    is_deep,
    is_deep_grey,
    opened,
    upright_size,
)
from trainer.data.readers.image_folders import Folder, are_split_names, find_splits
from trainer.data.readers.sources import unreadable
from trainer.datasets import targets
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.tables import shares_of
from trainer.errors import DataError
from trainer.tasks import task_of

LONGEST_DEFAULT_SIDE = 128
_SAMPLED_IMAGES = 256
_SAMPLED_PIXELS = 4096
_IMAGES_A_TASK = 64


def find_images(folder: Path, notes: Notes) -> list[str]:
    """The image files anywhere under a folder, by name, leaving out all that is hidden."""

    def fail(error: OSError) -> None:
        raise unreadable(Path(error.filename), error)

    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(filter(_is_visible, folders))
        names = [] if real in visited else sorted(filter(_is_visible, names))
        visited.add(real)
        images = [name for name in names if os.path.splitext(name)[1].lower() in SUFFIXES]
        notes.count("Files that are not images, ignored", len(names) - len(images))
        files += [os.path.join(parent, name) for name in images]
    if not files:
        raise DataError(f"{folder} holds no images.")
    return files


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX", "@eaDir"))


def _files_and_labels(folder: Path, notes: Notes) -> tuple[list[str], list[str]]:
    """Each image in a class folder, and that folder's name."""
    files = find_images(folder, notes)
    start = len(os.path.join(folder, ""))
    pairs = [(file, file[start:].partition(os.sep)[0]) for file in files if os.sep in file[start:]]
    if not pairs:
        raise DataError(f"{folder} must hold one folder a class, but its images lie directly in it.")
    notes.count(f"Images of {folder} in no class folder, left out", len(files) - len(pairs))
    return [file for file, _ in pairs], [_as_text(label) for _, label in pairs]


def _as_text(name: str) -> str:
    """A file's name, with any bytes that are not UTF-8 written as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _file_labels(files: Sequence[str]) -> Array:
    return np.array(list(map(_as_text, files)), object)


def _decode(file: str, preprocessing: Preprocessing) -> tuple[Array, bool]:
    """Upright, opaque, in the model's depth and size; and whether its values suit the model's range."""
    (height, width, channels), pixel_range = preprocessing.array_shape, preprocessing.pixel_range
    with opened(file, pillow_only=not pixel_range) as source:
        suits = True
        if isinstance(source, np.ndarray) or (pixel_range and is_deep(source)):
            values = deep_values(file, source)
            if preprocessing.has_deep_pixels:
                pixels = image_depth.resized(values, preprocessing.array_shape, pixel_range)
                return pixels, image_depth.suits(pixels, pixel_range)
            suits = image_depth.suits(values[..., :3], pixel_range)
            own_range = pixel_range if suits else image_depth.fit_range(values[..., :3], "uint8")
            image = image_depth.to_bytes(values, own_range)
        elif is_deep_grey(source):
            # A model that stores no range was trained on the full scale of each file's type.
            image = image_depth.to_bytes(deep_values(file, source), (0, 1 if source.mode == "F" else 65535))
        else:
            image = source
            # JPEG decodes faster at a fraction of its size.
            image.draft(None, (2 * max(height, width),) * 2)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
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


def _fit_depth(files: Sequence[str]) -> tuple[str, Range, bool]:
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


def _usual_size(files: Sequence[str]) -> tuple[int, int]:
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


def survey_images(options: Spec, notes: Notes) -> tuple[Counter[str], tuple[int, int]]:
    """The number of images in each class, and the size that they would be given."""
    files, labels = _files_and_labels(Path(options.path), notes)
    return Counter(labels), (options.size * 2)[:2] if options.size else _usual_size(files)


def _are_grey(pixels: Array, rows: Array) -> bool:
    step = STRETCH_BYTES // pixels[0].size + 1
    batches = (pixels[rows[start : start + step]] for start in range(0, len(rows), step))
    return all(
        np.array_equal(batch[..., 0], batch[..., 1]) and np.array_equal(batch[..., 0], batch[..., 2])
        for batch in batches
    )


def _store_labels(target: Target, labels: Sequence[str], folder: Path) -> Array:
    distinct = list(dict.fromkeys(labels))
    indexes = dict(zip(distinct, match_labels(distinct, target.classes).tolist(), strict=True))
    if unknown := [label for label, index in indexes.items() if index < 0]:
        raise DataError(f"{folder} has classes that the model does not know: {listed(unknown, 20)}.")
    return np.array([indexes[label] for label in labels], target.dtype).reshape(len(labels), *target.shape)


def _refuse_splits(options: Spec, root: Folder) -> None:
    if (found := find_splits(root)) and found.is_named:
        raise options.error(
            f"{root.path} holds splits, not classes. Give {found.train.path} as `path`.", "path"
        )
    if are_split_names(root.children):
        message = f"{root.path} holds splits, not classes. `path` must be a folder with one folder a class."
        raise options.error(message, "path")


def load_images(options: Spec, split: Spec, seed: int, needs: Needs, notes: Notes) -> Dataset:
    if needs.target == "values":
        raise options.error(
            "Folders of images are classes, and need a class loss such as cross_entropy.", "path"
        )
    folder = Path(options.path)
    files, labels = _files_and_labels(folder, notes)
    classes = targets.sort_labels(list(set(labels)))
    if not needs.resumed:
        _refuse_splits(options, Folder.holding(folder, files))
    target = targets.class_target(str(folder), targets.LABEL, classes, needs)
    stored = _store_labels(target, labels, folder)
    shares = shares_of(split, options.test_path is not None)
    strata = task_of(target).strata(stored) if split.stratify else None
    parts = splits.split_randomly(len(files), shares, seed, strata)
    preprocessing = _fit(options, target, files, parts, needs)
    pixels = decode_images(files, preprocessing, notes)
    # Copies show only once decoded, and the size to decode to follows from the split.
    if (copies := find_duplicates(split, [pixels], None, notes)) is not None:
        parts = splits.split_randomly(len(files), shares, seed, strata, copies)
        if (refitted := _fit(options, target, files, parts, needs)) != preprocessing:
            preprocessing, pixels = refitted, decode_images(files, refitted, notes)
    (*size, channels), dtype = preprocessing.array_shape, preprocessing.array_dtype
    if options.channels is None and channels == 3 and _are_grey(pixels, splits.rows_of(parts, splits.TRAIN)):
        # Held-out images may have colour, and must become grey as they would in prediction.
        preprocessing = dataclasses.replace(preprocessing, array_shape=(*size, 1))
        grey = allocate((len(files), *size, 1), dtype)
        grey[...] = pixels[..., :1]
        for row in np.flatnonzero(parts != splits.TRAIN).tolist():
            colour = pixels[row]
            grey[row, ..., 0] = (
                Image.fromarray(colour).convert("L") if dtype == "uint8" else image_depth.to_grey(colour)
            )
        pixels = grey
    test = (
        None
        if options.test_path is None
        else read_labelled_images(preprocessing, Path(options.test_path), notes)
    )
    return divide(
        preprocessing, {"input": pixels, "targets": stored}, parts, test, copies, file=_file_labels(files)
    )


def _fit(options: Spec, target: Target, files: Sequence[str], parts: Array, needs: Needs) -> Preprocessing:
    """The size and depth that the training images call for."""
    train_files = [files[row] for row in splits.rows_of(parts, splits.TRAIN).tolist()]
    size = (options.size * 2)[:2] if options.size else _usual_size(train_files)
    dtype, pixel_range, are_grey = _fit_depth(train_files)
    if needs.resumed and needs.resumed.kind == "images":
        dtype, pixel_range = needs.resumed.array_dtype, needs.resumed.pixel_range
    shape = (*size, options.channels or (1 if are_grey else 3))
    return Preprocessing("images", target, array_shape=shape, array_dtype=dtype, pixel_range=pixel_range)


def _examples(
    preprocessing: Preprocessing,
    files: Sequence[str],
    notes: Notes,
    show_progress: bool = True,
    **arrays: Array,
) -> Examples:
    arrays = {"input": decode_images(files, preprocessing, notes, show_progress), **arrays}
    labels = {"file": _file_labels(files)}
    return Examples(preprocessing, arrays, np.arange(len(files), dtype=np.int32), labels, origins=labels)


def read_labelled_images(preprocessing: Preprocessing, folder: Path, notes: Notes) -> Examples:
    files, labels = _files_and_labels(folder, notes)
    return _examples(preprocessing, files, notes, targets=_store_labels(preprocessing.target, labels, folder))


def read_image_batches(
    preprocessing: Preprocessing, paths: Sequence[Path], notes: Notes
) -> Iterator[Examples]:
    """Image files, and all those under folders."""
    files = [file for path in paths for file in (find_images(path, notes) if path.is_dir() else [str(path)])]
    image_bytes = int(np.prod(preprocessing.array_shape)) * np.dtype(preprocessing.array_dtype).itemsize
    step = min(4096, STRETCH_BYTES // image_bytes + 1)
    for start in range(0, len(files), step):
        yield _examples(preprocessing, files[start : start + step], notes, show_progress=False)
        notes.progress("Decoding images", min(start + step, len(files)), len(files))
