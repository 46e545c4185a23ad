"""Runs side by side."""

import json
import shutil
from pathlib import Path

import pytest

import trainer
from tests.model.earlier_runs import RUNS
from tests.samples import ROOT, table_columns, table_config, write_table
from tests.typed import has_type


@pytest.fixture
def train(workspace):
    config = table_config(workspace, backend="reference", training={"epochs": 6, "batch_size": 72})

    def run(name, overrides=None):
        return trainer.train(config, out=name, overrides=overrides)

    return run


def test_the_best_is_marked_beside_the_options_that_differ(train, command):
    good, poor = train("good"), train("poor", {"optimizer.learning_rate": 1e-5, "layers.0.output_size": 4})
    result = command("compare", "poor", "good/best.model", "--json")
    found = json.loads(result.stdout)
    assert has_type(found, trainer.Comparison) and found == trainer.compare(["poor", "good"])
    assert (found["warnings"], result.stderr) == ([], "")
    assert found["options"] == {
        "layers.0.linear.output_size": [4, 8],
        "optimizer.adam.learning_rate": [1e-5, 0.03],
    }
    for name in ("loss", "accuracy"):
        values = [run.metrics["test"][name] for run in (poor, good)]
        assert found["scores"]["test"][name] == {"values": values, "best": [1]}
    assert found["scores"]["test"]["rows"] == {"values": [24, 24], "best": []}
    lines = [line.split() for line in command("compare", "poor", "good").stdout.splitlines()]
    assert ["test", "accuracy", *(f"{value:.4f}" for value in values), "*"] in lines
    assert ["layers.0.linear.output_size", "4", "8"] in lines


def test_a_blend_with_no_layers_of_its_own_is_ranked_beside_one_network(train):
    blend = {"layers": None, "members": {"a": {"layers": ["linear"]}}, "split.folds": 2}
    train("blend", blend), train("poor", {"optimizer.learning_rate": 1e-5})
    found = trainer.compare(["poor", "blend"], observer=trainer.Observer())
    assert found["scores"]["test"]["loss"]["best"] == [1]
    (warning,) = found["warnings"]
    assert warning.startswith("The validation scores") and "held out different rows" in warning


def test_a_long_list_of_layers_stays_readable(train, command):
    train("short")
    train("long", {"layers": [{"linear": {"output_size": 8}}, "relu"] * 6 + ["linear"], "training.epochs": 1})
    assert (
        "layers\n  short  [{linear: {output_size: 8}}, relu, {linear: {output_size: 3}}]\n"
        "  long   [6 x ({linear: {output_size: 8}}, relu), {linear: {output_size: 3}}]\n"
    ) in command("compare", "short", "long").stdout


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"seed": 1}, "they held out different rows"),
        ({"data.target": "price", "data.ignore": ["kind"]}, "they predict different things"),
        ({"data.path": "other.csv"}, "they read different files"),
    ],
)
def test_scores_on_other_rows_are_shown_with_a_warning_and_not_ranked(train, overrides, reason):
    write_table("other.csv", table_columns(seed=1))
    train("a"), train("b", {"training.epochs": 1}), train("odd", overrides | {"training.epochs": 20})
    with pytest.warns(
        trainer.TrainerWarning, match=f"test scores of odd cannot be compared .* of a: {reason}"
    ):
        found = trainer.compare(["odd", "a", "b"])
    assert len(found["warnings"]) == 1 and found["scores"]["test"]["loss"]["best"] == [1]


def test_a_changed_file_is_noticed_but_a_copy_or_other_inputs_are_no_obstacle(train, command):
    train("a")
    train("copy", {"data.path": shutil.copy("table.csv", "copy.csv")})
    train("fewer", {"data.ignore": ["price", "y"]})
    assert trainer.compare(["a", "copy", "fewer"])["warnings"] == []
    write_table("table.csv", table_columns(seed=1))
    train("later")
    result = command("compare", "a", "later")
    assert "the data changed between them" in result.stderr and "*" not in result.stdout


def test_unlike_losses_are_not_ranked(train, command):
    train("a"), train("b", {"loss.cross_entropy.label_smoothing": 0.3, "optimizer.learning_rate": 1e-5})
    result = command("compare", "a", "b", "--json")
    scores = json.loads(result.stdout)["scores"]["test"]
    assert (scores["loss"]["best"], scores["accuracy"]["best"]) == ([], [0])
    assert "different losses" in result.stderr


def test_a_median_as_baseline_is_not_taken_for_changed_data(train):
    train("mean", {"data.target": "price", "data.ignore": ["kind"]})
    train("median", {"data.target": "price", "loss": "quantile", "data.ignore": ["y"]})
    found = trainer.compare(["mean", "median"], observer=trainer.Observer())
    assert found["warnings"] == [] and len(found["scores"]["test"]["rmse"]["best"]) == 1


def test_an_unfinished_run_shows_its_options_and_other_folders_are_refused(train, command):
    train("a"), train("b", {"training.epochs": 1})
    for name in ("metrics.json", "last.checkpoint"):
        Path("b", name).unlink()
    result = command("compare", "a", "b")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["finished", "yes", "no"] in lines and ["training.epochs", "6", "1"] in lines
    assert "b has not finished" in result.stderr
    assert "is not a run folder" in command("compare", "a", "table.csv", status=2).stderr
    Path("a/metrics.json").write_text("[1")
    assert "is damaged" in command("compare", "a", status=2).stderr


def test_a_run_of_format_1_has_no_list_of_held_out_rows(workspace):
    make = next(each for each in RUNS[1] if each.__name__ == "table")
    config, _ = make()
    Path("old").mkdir()
    shutil.copy(ROOT / "tests/model/format-1-runs/table.checkpoint", "old/last.checkpoint")
    trainer.train(config, out="old", resume=True, backend="reference")
    Path("old/held_out.csv").unlink()
    trainer.train(config, out="new", backend="reference", overrides={"seed": 99})
    with pytest.warns(trainer.TrainerWarning, match="does not list the rows"):
        assert trainer.compare(["old", "new"])["options"]["split.group_duplicates"] == [False, True]


def test_folds_compare_with_one_network_on_the_test_rows_alone(train):
    train("one"), train("two", {"split.folds": 2, "optimizer.learning_rate": 1e-5})
    with pytest.warns(trainer.TrainerWarning, match="The validation scores of two cannot"):
        scores = trainer.compare(["one", "two"])["scores"]
    assert (scores["validation"]["loss"]["best"], scores["test"]["loss"]["best"]) == ([], [0])
