"""The classes of a mask are named for what its files hold: `0`, `255`, `#ff0000` or `transparent`.

A pixel is held as one code: a grey level or class number as itself, and a colour as `COLOUR` + 0xRRGGBB.
"""

from collections.abc import Sequence

import numpy as np

from trainer.data.preprocessing import Array

COLOUR = 1 << 24
TRANSPARENT = -1


def class_name(code: int) -> str:
    return "transparent" if code == TRANSPARENT else f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def class_codes(classes: Sequence[str]) -> Array:
    def code(name: str) -> int:
        return (
            TRANSPARENT
            if name == "transparent"
            else COLOUR + int(name[1:], 16)
            if name[0] == "#"
            else int(name)
        )

    return np.array(list(map(code, classes)), np.int32)


def to_rgba(codes: Array) -> Array:
    colours = np.stack([(codes >> shift) & 255 for shift in (16, 8, 0)], -1)
    rgb = np.where((codes >= COLOUR)[..., None], colours, codes.clip(0)[..., None])
    return np.concatenate([rgb, np.where(codes == TRANSPARENT, 0, 255)[..., None]], -1)


def file_pixels(classes: Sequence[str]) -> Array:
    """A pixel for each class, with no more channels or bits than they need."""
    codes = class_codes(classes)
    if TRANSPARENT in codes or codes.max() >= COLOUR:
        return to_rgba(codes)[:, : 4 if TRANSPARENT in codes else 3].astype(np.uint8)
    return codes.astype(np.uint8 if codes.max() < 256 else np.uint16)[:, None]
