import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from tests.backends.test_native import assert_agrees
from tests.graph.primitive_cases import CASES, Case, normalized, recurrent
from tests.graph.random_graphs import random_case
from trainer import graph
from trainer.backends.gpu import schedule
from trainer.backends.gpu.backend import GpuBackend
from trainer.graph import BATCH as B

GUARD = 256


class GuardedBackend(GpuBackend):
    """Gives every buffer memory of its own, full of NaN, between guard bytes."""

    def reserve(self, sizes, spans, scratch=None):
        offsets, total = {}, GUARD
        for buffer, size in sizes.items():
            offsets[buffer], total = total, total + size + -size % 16 + GUARD
        regions = self.device.reserve(offsets | {None: 0}, sizes | {None: total}, total)
        self.arena, self.guards = regions.pop(None), np.ones(total, bool)
        self.device.write(self.arena, np.full(total, 0xFF, np.uint8))
        for buffer, offset in offsets.items():
            self.guards[offset : offset + sizes[buffer]] = False
        return regions

    def assert_guards_intact(self):
        self.device.read(self.arena, memory := np.zeros(self.arena.size, np.uint8))
        assert_array_equal(memory[self.guards], 0xFF)


@pytest.fixture(params=RUNTIMES)
def backend(request):
    return GuardedBackend(open_device(request.param))


def marked(case):
    large = case.name.startswith(("wide", "large", "reused"))
    return pytest.param(case, marks=[pytest.mark.slow_on_gpu] * large)


@pytest.mark.parametrize("case", list(map(marked, CASES)), ids=str)
@pytest.mark.thorough
def test_primitives_match_the_reference_and_stay_in_their_buffers(backend, case):
    assert_agrees(backend, case, capacity=37, rows=21)
    backend.assert_guards_intact()


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow_on_gpu] * (seed >= 102)) for seed in range(100, 140)]
)
def test_random_chains_of_primitives_match_the_reference(monkeypatch, backend, seed):
    if seed % 2:
        # As if the kernels were large.
        monkeypatch.setattr(schedule, "_MOST_ROWS", 0)
        monkeypatch.setattr(schedule, "PROCESSORS", 1)
        monkeypatch.setattr(schedule, "MOST_TRIPS", 50)
    numbers = random.Random(seed)
    capacity = numbers.choice([1, 2, 5, 16, 33, 100])
    assert_agrees(backend, random_case(seed), capacity, numbers.randint(1, capacity))
    backend.assert_guards_intact()


@pytest.mark.parametrize("case", [case for case in CASES if case.name in ("sums", "matmul", "scan")], ids=str)
def test_programs_for_a_single_row(backend, case):
    assert_agrees(backend, case, capacity=1, rows=1)
    backend.assert_guards_intact()


def softmax(x):
    powers = graph.exp(x - graph.stop_gradient(x.max(-1, keepdims=True)))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "case, is_joined",
    [
        (Case("softmax", [(B, 3, 5, 20)], softmax), True),
        (Case("across segments", [(B, 12, 12)], lambda x: x - x.max(2)[:, None]), False),
        pytest.param(
            Case("norm", [(B, 7, 33)], lambda x: normalized(x, -1)), True, marks=pytest.mark.slow_on_gpu
        ),
    ],
    ids=str,
)
def test_kernels_that_meet_within_segments_share_a_launch(monkeypatch, backend, case, is_joined):
    monkeypatch.setattr(schedule, "_MOST_ROWS", 0)
    computation = case.build(1)[0]
    forward = dataclasses.replace(computation, outputs=computation.outputs[:1])
    assert (backend.compile(forward, 37).launches == 1) == is_joined
    assert_agrees(backend, case, capacity=37, rows=21)
    backend.assert_guards_intact()


