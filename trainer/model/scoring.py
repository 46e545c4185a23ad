"""A model's scores on labelled examples, and those of the trivial prediction."""

import math
from typing import cast

import numpy as np

from trainer.backends.interface import Array
from trainer.datasets import Examples
from trainer.model.definition import Definition
from trainer.model.inference import ScoredBatch
from trainer.tasks.scores import Scores

_BASELINE_BATCH_VALUES = 2**20


class Tally:
    """Adds up the batches of some examples."""

    def __init__(self, definition: Definition, examples: Examples) -> None:
        self._examples = examples
        self._scorer = definition.task.scorer(len(examples), definition.positive)
        self._loss = self._weight = 0.0

    def add(self, batch: ScoredBatch) -> None:
        self._scorer.add(batch.estimates, self._examples.targets(batch.start, batch.stop))
        self._loss += float(np.sum(batch.losses * batch.weights, dtype=np.float64))
        self._weight += float(np.sum(batch.weights, dtype=np.float64))

    def scores(self) -> Scores:
        loss = self._loss / max(self._weight, 1e-30)
        scores = {"rows": len(self._examples), "loss": loss, **self._scorer.scores(_groups(self._examples))}
        # JSON has no NaN or infinity.
        undefined = [
            name for name, value in scores.items() if isinstance(value, float) and not math.isfinite(value)
        ]
        return cast(Scores, scores | dict.fromkeys(undefined))


def baseline_scores(definition: Definition, examples: Examples) -> Scores:
    task = definition.task
    scorer = task.scorer(len(examples), definition.positive)
    step = max(_BASELINE_BATCH_VALUES // math.prod(task.target.output_shape), 1)
    last_values = examples.last_values() if definition.preprocessing.kind == "series" else None
    for start in range(0, len(examples), step):
        truth = examples.targets(start, start + step)
        if last_values is None:
            guesses = np.broadcast_to(definition.baseline, (len(truth), *definition.baseline.shape))
        else:
            guesses = task.as_estimates(last_values[start : start + step])
        scorer.add(guesses, truth)
    scores = scorer.scores()
    return cast(Scores, {name: scores[name] for name in task.metric_names})


def _groups(examples: Examples) -> Array | None:
    """A number for each example, shared by those whose errors go together."""
    if examples.preprocessing.kind == "series":
        # Neighbouring windows overlap, but long stretches are nearly independent (the method of batch means).
        length = max(math.isqrt(len(examples)), examples.preprocessing.series.horizon)
        return np.arange(len(examples)) // length
    return None if examples.groups is None else examples.groups[examples.rows]
