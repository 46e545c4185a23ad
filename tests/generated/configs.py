"""Seeded whole configs, with their data."""

import csv
import random
from dataclasses import dataclass

import numpy as np

from tests.layers.random_networks import ACTIVATIONS, output_shape, random_layer
from trainer.graph import fixed_size

# Neighbouring seeds share the shapes of their data, as a user's runs do. They then share compiled kernels,
# which is how one program could leak into the next.
FAMILY = 8
BATCHES = (1, 2, 3, 257, 16)
INPUTS = ("bytes", "bytes", "bytes", "floats", "tokens", "table", "table", "series")
CLASS_LOSSES = ("cross_entropy", "negative_log_likelihood")
VALUE_LOSSES = ("mean_squared_error", "mean_absolute_error", "huber")
LOSSES = (*CLASS_LOSSES, "binary_cross_entropy", *VALUE_LOSSES)
OPTIMIZERS = ("sgd", "adam", "adamw", "rmsprop", "adagrad")
WIDTHS = (1, 2, 3, 5, 8, 17, 33)
_BATCH_VALUES = 60_000
# Tests pin seeds below this, so those must keep their configs. Later seeds also draw from the additions.
FIRST_WITH_ADDITIONS = 1000


@dataclass
class Generated:
    """A config, and its inputs as a user would pass them to `predict`: an array or a dict of columns."""

    config: dict
    inputs: object


def generate(seed, folder):
    """Writes the data into `folder`."""
    family, dice = random.Random(f"family {seed // FAMILY}"), random.Random(seed)
    numbers = np.random.default_rng(seed)
    has_additions = seed >= FIRST_WITH_ADDITIONS
    kind, batch = family.choice(INPUTS), family.choice(BATCHES)
    rows = batch + family.choice((13, 20))
    loss, width = dice.choice(LOSSES), family.choice((2, 3, 5))
    if kind in ("table", "series"):
        inputs, data, layers = _table(kind, rows, loss, width, family, dice, numbers, folder)
        shape = (*([data[kind]["window"]] if kind == "series" else []), layers[-1]["linear"])
        hidden, shape = _hidden_layers(dice, shape, batch, has_additions)
        layers += [*hidden, "flatten", "linear"]
    else:
        inputs = _array(kind, rows, batch, family, numbers)
        layers = [{"embedding": dice.choice(WIDTHS)}] if kind == "tokens" else []
        shape = (*inputs.shape[1:], *(layer["embedding"] for layer in layers))
        hidden, shape = _hidden_layers(dice, shape, batch, has_additions)
        # Otherwise there is a target for each pixel or step.
        pooled = len(shape) > 1 and (dice.random() < 0.75 or 1 in shape[:-1])
        layers += [*hidden, *([dice.choice(("flatten", "global_pool"))] if pooled else []), "linear"]
        targets = _targets(loss, (rows, *(() if pooled else shape[:-1])), width, dice, numbers)
        arrays = {"inputs": inputs, "targets": targets}
        if dice.random() < 0.2:
            arrays["weights"] = numbers.uniform(0.1, 3, rows)
        data = {"arrays": {name: str(folder / f"{name}.npy") for name in arrays}}
        for name, array in arrays.items():
            np.save(data["arrays"][name], array)
        if inputs.ndim == 4 and dice.random() < 0.6:
            options = {"flip": True, "shift": dice.randint(1, 3), "brightness": 0.3, "cutout": 3}
            if has_additions:
                options |= {"crop": 0.4, "rotation": dice.choice((10, 180))}
            data["arrays"]["augment"] = augment = _some(dice, 0.6, **options) | {"invariant_targets": True}
            if targets.ndim > 2 and np.remainder(targets.shape[1:3], inputs.shape[1:3]).any():
                # Such a target could not follow a shift of one pixel.
                augment.pop("shift", None)
    layers += {"negative_log_likelihood": ["log_softmax"], "binary_cross_entropy": ["sigmoid"]}.get(loss, [])
    config = {
        "seed": seed // FAMILY,
        "data": data,
        "split": {"validation": 0, "test": 0},
        "layers": layers,
        "loss": _loss(loss, dice),
        "optimizer": _optimizer(dice, fixed_size(shape)),
        "training": {"epochs": 3, "batch_size": batch, **_some(dice, 0.1, average_epochs=1)},
    }
    return Generated(config, inputs)


