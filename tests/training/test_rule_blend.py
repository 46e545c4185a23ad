"""What a backtest decides about the saved model."""

import numpy as np
import pytest

import trainer
from tests.training.test_backtest import MEMBERS, config, weekly, write
from trainer.training.rule_blend import fit_weights, fit_width


def scaled(**changes):
    own = config(loss="quantile", **changes)
    own["data"]["series"] |= {"window": 28}
    return own


def test_few_windows_lean_towards_a_mean_and_many_decide():
    errors = np.random.default_rng(0).normal(size=(3, 2000)) * [[4], [9], [3]]
    few, many = fit_weights(errors, 3), fit_weights(errors * [[10], [1], [1]], 2000)
    assert few == pytest.approx([0.4, 0.1, 0.5], abs=0.1)
    assert many[0] < 0.02
    assert fit_weights(errors * [[0.01], [1], [1]], 8)[0] > 0.97


def test_the_width_gives_the_coverage_that_is_asked_for():
    errors = np.random.default_rng(0).normal(size=(2000, 5))
    assert fit_width(errors, np.array(-0.5), np.array(0.5), 0.8) == pytest.approx(1.2816 / 0.5, rel=0.02)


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
    assert scores["coverage"] == pytest.approx(0.8, abs=0.01)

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
