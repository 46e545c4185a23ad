import json
import os
import pty
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

import trainer
from tests.samples import (
    ROOT,
    outcome,
    read_history,
    snapshot,
    table_columns,
    table_config,
    write_config,
    write_table,
)
from trainer.training.checkpoint import Checkpoint


@pytest.fixture
def config(workspace):
    """Has every kind of state: dropout, statistics, moments, averages, a plateau schedule, a short batch."""
    return table_config(
        workspace,
        layers=[{"linear": 8}, "batch_norm", "relu", {"dropout": {"probability": 0.2}}, "linear"],
        optimizer={"adam": 0.05, "schedule": {"reduce_on_plateau": {"patience": 0, "factor": 0.9}}},
        training={"epochs": 5, "batch_size": 16, "average_epochs": 1.5},
    )


class Signaller(trainer.Observer):
    """Raises a signal at the loop's nth pause."""

    def __init__(self, number, pauses):
        self.number, self.pauses = number, pauses

    def progress(self, what, done, total):
        if what.startswith(("epoch", "validating")):
            self.pauses -= 1
            if self.pauses == 0:
                signal.raise_signal(self.number)


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_a_run_stopped_at_every_step_ends_as_an_unbroken_one(workspace, config, number, status):
    # So short an interval makes every stretch one step, which must not matter either.
    overrides = {"training.checkpoint_seconds": 1e-9, "training.epochs": 2}
    handler, steps = signal.getsignal(number), []
    while True:
        try:
            trainer.train(
                config, out="broken", overrides=overrides, resume=True, observer=Signaller(number, 2)
            )
            break
        except trainer.Interrupted as stop:
            assert stop.exit_status == status
        steps.append(int(Checkpoint.read(workspace / "broken/last.checkpoint").state["step"]))
    assert steps == [2, 4, 5, 6, 8, 10]
    assert outcome("broken") == outcome(trainer.train(config, overrides={"training.epochs": 2}).folder)
    assert signal.getsignal(number) == handler


def test_under_nohup_a_hangup_stops_nothing(config):
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert len(trainer.train(config, observer=Signaller(signal.SIGHUP, 2)).history) == 5
    finally:
        signal.signal(signal.SIGHUP, handler)


def start(*arguments, messages=subprocess.PIPE):
    command = [sys.executable, "-m", "trainer", "train", "c.yaml", "--out", "broken", "--resume", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=messages, text=True)


def wait_for_training(process):
    assert any(line.startswith("Backend") for line in process.stderr), "The run never started."


@pytest.mark.thorough
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(workspace, config):
    config["training"]["epochs"] = 300
    write_config("c.yaml", config)
    chance = random.Random(0)
    for attempt in range(6):
        # It saves after every step, so most kills land inside a save.
        with start("--set", "training.checkpoint_seconds=1e-6", "--threads", str(1 + attempt % 2)) as process:
            wait_for_training(process)
            time.sleep(chance.uniform(0, 0.25))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        for path in (workspace / "broken").glob("[!.]*"):
            if path.suffix in (".model", ".checkpoint"):
                trainer.load(path, backend="reference")
            elif path.suffix == ".jsonl":
                read_history(path.parent)
    assert Checkpoint.read(workspace / "broken/last.checkpoint").state["step"] > 0
    trainer.train("c.yaml", out="broken", resume=True, threads=3)
    assert outcome("broken") == outcome(trainer.train("c.yaml", threads=1).folder)
    assert [record["epoch"] for record in read_history("broken")] == list(range(1, 301))
    assert not list((workspace / "broken").glob(".*"))


def test_ctrl_c_saves_and_exits_130(workspace, config):
    write_config("c.yaml", config)
    with start("--set", "training.epochs=1000000") as process:
        assert any(line.startswith("epoch") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        messages = process.stderr.read()
    assert process.returncode == 130
    assert messages.endswith("Continue with --resume.\n")
    assert Checkpoint.read(workspace / "broken/last.checkpoint").state["step"] >= 5


@pytest.mark.parametrize(("make_ends", "status"), [(os.pipe, 141), (pty.openpty, 129)])
def test_a_closed_pipe_or_terminal_saves_a_checkpoint(workspace, config, make_ends, status):
    write_config("c.yaml", config)
    ours, theirs = make_ends()
    with start("--set", "training.epochs=20000", messages=theirs) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as messages:
            assert any(line.startswith(b"epoch") for line in messages)
    assert process.returncode == status
    assert 5 <= Checkpoint.read(workspace / "broken/last.checkpoint").step < 100_000


def test_resuming_a_finished_run_changes_nothing(config):
    run = trainer.train(config)
    before = snapshot(run.folder)
    assert trainer.train(config, resume=True) == run
    assert snapshot(run.folder) == before


def test_more_epochs_continue_the_run(config):
    run = trainer.train(config, overrides={"training.epochs": 2})
    assert trainer.train(config, resume=True).folder == run.folder
    assert outcome(run.folder) == outcome(trainer.train(config).folder)


def test_a_run_killed_after_its_last_checkpoint_gets_its_other_files(config):
    run = trainer.train(config)
    expected = outcome(run.folder)
    for name in ("best.model", "history.jsonl", "metrics.json"):
        (run.folder / name).unlink()
    trainer.train(config, resume=True)
    assert outcome(run.folder) == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"layers.0.output_size": 9}, "layers.0.linear.output_size was 8, and is now 9."),
        ({"layers.2": "tanh"}, 'layers.2 was {"relu": {}, "frozen": false}, and is now {"tanh"'),
        ({"layers": ["linear"]}, "layers was a list of 5, and is now a list of 1."),
        ({"training.batch_size": 8}, "training.batch_size was 16, and is now 8."),
        ({"training.epochs": 4}, "training.epochs is 4, but the run is already past that."),
        ({"data.table.path": "other.csv"}, "The data, or the way it is split, has changed."),
    ],
)
def test_resuming_with_a_difference_is_refused_and_names_it(config, overrides, expected):
    columns = table_columns()
    columns["x"][7] += 1
    write_table("other.csv", columns)
    run = trainer.train(config, backend="reference")
    before = snapshot(run.folder)
    with pytest.raises(trainer.InputError) as refusal:
        trainer.train(config, overrides=overrides, resume=True)
    assert expected in str(refusal.value)
    assert snapshot(run.folder) == before


def test_the_data_may_move_and_the_backend_change(config):
    run = trainer.train(config, backend="reference")
    shutil.move("table.csv", "moved.csv")
    trainer.train(config, overrides={"data.table.path": "moved.csv", "training.epochs": 6}, resume=True)
    assert len(read_history(run.folder)) == 6
    assert json.loads((run.folder / "metrics.json").read_text())["test"]["accuracy"] > 0.8
