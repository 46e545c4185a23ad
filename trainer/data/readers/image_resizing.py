"""Bringing a decoded image to a model's size: stretched, or scaled and cut at its centre."""

from PIL import Image

from trainer.cropping import centre_crop
from trainer.data.preprocessing import Preprocessing

# Beyond this, only what is kept is scaled. A long strip could fill the memory.
_MOST_SCALED_TO_KEPT = 8


def draft_side(preprocessing: Preprocessing) -> int:
    """The least size at which a JPEG may be decoded, which is faster at a fraction of its own.

    For a pretrained model only a photo of 8 times its size qualifies, where the loss no longer shows.
    """
    side = max(preprocessing.array_shape[:2])
    return int(4 * side / (preprocessing.crop or 1)) if preprocessing.filter else 2 * side


def resized(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    height, width = preprocessing.array_shape[:2]
    resampling = Image.Resampling.BICUBIC if preprocessing.filter == "bicubic" else Image.Resampling.BILINEAR
    if not preprocessing.crop:
        return image.resize((width, height), resampling)
    (rows, columns), (top, left) = centre_crop(image.size[::-1], (height, width), preprocessing.crop)
    if rows * columns <= _MOST_SCALED_TO_KEPT * height * width:
        # In two steps, as a model's own processor does. One step rounds a few pixels the other way.
        return image.resize((columns, rows), resampling).crop((left, top, left + width, top + height))
    across, down = image.width / columns, image.height / rows
    right, bottom = min((left + width) * across, image.width), min((top + height) * down, image.height)
    return image.resize((width, height), resampling, (left * across, top * down, right, bottom))
