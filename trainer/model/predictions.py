"""The network's output as the columns that users get."""

import math
from collections.abc import Container, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from trainer.backends.interface import Array
from trainer.errors import DataError
from trainer.tasks import Objective, Task


class Predictions(dict[str, Array]):
    """Columns by name, as `trainer predict` writes them. The attributes hold the same as whole arrays."""

    predicted: Array
    """Labels, or values in the user's units. With one an example, its shape is (examples,)."""
    probabilities: Array | None
    """For classifiers: of each class along the last axis, or of "yes" for each yes/no target."""
    quantiles: Array | None = None
    """For a quantile loss: `predicted` with a last axis for the levels, in rising order."""
    output: Array
    """The last layer's output; for regression, in the user's units. With `layer`, that layer's own output."""
    heads: Mapping[str, "Predictions"] = MappingProxyType({})
    """Each head's own, by its target. `predicted` and `output` then hold theirs side by side."""

    @staticmethod
    def decoded(
        objective: Objective, kept: Mapping[str, Array], output: Array, estimates: Array
    ) -> "Predictions":
        """The pass-through columns `kept`, then each task's. `estimates` holds probabilities, or values."""
        target = objective.target
        if not target.heads:
            return Predictions.of_task(objective.tasks[0], kept, output, estimates)
        parts = zip(target.names, objective.tasks, target.split(output), target.split(estimates), strict=True)
        result = Predictions(kept)
        result.heads = {name: Predictions.of_task(task, {}, *own) for name, task, *own in parts}
        result.predicted, result.probabilities = np.empty((len(output), len(target.heads)), object), None
        for index, head in enumerate(result.heads.values()):
            _refuse_clash(kept, head)
            result.update(head)
            result.predicted[:, index] = head.predicted
        result.output = np.concatenate([head.output for head in result.heads.values()], axis=1)
        return result

    @staticmethod
    def of_task(task: Task, kept: Mapping[str, Array], output: Array, estimates: Array) -> "Predictions":
        result = Predictions(kept)
        result.predicted, result.probabilities, result.output = task.decode(output, estimates)
        names = task.predicted_names
        if task.is_single:
            result.predicted = result[names[0]] = result.predicted[:, 0]
        elif names:
            result.update(zip(names, result.predicted.reshape(-1, len(names)).T, strict=True))
        if shown := task.probability_names:
            result.update(zip(shown, task.probability_columns(estimates).T, strict=True))
        elif found := task.quantiles(estimates):
            shown, (result.quantiles, columns) = task.quantile_names, found
            result.update(zip(shown, columns.T, strict=True))
        if len(result) != len(kept) + len(names) + len(shown):
            _refuse_clash(kept, [*names, *shown])
        return result

    @staticmethod
    def of_layer(name: str, kept: Mapping[str, Array], output: Array) -> "Predictions":
        """The pass-through columns `kept`, then a column for each value of a layer's output."""
        values = output.reshape(len(output), math.prod(output.shape[1:]))
        columns = {f"{name}_{index}": column for index, column in enumerate(values.T)}
        _refuse_clash(kept, columns)
        result = Predictions({**kept, **columns})
        result.predicted, result.probabilities, result.output = output, None, output
        return result

    @staticmethod
    def joined(parts: Sequence["Predictions"]) -> "Predictions":
        first = parts[0]
        if len(parts) == 1:
            return first
        whole = Predictions({name: np.concatenate([part[name] for part in parts]) for name in first})
        whole.heads = {name: Predictions.joined([part.heads[name] for part in parts]) for name in first.heads}
        for attribute in ("predicted", "probabilities", "quantiles", "output"):
            value, arrays = getattr(first, attribute), [getattr(part, attribute) for part in parts]
            if value is not None and len({array.shape[1:] for array in arrays}) > 1:
                raise DataError(
                    "Images of several sizes make no one array. Use predict_batches or write_images."
                )
            setattr(whole, attribute, None if value is None else np.concatenate(arrays))
        return whole


def _refuse_clash(kept: Mapping[str, Array], names: Container[str]) -> None:
    for name in kept:
        if name in names:
            raise DataError(f"Column '{name}' cannot be kept, because the predictions have one of that name.")
