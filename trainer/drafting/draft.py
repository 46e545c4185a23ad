"""A config in the making: what has been chosen so far, under the user's own settings."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from trainer.config import Spec, specs
from trainer.config.loader import CONFIG, Reading, read_tree
from trainer.config.nodes import ConfigNode, from_python
from trainer.config.overrides import Setting, apply_settings
from trainer.config.schema import find_struct
from trainer.config.walker import match_name
from trainer.data.notes import WARNING_PREFIX
from trainer.drafting.writing import commented_yaml, to_plain
from trainer.errors import ConfigError, InputError, Place
from trainer.layers.ends import last_layers
from trainer.observer import Observer
from trainer.system.filesystem import portable_path
from trainer.training.plan import check_without_data

# Settings of these sections decide how the data is read. The others change what is drafted from it.
_READING_SECTIONS = ("seed", "data", "split", "loss", "positive", "heads")
DEFAULT_BUDGET = 300
PATH_OPTIONS = ("path", "targets", "validation_path", "validation_targets", "test_path", "test_targets")
_FIRST_OPTIONS = (*PATH_OPTIONS, "columns", "target", "multi_label", "time", "group", "ignore", "types")
_Options = TypeVar("_Options", bound=Spec)
LossKinds = str | dict[str, str]
"""The kind of the loss, or that of each head."""


class Draft:
    """`options` are those of the data's kind, `sections` the rest of the config, and `comments` go by key.

    The user's settings win over both. Only `amendments`, which start from what the user gave, win over those.
    Training should take at most `budget` seconds, and with `from_scratch` no pretrained model may be used.
    `data` is the table, where that is in memory.
    """

    def __init__(
        self,
        kind: str,
        options: dict[str, Any],
        settings: Sequence[Setting],
        observer: Observer,
        budget: float = DEFAULT_BUDGET,
        from_scratch: bool = False,
        data: Any = None,
    ):
        self.data = data
        self.kind = kind
        self.budget = budget
        self.from_scratch = from_scratch
        self.options = options
        self.sections: dict[str, Any] = {"layers": ["linear"]}
        self.amendments: dict[str, Any] = {}
        self.comments: dict[str, str] = {}
        self.heading: list[str] = []
        self.settings = settings
        self.observer = observer

    def note(self, sentence: str) -> None:
        """Tell the user now, and again at the top of the config."""
        self.observer.note(sentence)
        self.heading.append(sentence)

    def status(self, sentence: str) -> None:
        """As `note`, for what needs no attention."""
        self.observer.status(sentence)
        self.heading.append(sentence)

    def warn(self, sentence: str) -> None:
        self.observer.warn(sentence)
        self.heading.append(WARNING_PREFIX + sentence)

    def describe(self, sentence: str) -> None:
        """The config's first line."""
        self.observer.status(sentence)
        self.heading.insert(0, sentence)

    def read(self) -> specs.Config:
        """The config so far, with the settings that bear on the data."""
        return self._read(_READING_SECTIONS)

    def _read(self, sections: Sequence[str]) -> specs.Config:
        reading = self._reading([each for each in self.settings if match_name(each.keys[0], sections)])
        if reading.faults:
            raise ConfigError(*reading.faults)
        if reading.spec.data.kind != self.kind:
            raise InputError(f"--set data.{reading.spec.data.kind}: this data is drafted as `{self.kind}`.")
        return reading.spec

    def read_network(self) -> specs.Config:
        """As `read`, with the user's layers too."""
        return self._read((*_READING_SECTIONS, "layers"))

    def given(self) -> Any:
        """The user's settings alone, as plain values. Those within a list's entries stand for the list."""
        root = from_python({"data": {self.kind: {}}}, Place("init"))
        for keys, value in self.settings:
            outer = list(itertools.takewhile(lambda key: not key.isdecimal(), keys))
            root = apply_settings(root, find_struct(CONFIG), [Setting(outer or keys, value)])
        return to_plain(root)

    def given_training(self) -> dict[str, int]:
        """Those of `epochs` and `batch_size` that the user has set."""
        # The user's value is the one that stays whatever is drafted.
        drafted = self.sections
        found = []
        for size in (1, 2):
            self.sections = drafted | {"training": {"epochs": size, "batch_size": size}}
            found.append(self._reading(self.settings).spec.training.plain())
        self.sections = drafted
        return {key: found[0][key] for key in ("epochs", "batch_size") if found[0][key] == found[1][key]}

    def read_options(self, kind: type[_Options]) -> _Options:
        """The data's options so far. Those of a series are also a table's."""
        options = self.read().data.options
        assert isinstance(options, kind)
        return options

    def set_network(self, hidden_layers: list[Any], loss: LossKinds) -> None:
        """The layers, ending as the loss needs. Heads have their own ends."""
        if isinstance(loss, str):
            self.sections |= {"layers": [*hidden_layers, *last_layers(loss)], "loss": loss}
        else:
            self.sections |= {"layers": hidden_layers, "heads": {name: {"loss": loss[name]} for name in loss}}

    def to_yaml(self, folder: Path) -> str:
        """The finished config, for a file in `folder`. Raises the faults that the user's settings cause."""
        reading = self._reading(self.settings)
        check_without_data(reading, fetch=False)
        config = reading.spec
        assert config.data.kind != "arrays", "Arrays are never drafted."
        paths = {f"data.{key}": getattr(config.data.options, key, None) for key in PATH_OPTIONS}
        paths["training.start_from"] = config.training.start_from
        self.amendments |= {key: _from_folder(path, folder) for key, path in paths.items() if path}
        plain, drafted = self._plain(self.settings), self._plain(())
        # A comment explains our choice, and would be wrong beside the user's.
        changed = {key for key in self.sections if plain.get(key) != drafted[key]}
        comments = {key: comment for key, comment in self.comments.items() if key not in changed}
        given = plain["data"][self.kind]
        plain["data"][self.kind] = {key: given[key] for key in _FIRST_OPTIONS if key in given} | given
        keys = list(find_struct(CONFIG).fields)
        keys.insert(keys.index("layers") + 1, "heads")
        ordered = {key: plain[key] for key in keys if key in plain}
        return commented_yaml(ordered, self.heading, comments)

    def _tree(self, settings: Sequence[Setting]) -> ConfigNode:
        root = from_python({"data": {self.kind: self.options}, **self.sections}, Place("init"))
        amendments = [
            Setting(path.split("."), from_python(value, root.place))
            for path, value in self.amendments.items()
        ]
        return apply_settings(root, find_struct(CONFIG), [*settings, *amendments])

    def _reading(self, settings: Sequence[Setting]) -> Reading:
        return read_tree(self._tree(settings))

    def _plain(self, settings: Sequence[Setting]) -> Any:
        return to_plain(self._tree(settings))


def _from_folder(path: str, folder: Path) -> str:
    """A relative path, so that a project can move, unless the file lies far from the config."""
    relative = portable_path(path, folder.resolve())
    if relative.startswith("../../") or Path(path).parts[:2] != folder.resolve().parts[:2]:
        return Path(path).as_posix()
    return f"./{relative}" if relative.startswith("~") else relative
