"""Holds a value against its annotation, where the value comes from somewhere that mypy cannot see."""

import typing
from collections.abc import Mapping

from trainer.config import Spec


def has_type(value, annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return value in arguments
    if origin in (tuple, list):
        return isinstance(value, origin) and all(has_type(item, arguments[0]) for item in value)
    if origin in (Mapping, dict):
        return isinstance(value, origin) and all(has_type(item, arguments[1]) for item in value.values())
    if origin is not None:
        return any(has_type(value, member) for member in arguments)
    if typing.is_typeddict(annotation):
        return type(value) is dict and _have_types(value, annotation)
    if isinstance(value, Spec) and type(value) is annotation:
        return _have_types(value._values, annotation)
    return annotation is typing.Any or type(value) is annotation


def _have_types(values, owner):
    fields = typing.get_type_hints(owner)
    return all(name in fields and has_type(value, fields[name]) for name, value in values.items())
