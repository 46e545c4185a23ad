"""The config schema as a Markdown reference, as JSON Schema for editors, and as its own source."""

import json
from typing import Any

import yaml

from trainer.config.loader import CONFIG
from trainer.config.nodes import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from trainer.config.schema import (
    SCHEMA_FOLDER,
    Box,
    Enum,
    Field,
    List,
    Map,
    Scalar,
    Struct,
    Type,
    find_struct,
)
from trainer.config.walker import BOUNDS

_INTRODUCTION = f"""\
# Config reference

Generated from `schema/` by `trainer schema --format markdown`.

- A choice among kinds is a bare name, `relu`, or a key over its options, `linear: {{bias: false}}`.
- A single value stands for a list of one. An option marked *shorthand* may be given bare: `dropout: 0.1`.
- The schema decides what a value is: `1e-3` is a number where one is wanted, and `no` or `010` is text where
  text is wanted. Anchors, aliases and `<<` work.
- Paths are relative to the config file, or to the working directory in `--set` and in Python.
- The loss may also be written as the last entry of `layers`.
- A config may hold {MAX_BYTES // 1024} KiB, nest {MAX_DEPTH} levels deep and expand to {MAX_VALUES:,} values.

For completion in an editor, save `trainer schema --format json` as `trainer.schema.json` and start the config
with `# yaml-language-server: $schema=trainer.schema.json`.
"""

_WORDS = {"bool": "true or false", "integer": "whole number", "number": "number", "text": "text"}
_JSON_TYPES: dict[str, Any] = {
    "void": ["null", "object"],
    "bool": "boolean",
    "integer": "integer",
    "number": "number",
    # Editors read 7 and true as a number and a flag, where we read a name.
    "text": ["string", "number", "boolean"],
}
_JSON_BOUNDS = {"min": "minimum", "max": "maximum", "above": "exclusiveMinimum", "below": "exclusiveMaximum"}


def _innermost(type: Type) -> Type:
    match type:
        case List():
            return _innermost(type.element)
        case Box():
            return type.content
        case Map():
            return _innermost(type.value.type)
    return type


def structs_under(
    struct: Struct, found: dict[str, Struct] | None = None, *, written: bool = False
) -> dict[str, Struct]:
    """Every struct that `struct` leads to, each before its own parts. `written` keeps to a config's."""
    found = {} if found is None else found
    found[struct.name] = struct
    for field in ((struct.written_fields if written else struct.fields) | struct.kinds).values():
        inner = _innermost(field.type)
        if isinstance(inner, Struct) and inner.name not in found:
            structs_under(inner, found, written=written)
    return found


def _has_members(type: Type) -> bool:
    return isinstance(type, Struct) and bool(type.fields or type.kinds)


def _in_words(type: Type, field: Field) -> str:
    match type:
        case Struct():
            return f"[{type.name}](#{type.name.lower()})" if _has_members(type) else ""
        case Box():
            return _in_words(type.content, field)
        case List():
            return f"list of {_in_words(type.element, field)}"
        case Map():
            return f"mapping to {_in_words(type.value.type, type.value)}"
        case Enum():
            return ", ".join(f"`{name}`" for name in type.names)
    limits = field.annotations
    bounds = [f"{words} {limits[name]:.12g}" for name, (words, _) in BOUNDS.items() if name in limits]
    return ", ".join(["path" if "path" in limits else _WORDS.get(type.kind, ""), *bounds])


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def markdown() -> str:
    lines = [_INTRODUCTION]
    for struct in filter(_has_members, structs_under(find_struct(CONFIG), written=True).values()):
        lines += [f"## {struct.name}", "", *([struct.doc, ""] if struct.doc else [])]
        if struct.kinds:
            lines += ["| Kind | Options | Meaning |", "|---|---|---|"]
            lines += [
                _row(_label(kind), _in_words(kind.type, kind), kind.doc) for kind in struct.kinds.values()
            ]
            lines.append("")
        if struct.fields:
            lines += ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
            for field in struct.written_fields.values():
                default = f"`{field.default}`" if field.default else "required" if field.required else ""
                lines.append(_row(_label(field), _in_words(field.type, field), default, field.doc))
            lines.append("")
    return "\n".join(lines)


def _label(field: Field) -> str:
    return f"`{field.name}`" + (" (shorthand)" if "shorthand" in field.annotations else "")


def _json_type(type: Type, field: Field) -> dict[str, Any]:
    match type:
        case Struct():
            return {"$ref": f"#/$defs/{type.name}"}
        case Box():
            return _json_type(type.content, field)
        case List():
            element = _json_type(type.element, field)
            return {"anyOf": [{"type": "array", "items": element}, element]}
        case Map():
            return {"type": "object", "additionalProperties": _json_type(type.value.type, type.value)}
        case Enum():
            return {"enum": list(type.names)}
        case Scalar():
            limits = field.annotations
            bounds = {key: limits[name] for name, key in _JSON_BOUNDS.items() if name in limits}
            return {"type": _JSON_TYPES[type.kind], **bounds}


def _json_field(field: Field) -> dict[str, Any]:
    described = _json_type(field.type, field) | {"description": field.doc}
    if field.default is not None:
        is_number = isinstance(field.type, Scalar) and field.type.kind == "number"
        described["default"] = float(field.default) if is_number else yaml.safe_load(field.default)
    return described


def _json_struct(struct: Struct, shared: dict[str, Field]) -> dict[str, Any]:
    """`shared` holds the fields of the union around the struct, which may stand among its own."""
    required = [name for name, field in struct.fields.items() if field.required]
    mapping: dict[str, Any] = {
        "type": "object" if required or struct.kinds else ["object", "null"],
        "properties": {
            name: _json_field(each) for name, each in (shared | struct.kinds | struct.written_fields).items()
        },
        "required": required,
        "additionalProperties": False,
    }
    forms = [mapping]
    if struct.kinds:
        mapping["oneOf"] = [{"required": [name]} for name in struct.kinds]
        forms += [{"const": name, "description": kind.doc} for name, kind in struct.kinds.items()]
    if struct.shorthand:
        forms.append(_json_type(struct.shorthand.type, struct.shorthand))
    return {"description": struct.doc, **(mapping if len(forms) == 1 else {"anyOf": forms})}


def json_schema() -> str:
    config = find_struct(CONFIG)
    structs = structs_under(config, written=True)
    shared = {
        kind.type: union.fields
        for union in structs.values()
        for kind in union.kinds.values()
        if isinstance(kind.type, Struct)
    }
    definitions = {name: _json_struct(struct, shared.get(struct, {})) for name, struct in structs.items()}
    root = definitions.pop(config.name)
    layer, loss = (
        _json_type(_innermost(config.fields[key].type), config.fields[key]) for key in ("layers", "loss")
    )
    root["properties"]["layers"]["anyOf"][0]["items"] = {"anyOf": [layer, loss]}
    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
    return json.dumps(document, indent=2) + "\n"


def capnp_source() -> str:
    """The schema files one after another, each under its path."""
    return "\n".join(f"# {path}\n{path.read_text('utf-8')}" for path in sorted(SCHEMA_FOLDER.glob("*.capnp")))
