"""Configs that between them use every way in which rows meet. Each epoch ends with a batch of one row."""

import numpy as np

from tests.language import sentences, text_config
from tests.samples import arrays_config, table_columns, table_config, write_table

DROPOUT = {"dropout": {"probability": 0.2}}
# 57 rows in all leave 33 for training, in four batches of eight and one of one.
ROWS = 57
SECTIONS = {
    "split": {"validation": 0.21, "test": 0.21},
    "optimizer": {"sgd": {"learning_rate": 0.02, "momentum": 0.5}},
    "training": {"epochs": 4, "batch_size": 8},
}


def dense(folder):
    # Batch norm cancels a bias before it, and Adam would scale the rounding in that gradient up to steps.
    layers = [{"linear": {"output_size": 8, "bias": False}}, "batch_norm", "relu", DROPOUT, "linear"]
    averaged = SECTIONS["training"] | {"average_epochs": 2}
    sections = SECTIONS | {"optimizer": {"adam": 0.01, "clip_norm": 0.5}, "training": averaged}
    loss = {"cross_entropy": {"class_weights": [1, 2, 3]}}
    return table_config(folder, rows=ROWS, layers=layers, loss=loss, **sections)


def convolutional(folder):
    random = np.random.default_rng(0)
    block = [{"convolution": {"channels": 4, "kernel": 3, "padding": 1}}, "batch_norm", "tanh"]
    config = arrays_config(
        folder,
        random.integers(0, 256, (ROWS, 6, 6, 2), np.uint8),
        np.arange(ROWS) % 3,
        layers=[*block, *block, "flatten", DROPOUT, "linear"],
        **SECTIONS,
    )
    config["data"]["arrays"]["augment"] = {"flip": True, "shift": 1}
    return config


def recurrent(folder):
    random = np.random.default_rng(0)
    layers = [
        {"embedding": {"vocabulary_size": 7, "output_size": 4}},
        {"gru": {"hidden_size": 5, "bidirectional": True, "return_sequence": True}},
        "batch_norm",
        {"lstm": {"hidden_size": 4, "num_layers": 2, "dropout": 0.2, "return_sequence": True}},
        {"attention": {"heads": 2}},
        "global_pool",
        "linear",
    ]
    tokens, targets = random.integers(0, 7, (ROWS, 5), np.int32), random.normal(size=ROWS)
    return arrays_config(folder, tokens, targets, layers=layers, **SECTIONS)


def padded(folder):
    """Rows weigh by their real steps, and some have none."""
    random = np.random.default_rng(0)
    tokens = random.integers(1, 7, (ROWS, 5)) * (np.arange(5) < random.integers(0, 6, (ROWS, 1)))
    layers = [{"embedding": 4}, "batch_norm", {"gru": {"hidden_size": 3, "return_sequence": True}}, "linear"]
    return arrays_config(folder, tokens, tokens % 3, layers=layers, **SECTIONS)


def lazy(folder):
    """Ranks read the same rows of a table so large that only those are summed."""
    tokens = np.random.default_rng(0).integers(0, 12, (ROWS, 3)) * 40
    layers = [{"embedding": {"vocabulary_size": 500, "output_size": 4}}, "flatten", "linear"]
    averaged = SECTIONS["training"] | {"average_epochs": 0.5}
    optimizer = {"adamw": 0.01, "clip_norm": 0.5, "lazy_embeddings": True}
    sections = SECTIONS | {"optimizer": optimizer, "training": averaged}
    return arrays_config(folder, tokens, np.arange(ROWS) % 3, layers=layers, **sections)


def enlarging(folder):
    random = np.random.default_rng(0)
    layers = [
        {"transposed_convolution": {"channels": 4, "stride": 2, "learning_rate_factor": 0.5}},
        {"residual": [{"group_norm": 2}, "hard_swish", {"drop_path": 0.3}]},
        {"slice": {"step": 2}},
        "flatten",
        "rms_norm",
        "l2_norm",
        "linear",
    ]
    images = random.integers(0, 256, (ROWS, 4, 4, 2), np.uint8)
    config = arrays_config(folder, images, np.arange(ROWS) % 3, layers=layers, **SECTIONS)
    config["data"]["arrays"]["augment"] = {"crop": 0.3, "rotation": 20}
    return config


def headed(folder):
    """Some batches, and more of a rank's shares, have no row with a kind."""
    columns = table_columns(ROWS)
    columns["kind"][np.arange(ROWS) % 4 > 0] = ""
    table = {"path": str(write_table(folder / "table.csv", columns)), "target": ["kind", "y"]}
    heads = {"kind": {}, "y": {"weight": 0.5}}
    return {"data": {"table": table}, "layers": [{"linear": {"output_size": 4}}], "heads": heads, **SECTIONS}


def language(folder):
    layers = [{"embedding": 4}, {"rnn": {"hidden_size": 4, "return_sequence": True}}, DROPOUT, "linear"]
    return text_config(folder, sentences()[: 8 * (ROWS + 1)], layers) | SECTIONS


NETWORKS = [dense, convolutional, recurrent, padded, lazy, enlarging, headed, language]
