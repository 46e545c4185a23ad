"""`import_juice`: Juice's layers and weights as ours, behind inputs in Juice's own layout."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainer.backends import open_backend
from trainer.backends.interface import Array
from trainer.config import make_spec
from trainer.config.specs import Loss
from trainer.data.preprocessing import Preprocessing, Shape, Target
from trainer.datasets.targets import LABEL
from trainer.errors import ConfigError, ModelFileError
from trainer.interop.juice.file import LOSSES, JuiceLayer, JuiceModel, Refusal, read_juice
from trainer.model import Model
from trainer.model.definition import Definition
from trainer.model.model import FilePath

_MAX_VALUES = 2**26
_MAX_OUTPUTS = 2**20


def import_juice(path: FilePath) -> Model:
    """Read a model that Juice saved, or raise ModelFileError with the reason that it cannot be."""
    try:
        return _convert(read_juice(Path(path)))
    except Refusal as refusal:
        raise ModelFileError(f"{path}: {refusal}") from None
    except ConfigError as error:
        raise ModelFileError(f"{path}: has layers that cannot be built: {error.faults[0].message}") from None


def _convert(juice: JuiceModel) -> Model:
    layers = list(juice.layers)
    loss = layers.pop() if layers and layers[-1].kind in LOSSES else None
    _check_tensor_count(layers, juice.tensors)
    chain = _Chain(juice)
    for layer in layers:
        chain.add(layer)
    chain.arrange(channels_last=False)
    if math.prod(chain.shape) > _MAX_OUTPUTS:
        raise Refusal(f"claims an output of {chain.shape}, and the limit is {_MAX_OUTPUTS:,} values.")

    target, loss_spec = _task(layers[-1].kind, loss, chain.shape)
    preprocessing = Preprocessing("arrays", target, array_shape=juice.input_shape[1:])
    baseline = np.full(chain.shape, 1 / len(target.classes) if target.classes else 0.0)
    specs = tuple(make_spec("layers.Layer", layer) for layer in chain.layers)
    definition = Definition(specs, loss_spec, preprocessing, baseline)
    model = Model(definition, definition.network(), open_backend())
    model.set_weights(dict(zip(model.network.weights, chain.weights, strict=True)))
    return model


def _check_tensor_count(layers: Sequence[JuiceLayer], tensors: Sequence[Array]) -> None:
    weighted = sum(layer.kind in ("linear", "convolution") for layer in layers)
    if not weighted:
        raise Refusal("has no layer with weights.")
    if len(tensors) == weighted:
        raise Refusal(
            f"holds only {weighted} of its {2 * weighted} tensors. Juice 0.3.0 saves just the first half of "
            "them, and the rest cannot be recovered. Train and save again with a later version."
        )
    if len(tensors) != 2 * weighted:
        raise Refusal(f"is damaged: its layers need {2 * weighted} tensors, and it holds {len(tensors)}.")


def _task(ending: str, loss: JuiceLayer | None, shape: Shape) -> tuple[Target, Loss]:
    """What the model predicts, and its loss. Juice stores no class names, so classes are numbered."""
    named = loss.kind if loss else None
    if named == "negative_log_likelihood" and (ending != "log_softmax" or len(shape) != 1):
        raise Refusal("has a negative log-likelihood loss that does not follow a flat log-softmax.")
    if named == "mean_squared_error" or ending not in ("softmax", "log_softmax") or len(shape) != 1:
        return Target("values", (LABEL,), shape), make_spec("losses.Loss", "mean_squared_error")
    classes = tuple(map(str, range(shape[0])))
    if ending == "softmax":
        # Both class losses would transform the probabilities a second time.
        target = Target("soft_labels", (LABEL,), shape, classes=classes)
        return target, make_spec("losses.Loss", "mean_squared_error")
    if loss and loss.options["num_classes"] != len(classes):
        raise Refusal(f"has {len(classes)} outputs, but a loss for {loss.options['num_classes']} classes.")
    likelihood = make_spec("losses.Loss", {"negative_log_likelihood": {"num_classes": len(classes)}})
    return Target("classes", (LABEL,), (), "int32", classes), likelihood


class _Chain:
    """Our layers and weights for Juice's layers so far.

    `shape` is what Juice has at this point. We hold the same values as `held`, perhaps with channels last,
    and rearrange them only where a layer needs it. So the weights are those of the network that one would
    write here, and can start a run of it.
    """

    def __init__(self, juice: JuiceModel) -> None:
        self.layers: list[Any] = []
        self.weights: list[Array] = []
        self.tensors = iter(juice.tensors)
        self.shape = self.held = _checked(juice.input_shape[1:])
        self.channels_last = False

    def add(self, layer: JuiceLayer) -> None:
        if layer.kind in LOSSES:
            raise Refusal(f"has a loss, {layer.name!r}, that is not its last layer.")
        if layer.kind == "linear":
            self._linear(layer)
        elif layer.kind in ("convolution", "pooling"):
            self._spatial(layer)
        elif layer.kind == "reshape":
            shape = _checked(layer.options["shape"][1:])
            if math.prod(shape) != math.prod(self.shape):
                raise Refusal(f"has a reshape, {layer.name!r}, from {self.shape} to {shape} for each sample.")
            self.shape = shape
        elif layer.kind == "dropout":
            self.layers.append({"dropout": {"probability": round(layer.options["probability"], 6)}})
        else:
            if layer.kind in ("softmax", "log_softmax"):
                # Juice's runs over a whole sample, and ours along the last axis.
                self._hold((math.prod(self.shape),))
            self.layers.append(layer.kind)

    def arrange(self, channels_last: bool) -> None:
        """Hold the values in Juice's present shape."""
        if (self.held, self.channels_last) != (self.shape, channels_last):
            self._hold(self.shape)
            if channels_last:
                self.layers.append({"permute": {"axes": [1, 2, 0]}})
            self.channels_last = channels_last

    def _hold(self, shape: Shape) -> None:
        if self.channels_last:
            self.layers.append({"permute": {"axes": [2, 0, 1]}})
        if shape != self.held:
            self.layers.append({"reshape": {"shape": list(shape)}})
        self.held, self.channels_last = shape, False

    def _linear(self, layer: JuiceLayer) -> None:
        size = layer.options["output_size"]
        weight = self._tensor(layer, (size, math.prod(self.shape)))
        if self.channels_last:
            weight = weight.reshape(size, *self.held).transpose(0, 2, 3, 1).reshape(weight.shape)
        self.weights += [weight.T, self._tensor(layer, (1, size))[0]]
        self.layers += [*["flatten"] * (len(self.held) > 1), {"linear": {"output_size": size}}]
        self.shape = self.held = _checked((size,))
        self.channels_last = False

    def _spatial(self, layer: JuiceLayer) -> None:
        lists = {name: layer.options[name] for name in ("kernel", "stride", "padding")}
        if len(self.shape) != 3:
            raise Refusal(f"gives {self.shape} to {layer.name!r}, which needs (channels, height, width).")
        if any(len(sizes) != 1 for sizes in lists.values()) or lists["stride"] == (0,):
            raise Refusal(f"is damaged: {layer.name!r} needs one kernel size, one stride and one padding.")
        options = {name: sizes[0] for name, sizes in lists.items()}
        kernel, stride, padding = options.values()
        channels = layer.options.get("channels", self.shape[0])
        self.arrange(channels_last=True)
        if layer.kind == "pooling":
            self.layers.append({f"{layer.options['mode']}_pool": options})
        else:
            # Juice trains with true convolution, which flips the kernel, and never uses its second tensor.
            weight = self._tensor(layer, (channels, self.shape[0], kernel, kernel))
            next(self.tensors)
            self.weights.append(weight[:, :, ::-1, ::-1].transpose(2, 3, 1, 0))
            self.layers.append({"convolution": {"channels": channels, "bias": False, **options}})
        sizes = ((size + 2 * padding - kernel) // stride + 1 for size in self.shape[1:])
        self.shape = self.held = _checked((channels, *sizes))

    def _tensor(self, layer: JuiceLayer, shape: Shape) -> Array:
        tensor = next(self.tensors)
        if tensor.shape != shape:
            raise Refusal(f"is damaged: {layer.name!r} needs a tensor of {shape}, but has {tensor.shape}.")
        if not np.isfinite(tensor).all():
            raise Refusal(f"has weights in {layer.name!r} that are NaN or infinite.")
        return tensor


def _checked(shape: Shape) -> Shape:
    if not shape or min(shape) < 1 or math.prod(shape) > _MAX_VALUES:
        raise Refusal(f"claims samples of shape {shape}. They must have 1 to {_MAX_VALUES:,} values.")
    return shape
