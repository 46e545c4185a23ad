"""Seeded random networks with awkward sizes, for holding any backend against the reference."""

import random

from tests.layers.trials import Trial, layer_specs
from tests.rounding import assert_agrees
from trainer import graph
from trainer.errors import ConfigError
from trainer.layers import Network

# Either side of each vector width.
WIDTHS = (1, 2, 3, 5, 7, 9, 12, 15, 17, 20, 31, 33, 47, 65)
MAX_VALUES = 8000
ACTIVATIONS = ("relu", "leaky_relu", "clipped_relu", "tanh", "sigmoid", "gelu", "silu")


def random_network(seed):
    """A `Trial` of three to seven layers on flat, token, sequence or image input. Call `.build()` on it."""
    dice = random.Random(seed)
    sides = [dice.randint(3, 13) for _ in range(dice.choice((0, 1, 2, 2)))]
    vocabulary = dice.choice(WIDTHS[3:]) if len(sides) == 1 and dice.random() < 0.3 else 0
    shape = tuple(sides) if vocabulary else (*sides, dice.choice(WIDTHS[:11]))
    layers = [{"embedding": dice.choice(WIDTHS[1:10])}] if vocabulary else []
    length = dice.randint(3, 7)
    while len(layers) < length:
        layer = random_layer(dice, output_shape(layers, shape, vocabulary))
        result = output_shape([*layers, layer], shape, vocabulary)
        if result and graph.fixed_size(result) <= MAX_VALUES:
            layers.append(layer)
    return Trial(f"network {seed}", layers, shape, vocabulary, rows=dice.choice((3, 5, 7, 17)), seed=seed)


def assert_matches_reference(backend, trial, training=True):
    """Outputs, running statistics and every gradient, against the reference in float64."""
    trial.build(training)
    assert_agrees(trial.run(backend), trial.run)


def output_shape(layers, shape, vocabulary=0, **options):
    """None if the layers do not fit."""
    x = graph.placeholder("x", (graph.BATCH, *shape), "int" if vocabulary else "float")
    try:
        return Network(layer_specs(layers), vocabulary_size=vocabulary, **options).build(x).output.shape[1:]
    except ConfigError:
        return None


def random_layer(dice, shape, widths=WIDTHS):
    def flag():
        return dice.random() < 0.5

    def per_axis(*choices):
        return [dice.choice(choices) for _ in shape[1:]]

    width, padding = dice.choice(widths), dice.choice((0, 1, "same"))
    choices = [
        {"linear": {"output_size": width, "bias": flag()}},
        {"linear": width},
        dice.choice(ACTIVATIONS),
        dice.choice(ACTIVATIONS),
        dice.choice(("softmax", "log_softmax", "flatten", {"dropout": 0.25})),
        # A large epsilon, because dividing by a tiny spread would magnify rounding without limit.
        {dice.choice(("batch_norm", "layer_norm")): {"epsilon": 0.01}},
        {"residual": [{"linear": width}, dice.choice(ACTIVATIONS), {"linear": shape[-1]}]},
    ]
    if len(shape) > 1:
        groups = dice.choice([1, *(count for count in (1, 2, 3, shape[-1]) if shape[-1] % count == 0)])
        convolution = {
            "channels": max(width // groups, 1) * groups,
            "kernel": per_axis(1, 2, 3, 3, 5),
            "stride": per_axis(1, 1, 2, 3),
            "dilation": per_axis(1, 1, 1, 2),
            "padding": padding,
            "groups": groups,
            "bias": flag(),
        }
        pool = {"kernel": per_axis(2, 3), "stride": per_axis(1, 2, 3), "padding": padding}
        rarer = [
            {"global_pool": dice.choice(("average", "max", "sum", "min"))},
            {"upsample": {"factor": per_axis(1, 2, 3), "mode": dice.choice(("nearest", "linear"))}},
            {"permute": dice.sample(range(len(shape)), len(shape))},
            "pixel_shuffle",
        ]
        choices += [{"convolution": convolution}] * 4
        choices += [{"max_pool": pool}, {"average_pool": pool}, dice.choice(rarer)]
    if len(shape) == 2:
        recurrent = {
            "hidden_size": dice.choice(widths[:11]),
            "bidirectional": flag(),
            "return_sequence": flag(),
        }
        choices += [{kind: recurrent} for kind in ("lstm", "gru", "rnn")]
        choices += [{"attention": {"heads": dice.randint(1, 3), "causal": flag()}}, "positional_embedding"]
    return dice.choice(choices)
