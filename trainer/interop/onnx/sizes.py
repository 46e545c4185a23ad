"""The model that an export holds, for inputs of another size or length than in training."""

from collections.abc import Sequence

import numpy as np

from trainer.errors import InputError
from trainer.features import features_of
from trainer.model import Model
from trainer.model.any_size import AnySize
from trainer.model.lengths import at_length

_LONGEST_SIDE, _MOST_STEPS = 4096, 100_000


def with_size(model: Model, size: int | Sequence[int]) -> Model:
    """For images of this height and width, or of one number for both."""
    sides = tuple(np.ravel(size).tolist())
    if len(sides) not in (1, 2) or not all(type(side) is int and 0 < side <= _LONGEST_SIDE for side in sides):
        raise InputError(
            f"size is a height and a width, or one number for both, from 1 to {_LONGEST_SIDE:,}."
        )
    if not model.definition.preprocessing.is_tiled:
        raise InputError(
            "size is for a model of paired images that were cut into tiles, as `fit: tile` does. This one "
            "takes inputs of its training size only. Leave size out."
        )
    any_size = AnySize(model.definition, model.network, model.inference)
    return Model(*any_size.network_at((sides * 2)[:2]), model.inference.backend)


def with_length(model: Model, length: int) -> Model:
    """For rows of tokens that are padded to this length."""
    if not isinstance(length, int | np.integer) or not 0 < length <= _MOST_STEPS:
        raise InputError(f"length is a whole number from 1 to {_MOST_STEPS:,}.")
    preprocessing = model.definition.preprocessing
    feature = features_of(preprocessing).array
    if feature is None or preprocessing.padding_token is None:
        raise InputError(
            "length is for a model of padded arrays of tokens. This one reads as many steps as in training, "
            "as `predict` does. Leave length out."
        )
    padded = feature.fitted_to(np.empty((0, length), feature.dtype))
    definition, network, steps = at_length(model.definition, model.network, padded)
    if steps < length:
        raise InputError(
            f"This network takes at most {steps:,} tokens, as one with positional_embedding or flatten does. "
            "Lower length, or train on longer rows."
        )
    return Model(definition, network, model.inference.backend, steps)
