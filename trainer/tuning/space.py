"""What is searched: the options that a path stands for, and the values that they may take."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainer.config import Spec, specs
from trainer.config.contrast import dotted, parts_of
from trainer.config.loader import CONFIG, Reading, read_tree
from trainer.config.members import recipe_configs
from trainer.config.nodes import ConfigNode, Leaf, from_yaml
from trainer.config.overrides import Setting, apply_settings, split_path
from trainer.config.schema import find_struct
from trainer.config.spec import Route
from trainer.config.walker import match_name
from trainer.errors import ConfigError, Fault, Place, suggestion

Value = int | float | str
"""A number from a range, or a choice as YAML."""

_SAME_ROWS = "would change which rows are held out, so trials could not be compared."
_SAME_SCORE = "would change what the loss measures, so trials could not be compared."
_FIXED = {
    "seed": _SAME_ROWS,
    "split": _SAME_ROWS,
    "loss": _SAME_SCORE,
    "positive": _SAME_SCORE,
    "threshold": "is chosen by training itself, if it names a metric such as f1.",
    "backend": "decides where to compute, and not what.",
    "tune": "is the search itself.",
}


@dataclass(frozen=True)
class Dimension:
    """One value, which all of `routes` take. It is one of `choices` or, if there are none, from a range."""

    name: str
    routes: tuple[Route, ...]
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 0
    log: bool = False
    is_whole: bool = False

    def settings(self, value: Value, place: Place | None = None) -> list[Setting]:
        place = place or Place(self.name)
        node = from_yaml(value, str(place), lines=False) if isinstance(value, str) else Leaf(value, place)
        return [Setting(list(map(str, route)), node) for route in self.routes]


class Space:
    """A parsed config, and the dimensions along which it is changed."""

    def __init__(self, root: ConfigNode, dimensions: Sequence[Dimension]) -> None:
        self.root, self.dimensions = root, dimensions

    def settings(self, values: Mapping[str, Value]) -> list[Setting]:
        return [
            one for each in self.dimensions if each.name in values for one in each.settings(values[each.name])
        ]

    def reading(self, values: Mapping[str, Value]) -> Reading:
        return _read(self.root, self.settings(values))

    def given(self) -> dict[str, Value]:
        """The config's own values, where a dimension could take them."""
        config, values = self.reading({}).spec, dict[str, Value]()
        for each in self.dimensions:
            own = value_at(config, each.routes[0])
            in_range = not each.choices and isinstance(own, int | float) and each.low <= own <= each.high
            for value in [own] if in_range else each.choices:
                if self.reading({each.name: value}).spec == config:
                    values[each.name] = value
        return values


def value_at(value: Any, route: Route) -> Any:
    for key in route:
        value = parts_of(value).get(key)
    return value


def _read(root: ConfigNode, settings: Sequence[Setting]) -> Reading:
    return read_tree(apply_settings(root, find_struct(CONFIG), settings))


def asked_dimensions(root: ConfigNode, config: specs.Config) -> list[Dimension]:
    """Those of the config's `tune`. Raises the faults of them all."""
    dimensions, faults = list[Dimension](), list[Fault]()
    for path, search in (config.tune or {}).items():
        place = config.fault("", "tune", path).place
        try:
            dimension = _dimension(root, config, path, search, place)
        except ConfigError as error:
            faults += [Fault(place, f"Cannot search {path}: {fault.message}") for fault in error.faults]
            continue
        for other in dimensions:
            if any(_overlap(ours, theirs) for ours in dimension.routes for theirs in other.routes):
                faults.append(Fault(place, f"{path} and {other.name} set the same option. Keep one of them."))
        dimensions.append(dimension)
    if faults:
        raise ConfigError(*faults)
    return dimensions


def _overlap(one: Route, other: Route) -> bool:
    return one[: len(other)] == other[: len(one)]


