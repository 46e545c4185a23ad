"""What a backtest decides about the saved model."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.datasets.test_forecasts import WEEK, config_for, days
from tests.training.test_backtest import MEMBERS, config, weekly, write
from trainer.model import Model
from trainer.training.rule_blend import fit_weights, fit_width


def scaled(**changes):
    own = config(loss="quantile", **changes)
    own["data"]["series"] |= {"window": 28}
    return own


def test_few_windows_lean_towards_a_mean_and_many_decide():
    errors = np.random.default_rng(0).normal(size=(3, 2000)) * [[4], [9], [3]]
    few, many = fit_weights(errors, 3), fit_weights(errors * [[10], [1], [1]], 2000)
    assert few == pytest.approx([0.3, 0.1, 0.6], abs=0.1)
    assert many[0] < 0.02
    # These errors favour the network, which only many windows may believe.
    assert fit_weights(errors * [[0.5], [1], [2]], 1)[2] > 0.45
    assert fit_weights(errors * [[0.5], [1], [2]], 2000)[2] < 0.15
    assert fit_weights(errors * [[0.01], [1], [1]], 8)[0] > 0.97


def test_the_width_gives_the_coverage_that_is_asked_for():
    errors = np.random.default_rng(0).normal(size=(2000, 5))
    sides = np.array([-1, 1])
    assert fit_width(errors, 2 * sides, 0.8, 2000) == pytest.approx(1.2816 / 2, rel=0.02)
    assert fit_width(errors, 0.5 * sides, 0.8, 2000) == pytest.approx(1.2816 / 0.5, rel=0.02)
    narrowed, widened = (fit_width(errors[:1], reach * sides, 0.8, 1) for reach in (5, 0.2))
    assert 0.8 < narrowed < 1 < widened < 1.25


@pytest.mark.parametrize(("needed", "expected"), [(0.3, 0.33), (0.9, 0.9), (1, 0.93), (3.3, 3)])
def test_one_period_of_many_series_may_have_been_calm_or_rough_by_a_tenth(needed, expected):
    errors = np.random.default_rng(0).normal(size=(20_000, 5)) * needed / 1.2816
    assert fit_width(errors, np.array([-1, 1]), 0.8, 1) == pytest.approx(expected, rel=0.01)


def test_a_network_that_is_far_ahead_on_one_origin_takes_most_of_the_weight():
    errors = np.random.default_rng(0).normal(size=2000) * np.array([[1], [3.5], [1.6]])
    assert fit_weights(errors, 30)[0] > 0.85


@pytest.mark.parametrize("error", [0, 1e-16, 5])
def test_windows_with_no_band_have_no_say_in_the_width(error):
    errors, reach = np.random.default_rng(0).normal(size=(100, 5)), np.ones((2, 100, 5))
    errors[20:], reach[:, 20:] = error, 0
    assert fit_width(errors, reach, 0.8, 1) == fit_width(errors[:20], reach[:, :20], 0.8, 1)
    assert fit_width(errors[20:], reach[:, 20:], 0.8, 1) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("level", [0, 7.3])
def test_constant_series_leave_the_band_of_the_others_right(workspace, level):
    series = {f"a{seed:02}": weekly(77, 1, seed) for seed in range(40)}
    constant = {f"b{index:02}": np.full(77, level) for index in range(60)}
    write({name: values[:-7] for name, values in (series | constant).items()})
    forecast = trainer.load(trainer.train(scaled(epochs=1), out="run").model_path).forecast("sales.csv")
    later = np.concatenate([values[-7:] for values in series.values()])
    low, high = (forecast[f"predicted_sales_{name}"][: len(later)] for name in ("q10", "q90"))
    assert 0.72 <= ((low <= later) & (later <= high)).mean() <= 0.88


@pytest.mark.thorough
def test_the_band_of_rare_sales_stays_near_their_size(workspace):
    frame = pd.DataFrame({"t": days(200), "y": 3 * np.random.default_rng(0).poisson(0.3, 200)})
    layers = ["flatten", {"linear": 128}, "relu", "linear"]
    own = config_for(workspace, frame, epochs=60, layers=layers, window=50)
    run = trainer.train(own | {"split": {"backtest": 20, "validation": 0}}, out="run")
    assert run.metrics["test"]["blend"]["network"]["coverage"] < 0.72 < run.metrics["test"]["coverage"] < 0.88
    assert trainer.load(run.model_path).predict(frame)["predicted_y_q90"][150:].max() < 2 * frame.y.max()


@pytest.mark.thorough
@pytest.mark.parametrize(
    "changes", [{}, {"members": MEMBERS, "split": {"backtest": 2}}], ids=["network", "members"]
)
def test_a_useless_network_gives_way_to_the_rules_and_its_band_is_calibrated(workspace, command, changes):
    series = {f"s{seed:02}": weekly(77, 1.2**seed, seed) for seed in range(60)}
    write({name: values[:-7] for name, values in series.items()})
    run = trainer.train(scaled(epochs=1, rate=1e-6, **changes), out="run")
    scores = run.metrics["test"]
    network, naive, smoothing = (own["mase"] for own in scores["blend"].values())
    assert naive == pytest.approx(scores["baseline"]["mase"], rel=1e-4)
    assert scores["mase"] <= 1.0001 * min(naive, smoothing) < network / 2
    # A normal band that covers 80% covers this much when it is a tenth narrower or wider.
    assert 0.756 <= scores["coverage"] <= 0.841

    later = np.concatenate([values[-7:] for values in series.values()])
    forecast = trainer.load(run.model_path).forecast("sales.csv")
    low, median, high = (forecast[f"predicted_sales{level}"] for level in ("_q10", "", "_q90"))
    assert ((low >= 0) & (low <= median) & (median <= high)).all()
    assert 0.72 <= ((low <= later) & (later <= high)).mean() <= 0.88
    assert np.abs(median / later - 1).mean() < 0.055
    command("export", run.model_path, "-o", "model.onnx")
    page = (run.folder / "report.html").read_text()
    assert all(
        words in page
        for words in ("Largest", "s59", "ypical", "orst series: ", "Error by step", "later-band)")
    )


@pytest.mark.thorough
@pytest.mark.parametrize("marks", [(0, 1), ("none", "sale")], ids=["number", "category"])
def test_the_rules_keep_the_effect_of_a_promotion_that_the_backtest_lacks(workspace, command, marks):
    random, week = np.random.default_rng(0), 100 * np.resize(WEEK, 203)
    promo = (random.random(203) < 0.3) & (np.arange(203) < 185)
    y = week + 100 * promo + random.normal(0, 1, 203)
    frame = pd.DataFrame({"t": days(203), "promo": np.take(marks, promo), "rain": random.random(203), "y": y})
    frame.loc[200:, "y"] = np.nan
    own = config_for(workspace, frame, future=["promo", "rain"], window=70)
    own |= {"split": {"backtest": 5, "validation": 0}, "optimizer": {"adam": {"learning_rate": 1e-6}}}
    run = trainer.train(own, out="run")
    assert run.metrics["test"]["blend"]["network"]["weight"] < 0.05
    model = trainer.load(run.model_path)
    for planned, mark in enumerate(marks):
        frame.loc[200:, "promo"] = mark
        np.testing.assert_allclose(model.forecast(frame)["predicted_y"], week[200:] + 100 * planned, atol=6)
    command("export", run.model_path, "-o", "model.onnx")

    # A window with no promotion cannot tell its effect, so the rules have no say at that step.
    frame["promo"] = np.take(marks, np.arange(203) == 201)
    alone = Model(
        dataclasses.replace(model.definition, rule_weights=()), model.network, model.inference.backend
    )
    blend, network = (each.forecast(frame)["predicted_y"] for each in (model, alone))
    assert blend[1] == pytest.approx(network[1], rel=1e-5)
    assert blend[0] != pytest.approx(network[0], rel=1e-3)


@pytest.mark.thorough
def test_a_rare_holiday_takes_its_share_of_a_day_of_any_size(workspace):
    week, steps = 100 * np.resize([3, 1, 1, 1, 1, 1, 0.5], 203), np.arange(203)
    # The earlier ones fell on quiet days, and the next is on the busiest.
    holiday = np.isin(steps, [20, 90, 150, 196])
    y = week * np.where(holiday, 0.3, 1) * (1 + 0.01 * np.random.default_rng(0).normal(size=203))
    frame = pd.DataFrame({"t": days(203), "holiday": 1 * holiday, "y": np.where(steps < 196, y, np.nan)})
    own = config_for(workspace, frame, future=["holiday"], window=196, horizon=7)
    own |= {"split": {"backtest": 5, "validation": 0}, "optimizer": {"adam": {"learning_rate": 1e-6}}}
    forecast = trainer.load(trainer.train(own, out="run").model_path).forecast(frame)
    np.testing.assert_allclose(forecast["predicted_y"][1:], y[197:], rtol=0.05)
    assert forecast["predicted_y"][0] == pytest.approx(90, abs=10)
