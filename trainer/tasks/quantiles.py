"""Several quantiles of each value, with the median as the prediction."""

import dataclasses
import math
from functools import cached_property

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.preprocessing import LARGEST, Array, Target
from trainer.graph import BATCH, Shape, Tensor
from trainer.layers.losses import quantile_levels
from trainer.ports import NodeWriter, Port
from trainer.tasks.metrics import RegressionScorer, Scorer
from trainer.tasks.regression import Regression
from trainer.tasks.scores import Scores
from trainer.tasks.task import Exported, Raw


class Quantiles(Regression):
    """The last axis of the output and of the estimates holds that of the target once for each level."""

    kind = "quantiles"
    metric_names = ("pinball", "rmse", "mae", "r2")
    other_score_names = ("coverage",)
    baseline_in_words = "the training quantiles"

    @classmethod
    def adopt(cls, target: Target, loss: specs.Loss) -> Target | None:
        if loss.kind != "quantile":
            return None
        # The levels must not lie along the steps.
        shape = (*target.shape, 1) if target.per_step and len(target.shape) == 1 else target.shape
        return dataclasses.replace(target, kind=cls.kind, shape=shape, levels=quantile_levels(loss.options))

    def outputs(self, loss: specs.Loss, raw: Raw, output: Tensor) -> list[Tensor]:
        """Sorting crossed quantiles never raises their pinball loss (monotone rearrangement)."""
        centre, std, floors = self._scale(raw)
        ordered = _sorted(output.reshape(*output.shape[:-1], len(self.target.levels), self.target.shape[-1]))
        values = self._stored(
            ordered, _for_levels(centre), _for_levels(std), None if floors is None else _for_levels(floors)
        )
        return [values.reshape(output.shape)]

    @cached_property
    def _middle(self) -> int:
        return self.target.levels.index(0.5)

    @cached_property
    def _others(self) -> Array:
        return np.flatnonzero(np.array(self.target.levels) != 0.5)

    def by_level(self, estimates: Array) -> Array:
        """In the shape of the truth, with a last axis for the levels."""
        apart = estimates.reshape(*estimates.shape[:-1], len(self.target.levels), self.target.shape[-1])
        return apart.swapaxes(-1, -2)

    def median(self, estimates: Array) -> Array:
        return self.by_level(estimates)[..., self._middle]

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return _QuantileScorer(self)

    def baseline(self, truth: Array) -> Array:
        quantiles = np.quantile(truth, self.target.levels, axis=0, method="inverted_cdf")
        return np.concatenate(list(quantiles), axis=-1, dtype=np.float64)

    def as_estimates(self, truth: Array) -> Array:
        return np.tile(truth, len(self.target.levels))

    @cached_property
    def is_single(self) -> bool:
        return self.target.shape == (1,)

    @property
    def prediction_count(self) -> int:
        return math.prod(self.target.shape)

    @cached_property
    def quantile_names(self) -> list[str]:
        others = [level for level in self.target.levels if level != 0.5]
        return [f"{name}_{level_name(level)}" for name in self.predicted_names for level in others]

    def quantiles(self, estimates: Array) -> tuple[Array, Array]:
        quantiles = self.by_level(estimates)
        rows = len(estimates) * self.horizon
        columns = quantiles.take(self._others, -1).reshape(rows, len(self.quantile_names))
        return quantiles[:, 0] if self.is_single else quantiles, columns

    def decode(self, output: Array, estimates: Array) -> tuple[Array, Array | None, Array]:
        return super().decode(output, self.median(estimates))

    def export(self, nodes: NodeWriter, value: str, is_table: bool) -> Exported:
        target, count = self.target, len(self.target.levels)
        apart = nodes.add(
            "Reshape", value, np.array([-1, *target.shape[:-1], count, target.shape[-1]], np.int64)
        )
        median = nodes.add("Gather", apart, np.array(self._middle, np.int64), axis=-2)
        converted, dtype = self._export_units(nodes, apart)
        last = len(target.shape) + 1
        quantiles = nodes.add("Transpose", converted, perm=[*range(last - 1), last, last - 1])
        shape: Shape = (BATCH, *target.shape, count)
        if self.is_single:
            quantiles, shape = nodes.add("Squeeze", quantiles, np.array([1], np.int64)), (BATCH, count)
        meaning = f"at the levels {', '.join(f'{level:g}' for level in target.levels)}"
        port = Port(nodes.fresh("quantiles"), dtype, shape, meaning)
        return {**super().export(nodes, median, is_table), "quantiles": (quantiles, port)}

    def compare(self, truth: Array, estimates: Array) -> tuple[Array, ...]:
        return truth, self.median(estimates)


def level_name(level: float) -> str:
    return f"q{100 * level:.12g}"


def _for_levels(x: Tensor) -> Tensor:
    return x[:, None] if BATCH in x.shape else x


def _sorted(x: Tensor) -> Tensor:
    """Along the last axis but one: place k gets the largest value that has at most k others below it."""
    own, other = x[..., :, None, :], x[..., None, :, :]
    below = (other < own).cast("float").sum(-2)
    places = graph.constant(np.arange(x.size(-2))[:, None, None], "float")
    return graph.where(below[..., None, :, :] <= places, other, -LARGEST).max(-2)


class _QuantileScorer(RegressionScorer):
    """The scores of a regression are those of the median."""

    def __init__(self, task: Quantiles) -> None:
        super().__init__(task.target, task.horizon)
        self.task, self.pinball, self.covered = task, 0.0, 0

    def _add(self, predictions: Array, truth: Array) -> Array:
        levels = np.array(self.task.target.levels)
        shortfall = truth[..., None].astype(np.float64) - self.task.by_level(predictions)
        self.pinball += float((shortfall * (levels - (shortfall < 0))).mean(axis=-1)[~np.isnan(truth)].sum())
        self.covered += int(np.count_nonzero((shortfall[..., 0] >= 0) & (shortfall[..., -1] <= 0)))
        return super()._add(self.task.median(predictions), truth)

    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        values, levels = self.count, self.task.target.levels
        return {
            "pinball": self.pinball / values,
            "coverage": self.covered / values if len(levels) > 1 else None,
            "band": [levels[0], levels[-1]],
            **super()._scores(row_means, groups),
        }
