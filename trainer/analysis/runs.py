"""What a run folder says about its run, whether or not that has finished."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from trainer.config import specs
from trainer.config.loader import load_config
from trainer.errors import InputError
from trainer.model.definition import Definition
from trainer.model.file import read_file
from trainer.tasks.scores import Scores
from trainer.training.folder import RunFolder

SPLITS: Final = ("validation", "test")


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    config: specs.Config
    fingerprint: str | None
    """Of the data and its split, if there is a checkpoint."""
    definition: Definition | None
    """From the checkpoint."""
    metrics: dict[str, Scores | None] | None
    """None until the run has finished."""
    held_out: dict[str, set[str]] | None
    """The lines of held_out.csv by split, less that first cell. Folds count as validation."""

    @property
    def unseen_splits(self) -> tuple[Literal["validation", "test"], ...]:
        """Those that no part of the saved model trained on."""
        return SPLITS[1:] if self.config.split.folds else SPLITS


def read_run(path: str | os.PathLike[str]) -> StoredRun:
    """`path` is a run folder, or the model or the checkpoint in one."""
    path = Path(path)
    folder = RunFolder(path)
    if path.is_file() and path in (RunFolder(path.parent).model, RunFolder(path.parent).checkpoint):
        folder = RunFolder(path.parent)
    try:
        if not folder.holds_run():
            raise InputError(f"{path}: {'is not a run folder' if path.exists() else 'does not exist'}.")
        results = _metrics(folder), _held_out(folder)
        stored = read_file(folder.checkpoint) if folder.checkpoint.exists() else None
        if stored is None or (saved := stored.checkpoint) is None:
            return StoredRun(folder, load_config(folder.config), None, None, *results)
        # For an option that is newer than the run, config.yaml would give today's default.
        definition = Definition.from_spec(stored.definition)
        return StoredRun(folder, saved.config, saved.data_fingerprint, definition, *results)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None


def _metrics(folder: RunFolder) -> dict[str, Scores | None] | None:
    if not folder.metrics.exists():
        return None
    try:
        metrics = json.loads(folder.metrics.read_bytes())
    except (ValueError, RecursionError):
        metrics = None
    if not isinstance(metrics, dict) or not all(_are_scores(metrics.get(split)) for split in SPLITS):
        raise InputError(
            f"{folder.metrics}: is damaged. Delete it, and train with --resume to write it again."
        )
    return metrics


def _are_scores(scores: object) -> bool:
    return scores is None or (isinstance(scores, dict) and {"rows", "loss"} <= scores.keys())


def _held_out(folder: RunFolder) -> dict[str, set[str]] | None:
    if not folder.held_out.exists():
        return None
    rows: dict[str, set[str]] = {}
    for line in folder.held_out.read_text("utf-8", "replace").splitlines()[1:]:
        split, _, rest = line.partition(",")
        rows.setdefault("validation" if split.startswith("fold") else split, set()).add(rest)
    return rows
