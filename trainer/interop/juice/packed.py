"""Cap'n Proto's packed encoding, undone here because pycapnp aborts the process on some truncated files."""

import struct

_WORD = 8
_MAX_SEGMENTS = 512


class OversizedError(ValueError):
    """A message says that it is larger than it may be."""


def unpack(packed: bytes, limit: int) -> bytes:
    """Exactly one whole message of at most `limit` bytes. Raises ValueError at anything else."""
    message, place = bytearray(), 0

    def fill(size: int) -> None:
        nonlocal place
        while len(message) < size:
            words, place = _next_words(packed, place)
            message.extend(words)

    fill(_WORD)
    segments = int.from_bytes(message[:4], "little") + 1
    if segments > _MAX_SEGMENTS:
        raise ValueError("too many segments")
    header = (segments // 2 + 1) * _WORD
    fill(header)
    size = header + _WORD * sum(struct.unpack_from(f"<{segments}I", message, 4))
    if size > limit:
        raise OversizedError
    fill(size)
    if (len(message), place) != (size, len(packed)):
        raise ValueError("the message and the file end at different places")
    return bytes(message)


def _next_words(packed: bytes, place: int) -> tuple[bytes, int]:
    """A tag's bits say which bytes of a word follow. After none or all comes a count of more such words."""
    tag = packed[place] if place < len(packed) else 0
    end = place + 1 + tag.bit_count()
    if end + (tag in (0, 255)) > len(packed):
        raise ValueError("the file ends early")
    if tag == 0:
        return bytes(_WORD * (1 + packed[end])), end + 1
    if tag == 255:
        stop = end + 1 + _WORD * packed[end]
        return packed[place + 1 : end] + packed[end + 1 : stop], stop
    present = iter(packed[place + 1 : end])
    return bytes(next(present) if tag >> bit & 1 else 0 for bit in range(_WORD)), end
