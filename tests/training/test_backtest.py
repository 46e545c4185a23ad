"""Forecasts: their scores, the backtest, and the model of all the history."""

import json
import signal

import numpy as np
import pytest

import trainer
from trainer.config.loader import read_config
from trainer.data.series.season import find_season
from trainer.errors import ConfigError, Interrupted
from trainer.formatting import number
from trainer.observer import Observer
from trainer.training.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore:Column 'shop' is constant")

WEEK = np.array([1.0, 1.1, 0.9, 1.2, 1.5, 1.9, 0.4])
MONDAY = np.datetime64("2024-01-01")
DAY = 86400


def write(series, path="sales.csv"):
    lines = [
        f"{MONDAY + day},{name},{value:.4f}" for name, own in series.items() for day, value in enumerate(own)
    ]
    with open(path, "w") as file:
        file.write("\n".join(["day,shop,sales", *lines, ""]))


def weekly(days, size=100.0, seed=0):
    return size * np.resize(WEEK, days) * (1 + 0.05 * np.random.default_rng(seed).normal(size=days))


def config(epochs=3, rate=0.01, **changes):
    series = {
        "path": "sales.csv",
        "target": "sales",
        "time": "day",
        "group": "shop",
        "window": 14,
        "horizon": 7,
    }
    return {
        "data": {"series": series},
        "split": {"backtest": 2, "validation": 0},
        "layers": ["flatten", "linear"],
        "optimizer": {"adam": {"learning_rate": rate}},
        "training": {"epochs": epochs},
        **changes,
    }


def test_no_training_target_lies_in_the_backtest_of_its_series(workspace):
    write({"a": weekly(100), "b": weekly(60), "c": weekly(35)})
    dataset = make_plan(read_config(config(split={"backtest": 3, "validation": 0}), None), Observer()).dataset

    def days(rows, shop):
        origins = dataset.train.origins
        return (origins["time"][rows[origins["series"][rows] == shop]] // DAY - MONDAY.astype(int)).tolist()

    assert [days(dataset.test.rows, shop) for shop in "abc"] == [[78, 85, 92], [45, 52], [27]]
    assert [max(days(dataset.train.rows, shop)) + 7 for shop in "abc"] == [78, 45, 27]
    assert [max(days(dataset.refit_rows, shop)) + 1 for shop in "abc"] == [99, 59, 34]


def test_series_of_mixed_scale_weigh_alike_against_seasonal_naive(workspace, command):
    series = {"big": weekly(84, 1e4), "small": weekly(84, 2, seed=1)}
    write(series)
    scores = trainer.train(config(loss="quantile"), out="run").metrics["test"]
    naive = {}
    for name, values in series.items():
        changes = np.abs(values[7:] - values[:-7])
        scale, own = changes[:-14].mean(), scores["by_series"][name]
        naive[name] = changes[-14:].reshape(2, 7) / scale
        assert own["baseline"]["mase"] == pytest.approx(naive[name].mean(), rel=1e-3)
        assert own["mase"] == pytest.approx(own["mae"] / scale, rel=1e-3)
    assert (scores["season"], scores["backtest"], scores["rows"]) == (7, 2, 4)
    assert scores["mase"] == pytest.approx(np.mean([own["mase"] for own in scores["by_series"].values()]))
    by_step = np.mean(list(naive.values()), axis=(0, 1))
    assert [step["baseline"]["mase"] for step in scores["by_step"]] == pytest.approx(by_step, rel=2e-3)
    size = np.mean([values[-14:] for values in series.values()])
    assert scores["wql"] == pytest.approx(2 * scores["pinball"] / size, rel=1e-4)
    shown = command("evaluate", "run/best.model", "sales.csv").stdout
    assert all(
        words in shown for words in ("mase", "wql", "steps ahead", "small", "repeats the last 7 values")
    )


@pytest.mark.parametrize(
    ("steps", "season"),
    [
        (np.arange(100) * DAY, 7),
        (np.arange(100) * 3600, 24),
        (np.arange(100) * 7 * DAY, 52),
        (np.arange(100).astype("M8[M]").astype("M8[s]").astype(int), 12),
        (np.arange(0, 100, 3).astype("M8[M]").astype("M8[s]").astype(int), 4),
        (np.busday_offset("2024-01-01", np.arange(100)).astype("M8[s]").astype(int), 5),
        ((np.arange(20)[:, None] * DAY + np.arange(9, 17) * 3600).ravel(), 8),
    ],
)
def test_the_calendar_gives_the_season(steps, season):
    assert find_season(steps.astype(float), np.zeros(len(steps)), np.zeros(len(steps), int)) == season


def test_the_values_give_the_season_where_there_are_no_dates():
    first_rows, walk = np.zeros(200, int), np.random.default_rng(0).normal(size=200).cumsum()
    assert find_season(None, weekly(200) + np.arange(200), first_rows) == 7
    assert find_season(None, walk, first_rows) == 1


@pytest.mark.thorough
def test_the_saved_model_has_learned_the_latest_rows(workspace):
    values = weekly(210) / np.resize(WEEK, 210)
    values[146::7] = 0
    write({"a": values})
    run = trainer.train(config(epochs=40, split={"backtest": 10, "validation": 0}), out="run")
    *others, sunday = trainer.load(run.model_path).predict("sales.csv")["predicted_sales"][-7:]
    assert sunday < 15
    assert min(others) > 80


@pytest.mark.thorough
def test_the_saved_network_is_that_of_a_run_that_holds_nothing_out(workspace):
    write({"a": weekly(70)})
    own = config()
    own["data"]["series"] |= {"scaling": "window", "ignore": ["day", "shop"]}
    refitted = trainer.load(trainer.train(own, out="run").model_path).weights
    whole = trainer.train(own | {"split": {"validation": 0, "test": 0}}, out="whole")
    np.testing.assert_equal(refitted, trainer.load(whole.model_path).weights)


class StopsInRefit(Observer):
    def status(self, sentence):
        if "all the history" in sentence:
            self.stop_signal = signal.SIGINT


MEMBERS = {"one": {}, "two": {"layers": ["flatten", {"linear": {"output_size": 4}}, "relu", "linear"]}}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "changes",
    [{}, {"members": MEMBERS, "split": {"backtest": 2}}],
    ids=["network", "members"],
)
def test_a_run_that_stops_in_its_refit_resumes_bit_for_bit(workspace, changes):
    write({"a": weekly(200), "b": weekly(200, seed=1)})
    own = config(loss="quantile", **changes)
    whole = trainer.train(own, out="whole")
    with pytest.raises(Interrupted):
        trainer.train(own, out="parts", observer=StopsInRefit())
    assert (workspace / "parts/.refit/last.checkpoint").exists()
    parts = trainer.train(own, out="parts", resume=True)
    assert parts.metrics == whole.metrics
    assert parts.model_path.read_bytes() == whole.model_path.read_bytes()
    assert not (workspace / "parts/.refit").exists()