def _some(dice, chance, **options):
    return {name: value for name, value in options.items() if dice.random() < chance}


def _array(kind, rows, batch, family, numbers):
    if kind == "tokens":
        return numbers.integers(family.choice((2, 7, 40, 300)), size=(rows, family.choice((1, 4, 9))))
    sides = (4, 5, 8) if batch > 16 else (4, 7, 8, 16, 17)
    axes = 2 if kind == "bytes" else family.choice((0, 1, 2))
    shape = [*family.choices(sides, k=axes), family.choice((1, 3, 3, 4) if axes == 2 else WIDTHS)]
    if kind == "floats":
        return numbers.normal(family.choice((0, 0, 3)), 1, (rows, *shape)).astype(np.float32)
    images = numbers.integers(256, size=(rows, *shape), dtype=np.uint8)
    if family.random() < 0.3:
        # A blank margin gives ties in pooling, and exact zeros at a ReLU.
        images[:, : shape[0] // 2] = 0
    return images.transpose(0, 3, 1, 2).copy() if family.random() < 0.3 else images


def _targets(loss, shape, width, dice, numbers):
    if loss in VALUE_LOSSES:
        return numbers.normal(5, 2, (*shape, dice.choice((1, width)))).astype(np.float32)
    if loss == "cross_entropy" and dice.random() < 0.25:
        return numbers.dirichlet(np.ones(width), shape).astype(np.float32)
    if loss == "binary_cross_entropy":
        shape, width = (*shape, dice.choice((1, width))), 2
    return numbers.permutation(np.arange(fixed_size(shape)) % width).reshape(shape)


def _table(kind, rows, loss, width, family, dice, numbers, folder):
    """The columns, the `data` section, and first layers that lead to a known width."""
    columns = {
        "amount": numbers.lognormal(3, 1, rows).round(2),
        "level": numbers.normal(-40, 3, rows).round(3),
        "colour": numbers.choice(["red", "green", "blue"], rows).astype(object),
        "shop": numbers.choice(list("abcdefg"), rows).astype(object),
    }
    columns = {name: columns[name] for name in family.sample(sorted(columns), family.randint(2, 4))}
    if kind == "table" and "level" in columns and family.random() < 0.5:
        columns["level"][1::5] = np.nan
    if loss in VALUE_LOSSES:
        target = numbers.normal(5, 2, rows).round(3)
    else:
        classes = np.array(list("pqrsu"[: 2 if loss == "binary_cross_entropy" else width]), object)
        target = classes[np.arange(rows) % len(classes)]
    with (folder / "table.csv").open("w", newline="") as file:
        cells = zip(*columns.values(), target, strict=True)
        csv.writer(file).writerows([[*columns, "y"], *([x if x == x else "" for x in row] for row in cells)])
    features = {
        "numbers": family.choice(("standard", "quantile", "log", "piecewise_linear", "robust", "periodic")),
        "categories": family.choice(("one_hot", "embedding")),
        "bins": family.choice((2, 5)),
        "embedding_size": family.choice(WIDTHS[:5]),
    }
    options = {"path": str(folder / "table.csv"), "target": "y", "features": features}
    if kind == "series":
        horizon = dice.randint(1, 2) if loss in VALUE_LOSSES else 1
        options |= {"window": family.choice((2, 5)), "horizon": horizon}
        columns["y"] = target
    layers = [{"linear": dice.choice(WIDTHS)}]
    if dice.random() < 0.2:
        layers = [{"tanh": {"name": "squashed"}}, {"concat": {"inputs": ["input", "squashed"]}}, *layers]
    return columns, {kind: options}, layers


def _hidden_layers(dice, shape, batch, has_additions):
    """One to three layers or blocks, and the shape after them."""
    layers, left = [], dice.choice((1, 1, 2, 2, 3))
    while left:
        draw = _added_block if has_additions and dice.random() < 0.4 else _block
        block = draw(dice, shape, f"block{left}")
        result = output_shape(block, shape, batch_size=batch)
        if result and fixed_size(result) <= max(fixed_size(shape), _BATCH_VALUES // max(batch, 12)):
            layers, shape, left = layers + block, result, left - 1
    return layers, shape


def _block(dice, shape, name):
    def named(layer, **options):
        return {"sequential": {"layers": [layer], **options}}

    layer, activation = random_layer(dice, shape, WIDTHS), dice.choice(ACTIVATIONS)
    match dice.randrange(12):
        case 0:
            branch = named(random_layer(dice, shape, WIDTHS), name=f"{name}_branch")
            join = {dice.choice(("add", "multiply", "concat")): {"inputs": [name, f"{name}_branch"]}}
            return [named(layer, name=name), branch, join]
        case 1:
            return [named(layer, name=name), activation, named(layer, share=name)]
        case 2:
            return [named(layer, frozen=True)]
        case 3:
            return [{"residual": {"layers": [layer, activation], "projection": True}}]
        case 4 if len(shape) > 1:
            return [{"permute": dice.sample(range(len(shape)), len(shape))}, layer]
        case 5 if len(shape) > 1:
            return [{"permute": dice.sample(range(len(shape)), len(shape))}, "batch_norm"]
        case 6 if len(shape) == 3:
            # Wide enough, and bounded, for Winograd's method.
            wide = {"convolution": {"channels": 32, "kernel": dice.choice((3, 3, 5)), "padding": "same"}}
            return [wide, dice.choice(("batch_norm", "tanh")), activation, wide]
    return [layer]


def _added_block(dice, shape, name):
    def per_axis(*choices):
        return [dice.choice(choices) for _ in shape[1:]]

    groups = dice.choice([count for count in (1, 2, 3, shape[-1]) if shape[-1] % count == 0])
    cut = {"axis": dice.randrange(len(shape)), "start": dice.choice((0, 1, -3)), "step": dice.randint(1, 3)}
    branch = [{"linear": shape[-1]}, {"drop_path": 0.3}]
    choices = [
        ["hard_swish"],
        [{"slice": cut | _some(dice, 0.5, stop=dice.choice((2, -1)))}],
        # A large epsilon, because dividing by a tiny spread would magnify rounding without limit.
        [{"group_norm": {"groups": groups, "epsilon": 0.01}}],
        [{dice.choice(("rms_norm", "l2_norm")): {"epsilon": 0.01}}],
        [{"residual": branch}],
        [
            {"tanh": {"name": name}},
            {"linear": {"output_size": dice.choice((1, shape[-1])), "name": f"{name}_branch"}},
            {"subtract": {"inputs": dice.sample([name, f"{name}_branch"], 2)}},
        ],
    ]
    scaled = [{"linear": dice.choice(WIDTHS), "learning_rate_factor": dice.choice((0, 0.5, 2))}, "tanh"]
    choices.append([{"sequential": {"layers": scaled, **_some(dice, 0.5, learning_rate_factor=0.3)}}])
    if len(shape) > 1:
        transposed = {
            "channels": max(dice.choice(WIDTHS) // groups, 1) * groups,
            "kernel": per_axis(1, 2, 3, 4),
            "stride": per_axis(1, 2, 2, 3),
            "dilation": per_axis(1, 1, 1, 2),
            "padding": dice.choice((0, 1, "same")),
            "groups": groups,
            **_some(dice, 0.3, output_padding=per_axis(0, 1), bias=False),
        }
        choices += [[{"transposed_convolution": transposed}]] * 3
    return dice.choice(choices)


def _loss(kind, dice):
    options = _some(dice, 0.15, scale=3, max_gradient=0.2)
    if kind not in VALUE_LOSSES:
        options |= _some(dice, 0.25, label_smoothing=0.1, class_weights="balanced")
    return {kind: options | (_some(dice, 0.5, delta=0.3) if kind == "huber" else {})}


def _optimizer(dice, features):
    kind = dice.choice(OPTIMIZERS)
    schedule = dice.choice(("cosine", "polynomial", "exponential", {"step": 1}, "reduce_on_plateau"))
    # With many features, a larger rate would overflow float32 within three steps.
    options = {"learning_rate": min(0.03, 1 / features) if kind == "sgd" else 0.003}
    options |= _some(dice, 0.1, weight_decay=0.1, l1_decay=0.01, clip_value=0.05, clip_norm=0.5)
    options |= _some(dice, 0.25, schedule=dice.choice((schedule, {"constant": {"warmup_epochs": 1.5}})))
    if kind in ("sgd", "rmsprop") and dice.random() < 0.5:
        options |= {"momentum": 0.9, **(_some(dice, 0.5, nesterov=True) if kind == "sgd" else {})}
    return {kind: options | (_some(dice, 0.5, spare_biases=True) if kind == "adamw" else {})}
