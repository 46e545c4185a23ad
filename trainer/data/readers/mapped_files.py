"""Noticing that a memory-mapped file is written to, which changes the arrays that a run is reading."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from trainer.data.preprocessing import Array
from trainer.data.readers import array_files
from trainer.system import filesystem
from trainer.system.bus_errors import stamp


class MappedFile:
    """The file under an array, and how it last looked."""

    def __init__(self, mapped: np.memmap[Any, Any]) -> None:
        self.path = str(mapped.filename)
        self._mapping: Any = mapped.base
        self._stamp = stamp(self.path)

    def was_touched(self) -> bool:
        """Since the last call. Its contents may still be the same."""
        earlier, self._stamp = self._stamp, stamp(self.path)
        return earlier != self._stamp

    @property
    def is_truncated(self) -> bool:
        """Reading past the file's new end would kill the process."""
        return bool(self._mapping.size() < len(self._mapping))

    def release_pages(self) -> None:
        filesystem.release_pages(self._mapping)


class _Copy(np.ndarray[Any, Any]):
    """Memory that holds what `original` did when it was copied."""

    original: Array


def in_memory_if_small(array: Array) -> Array:
    """`numpy.save` first empties its file, and a step that reads the mapping just then kills the process."""
    if array.nbytes > array_files.IN_MEMORY_BYTES or not (files := mapped_files([array])):
        return array
    copy = _Copy(array.shape, array.dtype)
    copy.original = array
    for rows in array_files.stretches(array):
        files[0].release_pages()
        copy[rows] = array[rows]
    files[0].release_pages()
    return np.asarray(copy)


def as_on_disk(array: Array) -> Array:
    """The mapped array that this one is a copy of, or else itself."""
    return array.base.original if isinstance(array.base, _Copy) else array


def mapped_files(arrays: Iterable[Array]) -> list[MappedFile]:
    files = []
    for array in arrays:
        while isinstance(array.base, np.ndarray):
            array = array.base
        # Our own temporary files have no name.
        if isinstance(array, np.memmap) and array.filename:
            files.append(MappedFile(array))
    return files
