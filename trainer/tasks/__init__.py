"""What a network is trained to predict: one class for each kind of target."""

from collections.abc import Sequence
from typing import Literal

from trainer.config import specs
from trainer.data.preprocessing import Target, TargetKind
from trainer.layers import ending
from trainer.tasks.binary import Binary
from trainer.tasks.classes import Classes
from trainer.tasks.images import image_task
from trainer.tasks.regression import Regression
from trainer.tasks.soft_labels import SoftLabels
from trainer.tasks.task import Task

__all__ = ["Task", "target_need", "task_of"]

_TASKS: dict[TargetKind, type[Task]] = {task.kind: task for task in (Classes, SoftLabels, Binary, Regression)}


def task_of(target: Target, horizon: int = 0) -> Task:
    """The task of a target. `horizon` is that of a series."""
    if target.is_image:
        return image_task(target)
    return _TASKS[target.kind](target, horizon or 1)


def target_need(loss: specs.Loss | None, layers: Sequence[specs.Layer]) -> TargetKind | Literal["infer"]:
    """How the target must be read. "soft_labels" takes class labels too."""
    if loss is None:
        return Classes.kind if ending(layers) == "log_softmax" else "infer"
    return next((kind for kind, task in _TASKS.items() if task.implied_by == loss.kind), Regression.kind)
