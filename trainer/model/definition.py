"""Everything about a model but its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from trainer import graph
from trainer.backends.interface import Array
from trainer.config import specs
from trainer.data.preprocessing import Preprocessing, RawInput, Shape
from trainer.datasets.examples import CACHED
from trainer.errors import ModelFileError
from trainer.features import features_of
from trainer.graph import BATCH, Computation, DType, Tensor
from trainer.layers import Masked, Network
from trainer.layers.bodies import changed_heads, changed_layers, pretrained_layers, without_path
from trainer.model.ensemble import Ensemble
from trainer.model.file import pack_tensor, unpack_tensor
from trainer.model.rules import RULES
from trainer.tasks import Objective, Task, task_of

_DTYPES = {np.dtype(numpy_type): dtype for dtype, numpy_type in graph.NUMPY_TYPES.items()}


@dataclass(frozen=True)
class Recipe:
    """Mirrors the schema's Recipe: `folds` networks of one definition, and their weight for each head."""

    name: str
    definition: "Definition"
    folds: int
    weights: tuple[float, ...]


@dataclass(frozen=True)
class Calibration:
    """Mirrors the schema's Calibration."""

    temperature: float = 1.0
    offsets: tuple[float, ...] = ()
    margin: float = 0.0


@dataclass(frozen=True)
class Definition:
    """Mirrors the schema's Definition. The layers and loss have every inferred size filled in."""

    layers: tuple[specs.Layer, ...]
    loss: specs.Loss | None
    preprocessing: Preprocessing
    baseline: Array
    epoch: int = 0
    positive: str = ""
    heads: Mapping[str, specs.Head] = field(default_factory=dict)
    """If there are any, they have the losses and positive classes."""
    recipes: tuple[Recipe, ...] = ()
    """Those of an ensemble, whose own `preprocessing` stores all that they read. It has no layers."""
    calibrations: tuple[Calibration, ...] = ()
    rule_weights: tuple[float, ...] = ()
    """Of `RULES`, if a backtest has blended them into the forecast."""
    width: float = 0.0

    @property
    def parts(self) -> tuple["Definition", ...]:
        """For scoring each head as if it were a model of its own. With no heads, just this."""
        spans = self.preprocessing.target.output_spans
        return tuple(
            Definition(
                head.layers or (), head.loss, own, self.baseline[span], self.epoch, head.positive or ""
            )
            for head, own, span in zip(self.heads.values(), self.preprocessing.by_head, spans, strict=True)
        ) or (self,)

    @property
    def has_trees(self) -> bool:
        return any(layer.kind == "trees" for layer in self.layers)

    def of_recipe(self, name: str) -> "Definition":
        """That of the recipe with this name, or else this one."""
        return next((recipe.definition for recipe in self.recipes if recipe.name == name), self)

    @property
    def objective(self) -> Objective:
        return Objective(self.preprocessing, self.loss, self.heads)

    @property
    def task(self) -> Task:
        """Of a definition with no heads, as each of `parts` is."""
        return task_of(self.preprocessing.target, self.preprocessing.series.horizon)

    def to_plain(self, with_paths: bool = False) -> dict[str, Any]:
        """Only a checkpoint has paths, since a model is passed on."""
        baseline = pack_tensor("baseline", self.baseline.astype(np.float64))
        fields = dict(vars(self))
        if not with_paths and any(pretrained_layers(self.layers, self.heads)):
            fields["layers"] = changed_layers(self.layers, without_path)
            fields["heads"] = changed_heads(self.heads, without_path)
        return fields | {
            "preprocessing": self.preprocessing.to_plain(),
            "baseline": baseline,
            "recipes": [
                vars(each) | {"definition": each.definition.to_plain(with_paths)} for each in self.recipes
            ],
            "calibrations": list(map(asdict, self.calibrations)),
        }

    @staticmethod
    def from_spec(stored: specs.Definition) -> "Definition":
        preprocessing = Preprocessing.from_plain(stored.preprocessing.plain())
        baseline = unpack_tensor(stored.baseline)
        losses = [stored.loss, *(head.loss for head in stored.heads.values())]
        if sum(map(bool, losses)) != len(preprocessing.target.parts):
            raise ModelFileError("The model does not have one loss for each of its targets.")
        if stored.rule_weights and (
            len(stored.rule_weights) != len(RULES) or not preprocessing.scales_windows
        ):
            raise ModelFileError("The model has weights for rules that it cannot have.")
        recipes = [
            Recipe(each.name, Definition.from_spec(each.definition), each.folds, each.weights)
            for each in stored.recipes
        ]
        return Definition(
            stored.layers,
            stored.loss,
            preprocessing,
            baseline,
            stored.epoch,
            stored.positive,
            stored.heads,
            recipes=tuple(recipes),
            calibrations=tuple(
                Calibration(each.temperature, each.offsets, each.margin) for each in stored.calibrations
            ),
            rule_weights=stored.rule_weights,
            width=stored.width,
        )

    def network(self) -> Network:
        if self.recipes:
            return Ensemble(self)
        fitted = self.preprocessing
        inputs = features_of(fitted).input_names
        return Network(self.layers, 0, fitted.target, fitted.vocabulary_size, inputs=inputs, heads=self.heads)


def graph_dtype(numpy_type: Any) -> DType:
    return _DTYPES[np.dtype(numpy_type)]


def batch_placeholder(raw: RawInput) -> Tensor:
    return graph.placeholder(raw.name, (BATCH, *raw.shape), graph_dtype(raw.dtype))


def cached_placeholders(shapes: Mapping[str, Shape]) -> dict[str, Tensor]:
    """By layer, and named as the arrays that fill them."""
    return {name: graph.placeholder(CACHED + name, (BATCH, *shape)) for name, shape in shapes.items()}


def reading_only(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Computation:
    """The computation that takes those of `inputs` that `outputs` need."""
    needed = set(Computation(outputs=outputs).tensors())
    return Computation([each for each in inputs if each in needed], outputs)


def network_input(
    preprocessing: Preprocessing, network: Network, steps: int | None = None
) -> tuple[dict[str, Tensor], dict[str, Tensor | Masked]]:
    """Placeholders for a batch of raw inputs, and what the layers get from them."""
    features = features_of(preprocessing)
    raw = {each.name: batch_placeholder(each) for each in features.raw_inputs}
    if isinstance(network, Ensemble):
        return raw, dict(raw)
    return raw, features.encode(raw, network.parameter, steps)
