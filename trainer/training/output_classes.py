"""Reading whole numbers as classes where the shape of the network's output says that they are."""

import dataclasses
import math
from collections.abc import Sequence

from trainer.config import specs
from trainer.data import Needs, Notes, Preprocessing, Progress, Target
from trainer.datasets import Dataset, load_dataset
from trainer.errors import InputError
from trainer.features import features_of
from trainer.layers import Network
from trainer.model.definition import network_input

# An image of whole numbers below this is a mask. Masks often mark unlabelled pixels with 255.
_MOST_MASK_CLASSES = 64
_UNLABELLED = 255
_PIXELS_SAMPLED = 1 << 22


def load_for_layers(
    config: specs.Config, needs: Needs, layers: Sequence[specs.Layer], progress: Progress
) -> tuple[Dataset, Notes]:
    """The data as `needs` asks, or with classes as targets if that is what the layers give scores for.

    A mask of 21 classes and the next tokens of a text have too many values to pass for classes on their own.
    """

    def load(needs: Needs) -> tuple[Dataset, Notes]:
        notes = Notes(progress)
        return load_dataset(config.data, config.split, config.seed, needs, notes), notes

    first = dataset, _ = load(needs)
    preprocessing, target = dataset.preprocessing, dataset.preprocessing.target
    may_change = target.shape and not target.heads and (needs.target == "infer" or target.holds_indexes)
    if not layers or not may_change or (needs.resumed and needs.resumed.target == target):
        return first
    if _output_shape(layers, preprocessing, target) == target.output_shape and not _is_mask(dataset, needs):
        return first
    places = target.shape[:-1] if target.shape[-1] == 1 else target.shape
    shape = _output_shape(layers, preprocessing, Target("classes", target.names, places, "int32", ("0", "1")))
    is_sized = _output_shape(layers, preprocessing, None) is not None
    if shape is None or shape[:-1] != places or shape[-1] < 2:
        return first
    # Not every token, or class of a mask, need occur. So there the last layer's size counts the classes.
    count = shape[-1] if places and is_sized else 0
    try:
        second = dataset, _ = load(dataclasses.replace(needs, target="classes", class_count=count))
    except InputError:
        return first
    return second if places or dataset.preprocessing.target.output_shape == shape else first


def _output_shape(
    layers: Sequence[specs.Layer], preprocessing: Preprocessing, target: Target | None
) -> tuple[int, ...] | None:
    network = Network(
        layers,
        0,
        target,
        preprocessing.vocabulary_size,
        inputs=features_of(preprocessing).input_names,
        may_trace=True,
    )
    return network.output_shape(network_input(preprocessing, network)[1])


def _is_mask(dataset: Dataset, needs: Needs) -> bool:
    target = dataset.preprocessing.target
    if dataset.train.task.is_classification or target.shape[2:] != (1,) or not needs.scale_target:
        return False
    values = dataset.train.targets(0, _PIXELS_SAMPLED // math.prod(target.shape) + 1)
    are_labels = (values >= 0) & (values < _MOST_MASK_CLASSES) | (values == _UNLABELLED)
    return bool(are_labels.all() and not (values % 1).any())
