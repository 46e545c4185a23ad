"""Finding and changing the `pretrained` layers among a network's specs, its heads' included."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from trainer.config import specs
from trainer.layers.wiring import INPUT, Block, BodyUse, Wiring, written_layers

Change = Callable[[specs.PretrainedLayer], specs.Layer]


def pretrained_layers(
    layers: Sequence[specs.Layer] | None, heads: Mapping[str, specs.Head] | None
) -> Iterator[specs.PretrainedLayer]:
    of_heads = (layer for head in (heads or {}).values() for layer in head.layers or ())
    every = written_layers([*(layers or ()), *of_heads])
    return (layer for layer in every if isinstance(layer, specs.PretrainedLayer))


def changed_layers(layers: Sequence[specs.Layer], change: Change) -> tuple[specs.Layer, ...]:
    def changed(layer: specs.Layer) -> specs.Layer:
        if isinstance(layer, Block):
            inner = changed_layers(layer.options.layers or (), change)
            return layer.replace(options=layer.options.replace(layers=inner))
        return change(layer) if isinstance(layer, specs.PretrainedLayer) else layer

    return tuple(map(changed, layers))


def changed_heads(heads: Mapping[str, specs.Head], change: Change) -> dict[str, specs.Head]:
    return {
        name: head.replace(layers=head.layers and changed_layers(head.layers, change))
        for name, head in heads.items()
    }


def changed_config(config: specs.Config, change: Change) -> specs.Config:
    if not any(pretrained_layers(config.layers, config.heads)):
        return config
    heads = config.heads and changed_heads(config.heads, change)
    return config.replace(layers=changed_layers(config.layers or (), change), heads=heads)


def without_body(layer: specs.PretrainedLayer) -> specs.Layer:
    """As a config writes it."""
    return layer.replace(options=layer.options.replace(body=None))


def public_name(model: str) -> str:
    """A folder loses those above it, which name its owner. No name on the hub starts with a dot."""
    return f"./{os.path.basename(model)}" if os.path.isabs(model) else model


def without_path(layer: specs.PretrainedLayer) -> specs.Layer:
    return layer.replace(options=layer.options.replace(model=public_name(layer.options.model)))


def folded(layers: Iterable[str], bodies: Collection[str]) -> list[str]:
    """For messages: the layers' names, with one for all those within each of the named `bodies`."""
    names = (next((body for body in bodies if layer.startswith(f"{body}.")), layer) for layer in layers)
    return list(dict.fromkeys(names))


def part_of(layer: str, bodies: Iterable[BodyUse]) -> str:
    """For messages: a body for its last layer, and a part such as `body.block3` for one within it."""
    for use in bodies:
        if layer.startswith(f"{use.name}."):
            return use.name if layer == use.nodes[-1].name else layer.rpartition(".")[0]
    return layer


def body_inputs(config: specs.Config, columns: Sequence[str]) -> dict[str, specs.PretrainedConfig]:
    """For each input, the first resolved layer that reads it. One that names no input counts for `input`."""
    if not any(pretrained_layers(config.layers, config.heads)):
        return {}
    heads, inputs = (
        {name: head.layers or () for name, head in (config.heads or {}).items()},
        (INPUT, *columns),
    )
    uses = Wiring(config.layers, inputs, has_data=False, heads=heads).bodies
    return {use.source: use.spec.options for use in reversed(uses) if use.source in inputs}
