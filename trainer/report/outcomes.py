"""A model's predictions for held-out examples, beside the truth."""

from dataclasses import dataclass, replace

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets import Examples
from trainer.model import Model
from trainer.model.scoring import in_parts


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

    def without_padding(self) -> "Outcomes":
        """With all outputs that count as one example's."""
        if self.counted is None:
            return self
        return replace(
            self, actual=self.actual[self.counted][None], predicted=self.predicted[self.counted][None]
        )


def find_outcomes(model: Model, split: str, examples: Examples) -> list[Outcomes | None]:
    """Those of each head, or of the only task. None for a head whose target no example has."""
    parts = examples.parts
    found: list[list[list[Array]]] = [[] for _ in parts]
    for whole in model.inference.score(examples):
        for index, batch in in_parts(examples, whole):
            truth = parts[index].targets(batch.start, batch.stop)
            columns = parts[index].task.compare(truth, batch.estimates)
            found[index].append([batch.losses, *(each.reshape(len(each), -1) for each in columns)])
    return [_joined(split, part, own) if own else None for part, own in zip(parts, found, strict=True)]


def _joined(split: str, examples: Examples, batches: list[list[Array]]) -> Outcomes:
    losses, actual, predicted, *confidence = map(np.concatenate, zip(*batches, strict=True))
    outcomes = Outcomes(
        split, examples, losses, actual, predicted, examples.task.outcome_classes, *confidence
    )
    if (steps := examples.counted_steps()) is None:
        return outcomes
    counted = steps.repeat(actual.shape[1] // steps.shape[1], axis=1)
    return replace(outcomes, predicted=np.where(counted, predicted, actual), counted=counted)
