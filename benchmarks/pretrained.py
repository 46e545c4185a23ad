"""Pretrained models from the command to a scored model beside PyTorch, and predicting beside ONNX Runtime.

python -m benchmarks.pretrained texts TRAIN.csv TEST.csv    tunes MiniLM on columns of a text and a label
python -m benchmarks.pretrained photos TRAIN TEST           trains a head on a frozen DINOv2, from folders
"""

import argparse
import csv
import gzip
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import trainer
from benchmarks.runs import command, train

HEAD = {"linear": {"initializer": {"constant": 0}}}


def split(rows, label, every):
    """Each class's tenth rows validate, of one in `every`."""
    classes = defaultdict(list)
    for row in rows:
        classes[label(row)].append(row)
    numbered = [pair for own in classes.values() for pair in enumerate(own[::every])]
    return [[row for number, row in numbered if (number % 10 == 1) == held] for held in (False, True)]


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def paths(folder, suffix=""):
    return {
        key: f"{folder}/{name}{suffix}"
        for key, name in (("path", "train"), ("validation_path", "validation"), ("test_path", "test"))
    }


def texts(arguments, folder):
    """Writes the splits. Returns the recipe that `init` drafts for many classes, and the test texts."""
    test = rows_of(arguments.test)[:: arguments.every]
    splits = [*split(rows_of(arguments.train), lambda row: row[1], arguments.every), test]
    for path, rows in zip(paths(folder, ".csv").values(), splits, strict=True):
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["text", "label"], *rows])
    epochs = arguments.epochs or 5
    return {
        "data": {"table": {**paths(folder, ".csv"), "target": "label", "types": {"text": "text"}}},
        "layers": [{"pretrained": "sentence-transformers/all-MiniLM-L6-v2"}, "layer_norm", HEAD],
        "loss": {"cross_entropy": {"label_smoothing": 0.05}},
        "optimizer": {
            "adamw": {"learning_rate": 0.002, "weight_decay": 0.01, "spare_biases": True},
            "schedule": {"cosine": {}, "warmup_epochs": epochs / 10},
        },
        "training": {"epochs": epochs, "batch_size": 32, "average_epochs": epochs / 8},
    }, [text for text, _ in test]


def photos(arguments, folder):
    """Links the splits. Returns the recipe that `init` drafts for one frozen body, and the test files."""
    found, test = (sorted(each.resolve().glob("*/*")) for each in (arguments.train, arguments.test))
    splits = [*split(found, lambda file: file.parent, arguments.every), test[:: arguments.every]]
    for path, files in zip(paths(folder).values(), splits, strict=True):
        for file in files:
            Path(path, file.parent.name).mkdir(parents=True, exist_ok=True)
            Path(path, file.parent.name, file.name).symlink_to(file)
    epochs, body = arguments.epochs or 200, {"model": "facebook/dinov2-small", "frozen": True}
    return {
        "data": {"images": {**paths(folder), "size": [224, 224]}},
        "layers": [{"pretrained": body}, "layer_norm", {"dropout": 0.2}, HEAD],
        "loss": "cross_entropy",
        "optimizer": {"adamw": {"weight_decay": 0.1, "spare_biases": True}, "schedule": "cosine"},
        "training": {"epochs": epochs, "batch_size": 32, "average_epochs": epochs / 8},
    }, list(map(str, splits[-1]))


def show(name, result, folder):
    accuracy = json.loads(Path(folder, "metrics.json").read_text())["test"]["accuracy"]
    print(f"{name}: {result[0]:.1f} s, {result[1]:,.0f} MB, test accuracy {accuracy:.4f}", flush=True)


def rows_a_second(predict, count):
    """In the best of three calls, of which the first also compiles and allocates."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        predict()
        times.append(time.perf_counter() - started)
    return count / min(times)


def predicting(kind, rows, folder):
    """From raw texts or files to the classes' scores, with each model loaded already."""
    from benchmarks.peers import in_onnx_runtime

    path, data = f"{folder}/run/best.model", {"text": rows} if kind == "texts" else rows
    rates = {}
    for precision in ("float32", "bfloat16"):
        model = trainer.load(path, precision=precision)
        rates[precision] = rows_a_second(lambda model=model: model.predict(data), len(rows))
    if kind == "texts":
        predict, settings = in_onnx_runtime.for_texts(rows, len(model.classes), folder)
    else:
        trainer.export(path, export := f"{folder}/ours.onnx")
        predict, settings = in_onnx_runtime.for_photos(rows, export, folder)
    peer = rows_a_second(predict, len(rows))
    print(f"ONNX Runtime, {settings}: {peer:,.1f} rows/s")
    for precision, rate in rates.items():
        print(f"trainer in {precision}: {rate:,.1f} rows/s, {rate / peer:.2f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["texts", "photos"])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--epochs", type=int, help="5 for texts and 200 for photos by default")
    parser.add_argument("--every", type=int, default=1, help="take one row in this many, for a trial")
    parser.add_argument("--skip", nargs="+", default=[], choices=["pytorch", "predicting"])
    arguments = parser.parse_args()
    # Both sides then find the models in the cache without asking the network.
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        prepare, script = (texts, "minilm") if arguments.kind == "texts" else (photos, "dinov2")
        config, rows = prepare(arguments, folder)
        show("trainer", ours := train(config | {"precision": "bfloat16"}, folder), f"{folder}/run")
        if "pytorch" not in arguments.skip:
            peer = command(
                sys.executable, f"benchmarks/peers/{script}_script.py", folder, config["training"]["epochs"]
            )
            show("PyTorch", peer, folder)
            print(f"{peer[0] / ours[0]:.2f} times as fast, in {ours[1] / peer[1]:.0%} of the memory")
        if "predicting" not in arguments.skip:
            predicting(arguments.kind, rows, folder)


if __name__ == "__main__":
    main()
