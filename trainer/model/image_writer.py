"""Writing predicted images as PNG files."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from trainer.backends.interface import Array
from trainer.data import Notes
from trainer.data.readers.image_files import SUFFIXES
from trainer.datasets.images import find_images
from trainer.errors import InputError
from trainer.files import write_whole


def png_bytes(pixels: Array) -> bytes:
    png = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(png, "PNG")
    return png.getvalue()


def png_paths(sources: Sequence[Path], output: Path, overwrite: bool) -> list[Path]:
    """Where the prediction for each image under `sources` goes: `output` itself, or its own name in there."""
    files, names = [], []
    for source in sources:
        found = list(map(Path, find_images(source, Notes()))) if source.is_dir() else [source]
        files += found
        names += [file.relative_to(source if source.is_dir() else source.parent) for file in found]
        if source.is_dir() and output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output}: lies among the images to predict. Choose a place outside {source}.")
    if output.suffix.lower() == ".png" and not output.is_dir():
        if len(files) > 1:
            raise InputError(f"{output}: is one file, but there are {len(files):,} images. Name a folder.")
        paths = [output]
    elif output.is_file() or (output.suffix.lower() in SUFFIXES and not output.is_dir()):
        raise InputError(f"{output}: images are written as PNG. Name a folder, or one .png file.")
    else:
        # 7.jpg beside 7.png keeps its extension, so that neither prediction replaces the other.
        counts = Counter(str(name.with_suffix("")).casefold() for name in names)
        stems = [
            name if counts[str(name.with_suffix("")).casefold()] > 1 else name.with_suffix("")
            for name in names
        ]
        paths = [output / f"{stem}.png" for stem in stems]
    inputs = set(map(os.path.realpath, files))
    for path, count in Counter(paths).items():
        if count > 1:
            raise InputError(f"{path}: would be written for {count} images of one name. Predict them apart.")
        if os.path.realpath(path) in inputs:
            raise InputError(f"{path}: is an input of this command. Choose another output.")
        if path.exists() and not overwrite:
            raise InputError(f"{path}: exists already. Choose another -o, or pass --overwrite.")
    return paths


def write_pngs(images: Iterable[Array], paths: Sequence[Path]) -> None:
    """Each file appears whole or not at all."""
    for pixels, path in zip(images, paths, strict=True):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path.parent}: cannot be made: {error.strerror}.") from None
        write_whole(path, png_bytes(pixels))
