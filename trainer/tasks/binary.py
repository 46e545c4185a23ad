"""Yes or no, for one target or for each of several."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from trainer.config import make_spec, specs
from trainer.data.preprocessing import Array, TargetKind
from trainer.errors import Fault
from trainer.graph import Shape, Tensor
from trainer.ports import NodeWriter
from trainer.tasks.classification import Classification, ClassificationLoss
from trainer.tasks.metrics import ClassScorer, Scorer
from trainer.tasks.task import Raw
from trainer.tasks.thresholds import USUAL


class Binary(Classification):
    """The truth and the output are the probability of yes. A mask is stored as bytes, with 255 for yes."""

    kind: ClassVar[TargetKind] = "yes_no"
    implied_by = "binary_cross_entropy"

    def refusals(self, values: Array, in_table: bool) -> Iterator[tuple[Array, str]]:
        if self.target.dtype != "uint8":
            of_cell, of_number = (
                "is neither yes, no, nor a number from 0 to 1.",
                "is not from 0 to 1, as a yes/no target must be.",
            )
            yield (values < 0) | (values > 1), of_cell if in_table else of_number

    def truth(self, stored: Array) -> Array:
        return stored / np.float32(255) if self.target.dtype == "uint8" else stored

    def encode(self, raw: Raw) -> Tensor:
        return raw["targets"].cast("float") * (1 / 255) if self.target.dtype == "uint8" else raw["targets"]

    def default_loss(self, layers: Sequence[specs.Layer]) -> specs.Loss:
        return make_spec("losses.Loss", "binary_cross_entropy")

    def loss_faults(self, loss: specs.Loss) -> Iterator[Fault]:
        assert isinstance(loss, ClassificationLoss)
        listed = loss.options.class_weights.options if loss.options.class_weights else None
        if listed and len(listed) not in (2, 2 * self.target.shape[-1]):
            message = f"class_weights needs a pair, [no, yes], or one for each target, but has {len(listed)}."
            yield loss.options.fault(message, "class_weights")

    def class_counts(self, truth: Array) -> Array:
        width = self.target.shape[-1]
        yes = truth.reshape(-1, width).sum(0, np.float64)
        return np.stack([truth.size / width - yes, yes], -1)

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return ClassScorer(self.target, rows, positive, self.actual, self.choose, are_independent=True)

    @cached_property
    def _has_two_sides(self) -> bool:
        """Whether both labels get a column of probabilities."""
        return self.prediction_count == self.horizon and bool(self.target.classes)

    @cached_property
    def probability_names(self) -> list[str]:
        shown = self.target.classes if self._has_two_sides else self.output_names
        return [self.probability_name(name) for name in shown]

    def probability_columns(self, estimates: Array) -> Array:
        if self._has_two_sides:
            estimates = np.stack([1 - estimates, estimates], -1)
        return estimates.reshape(-1, len(self.probability_names))

    @cached_property
    def threshold_names(self) -> list[str]:
        target = self.target.scored
        if target.classes:
            return [target.threshold_class or target.classes[1]]
        width = target.shape[-1] // self.horizon
        return list(target.names) if len(target.names) == width else list(map(str, range(width)))

    @cached_property
    def _thresholds(self) -> Array:
        """Each step of a forecast has the same."""
        thresholds = self.target.thresholds or (USUAL,)
        return np.array(thresholds * self.horizon if len(thresholds) > 1 else thresholds, np.float32)

    def actual(self, truth: Array) -> Array:
        return (truth > 0.5).view(np.uint8)

    def certain_of(self, indexes: Array) -> Array:
        return indexes.astype(np.float32)

    def choose(self, estimates: Array) -> Array:
        return self._decide(1 - estimates if self._is_first(self.target.threshold_class) else estimates)

    def one_against_rest(self, truth: Array, estimates: Array, positive: str) -> tuple[Array, Array]:
        yes, is_yes = (each.reshape(-1, len(self.threshold_names)) for each in (estimates, truth > 0.5))
        return (1 - yes, ~is_yes) if self._is_first(positive) else (yes, is_yes)

    def export_choice(self, nodes: NodeWriter, estimates: str) -> tuple[str, Shape, str]:
        if self._is_first(self.target.threshold_class):
            estimates = nodes.add("Sub", np.float32(1), estimates)
        choices = self._export_decision(nodes, estimates)
        meaning = f"of '{self.target.classes[1]}'" if self.target.classes else "of yes, for each target"
        if self.is_single:
            return nodes.add("Squeeze", choices, np.array([1], np.int64)), (), meaning
        return choices, self.target.shape, meaning

    def compare(self, truth: Array, estimates: Array) -> tuple[Array, ...]:
        chosen = self.choose(estimates)
        return self.actual(truth), chosen, np.where(chosen, estimates, 1 - estimates)
