"""The record of a search, from which it can be resumed. It is replaced whole before and after each trial."""

import dataclasses
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from trainer.config.contrast import brief
from trainer.config.loader import differences, is_path
from trainer.errors import InputError
from trainer.files import write_whole
from trainer.system.filesystem import OPEN_FILES_CAN_BE_REPLACED, lock_folder
from trainer.tuning.space import Value


class Trial(TypedDict):
    values: dict[str, Value]
    """By path. The first trial has none, being the config as given."""
    score: float | None
    seconds: float
    failure: str | None
    """Why it has no score."""


@dataclass
class Journal:
    search: dict[str, Any]
    """The config and the options that its scores depend on."""
    data_fingerprint: str = ""
    seconds: float = 0
    trials: list[Trial] = field(default_factory=list)
    attempts: int = 0
    """How often the next trial was begun, and the process ended without a word."""
    written: str = ""
    """The text of the tuned config, by which one that was edited since is told."""
    functions: dict[str, tuple[dict[str, Value], str]] = field(default_factory=dict)
    """For each of the user's own: the values of the first trial that used it, and a hash of what it did."""

    def write(self, path: Path) -> None:
        write_whole(path, json.dumps(dataclasses.asdict(self), indent=2) + "\n")

    @staticmethod
    def read(path: Path) -> "Journal":
        try:
            journal = Journal(**json.loads(path.read_bytes()))
            if all(each.keys() == Trial.__required_keys__ for each in journal.trials):
                return journal
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass
        raise InputError(f"{path}: is damaged, or no record of a search. Move it, or choose another -o.")

    def check_continues(
        self,
        path: Path,
        search: dict[str, Any],
        data_fingerprint: str | None = None,
        changed_functions: Iterable[str] = (),
    ) -> None:
        """Files may move, since their contents are compared."""
        reasons = [
            f"{key} was {brief(old)}, and is now {brief(new)}."
            for key, old, new in differences(self.search, search)
            if key != "backend" and not (is_path(old) and is_path(new))
        ]
        if data_fingerprint not in (None, self.data_fingerprint):
            reasons.append("The data has changed.")
        else:
            reasons += [f"The function {name} has changed." for name in changed_functions]
        if reasons:
            heading = f"{path}: cannot be resumed. Undo the difference, or start again with --overwrite."
            raise InputError("\n  ".join([heading, *reasons]))


def journal_path(output: Path) -> Path:
    return output.with_suffix(".trials.json")


@contextmanager
def scratch_folder(output: Path) -> Iterator[Path]:
    """Where trials keep their weights. It keeps other searches out. The next removes a killed one's."""
    path = output.with_name(f".{output.name[:100]}.trainer-trial")
    try:
        path.mkdir(exist_ok=True)
        lock = lock_folder(path)
    except BlockingIOError:
        raise InputError(f"{output}: another search is writing to it.") from None
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}. Choose another -o.") from None
    try:
        with lock:
            try:
                yield path
            finally:
                shutil.rmtree(path, ignore_errors=True)
    finally:
        # Windows keeps the lock's file, and so the folder, until now.
        if not OPEN_FILES_CAN_BE_REPLACED:
            with suppress(OSError):
                path.rmdir()
