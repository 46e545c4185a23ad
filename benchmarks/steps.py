"""One training step beside PyTorch, torch.compile and JAX: python -m benchmarks.steps [WORKLOAD]..."""

import argparse
import statistics
import tempfile

from benchmarks.timing import config_of, measure
from benchmarks.workloads import WORKLOADS, workload
from trainer.backends.native.profile import peak_rates
from trainer.backends.native.target import host_target
from trainer.compiler.arithmetic import arithmetic
from trainer.config.loader import read_config
from trainer.cores import allowed_cores
from trainer.observer import Observer
from trainer.training.plan import make_plan

PEERS = ["pytorch", "torch.compile", "jax"]


def operations(job):
    """The multiplications and additions in a step's matmuls and convolutions, done the direct way."""
    with tempfile.TemporaryDirectory() as folder:
        step = make_plan(read_config(config_of(job, folder, 2)), Observer()).step
        return arithmetic(step.computation, step.batch_size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(WORKLOADS)} or random-SEED; all by default")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=[*PEERS, "ours-1-thread"])
    arguments = parser.parse_args()
    names = arguments.names or [*WORKLOADS, *(f"random-{seed}" for seed in range(9))]

    peak = peak_rates(host_target()).operations * allowed_cores()
    print(f"{allowed_cores()} cores, peak {peak / 1e9:.0f} GFLOP/s. Microseconds a step:\n")
    print(f"| Workload | trainer | {' | '.join(arguments.peers)} | Ratio to the fastest | Share of peak |")
    print("|---" + "|--:" * (len(arguments.peers) + 3) + "|")
    ratios = []
    for name in names:
        times = [measure(contestant, name) for contestant in ["ours", *arguments.peers]]
        ratios.append(min(times[1:]) / times[0])
        share = operations(workload(name)) / times[0] / peak
        cells = " | ".join(f"{seconds * 1e6:,.0f}" for seconds in times)
        print(f"| {name} | {cells} | {ratios[-1]:.2f} | {share:.0%} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
