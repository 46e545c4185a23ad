"""Finding the task of a target. Every class in this folder that sets `kind` is one."""

import functools
import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from trainer.config import specs
from trainer.data.preprocessing import Target, TargetKind
from trainer.layers import acts_as, ending
from trainer.tasks.images import image_task
from trainer.tasks.task import Task


@functools.cache
def task_classes() -> dict[TargetKind, type[Task]]:
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        for each in vars(importlib.import_module(f"{__package__}.{module.name}")).values():
            if isinstance(each, type) and issubclass(each, Task) and "kind" in vars(each):
                found[each.kind] = each
    return found


def task_of(target: Target, horizon: int = 0) -> Task:
    """The task of a target that has no heads. `horizon` is that of a series."""
    if target.is_image:
        return image_task(target)
    return task_classes()[target.kind](target, horizon or 1)


def tasks_of(target: Target, horizon: int = 0) -> tuple[Task, ...]:
    """The task of each head, or the only one."""
    heads = tuple(task_classes()[head.kind](head, is_head=True) for head in target.heads)
    return heads or (task_of(target, horizon),)


def target_need(loss: specs.Loss | None, layers: Sequence[specs.Layer]) -> TargetKind | Literal["infer"]:
    """How the target must be read. "soft_labels" takes class labels too."""
    if loss is None:
        return "classes" if ending(layers) == "log_softmax" else "infer"
    return next((kind for kind, task in task_classes().items() if task.implied_by == acts_as(loss)), "values")


def for_loss(target: Target, loss: specs.Loss | None) -> Target:
    """Values as the task that the loss makes of them. Any other target stays as it is."""
    if loss is None or target.kind != "values":
        return target
    return next(filter(None, (task.adopt(target, loss) for task in task_classes().values())), target)
