"""ResNet (He et al., 2015), as timm and as transformers store it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainer.pretrained.family import MOST_BLOCKS, MOST_FEATURES, Architecture, Part, family
from trainer.pretrained.processors import IMAGENET, Processor, timm_processor, transformers_processor
from trainer.pretrained.repository import Repository, Settings

# The blocks of each stage, and whether they are bottlenecks.
_TIMM = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet26": ((2, 2, 2, 2), True),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
_EXPANSION = 4

_Modules = tuple[str, str]
"""A convolution and its batch norm."""


class _Names(NamedTuple):
    stem: _Modules
    block: Callable[[int, int], str]
    layer: Callable[[int], _Modules]
    shortcut: _Modules


_TIMM_NAMES = _Names(
    ("conv1", "bn1"),
    lambda stage, index: f"layer{stage + 1}.{index}.",
    lambda index: (f"conv{index + 1}", f"bn{index + 1}"),
    ("downsample.0", "downsample.1"),
)
_TRANSFORMERS_NAMES = _Names(
    ("embedder.embedder.convolution", "embedder.embedder.normalization"),
    lambda stage, index: f"encoder.stages.{stage}.layers.{index}.",
    lambda index: (f"layer.{index}.convolution", f"layer.{index}.normalization"),
    ("shortcut.convolution", "shortcut.normalization"),
)


@family("ResNet", *_TIMM)
def timm_resnet(config: Settings, repository: Repository) -> Architecture:
    depths, is_bottleneck = _TIMM[config.choice("architecture", tuple(_TIMM))]
    config.choice("model_args", ({},), {})
    widths = [width * (_EXPANSION if is_bottleneck else 1) for width in (64, 128, 256, 512)]
    return _resnet(_TIMM_NAMES, timm_processor(config), 64, depths, widths, is_bottleneck)


@family("ResNet", "resnet")
def transformers_resnet(config: Settings, repository: Repository) -> Architecture:
    config.choice("hidden_act", ("relu",), "relu")
    config.choice("downsample_in_first_stage", (False,), False)
    config.choice("downsample_in_bottleneck", (False,), False)
    depths = config.numbers("depths", int, 1, MOST_BLOCKS)
    widths = config.numbers("hidden_sizes", int, _EXPANSION, MOST_FEATURES)
    if len(depths) != len(widths) or sum(depths) > MOST_BLOCKS:
        raise config.error("depths", f"one for each of hidden_sizes, and at most {MOST_BLOCKS} in all")
    is_bottleneck = config.choice("layer_type", ("basic", "bottleneck"), "bottleneck") == "bottleneck"
    processor = transformers_processor(config, repository, Processor([224, 224], 0.875, "bicubic", *IMAGENET))
    first = config.integer("embedding_size", MOST_FEATURES, 64)
    return _resnet(_TRANSFORMERS_NAMES, processor, first, depths, widths, is_bottleneck)


def _resnet(
    names: _Names,
    processor: Processor,
    channels: int,
    depths: Sequence[int],
    widths: Sequence[int],
    is_bottleneck: bool,
) -> Architecture:
    stem, blocks, pooling = processor.stem(), [], Part()
    _normalized_convolution(stem, "", names.stem, channels, 7, 2)
    stem.add("relu")
    stem.add("max_pool", kernel=3, stride=2, padding=1)
    for stage, (depth, width) in enumerate(zip(depths, widths, strict=True)):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            blocks.append(block := Part(names.block(stage, index)))
            _fill_block(block, names, channels, width, stride, is_bottleneck)
            channels = width
    pooling.add("global_pool")
    return Architecture(
        stem, blocks, Part(), pooling, processor.reads, lambda name: name.removeprefix("resnet.")
    )


def _fill_block(
    block: Part, names: _Names, channels: int, width: int, stride: int, is_bottleneck: bool
) -> None:
    inner = width // _EXPANSION
    bottleneck = [(inner, 1, 1), (inner, 3, stride), (width, 1, 1)]
    convolutions = bottleneck if is_bottleneck else [(width, 3, stride), (width, 3, 1)]
    for index, geometry in enumerate(convolutions):
        if index:
            block.add("relu")
        _normalized_convolution(block, str(index + 1), names.layer(index), *geometry)
    shortcut = "input"
    if channels != width or stride > 1:
        _normalized_convolution(block, "_shortcut", names.shortcut, width, 1, stride, inputs="input")
        shortcut = "norm_shortcut"
    block.add("add", inputs=[f"norm{len(convolutions)}", shortcut])
    block.add("relu")


def _normalized_convolution(
    part: Part, suffix: str, modules: _Modules, channels: int, kernel: int, stride: int, **options: str
) -> None:
    geometry = {"kernel": kernel, "stride": stride, "padding": kernel // 2}
    part.convolution(f"convolution{suffix}", modules[0], channels, bias=False, **geometry, **options)
    part.batch_norm(f"norm{suffix}", modules[1])
