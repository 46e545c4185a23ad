"""Timing one contestant on one workload. Each runs in a process of its own, one after the other."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.workloads import workload

ROUNDS = 7
ROUND_SECONDS = 0.15


def best_seconds(step, wait=lambda: None):
    """The time of one call, in the best of several rounds."""
    times, calls = [], 1
    for _ in range(ROUNDS + 3):
        started = time.perf_counter()
        for _ in range(calls):
            step()
        wait()
        times.append((time.perf_counter() - started) / calls)
        calls = max(2, int(ROUND_SECONDS / times[-1]))
    return min(times[3:])


def config_of(job, folder, batches, epochs=1):
    """A config that trains the workload on `batches` batches an epoch, with its data written to `folder`."""
    if job.columns:
        return drafted_config(job, folder, batches, epochs)
    inputs, targets = job.arrays(batches)
    paths = {"inputs": f"{folder}/inputs.npy", "targets": f"{folder}/targets.npy"}
    np.save(paths["inputs"], inputs)
    np.save(paths["targets"], targets)
    return {
        "data": {"arrays": paths},
        "split": {"validation": 0, "test": 0},
        "layers": job.layers,
        "loss": "cross_entropy",
        "optimizer": "adam",
        "training": {"epochs": epochs, "batch_size": job.batch},
    }


def drafted_config(job, folder, batches, epochs):
    import trainer

    table, path = Path(folder, "table.csv"), Path(folder, "config.yaml")
    numbers = np.random.default_rng(0).normal(size=(max(batches, 100) * job.batch, job.columns + 1))
    numbers[:, -1] = numbers[:, -1] > 0
    header = ",".join([*(f"x{column}" for column in range(job.columns)), "y"])
    np.savetxt(table, numbers, "%.6g", ",", header=header, comments="")
    settings = {"split": {"validation": 0, "test": 0}, "training.epochs": epochs}
    trainer.init(table, target="y", overrides=settings, output=path)
    drafted = trainer.validate(path)
    assert drafted["input_shape"] == job.shape and len(drafted["layers"]) == len(job.layers), drafted
    return path


def ours(job, threads=None, backend="native", pick=min, precision="float32"):
    """A step's share of the best epoch of a real run, so shuffling, gathering and the loss are included."""
    import trainer

    batches, seconds = 100 if job.columns else 2, 0.0
    for epochs in (3, ROUNDS + 1):
        with tempfile.TemporaryDirectory() as folder:
            config = config_of(job, folder, batches, epochs)
            overrides = {"backend": backend, "precision": precision}
            run = trainer.train(config, out=f"{folder}/run", threads=threads, overrides=overrides)
        seconds = pick(record["seconds"] for record in run.history[1:]) / batches
        batches = max(batches, min(int(ROUND_SECONDS / seconds), 500))
    return seconds


def pytorch(job, compiled=False):
    import torch

    from benchmarks.peers.in_torch import training_step

    times, cores = [], len(os.sched_getaffinity(0))
    for threads in sorted({1, max(1, cores // 2), cores}, reverse=True):
        torch.set_num_threads(threads)
        torch.compiler.reset()
        times.append(best_seconds(training_step(job, compiled)))
        if times[-1] > 0.01 and cores <= 4:
            break  # A step this long is never quicker on fewer of so few cores.
    return min(times)


def jax(job):
    from benchmarks.peers.in_jax import training_step

    return best_seconds(*training_step(job))


CONTESTANTS = {
    "ours": ours,
    "ours-1-thread": lambda job: ours(job, threads=1),
    "ours-typical": lambda job: ours(job, pick=statistics.mean),
    "pytorch": pytorch,
    "torch.compile": lambda job: pytorch(job, compiled=True),
    "jax": jax,
}


def clean_environment():
    """Without settings that would hold a peer's BLAS to an older processor."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


def measure(contestant, name, module="benchmarks.timing"):
    """Seconds a step, from a new process."""
    command = [sys.executable, "-m", module, contestant, name]
    root = Path(__file__).parent.parent
    result = subprocess.run(command, env=clean_environment(), cwd=root, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{contestant} failed on {name}:\n{result.stderr[-2000:]}")
    return json.loads(result.stdout.splitlines()[-1])


if __name__ == "__main__":
    print(json.dumps(CONTESTANTS[sys.argv[1]](workload(sys.argv[2]))))