def test_a_wide_loop_launches_each_of_its_steps(backend):
    case = Case(
        "wide scan",
        [(B, 3, 600), (300, 600), (B, 300), (600,)],
        lambda x, w, *rest: recurrent(x, w * 0.05, *rest),
    )
    assert max(stage.length for stage in backend.compile(case.build(9)[0], 10).stages) == 3
    assert_agrees(backend, case, capacity=10, rows=9)
    backend.assert_guards_intact()


def small_whole_numbers(*shape):
    """Their sums are exact in float32, so one lost term shows."""
    return np.random.default_rng(0).integers(1, 4, shape).astype(np.float32)


def run(backend, function, *arrays):
    inputs = [
        graph.placeholder(f"x{number}", (B, *array.shape[1:]), "int" if array.dtype.kind == "i" else "float")
        for number, array in enumerate(arrays)
    ]
    rows = len(arrays[0])
    return backend.compile(graph.Computation(inputs, function(*inputs)), rows + 1).run(*arrays, rows=rows)


def test_sums_of_more_than_65535_terms(backend):
    x = small_whole_numbers(2, 70_001, 8)
    results = run(
        backend, lambda x: [x.sum(), x.sum(1), x.sum((1, 2)), graph.contract("bti,btj->ij", x, x)], x
    )
    for actual, wanted in zip(
        results, [x.sum(), x.sum(1), x.sum((1, 2)), np.einsum("bti,btj->ij", x, x)], strict=True
    ):
        assert_array_equal(actual, wanted)


def test_a_sum_over_the_batch_that_is_split_twice_counts_each_row_once(monkeypatch, backend):
    # A chunk of five rows is still too long, and is cut into parts of three.
    monkeypatch.setattr(schedule, "choose_chunks", lambda *sizes: 1)
    monkeypatch.setattr(schedule, "MOST_TRIPS", 2 * 135)
    x = small_whole_numbers(20, 30, 8)
    (actual,) = run(backend, lambda x: [graph.contract("bti,btj->ij", x, x)], x)
    assert_array_equal(actual, np.einsum("bti,btj->ij", x, x))


def test_a_scatter_of_more_than_65535_terms(backend):
    tokens, table = small_whole_numbers(2, 35_001).astype(np.int32), graph.variable("table", (5, 2))
    (counts,) = run(backend, lambda x: graph.gradients(graph.take(table, x).sum(), [table]), tokens)
    assert_array_equal(counts.T, [np.bincount(tokens.ravel(), minlength=5)] * 2)


def test_a_long_loop_runs_all_its_steps(backend):
    def totals(x):
        start = graph.full((B, 1), 0)
        return [
            graph.scan(lambda state, part: [state[0] + part[0].sum(1, True)], [start], [x.permute(1, 0, 2)])[
                0
            ][-1]
        ]

    # Few enough steps to launch one by one, but more iterations than one thread may take.
    x = small_whole_numbers(2, 4100, 64)
    assert_array_equal(run(backend, totals, x)[0][:, 0], x.sum((1, 2)))


def test_more_workgroups_than_one_dimension_holds(monkeypatch):
    open_device("wgpu")
    monkeypatch.setattr("trainer.backends.gpu.webgpu._GRID_WIDTH", 8)
    x = small_whole_numbers(2, 35_001)
    assert_array_equal(run(GpuBackend(open_device("wgpu")), lambda x: [x + 1], x)[0], x + 1)


def test_nan_and_infinity_are_not_hidden(backend):
    x = np.array([[np.nan, -np.inf, np.inf, -2, 2]], np.float32)
    results = run(
        backend, lambda x: [graph.clip(x, -1, 1), graph.is_nan(x), graph.where(x < 0, -np.inf, x)], x
    )
    lowest = -np.inf if backend.device.dialect.has_infinity else np.finfo(np.float32).min
    for actual, wanted in zip(results, [x.clip(-1, 1), np.isnan(x), np.where(x < 0, lowest, x)], strict=True):
        assert_array_equal(actual, wanted)
