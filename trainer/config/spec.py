"""Spec: a read-only view of one struct of a Cap'n Proto message."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

from trainer.config.schema import Struct
from trainer.errors import ConfigError, Fault, Place

Route = tuple[str | int, ...]
"""The keys and list indexes that lead from the top of a config to one value."""


class Spec:
    """A struct's fields as snake_case attributes, and its place in the config.

    Optional values that were left out are None, enums are strings, lists are tuples and maps are mappings.
    A union has `kind`, the name of its member, and `options`, that member's value (None if it is Void).
    `specs.py` has a subclass for each struct, which declares its fields.
    """

    _struct: Struct
    _values: dict[str, Any]
    _route: Route
    _places: Mapping[Route, Place]

    def __init__(self, struct: Struct, values: dict[str, Any], route: Route, places: Mapping[Route, Place]):
        self.__dict__.update(values, _struct=struct, _values=values, _route=route, _places=places)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A spec is read-only")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._struct is other._struct and self._values == other._values

    def __hash__(self) -> int:
        return hash(self._struct.name)

    def __repr__(self) -> str:
        return f"{self._struct.name}({self.plain()!r})"

    def fault(self, message: str, *keys: str | int) -> Fault:
        """A fault at this struct, or at the field (and list index or map key) that `keys` lead to."""
        route = (*self._route, *keys)
        while route not in self._places:
            route = route[:-1]
        return Fault(self._places[route], message)

    def error(self, message: str, *keys: str | int) -> ConfigError:
        """The same as `fault`, ready to raise."""
        return ConfigError(self.fault(message, *keys))

    def replace(self, **values: Any) -> Self:
        """A copy at the same place with some fields changed. The new values are not checked."""
        return type(self)(self._struct, self._values | values, self._route, self._places)

    def plain(self, internal: bool = True) -> Any:
        """Dicts, lists and scalars in the form that users write, from which `make_spec` builds this again.

        Without `internal`, they lack what is filled in for the model file.
        """
        names = self._struct.fields if internal else self._struct.written_fields
        fields = {name: self._values[name] for name in names}
        result = {name: _plain(value, internal) for name, value in fields.items() if value is not None}
        if not self._struct.kinds:
            return result
        kind = self._values["kind"]
        options = _plain(self._values["options"], internal)
        if not result and self._struct.kinds[kind] is self._struct.shorthand:
            return options
        if not result and options in (None, {}):
            return kind
        return {kind: {} if options is None else options, **result}


def _plain(value: Any, internal: bool) -> Any:
    if isinstance(value, Spec):
        return value.plain(internal)
    if isinstance(value, tuple):
        return [_plain(item, internal) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, internal) for key, item in value.items()}
    return value
