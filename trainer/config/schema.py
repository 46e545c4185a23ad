"""The Cap'n Proto schema files, reflected into plain descriptions that the rest of the package walks."""

import functools
import re
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import capnp

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the schema inside the package; a checkout holds it beside.
SCHEMA_FOLDER = _PACKAGE / "schema" if (_PACKAGE / "schema").is_dir() else _PACKAGE.parent / "schema"

# Between the names of a `$joined` field: ASCII's unit separator.
JOINER = "\x1f"

_INTEGER_RANGES = {
    **{f"int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Scalar:
    """A type with no parts. `kind` is void, bool, integer, number, text or data."""

    kind: str
    integers: range = range(0)


@dataclass(frozen=True)
class Enum:
    """A choice among words. `names` maps each user-facing word to its name in the schema."""

    name: str
    names: dict[str, str]


@dataclass(frozen=True)
class List:
    element: "Type"


@dataclass(frozen=True)
class Map:
    """A list of two-field structs that users see as a mapping."""

    key: "Field"
    value: "Field"


@dataclass(frozen=True)
class Box:
    """A scalar behind a pointer, so that it can be absent."""

    content: "Type"


@dataclass(eq=False)
class Struct:
    """A struct's ordinary fields, and the members of its union (`kinds`) if it has one."""

    name: str
    doc: str
    fields: dict[str, "Field"] = field(default_factory=dict, repr=False)
    kinds: dict[str, "Field"] = field(default_factory=dict, repr=False)
    inlined: "Struct | None" = field(default=None, repr=False)
    """The struct whose fields an `$inline` field adds to these."""

    @property
    def shorthand(self) -> "Field | None":
        members = (self.kinds or self.fields).values()
        return next((member for member in members if "shorthand" in member.annotations), None)

    @property
    def written_fields(self) -> dict[str, "Field"]:
        """Those that a config may give."""
        return {name: each for name, each in self.fields.items() if "internal" not in each.annotations}

    def class_name(self, kind: str = "") -> str:
        """The name in `specs.py` of this struct, or of one member of its union: MaxPoolLayer."""
        return kind.title().replace("_", "") + self.name


Type = Scalar | Enum | List | Map | Box | Struct


@dataclass(frozen=True)
class Field:
    name: str
    stored_name: str
    type: Type
    annotations: dict[str, Any]
    inlined_in: str | None = None
    """The stored name of the `$inline` field that really holds this one."""

    @property
    def doc(self) -> str:
        return str(self.annotations.get("doc") or getattr(self.type, "doc", ""))

    @property
    def default(self) -> str | None:
        return self.annotations.get("default")

    @property
    def required(self) -> bool:
        return self.default is None and "optional" not in self.annotations

    @property
    def is_pointer(self) -> bool:
        if isinstance(self.type, Scalar):
            return self.type.kind in ("text", "data")
        return not isinstance(self.type, Enum)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", name).lower()


_structs: dict[int, Struct] = {}
_reflecting = threading.RLock()


@functools.cache
def _parser() -> Any:
    # A parser of our own: the shared one would clash with schemas that the calling program loads.
    return capnp.SchemaParser()


@functools.cache
def _module(file_name: str) -> Any:
    return _parser().load(str(SCHEMA_FOLDER / f"{file_name}.capnp"), imports=[str(SCHEMA_FOLDER)])


def message_type(name: str) -> Any:
    """Return pycapnp's class for a struct named as "file.Struct", such as "config.Config"."""
    file_name, struct_name = name.split(".")
    with _reflecting:
        return getattr(_module(file_name), struct_name)


def find_struct(name: str) -> Struct:
    """Describe a struct named as "file.Struct"."""
    with _reflecting:
        return _struct(message_type(name).schema)


@functools.cache
def _annotation_names() -> dict[int, str]:
    return {node.id: snake_case(node.name) for node in _module("annotations").schema.node.nestedNodes}


def _annotations(proto: Any) -> dict[str, Any]:
    names = _annotation_names()
    return {names[each.id]: getattr(each.value, str(each.value.which())) for each in proto.annotations}


def _short_name(node: Any) -> str:
    return str(node.displayName[node.displayNamePrefixLength :])


def _struct(schema: Any) -> Struct:
    node = schema.node
    if node.id not in _structs:
        # Registered before its fields are read, because a layer can hold layers.
        struct = _structs[node.id] = Struct(_short_name(node), _annotations(node).get("doc", ""))
        for member in sorted(schema.fields_list, key=lambda member: member.proto.codeOrder):
            described = _field(member)
            group = struct.kinds if described.stored_name in schema.union_fields else struct.fields
            if isinstance(described.type, Struct) and "inline" in described.annotations:
                struct.inlined = described.type
                for inner in described.type.fields.values():
                    group[inner.name] = replace(inner, inlined_in=described.stored_name)
            else:
                group[described.name] = described
    return _structs[node.id]


def _field(member: Any) -> Field:
    proto = member.proto
    annotations = _annotations(proto)
    described = _type(proto.slot.type, lambda: member.schema)
    if "map" in annotations:
        assert isinstance(described, List) and isinstance(described.element, Struct)
        described = Map(*described.element.fields.values())
    if "joined" in annotations:
        described = List(described)
    return Field(snake_case(proto.name), proto.name, described, annotations)


def _type(proto: Any, get_schema: Any) -> Type:
    """Describe a type. Its schema is fetched on demand, because pycapnp has none for scalars."""
    kind = str(proto.which())
    if kind == "list":
        return List(_type(proto.list.elementType, lambda: get_schema().elementType))
    if kind == "enum":
        schema = get_schema()
        return Enum(_short_name(schema.node), {snake_case(name): name for name in schema.enumerants})
    if kind == "struct":
        struct = _struct(get_schema())
        return Box(struct.fields["value"].type) if "box" in _annotations(get_schema().node) else struct
    if kind in _INTEGER_RANGES:
        return Scalar("integer", _INTEGER_RANGES[kind])
    return Scalar("number" if kind.startswith("float") else kind)
