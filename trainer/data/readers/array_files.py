"""Opening arrays, and converting them without holding a large one in memory."""

import gzip
import math
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.preprocessing import Array, Shape
from trainer.data.readers.sources import unreadable
from trainer.errors import DataError
from trainer.system.bus_errors import watch
from trainer.system.filesystem import reserve

STRETCH_BYTES = 16 << 20
# A converted array larger than this lives in a temporary file.
IN_MEMORY_BYTES = 256 << 20
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _FromPython:
    """The base of an array that was never in a file, and that no temporary file may hold either."""

    def __init__(self, array: Array) -> None:
        self._owner, self.__array_interface__ = array, array.__array_interface__


def _is_from_python(array: Any) -> bool:
    return isinstance(array, _FromPython) or (isinstance(array, np.ndarray) and _is_from_python(array.base))


def split_key(source: str) -> tuple[Path, str]:
    """The file and the key of `file.npz:key`."""
    match = re.fullmatch(r"(.*?\.npz):(.+)", source, re.IGNORECASE | re.DOTALL)
    return (Path(match[1]), match[2]) if match else (Path(source), "")


def open_array(source: Any, role: str) -> tuple[Array, str]:
    """An array from memory or a file, mapped if it can be, and what to call it in messages."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        array = _read_file(*split_key(name))
    else:
        name = f"the {role}"
        try:
            array = np.asarray(source)
            # pandas holds text as objects.
            if array.dtype == object and all(isinstance(item, str) for item in array.flat):
                array = array.astype(str)
            # Conversion makes at most four bytes of one.
            may_spill = 4 * array.nbytes > IN_MEMORY_BYTES and array.dtype.kind in "biufUS"
            if may_spill and not isinstance(source, np.memmap):
                array = np.asarray(_FromPython(array))
        except (ValueError, TypeError) as error:
            raise DataError(f"The {role} do not form an array: {error}") from None
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise DataError(
            f"{name} must have one example along its first axis, but has the shape {array.shape}."
        )
    return array, name


def _read_file(path: Path, key: str) -> Array:
    try:
        with path.open("rb") as file:
            start = file.read(6)
        if start == b"\x93NUMPY":
            watch(path)
            return np.asarray(np.load(path, mmap_mode="r"))
        if not start.startswith(b"PK"):
            return _read_idx(path, is_compressed=start.startswith(b"\x1f\x8b"))
        with np.load(path) as archive:
            if key not in archive and (key or len(archive) != 1):
                raise DataError(f"{path} holds {listed(archive.files)}. Name one, as in {path.name}:KEY.")
            return np.asarray(archive[key or archive.files[0]])
    except (ValueError, EOFError, MemoryError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        reason = "it holds Python objects" if re.search("pickle|Python objects", str(error)) else error
        raise DataError(f"{path} cannot be read as an array: {reason}") from None
    except OSError as error:
        raise unreadable(path, error) from None


def _read_idx(path: Path, is_compressed: bool) -> Array:
    with gzip.open(path) if is_compressed else path.open("rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise DataError(f"{path} is not an IDX, .npy or .npz file.")
        dtype, shape = np.dtype(_IDX_TYPES[magic[2]]), np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
        size = math.prod(shape) * dtype.itemsize
        if not is_compressed and 0 < size == path.stat().st_size - file.tell():
            watch(path)
            return np.asarray(np.memmap(path, dtype, "r", file.tell(), tuple(shape)))
        # Piece by piece, so that memory follows what the file holds and not what it claims.
        content = bytearray()
        while len(content) <= size and (piece := file.read(1 << 20)):
            content += piece
    if len(shape) != magic[3] or len(content) != size:
        raise DataError(f"{path} is damaged: its length does not fit its shape, {tuple(shape)}.")
    return np.frombuffer(content, dtype).reshape(shape)


def stretches(array: Array) -> Iterator[slice]:
    """Ranges of rows small enough to work on in memory. An array with no rows has one."""
    step = max(1, STRETCH_BYTES // (math.prod(array.shape[1:]) * array.itemsize or 1))
    return (slice(start, start + step) for start in range(0, max(len(array), 1), step))


def allocate(shape: Shape, dtype: str) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile() as file:
            # Reserved now, because a disk that fills under a mapped file kills the process.
            reserve(file.fileno(), size)
            mapped = np.memmap(file, dtype, "r+", shape=shape)
            # On Windows a temporary file has a name, and would be watched for changes like a user's.
            mapped.filename = None
            return np.asarray(mapped)
    except OSError as error:
        raise DataError(
            f"The converted data needs {size / 1e9:,.1f} GB in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room."
        ) from None


def convert(
    array: Array, dtype: str, change: Callable[[Array, int], Array], notes: Notes, in_place: bool
) -> Array:
    """`change(rows, index of the first)` for each stretch of rows, as `dtype`.

    With `in_place`, `change` only checks, and an array that already has the right form is not copied.
    """
    is_ready = in_place and array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    result = array if is_ready else (np.empty if _is_from_python(array) else allocate)(array.shape, dtype)
    for rows in stretches(array):
        changed = change(array[rows], rows.start)
        if not is_ready:
            result[rows] = changed
        if array.nbytes > IN_MEMORY_BYTES:
            notes.progress("Checking the arrays", min(rows.stop, len(array)), len(array))
    return result
