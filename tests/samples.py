"""Small data sets and configs, written into a test's own folder."""

import json
from pathlib import Path

import numpy as np
import yaml

import trainer

ROOT = Path(__file__).parent.parent
CLASSES = ["no", "on", "010"]


def table_columns(rows=120, seed=0):
    """`kind` follows from `x` and `y`, and `price` is a large number that follows from `x` and `shop`."""
    random = np.random.default_rng(seed)
    kinds = np.arange(rows) % 3
    x = np.round(random.normal(kinds * 2.0, 0.7), 3)
    shops = random.integers(0, 2, rows)
    return {
        "x": x,
        "y": np.round(random.normal((kinds == 1) * 2.0, 0.7), 3),
        "shop": np.array(["north", "south"])[shops],
        "price": np.round(50_000 + 3_000 * x + 2_000 * shops + random.normal(0, 100, rows), 2),
        "kind": np.array(CLASSES)[kinds],
    }


def write_table(path, columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return Path(path)


def table_config(folder, target="kind", rows=120, **sections):
    path = write_table(folder / "table.csv", table_columns(rows))
    ignore = ["price" if target == "kind" else "kind"]
    return {
        "data": {"table": {"path": str(path), "target": target, "ignore": ignore}},
        "split": {"validation": 0.2, "test": 0.2},
        "layers": [{"linear": {"output_size": 8}}, "relu", "linear"],
        "optimizer": {"adam": {"learning_rate": 0.03}},
        "training": {"epochs": 6, "batch_size": 16},
        **sections,
    }


def arrays_config(folder, inputs, targets, **sections):
    np.save(folder / "inputs.npy", inputs)
    np.save(folder / "targets.npy", targets)
    paths = {"inputs": str(folder / "inputs.npy"), "targets": str(folder / "targets.npy")}
    return {"data": {"arrays": paths}, "layers": ["linear"], "training": {"epochs": 2}, **sections}


def write_config(path, config):
    Path(path).write_text(yaml.safe_dump(config, sort_keys=False))
    return Path(path)


def read_history(folder):
    """The history without its timings."""
    records = [json.loads(line) for line in (Path(folder) / "history.jsonl").read_text().splitlines()]
    return [{key: value for key, value in record.items() if key != "seconds"} for record in records]


def weight_bytes(path):
    return {name: array.tobytes() for name, array in trainer.load(path).weights.items()}


def outcome(folder):
    """Everything that must be the same, bit for bit, when a run is repeated."""
    folder = Path(folder)
    weights = [weight_bytes(folder / name) for name in ("best.model", "last.checkpoint")]
    return weights, read_history(folder), json.loads((folder / "metrics.json").read_text())


def snapshot(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).iterdir()}
