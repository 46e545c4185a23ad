"""Scores that weigh series alike, by series and by step, and the seasonal naive forecast that they face."""

import math
from functools import cached_property
from statistics import NormalDist
from typing import cast

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets import Examples
from trainer.tasks.scores import Scores


class Windows:
    """Some windows of a series, and what their series did before them."""

    def __init__(self, examples: Examples) -> None:
        self.examples, self.target = examples, examples.preprocessing.target
        series, names = examples.preprocessing.series, examples.origins["series"]
        self.horizon, self.season = series.horizon, max(series.season, 1)
        self.levels = np.array(self.target.levels or (0.5,))
        bounds = np.concatenate([[0], np.flatnonzero(names[1:] != names[:-1]) + 1, [len(names)]])
        present, firsts, self.series = np.unique(
            np.searchsorted(bounds, examples.rows, "right") - 1, return_index=True, return_inverse=True
        )
        """The number of each window's series, among those that have any."""
        self.starts, self.stops = bounds[present], bounds[present + 1]
        self.names: list[str] = names[self.starts].tolist()
        self._first_ends = examples.rows[firsts]

    def values(self, start: int, stop: int) -> Array:
        """The stored rows' targets in the user's units, as (rows, targets)."""
        stored = self.examples.arrays["targets"][start:stop]
        return self.target.to_user_units(stored).astype(np.float64).reshape(stop - start, -1)

    def truth(self, start: int = 0, stop: int | None = None) -> Array:
        """As (windows, steps, targets)."""
        truth = self.examples.targets(start, stop).astype(np.float64)
        return truth.reshape(len(truth), self.horizon, -1)

    def by_level(self, estimates: Array) -> Array:
        """As (levels, windows, steps, targets)."""
        return estimates.reshape(len(estimates), len(self.levels), self.horizon, -1).swapaxes(0, 1)

    @cached_property
    def _changes(self) -> Array:
        """The mean size and the root mean square of each series' seasonal differences, for each target.

        They are taken before its first window's targets or, if it was too short or flat by then, over all.
        """
        found = np.zeros((2, len(self.names), len(self.target.names)))
        for index, (start, end, stop) in enumerate(
            zip(self.starts, self._first_ends + 1, self.stops, strict=True)
        ):
            for last, lag in ((end, self.season), (stop, self.season), (stop, 1)):
                if last - start <= lag:
                    continue
                values = self.values(start, last)
                changes = np.abs(values[lag:] - values[:-lag])
                counts = np.maximum(np.count_nonzero(known := changes == changes, axis=0), 1)
                changes[~known | ((counts < lag) & (last < stop))] = 0
                own = changes.sum(axis=0) / counts, np.sqrt(np.square(changes).sum(axis=0) / counts)
                found[:, index] = np.where(found[0, index] > 0, found[:, index], own)
                if found[0, index].all():
                    break
        return found

    @property
    def scales(self) -> Array:
        """What MASE divides by, as (series, targets). NaN for a series that never changes."""
        return np.where(self._changes[0] > 0, self._changes[0], np.nan)

    def seasonal_naive(self, start: int, stop: int) -> Array:
        """The latest value at the same point of the season, or else the last value, as a model's estimates.

        Its band is that of a seasonal random walk with normal steps.
        """
        rows, series = self.examples.rows[start:stop, None], self.series[start:stop]
        steps = np.arange(self.horizon)
        sources = rows + 1 + steps % self.season - self.season
        sources = np.where(sources < self.starts[series, None], rows, sources)
        is_missing = (
            np.isnan(self.examples.arrays["targets"][sources]).reshape(*sources.shape, -1).any(axis=2)
        )
        sources = np.where(is_missing, rows, sources)
        guesses = self.examples.arrays["last"][sources]
        guesses = self.target.to_user_units(guesses.reshape(len(rows), *self.target.shape))
        if not self.target.levels:
            return self.examples.task.as_estimates(guesses)
        stds = self._changes[1, series, None] * np.sqrt(1 + steps // self.season)[:, None]
        bands = [guesses + NormalDist().inv_cdf(level) * stds.reshape(guesses.shape) for level in self.levels]
        return np.concatenate(bands, axis=-1)


class ForecastTally:
    """Sums for each series, step and target."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._sums = np.zeros((5, len(windows.names), windows.horizon, len(windows.target.names)))

    def add(self, start: int, estimates: Array) -> None:
        windows, levels = self._windows, self._windows.levels
        truth = windows.truth(start, start + len(estimates))
        shortfall = truth - windows.by_level(estimates)
        terms = np.stack(
            [
                np.ones_like(truth),
                np.abs(shortfall[levels.tolist().index(0.5)]),
                2 * (shortfall * (levels[:, None, None, None] - (shortfall < 0))).mean(axis=0),
                np.abs(truth),
                (shortfall[0] >= 0) & (shortfall[-1] <= 0),
            ]
        )
        series = windows.series[start : start + len(estimates)]
        runs = np.flatnonzero(np.diff(series, prepend=-1))
        sums = np.add.reduceat(np.where(np.isnan(truth), 0, terms), runs, axis=1)
        np.add.at(self._sums.swapaxes(0, 1), series[runs], sums.swapaxes(0, 1))

    def overall(self) -> Scores:
        (scores,) = self._scores(self._sums.sum(axis=2)[:, None], self._windows.scales)
        return cast(Scores, {name: value for name, value in scores.items() if name in ("mase", "wql")})

    def by_series(self) -> list[Scores]:
        return self._scores(self._sums.sum(axis=2)[:, :, None], self._windows.scales[:, None])

    def by_step(self) -> list[Scores]:
        return self._scores(self._sums.swapaxes(1, 2), self._windows.scales)

    def _scores(self, sums: Array, scales: Array) -> list[Scores]:
        """One for each entry of the second axis. The series and the targets follow it."""
        count, absolute, pinball, size, covered = sums.sum(axis=2)
        with np.errstate(all="ignore"):
            found = {
                "mase": _mean((sums[1] / sums[0] / scales).reshape(len(count), -1)),
                "mae": absolute.sum(axis=1) / count.sum(axis=1),
            }
            if self._windows.target.levels:
                found["wql"] = _mean(pinball / size)
            if len(self._windows.levels) > 1:
                found["coverage"] = covered.sum(axis=1) / count.sum(axis=1)
        return [
            cast(
                Scores,
                {
                    name: value if math.isfinite(value) else None
                    for name, value in zip(found, row, strict=True)
                },
            )
            for row in np.transpose(list(found.values())).tolist()
        ]


def _mean(values: Array) -> Array:
    """Of each row's finite values."""
    finite = np.isfinite(values)
    means: Array = np.where(finite, values, 0).sum(axis=1) / finite.sum(axis=1)
    return means


def forecast_scores(windows: Windows, model: ForecastTally, baseline: ForecastTally) -> Scores:
    """All that a forecast of values has beyond the scores of its task."""

    def paired(own: list[Scores], naive: list[Scores]) -> list[Scores]:
        return [each | {"baseline": other} for each, other in zip(own, naive, strict=True)]

    scores: Scores = model.overall() | {"season": windows.season, "baseline": baseline.overall()}
    scores["by_step"] = paired(model.by_step(), baseline.by_step())
    if windows.examples.preprocessing.series.group:
        scores["by_series"] = dict(
            zip(windows.names, paired(model.by_series(), baseline.by_series()), strict=True)
        )
    return scores
