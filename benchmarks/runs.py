"""Everything around the step: python -m benchmarks.runs [SECTION]..."""

import csv
import functools
import gzip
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
from trainer.data import Notes

ROOT = Path(__file__).parent.parent
TRAINER = [sys.executable, "-m", "trainer"]


def command(*arguments, repeats=1, cache=None):
    """The least wall time of a command in seconds, and its peak memory in MB.

    Each run starts with no compiled code, as a user's first does, unless the runs share a `cache` folder.
    """
    results = []
    for _ in range(repeats):
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # Through GNU time, because a child's own figure would include this process's memory.
        with tempfile.NamedTemporaryFile("r") as memory, tempfile.TemporaryDirectory() as empty:
            environment = clean_environment() | {"TRAINER_CACHE": cache or empty}
            timed = ["/usr/bin/time", "-f", "%M", "-o", memory.name, *map(str, arguments)]
            subprocess.run(timed, env=environment, cwd=ROOT, check=True, **quiet)
            results.append((time.perf_counter() - started, int(memory.read()) / 1024))
    return min(results)


def train(config, folder, *options, **runs):
    if isinstance(config, dict):
        Path(folder, "config.yaml").write_text(json.dumps(config))
        config = Path(folder, "config.yaml")
    return command(*TRAINER, "train", config, "--out", f"{folder}/run", "--overwrite", *options, **runs)


def show(what, result):
    print(f"{what}: {result[0]:.2f} s, {result[1]:,.0f} MB", flush=True)


def start(folder):
    """Small commands, from the shell."""
    show("trainer --help", command(*TRAINER, "--help", repeats=5))
    for name in ("penguins", "digits"):
        show(f"validate {name}", command(*TRAINER, "validate", f"configs/{name}.yaml", repeats=5))
        show(f"train {name}", train(f"configs/{name}.yaml", folder, repeats=3))
        show(f"train {name} again", train(f"configs/{name}.yaml", folder, repeats=3, cache=folder))


def compile_seconds(job):
    """Run in a new process, so that no kernel is known already."""
    os.environ["TRAINER_CACHE"] = "off"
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
    """Rows a second beside PyTorch's inference mode at its best batch size."""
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


def show_call(what, function, count=1):
    seconds = best_seconds(function)
    each = f", {seconds / count * 1e6:,.1f} µs each" * (count > 1)
    print(f"{what}, in Python: {seconds * 1e6:,.0f} µs{each}", flush=True)


def trained(config, folder):
    run = trainer.train(config, out=f"{folder}/run", overwrite=True, observer=trainer.Observer())
    return trainer.load(run.model_path)


def rows(folder):
    """One row, in each form that a caller may have it."""
    import pandas

    model = trained(ROOT / "configs/penguins.yaml", folder)
    frame = pandas.read_csv(ROOT / "data/penguins.csv").head(1)
    row = frame.to_dict("records")[0]
    forms = {"a dict": row, "a list of dicts": [row], "a frame": frame, "a frame's row": frame.iloc[0]}
    for name, data in (forms | {"a dict with an unseen category": row | {"island": "Mars"}}).items():
        show_call(f"one row as {name}", lambda data=data: model.predict(data, notes=Notes()))


