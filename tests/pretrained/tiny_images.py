"""Tiny image models of each family with random weights, saved as their publishers save them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

WIDTH = 8
MOMENTS = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
TRANSFORMER = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 2, "patch_size": 4}


def write_model(folder, config, shapes, processor=None, prefix=""):
    folder, random = Path(folder), np.random.default_rng(0)
    folder.mkdir()
    tensors = {}
    for name, shape in shapes.items():
        values = random.standard_normal(shape) * (0.3 if len(shape) == 1 else np.prod(shape[1:]) ** -0.5)
        is_scale = len(shape) == 1 and name.endswith(("weight", "running_var", "lambda1"))
        tensors[prefix + name] = (np.exp(values) if is_scale else values).astype(np.float32)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    (folder / "README.md").write_text("---\nlicense: mit\n---\nA model for tests.\n")
    return folder


def affine(module, *shape):
    return {f"{module}.weight": shape, f"{module}.bias": shape[:1]}


def _convolution(module, outputs, inputs, kernel):
    norm = {
        f"{module}.normalization.{name}": (outputs,)
        for name in ("weight", "bias", "running_mean", "running_var")
    }
    return {f"{module}.convolution.weight": (outputs, inputs, kernel, kernel), **norm}


def resnet(folder, layer_type="bottleneck"):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]}
    shapes = _convolution("embedder.embedder", 8, 3, 7)
    for block, (inputs, outputs) in {
        "0.layers.0": (8, 8),
        "1.layers.0": (8, 16),
        "1.layers.1": (16, 16),
    }.items():
        inner = outputs // 4
        layers = [(inner, inputs, 1), (inner, inner, 3), (outputs, inner, 1)]
        for index, layer in enumerate(
            [(outputs, inputs, 3), (outputs, outputs, 3)] if layer_type == "basic" else layers
        ):
            shapes |= _convolution(f"encoder.stages.{block}.layer.{index}", *layer)
        if inputs != outputs:
            shapes |= _convolution(f"encoder.stages.{block}.shortcut", outputs, inputs, 1)
    processor = {"size": 16, "crop_pct": 0.8, "resample": 3, **MOMENTS}
    return write_model(
        folder, {"model_type": "resnet", "layer_type": layer_type, **sizes}, shapes, processor, "resnet."
    )


def basic_resnet(folder):
    return resnet(folder, "basic")


def _transformer(side, norms, inner, outer):
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, side**2 + 1, WIDTH),
    }
    shapes |= affine("embeddings.patch_embeddings.projection", WIDTH, 3, 4, 4) | affine("layernorm", WIDTH)
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for module in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes |= affine(f"{block}.attention.{module}", WIDTH, WIDTH)
        shapes |= affine(f"{block}.{norms[0]}", WIDTH) | affine(f"{block}.{norms[1]}", WIDTH)
        shapes |= affine(f"{block}.{inner}", 16, WIDTH) | affine(f"{block}.{outer}", WIDTH, 16)
    return shapes


def vit(folder):
    config = {"model_type": "vit", "image_size": 16, "intermediate_size": 16, **TRANSFORMER}
    shapes = _transformer(4, ("layernorm_before", "layernorm_after"), "intermediate.dense", "output.dense")
    return write_model(folder, config, shapes, {"size": 16}, "vit.")


def dinov2(folder):
    shapes = _transformer(6, ("norm1", "norm2"), "mlp.fc1", "mlp.fc2")
    shapes |= {
        f"encoder.layer.{block}.layer_scale{each}.lambda1": (WIDTH,) for block in (0, 1) for each in (1, 2)
    }
    sizes = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}, "do_center_crop": True}
    config = {"model_type": "dinov2", "image_size": 24, "mlp_ratio": 2, **TRANSFORMER}
    return write_model(folder, config, shapes, {"resample": 3, **sizes, **MOMENTS})


def write_photos(folder="photos", count=24):
    """Reddish and bluish noise, of several sizes."""
    random = np.random.default_rng(1)
    for index in range(count):
        pixels = random.integers(0, 160, (24 + index % 5 * 4, 30 + index % 3 * 5, 3))
        pixels[..., index % 2 * 2] += 90
        path = Path(folder, ("red", "blue")[index % 2], f"{index:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return sorted(Path(folder).glob("*/*.png"))


def photo_config(training=None, data=None, **pretrained):
    return {
        "data": data or {"images": {"path": "photos"}},
        "split": {"validation": 0.2, "test": 0.2},
        "layers": [{"pretrained": {"model": "tiny", "name": "body", **pretrained}}, "linear"],
        "training": {"epochs": 1, "batch_size": 4, **(training or {})},
        "backend": "reference",
    }
