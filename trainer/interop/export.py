"""`export`: a model to an ONNX file that ONNX Runtime has checked, or its weights to PyTorch."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from trainer.data.preprocessing import Shape
from trainer.errors import InputError, TrainerError
from trainer.files import refuse_input_as_output, write_whole
from trainer.interop.pytorch import write_state_dict
from trainer.model import load
from trainer.model.model import FilePath, Model
from trainer.model.safetensors_file import is_safetensors

if TYPE_CHECKING:
    from trainer.interop.onnx.model import Signature

# A protocol buffer holds less than 2 GiB, and the nodes need some of it.
_MAX_WEIGHT_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Export:
    """How to call an exported model, and how far ONNX Runtime's result was from ours, relatively.

    A file of weights alone has no `signature`, and `tensors` has their shapes.
    """

    signature: "Signature | None"
    difference: float
    tensors: Mapping[str, Shape] = field(default_factory=dict)


def export(
    model: Model | FilePath,
    path: FilePath,
    *,
    size: int | Sequence[int] | None = None,
    length: int | None = None,
) -> Export:
    """Write `model` as ONNX, with its preprocessing inside. Needs the `onnx` extra.

    The file takes images of `size`, or tokens padded to `length`. Left out, each is that of training.
    A path that ends in .safetensors gets the weights alone, with PyTorch's names and layouts.
    """
    model = model if isinstance(model, Model) else load(model)
    refuse_input_as_output(Path(path), [model.path])
    if is_safetensors(Path(path)):
        if size is not None or length is not None:
            raise InputError("A safetensors file holds only weights, so it takes no --size or --length.")
        return Export(None, 0.0, write_state_dict(model, Path(path)))
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise TrainerError("Exporting needs the onnx extra. In a clone, run: pip install '.[onnx]'")
    from trainer.interop.onnx.check import check
    from trainer.interop.onnx.model import to_onnx
    from trainer.interop.onnx.sizes import with_length, with_size

    if sum(weight.nbytes for weight in model.weights.values()) > _MAX_WEIGHT_BYTES:
        raise InputError("This model has over 2 GB of weights, which one ONNX file cannot hold.")
    if size is not None:
        model = with_size(model, size)
    if length is not None:
        model = with_length(model, length)
    exported, signature = to_onnx(model)
    contents = exported.SerializeToString()
    difference = check(contents, signature, model)
    write_whole(Path(path), contents)
    return Export(signature, difference)
