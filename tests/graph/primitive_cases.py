"""A small graph for each primitive and each awkward way to combine them, for every backend to run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trainer import graph
from trainer.graph import BATCH as B
from trainer.graph import Geometry, constant


@dataclass
class Case:
    name: str
    shapes: list
    function: Callable

    def __str__(self):
        return self.name

    def build(self, rows, seed=0):
        """A computation of the value and all gradients under a random upstream, and arrays to feed it."""
        inputs = [graph.placeholder(f"x{number}", shape) for number, shape in enumerate(self.shapes)]
        result = self.function(*inputs)
        upstream = graph.placeholder("upstream", result.shape)
        outputs = [result, *graph.gradients(result, inputs, upstream)]
        random = np.random.default_rng(seed)
        arrays = [random.normal(size=graph.concrete(x.shape, rows)) for x in [*inputs, upstream]]
        return graph.Computation([*inputs, upstream], outputs), arrays


def convolution_case(name, x, weight, **geometry):
    return Case(
        name, [(B, *x), weight], lambda x, w: graph.convolution(graph.bounded(x), w, Geometry(**geometry))
    )


def pooled(x, size, stride, padding=0):
    for axis in (2, 1):
        x = x.pad(axis, padding, padding, -np.inf).window(axis, size, stride)
    return x.max((2, 4))


def recurrent(x, weight, start, bias, reverse=False):
    def body(state, slices):
        hidden, cell = state
        gate, candidate = graph.split(slices[0] + hidden @ weight + bias, 2)
        cell = graph.sigmoid(gate) * cell + graph.tanh(candidate)
        return graph.tanh(cell) * graph.sigmoid(gate), cell

    hidden, cell = graph.scan(body, [start, graph.full(start.shape, 0)], [x.permute(1, 0, 2)], reverse)
    return hidden.permute(1, 0, 2) + cell[-1][:, None]


def normalized(x, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / graph.sqrt((centred * centred).mean(axes, keepdims=True) + 0.1)


def row_indices(width, count):
    return (graph.arange(B)[:, None] * 3 + graph.arange(width) * 2) % count


SAME = ((1, 1), (1, 1))
CASES = [
    Case("arithmetic", [(B, 19), (19,)], lambda x, y: -(x + y) * (x - 2) / (y * y + 1)),
    Case("exp and log", [(B, 37)], lambda x: graph.exp(x * 3) * 0.01 + graph.log(x * x + 0.01)),
    Case("log1p and sqrt", [(B, 21)], lambda x: graph.log1p(x * x) + graph.sqrt(x * x + 0.5)),
    Case("squashing", [(B, 3, 23)], lambda x: graph.tanh(x * 4) + graph.sigmoid(x * 9) * graph.erf(x * 2)),
    Case("bounds", [(B, 9), (B, 9)], lambda x, y: graph.clip(x, -0.5, y) + graph.absolute(y)),
    Case("logic", [(B, 9), (9,)], lambda x, y: graph.where(((x > 0) & ~(y <= 0)) | (x < -1), x, y)),
    Case("is_nan", [(B, 9)], lambda x: graph.is_nan(graph.log(graph.stop_gradient(x) + 1)).cast("float") * x),
    Case("rows alone", [(B,)], lambda x: graph.tanh(x) * graph.arange(B).cast("float")),
    Case("scalar", [(), (B, 2)], lambda scale, x: (x * scale).mean() * scale),
    Case("sums", [(B, 5, 35)], lambda x: x.sum(2)[:, :, None] + x.sum((0, 1)) + x.sum(1, keepdims=True)),
    Case("extremes", [(B, 11, 18)], lambda x: x.max(2)[:, :, None] + x.min((0, 1)) + x.max()),
    Case("normalize rows", [(B, 4, 33)], lambda x: normalized(x, -1)),
    Case("normalize channels", [(B, 9, 13, 20)], lambda x: normalized(x, (0, 1, 2))),
    Case("views", [(B, 4, 6)], lambda x: x.permute(0, 2, 1).reshape(B, 3, 8).reverse(2)[:, 1:, 1::3] * 2),
    Case("transpose", [(B, 35, 50)], lambda x: graph.tanh(x.permute(0, 2, 1))),
    Case("batch inside", [(B, 5, 3)], lambda x: x.permute(1, 0, 2) * 2),
    Case("pad", [(B, 5, 7)], lambda x: graph.exp(x).pad(1, 2, 1, 3).pad(2, 1, 17)),
    Case("concat", [(B, 3), (B, 20)], lambda x, y: graph.concat([x * x, y, graph.exp(x)], 1) * 3),
    Case("split", [(B, 2, 21)], lambda x: graph.stack([part * part for part in graph.split(x, 3)], 1)),
    Case("pool", [(B, 8, 6, 20)], lambda x: pooled(x, 2, 2)),
    Case("overlapping pool", [(B, 9, 7, 5)], lambda x: pooled(x, 3, 2, 1)),
    Case("sparse windows", [(B, 30, 3)], lambda x: x.window(1, 2, 5).sum(2) + x.window(1, 20, 2).mean(2)),
    Case("matmul", [(B, 45), (45, 83)], lambda x, w: x @ w),
    Case("matmul to one", [(B, 70), (70, 1)], lambda x, w: x @ w),
    Case("matmul from one", [(B, 1), (1, 18)], lambda x, w: x @ w),
    Case("large matmul", [(B, 700), (700, 450)], lambda x, w: graph.tanh(x @ w * 0.03)),
    Case("sequence matmul", [(B, 70, 11), (11, 24)], lambda x, w: x @ w),
    Case("attention", [(B, 7, 2, 5), (B, 19, 2, 5)], lambda q, k: graph.contract("bqhd,bkhd->bhqk", q, k)),
    Case("reused weight", [(B, 17), (17, 17)], lambda x, w: graph.tanh(x @ w * 0.2) @ w + x),
    convolution_case("convolution", (9, 8, 17), (3, 3, 17, 21), padding=SAME),
    convolution_case("wide convolution", (10, 13, 32), (3, 3, 32, 48), padding=SAME),
    convolution_case("wide 5x5", (12, 11, 32), (5, 5, 32, 50), padding=((0, 0), (1, 3))),
    convolution_case("wide along one axis", (1, 41, 64), (1, 4, 64, 70), padding=((0, 0), (3, 0))),
    convolution_case("first convolution", (12, 11, 3), (5, 3, 3, 20), padding=((2, 1), (0, 2))),
    convolution_case("one channel", (12, 12, 1), (5, 5, 1, 6)),
    convolution_case("strided", (10, 9, 18), (3, 3, 18, 5), stride=(2, 2), padding=SAME),
    convolution_case("strided 1x1", (7, 8, 16), (1, 1, 16, 33), stride=(2, 3)),
    convolution_case("dilated", (11, 12, 4), (3, 2, 4, 7), dilation=(2, 3), stride=(2, 2), padding=SAME),
    convolution_case("grouped", (6, 5, 12), (2, 3, 4, 9), groups=3, padding=SAME),
    convolution_case("depthwise", (7, 9, 20), (3, 3, 1, 20), groups=20, padding=SAME),
    convolution_case("strided depthwise", (8, 8, 6), (3, 3, 1, 12), groups=6, stride=(2, 2), padding=SAME),
    Case("embedding", [(7, 19)], lambda table: graph.take(table, row_indices(4, 9))),
    Case("take columns", [(B, 6)], lambda x: graph.take(x, constant([5, 0, 0, 3, -1, 2] * 4), 1)),
    Case("take by row", [(B, 5, 3)], lambda x: graph.take(x, row_indices(4, 5), 1, paired=1)),
    Case("random", [(B, 3, 7)], lambda x: x * graph.uniform(graph.random_key(1, 2), x.shape)),
    Case("shuffle", [(41,)], lambda x: graph.take(x, graph.permutation(41, graph.random_key(3)))),
    Case("scan", [(B, 6, 14), (7, 14), (B, 7), (14,)], recurrent),
    Case("reverse scan", [(B, 3, 40), (20, 40), (B, 20), (40,)], lambda *x: recurrent(*x, reverse=True)),
]
