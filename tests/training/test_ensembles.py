import csv
import signal

import numpy as np
import pytest

import trainer
from tests.backends.gpu.devices_under_test import RUNTIMES
from tests.backends_under_test import open_for_test
from tests.samples import (
    arrays_config,
    outcome,
    table_columns,
    table_config,
    weight_bytes,
    write_config,
    write_table,
)
from trainer.backends.native import NativeBackend
from trainer.config.loader import load_config
from trainer.datasets import tables
from trainer.model import Model
from trainer.parallel import Ranks

# A bias before batch_norm has only rounding errors for a gradient, which Adam scales up to whole steps.
LAYERS = [{"linear": {"output_size": 8, "bias": False}}, "batch_norm", "relu", {"dropout": 0.1}, "linear"]
MEMBERS = {
    "smooth": {"layers": LAYERS, "training": {"average_epochs": 1.5}},
    "sharp": {"features": {"numbers": "piecewise_linear", "categories": "embedding"}, "layers": ["linear"]},
}


def ensemble(folder, target="kind", **sections):
    sections = {"split": {"folds": 3, "test": 0.2}, "members": MEMBERS, **sections}
    config = table_config(folder, target, **sections)
    config["data"]["table"]["features"] = {"bins": 4, "max_categories": 1, "embedding_size": 2}
    return config


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    config, records = ensemble(folder), []
    return config, trainer.train(config, out=folder / "run", threads=1, on_epoch=records.append), records


def on_its_own(model, recipe, fold):
    """One network of a blend, as an ordinary model."""
    prefix, definition = f"{recipe.name}/{fold}/", recipe.definition
    alone = Model(definition, definition.network(), open_for_test("reference"))
    alone.set_weights({k.removeprefix(prefix): v for k, v in model.weights.items() if k.startswith(prefix)})
    return alone


def blend_of(model, folds, columns):
    """The probabilities, worked out from each network's own."""
    logits = 0
    for recipe in model.definition.recipes:
        outputs = [on_its_own(model, recipe, fold).predict(columns).output for fold in folds]
        logits += recipe.weights[0] * np.mean(outputs, axis=0) / model.definition.calibrations[0].temperature
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


@pytest.mark.filterwarnings("ignore::trainer.TrainerNote")
class TestATrainedEnsemble:
    def test_the_model_is_the_weighted_mean_of_its_networks(self, trained):
        model, columns = trainer.load(trained[1].model_path), table_columns(20, seed=1)
        assert [
            len(each.definition.preprocessing.columns[2].categories) for each in model.definition.recipes
        ] == [1, 2]
        expected = blend_of(model, (1, 2, 3), columns)
        np.testing.assert_allclose(model.predict(columns).probabilities, expected, atol=1e-5)
        one = model.predict({name: values[:1] for name, values in columns.items()})
        np.testing.assert_allclose(one.probabilities, expected[:1], atol=1e-5)

    def test_each_fold_is_scored_by_the_networks_that_held_it_out(self, trained):
        _, run, _ = trained
        model, validation = trainer.load(run.model_path, backend="reference"), run.metrics["validation"]
        with (run.folder / "held_out.csv").open() as file:
            lines = list(csv.DictReader(file))
        losses = []
        for fold in (1, 2, 3):
            rows = [int(line["line"]) - 2 for line in lines if line["split"] == f"fold {fold}"]
            columns = {name: values[rows] for name, values in table_columns().items()}
            truth = [model.classes.index(kind) for kind in columns["kind"]]
            losses.append(-np.log(blend_of(model, [fold], columns)[range(len(rows)), truth]).mean())
        assert [fold["loss"] for fold in validation["folds"]] == pytest.approx(losses, abs=1e-5)
        assert validation["spread"]["loss"] == pytest.approx(np.std(losses, ddof=1), abs=1e-5)
        assert (validation["rows"], validation["loss"]) == pytest.approx((96, np.mean(losses)), abs=1e-5)
        assert validation["accuracy"] > 0.85

    def test_the_history_has_every_network_and_each_keeps_its_own_best_epoch(self, trained):
        _, run, records = trained
        assert records == run.history
        assert sum(own["weight"] for own in run.members.values()) == pytest.approx(1)
        for number, own in enumerate(run.members.values(), start=1):
            curves = [
                [r for r in records if (r["recipe"], r["fold"]) == (number, fold)] for fold in (1, 2, 3)
            ]
            assert own["best_epochs"] == [min(c, key=lambda r: r["validation_loss"])["epoch"] for c in curves]
        assert records[-1]["accuracy"] > 0.5

    def test_a_run_stopped_again_and_again_on_more_threads_ends_the_same(self, trained, workspace):
        class Stopper(trainer.Observer):
            pauses = 0

            @property
            def stop_signal(self):
                self.pauses += 1
                return signal.SIGTERM * (self.pauses == 12)

        config, run, _ = trained
        short = {"training.epochs": 4, "training.checkpoint_seconds": 1e-9}
        for threads in (1, 3):
            with pytest.raises(trainer.Interrupted):
                trainer.train(
                    config, out="run", overrides=short, resume=True, threads=threads, observer=Stopper()
                )
            assert len(trainer.load("run/last.checkpoint", backend="reference").definition.recipes) == 2
        trainer.train(config, out="run", resume=True, threads=2)
        assert outcome("run") == outcome(run.folder)
        again = trainer.train(config, out="run", resume=True)
        assert (again.metrics, again.best_epoch, len(again.history)) == (run.metrics, run.best_epoch, 36)
        with pytest.raises(trainer.InputError, match="already past"):
            trainer.train(config, out="run", resume=True, overrides={"members.sharp.training.epochs": 2})

    @pytest.mark.parametrize("name", ["reference", *RUNTIMES])
    @pytest.mark.thorough
    def test_every_backend_agrees(self, trained, workspace, monkeypatch, name):
        monkeypatch.setattr(Ranks, "open_backend", lambda *_: open_for_test(name))
        config, run, _ = trained
        metrics = trainer.train(config).metrics
        for split in ("validation", "test"):
            assert metrics[split]["loss"] == pytest.approx(run.metrics[split]["loss"], abs=1e-5)

    def test_the_commands_work_or_say_why_not(self, trained, command):
        config, run, _ = trained
        data, path = config["data"]["table"]["path"], write_config("c.yaml", config)
        assert "Member 'sharp', 3 folds, weight " in command("inspect", run.model_path).output
        assert "standard or piecewise_linear" in command("validate", path).output
        assert "Member 'smooth':" in command("validate", path, "--no-data").output
        assert "# Member 'sharp'" in trainer.ir(config)
        assert "sharp/3/" in trainer.ir(config, predict=True)
        assert "±" in command("train", path, "--out", run.folder, "--resume").stdout
        assert "Loss of sharp" in (run.folder / "report.html").read_text()
        for arguments in (
            ("predict", run.model_path, data, "--layer", "linear_1"),
            ("export", run.model_path, "-o", "m.safetensors"),
            ("train", path, "--set", f"training.start_from={run.model_path}"),
        ):
            assert "blend of several networks" in command(*arguments, status=2).output
        pytest.importorskip("onnxruntime")
        assert trainer.export(trainer.load(run.model_path), "m.onnx").difference < 1e-5


