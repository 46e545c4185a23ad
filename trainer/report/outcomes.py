"""A model's predictions for held-out examples, beside the truth."""

from dataclasses import dataclass

import numpy as np

from trainer.data.preprocessing import Array, Target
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
    target, batches = examples.preprocessing.target, []
    for batch in model.inference.score(examples):
        columns = _compared(target, examples.targets(batch.start, batch.stop), batch.estimates)
        batches.append([batch.losses, *(each.reshape(len(each), -1) for each in columns)])
    losses, actual, predicted, *confidence = map(np.concatenate, zip(*batches, strict=True))
    classes = () if target.kind == "values" else target.classes or ("no", "yes")
    return Outcomes(split, examples, losses, actual, predicted, classes, *confidence)


def _compared(target: Target, truth: Array, estimates: Array) -> tuple[Array, ...]:
    """What is actual and what is predicted and, for classes, with what confidence."""
    if target.kind == "values":
        return truth, estimates
    if target.kind == "yes_no":
        confidence = np.maximum(estimates, 1 - estimates)
        return (truth > 0.5).view(np.uint8), (estimates > 0.5).view(np.uint8), confidence
    return truth if target.kind == "classes" else truth.argmax(-1), estimates.argmax(-1), estimates.max(-1)
