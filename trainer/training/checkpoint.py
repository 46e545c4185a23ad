"""Checkpoints: a model file of the latest weights, with all that an exact resume needs."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.backends.interface import Array
from trainer.config import Spec, make_spec
from trainer.config.loader import CONFIG, differences, is_path
from trainer.errors import InputError, ModelFileError
from trainer.model.definition import Definition
from trainer.model.file import pack_tensors, read_file, unpack_tensors, write_file

# What may change between the parts of one run. Files may also move, since their contents are compared.
_MAY_CHANGE = (
    "backend",
    "training.epochs",
    "training.checkpoint_seconds",
    "training.early_stopping.patience",
)


@dataclass(frozen=True)
class Checkpoint:
    """Mirrors the schema's Checkpoint, together with the file's weights."""

    config: Spec
    data_fingerprint: str
    weights: dict[str, Array]
    state: dict[str, Array] = field(default_factory=dict)
    best_weights: dict[str, Array] = field(default_factory=dict)
    history: str = ""
    epoch_seconds: float = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """For sending to other ranks. A Spec holds its schema, which cannot be pickled."""
        return _unpickled, (vars(self) | {"config": self.config.plain()},)

    def write(self, path: Path, definition: Definition) -> None:
        fields = vars(self) | {name: pack_tensors(getattr(self, name)) for name in _TENSOR_LISTS}
        write_file(path, definition=definition.to_plain(), weights=fields.pop("weights"), checkpoint=fields)

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        stored = read_file(path)
        if (saved := stored.checkpoint) is None:
            raise ModelFileError(f"{path}: is a model, not a checkpoint.")
        tensors = map(unpack_tensors, (stored.weights, saved.state, saved.best_weights))
        weights, state, best_weights = tensors
        return Checkpoint(
            saved.config,
            saved.data_fingerprint,
            weights,
            state,
            best_weights,
            saved.history,
            saved.epoch_seconds,
        )

    def check_continues(self, path: Path, config: Spec, data_fingerprint: str, steps: int) -> None:
        """Refuse a config or data other than those that the checkpoint was trained with."""
        reasons = [
            f"{key} was {_shown(old)}, and is now {_shown(new)}."
            for key, old, new in differences(self.config.plain(), config.plain())
            if key not in _MAY_CHANGE and not (is_path(old) and is_path(new))
        ]
        if data_fingerprint != self.data_fingerprint:
            reasons.append("The data, or the way it is split, has changed.")
        if not reasons and self.state["step"] > steps:
            reasons.append(f"training.epochs is {config.training.epochs}, but the run is already past that.")
        if reasons:
            heading = f"{path}: cannot be resumed. Undo the difference, or start a new run."
            raise InputError("\n  ".join([heading, *reasons]))


_TENSOR_LISTS = ("weights", "state", "best_weights")


def _unpickled(fields: dict[str, Any]) -> Checkpoint:
    return Checkpoint(make_spec(CONFIG, fields.pop("config")), **fields)


def _shown(value: Any) -> str:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return f"a list of {len(value)}"
    return "left out" if value is None else json.dumps(value, ensure_ascii=False)
