"""A model's predictions for held-out examples, beside the truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets import Examples
from trainer.model import Model
from trainer.model.decisions import ranked
from trainer.model.definition import Definition
from trainer.model.inference import ScoredBatch
from trainer.model.scoring import deciding_as, in_parts
from trainer.tasks.classification import Classification
from trainer.tasks.metrics import MAX_DETAILED_CLASSES
from trainer.tasks.quantiles import Quantiles

# Past this many probabilities, curves come from a random sample of about as many.
_MAX_RANKED_VALUES = 2**22


@dataclass(frozen=True)
class Ranking:
    """A column for each of `names`: the positive of two classes, each of many classes, or each label."""

    names: Sequence[str]
    thresholds: tuple[float, ...]
    are_rivals: bool
    """Whether just one of them holds."""
    probabilities: Array
    are_positive: Array
    are_chosen: Array


@dataclass(frozen=True)
class Outcomes:
    """`actual` and `predicted` are (examples, outputs): values, or indexes into `classes`."""

    split: str
    examples: Examples
    losses: Array
    actual: Array
    predicted: Array
    classes: tuple[str, ...] = ()
    confidence: Array | None = None
    """The probability given to each predicted class."""
    counted: Array | None = None
    """Which outputs are of real steps, if some are of padding."""
    band: tuple[Array, ...] = ()
    """The lowest and the highest quantile, shaped like `predicted`."""
    ranking: Ranking | None = None

    def without_padding(self) -> "Outcomes":
        """With all outputs that count as one example's."""
        if self.counted is None:
            return self
        return replace(
            self,
            actual=self.actual[self.counted][None],
            predicted=self.predicted[self.counted][None],
            confidence=None if self.confidence is None else self.confidence[self.counted][None],
            band=tuple(each[self.counted][None] for each in self.band),
        )


def find_outcomes(model: Model, split: str, examples: Examples) -> list[Outcomes | None]:
    """Those of each head, or of the only task. None for a head whose target no example has."""
    found = [_Collector(*part) for part in zip(model.definition.parts, examples.parts, strict=True)]
    for whole in model.inference.score(examples):
        for index, batch in in_parts(examples, whole):
            found[index].add(batch)
    return [each.outcomes(split) if len(each.examples) else None for each in found]


class _Collector:
    """Keeps what the report shows of one task's batches."""

    def __init__(self, definition: Definition, examples: Examples) -> None:
        self.definition, self.examples = definition, examples
        self.task = deciding_as(definition, examples.task)
        self.compared: list[list[Array]] = []
        self.bands: list[list[Array]] = []
        self.ranked: list[list[Array]] = []
        self.random = np.random.default_rng(0)

    def add(self, batch: ScoredBatch) -> None:
        task, rows = self.task, len(batch.losses)
        columns = task.compare(self.examples.targets(batch.start, batch.stop), batch.estimates)
        self.compared.append([batch.losses, *(each.reshape(rows, -1) for each in columns)])
        if isinstance(task, Quantiles) and len(task.target.levels) > 1:
            self.bands.append([task.by_level(batch.estimates)[..., end].reshape(rows, -1) for end in (0, -1)])
        if isinstance(task, Classification) and (
            task.threshold_names or len(task.target.classes) <= MAX_DETAILED_CLASSES
        ):
            # Decisions are ranked as the probabilities of a model that is sure of them.
            decisions = task.certain_of(task.choose(batch.estimates))
            probabilities, are_positive = ranked(self.definition, self.examples, batch)
            chosen, _ = ranked(self.definition, self.examples, batch._replace(estimates=decisions))
            fraction = _MAX_RANKED_VALUES / (len(self.examples) * math.prod(task.target.output_shape))
            kept = self.random.random(len(chosen)) < fraction
            self.ranked.append([probabilities[kept], are_positive[kept], chosen[kept] > 0])

    def outcomes(self, split: str) -> Outcomes:
        losses, actual, predicted, *confidence = _joined(self.compared)
        examples, task = self.examples, self.task
        outcomes = Outcomes(split, examples, losses, actual, predicted, task.outcome_classes)
        outcomes = replace(outcomes, confidence=next(iter(confidence), None), band=tuple(_joined(self.bands)))
        if self.ranked:
            positive, labels = self.definition.positive, task.threshold_names
            names = [positive] if positive else labels or task.target.classes
            ranking = Ranking(names, task.target.thresholds, not labels, *_joined(self.ranked))
            outcomes = replace(outcomes, ranking=ranking)
        if (steps := examples.counted_steps()) is None:
            return outcomes
        counted = steps.repeat(actual.shape[1] // steps.shape[1], axis=1)
        return replace(outcomes, predicted=np.where(counted, predicted, actual), counted=counted)


def _joined(batches: list[list[Array]]) -> list[Array]:
    return list(map(np.concatenate, zip(*batches, strict=True)))
