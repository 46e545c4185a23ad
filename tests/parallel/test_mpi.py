"""Real ranks on this machine."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.parallel.networks import NETWORKS, convolutional, dense
from tests.pretrained import tiny_images
from tests.samples import ROOT, read_history, table_columns, table_config, write_config, write_table
from trainer.cores import allowed_cores
from trainer.training.checkpoint import Checkpoint

# Only the package: mpi4py.MPI would start MPI in this process.
pytest.importorskip("mpi4py")

MPIEXEC = Path(sys.executable).with_name("mpiexec")
TRAIN = [sys.executable, "-m", "trainer", "train", "c.yaml", "--out", "run"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


@contextmanager
def launched(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([MPIEXEC, *map(str, arguments)], env=ENVIRONMENT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def launch(*arguments, status=0):
    with launched(*arguments) as process:
        output, messages = process.communicate(timeout=120)
    assert process.returncode == status, output + messages
    return output, messages


def script(text):
    return [sys.executable, "-c", f"import os, signal, trainer, trainer.cli, trainer.parallel\n{text}"]


def train_until(event, rank):
    """The train command, with `event` in one rank at the end of the second epoch."""
    return script(f"""
from trainer.training.history import History
def add(history, record, original=History.add):
    if trainer.parallel.join().rank == {rank} and record["epoch"] == 2:
        {event}
    original(history, record)
History.add = add
trainer.cli.train({TRAIN[4:]})""")


def assert_same_run(folder, expected):
    for name in ("best.model", "last.checkpoint"):
        ours, theirs = (
            trainer.load(Path(each, name), backend="reference").weights for each in (folder, expected)
        )
        for key, values in theirs.items():
            # A bias before batch_norm has no gradient, and so holds only noise of about 1e-8.
            allowed = 1e-4 * np.abs(values).max() + 1e-7
            np.testing.assert_allclose(ours[key], values, rtol=0, atol=allowed, err_msg=key)
    for ours, theirs in zip(read_history(folder), read_history(expected), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    ours, theirs = (json.loads(Path(each, "metrics.json").read_text())["test"] for each in (folder, expected))
    assert (ours["rows"], ours["loss"]) == pytest.approx((theirs["rows"], theirs["loss"]), abs=1e-4)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """For each network, a folder with its config and a run by one process."""
    folders = {network: tmp_path_factory.mktemp(network.__name__) for network in NETWORKS}
    for network, folder in folders.items():
        trainer.train(write_config(folder / "c.yaml", network(folder)), out=folder / "run")
    return folders


@pytest.fixture
def config(workspace):
    return write_config("c.yaml", dense(workspace))


@pytest.mark.parametrize(("count", "threads", "networks"), [(2, 2, NETWORKS), (3, 1, [dense, convolutional])])
@pytest.mark.thorough
def test_ranks_match_one_process(workspace, alone, count, threads, networks):
    jobs = {str(alone[network] / "c.yaml"): network.__name__ for network in networks}
    text = f"""
