"""Plain values to Cap'n Proto messages, and messages to Specs."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, overload

from trainer.config import specs
from trainer.config.nodes import from_python
from trainer.config.schema import (
    JOINER,
    Box,
    Enum,
    List,
    Map,
    Scalar,
    Struct,
    Type,
    find_struct,
    message_type,
    snake_case,
)
from trainer.config.spec import Route, Spec
from trainer.config.walker import Walker
from trainer.errors import ConfigError, Place


def make_message(struct_name: str, values: Any) -> Any:
    """Check plain values against a struct named as "file.Struct", fill in defaults, and build the message."""
    place = Place(struct_name)
    # What a stored model is called must not depend on the folders where it is written or read.
    walker = Walker(place, finite_only=False, finds_folders=False)
    contents = walker.walk(find_struct(struct_name), from_python(values, place), struct_name)
    if walker.faults:
        raise ConfigError(*walker.faults)
    return build_message(struct_name, contents)


@overload
def make_spec(
    struct_name: Literal["config.Config"], values: Any, place: Place | None = None
) -> specs.Config: ...
@overload
def make_spec(
    struct_name: Literal["layers.Layer"], values: Any, place: Place | None = None
) -> specs.Layer: ...
@overload
def make_spec(struct_name: Literal["losses.Loss"], values: Any, place: Place | None = None) -> specs.Loss: ...
@overload
def make_spec(
    struct_name: Literal["model.ModelFile"], values: Any, place: Place | None = None
) -> specs.ModelFile: ...
@overload
def make_spec(struct_name: str, values: Any, place: Place | None = None) -> Spec: ...
def make_spec(struct_name: str, values: Any, place: Place | None = None) -> Spec:
    """The Spec of plain values: `make_spec("layers.Layer", {"linear": {"output_size": 3}})`."""
    return read_spec(struct_name, make_message(struct_name, values), {(): place or Place(struct_name)})


def build_message(struct_name: str, contents: dict[str, Any]) -> Any:
    """Build a message from what a Walker returned."""
    message = message_type(struct_name).new_message()
    _fill(message, contents)
    return message


def _fill(builder: Any, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        if isinstance(value, dict):
            _fill(builder.init(name), value)
        elif isinstance(value, list):
            _fill_list(builder.init(name, len(value)), value)
        else:
            setattr(builder, name, value)


def _fill_list(builder: Any, items: list[Any]) -> None:
    for index, item in enumerate(items):
        if isinstance(item, dict):
            _fill(builder[index], item)
        elif isinstance(item, list):
            _fill_list(builder.init(index, len(item)), item)
        else:
            builder[index] = item


def read_spec(struct_name: str, message: Any, places: Mapping[Route, Place]) -> Spec:
    """View a message. `places` must hold at least the place of the empty route."""
    spec: Spec = _read(find_struct(struct_name), message, (), places)
    return spec


def _read(type: Type, value: Any, route: Route, places: Mapping[Route, Place]) -> Any:
    match type:
        case Struct():
            return _read_struct(type, value, route, places)
        case Box():
            return _read(type.content, value.value, route, places)
        case List(element=Scalar()):
            return tuple(value)
        case List():
            return tuple(
                _read(type.element, item, (*route, index), places) for index, item in enumerate(value)
            )
        case Map():
            pairs = (
                (getattr(item, type.key.stored_name), getattr(item, type.value.stored_name)) for item in value
            )
            return MappingProxyType(
                {key: _read(type.value.type, item, (*route, key), places) for key, item in pairs}
            )
        case Enum():
            return snake_case(str(value))
    return value


def _read_struct(struct: Struct, reader: Any, route: Route, places: Mapping[Route, Place]) -> Spec:
    values: dict[str, Any] = {}
    for name, field in struct.fields.items():
        holder = getattr(reader, field.inlined_in) if field.inlined_in else reader
        if field.is_pointer and not holder._has(field.stored_name):
            values[name] = None
        elif "joined" in field.annotations:
            values[name] = tuple(filter(None, getattr(holder, field.stored_name).split(JOINER)))
        else:
            values[name] = _read(field.type, getattr(holder, field.stored_name), (*route, name), places)
    if struct.kinds:
        member = struct.kinds[snake_case(str(reader.which()))]
        values["kind"] = member.name
        values["options"] = _read(
            member.type, getattr(reader, member.stored_name), (*route, member.name), places
        )
    # Only what a config or a model file can hold has a class of its own.
    spec_class: type[Spec] = getattr(specs, struct.class_name(values["kind"] if struct.kinds else ""), Spec)
    return spec_class(struct, values, route, places)
