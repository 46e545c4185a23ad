"""What a model holds, as plain values for `inspect` and `validate` to show."""

import dataclasses
from pathlib import Path
from typing import Any

from trainer.features import features_of
from trainer.graph import fixed_size
from trainer.model.definition import Definition, network_input
from trainer.model.file import read_file


def describe(definition: Definition) -> dict[str, Any]:
    preprocessing, network = definition.preprocessing, definition.network()
    layers = network.summary(network_input(preprocessing, network)[1])
    parameters = [weight.variable for weight in network.weights.values() if not weight.is_statistic]
    features, target = features_of(preprocessing), preprocessing.target
    return {
        "data": preprocessing.kind,
        "columns": [
            {"name": name, "type": type, "encoding": encoding} for name, type, encoding in features.describe()
        ],
        "target": {"kind": target.kind, "names": target.names, "classes": target.classes},
        "input_shape": features.shape,
        "layers": [dataclasses.asdict(layer) for layer in layers],
        "parameters": sum(fixed_size(variable.shape) for variable in parameters),
        "loss": definition.loss.plain(),
    }


def describe_file(path: Path) -> dict[str, Any]:
    stored = read_file(path)
    definition = Definition.from_spec(stored.definition)
    contents = {
        "kind": "checkpoint" if stored.checkpoint else "model",
        "format_version": stored.format_version,
        "epoch": definition.epoch,
        **describe(definition),
        "layer_specs": [layer.plain() for layer in definition.layers],
        "weights": {name: values.shape for name, values in stored.weights.items()},
    }
    if checkpoint := stored.checkpoint:
        contents |= {
            "step": int(checkpoint.state["step"]),
            "config": checkpoint.config.plain(),
        }
    return contents
