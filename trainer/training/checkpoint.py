"""Checkpoints: a model file of the latest weights, with all that an exact resume needs."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.config import make_spec, specs
from trainer.config.loader import CONFIG, differences, is_path
from trainer.datasets.in_memory import TRAINING_FILES
from trainer.errors import DeviceError, InputError, Interrupted, ModelFileError
from trainer.model.definition import Definition
from trainer.model.file import read_file, steps_taken, write_file
from trainer.model.tensors import Values

# What may change between the parts of one run. Files may also move, since their contents are compared.
_MAY_CHANGE = ("backend", "precision", *TRAINING_FILES)
_LENGTHS = ("training.epochs", "training.early_stopping.patience")
# At the top level, or in a member.
_MAY_CHANGE_ANYWHERE = (*_LENGTHS, "training.checkpoint_seconds")


@dataclass(frozen=True)
class Checkpoint:
    """Mirrors the schema's Checkpoint, together with the file's weights."""

    config: specs.Config
    data_fingerprint: str
    weights: Mapping[str, Values]
    state: Mapping[str, Values] = field(default_factory=dict)
    best_weights: Mapping[str, Values] = field(default_factory=dict)
    history: str = ""
    epoch_seconds: float = 0.0
    lengths: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """For sending to other ranks. A Spec holds its schema, which cannot be pickled."""
        return _unpickled, (vars(self) | {"config": self.config.plain()},)

    @property
    def step(self) -> int:
        return steps_taken(self.state)

    def write(self, path: Path, definition: Definition) -> None:
        fields = dict(vars(self))
        write_file(path, definition.to_plain(with_paths=True), fields.pop("weights"), fields)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        stored = read_file(path)
        if (saved := stored.checkpoint) is None:
            raise ModelFileError(f"{path}: is a model, not a checkpoint.")
        return Checkpoint(
            saved.config,
            saved.data_fingerprint,
            stored.weights,
            saved.state,
            saved.best_weights,
            saved.history,
            saved.epoch_seconds,
            saved.lengths,
        )

    def has_length_of(self, config: specs.Config) -> bool:
        """Whether every network is still to be trained for as long as it was."""
        return not any(
            key.endswith(_LENGTHS) for key, _, _ in differences(_compared(self.config), _compared(config))
        )

    def check_continues(
        self,
        path: Path,
        config: specs.Config,
        data_fingerprint: str,
        lengths: Mapping[str, tuple[int, int]],
        advice: str,
    ) -> None:
        """Refuse a config or data other than those that the checkpoint was trained with.

        `lengths` has each network's epochs and the steps in one, by the prefix of its names.
        """
        reasons = [
            f"{key} was {_shown(old)}, and is now {_shown(new)}."
            for key, old, new in differences(_compared(self.config), _compared(config))
            if not _may_change(key, config) and not (is_path(old) and is_path(new))
        ]
        if data_fingerprint != self.data_fingerprint:
            reasons.append("The data, or the way it is split, has changed.")
        for prefix, (epochs, steps) in lengths.items():
            if not reasons and steps_taken(self.state, prefix) > epochs * steps:
                reasons.append(f"training.epochs is {epochs}, but the run is already past that.")
        if reasons:
            heading = f"{path}: cannot be resumed. Undo the difference, or start a new run.{advice}"
            raise InputError("\n  ".join([heading, *reasons]))


@contextmanager
def resumable(path: Path, save: Callable[[], None]) -> Iterator[None]:
    """A block of training that saves if it is stopped, and points to its checkpoint if the device fails."""
    try:
        yield
    except Interrupted:
        save()
        raise
    except DeviceError as error:
        if not path.exists():
            raise
        raise DeviceError(f"{error}\nThe last checkpoint is kept. Continue with --resume.") from error


def _may_change(key: str, config: specs.Config) -> bool:
    members = config.members or {}
    recipes = {f"members.{name}.": member.optimizer or config.optimizer for name, member in members.items()}
    # The number of epochs sets how many trees each of them grows.
    for prefix, optimizer in (recipes or {"": config.optimizer}).items():
        if optimizer.kind == "boosting" and key == f"{prefix}training.epochs":
            return False
    return key in _MAY_CHANGE or key.endswith(_MAY_CHANGE_ANYWHERE)


def _compared(config: specs.Config) -> Any:
    """With each member's `training` written out, since giving one more epochs changes nothing else."""
    members = config.members and {
        name: member.replace(training=member.training or config.training)
        for name, member in config.members.items()
    }
    return config.replace(members=members).plain(internal=False)


def _unpickled(fields: dict[str, Any]) -> Checkpoint:
    return Checkpoint(make_spec(CONFIG, fields.pop("config")), **fields)


def _shown(value: Any) -> str:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return f"a list of {len(value)}"
    return "left out" if value is None else json.dumps(value, ensure_ascii=False)
