"""Classes whose truth is a probability for each."""

from collections.abc import Iterator

import numpy as np

from trainer.data.preprocessing import Array, Target
from trainer.tasks.classes import Classes
from trainer.tasks.task import Task


class SoftLabels(Classes):
    """Predicted as classes are, but stored as numbers in the shape of the output."""

    kind = "soft_labels"
    implied_by = "cross_entropy"

    @property
    def is_labelled(self) -> bool:
        return False

    def refusals(self, values: Array, in_table: bool) -> Iterator[tuple[Array, str]]:
        yield values < 0, "is negative, and cannot be a class's probability."

    def forecast_target(self) -> Target | None:
        return None

    def store(self, values: Array) -> Array:
        return Task.store(self, values)

    def strata(self, stored: Array) -> Array | None:
        return self.actual(stored) if len(self.target.shape) == 1 else super().strata(stored)

    def class_counts(self, truth: Array) -> Array:
        counts: Array = truth.reshape(-1, self.target.shape[-1]).sum(0, np.float64)
        return counts

    def baseline(self, truth: Array) -> Array:
        return Task.baseline(self, truth)

    def as_estimates(self, truth: Array) -> Array:
        return truth

    def actual(self, truth: Array) -> Array:
        likeliest: Array = truth.argmax(-1)
        return likeliest

    def class_fractions(self, baseline: Array) -> dict[str, float]:
        return {}
