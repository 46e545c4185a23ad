"""Searching a config's options."""

import csv
import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.samples import table_columns, write_table
from trainer.config.loader import load_config
from trainer.datasets import tables
from trainer.errors import Interrupted
from trainer.parallel import Ranks
from trainer.tuning import search, trials
from trainer.tuning.defaults import default_dimensions

pytest.importorskip("optuna")

CONFIG = """\
# Mine.
backend: reference
data:
  table: {path: table.csv, target: kind, ignore: [price]}  # next to this file
split: {validation: 0.2, test: 0.2}
layers:
  - linear: {output_size: 4}
  - relu
  - linear
optimizer:
  adam: {learning_rate: 1e-4}  # too low
training: {epochs: 2, batch_size: 64}
"""
RATES = {"optimizer.learning_rate": {"min": 0.01, "max": 0.3, "log": True}}
MEMBERS = "members: {a: {optimizer: sgd}, b: {layers: [trees: 4], optimizer: boosting}}\n"


@pytest.fixture
def config(workspace):
    write_table("table.csv", table_columns())
    Path("c.yaml").write_text(CONFIG)
    return Path("c.yaml")


def tuned(config, **options):
    defaults = {
        "output": "out.yaml",
        "search": RATES,
        "trials": 3,
        "folds": 0,
        "observer": trainer.Observer(),
    }
    return trainer.tune(config, **defaults | options)


def results(tuning):
    return [(each["values"], each["score"]) for each in tuning.trials]


def test_the_written_config_scores_what_was_found_and_keeps_its_comments(config, command, monkeypatch):
    config.write_text(CONFIG + "tune:\n  optimizer.learning_rate: [0.1, 1e-5]\n")
    reads, read = [], tables.read_table
    monkeypatch.setattr(tables, "read_table", lambda *given: reads.append(1) or read(*given))
    Path("better").mkdir()
    result = command("tune", config, "-o", "better/c.yaml", "--folds", 2)
    assert len(reads) == 1 and "Every combination has been tried" in result.stderr
    assert sorted(map(str, Path().rglob("*"))) == [
        *("better", "better/c.trials.json", "better/c.yaml", "c.yaml", "table.csv")
    ]
    heading, _, body = Path("better/c.yaml").read_text().partition("\n\n")
    assert body == config.read_text().replace("1e-4", "0.1").replace("table.csv", "../table.csv")
    assert "optimizer.adam.learning_rate: 0.0001 -> 0.1" in heading
    assert heading.replace("# ", "") + "\n" == result.stdout
    scores = [each["score"] for each in json.loads(Path("better/c.trials.json").read_text())["trials"]]
    for path, score in ((config, scores[0]), ("better/c.yaml", min(scores))):
        assert trainer.train(path, overrides={"split.folds": 2}).metrics["validation"]["loss"] == score


def test_a_config_that_nothing_beats_is_kept(config):
    tuning = tuned(config, search={"optimizer.learning_rate": [1e-6, 1e-7]})
    assert (tuning.best, tuning.changes, len(tuning.trials)) == (0, {}, 3)
    assert load_config("out.yaml") == load_config(config)


def test_a_metric_of_which_more_is_better(config):
    tuning = tuned(config, metric="accuracy")
    scores = [score for _, score in results(tuning)]
    assert scores[tuning.best] == max(scores) > scores[0]
    with pytest.raises(trainer.InputError, match=r"no 'acuracy'. Did you mean 'accuracy'"):
        tuned(config, metric="acuracy", overwrite=True)


@pytest.mark.parametrize(("folds", "target"), [(0, "kind"), (2, "price")])
def test_the_test_rows_have_no_say(config, folds, target):
    if target == "price":
        config.write_text(CONFIG.replace("kind, ignore: [price]", "price, ignore: [kind]"))
    before = results(tuned(config, folds=folds, trials=2))
    with (trainer.train(config).folder / "held_out.csv").open() as file:
        rows = [int(row["line"]) - 2 for row in csv.DictReader(file) if row["split"] == "test"]
    columns = table_columns()
    columns["x"][rows], columns["y"][rows] = np.arange(len(rows)) * 100, -5
    columns["price"][rows] *= -100
    write_table("table.csv", columns)
    assert len(rows) == 24 and results(tuned(config, folds=folds, trials=2, overwrite=True)) == before


