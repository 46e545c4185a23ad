import itertools
import random

import pytest

from trainer.compiler.index import Axis, Index, flatten, substitute, unflatten

AXES = [Axis("a", 3), Axis("b", 4), Axis("c", 10)]


def random_index(numbers, depth):
    """An index, and the same sum as a function of plain numbers."""
    if depth == 0:
        position = numbers.randrange(len(AXES))
        return Index.of(AXES[position]), lambda point: point[position]
    (left, first), (right, second) = random_index(numbers, depth - 1), random_index(numbers, depth - 1)
    factor, divisor = numbers.choice([-2, -1, 1, 2, 4, 10]), numbers.choice([2, 3, 4, 8, 20])
    return numbers.choice(
        [
            (left * factor + right + 1, lambda point: first(point) * factor + second(point) + 1),
            (left // divisor, lambda point: first(point) // divisor),
            (left % divisor, lambda point: first(point) % divisor),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_simplified_indices_keep_their_values_and_bounds(seed):
    index, plain = random_index(random.Random(seed), 4)
    for point in itertools.product(*(range(axis.extent) for axis in AXES)):
        (value,) = substitute([index], dict(zip(AXES, map(Index.of, point), strict=True)))
        assert value is Index.of(plain(point))
        assert index.bounds[0] <= plain(point) <= index.bounds[1]


def test_splitting_an_index_and_joining_it_cancels():
    flat = Index.of(Axis("flat", 120))
    assert flatten(unflatten(flat, [5, 6, 4]), [5, 6, 4]) is flat
    assert unflatten(flatten(AXES, [3, 4, 10]), [3, 4, 10]) == [Index.of(axis) for axis in AXES]