def _dimension(
    root: ConfigNode, config: specs.Config, path: str, search: specs.Search, place: Place
) -> Dimension:
    def refusal(message: str) -> ConfigError:
        return ConfigError(Fault(place, message))

    def check_values(dimension: Dimension, values: Sequence[Value]) -> list[specs.Config]:
        readings = [_read(root, dimension.settings(value, place)) for value in values]
        if faults := [fault for reading in readings for fault in reading.faults]:
            raise ConfigError(*faults)
        return [reading.spec for reading in readings]

    routes = tuple(_routes(config, split_path(path, place), (), place))
    bounds = [each for each in (search.min, search.max) if each is not None]
    if len(bounds) != (0 if search.choices else 2) or (search.choices and search.log):
        raise refusal("Give a list of choices, or a range such as {min: 0.001, max: 0.1, log: true}.")
    dimension = Dimension(path, routes, tuple(dict.fromkeys(search.choices)))
    configs = check_values(dimension, dimension.choices or bounds)
    for route in routes:
        if reason := _why_fixed(route):
            raise refusal(reason)
    if bounds:
        low, high = bounds
        if type(value := value_at(configs[0], routes[0])) not in (int, float):
            inner = [key for key, each in parts_of(value).items() if type(each) in (int, float)]
            hint = f", or name one of its options, as in {path}.{inner[0]}" if inner else ""
            raise refusal(f"Only a number has a range. List the choices{hint}.")
        if low >= high:
            raise refusal("min must be below max.")
        if search.log and low <= 0:
            raise refusal("A range with log: true must start above 0.")
        dimension = replace(dimension, low=low, high=high, log=search.log, is_whole=type(value) is int)
    if all(recipe_configs(each) == recipe_configs(config) for each in configs):
        hint = (
            f" Each member has its own: write members.*.{path}."
            if any(each != config for each in configs)
            else ""
        )
        raise refusal(f"None of its values changes what is trained.{hint}")
    return dimension


def _why_fixed(route: Route) -> str:
    section, *rest = route[2:] if route[0] in ("members", "heads") and route[2:] else route
    if section == "data" and not {"features", "augment"} & set(rest[1:2]):
        return "Of the data, only features and augment can change, so that every trial has the same rows."
    if route[0] == "heads" and section != "layers":
        return f"It {_SAME_SCORE}"
    return f"{section} {_FIXED[section]}" if section in _FIXED else ""


def _routes(value: Any, keys: Sequence[str], route: Route, place: Place) -> Iterator[Route]:
    """Where keys lead, with every kind spelt out. Unknown keys stay, for the walker to report."""

    def refusal(message: str) -> ConfigError:
        return ConfigError(Fault(place, message))

    if not keys:
        yield route
        return
    key, *rest = keys
    parts = parts_of(value)
    names = {str(name): name for name in parts}
    if key == "*" and not isinstance(value, Spec):
        if not (found := list(_every_route(value, rest, route, place))):
            raise refusal(f"Nothing in {dotted(route)} sets {dotted(tuple(rest)) or 'anything'}.")
        yield from found
    elif name := (match_name(key, names) if isinstance(value, Spec) else key in names and key):
        yield from _routes(parts[names[name]], rest, (*route, names[name]), place)
    elif kind := isinstance(value, Spec) and getattr(value, "kind", None):
        if match_name(key, value._struct.kinds):
            raise refusal(f"{dotted(route)} is {kind}, not {key}.")
        yield from _routes(parts[kind], keys, (*route, kind), place)
    elif route in (("members",), ("heads",)):
        hint = suggestion(key, names) or f" It has {', '.join(names) or 'none'}."
        raise refusal(f"The config has no {str(route[0])[:-1]} '{key}'.{hint}")
    elif isinstance(value, str | int | float):
        raise refusal(f"{dotted(route)} has no options of its own.")
    else:
        yield (*route, *keys)


def _every_route(value: Any, keys: Sequence[str], route: Route, place: Place) -> Iterator[Route]:
    """In each entry that has the option. The size of the network's output is not a choice."""
    for name, part in parts_of(value).items():
        try:
            inner = list(_routes(part, keys, (*route, name), place))
        except ConfigError:
            continue
        is_last = route[-1] == "layers" and all(each.kind != "linear" for each in value[name + 1 :])
        for each in inner:
            is_given = value_at(part, each[len(route) + 1 :]) is not None
            if is_given and not (is_last and each[-1] == "output_size"):
                yield each
