"""Everything around the step: python -m benchmarks.runs [SECTION]..."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

import trainer
from benchmarks.timing import best_seconds, clean_environment, config_of, measure
from benchmarks.workloads import WORKLOADS, Workload

ROOT = Path(__file__).parent.parent
TRAINER = [sys.executable, "-m", "trainer"]


def command(*arguments, repeats=1):
    """The least wall time of a command in seconds, and its peak memory in MB."""
    results = []
    for _ in range(repeats):
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # Through GNU time, because a child's own figure would include this process's memory.
        with tempfile.NamedTemporaryFile("r") as memory:
            timed = ["/usr/bin/time", "-f", "%M", "-o", memory.name, *map(str, arguments)]
            subprocess.run(timed, env=clean_environment(), cwd=ROOT, check=True, **quiet)
            results.append((time.perf_counter() - started, int(memory.read()) / 1024))
    return min(results)


def train(config, folder, *options, repeats=1):
    if isinstance(config, dict):
        Path(folder, "config.yaml").write_text(json.dumps(config))
        config = Path(folder, "config.yaml")
    return command(
        *TRAINER, "train", config, "--out", f"{folder}/run", "--overwrite", *options, repeats=repeats
    )


def show(what, result):
    print(f"{what}: {result[0]:.2f} s, {result[1]:,.0f} MB", flush=True)


def start(folder):
    """Small commands, from the shell."""
    show("trainer --help", command(*TRAINER, "--help", repeats=5))
    for name in ("penguins", "digits"):
        show(f"validate {name}", command(*TRAINER, "validate", f"configs/{name}.yaml", repeats=5))
        show(f"train {name}", train(f"configs/{name}.yaml", folder, repeats=3))


def compile_seconds(job):
    """Run in a new process, so that no kernel is known already."""
    from trainer.backends import open_backend
    from trainer.config.loader import read_config
    from trainer.training.plan import make_plan

    with tempfile.TemporaryDirectory() as folder:
        step = make_plan(read_config(config_of(job, folder, 2)), trainer.Observer()).step
    started = time.perf_counter()
    open_backend().compile(step.computation, step.batch_size)
    return time.perf_counter() - started


def compiling(folder):
    """From a step's graph to machine code."""
    import multiprocessing

    lstm = WORKLOADS["lstm"]
    jobs = {name: WORKLOADS[name] for name in ("tabular", "lenet", "vgg", "resnet", "transformer", "lstm")}
    jobs["lstm over 1,000 steps"] = Workload((1000, 8), lstm.batch, lstm.classes, lstm.hidden)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, job in jobs.items():
            print(
                f"compile {name}: {min(pool.apply(compile_seconds, [job]) for _ in range(2)):.2f} s",
                flush=True,
            )


def fashion(folder):
    """From the command to a saved and scored model, beside a PyTorch script that does the same."""
    for name in ("mlp", "lenet"):
        config = ROOT / f"configs/fashion-{name}.yaml"
        show(f"{name}, trainer", train(config, folder))
        print("test accuracy", json.loads(Path(folder, "run/metrics.json").read_text())["test"]["accuracy"])
        epochs = yaml.safe_load(config.read_text())["training"]["epochs"]
        script = "benchmarks/peers/fashion_script.py"
        show(f"{name}, PyTorch", command(sys.executable, script, name, epochs, f"{folder}/model.pt"))


def threads(folder):
    """All cores against one, and again with another process keeping one core busy."""
    for name in ("mlp", "lenet", "vgg"):
        [one], [every] = measure("trainer on one thread", [name]), measure("trainer float32", [name])
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            [crowded] = measure("trainer on average", [name])
            neighbour.kill()
        print(f"{name}: {one / every:.2f}x one thread; {crowded / one:.2f}x its time beside a busy process")


def predicting(folder):
    """Rows a second beside PyTorch's inference mode at its best batch size, and one row's latency."""
    import torch

    from benchmarks.peers.in_torch import prepare

    for name, batches in {
        "tabular": 512,
        "mlp": 64,
        "lenet": 32,
        "vgg": 8,
        "lstm": 64,
        "transformer": 32,
    }.items():
        job = WORKLOADS[name]
        model = trainer.load(trainer.train(config_of(job, folder, 2), out=f"{folder}/{name}").model_path)
        rows = job.arrays(batches)[0]
        ours = best_seconds(lambda model=model, rows=rows: model.predict(rows))
        network, inputs, _ = prepare(job, batches=batches)

        @torch.inference_mode()
        def theirs(size, network=network, inputs=inputs):
            return torch.cat([network.eval()(part).softmax(1) for part in inputs.split(size)])

        peer = min(best_seconds(lambda size=size: theirs(size)) for size in (32, 256, 2048))
        print(f"predict {name}: {len(rows) / ours:,.0f} rows/s, {peer / ours:.2f}x PyTorch", flush=True)

    model = trainer.load(trainer.train(ROOT / "configs/penguins.yaml", out=f"{folder}/penguins").model_path)
    row = {"island": ["Dream"], "sex": ["male"], "bill_length_mm": [40.0], "bill_depth_mm": [18.0]}
    row |= {"flipper_length_mm": [190], "body_mass_g": [3900]}
    print(f"one row of penguins: {best_seconds(lambda: model.predict(row)) * 1e6:.0f} µs")


def write_table(path, megabytes):
    """Sixteen number columns, three of categories and a class."""
    numbers = np.random.default_rng(0)
    cells = [
        *numbers.normal(size=(16, 7000)).round(5),
        *numbers.choice(["north", "south", "east"], (4, 7000)),
    ]
    block = "".join(",".join(map(str, row)) + "\n" for row in zip(*cells, strict=True))
    with open(path, "w") as file:
        file.write(",".join([*(f"x{number}" for number in range(19)), "y"]) + "\n")
        file.writelines([block] * round(megabytes * 1e6 / len(block)))


def tables(folder):
    """A CSV file, and others ten and a hundred times as long."""
    path, model = Path(folder, "table.csv"), f"{folder}/run/best.model"
    config = {"data": {"table": {"path": str(path), "target": "y"}}, "layers": WORKLOADS["tabular"].hidden}
    config |= {"layers": [*config["layers"], "linear"], "training": {"epochs": 2, "batch_size": 128}}
    for megabytes in (20, 200, 2000):
        write_table(path, megabytes)
        show(f"{megabytes} MB, train 2 epochs", train(config, folder))
        show(f"{megabytes} MB, validate", command(*TRAINER, "validate", f"{folder}/config.yaml"))
        show(f"{megabytes} MB, evaluate", command(*TRAINER, "evaluate", model, path))
        show(f"{megabytes} MB, predict", command(*TRAINER, "predict", model, path, "-o", f"{folder}/out.csv"))
        os.remove(f"{folder}/out.csv")


SECTIONS = {section.__name__: section for section in (start, compiling, fashion, threads, predicting, tables)}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[section](scratch)
