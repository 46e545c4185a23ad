"""A config's `members`: recipes that take whatever they leave out from the top level."""

from collections.abc import Iterator, Sequence

from trainer.config import specs
from trainer.config.nodes import ConfigNode, Entries, Entry, is_null
from trainer.config.overrides import Setting, child
from trainer.config.spec import Route
from trainer.config.walker import match_name
from trainer.errors import Fault, suggestion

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


def recipe_configs(config: specs.Config) -> list[specs.Config]:
    """One for each member, or the config itself."""
    return [recipe_config(config, name) for name in config.members or [ONLY_RECIPE]]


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


def unknown_member_faults(settings: Sequence[Setting], root: ConfigNode) -> Iterator[Fault]:
    """For each setting of `members` that would add one by a slip, which would then be trained and blended."""
    members = child(root, "members")
    names = [each.key for each in members.entries] if isinstance(members, Entries) else []
    for (_, *keys), value in settings:
        if not keys:
            names = [each.key for each in value.entries] if isinstance(value, Entries) else []
        elif not keys[1:]:
            names.append(keys[0])
        elif keys[0] not in names:
            hint = suggestion(keys[0], names) or f" It has {', '.join(names) or 'none'}."
            whole = f"To add one, give it whole, as in 'members.{keys[0]}={{layers: [linear]}}'."
            yield Fault(value.place, f"The config has no member '{keys[0]}'.{hint} {whole}")


def shadowed_faults(settings: Sequence[Setting], root: ConfigNode) -> Iterator[Fault]:
    """For each setting of the top level that would change nothing, since every member has its own."""
    members = child(root, "members")
    if not isinstance(members, Entries) or not members.entries:
        return
    for keys, value in settings:
        if match_name(keys[0], ["data"]):
            keys = keys[2:] if keys[1:] and match_name(keys[1], ["table"]) else keys[1:]
        if keys and not is_null(value) and all(_has_own(member.value, keys) for member in members.entries):
            paths = " or ".join(".".join(["members", member.key, *keys]) for member in members.entries)
            yield Fault(value.place, f"Every member has its own, so this would change nothing. Set {paths}.")


def _has_own(member: ConfigNode, keys: Sequence[str]) -> bool:
    section = match_name(keys[0], ["layers", "loss", "optimizer", "features", "training"])
    if not section or (own := child(member, section)) is None or is_null(own):
        return False
    if section not in ("features", "training"):
        return True
    written = {_spelling(each.key) for each in own.entries} if isinstance(own, Entries) else set()
    return bool(keys[1:]) and _spelling(keys[1]) in written - {_spelling("checkpoint_seconds")}


def _spelling(key: str) -> str:
    return "".join(filter(str.isalnum, key.lower()))
