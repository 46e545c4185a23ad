"""A request's images, as files of our own naming, so that the readers of `predict` decode them."""

import base64
import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.readers.image_files import decoding, opened
from trainer.errors import CellError, DataError
from trainer.serving import limits

_DATA_URL = re.compile(r"data:[\w/+.-]{0,100};base64,")
_HOW = "Send the bytes of the image's file in base64. No path or URL is opened."


class Uploads:
    """Together they may have `most_pixels`, which is checked before any is decoded."""

    def __init__(self, folder: Path, most_pixels: int) -> None:
        self.folder = folder
        self.cells: dict[str, tuple[int, str]] = {}
        """The row and column of each file."""
        self._most_pixels, self._pixels = most_pixels, 0

    def save(self, cell: Any, row: int, column: str) -> str:
        if not isinstance(cell, str):
            raise CellError.at(row, column, f"holds no image. {_HOW}")
        prefix = _DATA_URL.match(cell)
        try:
            content = base64.b64decode("".join(cell[prefix.end() if prefix else 0 :].split()), validate=True)
        except ValueError:
            raise CellError.at(row, column, f"is not base64. {_HOW}") from None
        # The suffix only marks it as an image. Decoders go by the content.
        file = str(self.folder / f"{len(self.cells)}.png")
        self.cells[file] = row, column
        Path(file).write_bytes(content)
        with decoding(), opened(file, most_pixels=self._most_pixels) as image:
            height, width = image.shape[:2] if isinstance(image, np.ndarray) else image.size
        if max(height, width) > limits.IMAGE_SIDE:
            raise CellError.at(
                row, column, f"the image has a side of more than {limits.IMAGE_SIDE:,} pixels."
            )
        self._pixels += height * width
        if self._pixels > self._most_pixels:
            problem = f"takes the request past {self._most_pixels:,} pixels, which is the limit."
            raise CellError.at(row, column, f"{problem} Send fewer images at once.")
        return file


@contextlib.contextmanager
def uploads(most_pixels: int) -> Iterator[Uploads]:
    """An error about one of the files becomes one about its cell, and gives away no path."""
    with tempfile.TemporaryDirectory(prefix="trainer-") as folder:
        saved = Uploads(Path(folder), most_pixels)
        try:
            yield saved
        except DataError as error:
            message = str(error)
            for file, (row, column) in saved.cells.items():
                if file in message:
                    problem = message.partition(file)[2].strip().replace(file, "it")
                    raise CellError.at(row, column, f"the image {problem}") from None
            raise
