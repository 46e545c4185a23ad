"""A model's scores on labelled examples, and those of the trivial prediction."""

import dataclasses
import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from trainer.backends.interface import Array
from trainer.datasets import Examples
from trainer.errors import DataError
from trainer.features.image import ImageFeature
from trainer.model.definition import Definition
from trainer.model.forecast_scores import ForecastTally, Windows, forecast_scores
from trainer.model.inference import ScoredBatch
from trainer.tasks import Task, task_of
from trainer.tasks.images import Picture
from trainer.tasks.metrics import Scorer
from trainer.tasks.scores import Scores

_BASELINE_BATCH_VALUES = 2**20


def in_parts(examples: Examples, batch: ScoredBatch) -> Iterator[tuple[int, ScoredBatch]]:
    """A batch as batches of `examples.parts`, each with the index of its part. None is empty."""
    target = examples.preprocessing.target
    if not target.heads:
        yield 0, batch
        return
    outputs, estimates = target.split(batch.output), target.split(batch.estimates)
    for index, positions in enumerate(examples.with_target):
        start, stop = np.searchsorted(positions, (batch.start, batch.stop)).tolist()
        if start < stop:
            own = outputs[index], estimates[index], batch.losses[:, index], batch.weights[:, index]
            yield (
                index,
                ScoredBatch(start, stop, *(each[positions[start:stop] - batch.start] for each in own)),
            )


def deciding_as(definition: Definition, task: Task) -> Task:
    """The task of some examples with the model's thresholds, which may be newer than the examples."""
    own = definition.preprocessing.target
    return _with_thresholds(task, own.thresholds, own.threshold_class)


def _with_thresholds(task: Task, thresholds: tuple[float, ...], of_class: str) -> Task:
    if task.target.thresholds == thresholds:
        return task
    target = dataclasses.replace(task.target, thresholds=thresholds, threshold_class=of_class)
    return task_of(target, task.horizon)


class Tally:
    """Adds up the batches of some examples, for each head.

    The baseline is the best constant guess or, for a series, seasonal naive. MASE comes with it.
    """

    def __init__(self, definition: Definition, examples: Examples, with_baseline: bool = False) -> None:
        self._heads, self._examples = definition.heads, examples
        parts = enumerate(zip(definition.parts, examples.parts, strict=True))
        self._tallies = {index: _TaskTally(*part, with_baseline) for index, part in parts if len(part[1])}

    def add(self, batch: ScoredBatch) -> None:
        for index, part in in_parts(self._examples, batch):
            self._tallies[index].add(part)

    def scores(self) -> Scores:
        scores = {index: tally.scores() for index, tally in self._tallies.items()}
        if not self._heads:
            return scores[0]
        weights = [head.weight for head in self._heads.values()]
        terms = [weights[index] * loss for index in scores if (loss := scores[index]["loss"]) is not None]
        return {
            "rows": len(self._examples),
            "loss": sum(terms) if len(terms) == len(scores) else None,
            "heads": {name: scores.get(index) for index, name in enumerate(self._heads)},
        }


class _TaskTally:
    """Adds up the batches of one task's examples."""

    def __init__(self, definition: Definition, examples: Examples, with_baseline: bool) -> None:
        self._definition, self._examples, self._with_baseline = definition, examples, with_baseline
        self._windows = (
            Windows(examples) if with_baseline and examples.preprocessing.kind == "series" else None
        )
        self._forecasts = None
        if self._windows and self._windows.target.holds_values:
            self._forecasts = ForecastTally(self._windows), ForecastTally(self._windows)
        self._task = deciding_as(definition, examples.scored_task)
        self._scorer = _scorer(self._task, definition, examples)
        self._loss = self._weight = 0.0

    def add(self, batch: ScoredBatch) -> None:
        steps = self._examples.counted_steps(batch.start, batch.stop)
        if len(truth := self._examples.scored_targets(batch.start, batch.stop)):
            self._scorer.add(batch.estimates if steps is None else batch.estimates[steps], truth)
        if self._windows and self._forecasts:
            self._forecasts[0].add(batch.start, batch.estimates)
            self._forecasts[1].add(batch.start, self._windows.seasonal_naive(batch.start, batch.stop))
        self._loss += float(np.sum(batch.losses * batch.weights, dtype=np.float64))
        self._weight += float(np.sum(batch.weights, dtype=np.float64))

    def scores(self) -> Scores:
        loss = self._loss / max(self._weight, 1e-30)
        scores = {"rows": len(self._examples), "loss": loss, **self._scorer.scores(_groups(self._examples))}
        if thresholds := self._task.thresholds:
            scores["thresholds"] = thresholds
        # JSON has no NaN or infinity.
        undefined = [
            name for name, value in scores.items() if isinstance(value, float) and not math.isfinite(value)
        ]
        found = cast(Scores, scores | dict.fromkeys(undefined))
        if self._with_baseline:
            found["baseline"] = _baseline_scores(self._definition, self._examples, self._windows)
        if self._windows and self._forecasts:
            own = forecast_scores(self._windows, *self._forecasts)
            own["baseline"] |= found.pop("baseline")
            found |= own
        return found


def _baseline_scores(definition: Definition, examples: Examples, windows: Windows | None) -> Scores:
    # The baseline guesses the commonest class, whatever the model's threshold.
    task, scorer = (
        examples.task,
        _scorer(_with_thresholds(examples.scored_task, (), ""), definition, examples),
    )
    step = max(_BASELINE_BATCH_VALUES // math.prod(task.target.output_shape), 1)
    for start in range(0, len(examples), step):
        if not len(truth := examples.scored_targets(start, start + step)):
            continue
        if isinstance(task, Picture):
            inputs = examples.take("input", start, start + step)
            guesses = task.resized(ImageFeature(definition.preprocessing).pictures(inputs))
        elif windows is None:
            guesses = np.broadcast_to(definition.baseline, (len(truth), *definition.baseline.shape))
        else:
            guesses = windows.seasonal_naive(start, start + step)
        scorer.add(guesses, truth)
    scores = scorer.scores()
    names = (*task.metric_names, *task.other_score_names)
    return cast(Scores, {name: dict(scores)[name] for name in names})


def _scorer(task: Task, definition: Definition, examples: Examples) -> Scorer:
    steps = examples.counted_steps()
    if steps is not None and not steps.any():
        raise DataError("Every step of the rows to score is padding, so none of their targets counts.")
    return task.scorer(len(examples) if steps is None else int(steps.sum()), definition.positive)


def _groups(examples: Examples) -> Array | None:
    """A number for each example or scored step, shared by those whose errors go together."""
    if examples.preprocessing.kind == "series":
        # Neighbouring windows overlap, but long stretches are nearly independent (the method of batch means).
        length = max(math.isqrt(len(examples)), examples.preprocessing.series.horizon)
        return np.arange(len(examples)) // length
    groups = None if examples.groups is None else examples.groups[examples.rows]
    if (steps := examples.counted_steps()) is None:
        return groups
    return np.repeat(np.arange(len(examples)) if groups is None else groups, steps.sum(axis=1))