runs = [trainer.train(config, out=out, threads={threads}) for config, out in {jobs}.items()]
os.write(1, f"{{runs[-1].metrics['test']['loss']}}\\n".encode())"""
    output, _ = launch("-n", count, *script(text))
    assert output.split() == output.split()[:1] * count
    for network in networks:
        assert_same_run(network.__name__, alone[network] / "run")


@pytest.mark.thorough
def test_ranks_grow_the_trees_of_one_process(workspace):
    layers = [{"trees": {"count": 20, "depth": 2}}]
    config = table_config(workspace, layers=layers, optimizer="boosting", training={"epochs": 2})
    trainer.train(write_config("c.yaml", config), out="alone")
    launch("-n", 2, *TRAIN)
    assert_same_run("run", "alone")


@pytest.mark.thorough
def test_ranks_resume_and_blend_the_folds_of_one_process(workspace):
    members = {"deep": {}, "flat": {"layers": ["linear"]}}
    write_config("c.yaml", table_config(workspace, split={"folds": 2}, members=members))
    trainer.train("c.yaml", out="alone")
    trainer.train("c.yaml", out="run", overrides={"training.epochs": 2})
    launch("-n", 2, *TRAIN, "--resume")
    assert_same_run("run", "alone")


@pytest.mark.thorough
def test_a_killed_rank_ends_the_job_and_other_ranks_resume_it(workspace, alone):
    settings = dense(workspace)
    write_config("c.yaml", settings | {"training": settings["training"] | {"checkpoint_seconds": 1e-9}})
    with launched("-n", 2, *train_until("os.kill(os.getpid(), signal.SIGKILL)", 1)) as process:
        process.communicate(timeout=60)
    assert process.returncode != 0
    assert Checkpoint.read(workspace / "run/last.checkpoint").state["step"] == 10
    output, messages = launch("-n", 3, *TRAIN, "--resume")
    assert_same_run("run", alone[dense] / "run")
    assert sorted(os.listdir("run")) == sorted(os.listdir(alone[dense] / "run"))
    assert output.count("The weights of epoch") == messages.count("epoch 4/4") == 1
    threads = max(allowed_cores() // 3, 1)
    assert f" {threads} thread{'s' * (threads > 1)}) on each of 3 ranks" in messages


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.thorough
def test_a_signal_to_one_rank_stops_all_and_one_process_resumes(config, alone, number):
    _, messages = launch("-n", 2, *train_until(f"signal.raise_signal({number:d})", 1), status=128 + number)
    assert messages.count("Continue with --resume.") == 1
    trainer.train(config, out="run", resume=True)
    assert_same_run("run", alone[dense] / "run")


def test_each_rank_takes_a_gpu_that_it_can_see(workspace):
    """With one card, as in the cgroups of Slurm's --gpus-per-task=1, and then with two for three ranks."""
    text = """
import types
from trainer.backends import gpu
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
ranks, taken = trainer.parallel.join(), []
gpu.GpuBackend = lambda number, advice: types.SimpleNamespace(description=number, advice=advice)
for cards in (1, 2):
    gpu.find_cuda = lambda: gpu.Search([gpu.Offer("card", lambda n=n: n) for n in range(cards)])
    taken.append(ranks.open_backend("cuda", 1, None).local.description)
os.write(1, f"{ranks.rank} {taken}\\n".encode())"""
    assert sorted(launch("-n", 3, *script(text))[0].splitlines()) == ["0 [0, 0]", "1 [0, 1]", "2 [0, 0]"]


def test_large_arrays_travel_in_pieces(workspace):
    text = """
import numpy, trainer.parallel.mpi
trainer.parallel.mpi._PIECE_VALUES = 4
ranks = trainer.parallel.join()
summed, sent = numpy.arange(6) * (ranks.rank + 1), numpy.arange(6).reshape(2, 3) + 9 * ranks.rank
ranks.all_reduce(summed)
ranks.broadcast(sent)
os.write(1, f"{summed.tolist()} {sent.tolist()}\\n".encode())"""
    assert launch("-n", 2, *script(text))[0] == "[0, 3, 6, 9, 12, 15] [[0, 1, 2], [3, 4, 5]]\n" * 2


@pytest.mark.thorough
def test_a_fault_on_one_rank_ends_all_with_its_message(config):
    _, messages = launch(
        "-n", 2, *train_until("raise trainer.TrainingError('The GPU is lost.')", 1), status=1
    )
    (fault,) = [line for line in messages.splitlines() if "GPU" in line or "Traceback" in line]
    assert fault.startswith("Rank 1 on ") and fault.endswith(": The GPU is lost.")


def test_a_fault_on_every_rank_is_printed_once(config):
    output, messages = launch("-n", 3, *TRAIN, "--set", "training.epoks=1", status=2)
    assert (output, messages.count("\n"), messages.count("Did you mean 'epochs'?")) == ("", 1, 1)


def test_a_fault_of_the_leader_is_raised_on_every_rank(workspace, config):
    Path("run").write_text("mine")
    text = "try: trainer.train('c.yaml', out='run')\nexcept trainer.InputError as error: print(error)"
    assert launch("-n", 2, *script(text))[0].count("it is a file") == 2


