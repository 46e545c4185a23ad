"""Everything to run on a real GPU: python -m benchmarks.gpu [WORKLOAD]...

Checks each device, runs the test suite on both runtimes, and times a training step beside eager PyTorch,
PyTorch with CUDA graphs and JAX. The peers need their own CUDA builds, and keep their default precision.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import timing
from benchmarks.workloads import WORKLOADS, Workload, transformer, workload
from trainer.backends import gpu

NAMES = ["tabular", "mlp", "lenet", "vgg", "lstm", "resnet-512"]


def job_named(name):
    if name == "minilm":
        return Workload((128, 384), 32, 20, transformer(384, 12, 6))
    return dataclasses.replace(WORKLOADS["resnet"], batch=512) if name == "resnet-512" else workload(name)


def pytorch(job):
    import torch

    from benchmarks.peers.in_torch import training_step

    torch.backends.cudnn.benchmark = True
    return timing.best_seconds(training_step(job, device="cuda"), torch.cuda.synchronize)


def pytorch_graphs(job):
    import torch

    from benchmarks.peers.in_torch import training_step

    torch.backends.cudnn.benchmark = True
    step = training_step(job, device="cuda", capturable=True)
    # Algorithms are chosen and the optimizer's state is made before the capture, off the default stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        step()
    return timing.best_seconds(captured.replay, torch.cuda.synchronize)


def jax(job):
    from jax import default_backend

    if default_backend() == "cpu":
        sys.exit("JAX sees no GPU.")
    return timing.jax(job)


OURS = {
    "cuda": lambda job: timing.ours(job, backend="cuda"),
    "wgpu": lambda job: timing.ours(job, backend="wgpu"),
}
PEERS = {"pytorch": pytorch, "pytorch-graphs": pytorch_graphs, "jax": jax}


def print_table(names, runtimes):
    columns = [*runtimes, *PEERS]
    print(f"\nMicroseconds a step:\n\n| Workload | {' | '.join(columns)} | Ratio to the fastest peer |")
    print("|---" + "|--:" * (len(columns) + 1) + "|")
    for name in names:
        times = {}
        for contestant in columns:
            try:
                times[contestant] = timing.measure(contestant, name, "benchmarks.gpu")
            except RuntimeError as error:
                print(f"{contestant} failed on {name}: {str(error).splitlines()[-1]}", file=sys.stderr)
        ours, peers = ([times[each] for each in side if each in times] for side in (OURS, PEERS))
        cells = [f"{times[each] * 1e6:,.0f}" if each in times else "failed" for each in columns]
        ratio = f"{min(peers) / min(ours):.2f}" if ours and peers else "none"
        print(f"| {name} | {' | '.join(cells)} | {ratio} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"workloads; by default {', '.join(NAMES)}")
    parser.add_argument("--no-tests", action="store_true", help="only take the timings")
    parser.add_argument("--software", action="store_true", help="allow a software driver, to try this script")
    arguments = parser.parse_args()

    searches = {"cuda": gpu.find_cuda(), "wgpu": gpu.find_wgpu()}
    runtimes = [
        runtime
        for runtime, search in searches.items()
        if any(arguments.software or not offer.software for offer in search.offers)
    ]
    for runtime, search in searches.items():
        if runtime not in runtimes:
            print(f"{runtime} will not run on a GPU. {search.advice}", file=sys.stderr)
    if not runtimes:
        sys.exit("There is no GPU here.")
    commands = [["trainer", "devices", "--check"]]
    if not arguments.no_tests:
        commands.append(["pytest", "-q", "--all-gpu-cases", "-k", "gpu or cuda"])
    root = Path(__file__).parent.parent
    statuses = [subprocess.run([sys.executable, "-m", *command], cwd=root).returncode for command in commands]
    print_table(arguments.names or NAMES, runtimes)
    sys.exit(max(statuses))


if __name__ == "__main__":
    # `timing.measure` starts this module again for each figure.
    if len(sys.argv) == 3 and (contestant := (OURS | PEERS).get(sys.argv[1])):
        print(json.dumps(contestant(job_named(sys.argv[2]))))
    else:
        main()
