"""A mapped array file that changes under a run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.data.helpers import load
from tests.samples import ROOT, arrays_config, outcome, snapshot
from trainer.data.readers import array_files

INPUTS = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
TARGETS = INPUTS.sum(axis=1)


@pytest.fixture(autouse=True, params=["copied", "mapped"])
def size_limit(request, monkeypatch):
    if request.param == "mapped":
        monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 0)


def train(folder, out, after_epoch=2, change=lambda: None, epochs=3, **options):
    paths = {key: str(folder / f"{key}.npy") for key in ("inputs", "targets")}
    config = {
        "data": {"arrays": paths},
        "layers": ["linear"],
        "training": {"epochs": epochs, "batch_size": 500},
    }

    def on_epoch(record):
        if record["epoch"] == after_epoch:
            change()

    return trainer.train(config, out=out, backend="reference", on_epoch=on_epoch, **options)


def edit_in_place():
    np.load("inputs.npy", mmap_mode="r+")[1000:] = 0


CHANGES = {
    "inputs saved again": lambda: np.save("inputs.npy", INPUTS[::-1]),
    "targets saved again": lambda: np.save("targets.npy", -TARGETS),
    "made shorter": lambda: np.save("inputs.npy", INPUTS[:5]),
    "no longer finite": lambda: np.save("inputs.npy", INPUTS * np.nan),
    "edited in place": edit_in_place,
}


@pytest.mark.parametrize(
    ("change", "after_epoch"), [*((name, 2) for name in CHANGES), ("edited in place", 3)]
)
def test_a_change_stops_the_run_before_anything_is_saved(workspace, change, after_epoch):
    arrays_config(workspace, INPUTS, TARGETS)
    with pytest.raises(trainer.DataError, match=r"\.npy was changed while the run"):
        train(workspace, "run", after_epoch, CHANGES[change])
    assert not {"best.model", "last.checkpoint", "metrics.json"} & set(os.listdir("run"))


def test_the_earlier_checkpoint_resumes_once_the_contents_are_back(workspace):
    arrays_config(workspace, INPUTS, TARGETS)
    train(workspace, "whole")
    train(workspace, "run", epochs=1)
    before = snapshot("run")["last.checkpoint"]
    with pytest.raises(trainer.DataError, match="pass --resume"):
        train(workspace, "run", change=edit_in_place, resume=True)
    assert snapshot("run")["last.checkpoint"] == before
    np.save("inputs.npy", INPUTS)
    train(workspace, "run", resume=True)
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize("size_limit", ["copied"], indirect=True)
def test_a_step_can_read_a_small_file_while_it_is_being_saved_again(workspace):
    dataset = load("arrays", arrays_config(workspace, INPUTS, TARGETS)["data"]["arrays"])
    np.save("inputs.npy", -INPUTS)
    np.testing.assert_array_equal(dataset.train.take("input"), INPUTS)


READ_AFTER_CUTTING = """
import numpy, os, sys
from trainer.data.readers.array_files import open_array
arrays = {"inputs.npy": open_array("inputs.npy", "inputs")[0], "targets.npy": numpy.load("targets.npy", "r")}
os.truncate(sys.argv[1], 0)
arrays[sys.argv[1]].sum()
"""


@pytest.mark.parametrize("size_limit", ["mapped"], indirect=True)
@pytest.mark.parametrize(("file", "status"), [("inputs.npy", 2), ("targets.npy", -signal.SIGBUS)])
def test_a_bus_error_names_its_file_if_that_is_ours(workspace, file, status):
    arrays_config(workspace, INPUTS, TARGETS)
    command, environment = [sys.executable, "-c", READ_AFTER_CUTTING, file], {"PYTHONPATH": str(ROOT)}
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (ended.returncode, f"{file} was changed" in ended.stderr) == (status, status == 2)


def replace_by_renaming():
    np.save("other.npy", INPUTS[:5])
    os.replace("other.npy", "inputs.npy")


@pytest.mark.parametrize(
    "change",
    [lambda: np.save("inputs.npy", INPUTS), lambda: Path("inputs.npy").unlink(), replace_by_renaming],
    ids=["the same contents", "deleted", "replaced"],
)
def test_a_run_goes_on_while_what_it_reads_is_intact(workspace, change):
    arrays_config(workspace, INPUTS, TARGETS)
    train(workspace, "whole")
    train(workspace, "run", change=change)
    assert outcome("run") == outcome("whole")