def write_columns(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return str(path)


def texts(folder):
    """Tokenizing, for a bag of n-grams and for MiniLM. The sentences are runs of the manual's words."""
    with gzip.open(ROOT / "data/manual.txt.gz", "rt", encoding="utf-8") as file:
        words = file.read().split()
    numbers = np.random.default_rng(0)
    for count in (200, 20_000):
        starts = numbers.integers(len(words), size=(count, 4))
        sentences = [" ".join(word for start in each for word in words[start : start + 5]) for each in starts]
        path = write_columns(f"{folder}/texts.csv", {"text": sentences, "y": np.arange(count) % 3})
        config = {"data": {"table": {"path": path, "target": "y", "types": {"text": "text"}}}}
        config |= {"layers": ["linear"], "loss": "cross_entropy", "training": {"epochs": 1}}
        config["optimizer"] = {"adam": {}, "lazy_embeddings": True}
        show(f"{count:,} texts as bags, train an epoch", train(config, folder))
        model = trainer.load(f"{folder}/run/best.model")
        for part in (sentences[:1], sentences):
            predict = functools.partial(model.predict, {"text": part}, notes=Notes())
            show_call(f"predict {len(part):,} of them", predict, len(part))
        config["layers"] = [{"pretrained": "sentence-transformers/all-MiniLM-L6-v2"}, "linear"]
        Path(folder, "config.yaml").write_text(json.dumps(config))
        show(f"{count:,} texts for MiniLM, validate", command(*TRAINER, "validate", f"{folder}/config.yaml"))


def photos(folder):
    """Decoding JPEG files, small and from a camera, for a network that costs nothing."""
    from PIL import Image

    numbers = np.random.default_rng(0)
    for count, size in ((1000, (500, 375)), (40, (4000, 3000))):
        files = [Path(folder, str(count), "ab"[index % 2], f"{index}.jpg") for index in range(count)]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(numbers.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize(size).save(file)
        config = {"data": {"images": {"path": f"{folder}/{count}", "size": 224}}, "training": {"epochs": 1}}
        what = f"{count:,} photos {size[0]:,} wide"
        show(f"{what}, train an epoch", train(config | {"layers": ["global_pool", "linear"]}, folder))
        model = trainer.load(f"{folder}/run/best.model")
        for part in (files[:1], files):
            show_call(f"predict {len(part):,} of them", functools.partial(model.predict, part), len(part))


def folds(folder):
    """The blend that `init` drafts for a table."""
    numbers = np.random.default_rng(0)
    for count in (300, 20_000):
        columns = {f"x{index}": numbers.normal(size=count).round(3) for index in range(10)}
        target = columns["x0"] * columns["x1"] + numbers.normal(size=count)
        path, config = write_columns(f"{folder}/table.csv", columns | {"y": target}), f"{folder}/blend.yaml"
        show(
            f"{count:,} rows, init",
            command(*TRAINER, "init", path, "--target", "y", "-o", config, "--overwrite"),
        )
        show(f"{count:,} rows, train", train(config, folder))
        model = trainer.load(f"{folder}/run/best.model")
        show(f"{count:,} rows, predict", command(*TRAINER, "predict", model.path, path))
        show_call("predict one", functools.partial(model.predict, dict.fromkeys(columns, 0.5)))
        show_call(f"predict {count:,}", functools.partial(model.predict, columns), count)


def forecasts(folder):
    """The drafted forecaster, on two years of days."""
    numbers, days = np.random.default_rng(0), np.datetime64("2020-01-01") + np.arange(730)
    for count in (1, 200):
        sales = 50 + 10 * np.sin(np.arange(730) * 2 * np.pi / 7) + numbers.normal(size=(count, 730))
        columns = {"day": np.tile(days, count), "shop": np.arange(count).repeat(730), "y": sales.ravel()}
        path, config = write_columns(f"{folder}/sales.csv", columns), f"{folder}/sales.yaml"
        options = ["--target", "y", "--time", "day", "--group", "shop", "--horizon", 14, "--overwrite"]
        show(f"{count} series, init", command(*TRAINER, "init", path, "-o", config, *options))
        show(f"{count} series, train", train(config, folder))
        model = trainer.load(f"{folder}/run/best.model")
        show(f"{count} series, forecast", command(*TRAINER, "forecast", model.path, path))
        show_call(f"forecast {count}", functools.partial(model.forecast, columns), count)


def generation(folder):
    """Sampling characters from a recurrent network and from a transformer."""
    attention = {"residual": ["layer_norm", {"attention": {"heads": 4, "causal": True}}]}
    block = [attention, {"residual": ["layer_norm", {"linear": 288}, "gelu", {"linear": 96}]}]
    bodies = {
        "an LSTM of 256": [{"lstm": {"hidden_size": 256, "return_sequence": True}}],
        "three blocks of 96": ["positional_embedding", *block * 3, "layer_norm"],
    }
    for name, body in bodies.items():
        data = {"text": {"path": str(ROOT / "data/manual.txt.gz"), "stride": 2048}}
        config = {"data": data, "layers": [{"embedding": 96}, *body, "linear"], "training": {"epochs": 1}}
        model = trained(config, folder)
        show(f"{name}, generate 500", command(*TRAINER, "generate", model.path))
        for length in (50, 1000):
            show_call(
                f"generate {length:,}", functools.partial(trainer.generate, model, length=length), length
            )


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


SECTIONS = {
    section.__name__: section
    for section in (
        *(start, compiling, fashion, threads, predicting, rows, tables),
        *(texts, photos, folds, forecasts, generation),
    )
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as scratch:
            SECTIONS[section](scratch)
