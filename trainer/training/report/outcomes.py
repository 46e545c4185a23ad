"""A model's predictions for held-out examples, beside the truth."""

from dataclasses import dataclass

import numpy as np

from trainer.data import Examples
from trainer.data.preprocessing import Array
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
    target, shape = examples.preprocessing.target, (len(examples), -1)
    _, estimates, losses, _ = model.inference.score(examples, lambda done: None)
    truth = examples.targets()
    if target.kind == "values":
        return Outcomes(split, examples, losses, truth.reshape(shape), estimates.reshape(shape))
    if target.kind == "yes_no":
        actual, predicted = (truth > 0.5).view(np.uint8), (estimates > 0.5).view(np.uint8)
        confidence = np.maximum(estimates, 1 - estimates)
    else:
        actual = truth if target.kind == "classes" else truth.argmax(-1)
        predicted, confidence = estimates.argmax(-1), estimates.max(-1)
    return Outcomes(
        split,
        examples,
        losses,
        actual.reshape(shape),
        predicted.reshape(shape),
        target.classes or ("no", "yes"),
        confidence.reshape(shape),
    )
