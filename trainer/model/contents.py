"""What a model holds, as plain values for `inspect` and `validate` to show."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from trainer.config import specs
from trainer.features import features_of
from trainer.graph import fixed_size
from trainer.layers import LayerSummary
from trainer.layers.wiring import BodyUse
from trainer.model.definition import Definition, network_input
from trainer.model.file import read_file, steps_taken
from trainer.model.rules import RULES


class ColumnDescription(TypedDict):
    name: str
    type: str
    encoding: str


class InputDescription(TypedDict):
    type: str
    shape: tuple[int, ...]
    parameters: int


class TargetDescription(TypedDict):
    kind: str
    names: tuple[str, ...]
    classes: tuple[str, ...]


class HeadDescription(TargetDescription):
    loss: Any
    weight: float
    layer_specs: list[Any]


class ForecastDescription(TypedDict):
    window: int
    horizon: int
    season: int
    future: tuple[str, ...]
    blend: dict[str, float]
    """The weights of the network and of each rule, if a backtest has chosen any."""


class LayerDescription(TypedDict):
    """The shape and the count are None where they depend on data that was not read."""

    name: str
    kind: str
    shape: tuple[int, ...] | None
    parameters: int | None
    frozen: bool


class PretrainedDescription(TypedDict):
    """A folder has no revision, and not every model names its licence."""

    layer: str
    model: str
    revision: str | None
    licence: str | None


class Description(TypedDict, total=False):
    """A plain dict. Without data it has only `layers`. What is `Any` has the form that a config gives it."""

    data: str
    columns: list[ColumnDescription]
    target: TargetDescription
    forecast: ForecastDescription
    input_shape: tuple[int, ...]
    padding_token: int | None
    named_inputs: dict[str, InputDescription]
    layers: list[LayerDescription]
    parameters: int
    pretrained: list[PretrainedDescription]
    thresholds: dict[str, float]
    loss: Any
    heads: dict[str, HeadDescription]
    """If there are any, they take the place of `loss`."""

    members: "dict[str, Description]"
    """An ensemble's recipes. It has no layers of its own."""
    temperatures: list[float]
    """Those of a calibrated ensemble: one for each head that has classes."""

    # Of a recipe.
    folds: int
    weight: float

    # Of a config that was validated.
    rows: dict[str, int]
    notes: list[str]

    # Of a file. Only a checkpoint has the last two.
    kind: Literal["model", "checkpoint"]
    format_version: int
    epoch: int
    layer_specs: list[Any]
    weights: dict[str, tuple[int, ...]]
    step: int
    config: dict[str, Any]


def describe_layers(layers: Iterable[LayerSummary]) -> list[LayerDescription]:
    return [
        LayerDescription(
            name=each.name, kind=each.kind, shape=each.shape, parameters=each.parameters, frozen=each.frozen
        )
        for each in layers
    ]


def _as_written(layers: Sequence[specs.Layer]) -> list[Any]:
    return [layer.plain(internal=False) for layer in layers]


def _describe_body(use: BodyUse) -> PretrainedDescription:
    options = use.spec.options
    licence = options.body.licence if options.body else ""
    return {
        "layer": use.name,
        "model": options.model,
        "revision": options.revision,
        "licence": licence or None,
    }


def _describe_forecast(definition: Definition) -> ForecastDescription:
    series, weights = definition.preprocessing.series, definition.rule_weights
    return {
        "window": series.window,
        "horizon": series.horizon,
        "season": max(series.season, 1),
        "future": series.future,
        "blend": {"network": max(1 - sum(weights), 0.0), **dict(zip(RULES, weights, strict=True))}
        if weights
        else {},
    }


def _with_members(contents: Description, definition: Definition) -> Description:
    members = contents["members"] = {}
    for recipe in definition.recipes:
        own = members[recipe.name] = describe(recipe.definition)
        own["folds"], own["weight"] = recipe.folds, sum(recipe.weights) / len(recipe.weights)
        own["layer_specs"] = _as_written(recipe.definition.layers)
    contents["parameters"] = sum(own["folds"] * own["parameters"] for own in members.values())
    for index, column in enumerate(contents["columns"]):
        encodings = dict.fromkeys(own["columns"][index]["encoding"] for own in members.values())
        column["encoding"] = " or ".join(encodings)
    calibrated = zip(definition.parts, definition.calibrations, strict=False)
    contents["temperatures"] = [each.temperature for part, each in calibrated if part.task.is_classification]
    return contents


def describe(definition: Definition) -> Description:
    preprocessing, network = definition.preprocessing, definition.network()
    layers = [] if definition.recipes else network.summary(network_input(preprocessing, network)[1])
    parameters = [weight.variable for weight in network.weights.values() if not weight.is_statistic]
    features, target = features_of(preprocessing), preprocessing.target
    contents: Description = {
        "data": preprocessing.kind,
        "columns": [
            {"name": name, "type": type, "encoding": encoding} for name, type, encoding in features.describe()
        ],
        "target": {"kind": target.kind, "names": target.names, "classes": target.classes},
        "input_shape": features.shape,
        "padding_token": preprocessing.padding_token,
        "named_inputs": {
            each.name: {"type": each.column_type, "shape": each.shape, "parameters": each.parameter_count}
            for each in features.named.values()
        },
        "layers": describe_layers(layers),
        "parameters": sum(fixed_size(variable.shape) for variable in parameters),
    }
    if preprocessing.kind == "series":
        contents["forecast"] = _describe_forecast(definition)
    if network.bodies:
        contents["pretrained"] = list(map(_describe_body, network.bodies))
    contents["thresholds"] = definition.objective.thresholds
    if definition.loss:
        contents["loss"] = definition.loss.plain(internal=False)
    contents["heads"] = {
        name: {
            "kind": own.kind,
            "names": own.names,
            "classes": own.classes,
            "loss": head.plain(internal=False)["loss"],
            "weight": head.weight,
            "layer_specs": _as_written(head.layers or ()),
        }
        for (name, head), own in zip(definition.heads.items(), target.heads, strict=True)
    }
    return _with_members(contents, definition) if definition.recipes else contents


def describe_file(path: Path) -> Description:
    stored = read_file(path)
    definition = Definition.from_spec(stored.definition)
    contents: Description = {
        "kind": "checkpoint" if stored.checkpoint else "model",
        "format_version": stored.format_version,
        "epoch": definition.epoch,
        **describe(definition),
        "layer_specs": _as_written(definition.layers),
        "weights": {name: values.shape for name, values in stored.weights.items()},
    }
    if checkpoint := stored.checkpoint:
        contents |= {
            "step": steps_taken(checkpoint.state),
            "config": checkpoint.config.plain(internal=False),
        }
    return contents
