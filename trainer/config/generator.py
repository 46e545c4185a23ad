"""Writes `specs.py`, the schema as typed classes. Run it as `python -m trainer.config.generator`."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from trainer.config.loader import CONFIG
from trainer.config.reference import structs_under
from trainer.config.schema import Box, Enum, Field, List, Map, Scalar, Struct, Type, find_struct

OUTPUT = Path(__file__).with_name("specs.py")

_ROOTS = (CONFIG, "model.ModelFile")
_WIDTH = 110
_SCALARS = {
    "void": "None",
    "bool": "bool",
    "integer": "int",
    "number": "float",
    "text": "str",
    "data": "bytes",
}
_HEADER = '''\
"""The schema's structs as typed classes.

Generated from `schema/`: do not edit. Run `make docs`, or `python -m trainer.config.generator`.

A union is one class for each member, so testing `layer.kind == "linear"` tells mypy what `layer.options` is.
"""

# fmt: off
from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from trainer.config.spec import Spec
'''


def _annotation(type: Type) -> str:
    match type:
        case Struct() | Enum():
            return type.name
        case Box():
            return _annotation(type.content)
        case List():
            return f"tuple[{_annotation(type.element)}, ...]"
        case Map():
            return f"Mapping[{_annotation(type.key.type)}, {_annotation(type.value.type)}]"
        case Scalar():
            return _SCALARS[type.kind]


def _field_annotation(field: Field) -> str:
    return _annotation(field.type) + (" | None" if "optional" in field.annotations else "")


def _enums_in(type: Type) -> Iterator[Enum]:
    match type:
        case Enum():
            yield type
        case List():
            yield from _enums_in(type.element)
        case Map():
            yield from _enums_in(type.value.type)


def _indented(text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )


def _alias(name: str, before: str, members: str, after: str) -> str:
    line = f"{name}: TypeAlias = {before}{members}{after}"
    if len(line) <= _WIDTH:
        return line
    return f"{name}: TypeAlias = {before or '('}\n{_indented(members)}\n{after or ')'}"


def _class(name: str, base: str, doc: str, annotations: Mapping[str, str]) -> str:
    docstring = _indented(f'"""{doc}"""') if doc else ""
    fields = "\n".join(f"    {field}: {annotation}" for field, annotation in annotations.items())
    body = "\n\n".join(filter(None, (docstring, fields))) or "    pass"
    return f"class {name}({base}):\n{body}"


def _definitions(struct: Struct) -> Iterator[str]:
    fields = {name: _field_annotation(field) for name, field in struct.fields.items() if not field.inlined_in}
    parent = struct.inlined.name if struct.inlined else "Spec"
    if not struct.kinds:
        yield _class(struct.name, parent, struct.doc, fields)
        return
    base = f"_{struct.name}"
    yield _class(base, parent, struct.doc, fields)
    for kind, member in struct.kinds.items():
        own = {"kind": f'Literal["{kind}"]', "options": _annotation(member.type)}
        yield _class(struct.class_name(kind), base, "", own)
    yield _alias(struct.name, "", " | ".join(map(struct.class_name, struct.kinds)), "")


def source() -> str:
    structs: dict[str, Struct] = {}
    for root in _ROOTS:
        structs_under(find_struct(root), structs)
    enums = {
        enum.name: ", ".join(f'"{word}"' for word in enum.names)
        for struct in structs.values()
        for field in (struct.fields | struct.kinds).values()
        for enum in _enums_in(field.type)
    }
    aliases = "\n".join(_alias(name, "Literal[", words, "]") for name, words in enums.items())
    # A struct derives from the one that it inlines, and so must come after it.
    ordered = sorted(structs.values(), key=lambda struct: struct.inlined is not None)
    definitions = [definition for struct in ordered for definition in _definitions(struct)]
    return "\n\n\n".join([f"{_HEADER}\n{aliases}", *definitions]) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(source(), "utf-8", newline="")
