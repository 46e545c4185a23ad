"""A model's predictions for held-out examples, beside the truth."""

from dataclasses import dataclass

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets import Examples
from trainer.model import Model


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


def find_outcomes(model: Model, split: str, examples: Examples) -> Outcomes:
    task, batches = examples.task, []
    for batch in model.inference.score(examples):
        columns = task.compare(examples.targets(batch.start, batch.stop), batch.estimates)
        batches.append([batch.losses, *(each.reshape(len(each), -1) for each in columns)])
    losses, actual, predicted, *confidence = map(np.concatenate, zip(*batches, strict=True))
    return Outcomes(split, examples, losses, actual, predicted, task.outcome_classes, *confidence)