def test_a_test_file_is_never_opened_and_takes_no_rows(config):
    tuning = tuned(config, overrides={"data.test_path": "absent.csv"}, trials=1)
    assert "path: absent.csv" in Path("out.yaml").read_text()
    write_table("absent.csv", table_columns(seed=1))
    assert trainer.train("out.yaml").metrics["validation"]["loss"] == tuning.trials[0]["score"]


def test_a_trial_that_fails_costs_only_itself(config, monkeypatch):
    def start(plan, *rest, **options):
        if plan.config.training.batch_size == 7:
            raise MemoryError
        return original(plan, *rest, **options)

    original = trials.new_start
    monkeypatch.setattr(trials, "new_start", start)
    for path, choices, failure in (
        ("optimizer", ["sgd: 1e30", "sgd: 0.5"], "Training diverged in epoch 1"),
        ("layers.1", ["max_pool", "tanh"], "max_pool needs"),
        ("training.batch_size", [7, 8], "It ran out of memory."),
    ):
        first, *others = tuned(config, search={path: choices}, overwrite=True).trials
        bad, good = sorted(others, key=lambda each: each["score"] is not None)
        assert bad["failure"].startswith(failure) and first["score"] and good["score"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("optimizer.learning_rat=[1, 2]", "Did you mean 'learning_rate'?"),
        ("epochs=[1, 2]", "You may mean training.epochs"),
        ("optimizer.beta1={min: 0.5, max: 1}", "beta1 must be below 1"),
        ("training.epochs={min: 1.5, max: 3}", "must be a whole number"),
        ("optimizer.weight_decay={min: 0, max: 1, log: true}", "must start above 0"),
        ("optimizer.beta1={min: 0.9, max: 0.5}", "min must be below max"),
        ("optimizer.beta1={min: 0.9}", "Give a list of choices, or a range"),
        ("optimizer.adam={min: 0.1, max: 1}", "as in optimizer.adam.learning_rate"),
        ("optimizer.sgd.momentum=[0, 0.9]", "optimizer is adam, not sgd"),
        ("layers.7.output_size=[1, 2]", "Its 3 entries count from 0"),
        ("layers.*.probability=[0, 0.1]", "Nothing in layers sets probability"),
        ("members.a.training.epochs=[1, 2]", "has no member 'a'"),
        ("seed=[1, 2]", "which rows are held out"),
        ("data.ignore=[x, y]", "only features and augment"),
        ("loss.cross_entropy.label_smoothing=[0, 0.1]", "what the loss measures"),
    ],
)
def test_a_bad_search_is_refused_before_the_data_is_read(config, command, option, message):
    Path("table.csv").unlink()
    assert message in command("tune", config, "-o", "out.yaml", "--search", option, status=2).stderr
    assert list(Path().iterdir()) == [config]


def test_a_fault_in_the_section_has_its_line(config):
    config.write_text(CONFIG + "tune:\n  training.epochs: [0, 1]\n")
    with pytest.raises(
        trainer.ConfigError, match=r"c.yaml:14:3: Cannot search training.epochs: .* at least 1"
    ):
        tuned(config, search=None)


class Stopper(trainer.Observer):
    """Acts in the middle of one trial."""

    def __init__(self, trial, act):
        self.trial, self.act = trial, act

    def progress(self, what, done, total):
        if what.startswith(f"trial {self.trial}, epoch"):
            self.act()


def test_a_search_resumes_as_if_unbroken_and_refuses_changes(config):
    with pytest.raises(Interrupted, match="continue with --resume"):
        tuned(config, trials=9, observer=Stopper(3, lambda: signal.raise_signal(signal.SIGTERM)))
    assert sorted(map(str, Path().iterdir())) == ["c.yaml", "out.trials.json", "table.csv"]
    with pytest.raises(trainer.InputError, match="Pass --resume"):
        tuned(config)
    with pytest.raises(trainer.InputError, match=r"training.epochs was 2, and is now 3"):
        tuned(config, resume=True, overrides={"training.epochs": 3})
    write_table("table.csv", table_columns(seed=1))
    with pytest.raises(trainer.InputError, match="The data has changed"):
        tuned(config, resume=True)
    write_table("table.csv", table_columns())
    assert len(tuned(config, resume=True).trials) == 3
    assert results(tuned(config, resume=True, trials=9)) == results(tuned(config, trials=9, output="b.yaml"))
    Path("out.yaml").write_text("edited")
    with pytest.raises(trainer.InputError, match="edited since"):
        tuned(config, resume=True)


