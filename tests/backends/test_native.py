import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.graph.primitive_cases import CASES
from trainer import graph
from trainer.backends.native import NativeBackend
from trainer.backends.native.target import host_target
from trainer.backends.reference import ReferenceBackend
from trainer.graph.operations import all_sum

GUARD = 256


class GuardedBackend(NativeBackend):
    """Gives every buffer memory of its own, full of NaN, between guard bytes."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.blocks = []

    def allocate(self, size):
        self.blocks.append(block := super().allocate(size + 2 * GUARD))
        block[:GUARD] = block[-GUARD:] = 0xFF
        return block[GUARD:-GUARD]

    def reserve(self, sizes, spans):
        buffers = {buffer: self.allocate(size) for buffer, size in sizes.items()}
        for memory in buffers.values():
            memory[:] = 0xFF
        return buffers

    def assert_guards_intact(self):
        assert all((block[:GUARD] == 0xFF).all() and (block[-GUARD:] == 0xFF).all() for block in self.blocks)


def assert_agrees(backend, case, capacity, rows):
    computation, arrays = case.build(rows)
    arrays = [array.astype(np.float32) for array in arrays]
    expected = ReferenceBackend(np.float64).compile(computation).run(*arrays, rows=rows)
    for got, want in zip(
        backend.compile(computation, capacity).run(*arrays, rows=rows), expected, strict=True
    ):
        # Rounding in a float32 sum goes with the size of its terms, not of its result.
        assert_allclose(got, want, rtol=1e-4, atol=1e-5 * max(1, np.abs(want).max()))


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize(
    ("bits", "capacity", "rows"), [(512, 70, 53), (512, 1, 1), (512, 3, 3), (256, 37, 37), (128, 10, 7)]
)
def test_primitives_match_the_reference_and_stay_in_their_buffers(case, bits, capacity, rows):
    backend = GuardedBackend(2, host_target(bits))
    assert_agrees(backend, case, capacity, rows)
    backend.assert_guards_intact()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_do_not_depend_on_the_thread_count(case):
    computation, arrays = case.build(53)
    results = [NativeBackend(threads).compile(computation, 70).run(*arrays, rows=53) for threads in (1, 2, 5)]
    for first, *others in zip(*results, strict=True):
        for other in others:
            assert_array_equal(other, first)


def test_the_host_changes_a_sum_between_kernels():
    x, total = graph.placeholder("x", (graph.BATCH, 3)), graph.variable("total", (3,))
    tripled = all_sum(x.sum(0), lambda values: np.multiply(values, 3, out=values))
    backend = NativeBackend(2)
    program = backend.compile(graph.Computation([x], [x * tripled], {total: total + tripled}), 8)
    assert_array_equal(program.run(np.ones((5, 3)), rows=5, steps=4)[0], np.full((5, 3), 15))
    assert_array_equal(backend.read(total), [60] * 3)
