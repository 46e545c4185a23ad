"""A whole config, from a YAML file, its text or a dict to a Spec, and back to YAML."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, cast

import yaml

from trainer.config.members import (
    recipe_config,
    recipe_routes,
    shadowed_faults,
    unknown_member_faults,
    with_inherited_options,
)
from trainer.config.message import build_message, read_spec
from trainer.config.nodes import (
    MAX_BYTES,
    ConfigNode,
    Entries,
    Entry,
    Items,
    Leaf,
    from_python,
    from_yaml,
    is_null,
)
from trainer.config.overrides import Overrides, Setting, apply_settings, child, read_settings
from trainer.config.schema import Struct, find_struct
from trainer.config.spec import Route, Spec
from trainer.config.specs import Config, Layer
from trainer.config.walker import Walker, match_name
from trainer.errors import ConfigError, Fault, Place

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

CONFIG: Final = "config.Config"


@dataclass(frozen=True)
class Reading:
    """What could be read of a config, so that its sound parts can be checked further in the same pass."""

    spec: Config
    faults: tuple[Fault, ...]
    faulty_routes: frozenset[Route]

    def is_sound(self, *sections: str) -> bool:
        return not any(route == () or route[0] in sections for route in self.faulty_routes)

    @property
    def sound_layers(self) -> tuple[Layer, ...]:
        """The layers before the first that could not be read."""
        routes = [route for route in self.faulty_routes if route[:1] == ("layers",)]
        first = min((int(route[1]) if route[1:] else 0 for route in routes), default=None)
        return tuple(self.spec.layers or ())[:first]

    def of_recipe(self, name: str) -> "Reading":
        """That of one member, as if it were a config of its own."""
        routes = frozenset(recipe_routes(self.faulty_routes, self.spec, name))
        return Reading(recipe_config(self.spec, name), self.faults, routes)


def read_config(source: ConfigSource, overrides: Overrides = None) -> Reading:
    """Read a config, and return its faults instead of raising them, unless it cannot be parsed at all."""
    root, settings = parse_config(source), list(read_settings(overrides))
    reading = read_tree(with_user_settings(root, settings))
    # Only a setting is refused, since a run's config.yaml has both.
    for keys, value in settings if reading.spec.split and reading.spec.split.folds else ():
        if [match_name(key, ["split", "validation"]) for key in keys] == ["split", "validation"]:
            message = (
                "Folds are their own validation rows, so this would change nothing. Set split.folds=0 too."
            )
            raise ConfigError(*reading.faults, Fault(value.place, message))
    return reading


def with_user_settings(root: ConfigNode, settings: Sequence[Setting]) -> ConfigNode:
    """Refuses those that would be ignored, or that name no member."""
    struct = find_struct(CONFIG)
    of_members = [each for each in settings if match_name(each.keys[0], ["members"])]
    faults = list(unknown_member_faults(of_members, root))
    if faults := faults or list(shadowed_faults(settings, apply_settings(root, struct, of_members))):
        raise ConfigError(*faults)
    return apply_settings(root, struct, settings)


def config_file(source: ConfigSource) -> Path | None:
    """None for a dict, and for the YAML itself, which names no file and has several lines or a key."""
    if isinstance(source, Mapping):
        return None
    if not isinstance(source, str | os.PathLike):
        message = f"A config is a path, YAML text or a dict, and not a {type(source).__name__}."
        raise ConfigError(Fault(Place("config"), f"{message} Data in memory goes in `data`."))
    if not isinstance(source, str) or os.path.exists(source):
        return Path(source)
    text = source.strip()
    has_key = (": " in text or text.startswith("{")) and not text.lower().endswith((".yaml", ".yml", ".json"))
    return None if "\n" in text or has_key else Path(source)


def parse_config(source: ConfigSource) -> ConfigNode:
    """The tree that overrides apply to."""
    if isinstance(source, Mapping):
        root = from_python(source, Place("config"))
    else:
        root = _read_file(path) if (path := config_file(source)) else from_yaml(str(source), "config")
    if not isinstance(root, Entries):
        raise ConfigError(Fault(root.place, "A config is a mapping with at least 'data' and 'layers'."))
    return _with_loss_lifted(root, find_struct(CONFIG))


def read_tree(root: ConfigNode) -> Reading:
    """Read a config that has been parsed, and whose overrides are in place."""
    struct = find_struct(CONFIG)
    walker = Walker(Place(root.place.source))
    root = _with_members_completed(_with_loss_lifted(root, struct), struct)
    message = build_message(CONFIG, walker.walk(struct, root, "the config"))
    spec = cast(Config, read_spec(CONFIG, message, walker.places))
    # Shorthands are stored written out, and inside a checkpoint. That form must be within the limit too.
    from_python({"checkpoint": {"config": spec}}, Place(root.place.source))
    # A fault in an option that members inherit is met once for each.
    reading = Reading(spec, tuple(dict.fromkeys(walker.faults)), frozenset(walker.faulty_routes))
    return _with_missing_layers(reading, is_written=child(root, "layers") is not None)


def _with_missing_layers(reading: Reading, is_written: bool) -> Reading:
    """The top level needs layers, unless every member has its own."""
    config = reading.spec
    if config.layers or not reading.is_sound("layers"):
        return reading
    if config.members:
        message = "needs 'layers', since the top level has none."
        faults = [
            config.fault(f"The member '{name}' {message}", "members", name)
            for name, member in config.members.items()
            if not member.layers and reading.of_recipe(name).is_sound("layers")
        ]
    else:
        message = "layers needs at least 1 entry, but has 0." if is_written else "the config needs 'layers'."
        faults = [config.fault(message, "layers")] * reading.is_sound("members")
    if not faults and reading.is_sound("members"):
        return reading
    return Reading(config, (*reading.faults, *faults), reading.faulty_routes | {("layers",)})


def _with_members_completed(root: ConfigNode, struct: Struct) -> ConfigNode:
    if not isinstance(root, Entries) or not isinstance(members := child(root, "members"), Entries):
        return root

    def completed(member: ConfigNode) -> ConfigNode:
        is_mapping = isinstance(member, Entries)
        return with_inherited_options(_with_loss_lifted(member, struct) if is_mapping else member, root)

    whole = Entries(
        members.place, [Entry(each.key, each.place, completed(each.value)) for each in members.entries]
    )
    entries = [Entry(each.key, each.place, whole) if each.value is members else each for each in root.entries]
    return Entries(root.place, entries)


def load_config(source: ConfigSource, overrides: Overrides = None) -> Config:
    """Read a config, and raise ConfigError if it breaks the schema."""
    reading = read_config(source, overrides)
    if reading.faults:
        raise ConfigError(*reading.faults)
    return reading.spec


def _read_file(path: Path) -> ConfigNode:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(Fault(Place(str(path)), f"Cannot be read: {error.strerror}.")) from None
    return from_yaml(text, str(path), path.parent.resolve())


def _with_loss_lifted(root: ConfigNode, struct: Struct) -> ConfigNode:
    """Move a loss that is written as the last layer to the `loss` key."""
    assert isinstance(root, Entries)
    losses = struct.fields["loss"].type
    assert isinstance(losses, Struct)
    layers = next((entry for entry in root.entries if match_name(entry.key, ["layers"])), None)
    if layers is None or not isinstance(layers.value, Items) or not layers.value.items:
        return root
    *earlier, last = layers.value.items
    if isinstance(last, Entries):
        words = [entry.key for entry in last.entries]
    else:
        words = [str(last.value)] if isinstance(last, Leaf) else []
    # `custom` is a kind of layer too.
    if not any(match_name(word, losses.kinds.keys() - {"custom"}) for word in words):
        return root
    others = [entry for entry in root.entries if entry is not layers and not is_null(entry.value)]
    shortened = Entry(layers.key, layers.place, Items(earlier, layers.value.place))
    return Entries(root.place, [*others, shortened, Entry("loss", last.place, last)])


def to_yaml(spec: Spec) -> str:
    """YAML that loads to an equal Spec, but for what only a model file holds."""
    return yaml.safe_dump(
        spec.plain(internal=False), sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )


def is_path(value: Any) -> bool:
    """Whether a value of a plain config names a file. Loading has made every path absolute."""
    return isinstance(value, str) and os.path.isabs(value)


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted path and both values wherever two plain configs differ."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    # Where each has a key that the other lacks, as with two kinds of layer, they differ as wholes.
    # The top level never does.
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and (not path or len(old | new) == max(len(old), len(new)))
    ):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        yield path, old, new
