"""A model's weights as a safetensors file that PyTorch's `load_state_dict` takes."""

from pathlib import Path

import numpy as np

from trainer.data.preprocessing import Array, Shape
from trainer.errors import InputError
from trainer.files import write_whole
from trainer.model import Model
from trainer.model.state_dict import torch_modules


def write_state_dict(model: Model, path: Path) -> dict[str, Shape]:
    """Returns the shape of each tensor written."""
    import safetensors.numpy

    if model.definition.recipes:
        raise InputError(
            "This model is a blend of several networks, which no state dict can hold. Export it as ONNX."
        )
    weights = model.weights
    tensors: dict[str, Array] = {}
    for layer, own in torch_modules(model.definition.preprocessing, model.network).items():
        tensors |= {f"{layer}.{each.name}": each.to_torch(weights.pop(name)) for name, each in own.items()}
        if f"{layer}.running_mean" in tensors:
            tensors[f"{layer}.num_batches_tracked"] = np.zeros((), np.int64)
    write_whole(path, safetensors.numpy.save(tensors, {"format": "pt"}))
    return {name: values.shape for name, values in tensors.items()}