def test_a_trial_that_kills_the_process_twice_is_given_up(config):
    record, kept = Path("out.trials.json"), []

    def kill():
        kept.append(record.read_bytes())
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            tuned(config, resume=True, observer=Stopper(2, kill))
        record.write_bytes(kept[-1])
    first, second, third = tuned(config, resume=True).trials
    assert "killed during it twice" in second["failure"] and first["score"] and third["score"]


def test_the_budget_ends_a_trial_midway(config, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    def wait():
        clock.now += 10

    monkeypatch.setattr(search, "time", clock := Clock())
    with pytest.raises(trainer.TrainingError, match="Not even the config as given"):
        tuned(config, budget=5, observer=Stopper(1, wait))
    tuning = tuned(config, budget=15, search={"training.epochs": [10**6]}, observer=Stopper(2, wait))
    assert len(tuning.trials) == 1 and load_config("out.yaml") == load_config(config)


def test_the_default_space_has_each_members_options(config):
    config.write_text(CONFIG + MEMBERS)
    assert [each.name for each in default_dimensions(load_config(config))] == [
        *("members.a.optimizer.learning_rate", "members.a.optimizer.weight_decay"),
        *("layers.0.linear.output_size", "members.a.training.epochs"),
        *(f"members.b.optimizer.{name}" for name in ("learning_rate", "l2", "inputs")),
        "members.b.layers.0.trees.depth",
    ]
    tuning = tuned(config, search=None, trials=2)
    assert [each["failure"] for each in tuning.trials] == [None, None]
    with pytest.raises(trainer.ConfigError, match=r"write members.\*.optimizer.learning_rate"):
        tuned(config)
    tuning = tuned(config, search={"members.*.optimizer.learning_rate": [0.9]}, overwrite=True)
    assert list(tuning.changes) == [
        f"members.{each}.learning_rate" for each in ("a.optimizer.sgd", "b.optimizer.boosting")
    ]


def test_layers_of_one_size_change_together_even_within_blocks(config):
    block = {"residual": {"layers": [{"linear": {"output_size": 4}}, {"dropout": 0.1}]}}
    given = load_config(config, {"layers.1": block})
    *_, width, dropout, _ = default_dimensions(given)
    assert [route[1:] for route in width.routes] == [
        (0, "linear", "output_size"),
        (1, "residual", "layers", 0, "linear", "output_size"),
    ]
    assert (width.choices, dropout.name) == (
        ("2", "4", "8"),
        "layers.1.residual.layers.1.dropout.probability",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it_keeps_its_comments(config, encoding):
    config.write_text(CONFIG.replace("Mine", "Größe 🙂"), encoding, newline="\r\n")
    tuned(config, search={"data.features.numbers": ["quantile"], **RATES}, trials=2)
    text = Path("out.yaml").read_text("utf-8")
    assert "# Größe 🙂" in text and "features: {numbers: quantile}}  # next to this file" in text


def test_a_series_falls_back_on_its_validation_rows(workspace):
    write_table("s.csv", {"v": np.sin(np.arange(99) / 3)})
    series = {"series": {"path": "s.csv", "target": "v", "window": 3}}
    config = {
        "backend": "reference",
        "data": series,
        "layers": ["flatten", "linear"],
        "training": {"epochs": 2},
    }
    with pytest.warns(trainer.TrainerNote, match="scored on the validation rows.* A series"):
        tuning = tuned(config, folds=None, observer=None)
    assert trainer.train("out.yaml").metrics["validation"]["loss"] == tuning.trials[tuning.best]["score"]


def test_what_it_cannot_do_is_refused_with_the_reason(config, command, monkeypatch):
    for name in ("c.yaml", "table.csv"):
        assert "is an input" in command("tune", config, "-o", name, "--overwrite", status=2).stderr
    assert "no plain file" in command("tune", config, "-o", ".", status=2).stderr
    Path("old.yaml").write_text("mine")
    assert "Pass --overwrite" in command("tune", config, "-o", "old.yaml", status=2).stderr
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install '.[tune]'" in command("tune", config, "-o", "out.yaml", status=2).stderr
    monkeypatch.setattr(Ranks, "count", 2)
    assert "without mpiexec" in command("tune", config, "-o", "out.yaml", status=2).stderr
