"""One training step beside PyTorch, torch.compile and JAX: python -m benchmarks.steps [WORKLOAD]..."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import CONTESTANTS, config_of, measure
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


def time_all(contestants, names, avx2, path):
    """Seconds by contestant and workload. The file at `path` keeps those of the peers."""
    saved = json.loads(path.read_text()) if path and path.exists() else {}
    times = {}
    for contestant in contestants:
        is_peer = not contestant.startswith("trainer")
        known = saved.setdefault(contestant + " avx2" * avx2, {}) if is_peer else {}
        if missing := [name for name in names if name not in known]:
            for name, seconds in zip(missing, measure(contestant, missing, avx2), strict=True):
                print(f"{contestant}, {name}: {seconds * 1e6:,.0f}", file=sys.stderr)
                known[name] = seconds
                if path:
                    path.write_text(json.dumps(saved, indent=1))
        times[contestant] = known
    return times


def ratio(row, precision=""):
    """The fastest peer's time over our fastest, among those with this precision."""
    sides = [
        [
            time
            for each, time in row.items()
            if each.endswith(precision) and each.startswith("trainer") == ours
        ]
        for ours in (False, True)
    ]
    return min(sides[0]) / min(sides[1])


def print_table(times, names, target):
    peak = peak_rates(target).operations * allowed_cores()
    print(f"{allowed_cores()} cores, float32 peak {peak / 1e9:.0f} GFLOP/s. Microseconds a step:\n")
    print(f"| Workload | {' | '.join(times)} | Ratio | Ratio in float32 | Share of peak in float32 |")
    print("|---" + "|--:" * (len(times) + 3) + "|")
    ratios = []
    for name in names:
        row = {contestant: each[name] for contestant, each in times.items()}
        ratios.append((ratio(row), ratio(row, "float32")))
        share = operations(workload(name)) / row["trainer float32"] / peak
        cells = [*(f"{time * 1e6:,.0f}" for time in row.values()), *(f"{each:.2f}" for each in ratios[-1])]
        print(f"| {name} | {' | '.join(cells)} | {share:.0%} |", flush=True)
    print()
    for title, column in zip(("Best against best", "In float32"), zip(*ratios, strict=True), strict=True):
        print(f"{title}: geometric mean {statistics.geometric_mean(column):.2f}, least {min(column):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(WORKLOADS)} or random-SEED; all by default")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--avx2", action="store_true", help="hold all to AVX2, which has no bfloat16")
    parser.add_argument("--saved", type=Path, help="a JSON file that keeps the peers' times between runs")
    arguments = parser.parse_args()
    names = arguments.names or [*WORKLOADS, *(f"random-{seed}" for seed in range(9))]
    precisions = ["float32"] if arguments.avx2 else ["float32", "bfloat16"]
    entrants = [f"{side} {precision}" for side in ["trainer", *arguments.peers] for precision in precisions]
    times = time_all(
        [each for each in entrants if each in CONTESTANTS], names, arguments.avx2, arguments.saved
    )
    print_table(times, names, host_target(256 if arguments.avx2 else 512))


if __name__ == "__main__":
    main()
