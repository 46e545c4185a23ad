"""What the tasks that predict labels have in common."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from trainer.config import make_spec, specs
from trainer.data.notes import listed
from trainer.data.parsing.columns import label_key, match_labels, parse_column
from trainer.data.parsing.numerals import read_numbers
from trainer.data.preprocessing import Array, TableFormat, Target
from trainer.data.readers.cells import Table
from trainer.graph import BATCH, Shape, Tensor
from trainer.layers import probabilities
from trainer.layers.masks import Masked
from trainer.ports import NodeWriter, Port
from trainer.tasks.task import Exported, Raw, Task, Verdict
from trainer.tasks.thresholds import USUAL

ClassificationLoss = specs.NegativeLogLikelihoodLoss | specs.CrossEntropyLoss | specs.BinaryCrossEntropyLoss


class Classification(Task):
    """The estimates are probabilities, from which a subclass chooses labels."""

    metric_names: ClassVar[tuple[specs.Metric, ...]] = (
        "accuracy",
        "precision",
        "recall",
        "f1",
        "roc_auc",
        "average_precision",
    )
    baseline_in_words = "the commonest class"
    is_classification = True

    @abstractmethod
    def choose(self, estimates: Array) -> Array:
        """The index of each predicted label."""

    @abstractmethod
    def actual(self, truth: Array) -> Array:
        """The index of each true label."""

    @abstractmethod
    def certain_of(self, indexes: Array) -> Array:
        """The probabilities of a model that is sure of these labels."""

    @abstractmethod
    def one_against_rest(self, truth: Array, estimates: Array, positive: str) -> tuple[Array, Array]:
        """Probabilities, and whether each came true: a column a class or label, or just the `positive`'s."""

    @abstractmethod
    def export_choice(self, nodes: NodeWriter, estimates: str) -> tuple[str, Shape, str]:
        """`choose` in ONNX: its value, its shape for one example, and what the probabilities are of."""

    @abstractmethod
    def class_counts(self, truth: Array) -> Array:
        """How often each class occurs, along the last axis."""

    @cached_property
    def _thresholds(self) -> Array:
        return np.array(self.target.thresholds or USUAL, np.float32)

    def _is_first(self, positive: str) -> bool:
        """Whether the positive of two classes is the first. Left empty, it is the second."""
        return bool(positive) and positive == self.target.classes[0]

    def _decide(self, probabilities: Array) -> Array:
        """Indexes, from the probabilities that the thresholds are about."""
        is_above = probabilities > self._thresholds
        return (~is_above if self._is_first(self.target.threshold_class) else is_above).view(np.uint8)

    def _export_decision(self, nodes: NodeWriter, probabilities: str) -> str:
        comparison = "LessOrEqual" if self._is_first(self.target.threshold_class) else "Greater"
        return nodes.cast(nodes.add(comparison, probabilities, self._thresholds), np.int64)

    @property
    def is_labelled(self) -> bool:
        return bool(self.target.classes)

    def read(self, table: Table, table_format: TableFormat) -> Array:
        if self.is_labelled:
            return _read_classes(table, self.target, table_format)[:, None]
        return super().read(table, table_format)

    def encoding_fault(self, name: str, encoding: str) -> str:
        return f"The target '{name}' holds classes, which take no encoding. Remove this entry."

    def strata(self, stored: Array) -> Array | None:
        has_one = self.target.classes and stored.size == len(stored)
        return stored.reshape(-1).astype(np.int32) if has_one else None

    def encode(self, raw: Raw) -> Tensor | Masked:
        return raw["targets"]

    def outputs(self, loss: specs.Loss, raw: Raw, output: Tensor) -> list[Tensor]:
        return [output, probabilities(loss, output)]

    def complete_loss(self, loss: specs.Loss, truth: Array) -> specs.Loss:
        """`balanced` weights give each class the same total, and the training labels a mean weight of one."""
        assert isinstance(loss, ClassificationLoss)
        if loss.options.class_weights is None or loss.options.class_weights.kind != "balanced":
            return loss
        counts = self.class_counts(truth)
        present = counts > 0
        even = counts.sum(-1, keepdims=True) / np.maximum(present.sum(-1, keepdims=True), 1)
        weights = np.divide(even, counts, out=np.ones_like(counts), where=present).ravel().tolist()
        return loss.replace(
            options=loss.options.replace(class_weights=make_spec("losses.ClassWeights", weights))
        )

    @cached_property
    def labels(self) -> Array:
        return _as_labels(self.target.classes or ("0", "1"))

    def probability_name(self, label: str) -> str:
        """Two heads may have the same classes."""
        subject = f"{self.target.names[0]}_" if self.is_head and self.target.classes else ""
        return f"probability_{subject}{label}"

    def decode(self, output: Array, estimates: Array) -> tuple[Array, Array | None, Array]:
        return self.labels[self.choose(estimates)], estimates, output

    def export(self, nodes: NodeWriter, value: str, is_table: bool) -> Exported:
        shape: Shape = (BATCH, *self.target.output_shape)
        if not is_table:
            return {
                "output": (value, Port(nodes.fresh("output"), "float32", shape, "the last layer's values"))
            }
        choices, label_shape, meaning = self.export_choice(nodes, value)
        subject = f"the label of {', '.join(self.target.names)}"
        labels = Port(nodes.fresh("predicted"), self.labels.dtype.name, (BATCH, *label_shape), subject)
        return {
            "predicted": (nodes.add("Gather", self.labels, choices), labels),
            "probabilities": (value, Port(nodes.fresh("probabilities"), "float32", shape, meaning)),
        }

    @property
    def outcome_classes(self) -> tuple[str, ...]:
        return self.target.classes or ("no", "yes")

    def verdict(self, *compared: Array) -> tuple[int, Verdict]:
        actual, predicted, confidence = compared
        output = int(np.where(actual != predicted, confidence, -1).argmax())
        return output, [
            ("actual", self.outcome_classes[actual[output]]),
            ("predicted", self.outcome_classes[predicted[output]]),
            ("confidence", f"{confidence[output]:.0%}"),
        ]


def sort_labels(labels: Sequence[str]) -> list[str]:
    """Numbers in order of size, and other labels alphabetically."""
    numbers = read_numbers(labels).point
    if np.isnan(numbers).any():
        return sorted(labels, key=lambda label: (label.casefold(), label))
    return [label for _, label in sorted(zip(numbers.tolist(), labels, strict=True))]


def _read_classes(table: Table, target: Target, table_format: TableFormat) -> Array:
    name = target.names[0]
    column = parse_column(table, name, "category", table_format)
    indexes = match_labels(column.texts, target.classes)
    missing = np.array([not text for text in column.texts], bool)
    missing |= (indexes < 0) & np.array([not label_key(text) for text in column.texts], bool)
    unknown = (indexes < 0) & ~missing
    if unknown.any():
        labels = [text for text, is_unknown in zip(column.texts, unknown, strict=True) if is_unknown]
        problem = (
            f"is not among the model's classes, {listed(target.classes)}. Unknown: {listed(labels, 20)}."
        )
        raise table.error(name, unknown[column.values], problem)
    of_rows: Array = np.where(missing, np.nan, indexes)[column.values]
    return of_rows


def _as_labels(classes: Sequence[str]) -> Array:
    """Whole numbers where every class is plainly written as one, and otherwise text."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes):
        return np.array([int(name) for name in classes], np.int64)
    return np.array(classes, object)