def test_a_backtest_that_leaves_nothing_to_train_on_is_refused(workspace):
    write({"a": weekly(8)})
    with pytest.raises(ConfigError, match="Lower `horizon`"):
        trainer.validate(config())
    rows = trainer.validate(config(), overrides=["data.series.horizon=2"])["rows"]
    assert rows == {"train": 4, "validation": 0, "test": 1}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "changes", [{}, {"members": MEMBERS, "split": {"backtest": 2}}], ids=["network", "members"]
)
def test_a_test_file_scores_the_saved_blend_and_has_no_say_in_it(workspace, command, changes):
    write({"a": weekly(70)})
    write({"a": weekly(50, seed=1)}, "later.csv")
    own = config(loss="quantile", **changes)
    alone = trainer.train(own, out="alone")
    own["data"]["series"]["test_path"] = "later.csv"
    (workspace / "own.yaml").write_text(json.dumps(own))
    assert "test file" in command("train", "own.yaml", "--out", "run").stdout
    metrics, model = json.loads((workspace / "run/metrics.json").read_text()), trainer.load("run/best.model")
    assert metrics["test"]["mase"] == pytest.approx(alone.metrics["test"]["mase"], rel=1e-4)
    assert metrics["test_file"]["mase"] == pytest.approx(model.evaluate("later.csv")["mase"], rel=1e-5)
    card = (workspace / "run/report.html").read_text().partition("Test file")[2].partition("</table>")[0]
    assert number(metrics["test_file"]["mase"]) in card

    weights = {name: each["weight"] for name, each in metrics["test"]["blend"].items()}
    shown = json.loads(command("inspect", "run/best.model", "--json").stdout)["forecast"]
    assert shown == {"window": 14, "horizon": 7, "season": 7, "future": [], "blend": pytest.approx(weights)}
    text = " ".join(command("inspect", "run/best.model").stdout.split())
    assert "horizon 7 " in text
    assert f"{weights['smoothing']:.0%} smoothing" in text
