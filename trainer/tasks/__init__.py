"""What a network is trained to predict: one class for each kind of target."""

from trainer.tasks.kinds import for_loss, target_need, task_of, tasks_of
from trainer.tasks.objective import Objective
from trainer.tasks.task import Task

__all__ = ["Objective", "Task", "for_loss", "target_need", "task_of", "tasks_of"]
