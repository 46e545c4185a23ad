"""A Juice model file as plain values. It has no magic number or checksum, so nothing in it is trusted."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import capnp
import numpy as np

from trainer.backends.interface import Array
from trainer.config.schema import message_type, snake_case
from trainer.errors import ModelFileError
from trainer.interop.juice.packed import OversizedError, unpack
from trainer.layers.wiring import MAX_LAYERS
from trainer.model.file import is_model_file

LOSSES = ("negative_log_likelihood", "mean_squared_error")
# Packing shrinks only zeros, by up to a thousand times. Real weights hardly shrink at all.
_MAX_INFLATION = 16
_SPARE_BYTES = 2**22
_MAX_AXES = 8
_MAX_NAMES = 8
_ONLY_JUICE = "Only model files of the Rust framework Juice can be imported."
# How the files of other frameworks start.
_OTHER_FORMATS = {
    "a safetensors file": rb'(?s).{4}\0{4}\{\s*"',
    "a zip archive, as PyTorch, Keras and NumPy write": rb"PK\x03\x04",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an HDF5 file": rb"\x89HDF",
    "a GGUF file": rb"GGUF",
    "a TensorFlow Lite model": rb"(?s).{4}TFL3",
    "an ONNX model": rb"\x08[\x03-\x1f][\x12\x1a\x3a]",
    "a NumPy array": rb"\x93NUMPY",
}


class Refusal(Exception):
    """Why a file cannot be imported, worded to follow its name."""


@dataclass(frozen=True)
class JuiceLayer:
    name: str
    kind: str
    options: dict[str, Any]


@dataclass(frozen=True)
class JuiceModel:
    """A plain chain of layers. The input's shape starts with the batch."""

    input_shape: tuple[int, ...]
    layers: list[JuiceLayer]
    tensors: list[Array]


def read_juice(path: Path) -> JuiceModel:
    try:
        if is_model_file(path):
            raise Refusal("is a trainer model already.")
        data = path.read_bytes()
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror}.") from None
    for name, magic in _OTHER_FORMATS.items():
        if re.match(magic, data):
            raise Refusal(f"is {name}. {_ONLY_JUICE}")
    try:
        message = unpack(data, len(data) * _MAX_INFLATION + _SPARE_BYTES)
        # The limit counts every access, and stops a small file from expanding through shared pointers.
        words = len(message) // 2 + 64 * MAX_LAYERS
        with message_type("foreign/juice.Model").from_bytes(message, traversal_limit_in_words=words) as root:
            return _model(root)
    except OversizedError:
        raise Refusal(
            "is truncated, damaged or not a Juice model: it claims far more data than it holds. "
            + _ONLY_JUICE
        ) from None
    except (capnp.KjException, RuntimeError, ValueError):
        raise Refusal(f"is truncated, damaged or not a Juice model. {_ONLY_JUICE}") from None


def _model(root: Any) -> JuiceModel:
    if root.network.which() != "sequential":
        raise Refusal("is not a Juice model: it holds no sequential network.")
    network, weights = root.network.sequential, root.weights
    inputs = network.inputs
    if not inputs:
        raise Refusal("does not give the shape of its input.")
    layers = _chain(network)
    if len(inputs) > 1 + any(layer.kind in LOSSES for layer in layers):
        raise Refusal(f"has {len(inputs)} inputs, and a model here has one.")
    if len(weights) > 2 * len(layers):
        raise Refusal("is damaged: it has more tensors than its layers could use.")
    return JuiceModel(_sizes(inputs[0].shape), layers, [_tensor(weight.tensor) for weight in weights])


def _chain(network: Any) -> list[JuiceLayer]:
    """The layers in order, with nested sequentials spread out."""
    layers = []
    # The names that the latest result goes by. A layer that names an input must name one of these.
    latest = {network.inputs[0].name}
    for count, (layer, has_ended) in enumerate(_walk(network)):
        if count > 3 * MAX_LAYERS:
            raise Refusal(f"has more than {MAX_LAYERS} layers.")
        kind, name = snake_case(str(layer.which())), layer.name[:60]
        if len(layer.inputs) > 1 + (kind in LOSSES) or len(layer.outputs) > 1:
            raise Refusal(f"is not a plain chain: {name!r} has several inputs or outputs.")
        if not has_ended and layer.inputs and layer.inputs[0] not in latest:
            raise Refusal(f"is not a plain chain: {name!r} does not read the layer before it.")
        if len(layer.sharedWeights) > _MAX_NAMES or any(weight.name for weight in layer.sharedWeights):
            raise Refusal(f"has a layer, {name!r}, that shares weights by name, which cannot be imported.")
        if kind == "rnn":
            raise Refusal(
                f"has an RNN layer, {name!r}. Juice's RNN mixes the samples of a batch in its output, "
                "so there is no right result to reproduce."
            )
        if kind != "sequential":
            layers.append(JuiceLayer(name, kind, _options(getattr(layer, str(layer.which())))))
            latest = set(layer.outputs)
        elif has_ended:
            latest.update(layer.outputs)
        elif layer.sequential.inputs:
            latest.add(layer.sequential.inputs[0].name)
    return layers


def _walk(network: Any) -> Iterator[tuple[Any, bool]]:
    """Each layer, and a sequential once more where it ends. The reader limits how deep they nest."""
    for layer in network.layers:
        yield layer, False
        if layer.which() == "sequential":
            yield from _walk(layer.sequential)
            yield layer, True


def _options(struct: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name in struct.schema.fieldnames if struct is not None else ():
        value = getattr(struct, name)
        if not isinstance(value, int | float):
            value = str(value) if name == "mode" else _sizes(value)
        options[snake_case(name)] = value
    return options


def _sizes(stored: Any) -> tuple[int, ...]:
    if len(stored) > _MAX_AXES:
        raise Refusal(f"is damaged: it has a shape of {len(stored):,} axes.")
    return tuple(stored)


def _tensor(stored: Any) -> Array:
    shape, values = _sizes(stored.shape), stored.values
    if math.prod(shape) != len(values):
        raise Refusal(f"is damaged: a tensor of shape {shape} holds {len(values):,} values.")
    return np.fromiter(values, np.float32, len(values)).reshape(shape)
