"""Checkpoints: a model file of the latest weights, with all that an exact resume needs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config import make_spec, specs
from trainer.config.loader import CONFIG, differences, is_path
from trainer.errors import InputError, ModelFileError
from trainer.model.definition import Definition
from trainer.model.file import read_file, write_file
from trainer.model.tensors import Values

# What may change between the parts of one run. Files may also move, since their contents are compared.
_MAY_CHANGE = (
    "backend",
    "precision",
    "training.epochs",
    "training.checkpoint_seconds",
    "training.early_stopping.patience",
)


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
        return int(np.asarray(self.state["step"]))

    def write(self, path: Path, definition: Definition) -> None:
        fields = dict(vars(self))
        write_file(path, definition.to_plain(), fields.pop("weights"), fields)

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

    def check_continues(
        self, path: Path, config: specs.Config, data_fingerprint: str, steps: int, advice: str
    ) -> None:
        """Refuse a config or data other than those that the checkpoint was trained with."""
        # The number of epochs sets how many trees each of them grows.
        may_change = set(_MAY_CHANGE) - (
            {"training.epochs"} if config.optimizer.kind == "boosting" else set()
        )
        reasons = [
            f"{key} was {_shown(old)}, and is now {_shown(new)}."
            for key, old, new in differences(self.config.plain(), config.plain())
            if key not in may_change and not (is_path(old) and is_path(new))
        ]
        if data_fingerprint != self.data_fingerprint:
            reasons.append("The data, or the way it is split, has changed.")
        if not reasons and self.step > steps:
            reasons.append(f"training.epochs is {config.training.epochs}, but the run is already past that.")
        if reasons:
            heading = f"{path}: cannot be resumed. Undo the difference, or start a new run.{advice}"
            raise InputError("\n  ".join([heading, *reasons]))


def _unpickled(fields: dict[str, Any]) -> Checkpoint:
    return Checkpoint(make_spec(CONFIG, fields.pop("config")), **fields)


def _shown(value: Any) -> str:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return f"a list of {len(value)}"
    return "left out" if value is None else json.dumps(value, ensure_ascii=False)
