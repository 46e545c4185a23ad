"""The networks that the benchmarks time. Ours and every peer are built from the same layer lists."""

import itertools
import random
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Workload:
    """A classifier trained with Adam and cross-entropy on random float32 inputs, or on tokens."""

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

    @property
    def vocabulary(self):
        """The rows of the embedding that reads the inputs, or None. Its Adam is lazy, but for JAX."""
        return kind_and_options(self.layers[0])[1].get("vocabulary_size")

    def arrays(self, batches):
        numbers, shape = np.random.default_rng(0), (batches * self.batch, *self.shape)
        if self.vocabulary:
            # Zipf's law, as for words and customers: a few tokens are in every batch, and most are rare.
            ranks = (self.vocabulary ** numbers.random(shape)).astype(np.int32)
            inputs = numbers.permutation(self.vocabulary).astype(np.int32)[ranks]
        else:
            inputs = numbers.standard_normal(shape, np.float32)
        return inputs, np.arange(len(inputs), dtype=np.int32) % self.classes


def kind_and_options(layer):
    return (layer, {}) if isinstance(layer, str) else next(iter(layer.items()))


def spelled_out(layers, numbers=None):
    """As a config has them. Only here is there a `gate`, which multiplies its input by its layers' output."""
    numbers, result = numbers or itertools.count(), []
    for layer in layers:
        kind, options = kind_and_options(layer)
        if "layers" in options:
            layer = {kind: {**options, "layers": spelled_out(options["layers"], numbers)}}
        if kind == "gate":
            names = [f"gated{(number := next(numbers))}", f"gate{number}"]
            result[-1] = {"sequential": {"layers": [result[-1]], "name": names[0]}}
            result.append({"sequential": {**layer[kind], "name": names[1]}})
            layer = {"multiply": {"inputs": names}}
        result.append(layer)
    return result


def linear(size):
    return {"linear": {"output_size": size}}


def dense(*sizes, activation="relu"):
    return [layer for size in sizes for layer in (linear(size), activation)]


def convolution(channels, kernel=3, stride=1, groups=1, padding=None, bias=True):
    padding = kernel // 2 if padding is None else padding
    options = {"kernel": kernel, "stride": stride, "groups": groups, "padding": padding, "bias": bias}
    return {"convolution": {"channels": channels, **options}}


def normalized(*arguments, activation="relu", **options):
    return [convolution(*arguments, **options, bias=False), "batch_norm", activation]


def embedding(rows, width):
    return {"embedding": {"vocabulary_size": rows, "output_size": width}}


def residual(*layers, projection=False):
    return {"residual": {"layers": list(layers), "projection": projection}}


def resnet(widths, blocks, stem=None):
    layers = list(stem or normalized(widths[0]))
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


def mobilenet(channels, stages):
    """Inverted residuals. A stage is its kernel, inner and outer channels, stride and squeezed channels."""
    layers = normalized(channels, stride=2, activation="silu")
    for kernel, inner, outer, stride, squeezed in stages:
        body = normalized(inner, 1, activation="silu") if inner != channels else []
        body += normalized(inner, kernel, stride, groups=inner, activation="silu")
        if squeezed:
            excite = ["global_pool", *dense(squeezed, activation="silu"), linear(inner), "sigmoid"]
            body.append({"gate": {"layers": excite}})
        body += normalized(outer, 1)[:2]
        layers += [residual(*body)] if (stride, outer) == (1, channels) else body
        channels = outer
    layers += normalized(6 * channels, 1, activation="silu")
    return [*layers, "global_pool", *dense(1024, activation="silu")]


def vit(patch, width, heads, depth):
    patches = [convolution(width, patch, patch, padding=0), {"reshape": {"shape": [-1, width]}}]
    return [*patches, "positional_embedding", *transformer(width, heads, depth)[1:]]


def bert(words, width, heads, depth):
    dropout = {"dropout": {"probability": 0.1}}
    block = [
        *(residual({"attention": {"heads": heads, "dropout": 0.1}}, dropout), "layer_norm"),
        *(residual(linear(4 * width), "gelu", linear(width), dropout), "layer_norm"),
    ]
    stem = [embedding(words, width), "positional_embedding", "layer_norm", dropout]
    return [*stem, *block * depth, "global_pool"]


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
RESNET_STEM = [*normalized(64, 7, 2), {"max_pool": {"kernel": 3, "stride": 2, "padding": 1}}]
# Those of MobileNetV3-Small (Howard et al., 2019).
MOBILENET_STAGES = [
    *((3, 16, 16, 2, 8), (3, 72, 24, 2, 0), (3, 88, 24, 1, 0)),
    *((5, 96, 40, 2, 24), (5, 240, 40, 1, 64), (5, 240, 40, 1, 64), (5, 120, 48, 1, 32), (5, 144, 48, 1, 40)),
    *((5, 288, 96, 2, 72), (5, 576, 96, 1, 144), (5, 576, 96, 1, 144)),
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
    "resnet-18": Workload((128, 128, 3), 32, 10, resnet((64, 128, 256, 512), 2, RESNET_STEM)),
    "mobilenet": Workload((160, 160, 3), 32, 10, mobilenet(16, MOBILENET_STAGES)),
    "vit": Workload((224, 224, 3), 8, 10, vit(16, 192, 3, 12)),
    "minilm": Workload((32,), 32, 20, bert(30522, 384, 12, 6)),
    "embedding": Workload((26,), 256, 2, [embedding(500_000, 32), "flatten", *dense(256, 128)]),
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
