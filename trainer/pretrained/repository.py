"""The files of a pretrained model: in a folder, or on the Hugging Face hub and in its cache."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from trainer.errors import InputError
from trainer.observer import Observer

CONFIG_FILE = "config.json"
FROM_SCRATCH = "To do without a pretrained model, draft the config with `trainer init --from-scratch`."
# The labels of ImageNet-21k make a config.json of 2 MB.
_MOST_JSON_BYTES = 16 * 2**20
_CARD_BYTES = 2**16


class PretrainedError(InputError):
    """A pretrained model cannot be used."""


class Settings:
    """A JSON object from a repository. Nothing is taken from it unchecked."""

    def __init__(self, source: str, values: Mapping[str, Any]) -> None:
        self.source = source
        self.values = values

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def error(self, key: str, wanted: str) -> PretrainedError:
        found = json.dumps(self.values[key])[:60] if key in self.values else "missing"
        return PretrainedError(f"{self.source}: {key} is {found}, and must be {wanted}.")

    def section(self, key: str) -> "Settings":
        if not isinstance(values := self.get(key, {}), dict):
            raise self.error(key, "a mapping")
        return Settings(self.source, values)

    def integer(self, key: str, most: int, default: int | None = None, least: int = 1) -> int:
        if not _is_within(value := self.get(key, default), int, least, most):
            raise self.error(key, f"a whole number from {least} to {most:,}")
        return int(value)

    def number(self, key: str, least: float, most: float, default: float | None = None) -> float:
        if not _is_within(value := self.get(key, default), int | float, least, most):
            raise self.error(key, f"a number from {least:g} to {most:g}")
        return float(value)

    def numbers(self, key: str, kind: Any, least: float, most: float, default: Any = None) -> list[Any]:
        """A short list, for which one number may stand."""
        values = value if isinstance(value := self.get(key, default), list) else [value]
        if not 1 <= len(values) <= 8 or not all(_is_within(each, kind, least, most) for each in values):
            raise self.error(key, f"up to 8 {'whole ' * (kind is int)}numbers from {least:g} to {most:g}")
        return values

    def choice(self, key: str, choices: tuple[Any, ...], default: Any = None) -> Any:
        if (value := self.get(key, default)) not in choices:
            raise self.error(key, f"{' or '.join(map(json.dumps, choices))} to be supported")
        return value


def _is_within(value: Any, kind: Any, least: float, most: float) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and bool(least <= value <= most)


class Repository:
    """A folder."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.revision: str | None = None

    def find(self, *names: str) -> Path | None:
        """The first of these files that the model has."""
        return next((path for name in names if (path := Path(self.name, name)).is_file()), None)

    def has(self, name: str) -> bool:
        """As `find`, but it never fetches the file."""
        return self.find(name) is not None

    def file(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise PretrainedError(f"{self.name} has no {name}.")
        return path

    def sha256(self, path: Path) -> str | None:
        """What a file's digest should be, if that is known."""
        return None

    def damaged(self, path: Path, reason: str) -> PretrainedError:
        return PretrainedError(f"{path} is damaged: {reason}. Copy or download it again.")

    def json(self, name: str) -> Any:
        path = self.file(name)
        try:
            if path.stat().st_size > _MOST_JSON_BYTES:
                raise PretrainedError(f"{path} is over {_MOST_JSON_BYTES >> 20} MiB, which no real one is.")
            return json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            raise self.damaged(path, "it is not JSON") from None
        except OSError as error:
            raise PretrainedError(f"{path} cannot be read: {error.strerror}.") from None

    def settings(self, name: str, required: bool = True) -> Settings:
        """A file that is absent and not `required` gives no settings."""
        values = self.json(name) if required or self.find(name) else {}
        if not isinstance(values, dict):
            raise self.damaged(self.file(name), "it is not a JSON object")
        return Settings(f"{name} of {self.name}", values)

    def licence(self) -> str:
        """As the model's card gives it. Empty if it gives none, or cannot be had."""
        try:
            with self.file("README.md").open(encoding="utf-8-sig", errors="replace") as card:
                header = re.match(r"\s*---\n(.*?)\n---", card.read(_CARD_BYTES), re.DOTALL)
            fields = yaml.load(header[1], yaml.BaseLoader) if header else None
        except (PretrainedError, OSError, yaml.YAMLError, RecursionError):
            return ""
        found = fields.get("license_name") or fields.get("license") if isinstance(fields, dict) else None
        names = found if isinstance(found, list) else [found]
        return "".join(filter(str.isprintable, ", ".join(each for each in names if isinstance(each, str))))


def open_repository(model: str, revision: str | None, observer: Observer) -> Repository:
    """Loading a config has made the path of a folder absolute."""
    if not os.path.isabs(model):
        from trainer.pretrained.hub import HubRepository

        return HubRepository(model, revision, observer)
    if not os.path.isdir(model):
        raise PretrainedError(
            f"{model} is not a folder. Name one that holds a {CONFIG_FILE} and the weights."
        )
    if revision:
        raise PretrainedError(f"{model} is a folder, which has no revisions. Remove `revision`.")
    return Repository(model)
