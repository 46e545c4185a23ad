"""Image files: a folder a class, decoded once and kept as bytes."""

import contextlib
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from trainer.config import Spec
from trainer.cores import allowed_cores
from trainer.data import splits, targets
from trainer.data.array_files import STRETCH_BYTES, allocate
from trainer.data.columns import match_labels
from trainer.data.examples import Dataset, Examples, Needs
from trainer.data.notes import Notes, listed
from trainer.data.preprocessing import Array, Preprocessing, Shape, Target
from trainer.data.sources import unreadable
from trainer.data.tables import shares_of
from trainer.errors import DataError

# Photos from phones, which must not be passed over as stray files.
_UNREADABLE_SUFFIXES = (".heic", ".heif")
SUFFIXES = frozenset(
    [
        ".png",
        ".jpg",
        ".jpeg",
        ".jfif",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".ppm",
        ".pgm",
        ".pbm",
        *_UNREADABLE_SUFFIXES,
    ]
)
MAX_PIXELS = 120_000_000
LONGEST_DEFAULT_SIDE = 128
# Other formats that Pillow knows may start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_SIZE_SAMPLE = 256
_IMAGES_A_TASK = 64
_EXIF_ORIENTATION = 0x0112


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


@contextlib.contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    too_large = DataError(f"{file} has more than {MAX_PIXELS:,} pixels, which is the limit.")
    try:
        with Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        if file.lower().endswith(_UNREADABLE_SUFFIXES):
            raise DataError(f"{file} is a HEIF image, which cannot be read. Save it as JPEG.") from None
        raise DataError(f"{file} is broken, or is not an image.") from None
    except FileNotFoundError as error:
        raise unreadable(Path(file), error) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DataError(f"{file} is broken, or cannot be read: {error}") from None


@contextlib.contextmanager
def _pillow() -> Iterator[None]:
    Image.init()
    with warnings.catch_warnings():
        # Pillow warns of large images and odd metadata. The first have their limit here.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _decode(file: str, height: int, width: int) -> Image.Image:
    """Upright, opaque, with 8 bits a channel, and stretched to the size: grey or RGB."""
    with _opened(file) as opened:
        # JPEG decodes faster at a fraction of its size.
        opened.draft(None, (2 * max(height, width),) * 2)
        opened.load()
        ImageOps.exif_transpose(opened, in_place=True)
        image: Image.Image = opened
        if image.mode.startswith("I") or image.mode == "F":
            white = 1 if image.mode == "F" else 65535
            levels = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
            image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
        return image.resize((width, height), Image.Resampling.BILINEAR)


def decode_images(files: Sequence[str], shape: Shape, notes: Notes) -> Array:
    height, width, channels = shape
    pixels = allocate((len(files), *shape), "uint8")

    def decode_from(start: int) -> int:
        stop = min(start + _IMAGES_A_TASK, len(files))
        for index in range(start, stop):
            image = _decode(files[index], height, width)
            if channels == 1 and image.mode != "L":
                image = image.convert("L")
            pixels[index] = np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)
        return stop

    with _pillow():
        pool = ThreadPoolExecutor(allowed_cores())
        try:
            for done in pool.map(decode_from, range(0, len(files), _IMAGES_A_TASK)):
                notes.progress("Decoding images", done, len(files))
        finally:
            pool.shutdown(cancel_futures=True)
    return pixels


def _usual_size(files: Sequence[str]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    with _pillow():
        for file in files[:: len(files) // _SIZE_SAMPLE + 1]:
            with _opened(file) as image:
                is_turned = image.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
                sizes[image.size if is_turned else (image.height, image.width)] += 1
    (height, width), count = sizes.most_common(1)[0]
    if 2 * count <= sizes.total():
        height, width = (int(side) for side in np.median(list(sizes.elements()), axis=0))
    shrink = min(1, LONGEST_DEFAULT_SIDE / max(height, width))
    return max(1, round(height * shrink)), max(1, round(width * shrink))


def survey_images(options: Spec, notes: Notes) -> tuple[Counter[str], tuple[int, int]]:
    """The number of images in each class, and the size that they would be given. Decodes none."""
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


def load_images(options: Spec, split: Spec, seed: int, needs: Needs, notes: Notes) -> Dataset:
    if needs.target == "values":
        raise options.error(
            "Folders of images are classes, and need a class loss such as cross_entropy.", "path"
        )
    folder = Path(options.path)
    files, labels = _files_and_labels(folder, notes)
    classes = targets.sort_labels(list(set(labels)))
    if {label.lower() for label in classes} in (
        {"train", "test"},
        {"train", "val"},
        {"train", "val", "test"},
    ):
        raise options.error(f"{folder} holds splits, not classes. Give its train folder as `path`.", "path")
    target = targets.class_target(str(folder), targets.LABEL, classes, needs)
    stored = _store_labels(target, labels, folder)
    shares = shares_of(split, options.test_path is not None)
    parts = splits.split_randomly(
        len(files), shares, seed, splits.strata(target, stored) if split.stratify else None
    )
    train = splits.rows_of(parts, splits.TRAIN)

    size = (options.size * 2)[:2] if options.size else _usual_size([files[row] for row in train.tolist()])
    pixels = decode_images(files, (*size, options.channels or 3), notes)
    if options.channels is None and _are_grey(pixels, train):
        # Held-out images may have colour, and must become grey as they would in prediction.
        grey = allocate((len(files), *size, 1), "uint8")
        grey[...] = pixels[..., :1]
        for row in np.flatnonzero(parts != splits.TRAIN).tolist():
            grey[row, ..., 0] = Image.fromarray(pixels[row]).convert("L")
        pixels = grey
    preprocessing = Preprocessing("images", target, array_shape=pixels.shape[1:], array_dtype="uint8")
    test = (
        None
        if options.test_path is None
        else read_labelled_images(preprocessing, Path(options.test_path), notes)
    )
    return splits.divide(
        preprocessing, {"input": pixels, "targets": stored}, parts, test, file=_file_labels(files)
    )


def _examples(preprocessing: Preprocessing, files: Sequence[str], notes: Notes, **arrays: Array) -> Examples:
    arrays = {"input": decode_images(files, preprocessing.array_shape, notes), **arrays}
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
    step = min(4096, STRETCH_BYTES // int(np.prod(preprocessing.array_shape)) + 1)
    for start in range(0, len(files), step):
        yield _examples(preprocessing, files[start : start + step], Notes())
        notes.progress("Decoding images", min(start + step, len(files)), len(files))
