"""Two ranks against one, and estimates for clusters: python -m benchmarks.ranks [WORKLOAD]..."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import ROUNDS, best_seconds, clean_environment, config_of
from benchmarks.workloads import workload
from trainer.backends import open_backend
from trainer.config.loader import read_config
from trainer.cores import allowed_cores
from trainer.observer import Observer
from trainer.parallel import join
from trainer.parallel.backend import SharedBackend
from trainer.training.plan import make_plan

ESTIMATED = ["tabular", "mlp", "wide", "lstm", "transformer", "lenet", "vgg", "resnet"]
MACHINES = (8, 64)
# Assumed, not measured: seconds for a message to cross, and bytes a second.
NETWORKS = {"10 Gbit/s, 25 µs": (25e-6, 10e9 / 8), "100 Gbit/s, 2 µs": (2e-6, 100e9 / 8)}
SUM_BYTES = (2**8, 2**14, 2**19, 2**21, 2**25)
STEPS_A_RUN = 4


def time_sums():
    """On each of two ranks: the best time of an all-reduce of each size."""
    ranks, times = join(), []
    for size in SUM_BYTES:
        # A count that no clock decides, since both ranks must make the same calls.
        values, calls, rounds = np.zeros(size // 4, np.float32), min(2**27 // size, 2000), []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            for _ in range(calls):
                ranks.add_up(values)
            rounds.append((time.perf_counter() - started) / calls)
        times.append(min(rounds))
    if ranks.leads:
        print(json.dumps(times))


def launched(count, *arguments):
    """The result that a module prints when it runs on `count` local ranks."""
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(count), sys.executable, "-m", *arguments]
    output = subprocess.check_output(
        command, env=clean_environment(), cwd=Path(__file__).parent.parent, text=True
    )
    return json.loads(output.splitlines()[-1])


def step_seconds(plan, backend):
    step = plan.step
    for weight in plan.network.weights.values():
        backend.write(weight.variable, weight.initial_values())
    shuffle, program = step.compile(backend)
    shuffle.run()
    return best_seconds(lambda: program.run(rows=step.batch_size, steps=STEPS_A_RUN)) / STEPS_A_RUN


def share_of_step(plan, machines):
    """The time of one machine's share of a step when sums cost nothing, and the bytes of each sum."""
    sizes = {}

    def note_size(values):
        # Each sum of a compiled program has an array of its own.
        sizes[id(values)] = values.nbytes

    return step_seconds(plan, SharedBackend(open_backend(), 0, machines, note_size)), list(sizes.values())


def sum_seconds(size, machines, network, local_times):
    """The better of MPI's two usual methods. An exchange costs what it does here, plus the network's time."""
    latency, bandwidth = network

    def exchange(part):
        return np.interp(part, SUM_BYTES, local_times) + latency + part / bandwidth

    rounds = math.ceil(math.log2(machines))
    doubling = rounds * exchange(size)
    halving_then_gathering = 2 * sum(exchange(size / 2 ** (turn + 1)) for turn in range(rounds))
    return min(doubling, halving_then_gathering)


def estimate_row(name, local_times):
    with tempfile.TemporaryDirectory() as folder:
        plan = make_plan(read_config(config_of(workload(name), folder, 2)), Observer())
        alone = step_seconds(plan, open_backend())
        whole, sizes = share_of_step(plan, 1)
        shares = {machines: share_of_step(plan, machines)[0] for machines in MACHINES}
    cells = [name, f"{alone * 1e3:.2f}", str(len(sizes)), f"{sum(sizes) / 1e6:.2f}"]
    for network in NETWORKS.values():
        for machines in MACHINES:
            sums = sum(sum_seconds(size, machines, network, local_times) for size in sizes)
            cells.append(f"{alone / (shares[machines] + sums):.1f} / {machines * alone / (whole + sums):.1f}")
    return cells


def print_table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=ESTIMATED, help="the workloads to estimate")
    parser.add_argument("--time-sums", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.time_sums:
        return time_sums()

    print(f"{allowed_cores()} cores.")
    one, two = (launched(count, "benchmarks.timing", "ours-1-thread", "vgg") for count in (1, 2))
    print_table(
        ["vgg, one thread a rank", "One rank", "Two ranks", "Speed-up"],
        [["Milliseconds a step", f"{one * 1e3:.1f}", f"{two * 1e3:.1f}", f"{one / two:.2f}"]],
    )
    local_times = launched(2, "benchmarks.ranks", "--time-sums")
    print_table(
        ["Bytes summed by two ranks", *(f"{size:,}" for size in SUM_BYTES)],
        [["Microseconds", *(f"{seconds * 1e6:,.1f}" for seconds in local_times)]],
    )
    clusters = [f"{machines} at {network}" for network in NETWORKS for machines in MACHINES]
    print("\nEstimated speed-up, with the same batch / with a batch that grows with the machines:")
    print_table(
        ["Workload", "Step, ms", "Sums", "MB summed", *clusters],
        (estimate_row(name, local_times) for name in arguments.names),
    )


if __name__ == "__main__":
    main()
