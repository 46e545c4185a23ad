"""A file of running text, as the code points of its characters."""

import io
import json
import os
import unicodedata
from pathlib import Path

import numpy as np

from trainer.data.notes import Notes
from trainer.data.preprocessing import Array
from trainer.data.readers.formats import open_content
from trainer.data.readers.sources import unreadable
from trainer.errors import DataError

# Places in a text are int32.
MAX_CHARACTERS = 2_000_000_000
_PIECE_CHARACTERS = 1 << 20


def code_points(text: str) -> Array:
    """In the smallest type that holds them. An accent counts the same, typed apart or with its letter."""
    points = np.frombuffer(unicodedata.normalize("NFC", text).encode("utf-32-le", "surrogatepass"), "<u4")
    return points.astype(np.min_scalar_type(int(points.max(initial=0))))


def read_code_points(path: Path, encoding: str, notes: Notes) -> list[Array]:
    """The text in consecutive pieces, with "\\n" for every kind of line end."""
    pieces, length = [], 0
    try:
        with open_content(path) as content:
            if content.kind != "text":
                raise DataError(f"{path} is a Parquet or office file. Save its text as plain text.")
            # The standard library's reader of byte order marks. It says utf-8 where there is none.
            marked = json.detect_encoding(content.start)
            encoding = encoding if marked == "utf-8" else marked
            with io.TextIOWrapper(content.stream, encoding) as text:
                # A piece ends with its line, so that no letter is parted from its accent.
                while piece := text.read(_PIECE_CHARACTERS) + text.readline(_PIECE_CHARACTERS):
                    if "\0" in piece:
                        raise DataError(
                            f"{path} holds NUL bytes, so it is not plain text. If it is UTF-16 with no byte "
                            "order mark, set `encoding: utf-16-le`."
                        )
                    if (length := length + len(piece)) > MAX_CHARACTERS:
                        raise DataError(f"{path} has over {MAX_CHARACTERS:,} characters. Use a part of it.")
                    pieces.append(code_points(piece))
                    if size := os.fstat(content.file.fileno()).st_size * content.file.seekable():
                        notes.progress(f"Reading {path.name}", content.file.tell(), size)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text. Save it as such, or train with its `encoding` named, "
            "such as cp1252."
        ) from None
    if not pieces:
        raise DataError(f"{path} is empty.")
    return pieces
