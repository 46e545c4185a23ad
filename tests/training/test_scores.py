"""What a run says of its scores: the class, the interval and the rows that they are about."""

import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest

import trainer
from tests.samples import ROOT, arrays_config, read_history, table_config, write_config, write_table
from trainer.config import make_spec
from trainer.data import Target
from trainer.tasks.positive import positive_class


def fraud_config(**sections):
    """One row in twenty is fraud, and nothing tells which."""
    labels = np.where(np.arange(400) % 20, "legit", "fraud")
    path = write_table("t.csv", {"amount": np.random.default_rng(0).random(400).round(4), "y": labels})
    return {
        "data": {"table": {"path": str(path), "target": "y"}},
        "layers": ["linear"],
        "optimizer": {"adam": 0.3},
        "training": {"epochs": 3},
        **sections,
    }


def test_a_model_that_finds_no_fraud_says_so_everywhere(command, workspace):
    shown = command("train", write_config("c.yaml", fraud_config()), "--out", "run").stdout
    test = json.loads((workspace / "run/metrics.json").read_text())["test"]
    assert (test["positive"], test["recall"], test["accuracy"]) == ("fraud", 0, 0.95)
    assert test["accuracy_interval"] == pytest.approx([0.8350, 0.9862], abs=1e-4)
    assert test["baseline"]["average_precision"] == pytest.approx(0.05)
    for text in (shown, (workspace / "run/report.html").read_text()):
        assert all(part in text for part in ("recall of 'fraud'", "95% interval", "0.8350 to 0.9862"))
    later = json.loads(command("evaluate", "run/best.model", "t.csv", "--json").stdout)
    assert (later["positive"], later["recall"]) == ("fraud", 0)


def test_positive_names_another_class(workspace):
    test = trainer.train(fraud_config(positive="legit", layers=["linear", "sigmoid"])).metrics["test"]
    assert (test["positive"], test["recall"], test["precision"]) == ("legit", 1, 0.95)


def test_positive_must_be_one_of_two_classes(workspace):
    with pytest.raises(trainer.ConfigError, match="'theft' is not one of the classes, 'fraud', 'legit'"):
        trainer.validate(fraud_config(positive="theft"))
    with pytest.raises(trainer.ConfigError, match="'theft' is not one"):
        trainer.init("t.csv", target="y", overrides={"positive": "theft"})
    with pytest.raises(trainer.ConfigError, match="this one has 3"):
        trainer.validate(table_config(workspace, positive="on"))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("No", "Yes"), "Yes"),
        (("0.0", "1.0"), "1.0"),
        (("-1", "1"), "1"),
        (("FALSE", "TRUE"), "TRUE"),
        (("N", "Y"), "Y"),
        (("negative", "positive"), "positive"),
        (("not spam", "spam"), "spam"),
        (("non", "oui"), "oui"),
        (("1", "2"), "1"),
        (("bad", "good"), "bad"),
    ],
)
def test_yes_is_positive_even_where_it_is_common(classes, expected):
    config = make_spec("config.Config", {"data": {"images": {"path": "."}}, "layers": ["linear"]})
    for kind, shares in (("classes", [0.2, 0.8]), ("yes_no", [0.8])):
        assert positive_class(config, Target(kind, ("y",), (), classes=classes), np.array(shares)) == expected


def held_out(run):
    with (run.folder / "held_out.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_listed_test_rows_give_the_runs_scores(workspace):
    run = trainer.train(table_config(workspace, "price"))
    rows, lines = held_out(run), (workspace / "table.csv").read_text().splitlines(keepends=True)
    assert len({row["line"] for row in rows}) == 48
    for split in ("validation", "test"):
        chosen = [lines[int(row["line"]) - 1] for row in rows if row["split"] == split]
        (workspace / "part.csv").write_text("".join([lines[0], *chosen]))
        assert trainer.load(run.model_path).evaluate("part.csv") == run.metrics[split]


def test_held_out_windows_go_by_the_time_that_they_forecast(workspace):
    days = np.datetime64("2024-01-01") + np.arange(24)
    path = write_table("s.csv", {"shop": ["=a"] * 24, "day": days, "y": np.arange(24) / 2})
    data = {"series": {"path": str(path), "target": "y", "time": "day", "group": "shop", "window": 4}}
    config = {"data": data, "split": {"validation": 0}, "layers": ["flatten", "linear"]}
    rows = held_out(trainer.train(config | {"training": {"epochs": 1}}, observer=trainer.Observer()))
    assert rows == [{"split": "test", "series": "'=a", "time": str(day)} for day in days[-2:]]


def test_sixteen_targets_that_the_inputs_do_not_tell_score_about_zero(workspace):
    random = np.random.default_rng(0)
    targets = random.normal(10 * np.arange(16), 1, (1000, 16))
    run = trainer.train(
        arrays_config(workspace, random.normal(size=(1000, 2)), targets, optimizer={"adam": 0.03})
    )
    assert abs(run.metrics["test"]["r2"]) < 0.05
    assert len({int(row["index"]) for row in held_out(run)}) == 200


def test_evaluating_many_classes_never_holds_all_probabilities(workspace):
    rows, classes = 30_000, 1000
    inputs, labels = np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows) % classes
    config = arrays_config(workspace, inputs[:2000], labels[:2000], loss="cross_entropy")
    model = trainer.load(trainer.train(config).model_path)
    model.evaluate(inputs[:2], labels[:2])
    tracemalloc.start()
    scores = model.evaluate(inputs, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["rows"] == rows and scores["baseline"]["accuracy"] == 1 / classes
    assert peak < rows * classes * 4 / 4


def test_evaluate_writes_every_batch_of_rows_in_order(workspace):
    run = trainer.train(table_config(workspace, rows=2500, training={"epochs": 1}))
    scores = trainer.load(run.model_path).evaluate("table.csv", output="rows.csv")
    with open("rows.csv") as file:
        rows = list(csv.DictReader(file))
    assert [int(row["line"]) for row in rows] == list(range(2, 2502))
    assert np.mean([float(row["loss"]) for row in rows]) == pytest.approx(scores["loss"])


def test_a_checkpoint_from_before_copies_were_grouped_keeps_its_split_and_class(workspace):
    """It holds two epochs of copies.yaml. The expected history is that of all four, unbroken."""
    stored = ROOT / "tests/model"
    (workspace / "run").mkdir()
    shutil.copy(stored / "copies.checkpoint", "run/last.checkpoint")
    resumed = trainer.train(stored / "copies.yaml", out="run", resume=True)
    expected = json.loads((stored / "copies-history.json").read_text())
    for record, wanted in zip(read_history("run"), expected, strict=True):
        assert {key: record[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)
    assert resumed.metrics["validation"]["positive"] == "legit"
    assert held_out(trainer.train("run/config.yaml")) == held_out(resumed)

    fresh = trainer.train(stored / "copies.yaml", observer=trainer.Observer())
    assert fresh.metrics["validation"]["positive"] == "fraud"
    assert held_out(fresh) != held_out(resumed)
