"""The walk from a tree of nodes to the contents of a Cap'n Proto message, collecting every fault."""

import dataclasses
import difflib
import functools
import math
import operator
import os
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from trainer.config.nodes import ConfigNode, Entries, Entry, Items, Leaf, from_yaml, is_null
from trainer.config.schema import JOINER, Box, Enum, Field, List, Map, Scalar, Struct, Type, snake_case
from trainer.config.spec import Route
from trainer.errors import Fault, Place, suggestion

BOUNDS = {
    "min": ("at least", operator.ge),
    "above": ("above", operator.gt),
    "max": ("at most", operator.le),
    "below": ("below", operator.lt),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SURROGATE = re.compile("[\ud800-\udfff]")
_PLACES = {"path", "folder_or_name"}
_NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]+)*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_MAX_FAULTS = 100


class _RefusedError(Exception):
    """A value has no usable reading. Its fault has been recorded."""


def match_name(word: str, names: Iterable[str]) -> str | None:
    """The name that `word` spells, in any letter case and with hyphens or spaces for underscores."""
    lower, snake = _spellings(word)
    return lower if lower in names else snake if snake in names else None


@functools.lru_cache(maxsize=1024)
def _spellings(word: str) -> tuple[str, str]:
    """Saving a model asks this for each option of each column."""
    spelt = re.sub(r"[- ]", "_", word.strip())
    return spelt.lower(), snake_case(spelt)


@functools.cache
def default_node(text: str) -> ConfigNode:
    return from_yaml(text, "default", lines=False)


def _shown(node: ConfigNode) -> str:
    if isinstance(node, Leaf):
        return "empty" if node.is_null else f"'{str(node.value)[:60]}'"
    return "a list" if isinstance(node, Items) else "a mapping"


def _homes(struct: Struct, word: str, before: str = "") -> list[str]:
    """The dotted paths under `struct` that end in `word`, lists aside."""
    paths = [before + name] if (name := match_name(word, struct.fields)) else []
    for member in (struct.fields | struct.kinds).values():
        if isinstance(member.type, Struct):
            paths += _homes(member.type, word, f"{before}{member.name}.")
    return paths


