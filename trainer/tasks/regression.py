"""Numbers, which the network learns on a scale of their own."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from trainer import graph
from trainer.config import make_spec, specs
from trainer.data.needs import Needs
from trainer.data.preprocessing import LARGEST, Array, Target, TargetKind
from trainer.data.statistics import mean_and_std, storage_scale, to_stored
from trainer.formatting import number
from trainer.graph import BATCH, Shape, Tensor
from trainer.layers.encodings import NARROWEST, floats, pick
from trainer.layers.masks import Masked
from trainer.layers.window_scale import HISTORY, LOWEST, WindowScale, log_units, logged
from trainer.ports import NodeWriter, Port
from trainer.tasks.metrics import RegressionScorer, Scorer
from trainer.tasks.task import Exported, Raw, Task, Verdict

# A target that is never negative is predicted no lower than this many stds, or its least value.
_FLOOR_FRACTION = 0.01
# After a window that barely moves, a target is held within this many scales, or it would swamp the loss.
_FARTHEST = 100.0


class Regression(Task):
    """`Target` gives the formulas of the scale. Every loss that implies no other task implies this one."""

    kind: ClassVar[TargetKind] = "values"
    metric_names: ClassVar[tuple[specs.Metric, ...]] = ("rmse", "mae", "r2")
    baseline_in_words = "the training mean"
    has_scale = True

    def encoding_fault(self, name: str, encoding: str) -> str:
        if encoding in ("standard", "log"):
            return ""
        return f"'{name}' is the target, whose encoding is standard or log, not {encoding}."

    def fit(self, values: Array, needs: Needs, encodings: Sequence[str | None] = ()) -> Target:
        if resumed := resumed_scale(self.target, needs):
            return resumed
        if not needs.scale_target and "log" not in encodings:
            return self.target
        scales = [
            _column_scale(column[~np.isnan(column)], encoding, needs.scale_target)
            for column, encoding in zip(values.T, encodings or [None] * values.shape[1], strict=True)
        ]
        offsets, units, means, stds, logs, floors = zip(*scales, strict=True)
        return dataclasses.replace(
            self.target,
            offsets=offsets,
            units=units,
            means=means,
            deviations=stds,
            log_units=logs if any(logs) else (),
            floors=floors if max(floors) > -LARGEST else (),
        )

    def fit_forecast(self, stored: Mapping[str, Array], train: Array, needs: Needs) -> Target:
        """Learning the change from the last value starts a network at the baseline, and follows any trend."""
        if self.target.centre_steps or not needs.scale_target:
            return self.target
        squares = [
            np.square(stored["targets"][train + step] - stored["last"][train], dtype=np.float64).mean(axis=0)
            for step in range(1, self.horizon + 1)
        ]
        stds = tuple(std or 1.0 for std in np.sqrt(np.mean(squares, axis=0)).tolist())
        return dataclasses.replace(self.target, deviations=stds, relative=True)

    def encode(self, raw: Raw) -> Tensor | Masked:
        centre, std, _ = self._scale(raw)
        values = logged(raw["targets"].cast("float"), self.target)
        if not self.target.centre_steps:
            return (values - centre) / std
        # A constant window is forecast as it is, whatever the network says, so it has nothing to teach.
        counts = ~graph.is_nan(raw["targets"]) & (std > 0)
        scaled = graph.clip((values - centre) / graph.maximum(std, NARROWEST), -_FARTHEST, _FARTHEST)
        mask = graph.concat([counts.cast("float")] * max(len(self.target.levels), 1), -1) > 0
        return Masked(graph.where(counts, scaled, 0), mask)

    def to_output(self, raw: Raw, stored: Tensor) -> Tensor:
        """The output that stands for these stored values, of a series whose windows have their own scale."""
        by_level = stored.reshape(BATCH, -1, self.target.shape[-1])
        centre, std, _ = self._window_scale(raw)
        return ((by_level - centre[:, None]) / graph.where(std > 0, std, 1)[:, None]).reshape(stored.shape)

    def outputs(self, loss: specs.Loss, raw: Raw, output: Tensor) -> list[Tensor]:
        return [self._stored(output, *self._scale(raw))]

    def _stored(self, output: Tensor, centre: Tensor, std: Tensor, floors: Tensor | None) -> Tensor:
        """The inverse of `encode`, held above the floors."""
        values = output * std + centre
        if self.target.log_units:
            is_logged, units = log_units(self.target, values.size(-1))
            sizes = (graph.exp(graph.minimum(graph.absolute(values), math.log(LARGEST))) - 1) * units
            values = graph.where(is_logged, graph.where(values < 0, -sizes, sizes), values)
        return values if floors is None else graph.maximum(values, floors)

    def _scale(self, raw: Raw) -> tuple[Tensor, Tensor, Tensor | None]:
        """The centre, the std and any floors of the target, shaped to broadcast against it."""
        target = self.target
        if target.centre_steps:
            return self._window_scale(raw)
        repeats = 1 if len(target.deviations) == 1 else self.horizon
        stds = floats(target.deviations * repeats)
        floors = floats(target.floors * self.horizon) if target.floors else None
        if not target.relative:
            return floats(target.means * repeats), stds, floors
        last = self._each_step_of(raw["last"])
        if floors is not None:
            # A series that has gone negative since training is no longer bound by its floor.
            floors = graph.where(last < floats(target.stored_zeros * self.horizon), -LARGEST, floors)
        return last, stds, floors

    def _window_scale(self, raw: Raw) -> tuple[Tensor, Tensor, Tensor]:
        """A series that has never been negative has the floor 0."""
        window, zeros = WindowScale.of(raw[HISTORY], self.target), floats(self.target.stored_zeros)
        is_signed = graph.where(window.present, raw[HISTORY], LARGEST).min(1) < zeros
        if LOWEST in raw:
            is_signed |= raw[LOWEST] < zeros
        floors = graph.where(is_signed, -LARGEST, zeros)
        return self._each_step_of(window.centre), self._each_step_of(window.scale), self._each_step_of(floors)

    def _each_step_of(self, by_name: Tensor) -> Tensor:
        return pick(by_name, list(range(len(self.target.names))) * self.horizon)

    def default_loss(self, layers: Sequence[specs.Layer]) -> specs.Loss:
        return make_spec("losses.Loss", "mean_squared_error")

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return RegressionScorer(self.target, self.horizon)

    def decode(self, output: Array, estimates: Array) -> tuple[Array, Array | None, Array]:
        return estimates, None, estimates

    def export(self, nodes: NodeWriter, value: str, is_table: bool) -> Exported:
        target, attribute = self.target, "predicted" if is_table else "output"
        shape: Shape = (BATCH, *target.shape)
        value, dtype = self._export_units(nodes, value)
        meaning = f"{', '.join(target.names)} in your units"
        if self.horizon > 1:
            meaning += ", for each step ahead in turn"
        if is_table and self.is_single:
            value, shape = nodes.add("Squeeze", value, np.array([1], np.int64)), shape[:-1]
        return {attribute: (value, Port(nodes.fresh(attribute), dtype, shape, meaning))}

    def _export_units(self, nodes: NodeWriter, value: str) -> tuple[str, str]:
        """`Target.to_user_units` in ONNX, and the type of its result."""
        target = self.target
        if not target.is_rescaled:
            return value, "float32"
        units, offsets = (np.resize(each, target.shape[-1]) for each in (target.units, target.offsets))
        return nodes.add("Add", nodes.add("Mul", nodes.cast(value, np.float64), units), offsets), "float64"

    def compare(self, truth: Array, estimates: Array) -> tuple[Array, ...]:
        return truth, estimates

    def verdict(self, *compared: Array) -> tuple[int, Verdict]:
        actual, predicted = compared
        output = int(np.nan_to_num(np.abs(predicted - actual), nan=-1).argmax())
        truth, estimate = float(actual[output]), float(predicted[output])
        return output, [
            ("actual", number(truth)),
            ("predicted", number(estimate)),
            ("error", number(estimate - truth)),
        ]


def resumed_scale(target: Target, needs: Needs) -> Target | None:
    """The target of the run that is resumed, if it is this one. The weights so far fit no other scale."""
    earlier = needs.resumed.target if needs.resumed else None
    if earlier and all(
        getattr(earlier, key) == getattr(target, key) for key in ("kind", "names", "shape", "dtype", "levels")
    ):
        return earlier
    return None


def _column_scale(values: Array, encoding: str | None, standardize: bool) -> tuple[float, ...]:
    """The offset, unit, mean, std, log unit and floor."""
    ordered = np.sort(values).astype(np.float64)
    offset, unit = storage_scale(ordered) if standardize else (0.0, 1.0)
    log_unit, floor = 0.0, -LARGEST
    if ordered[0] >= 0 and encoding != "standard" and (standardize or encoding == "log"):
        # So close to zero that a prediction can still go well below the training values.
        floor = float(min(ordered[0], _FLOOR_FRACTION * mean_and_std(ordered / unit)[1] * unit))
    if encoding == "log":
        offset = 0.0
    learned = to_stored(ordered, offset, unit)
    if encoding == "log" and (sizes := np.abs(learned[learned != 0])).size:
        # Counted in a unit as small as the smallest values, log(1 + x) is a logarithm that also takes 0.
        log_unit = float(np.quantile(sizes, 0.01))
        learned = np.sign(learned) * np.log1p(np.abs(learned, dtype=np.float64) / log_unit)
    mean, std = mean_and_std(learned) if standardize else (0.0, 1.0)
    return offset, unit, mean, std, log_unit, floor if floor < 0 else (floor - offset) / unit
