"""The learning rate in the history, and the report of a stopped run."""

import math
import signal

import numpy as np
import pytest

import trainer
from tests.samples import table_config
from trainer.model.inference import Inference
from trainer.training import run as run_module
from trainer.training import schedules


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1, 1, 1, 1]),
        ("cosine", [(1 + math.cos(math.pi * done / 4)) / 2 for done in range(4)]),
        ({"step": {"every": 2, "factor": 0.1}, "warmup_epochs": 1}, [1 / 5, 1, 0.1, 0.1]),
        ({"reduce_on_plateau": {"patience": 0, "factor": 0.5, "threshold": 0.99}}, [1, 1, 0.5, 0.25]),
    ],
)
def test_the_history_has_each_epochs_first_learning_rate(workspace, monkeypatch, schedule, factors):
    monkeypatch.setattr(schedules, "_BLOCK_EPOCHS", 3)
    config = table_config(workspace, optimizer={"sgd": 0.02, "schedule": schedule}, backend="reference")
    run = trainer.train(config, overrides={"training.epochs": 4}, report=False)
    assert [record["learning_rate"] for record in run.history] == pytest.approx(
        0.02 * np.array(factors), 1e-5
    )


class Stopper(trainer.Observer):
    def __init__(self, epochs):
        self.epochs = epochs
        self.stop_signal = 0 if epochs else signal.SIGTERM

    def on_epoch(self, record):
        if record["epoch"] == self.epochs:
            self.stop_signal = signal.SIGTERM


def stop(config, epochs):
    stopper = Stopper(epochs)
    with pytest.raises(trainer.Interrupted):
        trainer.train(config, out="run", observer=stopper, on_epoch=stopper.on_epoch)


@pytest.mark.parametrize(
    ("epochs", "split", "summary", "charts"),
    [
        (0, {}, "after 0 of 6 epochs", 0),
        (2, {}, "after 2 of 6 epochs", 1),
        (2, {"validation": 0}, "after 2 of 6 epochs", 1),
        (1, {"folds": 2}, "epochs of its networks", 1),
    ],
)
def test_a_stopped_run_has_a_report_until_it_is_resumed(
    workspace, monkeypatch, epochs, split, summary, charts
):
    config = table_config(workspace, backend="reference", split=split)
    with monkeypatch.context() as patch:
        patch.delattr(Inference, "predict")
        stop(config, epochs)
    page = (workspace / "run/report.html").read_text("utf-8")
    assert summary in page and page.count("<svg") == charts
    assert not (workspace / "run/metrics.json").exists()
    trainer.train(config, out="run", resume=True)
    assert "Stopped" not in (workspace / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize("error", [trainer.TrainerError, KeyboardInterrupt])
def test_a_report_that_fails_does_not_hide_the_stop(workspace, monkeypatch, error):
    def write(path, contents, original=run_module.write_whole):
        if path.name == "report.html":
            raise error
        original(path, contents)

    monkeypatch.setattr(run_module, "write_whole", write)
    stop(table_config(workspace, backend="reference"), 1)
    assert trainer.load("run/last.checkpoint").definition.epoch == 1
