"""Counts and amounts, of whose mean the network learns the logarithm (a log link).

Exponentiating a mean of logarithms gives too little, by a factor that grows with the noise. The logarithm
of the mean has no such bias.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.preprocessing import Array, Target
from trainer.data.statistics import storage_scale
from trainer.graph import Tensor
from trainer.layers.encodings import floats
from trainer.layers.losses import LOG_LIMIT, RowLosses, row_losses, tweedie_power
from trainer.layers.masks import Masked
from trainer.layers.window_scale import HISTORY, WindowScale
from trainer.tasks.metrics import RegressionScorer, Scorer
from trainer.tasks.regression import Regression, resumed_scale
from trainer.tasks.scores import Scores
from trainer.tasks.task import Raw

# Below this, float32's rounding of the deviance would show in the loss.
_LEAST_SPREAD = 0.01


class LogMean(Regression):
    """The stored prediction is mean * exp(output * deviation), so an output of 0 is the baseline."""

    kind = "log_mean"
    metric_names = ("rmse", "mae", "r2", "deviance")
    takes_any_scale = False

    @classmethod
    def adopt(cls, target: Target, loss: specs.Loss) -> Target | None:
        power = tweedie_power(loss)
        return dataclasses.replace(target, kind=cls.kind, power=power) if power else None

    def refusals(self, values: Array, in_table: bool) -> Iterator[tuple[Array, str]]:
        marker = ", or list it under `missing` if it stands for no value" * in_table
        signed = f"Correct it{marker}. For a target of either sign, use the loss mean_squared_error."
        if self.target.power < 2:
            yield values < 0, f"is negative, which a count or an amount cannot be. {signed}"
        else:
            problem = "is not positive, so it has no logarithm, which the loss gamma needs."
            yield values < 0, f"{problem} {signed}"
            yield values == 0, f"{problem} Use the loss tweedie, which takes zeros{marker}."

    def encoding_fault(self, name: str, encoding: str) -> str:
        return f"The loss already puts the target '{name}' on a log scale. Remove this entry."

    def fit(self, values: Array, needs: Needs, encodings: Sequence[str | None] = ()) -> Target:
        if resumed := resumed_scale(self.target, needs):
            return resumed
        units, means, spreads = zip(*(_column_scale(each[~np.isnan(each)]) for each in values.T), strict=True)
        offsets = (0.0,) * len(units)
        return dataclasses.replace(self.target, offsets=offsets, units=units, means=means, deviations=spreads)

    def fit_forecast(self, stored: Mapping[str, Array], train: Array, needs: Needs) -> Target:
        """The last value may be 0, so a forecast cannot be a multiple of it."""
        return self.target

    def encode(self, raw: Raw) -> Tensor | Masked:
        ratios = raw["targets"].cast("float") / self._means(raw)
        if not self.target.centre_steps:
            return ratios
        is_known = ~graph.is_nan(raw["targets"])
        return Masked(graph.where(is_known, ratios, 1), is_known)

    def _means(self, raw: Raw) -> Tensor:
        """Those of the training rows, or of each window."""
        if not self.target.centre_steps:
            return self._each_step(self.target.means)
        window = WindowScale.of(raw[HISTORY], self.target)
        # A window of zeros is taken to hold half a count, so that a multiple of its mean can be positive.
        total, least = window.values.sum(1), floats([min(mean, 1) / 2 for mean in self.target.means])
        return self._each_step_of(graph.where(total > 0, total, least) / graph.maximum(window.count, 1))

    def losses(
        self, loss: specs.Loss, raw: Raw, output: Tensor, weights: Tensor | None, mask: Tensor | None = None
    ) -> RowLosses:
        """Like a standardized squared error, the loss is of order one however little the target varies."""
        loss = loss.replace(scale=loss.scale / float(np.square(self.target.deviations).mean()))
        return row_losses(loss, self._logarithms(output), self.encode(raw), weights, mask)

    def outputs(self, loss: specs.Loss, raw: Raw, output: Tensor) -> list[Tensor]:
        factors = graph.exp(graph.clip(self._logarithms(output), -LOG_LIMIT, LOG_LIMIT))
        return [factors * self._means(raw)]

    def _logarithms(self, output: Tensor) -> Tensor:
        return output * self._each_step(self.target.deviations)

    def _each_step(self, by_name: tuple[float, ...]) -> Tensor:
        return floats(by_name * (1 if len(by_name) == 1 else self.horizon))

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return _DevianceScorer(self.target, self.horizon)


def _column_scale(values: Array) -> tuple[float, float, float]:
    """The unit, the mean, and the std of the logarithm of a log-normal with these moments, up to 1."""
    unit = storage_scale(np.array([0, values.max()], np.float64))[1]
    stored = values.astype(np.float64) / unit
    mean = float(stored.mean()) or math.exp(-LOG_LIMIT)
    spread = math.sqrt(math.log1p(float((stored / mean).var())))
    return unit, mean, min(max(spread, _LEAST_SPREAD), 1.0)


class _DevianceScorer(RegressionScorer):
    def __init__(self, target: Target, horizon: int) -> None:
        super().__init__(target, horizon)
        self.power, self.deviance = target.power, 0.0

    def _add(self, predictions: Array, truth: Array) -> Array:
        y, mean, power = truth.astype(np.float64), predictions.astype(np.float64), self.power
        if power == 1:
            halves = np.where(y > 0, y * np.log(y / mean), 0) - y + mean
        elif power == 2:
            halves = np.log(mean / y) + y / mean - 1
        else:
            rise, fall = 2 - power, 1 - power
            halves = y**rise / (rise * fall) - np.where(y > 0, y * mean**fall, 0) / fall + mean**rise / rise
        self.deviance += 2 * float(halves[~np.isnan(y)].sum())
        return super()._add(predictions, truth)

    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        # A series' baseline may repeat a 0, under which any other count is impossible.
        deviance = self.deviance / self.count
        return {
            **super()._scores(row_means, groups),
            "deviance": deviance if math.isfinite(deviance) else None,
        }
