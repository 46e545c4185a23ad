"""Changing one value of a config by its dotted path, as `--set` does."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from trainer.config.nodes import ConfigNode, Entries, Entry, Items, Leaf, from_python, from_yaml, is_null
from trainer.config.schema import List, Map, Struct, Type
from trainer.config.walker import default_node, match_name
from trainer.errors import ConfigError, Fault, Place

Overrides = Mapping[str, Any] | Iterable[str] | None
"""Python values by dotted path, or "a.b=VALUE" strings whose values are YAML."""

_MAX_KEYS = 32


class Setting(NamedTuple):
    keys: list[str]
    value: ConfigNode


def read_settings(overrides: Overrides, option: str = "--set") -> Iterator[Setting]:
    for path, value in _parsed(overrides, option):
        yield Setting(split_path(path, value.place), value)


def split_path(path: str, place: Place) -> list[str]:
    keys = path.strip().replace("[", ".").replace("]", "").split(".")
    if "" in keys or len(keys) > _MAX_KEYS:
        raise ConfigError(Fault(place, "This is not a path such as training.epochs."))
    return keys


def apply_settings(root: ConfigNode, struct: Struct, settings: Iterable[Setting]) -> ConfigNode:
    for keys, value in settings:
        if inherited := _inherited(root, keys):
            root = _with_value(root, struct, keys[:3], inherited)
        root = _with_value(root, struct, keys, value)
    return root


def _inherited(root: ConfigNode, keys: list[str]) -> ConfigNode | None:
    """For a path into a section that a member takes whole from the top level: that section, to start from."""
    if len(keys) < 4 or not match_name(keys[0], ["members"]):
        return None
    section, own = match_name(keys[2], ["layers", "loss", "optimizer"]), child(root, "members", *keys[1:3])
    return child(root, section) if section and (own is None or is_null(own)) else None


def child(node: ConfigNode | None, *keys: str) -> ConfigNode | None:
    for key in keys:
        entries = node.entries if isinstance(node, Entries) else ()
        node = next((entry.value for entry in entries if match_name(entry.key, [key])), None)
    return node


def with_override(overrides: Overrides, path: str, word: str) -> Overrides:
    return (
        {**overrides, path: word}
        if isinstance(overrides, Mapping)
        else [*_strings(overrides), f"{path}={word}"]
    )


def _strings(overrides: Iterable[str] | None) -> Iterable[str]:
    return [overrides] if isinstance(overrides, str) else overrides or ()


def _parsed(overrides: Overrides, option: str) -> Iterator[tuple[str, ConfigNode]]:
    if isinstance(overrides, Mapping):
        for path, value in overrides.items():
            yield path, from_python(value, Place(f"override {path}"))
        return
    for setting in _strings(overrides):
        path, equals, text = setting.partition("=")
        if not equals:
            raise ConfigError(
                Fault(Place(f"{option} {path}"), "Write PATH=VALUE, such as training.epochs=5.")
            )
        yield path, from_yaml(text, f"{option} {path}", lines=False)


def _with_value(node: ConfigNode, type: Type | None, keys: list[str], value: ConfigNode) -> ConfigNode:
    """A copy of `node` with `value` at `keys`. Unknown keys are added, for the walker to report."""
    if not keys:
        return value
    if isinstance(type, List):
        items: list[ConfigNode] = (
            list(node.items) if isinstance(node, Items) else [] if is_null(node) else [node]
        )
        if keys[0] not in map(str, range(len(items))):
            message = f"'{keys[0]}' is not a position in this list. Its {len(items)} entries count from 0."
            raise ConfigError(Fault(value.place, message))
        items[int(keys[0])] = _with_value(items[int(keys[0])], type.element, keys[1:], value)
        return Items(items, node.place)
    entries = _entries(node, type)
    key, child_type = keys[0], type.value.type if isinstance(type, Map) else None
    child: ConfigNode = Leaf(None, value.place, is_null=True)
    if isinstance(type, Struct):
        members = type.fields | type.kinds
        kind = next((entry.key for entry in entries if match_name(entry.key, type.kinds)), None)
        if kind and not match_name(key, members):
            # optimizer.learning_rate means the learning rate of whichever optimizer is chosen.
            return _with_value(node, type, [kind, *keys], value)
        key = match_name(key, members) or key
        if key in type.kinds and kind and match_name(kind, type.kinds) != key:
            entries = [entry for entry in entries if entry.key != kind]
        if key in members:
            child_type = members[key].type
            if default := members[key].default:
                child = default_node(default)
    place, position = value.place, len(entries)
    for index, entry in enumerate(entries):
        if entry.key == key or match_name(entry.key, [key]):
            child, position = entries.pop(index).value, index
            place = entry.place if keys[1:] else place
            break
    entries.insert(position, Entry(key, place, _with_value(child, child_type, keys[1:], value)))
    return Entries(node.place, entries)


def _entries(node: ConfigNode, type: Type | None) -> list[Entry]:
    """The node written out as a mapping: `adam` as `adam: {}`, and a shorthand under its field's name."""
    if isinstance(node, Entries):
        return list(node.entries)
    if not isinstance(type, Struct) or is_null(node):
        return []
    if isinstance(node, Leaf) and match_name(str(node.value), type.kinds):
        return [Entry(str(node.value), node.place, Leaf(None, node.place, is_null=True))]
    return [Entry(type.shorthand.name, node.place, node)] if type.shorthand else []
