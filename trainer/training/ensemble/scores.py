"""A member's scores after each epoch. Ranking the rows takes longer than a small epoch, so it is optional."""

import math

import numpy as np

from trainer.datasets import Examples
from trainer.model.definition import Definition
from trainer.model.inference import Inference
from trainer.model.scoring import Tally, deciding_as
from trainer.training.history import Record, epoch_scores
from trainer.training.plan import Plan
from trainer.training.step import Step


def needs_all_metrics(plan: Plan) -> bool:
    stopping = plan.config.training.early_stopping
    return stopping is not None and stopping.metric not in ("loss", _main_metric(plan.definition))


def _main_metric(definition: Definition) -> str:
    return "" if definition.heads else definition.task.metric_names[0]


class HostValidation:
    """Unless `is_full`, a task whose main metric is accuracy or RMSE gets only that and the loss."""

    def __init__(
        self, definition: Definition, inference: Inference, step: Step, examples: Examples, is_full: bool
    ) -> None:
        self._definition, self._inference, self._step, self._examples = definition, inference, step, examples
        self._metric, preprocessing = _main_metric(definition), examples.preprocessing
        is_plain = self._metric == "rmse" or preprocessing.target.kind in ("classes", "yes_no")
        self._truth = None
        # Such windows may lack targets.
        if is_plain and not preprocessing.scales_windows and not is_full:
            self._task, self._truth = deciding_as(definition, examples.task), examples.targets()

    def __call__(self) -> Record:
        with self._step.average.in_place(self._inference.backend):
            return self._scores()

    def _scores(self) -> Record:
        batches = self._inference.score(self._step.to_validate(self._examples, self._inference.backend))
        if self._truth is None:
            tally = Tally(self._definition, self._examples)
            for batch in batches:
                tally.add(batch)
            return epoch_scores(tally.scores(), self._examples)
        loss = weight = total = count = 0.0
        with np.errstate(all="ignore"):
            for batch in batches:
                loss += float(np.add.reduce(batch.losses * batch.weights, dtype=np.float64))
                weight += float(np.add.reduce(batch.weights, dtype=np.float64))
                actual, predicted = self._task.compare(
                    self._truth[batch.start : batch.stop], batch.estimates
                )[:2]
                if self._metric == "rmse":
                    total += float(np.square(predicted - actual, dtype=np.float64).sum())
                else:
                    total += np.count_nonzero(actual == predicted)
                count += actual.size
        loss, score = loss / max(weight, 1e-30), total / count
        return {
            "validation_loss": loss if math.isfinite(loss) and math.isfinite(score) else None,
            self._metric: math.sqrt(score) if self._metric == "rmse" else float(score),
        }
