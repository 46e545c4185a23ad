"""A config's `members`: recipes that take whatever they leave out from the top level."""

from collections.abc import Iterator

from trainer.config import specs
from trainer.config.nodes import ConfigNode, Entries, Entry, is_null
from trainer.config.spec import Route
from trainer.config.walker import match_name

ONLY_RECIPE = "model"
"""The name of the recipe of a config that has folds and no `members`."""


def is_ensemble(config: specs.Config) -> bool:
    return bool(config.members or (config.split and config.split.folds))


def recipe_config(config: specs.Config, name: str) -> specs.Config:
    """One member's recipe as a config of its own."""
    if not config.members:
        return config
    member = config.members[name]
    own = {key: getattr(member, key) for key in ("layers", "loss", "optimizer", "training")}
    if member.features and config.data and isinstance(config.data.options, specs.TableConfig):
        own["data"] = config.data.replace(options=config.data.options.replace(features=member.features))
    return config.replace(members=None, **{key: value for key, value in own.items() if value is not None})


def recipe_routes(routes: frozenset[Route], config: specs.Config, name: str) -> Iterator[Route]:
    """Where faults at `routes` lie in `recipe_config`."""
    member = (config.members or {}).get(name)
    for route in routes:
        if route[:2] == ("members", name) and route[2:]:
            yield ("data",) if route[2] == "features" else route[2:]
        elif not (member and route[:1] == ("layers",) and member.layers):
            yield route


def with_inherited_options(member: ConfigNode, root: Entries) -> ConfigNode:
    """A member whose `features` and `training` also have the options that only the top level's set."""
    if not isinstance(member, Entries):
        return member
    above = {"features": child(root, "data", "table", "features"), "training": child(root, "training")}
    entries = []
    for entry in member.entries:
        shared = above.get(match_name(entry.key, above) or "")
        if isinstance(shared, Entries) and isinstance(entry.value, Entries):
            own = [each for each in entry.value.entries if not is_null(each.value)]
            written = {_spelling(each.key) for each in entry.value.entries}
            rest = [each for each in shared.entries if _spelling(each.key) not in written]
            entry = Entry(entry.key, entry.place, Entries(entry.value.place, [*own, *rest]))
        entries.append(entry)
    return Entries(member.place, entries)


def child(node: ConfigNode | None, *keys: str) -> ConfigNode | None:
    for key in keys:
        entries = node.entries if isinstance(node, Entries) else ()
        node = next((entry.value for entry in entries if match_name(entry.key, [key])), None)
    return node


def _spelling(key: str) -> str:
    return "".join(filter(str.isalnum, key.lower()))
