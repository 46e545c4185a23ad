"""A run's first weights: drawn from the seed, or taken from another model by layer name."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from trainer.config import specs
from trainer.data.notes import listed
from trainer.data.preprocessing import Column, Preprocessing
from trainer.errors import ModelFileError
from trainer.graph import Shape
from trainer.layers import Network
from trainer.layers.bodies import folded, pretrained_layers
from trainer.model.definition import Definition
from trainer.model.file import read_file
from trainer.model.safetensors_file import is_safetensors
from trainer.model.tensors import Values, lazy_variable
from trainer.observer import Observer
from trainer.training.torch_start import refuse_pickle, report_groups, torch_weights


def earlier_columns(start_from: str | None, checkpoint: Path | None, recipe: str) -> tuple[Column, ...]:
    """The columns of `start_from`. A checkpoint has them too, so resuming does not need that file."""
    if start_from is None:
        return ()
    try:
        stored = read_file(checkpoint if checkpoint and checkpoint.exists() else Path(start_from))
    except ModelFileError:
        # Reported with its place when the weights are read.
        return ()
    earlier = Definition.from_spec(stored.definition).of_recipe(recipe).preprocessing
    if earlier.kind == "text":
        return (Column("", "characters", categories=earlier.target.classes),)
    return earlier.columns


def warm_start_weights(
    training: specs.TrainingConfig, network: Network, preprocessing: Preprocessing, observer: Observer
) -> dict[str, Values]:
    """The weights of `start_from` for each layer that matches whole, with a report of which did."""
    if training.start_from is None:
        return {}
    path = Path(training.start_from)
    try:
        if is_safetensors(path):
            return torch_weights(path, network, preprocessing, observer)
        refuse_pickle(path)
        stored = read_file(path)
    except ModelFileError as error:
        raise training.error(str(error), "start_from") from None
    if stored.definition.recipes:
        message = f"{path} is a blend of several networks. Start from a model without folds or members."
        raise training.error(message, "start_from")
    weights = stored.weights
    theirs = _by_layer((name, array.shape) for name, array in weights.items())
    ours = _by_layer((name, weight.variable.shape) for name, weight in network.weights.items())
    earlier = Definition.from_spec(stored.definition)
    earlier_network = earlier.network() if any(pretrained_layers(earlier.layers, earlier.heads)) else None
    foreign = _of_other_models(network, earlier_network) if earlier_network else set()
    taken = [layer for layer in ours if ours[layer] == theirs.get(layer) and layer not in foreign]
    bodies = [use.name for each in (network, earlier_network) if each for use in each.bodies]
    if not taken:
        message = (
            "No layer here matches one of this model's in name, shape and pretrained model."
            if foreign
            else "No layer here matches one of this model's in name and shape."
        ) + f" It has {listed(folded(theirs, bodies))}."
        raise training.error(message, "start_from")
    others = [each for each in ours if each not in taken and each not in foreign]
    groups = {
        f"Taken from {training.start_from}": taken,
        "Started from its own weights, being another pretrained model there": sorted(foreign),
        "Started afresh, having another shape there": [each for each in others if each in theirs],
        "Started afresh, having no layer of that name there": [each for each in others if each not in theirs],
        "Left behind, having no layer of that name here": [
            each for each in theirs if each not in ours and each not in foreign
        ],
    }
    report_groups({heading: folded(layers, bodies) for heading, layers in groups.items()}, observer)
    if not _mean_the_same(earlier.preprocessing, preprocessing):
        observer.warn("That model had other columns, categories or classes. Weights are taken by position.")
    return {name: weights[name] for layer in taken for name in ours[layer]}


def first_weights(network: Network, warm_weights: Mapping[str, Values]) -> dict[str, Values]:
    return {
        name: warm_weights[name]
        if name in warm_weights
        else lazy_variable(weight.variable, weight.initial_values)
        for name, weight in network.weights.items()
    }


def _of_other_models(ours: Network, theirs: Network) -> set[str]:
    """The layers of each body whose namesake is another model. Two models may have blocks of one shape.

    A copy of a model in a folder of its name counts as that model.
    """
    namesakes = {use.name: use for use in theirs.bodies}
    layers: set[str] = set()
    for use in ours.bodies:
        if other := namesakes.get(use.name):
            sources = use.spec.options, other.spec.options
            names = {os.path.basename(each.model) for each in sources}
            if len(names) > 1 or len({each.revision for each in sources} - {None}) > 1:
                layers.update(node.name for node in (*use.nodes, *other.nodes))
    return layers


def _by_layer(shapes: Iterable[tuple[str, Shape]]) -> dict[str, dict[str, Shape]]:
    layers: dict[str, dict[str, Shape]] = {}
    for name, shape in shapes:
        layers.setdefault(name.rpartition(".")[0], {})[name] = shape
    return layers


def _mean_the_same(theirs: Preprocessing, ours: Preprocessing) -> bool:
    """A head that only one of the two has takes no weights, so its classes do not matter."""
    columns = [[(column.name, column.categories) for column in each.columns] for each in (theirs, ours)]
    if not (theirs.target.heads or ours.target.heads):
        return columns[0] == columns[1] and theirs.target.classes == ours.target.classes
    earlier = theirs.target.classes_by_name
    return columns[0] == columns[1] and all(
        earlier.get(name, classes) == classes for name, classes in ours.target.classes_by_name.items()
    )
