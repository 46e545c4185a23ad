"""What a backtest decides: the weights of the classical rules beside the network, and the band's width."""

import dataclasses
import itertools
import math
from statistics import NormalDist

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets import Examples
from trainer.features import features_of
from trainer.model import Model
from trainer.model.definition import batch_placeholder, reading_only
from trainer.model.forecast_scores import ForecastTally, Windows
from trainer.model.inference import capacity_of
from trainer.model.rules import RULES, rule_forecasts
from trainer.parallel import Ranks
from trainer.tasks.scores import Scores

# Of the network and each rule. With little evidence, a plain mean of good forecasts is hard to beat.
_PRIOR, _PRIOR_STD = np.array([0.35, 0, 0.65]), 0.2
# The prior is Student's t, whose tails let a part that is far ahead take nearly all the weight.
_PRIOR_FREEDOM = 3
_GRID_STEPS = 10
# A rule with less is not worth computing.
_LEAST_WEIGHT = 0.01
_WIDTHS = (0.1, 30.0)
# A backtest of this many windows takes the width half way from 1 to what it found.
_HALF_WAY_WINDOWS = 10
# The series of one period share its calm or its surprises. So the width that most data needs counts as this
# many origins beside the backtest's, and moves theirs by up to this factor.
_USUAL_WIDTH, _USUAL_ORIGINS, _LUCK = 0.9, 2, 1.1
# With fewer independent values, which rule was best is luck, and the blend is not held to it.
_DECISIVE = 20


def blend_with_rules(model: Model, backtest: Examples, ranks: Ranks) -> tuple[Model, Scores]:
    """The model with its rules, and the scores of each part on its own."""
    windows, backend = Windows(backtest), model.inference.backend
    quantiles = windows.by_level(model.inference.predict(backtest)[1]).astype(np.float64)
    median = quantiles[windows.levels.tolist().index(0.5)]
    rules, trust, stds = _rule_forecasts(model, backtest, median)
    forecasts, truth = np.stack([median, *rules]), windows.truth()

    def fit() -> tuple[Array, float]:
        # So that series weigh alike, however many windows each has.
        scales = (windows.scales * np.bincount(windows.series)[:, None])[windows.series, None]
        # Neither the steps of a window nor the series of one time are independent.
        evidence = len(backtest) * math.sqrt(windows.horizon / len(windows.scales))
        weights = fit_weights(
            np.nan_to_num((forecasts - truth) / scales).reshape(len(forecasts), -1), evidence
        )
        errors = truth - np.tensordot(weights, forecasts, 1)
        band = windows.levels[-1] - windows.levels[0]
        normal = np.stack([NormalDist().inv_cdf(level) * stds for level in windows.levels[[0, -1]]])
        share = np.where(stds > 0, trust * weights[1:].sum(), 0)
        reach = (quantiles[[0, -1]] - median) * (1 - share) + normal * share
        origins = len(backtest) / len(windows.scales)
        return weights, fit_width(errors, reach, band, origins) if band else 1.0

    weights, width = ranks.broadcast_result(fit)
    parts: dict[str, Scores] = {}
    for name, weight, own in zip(("network", *RULES), weights.tolist(), forecasts, strict=True):
        tally = ForecastTally(windows)
        tally.add(0, np.tile(own.reshape(len(own), -1), len(windows.levels)))
        parts[name] = {"weight": weight, "mase": tally.overall()["mase"]}
    scores: Scores = {"blend": parts}
    if len(windows.levels) > 1:
        parts["network"]["coverage"] = float(
            ((quantiles[0] <= truth) & (truth <= quantiles[-1]))[~np.isnan(truth)].mean()
        )
        scores["width"] = width
    definition = dataclasses.replace(model.definition, rule_weights=tuple(weights[1:].tolist()), width=width)
    return Model(definition, model.network, backend), scores


def _rule_forecasts(model: Model, examples: Examples, median: Array) -> tuple[list[Array], Array, Array]:
    """In the user's units, with the network's `median` where they have no say, their trust and their std."""
    preprocessing = examples.preprocessing
    raw = {each.name: batch_placeholder(each) for each in features_of(preprocessing).raw_inputs}
    forecasts, trust, std = rule_forecasts(preprocessing, raw)
    computation = reading_only(list(raw.values()), [*forecasts, trust, std])
    capacity = capacity_of(computation)
    program, batches = model.inference.backend.compile(computation, capacity), []
    for start in range(0, len(examples), capacity):
        inputs = [examples.take(each.name, start, start + capacity) for each in computation.inputs]
        batches.append(program.run(*inputs, rows=len(inputs[0])))
    *stored, shares, stds = (np.concatenate(own) for own in zip(*batches, strict=True))
    target = preprocessing.target
    rules = [shares * target.to_user_units(own) + (1 - shares) * median for own in stored]
    return rules, shares, stds * np.array(target.units)


def fit_weights(errors: Array, evidence: float) -> Array:
    """The posterior mean, under Laplace errors, of the weights whose blend is no worse than the best rule.

    `errors` has a row for the network and for each rule, which count as `evidence` independent values. The
    mean absolute error is convex in the weights, so the mean of such weights is no worse either.
    """
    counts = itertools.product(range(_GRID_STEPS + 1), repeat=len(errors))
    grid = np.array([each for each in counts if sum(each) == _GRID_STEPS]) / _GRID_STEPS
    losses = np.maximum([np.abs(weights @ errors).mean() for weights in grid], 1e-30)
    limit = losses[grid[:, 1:].max(axis=1) == 1].min() if evidence >= _DECISIVE else np.inf
    distances = np.square(grid - _PRIOR).sum(axis=1) / (_PRIOR_FREEDOM * _PRIOR_STD**2)
    logs = -evidence * np.log(losses) - (_PRIOR_FREEDOM + len(RULES)) / 2 * np.log1p(distances)
    logs[losses > limit] = -np.inf
    posterior = np.exp(logs - logs.max())
    weights: Array = posterior @ grid / posterior.sum()
    kept: Array = np.where(weights < _LEAST_WEIGHT, 0, weights)
    kept /= kept.sum()
    return kept if np.abs(kept @ errors).mean() <= limit else weights


def fit_width(errors: Array, reach: Array, coverage: float, origins: float) -> float:
    """The factor on a band with which it holds that fraction of the errors (split conformal).

    `reach` is how far the band goes, down and then up, and a series has `origins` windows. Few windows leave
    the factor near 1.
    """
    side = np.where(errors < 0, reach[0], reach[1])
    # No factor changes the band of a constant window, so its hits and misses must not decide the others'.
    counts = (side != 0) & ~np.isnan(errors)
    if not (windows := counts.reshape(len(counts), -1).any(axis=1).sum()):
        return 1.0
    needed = np.abs(errors[counts] / side[counts])
    level = min(coverage * (1 + 1 / needed.size), 1)
    # A little more, so that rounding leaves no value just outside.
    width = float(np.clip(np.quantile(needed, level, method="inverted_cdf") * 1.001, *_WIDTHS))
    width *= np.clip(
        (_USUAL_WIDTH / width) ** (_USUAL_ORIGINS / (_USUAL_ORIGINS + origins)), 1 / _LUCK, _LUCK
    )
    return float(width ** (windows / (windows + _HALF_WAY_WINDOWS)))
