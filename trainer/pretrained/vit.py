"""The Vision Transformer (Dosovitskiy et al., 2020) and DINOv2 (Oquab et al., 2023)."""

from collections.abc import Callable

from trainer.pretrained.family import MOST_BLOCKS, MOST_FEATURES, Architecture, Part, family
from trainer.pretrained.processors import IMAGENET, Processor, transformers_processor
from trainer.pretrained.repository import Repository, Settings

_MOST_PATCHES_A_SIDE = 256
_QUERY_KEY_VALUE = [f"attention.attention.{name}" for name in ("query", "key", "value")]


@family("ViT", "vit")
def vit(config: Settings, repository: Repository) -> Architecture:
    inner = config.integer("intermediate_size", MOST_FEATURES, 3072)

    def fill(block: Part, width: int, heads: int, epsilon: float) -> None:
        block.layer_norm("norm1", "layernorm_before", epsilon)
        block.attention("attention", _QUERY_KEY_VALUE, "attention.output.dense", heads)
        block.add("add", name="attended", inputs=["input", "attention"])
        block.layer_norm("norm2", "layernorm_after", epsilon)
        block.linear("linear1", "intermediate.dense", inner)
        block.add("gelu")
        block.linear("linear2", "output.dense", width)
        block.add("add", inputs=["attended", "linear2"])

    side = config.integer("image_size", 4096, 224)
    usual = Processor([side, side], None, "bilinear", [0.5], [0.5])
    return _transformer(config, transformers_processor(config, repository, usual), "vit.", 16, 1e-12, fill)


@family("DINOv2", "dinov2")
def dinov2(config: Settings, repository: Repository) -> Architecture:
    config.choice("use_swiglu_ffn", (False,), False)
    ratio = config.number("mlp_ratio", 1, 16, 4)

    def fill(block: Part, width: int, heads: int, epsilon: float) -> None:
        block.layer_norm("norm1", "norm1", epsilon)
        block.attention("attention", _QUERY_KEY_VALUE, "attention.output.dense", heads)
        block.add("layer_scale", name="scale1")
        block.add("add", name="attended", inputs=["input", "scale1"])
        block.layer_norm("norm2", "norm2", epsilon)
        block.linear("linear1", "mlp.fc1", int(width * ratio))
        block.add("gelu")
        block.linear("linear2", "mlp.fc2", width)
        block.add("layer_scale", name="scale2")
        block.add("add", inputs=["attended", "scale2"])
        for number in (1, 2):
            block.take(f"scale{number}.scale", f"layer_scale{number}.lambda1")

    usual = Processor([224, 224], 0.875, "bicubic", *IMAGENET)
    return _transformer(config, transformers_processor(config, repository, usual), "dinov2.", 14, 1e-6, fill)


def _transformer(
    config: Settings,
    processor: Processor,
    prefix: str,
    usual_patch: int,
    usual_epsilon: float,
    fill: Callable[[Part, int, int, float], None],
) -> Architecture:
    config.choice("hidden_act", ("gelu",), "gelu")
    config.choice("qkv_bias", (True,), True)
    width = config.integer("hidden_size", MOST_FEATURES, 768, least=2)
    heads = config.integer("num_attention_heads", width, 12)
    epsilon = config.number("layer_norm_eps", 1e-30, 1, usual_epsilon)
    patch = config.integer("patch_size", 256, usual_patch)
    side = config.integer("image_size", patch * _MOST_PATCHES_A_SIDE, 224, least=patch) // patch

    stem = processor.stem("embeddings.")
    stem.convolution("patches", "patch_embeddings.projection", width, bias=True, kernel=patch, stride=patch)
    stem.add("patch_sequence", name="sequence", grid=side)
    stem.take(
        "sequence.positions", "position_embeddings", convert=lambda all: all[0, 1:].reshape(side, side, -1)
    )
    # The class token is always first, so its position is part of it.
    stem.take(
        "sequence.class_token",
        "cls_token",
        "position_embeddings",
        convert=lambda token, positions: token[0, 0] + positions[0, 0],
    )
    depth = config.integer("num_hidden_layers", MOST_BLOCKS, 12)
    blocks, end, pooling = [Part(f"encoder.layer.{index}.") for index in range(depth)], Part(), Part()
    for block in blocks:
        fill(block, width, heads, epsilon)
    end.layer_norm("norm", "layernorm", epsilon)
    pooling.add("slice", axis=0, stop=1)
    pooling.add("flatten")
    return Architecture(stem, blocks, end, pooling, processor.reads, lambda name: name.removeprefix(prefix))