class Walker:
    """Checks nodes against the schema and converts them to the dicts and lists that pycapnp takes.

    A faulty value is left out or replaced by its default, so that later checks can still run on the rest.
    """

    def __init__(self, place: Place, *, finite_only: bool = True, finds_folders: bool = True) -> None:
        self.finite_only = finite_only
        self.finds_folders = finds_folders
        self.faults: list[Fault] = []
        self.faulty_routes: set[Route] = set()
        self.places: dict[Route, Place] = {(): place}
        self._root: Struct | None = None

    def walk(self, struct: Struct, node: ConfigNode, name: str) -> dict[str, Any]:
        """Convert `node`, which messages call `name`."""
        self._root = struct
        try:
            return self._struct(struct, node, (), name)
        except _RefusedError:
            return {}

    def _fault(self, place: Place, route: Route, message: str) -> _RefusedError:
        self.faulty_routes.add(route)
        if len(self.faults) < _MAX_FAULTS:
            self.faults.append(Fault(place, message))
        return _RefusedError()

    def _misspelt(self, entry: Entry, names: Iterable[str], route: Route, message: str) -> str | None:
        """Report an unknown name. Returns the name that it clearly stands for, so that checking can go on."""
        if len(self.faults) < _MAX_FAULTS:
            for name in difflib.get_close_matches(entry.key[:100].lower(), list(names), n=1, cutoff=0.75):
                self.faults.append(Fault(entry.place, f"{message} Did you mean '{name}'?"))
                return name
            if homes := self._other_homes(entry.key, route):
                homes = [f"{home} at the top level" if home == entry.key else home for home in homes]
                self._fault(entry.place, route, f"{message} You may mean {' or '.join(homes[:3])}.")
                return None
        self._fault(entry.place, route, message + self._hint(entry.key, names))
        return None

    def _other_homes(self, word: str, route: Route) -> list[str]:
        """Where an option that stands in the wrong section may go. A layer's options have no other place."""
        if self._root is None or any(isinstance(key, int) for key in route):
            return []
        homes = _homes(self._root, word)
        depth = min((home.count(".") for home in homes), default=0)
        return [home for home in homes if home.count(".") == depth]

    def _place(self, route: Route) -> Place:
        while route not in self.places:
            route = route[:-1]
        return self.places[route]

    def _hint(self, word: str, names: Iterable[str]) -> str:
        if len(self.faults) >= _MAX_FAULTS or not names:
            return ""
        return suggestion(word, names) or f" The choices are {', '.join(names)}."

    def value(self, type: Type, field: Field, node: ConfigNode, route: Route) -> Any:
        match type:
            case Struct():
                return self._struct(type, node, route, field.name)
            case Box():
                return {"value": self.value(type.content, field, node, route)}
            case List():
                items = self._list(type, field, node, route)
                return JOINER.join(items) if "joined" in field.annotations else items
            case Map():
                return self._map(type, field, node, route)
            case Enum():
                word = str(node.value) if isinstance(node, Leaf) else ""
                if name := match_name(word, type.names):
                    return type.names[name]
                hint = self._hint(word, type.names)
                raise self._fault(node.place, route, f"{field.name} cannot be {_shown(node)}.{hint}")
            case Scalar():
                try:
                    return self._scalar(type, field, node)
                except ValueError as wanted:
                    message = f"{field.name} must be {wanted}, but is {_shown(node)}."
                    raise self._fault(node.place, route, message) from None

    def _scalar(self, type: Scalar, field: Field, node: ConfigNode) -> Any:
        """Raises ValueError with a description of what would have been right."""
        value = node.value if isinstance(node, Leaf) else None
        if type.kind in ("integer", "number"):
            return self._number(type, field, value)
        if type.kind == "bool":
            if str(value).lower() not in _BOOLEANS:
                raise ValueError("true or false")
            return _BOOLEANS[str(value).lower()]
        if type.kind == "data":
            return value
        if not isinstance(node, Leaf) or not isinstance(value, str | int | float):
            raise ValueError("text")
        text = str(value)
        if _SURROGATE.search(text):
            raise ValueError("valid Unicode")
        is_folder = (
            self.finds_folders
            and "folder_or_name" in field.annotations
            and (text.startswith((".", "~", "/")) or os.path.isdir(os.path.join(node.folder or "", text)))
        )
        if "path" not in field.annotations and not is_folder:
            return text
        if not text or "\0" in text:
            raise ValueError("a file name")
        return os.path.abspath(os.path.join(node.folder or "", os.path.expanduser(text)))

    def _number(self, type: Scalar, field: Field, value: Any) -> int | float:
        whole = type.kind == "integer"
        if isinstance(value, str) and len(value) < 100 and _NUMBER.fullmatch(value.strip()):
            value = Decimal(value)
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            raise ValueError("a whole number" if whole else "a number")
        if whole or self.finite_only:
            if not -3e38 < value < 3e38:
                raise ValueError("a finite number of ordinary size")
            if whole and value != math.floor(value):
                raise ValueError("a whole number")
        number = int(value) if whole else float(value)
        for name, (words, holds) in BOUNDS.items():
            if name in field.annotations and not holds(number, field.annotations[name]):
                raise ValueError(f"{words} {field.annotations[name]:.12g}")
        if whole and number not in type.integers:
            raise ValueError(f"between {type.integers.start} and {type.integers.stop - 1}")
        return number

    def _list(self, type: List, field: Field, node: ConfigNode, route: Route) -> list[Any]:
        items = node.items if isinstance(node, Items) else [node]
        for name, bound in (("min_length", "min"), ("max_length", "max")):
            words, holds = BOUNDS[bound]
            if name in field.annotations and not holds(len(items), limit := field.annotations[name]):
                entries = "entry" if limit == 1 else "entries"
                message = f"{field.name} needs {words} {limit} {entries}, but has {len(items)}."
                self._fault(node.place, route, message)
        if (
            type.element == Scalar("number")
            and not self.finite_only
            and not BOUNDS.keys() & field.annotations
        ):
            # Fitted statistics come by the thousand, and any float will do.
            numbers = [
                item.value for item in items if isinstance(item, Leaf) and isinstance(item.value, float)
            ]
            if len(numbers) == len(items):
                return numbers
        if type.element == Scalar("text") and not self.finite_only and not _PLACES & field.annotations.keys():
            # So do the words of a vocabulary.
            texts = [item.value for item in items if isinstance(item, Leaf) and isinstance(item.value, str)]
            if len(texts) == len(items) and not _SURROGATE.search("".join(texts)):
                return texts
        result = []
        for index, item in enumerate(items):
            self.places[(*route, index)] = item.place
            try:
                result.append(self.value(type.element, field, item, (*route, index)))
            except _RefusedError:
                continue
        return result

    def _map(self, type: Map, field: Field, node: ConfigNode, route: Route) -> list[Any]:
        if not isinstance(node, Entries):
            message = f"{field.name} must be a mapping such as {{name: value}}, but is {_shown(node)}."
            raise self._fault(node.place, route, message)
        result = []
        for entry in node.entries:
            inner = (*route, entry.key)
            try:
                self._claim(entry, inner)
                value = self.value(type.value.type, type.value, entry.value, inner)
            except _RefusedError:
                continue
            result.append({type.key.stored_name: entry.key, type.value.stored_name: value})
        return result

    def _claim(self, entry: Entry, route: Route) -> None:
        """Record where a key stands, and refuse it the second time."""
        if route in self.places:
            line = self.places[route].line
            first = f", first on line {line}" if line else ""
            raise self._fault(entry.place, route, f"'{entry.key}' is given twice{first}.")
        self.places[route] = entry.place

    def _struct(self, struct: Struct, node: ConfigNode, route: Route, name: str) -> dict[str, Any]:
        if struct.kinds:
            return self._union(struct, node, route, name)
        if isinstance(node, Entries) or is_null(node):
            return self._fields(struct, node.entries if isinstance(node, Entries) else [], route, name)
        if struct.shorthand:
            return self._fields(struct, [Entry(struct.shorthand.name, node.place, node)], route, name)
        raise self._no_bare_value(struct, node, route, name)

    def _no_bare_value(self, type: Type, node: ConfigNode, route: Route, name: str) -> _RefusedError:
        wanted = "no options"
        if isinstance(type, Struct) and type.fields:
            wanted = f"options by name, such as {{{next(iter(type.fields))}: ...}}"
        return self._fault(node.place, route, f"{name} takes {wanted}, but is given {_shown(node)}.")

    def _fields(self, struct: Struct, entries: list[Entry], route: Route, name: str) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written = {match_name(entry.key, struct.fields) for entry in entries}
        refused = set()
        for entry in entries:
            key = match_name(entry.key, struct.fields)
            if key is None:
                message = f"{name} has no option '{entry.key}'."
                key = self._misspelt(entry, struct.written_fields, (*route, entry.key), message)
                if key is None or key in written:
                    continue
            field = struct.fields[key]
            try:
                self._claim(entry, (*route, key))
                if not is_null(entry.value):
                    result[field.stored_name] = self.value(field.type, field, entry.value, (*route, key))
            except _RefusedError:
                refused.add(key)
                if field.default is not None and field.type in (Scalar("number"), Scalar("bool")):
                    # No shape depends on these, so the default serves for the checks that follow.
                    self.faulty_routes.discard((*route, key))
        for key, field in struct.fields.items():
            if field.stored_name in result:
                continue
            if field.required and key not in refused:
                self._fault(self._place((*route, key)), (*route, key), f"{name} needs '{key}'.")
            if field.default is not None:
                # Another walker, so that a default claims no place in the user's file.
                defaults = Walker(Place("default"))
                result[field.stored_name] = defaults.value(field.type, field, default_node(field.default), ())
        for field in struct.fields.values():
            if field.inlined_in and field.stored_name in result:
                result.setdefault(field.inlined_in, {})[field.stored_name] = result.pop(field.stored_name)
        return result

    def _union(self, struct: Struct, node: ConfigNode, route: Route, name: str) -> dict[str, Any]:
        chosen, *others = self._choose(struct, node, route, name)
        member = struct.kinds[chosen.key]
        inner = (*route, member.name)
        self.places[inner] = chosen.place
        options = chosen.value
        own_fields = member.type.fields if isinstance(member.type, Struct) else {}
        if isinstance(options, Entries):
            # What every kind shares, such as a layer's name, may also stand among the options.
            shared = [key for key in struct.fields if key not in own_fields]
            others += [entry for entry in options.entries if match_name(entry.key, shared)]
            kept = [entry for entry in options.entries if not match_name(entry.key, shared)]
            options = Entries(options.place, kept)
        for entry in list(others):
            if not match_name(entry.key, struct.fields) and match_name(entry.key, own_fields):
                others.remove(entry)
                self._fault(entry.place, inner, f"'{entry.key}' must be indented under '{member.name}:'.")
        result = self._fields(struct, others, route, member.name)
        if member.type != Scalar("void"):
            # A kind that was not written, as in `threshold: 2`, would mean nothing in a message.
            shown = dataclasses.replace(member, name=name) if chosen.value is node else member
            return result | {member.stored_name: self.value(member.type, shown, options, inner)}
        if isinstance(options, Entries):
            self._fields(Struct(member.name, ""), options.entries, inner, member.name)
        elif not is_null(options):
            raise self._no_bare_value(member.type, options, inner, member.name)
        return result | {member.stored_name: None}

    def _choose(self, struct: Struct, node: ConfigNode, route: Route, name: str) -> list[Entry]:
        """The entry that names the kind, followed by the entries beside it."""
        entries = node.entries if isinstance(node, Entries) else []
        if isinstance(node, Leaf) and not node.is_null:
            entries = [Entry(str(node.value), node.place, Leaf(None, node.place, is_null=True))]
        chosen = [entry for entry in entries if match_name(entry.key, struct.kinds)]
        if len(chosen) > 1:
            message = f"'{chosen[1].key}' cannot share an entry with '{chosen[0].key}'."
            hint = " Start each with '- '." if route and isinstance(route[-1], int) else " Choose one."
            raise self._fault(chosen[1].place, route, message + hint)
        if chosen:
            kind = Entry(match_name(chosen[0].key, struct.kinds) or "", chosen[0].place, chosen[0].value)
            return [kind, *(entry for entry in entries if entry is not chosen[0])]
        is_word = isinstance(node, Leaf) and str(node.value)[:1].isalpha()
        if struct.shorthand and not is_word:
            return [Entry(struct.shorthand.name, node.place, node)]
        noun = name.removesuffix("s") if route and isinstance(route[-1], int) else name
        for entry in entries:
            if not match_name(entry.key, struct.fields):
                meant = self._misspelt(entry, struct.kinds, route, f"'{entry.key}' is not a kind of {noun}.")
                if meant is None:
                    raise _RefusedError
                return [
                    Entry(meant, entry.place, entry.value),
                    *(each for each in entries if each is not entry),
                ]
        raise self._fault(node.place, route, f"{noun} needs a kind: one of {', '.join(struct.kinds)}.")
