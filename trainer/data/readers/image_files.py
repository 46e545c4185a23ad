"""Opening one image file, and getting its values at their full depth.

Pillow reads nearly all. tifffile reads the TIFF files that Pillow refuses, or misreads without a word.
"""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from trainer.data.preprocessing import LARGEST, Array
from trainer.data.readers.image_depth import OPAQUE
from trainer.data.readers.sources import unreadable
from trainer.errors import DataError

# What is open and not yet loaded, or else values that are decoded already, as `deep_values` gives them.
Source = ImageFile.ImageFile | Array

# Photos from phones, which must not be passed over as stray files.
_UNREADABLE_SUFFIXES = (".heic", ".heif")
_TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = frozenset(
    (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif", ".ppm", ".pgm", ".pbm")
).union(_TIFF_SUFFIXES, _UNREADABLE_SUFFIXES)
MAX_PIXELS = 120_000_000
# Other formats that Pillow knows may start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
# Pillow has no mode for 16-bit colour. It unpacks such a file by one of these and keeps the high bytes.
_DEEP_COLOUR = re.compile(r"((?:RGB[AX]?|LA);16)([BLN])")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# Values of TIFF tags.
_UNSIGNED, _SIGNED, _UNCOMPRESSED, _PLANAR = 1, 2, 1, 2
_GREY_OR_RGB, _ALPHAS = (0, 1, 2), (1, 2)
_TURNED = (5, 6, 7, 8)


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """To be entered before any thread opens a file."""
    Image.init()
    with warnings.catch_warnings():
        # Pillow warns of large images and odd metadata. The first have their limit here.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


@contextlib.contextmanager
def opened(file: str, pillow_only: bool = False, most_pixels: int | None = None) -> Iterator[Source]:
    """`pillow_only` is for a model that stores no range of pixels, which was trained on Pillow's reading."""
    limit = most_pixels or MAX_PIXELS
    try:
        with Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > limit:
                raise _too_large(file, limit)
            if not pillow_only and image.format == "PPM":
                _keep_deep_colour(image)
            yield image if pillow_only or not _is_misread_tiff(image) else _tiff_values(file, limit)
    except Image.DecompressionBombError:
        raise _too_large(file, limit) from None
    except UnidentifiedImageError:
        if file.lower().endswith(_UNREADABLE_SUFFIXES):
            raise DataError(f"{file} is a HEIF image, which cannot be read. Save it as JPEG.") from None
        if pillow_only or not _starts_as_tiff(file):
            raise DataError(f"{file} is broken, or is not an image.") from None
        yield _tiff_values(file, limit)
    except FileNotFoundError as error:
        raise unreadable(Path(file), error) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise DataError(f"{file} is broken, or cannot be read: {error}") from None


def _too_large(file: str, limit: int) -> DataError:
    return DataError(f"{file} has more than {limit:,} pixels, which is the limit.")


def upright_size(image: Source) -> tuple[int, int]:
    """The height and width."""
    if isinstance(image, np.ndarray):
        return len(image), image.shape[1]
    return image.size if image.getexif().get(Tag.Orientation) in _TURNED else (image.height, image.width)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def is_deep(image: Source) -> bool:
    if isinstance(image, np.ndarray) or is_deep_grey(image):
        return True
    return any(_DEEP_COLOUR.search(str(tile.args)) for tile in image.tile[:1])


def deep_values(file: str, image: Source) -> Array:
    """Upright float32, shaped (height, width, channels): grey, RGB, or RGB and alpha."""
    if isinstance(image, np.ndarray):
        return image
    values = _upright_values(image)
    if not is_deep_grey(image):
        with opened(file) as again:
            assert not isinstance(again, np.ndarray)
            values *= 256
            values += _low_bytes(again)
    return values


def _upright_values(image: Image.Image) -> Array:
    ImageOps.exif_transpose(image, in_place=True)
    values: Array = np.atleast_3d(np.asarray(image, np.float32)).clip(-LARGEST, LARGEST)
    return values


def _keep_deep_colour(image: ImageFile.ImageFile) -> None:
    """Pillow would round a 16-bit PPM file to 8 bits."""
    tile = image.tile[0]
    if image.mode == "RGB" and tile.codec_name == "ppm" and tile.args[-1] > 255:  # type: ignore[index, operator]
        image.tile[0] = tile._replace(codec_name="raw", args="RGB;16B")


def _low_bytes(image: ImageFile.ImageFile) -> Array:
    """What Pillow drops of 16-bit colour. They are the high bytes under the other byte order."""

    def swapped(raw_mode: str) -> str:
        return _DEEP_COLOUR.sub(lambda match: match[1] + _OTHER_BYTE_ORDER[match[2]], raw_mode)

    if image.tile[0].args == "LA;16B":
        # This has no other byte order. Read as four channels, its second and fourth are the low bytes.
        image.tile[0] = image.tile[0]._replace(args="RGBA")
        return _upright_values(image)[..., [1, 1, 1, 3]]
    for index, tile in enumerate(image.tile):
        if isinstance(tile.args, tuple):
            image.tile[index] = tile._replace(args=(swapped(tile.args[0]), *tile.args[1:]))
        else:
            image.tile[index] = tile._replace(args=swapped(str(tile.args)))
    return _upright_values(image)


def _starts_as_tiff(file: str) -> bool:
    with open(file, "rb") as stream:
        return stream.read(4) in TiffImagePlugin.PREFIXES


def _is_misread_tiff(image: Image.Image) -> bool:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return False
    tags = image.tag_v2
    bits, kind = max(tags.get(Tag.BitsPerSample, (1,))), max(tags.get(Tag.SampleFormat, (_UNSIGNED,)))
    if len(image.getbands()) > 1:
        return bool(bits > 8 and tags.get(Tag.PlanarConfiguration) == _PLANAR)
    has_wrong_sign = (bits, kind) in ((8, _SIGNED), (32, _UNSIGNED))
    is_compressed = tags.get(Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED
    # libtiff has put the bytes in order, and Pillow swaps them again.
    return has_wrong_sign or (is_compressed and tags.prefix == b"MM" and image.mode in ("I", "F"))


def _tiff_values(file: str, limit: int) -> Array:
    import tifffile

    try:
        with tifffile.TiffFile(file) as tiff:
            page = tiff.pages.first
            has_alpha = _check_tiff(file, page, limit)
            planes, _, height, width, samples = page.shaped
            stored = page.asarray(maxworkers=1).reshape(planes, height, width, samples)
            orientation = page.tags.valueof(Tag.Orientation, 1)
    except DataError:
        raise
    except Exception as error:
        # A damaged file can raise nearly anything there.
        if "imagecodecs" in str(error):
            raise DataError(f"{file} is compressed in a way that needs `pip install imagecodecs`.") from None
        raise DataError(f"{file} is broken, or cannot be read: {error}") from None
    channels = []
    for plane in stored.transpose(0, 3, 1, 2).reshape(-1, height, width):
        with np.errstate(over="ignore"):
            image = Image.fromarray(plane.astype(np.float32))
        image.getexif()[Tag.Orientation] = orientation
        channels.append(_upright_values(image))
    if has_alpha:
        *colours, alpha = channels
        opaque = 1 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max
        channels = [*(colours * 3)[:3], np.nan_to_num(alpha / opaque).clip(0, 1) * OPAQUE]
    return np.dstack(channels)


def _check_tiff(file: str, page: Any, limit: int) -> bool:
    """Refuse what is no picture, and say whether the last sample of a pixel is alpha."""
    if page.imagelength * page.imagewidth > limit:
        raise _too_large(file, limit)
    if not page.imagelength * page.imagewidth:
        raise DataError(f"{file} is broken: it has no pixels.")
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS
    is_flat = page.imagedepth == 1 and page.photometric in _GREY_OR_RGB and page.dtype.kind in "uif"
    if not is_flat or page.samplesperpixel - has_alpha not in (1, 3):
        raise DataError(
            f"{file} is neither a grey nor an RGB picture: it holds {page.dtype} of shape {page.shape}. "
            "Save all such images as one .npy file, and train on that with `data: arrays`."
        )
    return has_alpha
