"""Check a GPU, and time a training step on it beside PyTorch with CUDA graphs: python -m benchmarks.gpu

The peers need their own CUDA builds. In float32 they keep their defaults, under which convolutions use TF32.
"""

import argparse
import functools
import subprocess
import sys
from pathlib import Path

from benchmarks import timing
from benchmarks.timing import in_both_precisions
from benchmarks.workloads import workload
from trainer.backends import gpu

NAMES = ["tabular", "mlp", "lenet", "lstm", "vgg", "wide", "resnet-512", "minilm-sized"]
# Five contestants and the check then end within eight minutes.
CONTESTANT_SECONDS = 90


def pytorch(job, precision, compiled=False):
    """The whole step is captured and replayed. With no GPU it runs on the CPU, only to try this script."""
    import torch

    from benchmarks.peers.in_torch import training_step

    torch.compiler.reset()
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU, so its time is the CPU's.", file=sys.stderr)
        return timing.best_seconds(training_step(job, compiled, precision=precision))
    torch.backends.cudnn.benchmark = True
    step = training_step(job, compiled, "cuda", precision)
    # Algorithms are chosen and the optimizer's state is made before the capture, off the default stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=stream):
        step()
    return timing.best_seconds(captured.replay, torch.cuda.synchronize)


OURS = in_both_precisions("cuda", timing.ours, backend="cuda") | {
    "wgpu float32": functools.partial(timing.ours, backend="wgpu")
}
PEERS = in_both_precisions("pytorch", pytorch) | in_both_precisions("torch.compile", pytorch, compiled=True)


def measure(contestant, names):
    """Seconds a step for each workload, from one new process. If it fails or runs late, for the first few."""
    command = [sys.executable, "-m", "benchmarks.gpu", "--only", contestant, *names]
    with subprocess.Popen(
        command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            output, _ = child.communicate(timeout=None if "compile" in contestant else CONTESTANT_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            output, _ = child.communicate()
    print(
        f"{contestant}: {' '.join(f'{float(each) * 1e6:,.0f}' for each in output.split())}", file=sys.stderr
    )
    return dict(zip(names, map(float, output.split()), strict=False))


def print_table(names, times):
    print(f"\nMicroseconds a step:\n\n| Workload | {' | '.join(times)} | Fastest peer over our fastest |")
    print("|---" + "|--:" * (len(times) + 1) + "|")
    for name in names:
        row = {contestant: each[name] for contestant, each in times.items() if name in each}
        ours, peers = ([row[each] for each in side if each in row] for side in (OURS, PEERS))
        cells = [f"{row[each] * 1e6:,.0f}" if each in row else "none" for each in times]
        ratio = f"{min(peers) / min(ours):.2f}" if ours and peers else "none"
        print(f"| {name} | {' | '.join(cells)} | {ratio} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"by default {', '.join(NAMES)}")
    parser.add_argument("--compiled", action="store_true", help="add torch.compile, which takes minutes more")
    parser.add_argument("--software", action="store_true", help="allow a software driver, to try this script")
    parser.add_argument("--only", choices=[*OURS, *PEERS], help="just print this contestant's seconds")
    arguments = parser.parse_args()
    if arguments.only:
        for name in arguments.names:
            print((OURS | PEERS)[arguments.only](workload(name)), flush=True)
        return

    entrants = []
    for runtime, search in {"cuda": gpu.find_cuda(), "wgpu": gpu.find_wgpu()}.items():
        if any(arguments.software or not offer.software for offer in search.offers):
            entrants.append(runtime)
        else:
            print(f"{runtime} will not run on a GPU. {search.advice}", file=sys.stderr)
    if not entrants:
        sys.exit("There is no GPU here.")
    status = subprocess.run([sys.executable, "-m", "trainer", "devices", "--check"]).returncode
    entrants += ["pytorch", *["torch.compile"] * arguments.compiled]
    times = {each: measure(each, arguments.names) for each in OURS | PEERS if each.split()[0] in entrants}
    print_table(arguments.names, times)
    sys.exit(status or any(len(each) < len(arguments.names) for each in times.values()))


if __name__ == "__main__":
    main()
