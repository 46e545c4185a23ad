import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.graph.primitive_cases import CASES, SAME, Case, normalized
from tests.graph.random_graphs import random_case
from trainer import graph
from trainer.backends.interface import Scratch
from trainer.backends.native import NativeBackend
from trainer.backends.native.driver import emit_driver
from trainer.backends.native.emission import emit
from trainer.backends.native.jobs import make_jobs
from trainer.backends.native.machine_code import module_of, target_machine
from trainer.backends.native.profile import peak_rates
from trainer.backends.native.rewrites import rewrite
from trainer.backends.native.target import CpuTarget, host_target
from trainer.backends.reference import ReferenceBackend
from trainer.compiler import Layout, plan_kernels
from trainer.compiler.arithmetic import arithmetic
from trainer.graph import Geometry
from trainer.graph.operations import all_reduce, scatter_add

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

    def reserve(self, common, private, threads, scratch=None):
        shared = self._apart(common[0])
        return [shared | self._apart(private[0]) for _ in range(threads)]

    def _apart(self, sizes):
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
        assert_allclose(got, want, rtol=1e-4, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize(
    ("bits", "capacity", "rows"),
    [
        (512, 70, 53),
        (512, 1, 1),
        (256, 37, 37),
        *(pytest.param(*each, marks=pytest.mark.thorough) for each in [(512, 3, 3), (128, 10, 7)]),
    ],
)
def test_primitives_match_the_reference_and_stay_in_their_buffers(case, bits, capacity, rows):
    backend = GuardedBackend(2, host_target(bits))
    assert_agrees(backend, case, capacity, rows)
    backend.assert_guards_intact()


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.thorough
def test_random_chains_of_primitives_match_the_reference(seed):
    numbers = random.Random(seed)
    capacity = numbers.choice([1, 2, 5, 16, 33, 100])
    backend = GuardedBackend(numbers.randint(1, 3), host_target(numbers.choice([512, 256, 128])))
    assert_agrees(backend, random_case(seed), capacity, numbers.randint(1, capacity))
    backend.assert_guards_intact()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_do_not_depend_on_the_thread_count(case):
    computation, arrays = case.build(53)
    results = [NativeBackend(threads).compile(computation, 70).run(*arrays, rows=53) for threads in (1, 2, 5)]
    for first, *others in zip(*results, strict=True):
        for other in others:
            assert_array_equal(other, first)


@pytest.mark.parametrize("width", [2, 4])
def test_short_vectors_are_added_to_histograms_and_read_back_by_column(width):
    random = np.random.default_rng(width)
    values, places = random.integers(0, 9, (50, width)), random.integers(0, 21, (5, 50))
    rows, chosen = graph.placeholder("rows", values.shape), graph.placeholder("places", places.shape, "int")
    histograms = scatter_add(rows.broadcast((5, 50, width)), chosen, 1, 1, 21)
    backend = GuardedBackend(1)
    program = backend.compile(graph.Computation([rows, chosen], [histograms[..., 0] * histograms[..., -1]]))
    expected = (places[:, None] == np.arange(21)[:, None]) @ values
    assert_array_equal(program.run(values, places)[0], expected[..., 0] * expected[..., -1])
    backend.assert_guards_intact()


def test_the_host_changes_a_sum_between_kernels():
    x, total = graph.placeholder("x", (graph.BATCH, 3)), graph.variable("total", (3,))
    tripled = all_reduce(x.sum(0), lambda values: np.multiply(values, 3, out=values))
    backend = NativeBackend(2)
    program = backend.compile(graph.Computation([x], [x * tripled], {total: total + tripled}), 8)
    assert_array_equal(program.run(np.ones((5, 3)), rows=5, steps=4)[0], np.full((5, 3), 15))
    assert_array_equal(backend.read(total), [60] * 3)


@pytest.mark.parametrize(
    ("triple", "processor"), [("aarch64-unknown-linux-gnu", "generic"), ("arm64-apple-darwin", "apple-m1")]
)
def test_code_for_64_bit_arm_compiles(triple, processor):
    target = CpuTarget(triple, processor, "+neon", lanes=4, registers=32)
    nests = []
    for case in CASES[::4]:
        plan = plan_kernels(rewrite(case.build(8)[0], 8, target.lanes), 8, Layout())
        nests += [call.nest for job in make_jobs(plan.steps, target) for call in job.calls]
    functions = [emit_driver(target), *(emit(nest, target) for nest in nests)]
    module = module_of((code.text(f"f{number}") for number, code in enumerate(functions)), target)
    module.verify()
    assert "fmla" in target_machine(target).emit_assembly(module)


@pytest.mark.thorough
def test_winograd_and_recomputation_keep_a_large_normalized_network_right():
    def network(x, first, second):
        for weight in (first, second):
            x = graph.convolution(graph.bounded(x), weight * 0.05, Geometry(padding=SAME))
            x = graph.maximum(normalized(x, (0, 1, 2)), -1e9)  # As cheap as a ReLU, with no kink to straddle.
        return x

    case = Case("network", [(graph.BATCH, 21, 18, 32), (3, 3, 32, 40), (3, 3, 40, 24)], network)
    assert "place_tiles" in {tensor.op for tensor in rewrite(case.build(1)[0], 40, 16).tensors()}
    assert_agrees(backend := GuardedBackend(3), case, 40, 37)
    backend.assert_guards_intact()


@pytest.mark.parametrize(
    ("function", "exact", "values"),
    [
        (graph.exp, np.exp, np.linspace(-87, 88, 4001)),
        (graph.log, np.log, np.geomspace(1e-37, 1e38, 4001)),
        (graph.log1p, np.log1p, np.r_[np.geomspace(1e-30, 1e30, 3000), -np.geomspace(1e-30, 0.99, 1001)]),
        (graph.tanh, np.tanh, np.r_[np.geomspace(1e-30, 1e30, 2000), np.linspace(-10, 10, 2001)]),
        (graph.erf, np.vectorize(math.erf), np.r_[np.geomspace(1e-30, 1e30, 2000), np.linspace(-5, 5, 2001)]),
    ],
)
def test_functions_are_within_a_few_units_in_the_last_place(function, exact, values):
    x, values = graph.placeholder("x", values.shape), values.astype(np.float32)
    (result,) = NativeBackend().compile(graph.Computation([x], [function(x)])).run(values)
    assert_allclose(result, exact(values.astype(np.float64)), rtol=6e-7)


def test_infinities_and_nan_pass_through_functions():
    x = graph.placeholder("x", (5,))
    program = NativeBackend().compile(graph.Computation([x], [graph.exp(x), graph.log(x), graph.sigmoid(x)]))
    exponentials, logarithms, squashed = program.run([-np.inf, -200, 0, np.inf, np.nan])
    assert_array_equal(exponentials, [0, 0, 1, np.inf, np.nan])
    assert_array_equal(logarithms, [np.nan, np.nan, -np.inf, np.inf, np.nan])
    assert_array_equal(squashed, [0, 0, 0.5, 1, np.nan])


def test_long_sums_keep_their_precision():
    x, values = graph.placeholder("x", (3_000_001,)), np.full(3_000_001, 0.1, np.float32)
    (total,) = NativeBackend().compile(graph.Computation([x], [x.sum()])).run(values)
    assert_allclose(total, 300_000.1, rtol=1e-4)


def test_a_profile_names_each_layer_and_counts_a_matmuls_arithmetic():
    x = graph.placeholder("x", (graph.BATCH, 64))
    with graph.labelled("hidden"):
        computation = graph.Computation([x], [x @ graph.variable("weight", (64, 48))])
    program = NativeBackend(1).compile(computation, 32)
    report = program.profile()
    program.run(np.ones((32, 64)), rows=32, steps=10)
    matmul, waiting = report()
    assert (matmul.label, matmul.kernel, waiting.label) == ("hidden", "contraction 32x48 over 64", "waiting")
    assert matmul.floor == pytest.approx(arithmetic(computation, 32) / peak_rates(host_target()).operations)
    assert arithmetic(computation, 32) == 2 * 32 * 48 * 64


def test_a_convolution_of_a_blank_patch_is_exactly_zero():
    numbers = np.random.default_rng(0)
    image = numbers.normal(size=(8, 14, 14, 32))
    image[:, 5:, 5:] = 0
    x = graph.placeholder("x", (graph.BATCH, *image.shape[1:]))
    y = graph.convolution(graph.bounded(x), graph.constant(numbers.normal(size=(3, 3, 32, 32))), Geometry())
    (result,) = NativeBackend().compile(graph.Computation([x], [y]), 8).run(image, rows=8)
    assert not result[:, 5:, 5:].any()
    assert result[:, :5].all()


def test_programs_that_share_scratch_share_each_threads_own_memory_too():
    x, backend, scratch = graph.placeholder("x", (graph.BATCH, 4096)), NativeBackend(2), Scratch()
    centred = graph.exp(x) - graph.exp(x).mean(1, keepdims=True)
    programs = [backend.compile(graph.Computation([x], [centred]), rows, scratch) for rows in (64, 32)]
    assert all(each.threads == 2 and any(phase.private for phase in each.phases) for each in programs)
    arrays = [array for each in programs for memory in each.memory for array in memory.values()]
    assert len({id(array.base) for array in arrays}) == 1
