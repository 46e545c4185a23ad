"""What every task does, from the target's cells to the report."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from trainer.config import specs
from trainer.config.specs import Metric
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import infer_type, parse_column
from trainer.data.preprocessing import Array, TableFormat, Target, TargetKind
from trainer.data.readers.cells import Table
from trainer.data.statistics import to_stored
from trainer.errors import Fault
from trainer.graph import Tensor
from trainer.layers.losses import RowLosses, row_losses
from trainer.layers.masks import Masked
from trainer.ports import NodeWriter, Port
from trainer.tasks.metrics import Scorer

Raw = Mapping[str, Tensor]
# For each attribute of `Predictions` that an exported model gives: its value, and its port.
Exported = dict[str, tuple[str, Port]]
# Headings, each with its text.
Verdict = list[tuple[str, str]]


class Task(ABC):
    """The behaviour of one `Target`, which holds all the state. It knows nothing of the inputs.

    The *truth* is a target in the user's terms, and *estimates* are what is scored against it: probabilities,
    or values in the user's units. An example holds `horizon` steps of a forecast.
    """

    kind: ClassVar[TargetKind]
    implied_by: ClassVar[str] = ""
    """The loss that asks for this task."""
    metric_names: ClassVar[tuple[Metric, ...]]
    """The single numbers that the scorer gives, the main one first."""
    other_score_names: ClassVar[tuple[str, ...]] = ()
    """Those that are shown beside them, but of which neither more nor less is better."""
    baseline_in_words: ClassVar[str]
    is_classification: ClassVar[bool] = False
    has_scale: ClassVar[bool] = False
    """Whether storing the target must wait for `fit`."""
    takes_any_scale: ClassVar[bool] = True
    """Whether the network may learn the target as it is, with no `fit`."""

    def __init__(self, target: Target, horizon: int = 1, is_head: bool = False) -> None:
        self.target = target
        self.horizon = horizon
        self.is_head = is_head

    # The target

    @classmethod
    def claim(
        cls,
        table: Table,
        name: str,
        options: specs.TableConfig,
        table_format: TableFormat,
        needs: Needs,
        notes: Notes,
    ) -> Target | None:
        """The target of a column, if the config or the loss asks for this task.

        What no task claims becomes classes, yes/no or values, as its cells and the loss suggest.
        """
        return None

    @classmethod
    def adopt(cls, target: Target, loss: specs.Loss) -> Target | None:
        """A target of plain values as this task's, if the loss asks for that."""
        return None

    @property
    def is_labelled(self) -> bool:
        """Whether the data names one of `target.classes`, where it could give numbers."""
        return False

    def read(self, table: Table, table_format: TableFormat) -> Array:
        """float64 with a column for each target column: values or class indexes, and NaN for none."""
        columns = []
        for name in self.target.columns:
            is_boolean = infer_type(table, name, table_format) == "boolean"
            values = parse_column(table, name, "boolean" if is_boolean else "number", table_format).values
            for faulty, problem in self.refusals(values, in_table=True):
                if faulty.any():
                    raise table.error(name, faulty, problem)
            columns.append(values)
        return np.stack(columns, axis=1)

    def refusals(self, values: Array, in_table: bool) -> Iterator[tuple[Array, str]]:
        """For each rule, the numbers that break it, and what to say of one."""
        return iter(())

    @abstractmethod
    def encoding_fault(self, name: str, encoding: str) -> str:
        """Why `features.columns` cannot give a target column this encoding, if it cannot."""

    def forecast_target(self) -> Target | None:
        """A table's target as that of `horizon` steps, or None if it cannot be forecast."""
        return dataclasses.replace(self.target, shape=(self.horizon * len(self.target.names),))

    def fit(self, values: Array, needs: Needs, encodings: Sequence[str | None] = ()) -> Target:
        """The target fitted to the training rows' `values`. `encodings` has the user's for each column."""
        return self.target

    def fit_forecast(self, stored: Mapping[str, Array], train: Array, needs: Needs) -> Target:
        """The target fitted to the windows that end at the rows `train`."""
        return self.target

    def store(self, values: Array) -> Array:
        """The result of `read` in its stored type. It keeps its column axis."""
        return to_stored(values, np.array(self.target.offsets), np.array(self.target.units))

    def truth(self, stored: Array) -> Array:
        return self.target.to_user_units(stored)

    def strata(self, stored: Array) -> Array | None:
        """Each row's class, if it has exactly one."""
        return None

    # The graph and the loss

    @abstractmethod
    def encode(self, raw: Raw) -> Tensor | Masked:
        """What the loss compares the network's output with."""

    def losses(
        self, loss: specs.Loss, raw: Raw, output: Tensor, weights: Tensor | None, mask: Tensor | None = None
    ) -> RowLosses:
        return row_losses(loss, output, self.encode(raw), weights, mask)

    @abstractmethod
    def outputs(self, loss: specs.Loss, raw: Raw, output: Tensor) -> list[Tensor]:
        """What prediction computes. The last is the estimates, which `Target.to_user_units` finishes."""

    @abstractmethod
    def default_loss(self, layers: Sequence[specs.Layer]) -> specs.Loss: ...

    def loss_faults(self, loss: specs.Loss) -> Iterator[Fault]:
        """Where the loss's options disagree with the target."""
        return iter(())

    def complete_loss(self, loss: specs.Loss, truth: Array) -> specs.Loss:
        """The loss with all that follows from the training rows filled in."""
        return loss

    # Decisions

    @cached_property
    def threshold_names(self) -> list[str]:
        """What each of `target.thresholds` would be about. Empty for a task that can have none."""
        return []

    @property
    def thresholds(self) -> dict[str, float]:
        """By what they are about. Empty where the likeliest class is predicted."""
        return dict(zip(self.threshold_names, self.target.thresholds, strict=False))

    # Scores

    @abstractmethod
    def scorer(self, rows: int, positive: str = "") -> Scorer: ...

    def baseline(self, truth: Array) -> Array:
        """One row's estimates from the training targets alone."""
        return np.asarray(truth.mean(0, np.float64))

    def as_estimates(self, truth: Array) -> Array:
        """The estimates of a model that is sure of `truth`."""
        return truth

    # Predictions and export

    @cached_property
    def is_single(self) -> bool:
        """Whether the output has a last axis of length 1, which predictions leave out."""
        return self.target.output_shape == (1,)

    @property
    def prediction_count(self) -> int:
        """How many labels or values are predicted for an example."""
        return math.prod(self.target.output_shape)

    @property
    def output_names(self) -> list[str]:
        # A forecast takes a row for each step ahead.
        names, width = self.target.names, self.prediction_count // self.horizon
        if len(names) == width:
            return list(names)
        return [names[0] if width == 1 else f"{names[0]}_{index}" for index in range(width)]

    @cached_property
    def predicted_names(self) -> list[str]:
        return [f"predicted_{name}" for name in self.output_names]

    @cached_property
    def probability_names(self) -> list[str]:
        return []

    def probability_columns(self, estimates: Array) -> Array:
        """A column for each of `probability_names`."""
        return estimates.reshape(-1, len(self.probability_names))

    @cached_property
    def quantile_names(self) -> list[str]:
        return []

    def quantiles(self, estimates: Array) -> tuple[Array, Array] | None:
        """The `quantiles` of `Predictions`, if there are any, and a column for each of `quantile_names`."""
        return None

    @abstractmethod
    def decode(self, output: Array, estimates: Array) -> tuple[Array, Array | None, Array]:
        """The `predicted`, `probabilities` and `output` of `Predictions`."""

    @abstractmethod
    def export(self, nodes: NodeWriter, value: str, is_table: bool) -> Exported:
        """The ONNX outputs. `value` is the last of `outputs` for a table, and otherwise the first."""

    def from_export(self, predicted: Array) -> Array:
        """The export's `predicted` as that of `decode`."""
        return predicted

    # The report

    @property
    def outcome_classes(self) -> tuple[str, ...]:
        """What the indexes of `compare` stand for. Empty where it gives values."""
        return ()

    @abstractmethod
    def compare(self, truth: Array, estimates: Array) -> tuple[Array, ...]:
        """What is actual and what is predicted and, for classes, with what confidence."""

    @abstractmethod
    def verdict(self, *compared: Array) -> tuple[int, Verdict]:
        """The worst output in one example's part of `compare`, and what to show of it."""

    def class_fractions(self, baseline: Array) -> dict[str, float]:
        """The fraction of the training examples in each class, where that is worth showing."""
        return {}
