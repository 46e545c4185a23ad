"""What the native backend keeps in memory, and how it walks narrow groups. Plans are tested, never times."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.emulated_pairs import paired_target
from tests.backends.test_bfloat16 import built, every_product_pays  # noqa: F401
from tests.backends.test_native import GuardedBackend, assert_agrees
from tests.graph.primitive_cases import Case, normalized
from trainer import graph
from trainer.backends.native import NativeBackend
from trainer.backends.native.emission import emit
from trainer.backends.native.program import schedule
from trainer.backends.native.target import CpuTarget, host_target
from trainer.backends.reference import ReferenceBackend
from trainer.graph import BATCH, Geometry
from trainer.layers.activations import silu

AVX512 = CpuTarget("x86_64-unknown-linux-gnu", "x86-64-v4", "", lanes=16, registers=32)
AVX2 = CpuTarget("x86_64-unknown-linux-gnu", "x86-64-v3", "", lanes=8, registers=16)


def phases_of(case, capacity, target=AVX512):
    backend = NativeBackend(1, target)
    return schedule(backend, backend.plan(case.build(1)[0], capacity), capacity)[2]


def products_of(case, capacity, target=AVX512):
    calls = (call for phase in phases_of(case, capacity, target) for job in phase.jobs for call in job.calls)
    return [call for call in calls if call.kernel.factors]


def grouped(groups, inputs, outputs, kernel=(3, 3), size=(9, 12), **geometry):
    geometry = Geometry(**{"padding": tuple((side // 2,) * 2 for side in kernel), **geometry}, groups=groups)
    shapes = [(BATCH, *size, groups * inputs), (*kernel, inputs, groups * outputs)]
    return Case("grouped", shapes, lambda x, weight: graph.convolution(x, weight, geometry))


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (1, 2), (2, 2), (4, 4), (4, 8), (8, 8)])
@pytest.mark.parametrize("stride", [1, 2])
def test_narrow_groups_fill_whole_vectors_with_no_gathers(inputs, outputs, stride):
    products = products_of(grouped(16, inputs, outputs, size=(12, 12), stride=(stride, stride)), 16)
    assert len(products) == 3
    for call in products:
        assert call.nest.tile.vector.extent >= 16 and call.nest.tile.rows > 1
        assert "gather" not in emit(call.nest, AVX512).text("kernel")


def random_groups(numbers):
    def pair(*choices):
        return numbers.choice(choices), numbers.choice(choices)

    return grouped(
        numbers.choice([2, 3, 5, 8, 17]),
        *pair(1, 1, 2, 3, 4, 4, 8),
        kernel=pair(1, 2, 3, 3, 4, 5),
        size=pair(9, 10, 11, 14),
        stride=pair(1, 1, 2, 2, 3),
        padding=(pair(0, 1, 2), pair(0, 1, 2)),
        dilation=pair(1, 1, 1, 1, 2),
    )


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(6, 80))]
)
def test_grouped_convolutions_of_any_geometry_match_the_reference(seed):
    case = random_groups(numbers := random.Random(seed))
    backend = GuardedBackend(2, host_target(numbers.choice([512, 512, 256, 128])))
    capacity = numbers.choice([1, 3, 9])
    assert_agrees(backend, case, capacity, numbers.randint(1, capacity))
    backend.assert_guards_intact()


@pytest.mark.thorough
@pytest.mark.usefixtures("every_product_pays")
@pytest.mark.parametrize("seed", range(40))
def test_grouped_convolutions_of_whole_numbers_are_exact_in_bfloat16(seed):
    computation, arrays = built(random_groups(random.Random(seed)), 7, computed=seed % 3 > 0)
    arrays = [np.round(3 * array) for array in arrays]
    backend = GuardedBackend(2, paired_target())
    expected = ReferenceBackend().compile(computation).run(*arrays, rows=7)
    for got, want in zip(backend.compile(computation, 9).run(*arrays, rows=7), expected, strict=True):
        assert_array_equal(got, want)
    backend.assert_guards_intact()


WIDE = grouped(1, 120, 100, size=(3, 2))


def test_a_large_weight_is_read_once_for_the_input_gradient_of_a_small_image():
    calls = [call for phase in phases_of(WIDE, 9) for job in phase.jobs for call in job.calls]
    copies = [call for call in calls if not call.kernel.factors and call.kernel.points == 9 * 120 * 100]
    # One packing for each direction, and none for the weight's gradient.
    assert len(copies) == 2 and all(call.kernel.label.endswith("packing") for call in copies)
    assert_agrees(backend := GuardedBackend(2), WIDE, 9, 7)
    backend.assert_guards_intact()


@pytest.mark.parametrize(
    ("shape", "capacity", "rows", "is_split"),
    [((203,), 70, 53, False), ((33, 211), 21, 19, False), ((140, 101), 5, 4, True), ((50, 127), 11, 9, True)],
)
def test_narrow_vectors_read_a_weight_gradients_input_from_panels(shape, capacity, rows, is_split):
    case = Case("dense", [(BATCH, *shape), (shape[-1], 131)], lambda x, weight: graph.tanh(x @ weight))
    (gradient,) = (call for call in products_of(case, capacity, AVX2) if not call.kernel.batch_axis)
    tile, terms = gradient.nest.tile, gradient.kernel.reduce_axes[-1]
    assert tile.rows in [factor.offset.stride(terms) for factor in gradient.kernel.factors]
    assert (gradient.nest.sliced is not None) == is_split
    assert_agrees(backend := GuardedBackend(2, host_target(256)), case, capacity, rows)
    backend.assert_guards_intact()


@pytest.mark.parametrize(("capacity", "rows"), [(3, 2), (11, 9), (40, 33)])
def test_narrow_vectors_read_an_odd_number_of_channels_from_aligned_panels(capacity, rows):
    case = grouped(1, 23, 35, size=(9, 8), padding=((0, 0), (0, 0)))
    forward = products_of(case, capacity, AVX2)[0]
    vector = forward.nest.tile.vector
    (weight,) = (factor for factor in forward.kernel.factors if vector in factor.axes)
    assert all(weight.offset.stride(axis) % 8 == 0 for axis in forward.kernel.reduce_axes)
    assert_agrees(backend := GuardedBackend(2, host_target(256)), case, capacity, rows)
    backend.assert_guards_intact()


@pytest.mark.parametrize(("shape", "outputs", "capacity"), [((4000,), 128, 4096), ((5, 250), 251, 13297)])
def test_narrow_vectors_copy_no_whole_activation_of_a_huge_batch(shape, outputs, capacity):
    case = Case("dense", [(BATCH, *shape), (shape[-1], outputs)], lambda x, weight: graph.tanh(x @ weight))
    narrow, wide = (
        NativeBackend(1, target).workspace_bytes(case.build(1)[0], capacity) for target in (AVX2, AVX512)
    )
    assert narrow < 1.05 * wide


def squeezed_block(x, widening, gating, narrowing):
    x = x @ widening
    x = silu(None, x - x.mean((0, 1)), None)
    gate = graph.sigmoid(x.mean(1) @ gating)
    return normalized((x * gate[:, None]) @ narrowing, (0, 1))


SQUEEZED = Case("squeezed", [(BATCH, 512, 8), (8, 96), (96, 96), (96, 8)], squeezed_block)


def test_a_gated_silu_leaves_only_its_input_and_gradient_in_memory():
    phases = phases_of(SQUEEZED, 32)
    shared = set().union(*(phase.buffers - phase.private for phase in phases))
    assert sum(buffer.batched and buffer.size >= 512 * 96 for buffer in shared) == 2


@pytest.mark.thorough
def test_a_recomputed_gated_silu_matches_the_reference():
    assert_agrees(backend := GuardedBackend(2), SQUEEZED, 32, 29)
    backend.assert_guards_intact()


@pytest.mark.parametrize(("rows", "is_fetched"), [(64, False), (4096, True)])
def test_only_tensors_that_outgrow_the_cache_are_prefetched(rows, is_fetched):
    case = Case("exp", [(BATCH, 100)], graph.exp)
    calls = [call for phase in phases_of(case, rows) for job in phase.jobs for call in job.calls]
    assert all(("prefetch" in emit(call.nest, AVX512).text("kernel")) == is_fetched for call in calls)


@pytest.mark.parametrize(
    ("inputs", "outputs", "rows", "by_rows"),
    [(200, 400, 32, False), (200, 400, 256, True), (800, 100, 32, True), (50, 400, 32, True)],
)
def test_threads_share_out_the_panels_of_a_middling_weight_under_a_small_batch(
    inputs, outputs, rows, by_rows
):
    case = Case("dense", [(BATCH, inputs), (inputs, outputs)], lambda x, weight: graph.tanh(x @ weight))
    jobs = (job for phase in phases_of(case, rows) for job in phase.jobs)
    assert next(job for job in jobs if job.calls[-1].kernel.factors).by_rows == by_rows
