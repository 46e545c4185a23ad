import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.graph.primitive_cases import CASES
from trainer import graph
from trainer.backends.reference import ReferenceBackend


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradient_matches_finite_differences(case):
    computation, arrays = case.build(rows=3)
    program = ReferenceBackend(np.float64).compile(computation)
    _, *gradients = program.run(*arrays, rows=3)
    random = np.random.default_rng(1)
    for position, gradient in enumerate(gradients):
        direction = random.normal(size=gradient.shape)
        ends = []
        for step in (1e-6, -1e-6):
            moved = [*arrays[:position], arrays[position] + step * direction, *arrays[position + 1 :]]
            ends.append((program.run(*moved, rows=3)[0] * arrays[-1]).sum())
        assert_allclose((gradient * direction).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5, atol=1e-7)


def test_a_scan_does_not_grow_with_its_length():
    def size(length):
        x = graph.placeholder("x", (length, graph.BATCH, 4))
        weight = graph.variable("weight", (4, 4))
        (states,) = graph.scan(lambda state, step: [state[0] @ weight + step[0]], [x[0]], [x])
        return len(graph.ancestors(graph.gradients(states, [weight, x])))

    assert size(5) == size(500)
