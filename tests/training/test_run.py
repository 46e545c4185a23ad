import json

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

import trainer
from tests.samples import (
    arrays_config,
    outcome,
    read_history,
    snapshot,
    table_columns,
    table_config,
    weight_bytes,
)
from trainer.model.inference import Inference
from trainer.training.checkpoint import Checkpoint

# Too small a rate to move a float32 weight, so that the network stays as it was drawn.
STILL = {"sgd": {"learning_rate": 1e-30}}
NO_SPLIT = {"validation": 0, "test": 0}


def linear_data(rows):
    inputs = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32)
    return inputs, inputs @ np.array([1.5, -2.0, 0.25], np.float32)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_classifier_beats_the_baseline_and_fills_its_folder(workspace, backend):
    records = []
    run = trainer.train(table_config(workspace), backend=backend, on_epoch=records.append)
    assert {"best.model", "last.checkpoint", "config.yaml", "history.jsonl", "metrics.json"} <= set(
        snapshot(run.folder)
    )
    assert run.metrics == json.loads((run.folder / "metrics.json").read_text())
    assert run.metrics["test"]["rows"] == 24
    assert run.metrics["test"]["accuracy"] > 0.8
    assert run.metrics["test"]["baseline"]["accuracy"] == pytest.approx(1 / 3)
    assert records == run.history
    assert [record["epoch"] for record in records] == [1, 2, 3, 4, 5, 6]
    assert {"train_loss", "validation_loss", "accuracy", "seconds"} <= set(records[0])


def test_regression_is_scored_in_the_users_units(workspace):
    run = trainer.train(table_config(workspace, "price"), overrides={"training.epochs": 30})
    scores = run.metrics["test"]
    assert 50 < scores["rmse"] < 1_000 < scores["baseline"]["rmse"]
    columns = table_columns()
    assert_allclose(
        trainer.load(run.model_path).predict(columns)["predicted_price"], columns["price"], rtol=0.05
    )


def test_the_saved_config_repeats_the_run(workspace):
    first = trainer.train(table_config(workspace))
    saved = yaml.safe_load((first.folder / "config.yaml").read_text())
    assert saved["loss"]["cross_entropy"]["num_classes"] == saved["layers"][2]["linear"]["output_size"] == 3
    assert outcome(trainer.train(first.folder / "config.yaml").folder) == outcome(first.folder)
    assert outcome(trainer.train(first.folder / "config.yaml", overrides={"seed": 1}).folder) != outcome(
        first.folder
    )


@pytest.mark.parametrize("batch_size", [1, 8, 32, 33, 1000])
def test_every_row_counts_once_whatever_the_batch_size(workspace, batch_size):
    inputs, targets = linear_data(33)
    config = arrays_config(workspace, inputs, targets, split=NO_SPLIT, optimizer=STILL)
    run = trainer.train(config, overrides={"training.batch_size": batch_size})
    loss = trainer.load(run.model_path).evaluate(inputs, targets)["loss"]
    # The same float32 terms, summed in another order.
    assert [record["train_loss"] for record in run.history] == pytest.approx([loss, loss], rel=1e-5)
    assert Checkpoint.read(run.folder / "last.checkpoint").state["step"] == 2 * -(-33 // batch_size)


def test_a_last_batch_of_one_row_keeps_batch_norm_finite(workspace):
    layers = [{"linear": 4}, "batch_norm", "linear"]
    run = trainer.train(arrays_config(workspace, *linear_data(33), split=NO_SPLIT, layers=layers))
    weights = trainer.load(run.model_path).weights
    assert any("running" in name for name in weights)
    assert all(np.isfinite(values).all() for values in weights.values())


def test_flat_targets_are_not_broadcast_against_a_column_of_outputs(workspace):
    inputs, targets = linear_data(64)
    settings = {"optimizer": {"sgd": 0.1}, "training": {"epochs": 40}}
    flat = trainer.train(arrays_config(workspace, inputs, targets, **settings))
    column = trainer.train(arrays_config(workspace, inputs, targets[:, None], **settings))
    assert flat.metrics["test"]["rmse"] < 0.01
    assert weight_bytes(flat.model_path) == weight_bytes(column.model_path)


def test_an_empty_split_is_absent_and_the_last_weights_are_kept(workspace):
    run = trainer.train(table_config(workspace, split=NO_SPLIT))
    assert run.metrics == {"validation": None, "test": None}
    assert run.history[-1]["validation_loss"] is None
    assert weight_bytes(run.model_path) == weight_bytes(run.folder / "last.checkpoint")


def overfitting(workspace, **training):
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(80, 20)).astype(np.float32), np.arange(80) % 2
    layers = [{"linear": 32}, "relu", "linear"]
    return arrays_config(
        workspace,
        inputs,
        labels,
        layers=layers,
        split={"validation": 0.4},
        optimizer={"adam": 0.02},
        training=training,
    )


