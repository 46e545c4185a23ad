"""The classes of a mask are named for what its files hold: `0`, `255`, `#ff0000` or `transparent`.

A pixel is held as one code: a grey level or class number as itself, and a colour as `COLOUR` + 0xRRGGBB.
"""

from collections.abc import Sequence

import numpy as np

from trainer.data.preprocessing import Array

COLOUR = 1 << 24
TRANSPARENT = -1
# Pascal VOC's colour for the borders of objects. Those of its classes have channels in steps of 64.
_VOC_VOID, _VOC_STEP = "#e0e0c0", 64
# Class numbers may have gaps, where some classes of a larger set do not occur.
_LOW_NUMBERS = 40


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


def usual_void(classes: Sequence[str]) -> str:
    """The class that marks unlabelled pixels by custom, or "": 255 among class numbers, or Pascal VOC's."""
    others = class_codes([name for name in classes if name not in ("255", _VOC_VOID)])
    if len(others) < 2 or len(others) != len(classes) - 1 or TRANSPARENT in others:
        return ""
    if "255" in classes:
        return "255" if others.max() < min(max(_LOW_NUMBERS, 2 * len(others)), 255) else ""
    return "" if (to_rgba(others)[:, :3] % _VOC_STEP).any() else _VOC_VOID


def plain_name(label: str) -> str:
    """A class as a user wrote it, by the name that its files give it. A grey colour is a number."""
    codes = class_codes([label])
    red, green, blue, _ = to_rgba(codes)[0].tolist()
    return class_name(red if codes[0] >= COLOUR and red == green == blue else int(codes[0]))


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
