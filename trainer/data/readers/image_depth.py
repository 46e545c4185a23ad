"""Deep images, those of more than 8 bits a channel, and the range of values from black to white."""

import numpy as np
from PIL import Image

from trainer.data.preprocessing import BYTE_RANGE, LARGEST, Array, Preprocessing
from trainer.data.readers import image_resizing

Range = tuple[float, ...]

# The alpha of a deep pixel that hides all behind it.
OPAQUE = 65535
_USUAL_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
# How much of a usual scale the values must span. Beside 8-bit images, a deep one is likely to share theirs.
_LEAST_SPAN = {"float32": 1 / 4, "uint8": 1 / 64}
# Hot pixels and markers of no data must not set the range.
_OUTLYING_FRACTION = 0.005
# A lone value this many ranges away from all others marks missing or saturated pixels, however common it is.
_MARKER_GAP = 4
# Those of Pillow's conversion to grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def fit_range(values: Array, dtype: str) -> Range:
    """Black and white for pixels kept as `dtype`: a usual scale if the values fill it, or else their own."""
    values = values[np.abs(values) < LARGEST].astype(np.float64)
    if not values.size:
        return BYTE_RANGE
    if dtype == "float32":
        # Bytes would cut such a value off, and it may be the subject of the picture.
        values = _without_markers(values)
    low, high = np.quantile(values, [_OUTLYING_FRACTION, 1 - _OUTLYING_FRACTION], method="nearest").tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    for white in _USUAL_WHITES:
        if low >= 0 and high <= white and (high - low >= white * _LEAST_SPAN[dtype] or low == high):
            return 0.0, float(white)
    return (low, high) if low < high else (low, low + abs(low))


def _without_markers(values: Array) -> Array:
    ends = values.min(), values.max()
    inner = values[(values > ends[0]) & (values < ends[1])]
    if not inner.size or not (gap := _MARKER_GAP * np.ptp(inner)):
        return values
    kept: Array = values[(values >= inner.min() - gap) & (values <= inner.max() + gap)]
    return kept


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
        levels[..., 3] = values[..., 3] * (255 / OPAQUE)
    pixels = levels.round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def to_grey(values: Array) -> Array:
    """Without its channel axis. A grey pixel keeps its value exactly."""
    grey: Array = values[..., 0] + (values - values[..., :1]) @ _LUMA
    return grey


def resized(values: Array, preprocessing: Preprocessing) -> Array:
    """Opaque and in the model's shape, at full depth. A pixel with no finite value is black."""
    channels, (black, white) = preprocessing.array_shape[-1], preprocessing.pixel_range
    values = np.where(np.abs(values) < LARGEST, values, black)
    if values.shape[-1] == 4:
        values = values[..., :3] + (white - values[..., :3]) * (1 - values[..., 3:] / OPAQUE)
    if values.shape[-1] > channels:
        values = to_grey(values)[..., None]
    planes = map(Image.fromarray, np.moveaxis(values, -1, 0))
    return np.dstack([np.asarray(image_resizing.resized(each, preprocessing)) for each in planes])
