"""The network's output as the columns that users get."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.backends.interface import Array
from trainer.data.preprocessing import Preprocessing
from trainer.errors import DataError


class Predictions(dict[str, Array]):
    """Columns by name, as `trainer predict` writes them. The attributes hold the same as whole arrays."""

    predicted: Array
    """Labels, or values in the user's units. With one an example, its shape is (examples,)."""
    probabilities: Array | None
    """For classifiers: of each class along the last axis, or of "yes" for each yes/no target."""
    output: Array
    """The last layer's output; for regression, in the user's units."""

    @staticmethod
    def joined(parts: Sequence["Predictions"]) -> "Predictions":
        first = parts[0]
        if len(parts) == 1:
            return first
        whole = Predictions({name: np.concatenate([part[name] for part in parts]) for name in first})
        for attribute, value in vars(first).items():
            arrays = [getattr(part, attribute) for part in parts]
            setattr(whole, attribute, None if value is None else np.concatenate(arrays))
        return whole


def _as_labels(classes: Sequence[str]) -> Array:
    """Whole numbers where every class is plainly written as one, and otherwise text."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes):
        return np.array([int(name) for name in classes], np.int64)
    return np.array(classes, object)


class Columns:
    """Names and fills the columns of one model. All that can be is worked out once, for one-row calls."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        target = self.target = preprocessing.target
        self.labels = _as_labels(target.classes or ("0", "1"))
        self.is_choice = target.kind in ("classes", "soft_labels")
        width = math.prod(target.output_shape[:-1] if self.is_choice else target.output_shape)
        self.is_single = not self.is_choice and target.shape == (1,)
        # A forecast takes a row for each step ahead.
        width //= preprocessing.series.horizon or 1
        names = list(target.names)
        if len(names) != width:
            names = [
                target.names[0] if width == 1 else f"{target.names[0]}_{index}" for index in range(width)
            ]
        self.predicted_names = [f"predicted_{name}" for name in names]
        self.has_two_sides = target.kind == "yes_no" and width == 1 and bool(target.classes)
        shown: Sequence[str] = ()
        if self.has_two_sides or (self.is_choice and width == 1):
            shown = target.classes
        elif target.kind == "yes_no":
            shown = names
        self.probability_names = [f"probability_{name}" for name in shown]

    def fill(self, kept: Mapping[str, Array], output: Array, estimates: Array) -> Predictions:
        """`estimates` holds probabilities, or values in the user's units."""
        result = Predictions(kept)
        if self.target.kind == "values":
            result.predicted = result.output = estimates
            result.probabilities = None
        else:
            choices = estimates.argmax(-1) if self.is_choice else (estimates > 0.5).view(np.uint8)
            result.predicted = self.labels[choices]
            result.output = output
            result.probabilities = estimates
        names = self.predicted_names
        if self.is_single:
            result.predicted = result[names[0]] = result.predicted[:, 0]
        else:
            result.update(zip(names, result.predicted.reshape(-1, len(names)).T, strict=True))
        if shown := self.probability_names:
            if self.has_two_sides:
                estimates = np.stack([1 - estimates, estimates], -1)
            result.update(zip(shown, estimates.reshape(-1, len(shown)).T, strict=True))
        if len(result) != len(kept) + len(names) + len(shown):
            name = next(name for name in kept if name in names or name in shown)
            raise DataError(f"Column '{name}' cannot be kept, because the predictions have one of that name.")
        return result
