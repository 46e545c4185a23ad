"""Leaving the trees that were never grown out of a saved model."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from trainer.config import specs
from trainer.layers.trees import Forest
from trainer.model.definition import Definition
from trainer.model.tensors import Values


def with_grown_trees(
    definition: Definition, weights: Mapping[str, Values]
) -> tuple[Definition, Mapping[str, Values]]:
    """The same model, up to the last tree that has a value in any leaf. Without trees, nothing changes.

    `weights` may be those of several folds, whose names differ before a slash. They all keep as many.
    """
    if not definition.has_trees:
        return definition, weights
    # Boosting allows no weights but those of one `trees` layer.
    arrays = {name: np.asarray(values) for name, values in weights.items()}
    leaves = (values for name, values in arrays.items() if name.endswith(f".{Forest._fields[-1]}"))
    count = max(int(np.flatnonzero(each.any((1, 2))).max(initial=0)) for each in leaves) + 1
    layers = tuple(
        layer.replace(options=layer.options.replace(count=count))
        if isinstance(layer, specs.TreesLayer)
        else layer
        for layer in definition.layers
    )
    return dataclasses.replace(definition, layers=layers), {
        name: each[:count] for name, each in arrays.items()
    }