def quietly(config, **options):
    return trainer.train(config, backend="reference", observer=trainer.Observer(), **options)


def test_the_file_is_read_once_and_a_recipe_compiled_once(workspace, monkeypatch):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or original(*given))

    for owner, name in ((tables, "read_table"), (tables, "parse_input"), (NativeBackend, "plan")):
        count(owner, name)
    trainer.train(ensemble(workspace, split={"folds": 5, "test": 0}), threads=4, observer=trainer.Observer())
    # A shuffle, a step and a scoring for each recipe, and the blend's scoring.
    assert [calls.count(name) for name in ("read_table", "parse_input", "plan")] == [1, 3, 7]


def test_recipes_blend_in_the_targets_units_and_the_useless_and_the_diverged_are_left_out(workspace):
    members = {
        "plain": {},
        "logged": {"features": {"columns": {"price": "log"}}},
        "gamma": {"loss": "gamma"},
        "idle": {"optimizer": {"sgd": 1e-9}},
        "wild": {"optimizer": {"sgd": 1e30}},
    }
    config = ensemble(workspace, "price", members=members, split={"validation": 0.3}, layers=["linear"])
    config["training"]["epochs"] = 30
    with pytest.warns(trainer.TrainerWarning, match="'wild' diverged in epoch 1: .* left out"):
        run = trainer.train(config, backend="reference")
    assert (run.members["wild"], run.members["idle"]["weight"]) == (None, 0)
    assert max(run.members[name]["rmse"] for name in ("plain", "logged", "gamma")) < 400
    model, columns = trainer.load(run.model_path, backend="reference"), table_columns(9, seed=1)
    recipes = model.definition.recipes
    assert 1 < len(recipes) < 4
    expected = sum(
        each.weights[0] * on_its_own(model, each, 1).predict(columns).predicted for each in recipes
    )
    np.testing.assert_allclose(model.predict(columns).predicted, expected, rtol=1e-5)
    with pytest.raises(trainer.InputError, match=r"\n  members was \{"):
        quietly(config | {"members": None}, out=run.folder, resume=True)
    with pytest.raises(trainer.TrainingError, match="'wild' diverged"):
        quietly(config | {"members": {"wild": members["wild"]}})


