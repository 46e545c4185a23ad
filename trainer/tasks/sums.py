"""Metrics from sums that a device makes, so that predictions need not travel to the host.

Only each row's terms are graph. The scorers turn the sums into scores, and are what this is tested against.
"""

from abc import ABC, abstractmethod

import numpy as np

from trainer import graph
from trainer.data.preprocessing import Array
from trainer.graph import BATCH, Tensor
from trainer.tasks.binary import Binary
from trainer.tasks.classes import Classes
from trainer.tasks.metrics import ClassScorer, RegressionScorer
from trainer.tasks.regression import Regression
from trainer.tasks.scores import Scores
from trainer.tasks.task import Task
from trainer.tasks.thresholds import USUAL


class Sums(ABC):
    """For one set of rows, whose `truth` is in the user's terms."""

    ranks = False
    """Whether some metrics sort the estimates, which no sum can stand in for."""

    @abstractmethod
    def terms(self, estimates: Tensor, targets: Tensor) -> list[Tensor]:
        """Each is (batch, the same width), from the stored targets."""

    @abstractmethod
    def metrics(self, sums: Array, estimates: Array | None) -> Scores:
        """From the sums of `terms` over all rows. Without `estimates`, those that rank are None."""


def sums_of(task: Task, truth: Array, positive: str) -> Sums | None:
    """None for a task with more to its metrics than one label, or plain values, for each row."""
    if task.target.thresholds or task.target.per_step or task.horizon > 1:
        return None
    if isinstance(task, Classes | Binary) and type(task) in (Classes, Binary) and task.prediction_count == 1:
        return _ClassSums(task, truth, positive)
    return _ErrorSums(task, truth) if type(task) is Regression and not np.isnan(truth).any() else None


class _ClassSums(Sums):
    def __init__(self, task: Classes | Binary, truth: Array, positive: str) -> None:
        self._task, self._actual, self._positive = task, task.actual(truth), positive
        self.ranks = self._scorer().is_detailed

    def _scorer(self) -> ClassScorer:
        scorer = self._task.scorer(len(self._actual), self._positive)
        assert isinstance(scorer, ClassScorer)
        return scorer

    def terms(self, estimates: Tensor, targets: Tensor) -> list[Tensor]:
        estimates, count = estimates.reshape(BATCH, -1), self._scorer().classes
        if isinstance(self._task, Binary):
            truth = self._task.encode({"targets": targets})
            actual, chosen = ((each.reshape(BATCH) > USUAL).cast("int") for each in (truth, estimates))
        else:
            is_likeliest = graph.equal(estimates, estimates.max(1)[:, None])
            chosen = graph.where(is_likeliest, graph.arange(count).cast("float"), count).min(1).cast("int")
            actual = targets.reshape(BATCH).cast("int")
        is_actual, is_chosen = graph.one_hot(actual, count), graph.one_hot(chosen, count)
        return [each.cast("float") for each in (is_actual & is_chosen, is_actual, is_chosen)]

    def metrics(self, sums: Array, estimates: Array | None) -> Scores:
        scorer = self._scorer()
        scorer.counts += sums.astype(np.int64)
        if estimates is not None:
            scorer.rank(estimates, self._actual)
        return {"accuracy": float(sums[0].sum() / len(self._actual)), **scorer.class_metrics()}


class _ErrorSums(Sums):
    def __init__(self, task: Task, truth: Array) -> None:
        self._scorer = RegressionScorer(task.target, task.horizon)
        # The truth's own variance never changes.
        self._scorer.add(truth, truth)
        self._units = np.resize(task.target.units, self._scorer.outputs) if task.target.is_rescaled else 1.0

    def terms(self, estimates: Tensor, targets: Tensor) -> list[Tensor]:
        errors = estimates.reshape(BATCH, -1) - targets.reshape(BATCH, -1).cast("float")
        return [errors * errors, graph.absolute(errors)]

    def metrics(self, sums: Array, estimates: Array | None) -> Scores:
        self._scorer.sums[:2] = sums[0] * self._units**2, sums[1] * self._units
        return self._scorer.error_metrics()
