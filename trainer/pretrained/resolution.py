"""From a `pretrained` layer as a config writes it, to one that holds its body's layers."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from trainer.config import make_spec, specs
from trainer.errors import ConfigError
from trainer.layers.bodies import changed_config, public_name
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.pretrained.family import architecture_of
from trainer.pretrained.repository import PretrainedError, open_repository

# The rate that suits a new head would wipe out what the body has learned.
BODY_RATE_FACTOR = 0.1


def resolve(
    config: specs.Config,
    earlier: Callable[[], Sequence[specs.PretrainedLayer]],
    ranks: Ranks,
    observer: Observer,
) -> specs.Config:
    """The config with the body, the revision, the size and the rate of each pretrained layer.

    A body comes from the `earlier` layers of a checkpoint or a model, if they have it, and so needs no files.
    """
    known = functools.cache(earlier)

    def resolved(layer: specs.PretrainedLayer) -> specs.Layer:
        options = layer.options
        _check_options(layer)
        model, revision, plain = ranks.broadcast_result(lambda: _body(options, known(), observer))
        body = make_spec("layers.Body", plain, options.fault("", "model").place)
        assert isinstance(body, specs.Body)
        if (options.tuned_blocks or 0) > len(body.blocks):
            raise options.error(f"{model} has only {len(body.blocks)} blocks.", "tuned_blocks")
        if options.size and not body.image:
            raise options.error(f"size is for images, which {model} does not read.", "size")
        size = options.size or _size(config, options, body)
        if layer.learning_rate_factor is None and not (layer.frozen or layer.share):
            layer = layer.replace(learning_rate_factor=BODY_RATE_FACTOR)
        return layer.replace(options=options.replace(model=model, revision=revision, size=size, body=body))

    return changed_config(config, resolved)


def _check_options(layer: specs.PretrainedLayer) -> None:
    if layer.initializer or layer.bias_initializer:
        raise layer.error("pretrained starts from the model's weights, and takes no initializer.")
    if layer.frozen and layer.options.tuned_blocks:
        raise layer.error("frozen keeps every block as it is. Remove it, or tuned_blocks.", "frozen")


def _body(
    options: specs.PretrainedConfig, earlier: Sequence[specs.PretrainedLayer], observer: Observer
) -> tuple[str, str | None, Any]:
    """The model, its revision and its body as plain values, which can be sent to other ranks."""
    for stored in (layer.options for layer in earlier):
        if stored.body and _is_same_model(options, stored):
            return stored.model, stored.revision, stored.body.plain()
    try:
        repository = open_repository(options.model, options.revision, observer)
        body = architecture_of(repository).body()
    except PretrainedError as error:
        raise ConfigError(options.fault(str(error), "model")) from None
    return (
        options.model,
        repository.revision,
        body | {"licence": repository.licence(), "asked": options.revision},
    )


def _is_same_model(asked: specs.PretrainedConfig, stored: specs.PretrainedConfig) -> bool:
    if asked.model == stored.model:
        return asked.revision in (None, stored.revision, stored.body and stored.body.asked)
    # A folder that has gone may be taken for a name on the hub, or have moved with its config.
    is_gone = not (os.path.isabs(asked.model) and os.path.isdir(asked.model))
    return is_gone and public_name(stored.model) == public_name(os.path.abspath(asked.model))


def _size(config: specs.Config, options: specs.PretrainedConfig, body: specs.Body) -> tuple[int, ...] | None:
    """None leaves images as the data gives them, where the output may have to line up with a target."""
    data = config.data.options if config.data else None
    if body.image is None or (isinstance(data, specs.ImagesConfig) and data.targets):
        return None
    if isinstance(data, specs.ImagesConfig):
        return data.size or body.image.size
    if isinstance(data, specs.TableConfig):
        return data.features.image_size or body.image.size
    return body.image.size if options.pooled else None