@pytest.mark.parametrize(("loss", "metric"), [("tweedie", "deviance"), ("quantile", "pinball")])
def test_a_loss_that_all_recipes_share_is_the_blends(workspace, loss, metric):
    run = quietly(ensemble(workspace, "price", members=None, loss=loss), overrides={"training.epochs": 15})
    assert run.metrics["test"][metric] < run.metrics["test"]["baseline"][metric] / 3


@pytest.mark.parametrize("layers", [["linear"], ["linear", "sigmoid"]])
def test_probabilities_are_right_under_class_weights(workspace, layers):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 1)).astype(np.float32)
    chances = 1 / (1 + np.exp(3 - 1.5 * x[:, 0]))
    loss = "binary_cross_entropy" if "sigmoid" in layers else "cross_entropy"
    config = arrays_config(workspace, x, (random.random(3000) < chances).astype(np.int32), layers=layers)
    config |= {
        "split": {"folds": 3},
        "loss": {loss: {"class_weights": "balanced"}},
        "optimizer": {"adam": 0.2},
    }
    run = quietly(config | {"training": {"epochs": 6, "batch_size": 256}})
    found = trainer.load(run.model_path, backend="reference").predict(x).probabilities[:, -1]
    assert np.abs(found - chances).mean() < 0.015


def test_trees_share_a_step_among_folds_and_blend_with_a_network(workspace):
    trees = {"layers": [{"trees": {"count": 12, "depth": 2}}], "optimizer": {"boosting": 0.5}}
    config = ensemble(workspace, members={"trees": trees, "flat": {"layers": ["linear"]}}, rows=122)
    run = quietly(config, out="run")
    assert run.members["trees"]["accuracy"] > 0.85
    model, columns = trainer.load(run.model_path, backend="reference"), table_columns(9, seed=1)
    expected = blend_of(model, (1, 2, 3), columns)
    np.testing.assert_allclose(model.predict(columns).probabilities, expected, atol=1e-5)
    with pytest.raises(trainer.InputError, match=r"members\.trees\.training\.epochs was 6"):
        quietly(config, out="run", resume=True, overrides={"training.epochs": 7})


