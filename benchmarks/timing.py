"""Timing one contestant. Each runs in a process of its own, one after the other."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.workloads import spelled_out, workload

ROUNDS = 7
ROUND_SECONDS = 0.1
# Long steps get fewer rounds: as many as fit in this time, and at least two.
ALL_ROUNDS_SECONDS = 1.0
# On a GPU, making more data than this would take far longer than training on it.
MOST_INPUT_BYTES = 2**27
# A step this long is never quicker on fewer of up to four cores.
PARALLEL_SECONDS = 0.003
# What holds each contestant to AVX2.
AVX2 = {
    "TRAINER_VECTOR_BITS": "256",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
# Otherwise glibc hands a peer's large tensors back to the system, and every step faults their pages in again.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


def best_seconds(step, wait=lambda: None):
    """The time of one call, in the best of several rounds."""

    def seconds_each(calls):
        started = time.perf_counter()
        for _ in range(calls):
            step()
        wait()
        return (time.perf_counter() - started) / calls

    # The first call compiles and allocates. The second counts only if it is as long as a round.
    seconds_each(1)
    deadline, last = time.perf_counter() + ALL_ROUNDS_SECONDS, seconds_each(1)
    times = [last] if last > ROUND_SECONDS else []
    while len(times) < 2 or (len(times) < ROUNDS and time.perf_counter() < deadline):
        times.append(last := seconds_each(max(1, int(ROUND_SECONDS / last))))
    return min(times)


def config_of(job, folder, batches, epochs=1):
    """A config that trains the workload on `batches` batches an epoch, with its data written to `folder`."""
    if job.columns:
        return drafted_config(job, folder, batches, epochs)
    inputs, targets = job.arrays(batches)
    paths = {"inputs": f"{folder}/inputs.npy", "targets": f"{folder}/targets.npy"}
    np.save(paths["inputs"], inputs)
    np.save(paths["targets"], targets)
    return {
        "data": {"arrays": paths | ({"padding_token": "none"} if job.vocabulary else {})},
        "split": {"validation": 0, "test": 0},
        "layers": spelled_out(job.layers),
        "loss": "cross_entropy",
        "optimizer": {"adam": {}, "lazy_embeddings": True} if job.vocabulary else "adam",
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
        if seconds > ROUND_SECONDS:
            break
        batches = max(
            batches, min(int(ROUND_SECONDS / seconds), 500, MOST_INPUT_BYTES // job.arrays(1)[0].nbytes)
        )
    return seconds


def pytorch(job, compiled=False, precision="float32"):
    import torch

    from benchmarks.peers.in_torch import training_step

    # Adam's averages decay into denormals on a batch that is learned by heart.
    torch.set_flush_denormal(True)
    times, cores = [], len(os.sched_getaffinity(0))
    for threads in sorted({1, max(1, cores // 2), cores}, reverse=True):
        torch.set_num_threads(threads)
        torch.compiler.reset()
        times.append(best_seconds(training_step(job, compiled, precision=precision)))
        if times[-1] > PARALLEL_SECONDS and cores <= 4:
            break
    return min(times)


def jax(job):
    from benchmarks.peers.in_jax import hold_products_to_avx2, training_step

    if os.environ.get("XLA_FLAGS") == AVX2["XLA_FLAGS"]:
        hold_products_to_avx2()
    return best_seconds(*training_step(job))


def in_both_precisions(name, contestant, **options):
    return {
        f"{name} {precision}": functools.partial(contestant, precision=precision, **options)
        for precision in ("float32", "bfloat16")
    }


CONTESTANTS = {
    **in_both_precisions("trainer", ours),
    **in_both_precisions("pytorch", pytorch),
    **in_both_precisions("torch.compile", pytorch, compiled=True),
    "jax float32": jax,
    "trainer on one thread": functools.partial(ours, threads=1),
    "trainer on average": functools.partial(ours, pick=statistics.mean),
}


def clean_environment():
    """Without settings that would hold a peer's BLAS to an older processor."""
    return {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}


def measure(contestant, names, avx2=False):
    """Yields the seconds of a step of each workload, from one new process."""
    command = [sys.executable, "-m", "benchmarks.timing", contestant, *names]
    # The peers' compiled code is kept for the next run, in a folder for each instruction set.
    cache = Path.home() / ".cache/trainer-benchmarks" / ("avx2" if avx2 else "host")
    caches = {"TORCHINDUCTOR_CACHE_DIR": f"{cache}/torch", "JAX_COMPILATION_CACHE_DIR": f"{cache}/jax"}
    environment = caches | clean_environment() | (AVX2 if avx2 else {})
    if not contestant.startswith("trainer"):
        environment |= KEEP_MEMORY
    options = {"cwd": Path(__file__).parent.parent, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **options) as child:
        yield from map(float, child.stdout)
    if child.returncode:
        raise RuntimeError(f"{contestant} failed.")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(CONTESTANTS[sys.argv[1]](workload(name)), flush=True)
