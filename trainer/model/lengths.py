"""A model's network for sequences that are padded to another length than in training."""

import dataclasses

from trainer.data.preprocessing import Preprocessing
from trainer.datasets import Examples
from trainer.errors import ConfigError, DataError
from trainer.features import features_of
from trainer.layers import Network
from trainer.model.definition import Definition, network_input


def at_length(
    definition: Definition, network: Network, preprocessing: Preprocessing
) -> tuple[Definition, Network, int]:
    """Both for the inputs of `preprocessing`, over the same weights, and the steps that the layers see."""
    trained = definition.preprocessing.array_shape[0]
    steps = max(preprocessing.array_shape[0], trained)
    definition = dataclasses.replace(definition, preprocessing=preprocessing)
    other = definition.network()
    other.weights = network.weights
    try:
        other.summary(network_input(preprocessing, other, steps)[1])
    except ConfigError:
        # Some weight or shape is tied to the number of steps.
        steps = trained
    return definition, other, steps


def check_lengths(examples: Examples, steps: int) -> None:
    """Refuse a sequence that would be cut short."""
    feature = features_of(examples.preprocessing).array
    if feature is None or feature.shape[0] <= steps:
        return
    real = feature.real_steps(examples.take(feature.array))
    if real is not None and (longest := int(real.sum(axis=1).max(initial=0))) > steps:
        raise DataError(
            f"A sequence has {longest:,} tokens, but this network takes at most {steps:,}, as one with"
            " positional_embedding or flatten does. Cut the sequences, or train on longer rows."
        )
