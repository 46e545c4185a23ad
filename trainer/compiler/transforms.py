"""Small fixed matrices applied to both axes of many tiles: two primitives that only rewrites make.

Each becomes one kernel that reads a whole tile, works in registers, and stores a whole tile.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from trainer.compiler.expressions import Expression, apply
from trainer.graph import Tensor
from trainer.graph.ops import ScalarOp

Matrix = tuple[tuple[float, ...], ...]


def transform_tiles(tiles: Tensor, matrices: Sequence[Matrix]) -> Tensor:
    """From (..., height, width, channels), with a matrix applied to the height and one to the width."""
    shape = (*tiles.shape[:-3], *map(len, matrices), tiles.shape[-1])
    return Tensor("transform_tiles", (tiles,), shape, "float", (tuple(matrices), 0))


def place_tiles(tiles: Tensor, matrices: Sequence[Matrix], steps: Sequence[int], noise: float = 0) -> Tensor:
    """Transform (batch, down, across, height, width, channels), and add the tiles up `steps` apart.

    A result smaller than `noise` times its tile's norm becomes zero.
    """
    sizes = [(tiles.size(axis + 1) - 1) * steps[axis] + len(matrices[axis]) for axis in range(2)]
    shape = (tiles.shape[0], *sizes, tiles.shape[-1])
    return Tensor("place_tiles", (tiles,), shape, "float", (tuple(matrices), noise, tuple(steps)))


def transformed(
    tile: Sequence[Sequence[Expression]], matrices: Sequence[Matrix], noise: float
) -> list[list[Expression]]:
    down, across = matrices
    columns = list(zip(*([_combination(row, values) for row in across] for values in tile), strict=True))
    results = [[_combination(row, column) for column in columns] for row in down]
    if not noise:
        return results
    floor = functools.reduce(operator.add, [value * value for values in tile for value in values]) * noise**2
    return [[apply("where", apply("less", y * y, floor), 0, y) for y in line] for line in results]


def _combination(factors: Sequence[float], values: Sequence[Expression]) -> Expression:
    """A weighted sum, grouped so that rows and columns which differ only in signs share their parts."""
    total: Expression | None = None
    for negative, terms in _grouping(tuple(factors)):
        products = []
        for factor, first, others in terms:
            joined = values[first]
            for position, op in others:
                joined = apply(op, joined, values[position])
            products.append(joined * factor)
        part = functools.reduce(operator.add, products)
        if total is None:
            total = apply("negate", part) if negative else part
        else:
            total = total - part if negative else total + part
    assert total is not None
    return total


_Term = tuple[float, int, list[tuple[int, ScalarOp]]]


@functools.cache
def _grouping(factors: tuple[float, ...]) -> list[tuple[bool, list[_Term]]]:
    """The terms at even and at odd positions, each with its sign drawn out; equal factors share a term."""
    terms: dict[float, _Term] = {}
    for position, factor in enumerate(factors):
        if (size := round(abs(factor), 12)) in terms:
            terms[size][2].append((position, "add" if factor * terms[size][0] > 0 else "subtract"))
        elif size:
            terms[size] = (factor, position, [])
    halves = []
    for parity in range(2):
        # A factor of one goes first, so that each other term is a single multiply-add.
        half = sorted(
            (term for term in terms.values() if term[1] % 2 == parity), key=lambda term: abs(term[0]) != 1
        )
        if half:
            sign = -1 if half[0][0] < 0 else 1
            halves.append((sign < 0, [(factor * sign, first, others) for factor, first, others in half]))
    return sorted(halves, key=lambda half: half[0])