@pytest.mark.parametrize("key", ["time", "group"])
def test_folds_of_unequal_sizes_train_and_resume(workspace, key):
    trees = {"layers": [{"trees": {"count": 6, "depth": 2}}], "optimizer": {"boosting": 0.7}}
    members = {"trees": trees, "flat": {"layers": ["linear"]}}
    config = ensemble(workspace, members=members, split={"folds": 2, key: "day"})
    config["data"]["table"]["ignore"] += ["day"]
    write_table("table.csv", table_columns() | {"day": np.sqrt(np.arange(120)).astype(int) // 2})

    def stop(record):
        if (record["fold"], record["epoch"]) == (2, 3):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(trainer.Interrupted):
        quietly(config, out="broken", on_epoch=stop)
    run = quietly(config, out="broken", resume=True)
    assert run.members["trees"]["accuracy"] > 0.75
    assert outcome("broken") == outcome(quietly(config).folder)


def test_every_fold_starts_from_one_model_and_keeps_its_frozen_layers(workspace):
    source = quietly(table_config(workspace)).model_path
    layers = [{"linear": 8, "frozen": True}, "relu", "linear"]
    config = table_config(workspace, layers=layers, split={"folds": 2})
    weights = weight_bytes(quietly(config, overrides={"training.start_from": str(source)}).model_path)
    frozen = weight_bytes(source)["linear_1.weight"]
    assert weights["model/1/linear_1.weight"] == weights["model/2/linear_1.weight"] == frozen
    assert weights["model/1/linear_2.weight"] != weights["model/2/linear_2.weight"]


def test_heads_are_blended_each_on_its_own(workspace):
    config = ensemble(workspace, heads={"kind": {}, "price": {}, "shop": {"loss": "binary_cross_entropy"}})
    config["data"]["table"] |= {"target": ["kind", "price", "shop"], "ignore": []}
    config["members"] = {"wide": {"layers": [{"linear": 16}, "relu"]}, "flat": {"layers": [{"linear": 4}]}}
    columns = table_columns()
    write_table(workspace / "table.csv", columns | {"kind": ["", "", *columns["kind"][2:]]})
    run = quietly(config)
    heads, spread = (run.metrics["validation"]["heads"], run.metrics["validation"]["spread"]["heads"])
    assert heads["kind"]["accuracy"] > 0.85 and heads["price"]["r2"] > 0.9 and spread["price"]["rmse"] > 0
    model = trainer.load(run.model_path, backend="reference")
    assert np.sum([each.weights for each in model.definition.recipes], axis=0) == pytest.approx([1, 1, 1])
    assert model.evaluate(columns)["heads"]["price"]["r2"] > 0.9


def test_a_member_takes_what_it_leaves_out_from_the_top_level(workspace):
    config = ensemble(workspace)
    del config["layers"]
    members = load_config(config).members
    assert (members["smooth"].training.batch_size, members["smooth"].training.average_epochs) == (16, 1.5)
    assert (members["sharp"].features.bins, members["sharp"].features.numbers) == (4, "piecewise_linear")
    with pytest.raises(trainer.ConfigError, match="The member 'bare' needs 'layers'"):
        trainer.validate(config | {"members": {**MEMBERS, "bare": {}}})


@pytest.mark.parametrize(
    ("path", "value", "own"),
    [
        ("training.epochs", 3, "training.epochs"),
        ("optimizer.learning_rate", 0.5, "optimizer.learning_rate"),
        ("layers.0.output_size", 3, "layers.0.output_size"),
        ("data.features.bins", 3, "features.bins"),
    ],
)
def test_a_setting_that_no_member_would_take_is_refused_with_the_paths_that_work(workspace, path, value, own):
    member = {"layers": LAYERS, "optimizer": "sgd", "training": {"epochs": 2}, "features": {"bins": 2}}
    config = ensemble(workspace, members={"a": member, "b": member})
    del config["layers"]
    with pytest.raises(trainer.ConfigError, match=f"change nothing. Set members.a.{own} or members.b.{own}"):
        load_config(config, {path: value})
    given, changed = load_config(config).members, load_config(config, {f"members.a.{own}": value}).members
    assert changed["a"] != given["a"] and changed["b"] == given["b"]
    assert load_config(config, {"training.batch_size": 5}).members["b"].training.batch_size == 5
    assert not load_config(config | {"layers": LAYERS}, {path: value, "members": None}).members


def test_a_setting_adds_a_member_only_if_it_gives_it_whole(workspace):
    config = ensemble(workspace)
    for name, hint in (("shrap", "Did you mean 'sharp'"), ("*", "It has smooth, sharp")):
        with pytest.raises(trainer.ConfigError, match=f"has no member .*{hint}"):
            load_config(config, [f"members.{name}.training.epochs=2"])
    added = load_config(config, ["members.new={layers: [linear]}", "members.new.training.epochs=2"]).members
    assert list(added) == ["smooth", "sharp", "new"] and added["new"].training.epochs == 2


def test_a_setting_of_validation_rows_is_refused_until_folds_are_off(workspace):
    with pytest.raises(trainer.ConfigError, match=r"change nothing. Set split.folds=0 too"):
        load_config(ensemble(workspace), ["split.validation=0.25"])
    found = trainer.validate(ensemble(workspace), overrides=["split.validation=0.25", "split.folds=0"])
    assert found["rows"]["validation"] == pytest.approx(30, abs=1)


def test_validate_counts_the_rows_of_folds_once(workspace, command):
    assert "96 in 3 folds, 24 test" in command("validate", write_config("c.yaml", ensemble(workspace))).stdout


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data": {"series": {"path": "table.csv", "target": "x", "window": 4}}}, "A series is scored on"),
        ({"data": {"text": {"path": "table.csv"}}}, "A language model generates"),
        ({"members.sharp.layers": [{"pretrained": "a/b"}, "linear"]}, "own copy of the pretrained model"),
        ({"data.table.validation_path": "table.csv"}, "Folds are their own validation rows"),
        ({"data.table.target": "shop", "members.sharp.layers": ["linear", "sigmoid"]}, "cannot be blended"),
        ({"members.sharp.features.columns": {"shops": "one_hot"}}, "no column 'shops'. Did you mean 'shop'"),
        ({"members": {"a/1": {}}}, "printable text without a '/'"),
        ({"members.sharp.layers": ["linear", "rleu"]}, "Did you mean 'relu'"),
    ],
)
def test_what_cannot_be_blended_is_refused(workspace, overrides, message):
    with pytest.raises(trainer.ConfigError, match=message):
        trainer.validate(ensemble(workspace), overrides=overrides, observer=trainer.Observer())


def test_a_setting_within_what_a_member_inherits_starts_from_the_top_level(workspace):
    optimizer = {"adamw": {"learning_rate": 0.1, "weight_decay": 0.3}}
    config = ensemble(
        workspace, layers=[{"linear": 4}, "linear"], optimizer=optimizer, members={"a": {}, "b": {}}
    )
    read = load_config(config, ["members.a.layers.0.output_size=7", "members.a.optimizer.learning_rate=0.2"])
    own = read.members["a"]
    assert (own.layers[0].options.output_size, read.layers[0].options.output_size) == (7, 4)
    assert (own.optimizer.options.learning_rate, own.optimizer.options.weight_decay) == (0.2, 0.3)
    assert read.optimizer.options.learning_rate == 0.1 and read.members["b"].layers is None
