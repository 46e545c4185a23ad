"""Changing values in the text of a config, so that its comments and layout stay."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import yaml

from trainer.config import specs
from trainer.config.contrast import contrasts
from trainer.config.loader import CONFIG, is_path, read_tree
from trainer.config.nodes import ConfigNode, Entries, Items, Leaf, from_yaml
from trainer.config.overrides import Setting, apply_settings
from trainer.config.schema import find_struct
from trainer.config.walker import match_name
from trainer.errors import ConfigError, Place
from trainer.system.filesystem import portable_path

_PLAIN = re.compile(r"(?!(?i:null)$)(-?\w|[./])[\w./+-]*")

# A span of the text, and what takes its place.
Edit = tuple[int, int, str]


def edited(text: str, settings: Sequence[Setting], wanted: specs.Config, folder: Path) -> str | None:
    """With those settings, and its paths as seen from `folder`. None unless it then gives `wanted`."""
    for prepare in (str, _without_aliases):
        try:
            result = _with_settings(prepare(text), settings)
            result = _with_settings(result, list(_moved_paths(_read(result, folder), wanted, folder)))
            if _read(result, folder) == wanted:
                return result
        except (ConfigError, yaml.YAMLError):
            continue
    return None


def _read(text: str, folder: Path) -> specs.Config:
    reading = read_tree(from_yaml(text, "config", folder))
    if reading.faults:
        raise ConfigError(*reading.faults)
    return reading.spec


def _moved_paths(found: specs.Config, wanted: specs.Config, folder: Path) -> Iterator[Setting]:
    for route, (_, path) in contrasts([found, wanted]):
        if is_path(path):
            relative = portable_path(path, folder)
            # Only a dot tells a model's folder from a name on the hub.
            is_bare = route[-1] == "model" and not relative.startswith(".") and not os.path.isabs(relative)
            yield Setting(list(map(str, route)), Leaf("./" * is_bare + relative, Place("path")))


def _with_settings(text: str, settings: Sequence[Setting]) -> str:
    for setting in settings:
        old = from_yaml(text, "config")
        new = apply_settings(old, find_struct(CONFIG), [setting])
        text = _applied(text, list(_edits(text, _composed(text), old, new)))
    return text


def _composed(text: str) -> yaml.Node:
    return cast(yaml.Node, yaml.compose(text, yaml.CSafeLoader))


def _applied(text: str, edits: Sequence[Edit]) -> str:
    for start, stop, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[stop:]
    return text


def _edits(text: str, node: yaml.Node, old: ConfigNode, new: ConfigNode) -> Iterator[Edit]:
    """`old` is what `node` was read as. What a setting leaves alone is the same object in `new`."""
    if old is new:
        return
    if isinstance(old, Items) and isinstance(new, Items) and len(old.items) == len(new.items):
        for each in zip(node.value, old.items, new.items, strict=True):
            yield from _edits(text, *each)
        return
    start, stop = node.start_mark.index, _end(node)
    if isinstance(old, Entries) and isinstance(new, Entries) and isinstance(node, yaml.MappingNode):
        earlier = {_key(each.key, new): each.value for each in old.entries}
        own = {_key(key.value, new): value for key, value in node.value}
        changed = [each for each in new.entries if earlier.get(each.key) is not each.value]
        added = [f"{_scalar(each.key)}: {flow(each.value)}" for each in changed if each.key not in own]
        # In a list, one pair needs no braces, and then has no room for another.
        has_room = node.value and not (
            added and node.flow_style and node.value[0][0].start_mark.index == start
        )
        if has_room and earlier.keys() <= {each.key for each in new.entries}:
            for entry in changed:
                if entry.key in own:
                    yield from _edits(text, own[entry.key], earlier[entry.key], entry.value)
            yield from (_addition(text, node, pair) for pair in added)
            return
    # A list may stand right under its key, and an empty value right after the colon.
    is_block_list = isinstance(node, yaml.SequenceNode) and not node.flow_style
    yield start, stop, " " * (is_block_list or start == stop) + flow(new)


def _key(written: str, new: Entries) -> str:
    """A setting respells the key that it passes through."""
    keys = [each.key for each in new.entries]
    return written if written in keys else match_name(written, keys) or written


def _addition(text: str, node: yaml.MappingNode, pair: str) -> Edit:
    key, value = node.value[-1]
    if node.flow_style:
        return _end(value), _end(value), f", {pair}"
    line_end = (text + "\n").index("\n", _end(value))
    return line_end, line_end, "\n" + " " * key.start_mark.column + pair


def _end(node: yaml.Node) -> int:
    """A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return int(node.end_mark.index)


def _without_aliases(text: str) -> str:
    """With each alias written out, so that one place can change without the others."""
    events: list[Any] = list(yaml.parse(text, yaml.CSafeLoader))
    aliases: list[Any] = [each for each in events if isinstance(each, yaml.AliasEvent)]
    starts = {
        each.start_mark.index: each.anchor
        for each in set(events) - set(aliases)
        if getattr(each, "anchor", None)
    }
    anchored: dict[str, str] = {}

    def visit(node: yaml.Node, value: ConfigNode) -> None:
        if node.start_mark.index in starts:
            anchored[starts[node.start_mark.index]] = flow(value)
        if isinstance(value, Items):
            for each in zip(node.value, value.items, strict=True):
                visit(*each)
        elif isinstance(value, Entries):
            values = {each.key: each.value for each in value.entries}
            for key, inner in node.value:
                if key.value in values:
                    visit(inner, values[key.value])

    visit(_composed(text), from_yaml(text, "config"))
    aliases = [each for each in aliases if each.anchor in anchored]
    return _applied(
        text, [(each.start_mark.index, each.end_mark.index, anchored[each.anchor]) for each in aliases]
    )


def flow(node: ConfigNode) -> str:
    """As YAML on one line."""
    if isinstance(node, Items):
        return f"[{', '.join(map(flow, node.items))}]"
    if isinstance(node, Entries):
        return "{" + ", ".join(f"{_scalar(each.key)}: {flow(each.value)}" for each in node.entries) + "}"
    return "null" if node.is_null else _scalar(node.value)


def _scalar(value: object) -> str:
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)
