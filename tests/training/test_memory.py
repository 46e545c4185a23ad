"""The check of memory before a run, held against what runs really allocate."""

import os
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import trainer
from tests.samples import ROOT, arrays_config, write_config
from trainer.model import inference
from trainer.system import cgroups
from trainer.training import memory

WEIGHT_BYTES = 4 * 1500 * 1500


@pytest.fixture
def config(workspace, monkeypatch):
    monkeypatch.setattr(inference, "_MAX_CAPACITY", 8)
    inputs = np.random.default_rng(0).normal(size=(20, 1500)).astype(np.float32)
    return arrays_config(
        workspace, inputs, np.arange(20) % 2, layers=[{"linear": 1500}, "linear"], optimizer="adam"
    )


@pytest.fixture
def allow(monkeypatch):
    """Leaves room for so many copies of the weights."""

    def set_limit(copies):
        limit = memory.Limit("there are", int(copies * WEIGHT_BYTES), 0)
        monkeypatch.setattr(memory, "_limits", lambda *arguments: [limit])

    monkeypatch.setattr(memory, "_LEAST_ROOM", 0)
    return set_limit


@pytest.mark.parametrize(
    ("overrides", "copies"),
    [
        ({"split.validation": 0}, 3),
        ({}, 4),
        ({"split.validation": 0, "training.average_epochs": 2}, 4),
        ({"training.average_epochs": 2}, 6),
        ({"optimizer.clip_norm": 1}, 5),
        ({"members": {"only": {}}}, 8),
        ({"members": {"one": {}, "other": {}}}, 16),
    ],
)
def test_the_check_counts_each_copy_of_the_weights(config, allow, overrides, copies):
    allow(copies - 0.1)
    with pytest.raises(trainer.ConfigError, match="GiB of memory"):
        trainer.validate(config, overrides=overrides)
    # Half a copy is for the programs' batches and scratch memory.
    allow(copies + 0.5)
    trainer.validate(config, overrides=overrides)


def test_a_resumed_run_allocates_what_the_check_counts(config):
    config["training"]["average_epochs"] = 2
    trainer.train(config, out="run")
    peaks = []
    # A table of the whole process that happens to grow is counted whole, but does not grow twice running.
    for epochs in (3, 4):
        tracemalloc.start()
        try:
            trainer.train(config, out="run", resume=True, overrides={"training.epochs": epochs})
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    # Half a copy is for the batches and the compiler's objects.
    assert 6 < min(peaks) / WEIGHT_BYTES < 6.5


def test_a_limit_on_address_space_refuses_a_run_before_its_folder_exists(workspace, config):
    write_config("c.yaml", config | {"layers": [{"linear": 200_000}, "linear"]})
    result = subprocess.run(
        [sys.executable, "-m", "trainer", "train", "c.yaml"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "needs over 4.48 GiB of memory, and ulimit -v allows 4.00 GiB" in result.stderr
    assert not (workspace / "runs").exists()


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step/task", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_an_enclosing_cgroup_counts(workspace, config, monkeypatch, line, file):
    (workspace / "cgroup").write_text(f"1:name=systemd:/\n{line}\n")
    (workspace / file).parent.mkdir(parents=True)
    (workspace / file).write_text(f"{2**28}\n")
    (workspace / "memory.max").write_text("max\n")
    (workspace / "mountinfo").write_text(
        f"30 24 0:26 / {workspace} rw - cgroup2 cgroup2 rw\n"
        f"31 24 0:27 / {workspace}/memory rw - cgroup cgroup rw,memory\n"
    )
    monkeypatch.setattr(cgroups, "PROCESS", workspace)
    trainer.validate(config, overrides={"layers.0.output_size": 10})
    with pytest.raises(trainer.ConfigError, match=r"container or job allows 0\.25 GiB"):
        trainer.validate(config, overrides={"layers.0.output_size": 10_000})
