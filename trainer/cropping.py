"""Where an image is cut, on which the readers of files and the `resize` layer must agree."""

from collections.abc import Sequence


def centre_crop(
    old: Sequence[int], new: Sequence[int], crop: float
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The size to scale an image to, and the corner from which to keep `new`, rounded as transformers does.

    `crop` is the fraction of the tighter side that is kept. With 0, the image is stretched.
    """
    if not crop:
        return tuple(new), (0, 0)
    tight = 0 if old[0] * new[1] <= old[1] * new[0] else 1
    side = int(new[tight] / crop + 1e-6)
    scaled = tuple(side * each // old[tight] for each in old)
    return scaled, tuple((whole - kept) // 2 for whole, kept in zip(scaled, new, strict=True))
