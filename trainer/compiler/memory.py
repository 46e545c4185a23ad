"""Placing buffers in one arena, so that those which are never live together share memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from trainer.compiler.expressions import Buffer

Lifetimes = dict[Buffer, tuple[int, int]]


def lifetimes(moments: Iterable[Iterable[Buffer]]) -> Lifetimes:
    """The first and last moment at which each buffer is in use. A whole loop is one moment."""
    spans: Lifetimes = {}
    for moment, buffers in enumerate(moments):
        for buffer in buffers:
            spans[buffer] = (spans.get(buffer, (moment,))[0], moment)
    return spans


def pack(sizes: Mapping[Buffer, int], spans: Lifetimes, alignment: int) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, largest first into the lowest gap, and the arena's size."""
    offsets: dict[Buffer, int] = {}
    placed: list[tuple[int, int, int, int]] = []
    for buffer in sorted(sizes, key=lambda buffer: (-sizes[buffer], buffer.sort_key)):
        size, (first, last) = round_up(sizes[buffer], alignment), spans[buffer]
        offset = 0
        for start, end, _, _ in sorted(other for other in placed if other[2] <= last and first <= other[3]):
            if offset + size <= start:
                break
            offset = max(offset, end)
        offsets[buffer] = offset
        placed.append((offset, offset + size, first, last))
    return offsets, max((end for _, end, _, _ in placed), default=0)


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def ceiling(value: int, divisor: int) -> int:
    return -(-value // divisor)
