"""How a model wants its images, from transformers' preprocessor_config.json or timm's pretrained_cfg."""

from typing import Any, NamedTuple

from trainer.pretrained.family import Part
from trainer.pretrained.repository import Repository, Settings

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_MOST_PIXELS = 4096
# Pillow's number for it.
_BILINEAR = 2
# ConvNeXt's processor, which Microsoft's ResNets use, stretches an image to this size or more.
_LEAST_STRETCHED = 384


class Processor(NamedTuple):
    """`crop` is as for the `resize` layer. `mean` and `std` are of pixels from 0 to 1."""

    size: list[int]
    crop: float | None
    filter: str
    mean: list[float]
    std: list[float]

    @property
    def reads(self) -> dict[str, Any]:
        return {"image": {"size": self.size, "crop": self.crop, "filter": self.filter}}

    def stem(self, prefix: str = "") -> Part:
        part = Part(prefix)
        # With three of each, a grey image repeats to fit.
        part.add("normalize", name="normalize", mean=(self.mean * 3)[:3], std=(self.std * 3)[:3])
        return part


def transformers_processor(config: Settings, repository: Repository, usual: Processor) -> Processor:
    """What the file leaves out is as `usual` for the family."""
    settings = repository.settings("preprocessor_config.json", required=False)
    is_cropped = settings.get("do_center_crop") and settings.get("crop_size")
    if not settings.get("size"):
        size, crop = usual.size, usual.crop
    elif is_cropped:
        size = _size(settings, "crop_size")
        crop = min(min(size) / min(_size(settings, "size")), 1.0)
    else:
        size, crop = _size(settings, "size"), None
        if settings.get("crop_pct") and size[0] < _LEAST_STRETCHED:
            crop = settings.number("crop_pct", 0.1, 1)
        elif isinstance(sizes := settings.get("size"), dict) and "shortest_edge" in sizes:
            crop = None if settings.get("crop_pct") else 1.0
    resample = settings.get("resample")
    chosen = usual.filter if resample is None else "bilinear" if resample == _BILINEAR else "bicubic"
    mean, std = _moments(settings, "image_mean", "image_std", usual.mean, usual.std)
    if not settings.get("do_normalize", True):
        mean, std = [0.0], [1.0]
    factor = settings.number("rescale_factor", 1e-6, 1, 1 / 255) if settings.get("do_rescale", True) else 1
    config.choice("num_channels", (3,), 3)
    mean, std = ([each / (255 * factor) for each in values] for values in (mean, std))
    return Processor(size, crop, chosen, mean, std)


def timm_processor(config: Settings) -> Processor:
    settings = config.section("pretrained_cfg")
    channels, *size = settings.numbers("input_size", int, 1, _MOST_PIXELS, [3, 224, 224])
    if channels != 3 or len(size) != 2:
        raise settings.error("input_size", "3 channels, a height and a width")
    crop = None if settings.get("crop_mode") == "squash" else settings.number("crop_pct", 0.1, 1, 0.875)
    chosen = "bilinear" if settings.get("interpolation") == "bilinear" else "bicubic"
    return Processor(size, crop, chosen, *_moments(settings, "mean", "std", *IMAGENET))


def _moments(
    settings: Settings, mean_key: str, std_key: str, mean: list[float], std: list[float]
) -> tuple[list[float], list[float]]:
    return (
        settings.numbers(mean_key, int | float, -255, 255, mean),
        settings.numbers(std_key, int | float, 1e-6, 255, std),
    )


def _size(settings: Settings, key: str) -> list[int]:
    if not isinstance(settings.get(key), dict):
        return (settings.numbers(key, int, 1, _MOST_PIXELS) * 2)[:2]
    sizes = settings.section(key)
    names = ("shortest_edge",) * 2 if sizes.get("shortest_edge") else ("height", "width")
    return [sizes.integer(name, _MOST_PIXELS) for name in names]
