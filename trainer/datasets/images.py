"""Image files: a folder a class, decoded once and kept as bytes, or as floats if they are deeper."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from trainer.config import specs
from trainer.data import splits
from trainer.data.duplicates import find_duplicates
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import match_labels
from trainer.data.preprocessing import Array, Preprocessing, Target
from trainer.data.readers import image_depth
from trainer.data.readers.array_files import STRETCH_BYTES, allocate
from trainer.data.readers.image_files import (
    SUFFIXES,
)
from trainer.data.readers.image_folders import Folder, are_split_names, find_splits
from trainer.data.readers.image_pixels import fit_depth, usual_size
from trainer.data.readers.sources import unreadable
from trainer.datasets import targets
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.own_files import fractions_of, with_validation
from trainer.errors import DataError
from trainer.features.image import ImageFeature
from trainer.tasks import task_of
from trainer.tasks.classification import sort_labels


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


def file_labels(files: Sequence[str]) -> Array:
    return np.array(list(map(_as_text, files)), object)


def survey_images(
    options: specs.ImagesConfig, notes: Notes
) -> tuple[list[str], Counter[str], tuple[int, int]]:
    """The images, their number in each class, and the size that they would be given."""
    files, labels = _files_and_labels(Path(options.path), notes)
    return files, Counter(labels), (options.size[0], options.size[-1]) if options.size else usual_size(files)


def sample_pixels(files: Sequence[str], count: int) -> Array:
    """Up to `count` of the images as RGB bytes, at their usual size."""
    files = files[:: len(files) // count + 1]
    dtype, pixel_range, _ = fit_depth(files)
    shape, no_target = (*usual_size(files), 3), Target("values", (), ())
    feature = ImageFeature(
        Preprocessing("images", no_target, array_shape=shape, array_dtype=dtype, pixel_range=pixel_range)
    )
    return feature.pictures(feature.store_files(files, Notes(), show_progress=False))


def are_grey(pixels: Array, rows: Array) -> bool:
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


def _refuse_splits(options: specs.ImagesConfig, root: Folder) -> None:
    if (found := find_splits(root)) and found.is_named:
        raise options.error(
            f"{root.path} holds splits, not classes. Give {found.train.path} as `path`.", "path"
        )
    if are_split_names(root.children):
        message = f"{root.path} holds splits, not classes. `path` must be a folder with one folder a class."
        raise options.error(message, "path")


def load_images(
    options: specs.ImagesConfig, split: specs.SplitConfig, seed: int, needs: Needs, notes: Notes
) -> Dataset:
    if needs.target == "values":
        raise options.error(
            "Folders of images are classes, and need a class loss such as cross_entropy.", "path"
        )
    folder = Path(options.path)
    files, labels = _files_and_labels(folder, notes)
    classes = sort_labels(list(set(labels)))
    if not needs.resumed:
        _refuse_splits(options, Folder.holding(folder, files))
    target = targets.class_target(str(folder), targets.LABEL, classes, needs)
    stored = _store_labels(target, labels, folder)
    fractions = fractions_of(options, split)
    strata = task_of(target).strata(stored) if split.stratify else None
    parts = splits.split_randomly(len(files), fractions, seed, strata)
    preprocessing = _fit(options, target, files, parts, needs)
    pixels = ImageFeature(preprocessing).store_files(files, notes)
    # Copies show only once decoded, and the size to decode to follows from the split.
    if (copies := find_duplicates(split, [pixels], None, notes)) is not None:
        parts = splits.split_randomly(len(files), fractions, seed, strata, copies)
        if (refitted := _fit(options, target, files, parts, needs)) != preprocessing:
            preprocessing, pixels = refitted, ImageFeature(refitted).store_files(files, notes)
    (*size, channels), dtype = preprocessing.array_shape, preprocessing.array_dtype
    if options.channels is None and channels == 3 and are_grey(pixels, splits.rows_of(parts, splits.TRAIN)):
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
    validation, test = (
        None if path is None else read_labelled_images(preprocessing, Path(path), notes)
        for path in (options.validation_path, options.test_path)
    )
    dataset = divide(
        preprocessing, {"input": pixels, "targets": stored}, parts, test, copies, file=file_labels(files)
    )
    return with_validation(dataset, validation)


def _fit(
    options: specs.ImagesConfig, target: Target, files: Sequence[str], parts: Array, needs: Needs
) -> Preprocessing:
    """The size and depth that the training images call for."""
    train_files = [files[row] for row in splits.rows_of(parts, splits.TRAIN).tolist()]
    return ImageFeature.fit_files(Preprocessing("images", target), train_files, options, needs)


def _examples(
    preprocessing: Preprocessing,
    files: Sequence[str],
    notes: Notes,
    show_progress: bool = True,
    **arrays: Array,
) -> Examples:
    arrays = {"input": ImageFeature(preprocessing).store_files(files, notes, show_progress), **arrays}
    labels = {"file": file_labels(files)}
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
