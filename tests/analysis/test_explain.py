"""Permutation importance, in the terminal and in the report."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import trainer
from tests.pretrained import tiny_texts
from tests.report.test_report import Page
from tests.samples import arrays_config, table_columns, table_config, write_table
from tests.typed import has_type
from trainer.data import Notes
from trainer.datasets import read_labelled
from trainer.model import importance
from trainer.model.inference import Inference
from trainer.report import importance as report_importance

FORMULA = "=1+<b>x</b>"


class Messages(trainer.Observer):
    def __init__(self):
        self.lines = []

    def note(self, sentence):
        self.lines.append(sentence)


def explained(model, data, **options):
    found = trainer.explain(model, data, observer=(messages := Messages()), **options)
    return found, "\n".join(messages.lines)


def by_name(found):
    return {each["column"]: each for each in found["columns"]}


def shuffled_by_hand(model, columns, name, rows, repeats=5, seed=0):
    """The changes in the scores when the raw cells are shuffled as `explain` shuffles them."""
    random = np.random.default_rng(seed)
    random.choice(rows, rows, replace=False)
    orders = [random.permutation(rows) for _ in range(repeats)]
    return [model.evaluate({**columns, name: np.asarray(columns[name])[order]}) for order in orders]


def mixed_columns(rows=200, seed=0):
    columns = table_columns(rows, seed)
    days = np.random.default_rng(seed + 1).integers(0, 900, rows)
    columns["day"] = (np.datetime64("2020-01-01") + days).astype(str)
    columns["price"] += 5 * days
    columns[FORMULA] = columns.pop("y")
    return columns


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    config = table_config(folder, "price", training={"epochs": 30, "batch_size": 16})
    write_table(folder / "table.csv", mixed_columns())
    return trainer.train(config, out=folder / "run")


@pytest.fixture
def table(run):
    return run.folder.parent / "table.csv"


def test_each_column_changes_the_scores_as_shuffling_its_raw_cells_does(run):
    model, columns = trainer.load(run.model_path), mixed_columns(50, seed=7)
    found, messages = explained(model, columns)
    assert has_type(found, trainer.Explanation)
    assert "All rows are used" in messages and str(run.folder / "held_out.csv") in messages
    assert [each["column"] for each in found["columns"]] == ["x", "day", "shop", FORMULA]
    plain = model.evaluate(columns)
    for name, each in by_name(found).items():
        scores = shuffled_by_hand(model, columns, name, 50)
        rises = [own["loss"] - plain["loss"] for own in scores]
        assert (each["importance"], each["std"]) == pytest.approx((np.mean(rises), np.std(rises, ddof=1)))
        assert each["metrics"]["rmse"]["change"] == pytest.approx(
            np.mean([own["rmse"] for own in scores]) - plain["rmse"]
        )
    assert explained(model, columns)[0] == found != explained(model, columns, seed=1)[0] | {"seed": 0}


def test_of_the_training_table_only_held_out_rows_are_used_however_it_is_given(run, table, workspace):
    found, messages = explained(run.model_path, table)
    assert (found["split"], found["rows"]) == ("test", 40)
    assert found["scores"]["loss"] == pytest.approx(run.metrics["test"]["loss"])
    assert "only its 40 test rows are used" in messages
    assert explained(run.model_path, shutil.copy(table, "copy.csv"))[0] == found
    assert explained(trainer.load(run.model_path), pd.read_csv(table))[0] == found
    validation, _ = explained(run.model_path, table, split="validation")
    assert validation["scores"]["loss"] == pytest.approx(run.metrics["validation"]["loss"])
    everything, messages = explained(run.model_path, table, split="all")
    assert everything["rows"] == 200 and "Warning: The model trained on" in messages


def test_rows_that_cannot_be_shown_to_be_held_out_are_never_called_so(workspace):
    run = trainer.train(table_config(workspace))
    write_table("table.csv", {name: cells[::-1] for name, cells in table_columns().items()})
    found, messages = explained(run.model_path, "table.csv")
    assert found["split"] == "all" and "Warning: The model trained on table.csv. None of its rows" in messages
    with pytest.raises(trainer.InputError, match="--split test needs"):
        trainer.explain(run.model_path, "table.csv", split="test")
    found, messages = explained(shutil.copy(run.model_path, "alone.model"), "table.csv")
    assert found["split"] == "all" and "held_out.csv in its run folder" in messages


def test_the_command_prints_and_writes_names_as_text(run, table, command):
    result = command("explain", run.model_path, table, "-o", "out.csv")
    assert "40 test rows" in result.stdout.splitlines()[0] and "held_out.csv" in result.stderr
    assert result.stdout.splitlines()[4].split()[:2] == ["x", "#" * 20]
    found = json.loads(command("explain", run.model_path, table, "--json", "-o", "out.json").stdout)
    assert found == json.loads(Path("out.json").read_text())
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["column"] for row in rows] == ["x", "day", "shop", f"'{FORMULA}"]
    assert [float(row["importance"]) for row in rows] == [each["importance"] for each in found["columns"]]
    assert list(rows[0]) == ["column", "importance", "std", "rmse_change", "rmse_std"]
    assert json.loads(command("explain", run.model_path, table, "--json", "--rows", 9).stdout)["rows"] == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--repeats", 1], "from 2"), (["--rows", 1], "at least 2"), (["-o", "x.npy"], "written as .csv")],
)
def test_bad_options_are_refused(run, table, command, arguments, message):
    assert message in command("explain", run.model_path, table, *arguments, status=2).stderr
    assert "is an input" in command("explain", run.model_path, table, "-o", table, status=2).stderr


def test_the_report_charts_the_test_rows(run, table):
    page, (found, _) = Page(run), explained(run.model_path, table)
    rows = page.rows["Column importance"][1:]
    assert [row[0] for row in rows] == ["x", "day", "shop", FORMULA]
    assert [float(row[1]) for row in rows] == pytest.approx(
        [each["importance"] for each in found["columns"]], abs=1e-4
    )
    assert "on the 40 test examples" in page.source and "<b>x" not in page.source


def test_the_report_samples_rows_and_then_gives_up_as_columns_grow(run, monkeypatch):
    model = trainer.load(run.model_path)
    examples = read_labelled(model.definition.preprocessing, mixed_columns(3000), None, Notes())

    def hint(work):
        monkeypatch.setattr(report_importance, "_LEAST_WORK", work)
        return report_importance.importance_card(model, "test", examples, 1, 0)[1].text

    assert "on the 3,000 test examples" in hint(1e10)
    assert "on a sample of " in hint(1.2e9)
    assert hint(1e8).startswith("Left out: shuffling each of 4 columns")


def test_a_short_run_on_many_columns_does_not_pay_for_them(workspace, monkeypatch):
    values = np.random.default_rng(0).normal(size=(301, 40)).round(2)
    write_table("wide.csv", {f"c{index}": cells for index, cells in enumerate(values)})
    monkeypatch.setattr(importance.Shuffler, "measure", None)
    config = {"data": {"table": {"path": "wide.csv", "target": "c0"}}, "layers": ["linear"]}
    assert "each of 300 columns" in Page(trainer.train(config, backend="reference")).source


def test_each_head_has_its_own_changes(workspace):
    config = table_config(workspace, heads={"kind": {}, "price": {}}, layers=[{"linear": 16}, "relu"])
    config["data"]["table"] |= {"target": ["kind", "price"], "ignore": []}
    found, _ = explained(trainer.train(config).model_path, "table.csv")
    shop, y = (by_name(found)[name]["metrics"] for name in ("shop", "y"))
    assert found["split"] == "test"
    assert list(shop) == ["kind.loss", "kind.accuracy", "price.loss", "price.rmse"]
    assert shop["price.rmse"]["change"] > 3 * abs(y["price.rmse"]["change"])
    assert y["kind.loss"]["change"] > 3 * abs(shop["kind.loss"]["change"])


def test_a_blend_of_folds_has_held_out_only_its_test_rows(workspace):
    config = table_config(workspace, backend="reference", training={"epochs": 1})
    run = trainer.train(config, overrides={"split.folds": 2})
    assert explained(run.model_path, "table.csv")[0]["rows"] == 24
    run = trainer.train(config, overrides={"split.folds": 2, "split.test": 0})
    assert "Warning: The model trained on" in explained(run.model_path, "table.csv")[1]
    assert "Left out: with folds, only test rows" in Page(run).source


def test_a_series_shuffles_whole_windows(workspace):
    push, noise = np.random.default_rng(0).normal(size=(2, 400))
    level = np.concatenate([[0], np.cumsum(push)[:-1]])
    write_table("s.csv", {"t": np.arange(400), "level": level, "push": push, "noise": noise})
    series = {"path": "s.csv", "target": "level", "time": "t", "window": 3}
    config = {"data": {"series": series}, "layers": ["flatten", "linear"], "optimizer": {"adam": 0.03}}
    run = trainer.train(config)
    found, _ = explained(run.model_path, "s.csv")
    assert found["split"] == "test" and found["scores"]["loss"] == pytest.approx(run.metrics["test"]["loss"])
    rises = {name: each["importance"] for name, each in by_name(found).items()}
    assert rises["level"] > rises["push"] > 1 > 0.01 > abs(rises["noise"])
    assert [row[0] for row in Page(run).rows["Column importance"][1:]] == list(rises)


def test_an_image_column_moves_whole(workspace):
    shades = np.arange(40) % 2
    for index, shade in enumerate(shades):
        Image.new("L", (4, 4), int(200 * shade + index)).save(f"{index}.png")
    columns = {"photo": [f"{index}.png" for index in range(40)], "n": np.arange(40) % 3, "shade": shades}
    table = {"path": str(write_table("t.csv", columns)), "target": "shade", "types": {"photo": "image"}}
    layers = [{"flatten": {"inputs": "photo", "name": "a"}}, {"concat": {"inputs": ["input", "a"]}}, "linear"]
    run = trainer.train({"data": {"table": table}, "layers": layers, "backend": "reference"})
    model = trainer.load(run.model_path, backend="reference")
    found, _ = explained(model, columns, split="all", repeats=2)
    losses = [own["loss"] for own in shuffled_by_hand(model, columns, "photo", 40, 2)]
    rise = np.mean(losses) - found["scores"]["loss"]
    assert by_name(found)["photo"]["importance"] == pytest.approx(rise, abs=1e-6) != 0


def test_arrays_are_refused_with_the_reason(workspace):
    run = trainer.train(
        arrays_config(workspace, np.eye(20, dtype="f4"), np.arange(20) % 2), backend="reference"
    )
    assert "Column importance" not in Page(run).rows
    with pytest.raises(trainer.InputError, match="takes arrays, with no columns"):
        trainer.explain(run.model_path, "inputs.npy")


@pytest.mark.parametrize("frozen", [False, True])
def test_a_pretrained_body_runs_once_and_gives_what_running_it_again_would(workspace, monkeypatch, frozen):
    monkeypatch.setattr("trainer.training.caching._LEAST_EPOCH_WORK", 0)
    sizes = np.arange(24) % 5
    reviews = tiny_texts.write_reviews(size=sizes)
    tiny_texts.minilm("tiny")
    config = tiny_texts.review_config(inputs="review", frozen=frozen)
    config["layers"].insert(1, {"concat": {"inputs": ["input", "body"]}})
    runs, original = [], Inference.layer_outputs
    monkeypatch.setattr(Inference, "layer_outputs", lambda *given: runs.append(1) or original(*given))
    run = trainer.train(config)
    assert len(runs) == (not frozen)
    model = trainer.load(run.model_path, backend="reference")
    shown = {name: float(rise) for name, rise in Page(run).rows["Column importance"][1:]}
    held_out = by_name(explained(model, "reviews.csv")[0])
    assert shown == pytest.approx({name: each["importance"] for name, each in held_out.items()}, abs=1e-4)

    columns = {"review": reviews, "size": sizes, "label": ["good", "bad"] * 12}
    found, _ = explained(model, columns, split="all", repeats=2)
    for name, each in by_name(found).items():
        losses = [own["loss"] for own in shuffled_by_hand(model, columns, name, 24, 2)]
        assert each["importance"] == pytest.approx(np.mean(losses) - found["scores"]["loss"], abs=1e-6)
