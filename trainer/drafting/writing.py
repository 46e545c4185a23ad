"""Plain values to YAML that reads like a config written by hand."""

import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from trainer.config.nodes import ConfigNode, Entries, Items

_WIDTH = 110
# Sections by how many levels of them are written a line a key.
_BLOCK_LEVELS = {"data": 2, "layers": 1, "heads": 1, "optimizer": 1, "members": 2}
_BARE = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class _Bare(str):
    """A number or flag as the user typed it. Configs read it as text wherever text is wanted."""


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        # Only double quotes keep a line break, or any other unprintable character, on one line.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')

    def represent_bare(self, text: _Bare) -> yaml.Node:
        kind = "bool" if text.isalpha() else "float" if "." in text else "int"
        return self.represent_scalar(f"tag:yaml.org,2002:{kind}", str(text))


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(_Bare, _Dumper.represent_bare)


def to_plain(node: ConfigNode) -> Any:
    if isinstance(node, Entries):
        return {entry.key: to_plain(entry.value) for entry in node.entries}
    if isinstance(node, Items):
        return [to_plain(item) for item in node.items]
    if node.is_null:
        return None
    is_typed = node.place.source.startswith("--set") and _BARE.fullmatch(node.value)
    return _Bare(node.value) if is_typed else node.value


def commented_yaml(config: Mapping[str, Any], heading: Sequence[str], comments: Mapping[str, str]) -> str:
    """The config under its heading, with each comment above the key that it is for."""
    lines = [line for sentence in heading for line in _comment(sentence, "")]
    for key, value in config.items():
        lines += ["", *_entry(key, value, _BLOCK_LEVELS.get(key, 0), "", comments)]
    return "\n".join(lines) + "\n"


def _entry(key: str, value: Any, levels: int, indent: str, comments: Mapping[str, str]) -> Iterator[str]:
    yield from _comment(comments.get(key, ""), indent)
    if key == "layers" and len(f"{indent}{key}: {_inline(value)}") > _WIDTH:
        levels = 1
    if not levels or not value or not isinstance(value, dict | list):
        is_single = key in ("target", "time") and isinstance(value, list) and len(value) == 1
        yield f"{indent}{key}: {_inline(value[0] if is_single else value)}"
        return
    yield f"{indent}{key}:"
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            # A member's keys have the names of the top level's, whose comments are not about them.
            own = {inner_key: comments.get(inner_key, "")} if key == "members" else comments
            yield from _entry(inner_key, inner, levels - 1, indent + "  ", own)
        return
    for item in value:
        is_one_key = isinstance(item, dict) and len(item) == 1
        yield f"{indent}  - {_inline(item)[1:-1] if is_one_key else _inline(item)}"


def _inline(value: Any) -> str:
    text = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return text.strip()[1:-1]


def _comment(sentence: str, indent: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in sentence)
    return [f"{indent}# {line}" for line in textwrap.wrap(printable, _WIDTH - len(indent) - 2)]