@pytest.mark.parametrize(("patience", "stops"), [(3, True), (100, False)])
def test_the_best_weights_are_saved_whether_or_not_patience_runs_out(workspace, patience, stops):
    run = trainer.train(overfitting(workspace, epochs=15, early_stopping=patience))
    losses = [record["validation_loss"] for record in run.history]
    assert run.best_epoch == np.argmin(losses) + 1 < len(losses)
    assert len(losses) == (run.best_epoch + patience if stops else 15)
    assert run.metrics["validation"]["loss"] == min(losses)
    shorter = trainer.train(overfitting(workspace, epochs=run.best_epoch))
    assert weight_bytes(run.model_path) == weight_bytes(shorter.folder / "last.checkpoint")


def test_divergence_says_what_to_try_and_saves_nothing_bad(workspace):
    config = arrays_config(workspace, *linear_data(64), optimizer={"sgd": 30}, training={"epochs": 99})
    with pytest.raises(trainer.TrainingError, match=r"diverged.*lower learning_rate.*last good weights"):
        trainer.train(config, out="run", overrides={"training.checkpoint_seconds": 1e-6})
    for name in ("best.model", "last.checkpoint"):
        assert all(np.isfinite(values).all() for values in trainer.load(f"run/{name}").weights.values())
    assert read_history("run")
    assert not (workspace / "run/metrics.json").exists()


def test_weights_are_checked_before_saving_although_the_loss_was_finite(workspace):
    inputs, targets = linear_data(8)
    config = arrays_config(workspace, inputs * 1e6, targets, split=NO_SPLIT, optimizer={"sgd": 1e37})
    with pytest.raises(trainer.TrainingError, match=r"linear_1\.weight became NaN"):
        trainer.train(config, out="run", overrides={"training.epochs": 1})
    assert set(snapshot("run")) == {"config.yaml"}


def test_short_epochs_write_no_checkpoints(workspace):
    seen = []
    trainer.train(table_config(workspace), out="run", on_epoch=lambda record: seen.extend(snapshot("run")))
    assert set(seen) <= {"config.yaml", "history.jsonl"}


def test_a_forecast_is_held_against_the_last_value(workspace):
    (workspace / "ramp.csv").write_text("t,y\n" + "".join(f"{t},{2.5 * t}\n" for t in range(100)))
    series = {"path": "ramp.csv", "time": "t", "target": "y", "window": 4}
    run = trainer.train(
        {"data": {"series": series}, "layers": ["flatten", "linear"], "training": {"epochs": 1}}
    )
    assert run.metrics["test"]["baseline"]["rmse"] == pytest.approx(2.5)


def test_the_scores_and_the_report_share_one_pass_over_the_test_rows(workspace, monkeypatch):
    score, passes = Inference._score, []
    monkeypatch.setattr(Inference, "_score", lambda self, rows: (passes.append(rows), score(self, rows))[1])
    run = trainer.train(table_config(workspace, split={"validation": 0, "test": 0.3}))
    assert len({id(rows) for rows in passes}) == len(passes)
    assert len(passes[0]) == run.metrics["test"]["rows"]