def test_ranks_with_another_config_or_data_are_refused(workspace, config):
    write_table("other.csv", table_columns(57, seed=1))
    changes = ["--set", "training.epochs=9", "--set", "data.table.path=other.csv"]
    _, messages = launch("-n", 1, *TRAIN, ":", "-n", 1, *TRAIN, *changes, status=2)
    assert messages.count("Rank 1 differs from rank 0 in: training.epochs, the data.") == 1
    assert not (workspace / "run").exists()


def test_a_launcher_that_mpi_does_not_follow_trains_no_copies(workspace, config):
    result = subprocess.run(
        TRAIN, env=ENVIRONMENT | {"OMPI_COMM_WORLD_SIZE": "2"}, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "MPI joins only 1" in result.stderr
    assert not (workspace / "run").exists()


def test_ranks_map_the_same_file_and_copy_none_of_it(workspace):
    write_config("c.yaml", convolutional(workspace))
    text = """
import numpy
from trainer.backends.native import NativeBackend
def bind(backend, variable, values, original=NativeBackend.bind):
    original(backend, variable, values)
    owner = backend.variables[variable]
    while isinstance(owner, numpy.ndarray) and not isinstance(owner, numpy.memmap):
        owner = owner.base
    if variable.name == "data.input":
        print(owner.filename)
        raise SystemExit
NativeBackend.bind = bind
trainer.train("c.yaml")"""
    assert launch("-n", 2, *script(text))[0].count(str(workspace / "inputs.npy")) == 2


@pytest.mark.thorough
def test_every_rank_gets_a_weight_whose_rows_are_padded(workspace):
    layers = [{"linear": 300}, "tanh", {"linear": 256}, "tanh", "linear"]
    write_config("c.yaml", table_config(workspace, layers=layers, optimizer="sgd", training={"epochs": 2}))
    launch("-n", 2, *TRAIN)
    assert_same_run("run", trainer.train("c.yaml", backend="reference").folder)


@pytest.mark.thorough
def test_ranks_share_the_rows_of_frozen_layers(workspace):
    body = {
        "sequential": {"layers": [{"linear": 2048}, "relu", {"linear": 2048}, {"linear": 4}]},
        "frozen": True,
    }
    write_config("c.yaml", table_config(workspace, layers=[body, "linear"], training={"epochs": 2}))
    assert "Frozen layers run once" in launch("-n", 2, *TRAIN)[1]
    assert_same_run("run", trainer.train("c.yaml", backend="reference").folder)


def test_only_the_leader_reads_a_pretrained_model(workspace):
    tiny_images.dinov2("tiny")
    tiny_images.write_photos()
    config = tiny_images.photo_config(tuned_blocks=1) | {"optimizer": "sgd"}
    Path("c.yaml").write_text(json.dumps(config))
    launch(
        "-n",
        2,
        *script(f"""
from trainer.pretrained import repository
if not trainer.parallel.join().leads:
    repository.Repository = None
trainer.cli.train({TRAIN[4:]})"""),
    )
    assert_same_run("run", trainer.train(config, out="alone").folder)


def test_ranks_choose_the_threshold_that_one_process_does(workspace):
    config = table_config(workspace, "shop", rows=400, threshold="balanced_accuracy", backend="reference")
    write_config("c.yaml", config | {"training": {"epochs": 1, "batch_size": 60}})
    alone = trainer.train("c.yaml", out="alone")
    launch("-n", 2, *TRAIN)
    found = trainer.load("run/best.model", backend="reference").thresholds
    assert found == pytest.approx(alone.metrics["test"]["thresholds"], rel=1e-4)
    assert found == json.loads(Path("run/metrics.json").read_text())["test"]["thresholds"]


@pytest.mark.thorough
def test_ranks_train_on_data_in_memory_only_if_it_is_the_same(workspace):
    config = table_config(workspace)
    trainer.train(config, out="alone")
    text = f"""
from tests.samples import table_columns
trainer.train({config}, data=table_columns(), out="run")
try:
    trainer.train({config}, data=table_columns(seed=trainer.parallel.join().rank), out="other")
except trainer.InputError as error:
    print(error)"""
    assert "Rank 1 differs from rank 0 in: the data" in launch("-n", 2, *script(text))[0]
    assert_same_run("run", "alone")
