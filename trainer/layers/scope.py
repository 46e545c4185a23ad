"""What a layer's function can ask for besides its input: weights, random numbers and a way to refuse."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trainer import graph
from trainer.errors import ConfigError
from trainer.graph import BATCH, Size, Tensor
from trainer.layers import initializers
from trainer.layers.initializers import Array, Initializer
from trainer.layers.masks import Alignment
from trainer.layers.wiring import INPUT, Node


@dataclass
class Weight:
    """A variable that a model saves: a parameter, or a running statistic."""

    variable: Tensor
    initializer: Initializer
    seed: int
    is_statistic: bool = False
    frozen: bool = False
    learning_rate_factor: float | None = None

    @property
    def trainable(self) -> bool:
        return not self.is_statistic and not self.frozen

    def initial_values(self) -> Array:
        """Drawn from the seed and the name alone, so that other layers do not change them."""
        random = np.random.default_rng([self.seed % 2**64, zlib.crc32(self.variable.name.encode())])
        return self.initializer(graph.concrete(self.variable.shape, 0), random)


@dataclass
class Build:
    """What all layers share while a network's graph is made. `step` is None for prediction.

    `least_momentum` is the smallest fraction of a running statistic that this step's batch may make up.
    """

    weights: dict[str, Weight]
    seed: int
    step: Tensor | None
    batch_size: int | None
    least_momentum: Tensor | None = None
    cached: Mapping[str, Tensor] = field(default_factory=dict)
    """Outputs of layers that were computed beforehand, with sequences at their full length."""
    updates: dict[Tensor, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    lengths: dict[str, Tensor] = field(default_factory=dict)
    """For each output with padding, the number of real steps in each row."""
    alignments: dict[str, Alignment] = field(default_factory=dict)
    """For each of those outputs, that of the input whose steps it has."""
    draws: int = 0
    replayed: int = 0
    """The operations of custom layers so far."""


def shown(shape: Sequence[Size]) -> str:
    """A shape as users see it, without the batch."""
    return f"({', '.join(str(size) for size in shape if size is not BATCH)})"


class Scope:
    """One layer's view of a build."""

    def __init__(self, build: Build, node: Node, inputs: Sequence[Tensor]) -> None:
        self.build = build
        self.node = node
        self.inputs = inputs
        self.used: list[Weight] = []
        self.input_lengths = [build.lengths.get(name) for name in node.inputs]
        self.lengths = self.input_lengths[0]
        """Each row's real steps, or None without padding. A layer that changes them sets its output's."""

    @property
    def training(self) -> bool:
        return self.build.step is not None

    def parameter(self, name: str, shape: Sequence[int], default: Initializer) -> Tensor:
        """A learned tensor. One whose name ends in "bias" follows the config's `bias_initializer`."""
        asked = self.node.bias_initializer if name.endswith("bias") else self.node.initializer
        return self._weight(name, shape, initializers.chosen(asked, default), is_statistic=False)

    def statistic(self, name: str, shape: Sequence[int], initializer: Initializer) -> Tensor:
        """A saved tensor that the layer itself changes, through `build.updates`."""
        return self._weight(name, shape, initializer, is_statistic=True)

    def _weight(
        self, name: str, shape: Sequence[int], initializer: Initializer, is_statistic: bool
    ) -> Tensor:
        owner, weights = self.node.owner, self.build.weights
        full_name = f"{owner}.{name}"
        if full_name not in weights:
            if owner != self.node.name:
                raise self.error(f"'{owner}' has no {name} to share.", "share")
            variable = graph.weight(full_name, shape)
            weights[full_name] = Weight(variable, initializer, self.build.seed, is_statistic)
        weight = weights[full_name]
        if weight.variable.shape != tuple(shape):
            found = shown(weight.variable.shape)
            raise self.error(f"This {name} is {shown(shape)}, but that of '{owner}' is {found}.", "share")
        weight.frozen |= self.node.frozen
        if (factor := self.node.learning_rate_factor) is not None:
            if (earlier := weight.learning_rate_factor) is not None and not math.isclose(factor, earlier):
                message = f"'{owner}' has a learning_rate_factor of {earlier:g}, but {factor:g} here."
                raise self.error(f"{message} Shared weights have one rate: set it in one place.", "share")
            weight.learning_rate_factor = factor
        self.used.append(weight)
        return weight.variable

    def uniform(self, shape: Sequence[Size]) -> Tensor:
        """Random floats in [0, 1), new at each training step."""
        assert self.build.step is not None
        self.build.draws += 1
        return graph.uniform(graph.random_key(self.build.seed, self.build.step, self.build.draws), shape)

    def record(self, y: Tensor) -> None:
        """Make `y` and its lengths known to later layers."""
        build, name = self.build, self.node.name
        if name in build.cached:
            y = build.cached[name][(slice(None), *map(slice, y.shape[1:]))]
        build.outputs[name] = y
        if self.lengths is not None:
            build.lengths[name] = self.lengths
            build.alignments[name] = next(
                build.alignments[each] for each in self.node.inputs if each in build.lengths
            )

    def error(self, message: str, *keys: str | int) -> ConfigError:
        return self.node.spec.error(message, *keys)

    def cannot_mask(self, action: str) -> ConfigError:
        """The error for a layer that would lose track of the padding."""
        return self.error(
            f"{self.node.kind} {action}, so it cannot keep the padding out. Put it after a layer that ends"
            " the sequence, such as global_pool, or set `padding_token: none` to take padding for a symbol."
        )

    def needs(self, wanted: str, fix: str = "") -> ConfigError:
        """The error for inputs of the wrong shape."""
        given = " and ".join(
            f"{'the data' if name == INPUT else repr(name)} gives {shown(x.shape)}"
            for name, x in zip(self.node.inputs, self.inputs, strict=True)
        )
        return self.error(f"{self.node.kind} needs {wanted}, but {given}. {fix}".rstrip())
