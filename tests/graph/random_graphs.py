"""Seeded chains of primitives, in combinations that no layer makes but a network of layers may."""

import random

from tests.graph.primitive_cases import Case
from trainer import graph
from trainer.graph import BATCH, Geometry

SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 33, 48]
POOL = 40_000


def random_case(seed):
    shape = (BATCH, *random.Random(seed).choices(SIZES[:9], k=seed % 3), SIZES[seed % len(SIZES)])

    def chain(x, pool):
        numbers, earlier = random.Random(seed), [x]
        for _ in range(numbers.randint(3, 8)):
            y = random_step(numbers, x, pool, earlier)
            if y is not None and 2 <= y.ndim <= 5 and graph.fixed_size(y.shape) <= 12_000:
                earlier.append(x := y)
        return x

    return Case(f"random {seed}", [shape, (POOL,)], chain)


def random_step(numbers, x, pool, earlier):
    between, axis = numbers.randint, numbers.randrange(1, x.ndim)
    length = x.size(axis)

    def weight(*shape):
        count = graph.fixed_size(shape)
        start = between(0, POOL - count)
        return pool[start : start + count].reshape(shape) * (shape[-1] / count) ** 0.5

    match numbers.randrange(14):
        case 0:
            return x.permute(0, *numbers.sample(range(1, x.ndim), x.ndim - 1))
        case 1:
            count = graph.fixed_size(x.shape)
            return x.reshape(BATCH, -1, numbers.choice([size for size in SIZES if count % size == 0]))
        case 2:
            return x.pad(axis, between(0, 3), between(0, 3), numbers.choice([0, 1]))
        case 3:
            start, step = between(0, length // 2), between(1, 3)
            return x.slice(axis, start, len(range(start, length, step)), step).reverse(axis)
        case 4:
            return x.window(axis, between(1, min(length, 5)), between(1, 3))
        case 5:
            return x.mean(axis, keepdims=numbers.random() < 0.5)
        case 6:
            return x - x.mean(numbers.sample(range(x.ndim), between(1, x.ndim)), keepdims=True) * 0.5
        case 7:
            return graph.tanh(x * weight(x.size(-1)))
        case 8:
            return graph.sigmoid(x) * numbers.choice([other for other in earlier if other.shape == x.shape])
        case 9:
            return graph.concat([x, graph.sigmoid(x[..., :1]), x * 2], -1)
        case 10:
            return graph.take(
                x, graph.constant([between(0, length - 1) for _ in range(between(1, 20))]), axis
            )
        case 11 if x.size(-1) <= 800:
            return x @ weight(x.size(-1), numbers.choice(SIZES))
        case 12 | 13 if x.ndim == 4 and x.size(3) <= 48:
            kernel, groups = (between(1, 4), between(1, 4)), numbers.choice([1, 1, x.size(3)])
            stride, dilation = (
                (between(1, most), between(1, most)) for most in numbers.choices([1, 1, 3], k=2)
            )
            padding = tuple(
                (between(0, 2), (size - 1) * gap) for size, gap in zip(kernel, dilation, strict=True)
            )
            outputs = numbers.choice(SIZES) if groups == 1 else groups * between(1, 2)
            filters = weight(*kernel, x.size(3) // groups, outputs)
            return graph.convolution(graph.bounded(x), filters, Geometry(stride, padding, dilation, groups))
    return None
