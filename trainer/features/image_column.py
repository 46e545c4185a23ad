"""A column of paths to image files. The pixels are an `ImageFeature`'s, as those of a folder are."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import BYTE_RANGE, Array, Column, Preprocessing, Shape, Target
from trainer.data.readers.cells import Table
from trainer.errors import DataError
from trainer.features.feature import Parameter
from trainer.features.image import ImageFeature, wanted_image
from trainer.features.named import NamedColumn
from trainer.graph import BATCH, Tensor
from trainer.ports import NodeWriter, Port

_NO_TARGET = Target("values", (), ())


@dataclass(frozen=True)
class _Files(Parsed):
    """`texts` are the paths of distinct files, and `places` say where the table first names each."""

    places: Sequence[str] = ()


@dataclass(frozen=True)
class _Pixels(Parsed):
    """`values` are images that need no decoding."""


def image_path(folder: Path, cell: str) -> Path:
    """A table that was written on Windows has backslashes."""
    return folder / cell.replace("\\", "/")


class ImageColumn(NamedColumn):
    column_type = "image"
    meaning = "an image"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        self.dtype = column.dtype
        self.image = _image_feature(column)

    @classmethod
    def resolve(cls, table: Table, name: str, parsed: Parsed) -> Parsed:
        """Files with the same bytes become one, so that a split can tell copies."""
        if (is_empty := parsed.is_missing()).any():
            raise table.error(name, is_empty, "names no image. Give its path, or remove the row.")
        # As written, since parsing composes accents and the file's name may not.
        codes, cells = table.columns[name].as_text()
        by_digest: dict[bytes, int] = {}
        files: list[str] = []
        merged, places = np.full(len(cells), -1, np.int32), []
        for row in np.sort(np.unique(codes, return_index=True)[1]).tolist():
            path = image_path(table.folder, cells[codes[row]])
            if (digest := _digest(path)) is None:
                continue
            merged[codes[row]] = by_digest.setdefault(digest, len(files))
            if len(by_digest) > len(files):
                files.append(str(path))
                places.append(f"{table.source}, {table.line_word} {table.lines[row]}, column '{name}'")
        if (is_absent := merged[codes] < 0).any():
            problem = f"is no file that can be read. Paths start from {table.folder.absolute()}."
            raise table.error(name, is_absent, problem)
        return _Files("category", merged[codes], files, places=places)

    @classmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        from trainer.data.readers.image_pixels import fit_depth, usual_size

        files = [parsed.texts[code] for code in parsed.distinct().tolist()]
        with _naming_rows(parsed):
            size = (options.image_size * 2)[:2] if options.image_size else usual_size(files)
            dtype, pixel_range, are_grey = fit_depth(files)
        shape = (*size, 1 if are_grey else 3)
        return Column(name, cls.column_type, shape=shape, dtype=dtype, pixel_range=pixel_range)

    @classmethod
    def fit_for_body(
        cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, reader: specs.PretrainedConfig
    ) -> Column | None:
        wanted = wanted_image(reader)
        column = cls.fit(name, parsed, options.replace(image_size=wanted.size), trend=False)
        return column and dataclasses.replace(column, crop=wanted.crop or 0, filter=wanted.filter)

    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        if isinstance(parsed, _Pixels):
            return [parsed.values]
        with _naming_rows(parsed):
            return [self.image.store_files([parsed.texts[code] for code in parsed.values.tolist()], notes)]

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        return ImageFeature.encode([group[0].image], stored, parameter)

    @property
    def shape(self) -> Shape:
        return self.column.shape

    def describe(self) -> tuple[str, str]:
        height, width, channels = self.shape
        return "image", f"{height} by {width}, {'grey' if channels == 1 else 'RGB'}"

    @property
    def port_dtype(self) -> str:
        return self.dtype

    def port(self) -> Port:
        return Port(self.name, self.port_dtype, (BATCH, *self.shape), self.image.meaning)

    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        return [values]

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        return [f"{each.name}: {step}" for each in features for step in each.image.caller_steps([each.image])]

    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        low, high = self.image.plausible_range
        pixels = random.uniform(low, high, (rows[-1] + 1, *self.shape)).astype(self.dtype)
        return pixels, _Pixels(self.cell_type, pixels)


def _image_feature(column: Column) -> ImageFeature:
    folder = Preprocessing("images", _NO_TARGET, array_shape=column.shape, array_dtype=column.dtype)
    return ImageFeature(
        dataclasses.replace(folder, pixel_range=column.pixel_range, crop=column.crop, filter=column.filter)
    )


def _digest(path: Path) -> bytes | None:
    try:
        # A pipe or a device would never end.
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


@contextlib.contextmanager
def _naming_rows(parsed: Parsed) -> Iterator[None]:
    """The decoders work on many files at once and know no rows, so a failure is traced file by file."""
    assert isinstance(parsed, _Files)
    try:
        yield
    except DataError:
        probe = _image_feature(Column("", "image", shape=(1, 1, 3), dtype="uint8", pixel_range=BYTE_RANGE))
        for file, place in zip(parsed.texts, parsed.places, strict=True):
            try:
                probe.store_files([file], Notes(), show_progress=False)
            except DataError as error:
                raise DataError(f"{place}: {error}") from None
        raise
