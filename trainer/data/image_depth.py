"""Deep images, those of more than 8 bits a channel, and the range of values from black to white."""

import re
import sys

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, TiffImageFile

from trainer.data.preprocessing import BYTE_RANGE, LARGEST, Array, Shape

Range = tuple[float, ...]

_USUAL_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
# How much of a usual scale the values must span. Beside 8-bit images, a deep one is likely to share theirs.
_LEAST_SPAN = {"float32": 1 / 4, "uint8": 1 / 64}
# Hot pixels and markers of no data must not set the range.
_OUTLYING_FRACTION = 0.005
# Pillow has no mode for 16-bit colour. It unpacks such a file by one of these and keeps the high bytes.
_DEEP_COLOUR = re.compile(r"((?:RGB[AX]?|LA);16)([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# Those of Pillow's conversion to grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def is_deep(image: ImageFile.ImageFile) -> bool:
    """For an image that is open and not yet loaded."""
    return is_deep_grey(image) or any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile[:1])


def is_deep_and_planar(image: Image.Image) -> bool:
    """A TIFF file with one 16-bit colour after another, which Pillow misreads without a word."""
    if not isinstance(image, TiffImageFile) or len(image.getbands()) == 1:
        return False
    return image.tag_v2.get(PLANAR_CONFIGURATION) == 2 and max(image.tag_v2.get(BITSPERSAMPLE, (1,))) > 8


def upright_values(image: Image.Image) -> Array:
    """(height, width, channels) as float32."""
    ImageOps.exif_transpose(image, in_place=True)
    values: Array = np.atleast_3d(np.asarray(image, np.float32)).clip(-LARGEST, LARGEST)
    return values


def low_bytes(image: ImageFile.ImageFile) -> Array:
    """What Pillow drops of 16-bit colour. They are the high bytes under the other byte order."""

    def swapped(raw_mode: str) -> str:
        return _DEEP_COLOUR.sub(lambda match: match[1] + _OTHER_BYTE_ORDER[match[2]], raw_mode)

    if image.tile[0].args == "LA;16B":
        # This has no other byte order. Read as four channels, its second and fourth are the low bytes.
        image.tile[0] = image.tile[0]._replace(args="RGBA")
        return upright_values(image)[..., [1, 1, 1, 3]]
    for index, tile in enumerate(image.tile):
        if isinstance(tile.args, tuple):
            image.tile[index] = tile._replace(args=(swapped(tile.args[0]), *tile.args[1:]))
        else:
            image.tile[index] = tile._replace(args=swapped(str(tile.args)))
    return upright_values(image)


def fit_range(values: Array, dtype: str) -> Range:
    """Black and white for pixels kept as `dtype`: a usual scale if the values fill it, or else their own."""
    values = values[np.abs(values) < LARGEST].astype(np.float64)
    if not values.size:
        return BYTE_RANGE
    low, high = np.quantile(values, [_OUTLYING_FRACTION, 1 - _OUTLYING_FRACTION], method="nearest").tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    for white in _USUAL_WHITES:
        if low >= 0 and high <= white and (high - low >= white * _LEAST_SPAN[dtype] or low == high):
            return 0.0, float(white)
    return (low, high) if low < high else (low, low + abs(low))


def suits(values: Array, pixel_range: Range) -> bool:
    """Whether 8 bits over this range show an image, which is then neither cut off nor all but black."""
    black, white = pixel_range
    slack, known = (white - black) / 4, values[~np.isnan(values)]
    if not known.size or known.min() == known.max() == black:
        return True
    is_outside = (known < black - slack) | (known > white + slack)
    return bool(is_outside.mean() <= 2 * _OUTLYING_FRACTION and known.max() - black > (white - black) / 255)


def to_bytes(values: Array, pixel_range: Range) -> Image.Image:
    black, white = pixel_range
    levels = np.nan_to_num(values.clip(black, white) - black) * (255 / (white - black))
    if values.shape[-1] == 4:
        levels[..., 3] = values[..., 3] / 257
    pixels = levels.round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def to_grey(values: Array) -> Array:
    """Without its channel axis. A grey pixel keeps its value exactly."""
    grey: Array = values[..., 0] + (values - values[..., :1]) @ _LUMA
    return grey


def resized(values: Array, shape: Shape, pixel_range: Range) -> Array:
    """Opaque and stretched to `shape`, at full depth. A pixel with no value is black."""
    (height, width, channels), (black, white) = shape, pixel_range
    values = np.nan_to_num(values, nan=black)
    if values.shape[-1] == 4:
        values = values[..., :3] + (white - values[..., :3]) * (1 - values[..., 3:] / 65535)
    if values.shape[-1] > channels:
        values = to_grey(values)[..., None]
    planes = map(Image.fromarray, np.moveaxis(values, -1, 0))
    return np.dstack([np.asarray(each.resize((width, height), Image.Resampling.BILINEAR)) for each in planes])
