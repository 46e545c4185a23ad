"""Where several configs differ, and their values in few words."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from trainer.config.spec import Route, Spec

_LONGEST_REPEAT = 8
# Fewer characters than this, as in a shape, read better in full.
_LEAST_FOLDED = 20


def parts_of(value: Any) -> Mapping[Any, Any]:
    """What a struct, list or map holds, by the keys of a dotted path. A union's options go under its kind."""
    if isinstance(value, Spec):
        kind = {value._values["kind"]: value._values["options"]} if value._struct.kinds else {}
        return kind | {name: value._values[name] for name in value._struct.written_fields}
    if isinstance(value, tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else {}


def contrasts(values: Sequence[Any], route: Route = ()) -> Iterator[tuple[Route, Sequence[Any]]]:
    """The values wherever they are not all equal. Those of unlike kinds or lengths differ as wholes."""
    if all(value == values[0] for value in values):
        return
    parts = [parts_of(value) for value in values]
    if all(isinstance(value, Mapping) for value in values) or (
        parts[0] and all(each.keys() == parts[0].keys() for each in parts)
    ):
        for key in dict.fromkeys(key for each in parts for key in each):
            yield from contrasts([each.get(key) for each in parts], (*route, key))
    else:
        yield route, values


def dotted(route: Route) -> str:
    return ".".join(map(str, route))


def without_defaults(value: Any) -> Any:
    """Plain values, as a person would have written them."""
    if isinstance(value, tuple):
        return [without_defaults(item) for item in value]
    if not isinstance(value, Spec):
        is_map = isinstance(value, Mapping)
        return {key: without_defaults(item) for key, item in value.items()} if is_map else value
    struct, given = value._struct, {}
    for name, field in struct.written_fields.items():
        plain = without_defaults(value._values[name])
        if plain is not None and not _is_default(plain, field.default):
            given[name] = plain
    if not struct.kinds:
        return given
    kind, options = value._values["kind"], without_defaults(value._values["options"])
    if not given and struct.kinds[kind] is struct.shorthand:
        return options
    return {kind: options or {}, **given} if options or given else kind


def _is_default(plain: Any, default: str | None) -> bool:
    if default is None:
        return False
    # YAML itself takes 1e-3 for text.
    return bool(plain == (float(default) if isinstance(plain, float) else yaml.safe_load(default)))


def brief(plain: Any) -> str:
    """Like YAML on one line, with a stretch that repeats given once: `[3 x (linear, relu), linear]`."""
    if plain is None:
        return "-"
    if isinstance(plain, list):
        return f"[{', '.join(_folded([brief(item) for item in plain]))}]"
    if not isinstance(plain, dict):
        return plain if isinstance(plain, str) and plain else json.dumps(plain)
    return (
        "{" + ", ".join(key if item == {} else f"{key}: {brief(item)}" for key, item in plain.items()) + "}"
    )


def _folded(items: Sequence[str]) -> Iterator[str]:
    start = 0
    while start < len(items):
        ways = [(1, 1)]
        for length in range(1, _LONGEST_REPEAT + 1):
            stretch, times = items[start : start + length], 1
            while stretch and items[start + times * length : start + (times + 1) * length] == stretch:
                times += 1
            ways += [(length, times)] if times > 1 and sum(map(len, stretch)) * times > _LEAST_FOLDED else []
        length, times = max(ways, key=lambda way: way[0] * way[1])
        text = ", ".join(items[start : start + length])
        yield text if times == 1 else f"{times} x ({text})"
        start += length * times
