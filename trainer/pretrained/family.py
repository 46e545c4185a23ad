"""What a family makes of a config.json: our layers, and where in the model's file each of their weights is.

A family is a function in a module of this folder, marked with `@family`. No list names it.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainer.data.preprocessing import Array
from trainer.layers.wiring import part_names
from trainer.model.state_dict import TORCH_NAMES, torch_axes
from trainer.pretrained.repository import CONFIG_FILE, PretrainedError, Repository, Settings

MOST_BLOCKS = 100
MOST_FEATURES = 2**15


class Source(NamedTuple):
    """One of our weights is `convert` of the file's tensors with these names."""

    names: tuple[str, ...]
    convert: Callable[..., Array]


def _from_torch(*parts: Array) -> Array:
    """Matrices or kernels, with their outputs joined, in our layout."""
    joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return joined.transpose(np.argsort(torch_axes(joined.ndim)))


class Part:
    """Layers in the form that a config gives them, where `input` is what the part is given.

    Each method adds a layer called `name`, with the weights of the PyTorch module `prefix + module`.
    """

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.layers: list[Any] = []
        self.sources: dict[str, Source] = {}

    def add(self, kind: str, **options: Any) -> None:
        self.layers.append({kind: options})

    def take(self, weight: str, *names: str, convert: Callable[..., Array] = np.asarray) -> None:
        self.sources[weight] = Source(tuple(self.prefix + name for name in names), convert)

    def linear(self, name: str, module: str, size: int) -> None:
        self.add("linear", name=name, output_size=size)
        self.take(f"{name}.weight", f"{module}.weight", convert=_from_torch)
        self.take(f"{name}.bias", f"{module}.bias")

    def convolution(self, name: str, module: str, channels: int, bias: bool, **options: Any) -> None:
        self.add("convolution", name=name, channels=channels, bias=bias, **options)
        self.take(f"{name}.weight", f"{module}.weight", convert=_from_torch)
        if bias:
            self.take(f"{name}.bias", f"{module}.bias")

    def layer_norm(self, name: str, module: str, epsilon: float) -> None:
        self.add("layer_norm", name=name, epsilon=epsilon)
        self._take_vectors(name, module, "scale", "bias")

    def batch_norm(self, name: str, module: str) -> None:
        self.add("batch_norm", name=name)
        self._take_vectors(name, module, "scale", "bias", "running_mean", "running_variance")

    def _take_vectors(self, name: str, module: str, *weights: str) -> None:
        for weight in weights:
            self.take(f"{name}.{weight}", f"{module}.{TORCH_NAMES.get(weight, weight)}")

    def attention(
        self, name: str, inputs: Sequence[str], output: str, heads: int, dropout: float = 0
    ) -> None:
        """`inputs` are the modules of the query, the key and the value."""
        self.add("attention", name=name, heads=heads, dropout=dropout)
        weights, biases = ([f"{module}.{each}" for module in inputs] for each in ("weight", "bias"))
        self.take(f"{name}.input_weight", *weights, convert=_from_torch)
        self.take(f"{name}.input_bias", *biases, convert=lambda *parts: np.concatenate(parts))
        self.take(f"{name}.output_weight", f"{output}.weight", convert=_from_torch)
        self.take(f"{name}.output_bias", f"{output}.bias")


@dataclass
class Architecture:
    """The parts run in this order. `tuned_blocks` counts the last `blocks`, and `end` goes with the last."""

    stem: Part
    blocks: list[Part]
    end: Part
    pooling: Part
    reads: dict[str, Any]
    """What it needs of its input, as further fields of the schema's Body."""
    rename: Callable[[str], str] = field(default=str)
    """From a name in the file to the name that the parts use, such as without a task model's prefix."""

    def body(self) -> dict[str, Any]:
        """Plain values for the schema's Body."""
        blocks = [block.layers for block in self.blocks]
        parts = {"stem": self.stem.layers, "end": self.end.layers, "pooling": self.pooling.layers}
        return {**parts, "blocks": blocks, **self.reads}

    def sources(self) -> dict[str, Source]:
        """By the name of each weight within the body."""
        parts = zip(
            part_names(len(self.blocks)), [self.stem, *self.blocks, self.end, self.pooling], strict=True
        )
        return {f"{name}.{weight}": source for name, part in parts for weight, source in part.sources.items()}


Family = Callable[[Settings, Repository], Architecture]
_FAMILIES: dict[str, tuple[str, Family]] = {}


def family(title: str, *model_types: str) -> Callable[[Family], Family]:
    """Marks the function for these values of `model_type` in a config.json, or of timm's `architecture`."""

    def register(function: Family) -> Family:
        _FAMILIES.update(dict.fromkeys(model_types, (title, function)))
        return function

    return register


@functools.cache
def _families() -> dict[str, tuple[str, Family]]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        # That one would load the hub's client, which a folder does not need.
        if module.name != "hub":
            importlib.import_module(f"{__package__}.{module.name}")
    return _FAMILIES


def architecture_of(repository: Repository) -> Architecture:
    config = repository.settings(CONFIG_FILE)
    model_type = str(config.get("architecture") or config.get("model_type", "unnamed"))[:60]
    if model_type not in _families():
        titles = ", ".join(sorted({title for title, _ in _families().values()}))
        raise PretrainedError(
            f"{repository.name} has the architecture {model_type!r}, which is not supported."
            f" The supported families are {titles}."
        )
    return _families()[model_type][1](config, repository)
