"""A config's heads: what is wrong with them, and what they leave to be filled in."""

from collections.abc import Iterator, Mapping

from trainer.config import make_spec, specs
from trainer.data import Needs
from trainer.data.notes import listed
from trainer.errors import Fault, suggestion
from trainer.layers import ends_in_activation
from trainer.layers.custom.loss import acts_as, scales_target
from trainer.layers.ends import last_layers
from trainer.tasks import target_need

Heads = Mapping[str, specs.Head]
End = specs.Head | specs.Config
"""What has last layers, a loss and a positive class."""

_WHY_NOT = {
    "series": "A series forecasts all its targets from one output. List them under `target`.",
    "arrays": "Arrays have one array of targets. Save the data as a table, with a column for each head.",
    "images": "A folder gives an image one target. List the images in a table, with the type `image`.",
    "text": "A text has one target, its next character.",
}


def ends_of(config: specs.Config) -> list[End]:
    """One for each part of the target."""
    return list(config.heads.values()) if config.heads else [config]


def head_faults(config: specs.Config) -> Iterator[Fault]:
    """Those that show without the data."""
    if config.heads is None:
        return
    if config.data.kind != "table":
        yield config.fault(f"Only a table can have heads. {_WHY_NOT[config.data.kind]}", "heads")
        return
    for key in ("loss", "positive", "threshold"):
        if getattr(config, key) is not None:
            yield config.fault(f"Each head has its own {key}. Move this one under `heads`.", key)
    options = config.data.options
    for name in config.heads:
        if name not in options.target:
            hint = suggestion(name, options.target) or f" The data's `target` has {listed(options.target)}."
            yield config.fault(f"The head '{name}' has no target of that name.{hint}", "heads", name)
    for index, name in enumerate(options.target):
        if name not in config.heads:
            message = f"The target '{name}' has no head. Add `{name}: {{}}` under `heads`."
            yield options.fault(message, "target", index)


def head_needs(heads: Heads | None) -> dict[str, Needs]:
    return {
        name: Needs(
            target_need(head.loss, head.layers or ()),
            scale_target=not ends_in_activation(head.layers or ()) and scales_target(head.loss),
            loss=head.loss,
        )
        for name, head in (heads or {}).items()
    }


def with_layers(heads: Heads | None) -> dict[str, specs.Head]:
    """A head that lists no layers gets the fewest that its loss needs."""
    filled = {}
    for name, head in (heads or {}).items():
        kinds, place = last_layers(acts_as(head.loss) if head.loss else ""), head.fault("").place
        layers = head.layers or tuple(make_spec("layers.Layer", kind, place) for kind in kinds)
        filled[name] = head.replace(layers=layers)
    return filled
