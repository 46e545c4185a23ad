"""The networks that the benchmarks time. Ours and every peer are built from the same layer lists."""

import random
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    """A classifier trained with Adam and cross-entropy on random float32 inputs."""

    shape: tuple
    batch: int
    classes: int
    hidden: list
    columns: int = 0
    """If set, ours is whatever `trainer init` drafts for a table of this many number columns.

    The peers then get the same layers, over features that are encoded already, and average no weights.
    """

    @property
    def layers(self):
        return [*self.hidden, linear(self.classes)]

    def arrays(self, batches):
        numbers = np.random.default_rng(0)
        inputs = numbers.standard_normal((batches * self.batch, *self.shape), np.float32)
        return inputs, np.arange(len(inputs), dtype=np.int32) % self.classes


def kind_and_options(layer):
    return (layer, {}) if isinstance(layer, str) else next(iter(layer.items()))


def linear(size):
    return {"linear": {"output_size": size}}


def dense(*sizes, activation="relu"):
    return [layer for size in sizes for layer in (linear(size), activation)]


def convolution(channels, kernel=3, stride=1, groups=1, padding=None, bias=True):
    padding = kernel // 2 if padding is None else padding
    options = {"kernel": kernel, "stride": stride, "groups": groups, "padding": padding, "bias": bias}
    return {"convolution": {"channels": channels, **options}}


def normalized(*arguments, **options):
    return [convolution(*arguments, **options, bias=False), "batch_norm", "relu"]


def residual(*layers, projection=False):
    return {"residual": {"layers": list(layers), "projection": projection}}


def resnet(widths, blocks):
    layers = normalized(widths[0])
    for width in widths:
        for block in range(blocks):
            shrinks = block == 0 and width != widths[0]
            body = [*normalized(width, stride=1 + shrinks), *normalized(width)[:2]]
            layers += [residual(*body, projection=shrinks), "relu"]
    return [*layers, "global_pool"]


def separable(channels, *stages):
    layers = normalized(channels)
    for width, stride in stages:
        layers += [*normalized(channels, stride=stride, groups=channels), *normalized(width, 1)]
        channels = width
    return [*layers, "global_pool"]


def transformer(width, heads, depth):
    block = [
        residual("layer_norm", {"attention": {"heads": heads}}),
        residual("layer_norm", linear(4 * width), "gelu", linear(width)),
    ]
    return [linear(width), *block * depth, "layer_norm", "global_pool"]


POOL = {"max_pool": {"kernel": 2}}
LENET = [
    *(convolution(20, 5, padding=0), "relu", POOL),
    *(convolution(50, 5, padding=0), "relu", POOL),
    *("flatten", *dense(500)),
]
VGG = [
    *(*normalized(32), *normalized(32), POOL),
    *(*normalized(64), *normalized(64), POOL),
    *(*normalized(128), "global_pool"),
]

WORKLOADS = {
    "tabular": Workload((100,), 64, 2, dense(128, 64)),
    "mlp": Workload((784,), 128, 10, dense(512, 256)),
    "lenet": Workload((28, 28, 1), 64, 10, LENET),
    "vgg": Workload((32, 32, 3), 64, 10, VGG),
    "lstm": Workload((50, 8), 32, 2, [{"lstm": {"hidden_size": 64}}]),
    "wide": Workload((784,), 512, 10, dense(2048, 2048)),
    "resnet": Workload((32, 32, 3), 64, 10, resnet((16, 32, 64), 3)),
    "depthwise": Workload((32, 32, 3), 64, 10, separable(32, (64, 1), (128, 2), (128, 1), (256, 2))),
    "drafted": Workload((8 * 128,), 128, 2, [*dense(128), {"dropout": {"probability": 0.2}}] * 2, columns=8),
    "gru": Workload((40, 16), 64, 4, [{"gru": {"hidden_size": 96}}]),
    "transformer": Workload((32, 16), 32, 4, transformer(64, 4, 2)),
}
# Too large to time on a CPU. The second has MiniLM's six blocks, over 128 tokens that are embedded already.
LARGE_WORKLOADS = {
    "resnet-512": Workload((32, 32, 3), 512, 10, resnet((16, 32, 64), 3)),
    "minilm-sized": Workload((128, 384), 32, 20, transformer(384, 12, 6)),
}


def variation(seed):
    """A dense, convolutional or recurrent network in turn, of sizes that suit no vector width."""
    between = random.Random(seed).randint
    batch, classes = between(20, 150), between(2, 30)
    if seed % 3 == 0:
        sizes = [between(30, 700) for _ in range(between(1, 3))]
        layers = dense(*sizes, activation=["relu", "tanh", "gelu"][between(0, 2)])
        return Workload((between(10, 900),), batch, classes, layers)
    if seed % 3 == 1:
        layers = []
        for low, high in ((7, 40), (20, 90)):
            layers += [convolution(between(low, high), 2 * between(1, 2) + 1), "relu", POOL]
        shape = (between(15, 40), between(15, 40), between(1, 5))
        return Workload(shape, batch, classes, [*layers, "flatten", *dense(between(30, 200))])
    layer = {["lstm", "gru"][between(0, 1)]: {"hidden_size": between(20, 150)}}
    return Workload((between(10, 70), between(3, 30)), batch, classes, [layer])


def workload(name):
    """One of `WORKLOADS` or `LARGE_WORKLOADS`, or `random-SEED`."""
    if name.startswith("random-"):
        return variation(int(name.removeprefix("random-")))
    return (WORKLOADS | LARGE_WORKLOADS)[name]
