"""The little of Cap'n Proto's encoding that it takes to keep large Data values out of memory.

pycapnp builds and reads only whole messages. So it gets a message whose large values are empty, and this
module points them at bytes that follow in the file, or finds where they lie there. The format is described
at https://capnproto.org/encoding.html. Positions count bytes from the start of the file.
"""

import itertools
import mmap
import struct
from collections.abc import Sequence
from typing import NamedTuple

_WORD = struct.Struct("<Q")
# The kinds of pointer, and of a list's elements.
_STRUCT, _LIST, _FAR = 0, 1, 2
_BYTES, _POINTERS, _STRUCTS = 2, 6, 7
# Stock readers take no more segments than this, and a pointer reaches under 4 GiB into one.
_MAX_SEGMENTS = 512
_SEGMENT_BYTES = 2**31


class Extent(NamedTuple):
    start: int
    size: int


class Message:
    """Follows pointers, each named by its position. Whatever is out of bounds raises ValueError."""

    def __init__(self, data: bytearray | mmap.mmap) -> None:
        self.data = data
        count = int.from_bytes(data[:4], "little") + 1
        if count > _MAX_SEGMENTS or len(data) < _table_bytes(count):
            raise ValueError("a bad table of segments")
        self.sizes = [8 * words for words in struct.unpack_from(f"<{count}I", data, 4)]
        self.starts = list(itertools.accumulate(self.sizes[:-1], initial=_table_bytes(count)))

    def root(self) -> range:
        return self.struct(self.starts[0])

    def struct(self, pointer: int | None) -> range:
        """The positions of a struct's pointers."""
        start, word = self._follow(pointer, _STRUCT)
        return self._pointers_of(start, word)

    def structs(self, pointer: int | None) -> list[range]:
        start, word = self._follow(pointer, _LIST, _STRUCTS)
        if not word:
            return []
        tag = self._word(start)
        count, size = (tag & 0xFFFFFFFF) >> 2, 8 * ((tag >> 32 & 0xFFFF) + (tag >> 48))
        self._check(start + 8, count * max(size, 8))
        return [self._pointers_of(start + 8 + index * size, tag) for index in range(count)]

    def pointers(self, pointer: int | None) -> range:
        start, word = self._follow(pointer, _LIST, _POINTERS)
        self._check(start, 8 * (word >> 35))
        return range(start, start + 8 * (word >> 35), 8)

    def extent(self, pointer: int) -> Extent:
        """Where a Data value lies."""
        start, word = self._follow(pointer, _LIST, _BYTES)
        self._check(start, word >> 35)
        return Extent(start, word >> 35)

    def empty(self, pointer: int) -> None:
        """Make a list of pointers an empty one."""
        _WORD.pack_into(self.data, pointer, _LIST | _POINTERS << 32)

    def extended(self, pointers: Sequence[int], sizes: Sequence[int]) -> bytes:
        """The start of a file in which these Data values come last, each as `framing` describes."""
        segments = [*self.sizes, 0]
        for pointer, size in zip(pointers, sizes, strict=True):
            if segments[-1] + framed_size(size) > _SEGMENT_BYTES:
                segments.append(0)
            _WORD.pack_into(self.data, pointer, _FAR | segments[-1] | (len(segments) - 1) << 32)
            segments[-1] += framed_size(size)
        table = struct.pack(f"<{len(segments) + 1}I", len(segments) - 1, *(size // 8 for size in segments))
        return table.ljust(_table_bytes(len(segments)), b"\0") + self.data[self.starts[0] :]

    def _follow(self, pointer: int | None, kind: int, elements: int | None = None) -> tuple[int, int]:
        """Where the pointer leads, and the word that describes what is there, which is 0 for nothing."""
        if pointer is None or not (word := self._word(pointer)):
            return 0, 0
        if word & 7 == _FAR:
            pointer = self._far_target(word)
            word = self._word(pointer)
        if word & 7 == _FAR | 4:
            # A double-far pointer leads to a far one, and the description follows that.
            pad = self._far_target(word)
            start, word = self._far_target(self._word(pad)), self._word(pad + 8)
        else:
            start = pointer + 8 + 8 * (struct.unpack_from("<i", self.data, pointer)[0] >> 2)
        if word & 3 != kind or elements not in (None, word >> 32 & 7):
            raise ValueError("a pointer of the wrong kind")
        return start, word

    def _far_target(self, word: int) -> int:
        if word >> 32 >= len(self.starts):
            raise ValueError("a pointer to no segment")
        return self.starts[word >> 32] + (word & 0xFFFFFFF8)

    def _pointers_of(self, start: int, description: int) -> range:
        first = start + 8 * (description >> 32 & 0xFFFF)
        return range(first, first + 8 * (description >> 48), 8)

    def _word(self, position: int) -> int:
        self._check(position, 8)
        return int(_WORD.unpack_from(self.data, position)[0])

    def _check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.data):
            raise ValueError("a pointer out of bounds")


def framing(size: int) -> tuple[bytes, bytes]:
    """What goes before a Data value (the far pointer's landing pad), and after it (zeros to a whole word)."""
    return _WORD.pack(_LIST | _BYTES << 32 | size << 35), bytes(-size % 8)


def framed_size(size: int) -> int:
    return size + sum(map(len, framing(size)))


def _table_bytes(segments: int) -> int:
    return 8 * (segments // 2 + 1)
