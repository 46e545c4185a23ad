"""One class out of several, for an example or for each of its places."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from trainer.config import make_spec, specs
from trainer.data.preprocessing import Array, Target, TargetKind
from trainer.errors import Fault
from trainer.graph import Shape
from trainer.layers import ending
from trainer.ports import NodeWriter
from trainer.tasks.classification import Classification
from trainer.tasks.metrics import ClassScorer, Scorer


class Classes(Classification):
    """The target is stored as class indexes, and the output has a score for each class on its last axis."""

    kind: ClassVar[TargetKind] = "classes"
    implied_by = "negative_log_likelihood"

    def forecast_target(self) -> Target | None:
        return dataclasses.replace(self.target, shape=(self.horizon,) if self.horizon > 1 else ())

    def store(self, values: Array) -> Array:
        return np.nan_to_num(values).astype(np.int32)

    def default_loss(self, layers: Sequence[specs.Layer]) -> specs.Loss:
        """Two classes before a sigmoid must then be read again as a binary target."""
        last = ending(layers)
        if last == "sigmoid" and len(self.target.classes) == 2:
            return make_spec("losses.Loss", "binary_cross_entropy")
        return make_spec(
            "losses.Loss", "negative_log_likelihood" if last == "log_softmax" else "cross_entropy"
        )

    def loss_faults(self, loss: specs.Loss) -> Iterator[Fault]:
        if loss.kind not in ("negative_log_likelihood", "cross_entropy"):
            return
        options, classes, width = loss.options, self.target.classes, self.target.output_shape[-1]
        listed = options.class_weights.options if options.class_weights else None
        if options.num_classes not in (None, width):
            yield options.fault(
                f"num_classes is {options.num_classes}, but the data has {width}.", "num_classes"
            )
        if listed and len(listed) != width:
            order = f" Their order is: {', '.join(classes[:20])}." if classes else ""
            message = f"class_weights has {len(listed)} weights, but the data has {width} classes.{order}"
            yield options.fault(message, "class_weights")

    def complete_loss(self, loss: specs.Loss, truth: Array) -> specs.Loss:
        loss = loss.replace(options=loss.options.replace(num_classes=self.target.output_shape[-1]))
        return super().complete_loss(loss, truth)

    def class_counts(self, truth: Array) -> Array:
        return np.bincount(truth.ravel(), minlength=len(self.target.classes)).astype(np.float64)

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return ClassScorer(self.target, rows, positive, self.actual, self.choose, are_independent=False)

    def baseline(self, truth: Array) -> Array:
        counts = self.class_counts(truth)
        return np.broadcast_to(counts / counts.sum(), self.target.output_shape)

    def as_estimates(self, truth: Array) -> Array:
        return self.certain_of(truth)

    def certain_of(self, indexes: Array) -> Array:
        one_hot: Array = indexes[..., None] == np.arange(len(self.target.classes))
        return one_hot.astype(np.float32)

    @cached_property
    def is_single(self) -> bool:
        return False

    @property
    def prediction_count(self) -> int:
        return math.prod(self.target.output_shape[:-1])

    @cached_property
    def probability_names(self) -> list[str]:
        return [
            self.probability_name(name)
            for name in self.target.classes
            if self.prediction_count == self.horizon
        ]

    def actual(self, truth: Array) -> Array:
        return truth

    def choose(self, estimates: Array) -> Array:
        if self.target.thresholds:
            return self._decide(estimates[..., self._index(self.target.threshold_class)])
        likeliest: Array = estimates.argmax(-1)
        return likeliest

    def _index(self, positive: str) -> int:
        return 0 if self._is_first(positive) else 1

    @cached_property
    def threshold_names(self) -> list[str]:
        classes = self.target.classes
        return [self.target.threshold_class or classes[1]] if len(classes) == 2 else []

    def one_against_rest(self, truth: Array, estimates: Array, positive: str) -> tuple[Array, Array]:
        count = len(self.target.classes)
        columns = [self._index(positive)] if count == 2 else list(range(count))
        return estimates.reshape(-1, count)[:, columns], self.actual(truth).reshape(-1, 1) == columns

    def export_choice(self, nodes: NodeWriter, estimates: str) -> tuple[str, Shape, str]:
        if self.target.thresholds:
            index = np.array(self._index(self.target.threshold_class), np.int64)
            choices = self._export_decision(nodes, nodes.add("Gather", estimates, index, axis=-1))
        else:
            choices = nodes.add("ArgMax", estimates, axis=-1, keepdims=0)
        return choices, self.target.output_shape[:-1], "of each class"

    def compare(self, truth: Array, estimates: Array) -> tuple[Array, ...]:
        chosen = self.choose(estimates)
        return self.actual(truth), chosen, np.take_along_axis(estimates, chosen[..., None], -1)[..., 0]

    def class_fractions(self, baseline: Array) -> dict[str, float]:
        classes = self.target.classes
        return dict(zip(classes, baseline.reshape(-1, len(classes))[0].tolist(), strict=True))
