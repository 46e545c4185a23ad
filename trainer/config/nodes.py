"""YAML text and Python values as one kind of tree, in which every value knows where it came from.

Scalars from YAML stay text, so that the schema alone decides whether `no` or `010` is a word or a number.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from trainer.config.spec import Spec
from trainer.errors import ConfigError, Fault, Place

MAX_BYTES = 256 * 1024
MAX_DEPTH = 64
MAX_VALUES = 100_000


@dataclass
class Leaf:
    value: Any
    place: Place
    is_null: bool = False
    folder: Path | None = None
    """What a relative path in this value starts from; None for the working directory."""


@dataclass
class Items:
    items: list["ConfigNode"]
    place: Place


@dataclass
class Entry:
    key: str
    place: Place
    value: "ConfigNode"


@dataclass
class Entries:
    place: Place
    entries: list[Entry] = field(default_factory=list)


ConfigNode = Leaf | Items | Entries


def is_null(node: ConfigNode) -> bool:
    return isinstance(node, Leaf) and node.is_null


def _too_deep(place: Place) -> ConfigError:
    return ConfigError(Fault(place, f"The config is nested more than {MAX_DEPTH} levels deep."))


def from_python(value: Any, place: Place, depth: int = 0) -> ConfigNode:
    """Wrap dicts, lists, arrays, Specs and scalars."""
    if depth > MAX_DEPTH:
        raise _too_deep(place)
    if type(value) in (float, str):
        return Leaf(value, place)
    if isinstance(value, Spec):
        value = value.plain()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif hasattr(value, "tolist") and not isinstance(value, memoryview):
        value = value.tolist()
    if isinstance(value, Mapping):
        entries = [Entry(str(key), place, from_python(item, place, depth + 1)) for key, item in value.items()]
        return Entries(place, entries)
    if isinstance(value, list | tuple):
        return Items([from_python(item, place, depth + 1) for item in value], place)
    return Leaf(value, place, is_null=value is None)


def from_yaml(
    text: bytes | str, source: str, folder: Path | None = None, *, lines: bool = True
) -> ConfigNode:
    """Parse one YAML document. Without `lines`, places name only the source."""
    if len(text) > MAX_BYTES:
        raise ConfigError(Fault(Place(source), f"A config may hold at most {MAX_BYTES // 1024} KiB."))
    converter = _Converter(source, folder, lines)
    try:
        # Parsing is iterative and composing is recursive, so depth is checked between the two.
        converter.check_depth(text)
        document = yaml.compose(text, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, (error.context, error.problem)))
        hint = _invisible_cause(text, error.problem_mark.line if error.problem_mark else 0)
        place = converter.place(error.problem_mark)
        raise ConfigError(Fault(place, f"This is not valid YAML: {problem}.{hint}")) from None
    except (yaml.YAMLError, UnicodeError):
        raise ConfigError(Fault(Place(source), "This is not a YAML file in UTF-8 or UTF-16.")) from None
    return Leaf("", Place(source), is_null=True) if document is None else converter.convert(document, 0)


def _invisible_cause(text: bytes | str, line_number: int) -> str:
    lines = (text.encode() if isinstance(text, str) else text).splitlines()
    if any(line.lstrip(b" ").startswith(b"\t") for line in lines[line_number : line_number + 1]):
        return " Indent with spaces, not tabs."
    for number, line in enumerate(lines[: line_number + 1], 1):
        if "\N{NO-BREAK SPACE}".encode() in line:
            return f" Line {number} has a no-break space; type a plain one."
    return ""


class _Converter:
    """Expands aliases and `<<` merges, within limits, because aliases can be cyclic or explode."""

    def __init__(self, source: str, folder: Path | None, lines: bool) -> None:
        self.source = source
        self.folder = folder
        self.lines = lines
        self.values = 0

    def place(self, mark: Any) -> Place:
        return Place(self.source, mark.line + 1, mark.column + 1) if self.lines else Place(self.source)

    def check_depth(self, text: bytes | str) -> None:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _too_deep(self.place(event.start_mark))

    def convert(self, node: yaml.Node, depth: int) -> ConfigNode:
        place = self.place(node.start_mark)
        self.values += 1
        if depth > MAX_DEPTH:
            raise _too_deep(place)
        if self.values > MAX_VALUES:
            raise ConfigError(Fault(place, f"A config may expand to at most {MAX_VALUES:,} values."))
        if isinstance(node, yaml.ScalarNode):
            return Leaf(node.value, place, node.tag.endswith(":null"), self.folder)
        if isinstance(node, yaml.SequenceNode):
            return Items([self.convert(item, depth + 1) for item in node.value], place)
        return self._mapping(node, place, depth)

    def _mapping(self, node: yaml.Node, place: Place, depth: int) -> Entries:
        entries: list[Entry] = []
        merged: list[ConfigNode] = []
        for key, value in node.value:
            converted = self.convert(value, depth + 1)
            if key.tag.endswith(":merge"):
                merged += converted.items if isinstance(converted, Items) else [converted]
            elif isinstance(key, yaml.ScalarNode):
                entries.append(Entry(key.value, self.place(key.start_mark), converted))
            else:
                raise ConfigError(Fault(self.place(key.start_mark), "A key must be a plain name."))
        taken = {entry.key for entry in entries}
        for other in merged:
            if not isinstance(other, Entries):
                raise ConfigError(Fault(other.place, "'<<' merges mappings only."))
            entries += [entry for entry in other.entries if entry.key not in taken]
            taken.update(entry.key for entry in other.entries)
        return Entries(place, entries)
