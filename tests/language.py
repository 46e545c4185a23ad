"""Small texts and language models."""

from pathlib import Path

import numpy as np

import trainer
from trainer.backends import open_backend
from trainer.config.loader import read_config
from trainer.training.plan import make_plan

WORDS = ["the", "cat", "sat", "on", "a", "mat", "café"]
RECURRENT = [{"embedding": 8}, {"lstm": {"hidden_size": 16, "return_sequence": True}}, "linear"]
STACKED = [
    {"embedding": 8},
    {"residual": ["layer_norm", {"gru": {"hidden_size": 8, "num_layers": 2, "return_sequence": True}}]},
    {"lstm": {"hidden_size": 6, "return_sequence": True}},
    {"rnn": {"hidden_size": 5, "return_sequence": True}},
    "dropout",
    "linear",
    "log_softmax",
]
TRANSFORMER = [
    {"embedding": 8},
    "positional_embedding",
    {"residual": ["layer_norm", {"attention": {"heads": 2, "causal": True}}]},
    "gelu",
    "linear",
]
CONVOLUTIONAL = [{"embedding": 8}, {"convolution": {"channels": 8, "padding": [2, 0]}}, *RECURRENT[1:]]


def sentences(lines=60):
    return "".join(" ".join(row) + "\n" for row in np.random.default_rng(0).choice(WORDS, (lines, 4)))


def text_config(folder=".", text=None, layers=RECURRENT, **options):
    path = Path(folder, "text.txt")
    path.write_text(sentences() if text is None else text, "utf-8")
    return {
        "data": {"text": {"path": str(path), "window": 8, **options}},
        "layers": layers,
        "optimizer": {"adam": 0.03},
        "training": {"epochs": 2, "batch_size": 7},
    }


def plan_of(config):
    return make_plan(read_config(config), trainer.Observer())


def random_model(config, backend=None, scale=0.7):
    """Untrained, with weights large enough that every character has a say."""
    plan, random = plan_of(config), np.random.default_rng(0)
    model = trainer.Model(plan.definition, plan.network, backend or open_backend("reference"))
    model.set_weights(
        {name: scale * random.standard_normal(each.shape, np.float32) for name, each in model.weights.items()}
    )
    return model
