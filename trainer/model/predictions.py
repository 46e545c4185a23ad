"""The network's output as the columns that users get."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainer.backends.interface import Array
from trainer.errors import DataError
from trainer.tasks import Task


class Predictions(dict[str, Array]):
    """Columns by name, as `trainer predict` writes them. The attributes hold the same as whole arrays."""

    predicted: Array
    """Labels, or values in the user's units. With one an example, its shape is (examples,)."""
    probabilities: Array | None
    """For classifiers: of each class along the last axis, or of "yes" for each yes/no target."""
    output: Array
    """The last layer's output; for regression, in the user's units."""

    @staticmethod
    def decoded(task: Task, kept: Mapping[str, Array], output: Array, estimates: Array) -> "Predictions":
        """The pass-through columns `kept`, then the task's. `estimates` holds probabilities, or values."""
        result = Predictions(kept)
        result.predicted, result.probabilities, result.output = task.decode(output, estimates)
        names = task.predicted_names
        if task.is_single:
            result.predicted = result[names[0]] = result.predicted[:, 0]
        else:
            result.update(zip(names, result.predicted.reshape(-1, len(names)).T, strict=True))
        if shown := task.probability_names:
            result.update(zip(shown, task.probability_columns(estimates).T, strict=True))
        if len(result) != len(kept) + len(names) + len(shown):
            name = next(name for name in kept if name in names or name in shown)
            raise DataError(f"Column '{name}' cannot be kept, because the predictions have one of that name.")
        return result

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
