"""Products in bfloat16 on the CPU. A processor without the instruction runs an emulation of it."""

import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.backends.emulated_pairs import RoundingReference, paired_target
from tests.backends.test_native import GuardedBackend
from tests.graph.primitive_cases import SAME, Case, convolution_case, recurrent
from tests.parallel.test_backend import on_ranks
from trainer import graph
from trainer.backends.gpu.listing import cuda_listing
from trainer.backends.native import NativeBackend, pairing
from trainer.backends.native.target import host_target
from trainer.backends.reference import ReferenceBackend
from trainer.compiler.winograd import Winograd
from trainer.errors import InputError
from trainer.graph import BATCH as B
from trainer.graph import Geometry
from trainer.graph.operations import copy

pytestmark = pytest.mark.usefixtures("every_product_pays")
thorough = pytest.mark.thorough


@pytest.fixture
def every_product_pays(monkeypatch):
    for name in ("_LEAST_TERMS", "_LEAST_POINTS", "_PACKING_COST"):
        monkeypatch.setattr(pairing, name, 0)


def convolution(name, x, weight, **geometry):
    return Case(name, [(B, *x), weight], lambda x, w: graph.convolution(x, w, Geometry(**geometry)))


PRODUCTS = [
    Case("odd matmul", [(B, 45), (45, 83)], lambda x, w: x @ w),
    convolution("convolution", (5, 4, 18), (3, 3, 18, 22), padding=SAME),
    *(
        pytest.param(case, marks=thorough)
        for case in [
            Case("large matmul", [(B, 700), (700, 450)], lambda x, w: x @ w),
            Case("narrow matmul", [(B, 301), (301, 5)], lambda x, w: x @ w),
            Case("odd sequence", [(B, 71, 11), (11, 25)], lambda x, w: x @ w),
            Case("even sequence", [(B, 6, 132), (132, 250)], lambda x, w: x @ w),
            Case("slices", [(B, 9, 41), (40, 70)], lambda x, w: x[:, 1:, 1:] @ w[:, 3:]),
            Case(
                "scores",
                [(B, 7, 2, 20), (B, 19, 2, 20)],
                lambda q, k: graph.contract("bqhd,bkhd->bhqk", q, k),
            ),
            Case(
                "mixing",
                [(B, 2, 18, 33), (B, 33, 2, 8)],
                lambda p, v: graph.contract("bhqk,bkhd->bqhd", p, v),
            ),
            convolution("odd channels", (19, 18, 17), (3, 3, 17, 21), padding=SAME),
            convolution("unpadded", (12, 11, 32), (5, 2, 32, 50)),
            convolution("stem", (22, 21, 3), (7, 7, 3, 20), stride=(2, 2), padding=((3, 3), (3, 3))),
            convolution("strided", (10, 8, 18), (3, 3, 18, 70), stride=(2, 2), padding=SAME),
            convolution("strided and odd", (9, 7, 19), (3, 3, 19, 5), stride=(2, 2), padding=SAME),
            convolution("strided 1x1", (7, 8, 16), (1, 1, 16, 33), stride=(2, 3)),
            convolution("dilated", (11, 12, 10), (3, 2, 10, 7), dilation=(2, 3), stride=(2, 2), padding=SAME),
            convolution("grouped", (6, 5, 36), (2, 3, 12, 54), groups=3, padding=SAME),
        ]
    ),
]


def built(case, rows, computed):
    """In bfloat16. Operands that are `computed`, here exactly, get rounded copies. Inputs are packed."""
    if computed:
        function = case.function
        case = Case(case.name, case.shapes, lambda *inputs: function(*(x * 2 for x in inputs)) * 4)
    computation, arrays = case.build(rows)
    return dataclasses.replace(computation, precision="bfloat16"), [x.astype(np.float32) for x in arrays]


def contractions(program):
    return [call.kernel for call in program.calls if call.kernel.factors]


@pytest.mark.parametrize("case", PRODUCTS, ids=str)
@pytest.mark.parametrize(
    ("computed", "capacity", "rows"), [(True, 70, 53), pytest.param(False, 7, 7, marks=thorough)]
)
def test_products_and_gradients_match_a_reference_that_rounds_the_operands(case, computed, capacity, rows):
    computation, arrays = built(case, rows, computed)
    backend = GuardedBackend(2, paired_target())
    program = backend.compile(computation, capacity)
    assert [kernel.precision for kernel in contractions(program)] == ["bfloat16"] * 3
    # Rows past the count hold NaN, first from the allocation and then from a longer batch.
    for _ in range(2):
        expected = RoundingReference().compile(computation).run(*arrays, rows=rows)
        for got, want in zip(program.run(*arrays, rows=rows), expected, strict=True):
            assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())
        program.run(*(np.full_like(x, np.nan) for x in built(case, capacity, computed)[1]), rows=capacity)
    backend.assert_guards_intact()


def random_product(numbers):
    size = numbers.randint
    if numbers.random() < 0.5:
        # Axes that both operands keep, that one has, and that are summed, in any order after the batch.
        both, own, other, summed = (
            "ef"[: size(0, 1)],
            "gh"[: size(0, 2)],
            "ij"[: size(1, 2)],
            "kl"[: size(1, 2)],
        )
        sizes = {label: size(2, 9) for label in "efhjl"} | {label: size(1, 70) for label in "gik"} | {"b": B}
        left, right, result = (
            "b" * batched + "".join(numbers.sample(labels, len(labels)))
            for batched, labels in [
                (1, both + own + summed),
                (size(0, 1), both + other + summed),
                (1, both + own + other),
            ]
        )
        shapes = [tuple(sizes[label] for label in labels) for labels in (left, right)]
        return Case("contraction", shapes, lambda x, y: graph.contract(f"{left},{right}->{result}", x, y))
    groups, kernel = numbers.choice([1, 1, 1, 2, 5]), (size(1, 4), size(1, 4))
    inputs, outputs = size(1, 40 // groups), size(1, 70 // groups)
    return convolution(
        "convolution",
        (size(7, 20), size(7, 20), groups * inputs),
        (*kernel, inputs, groups * outputs),
        stride=(size(1, 3), size(1, 3)),
        dilation=(size(1, 2), size(1, 2)),
        padding=tuple((size(0, each - 1), size(0, each - 1)) for each in kernel),
        groups=groups,
    )


@thorough
@pytest.mark.parametrize("seed", range(30))
def test_whole_numbers_lose_nothing_in_products_of_any_shape(seed):
    numbers = random.Random(seed)
    capacity = numbers.choice([1, 2, 3, 5, 16, 33, 64])
    rows = numbers.randint(1, capacity)
    computation, arrays = built(random_product(numbers), rows, computed=numbers.random() < 0.7)
    arrays = [np.round(3 * array) for array in arrays]
    backend = GuardedBackend(numbers.randint(1, 3), paired_target(emulated=seed % 10 == 0))
    expected = ReferenceBackend().compile(computation).run(*arrays, rows=rows)
    for got, want in zip(
        backend.compile(computation, capacity).run(*arrays, rows=rows), expected, strict=True
    ):
        assert_array_equal(got, want)
    backend.assert_guards_intact()


@thorough
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "case",
    [
        Case("places", [(B, 3, 9, 130), (9, 130, 210)], lambda x, w: graph.contract("btpc,pck->btpk", x, w)),
        Case(
            "places as rows", [(B, 40, 90), (40, 90, 70)], lambda x, w: graph.contract("bpc,pck->bpk", x, w)
        ),
        Case("streamed result", [(B, 2501), (2501, 1300)], lambda x, w: x @ w),
    ],
    ids=str,
)
def test_threads_share_the_panels_of_large_weights(case, precision):
    computation, arrays = built(case, 11, computed=False)
    arrays = [np.round(3 * array) for array in arrays]
    backend = GuardedBackend(3, paired_target())
    program = backend.compile(dataclasses.replace(computation, precision=precision), 13)
    expected = ReferenceBackend().compile(computation).run(*arrays, rows=11)
    for got, want in zip(program.run(*arrays, rows=11), expected, strict=True):
        assert_array_equal(got, want)
    backend.assert_guards_intact()


@thorough
@pytest.mark.parametrize("hidden", [21, 32])
def test_recurrent_products_round_their_operands(hidden):
    shapes = [(B, 5, 2 * hidden), (hidden, 2 * hidden), (B, hidden), (2 * hidden,)]
    case = Case("scan", shapes, lambda x, w, start, bias: recurrent(x, w * 0.125, start, bias))
    computation, arrays = built(case, 13, computed=False)
    program = GuardedBackend(2, paired_target()).compile(computation, 20)
    assert {kernel.precision for kernel in contractions(program)} == {"bfloat16"}
    expected = RoundingReference().compile(computation).run(*arrays, rows=13)
    for got, want in zip(program.run(*arrays, rows=13), expected, strict=True):
        # Float32's error tips a rare operand to the other side, which moves the few values that it reaches.
        assert np.quantile(np.abs(got - want), 0.8) < 1e-5 * np.abs(want).max()
        assert_allclose(got, want, rtol=0, atol=1e-3 * np.abs(want).max())


@thorough
def test_winograds_products_round_their_operands_and_stay_within_two_percent():
    case = convolution_case("wide", (8, 11, 64), (3, 3, 64, 70), padding=SAME)
    computation, arrays = built(case, 13, computed=False)
    backend = GuardedBackend(2, paired_target())
    program = backend.compile(computation, 32)
    assert [kernel.precision for kernel in contractions(program)] == ["bfloat16"] * 3
    tiled = computation.rewritten(Winograd(lambda sizes: True, rounded=True))
    references = RoundingReference().compile(tiled), ReferenceBackend(np.float64).compile(computation)
    for got, want, exact in zip(
        *(each.run(*arrays, rows=13) for each in (program, *references)), strict=True
    ):
        # Float32's error in a transform tips a rare operand to the other side.
        assert np.linalg.norm(got - want) < 2e-4 * np.linalg.norm(want)
        assert np.linalg.norm(got - exact) < 2e-2 * np.linalg.norm(exact)
    backend.assert_guards_intact()


def cuda_rounds(computation):
    """At a size at which it would keep rounded copies too."""
    kernels = cuda_listing(computation, 4096).partition("__global__")[2]
    return "multiply_matrices" in kernels or "bfloat16" in kernels


FORMULAS = {
    "fixed matrix": lambda x, y: x @ graph.constant(np.eye(40)),
    "copy of a fixed matrix": lambda x, y: x @ copy(graph.constant(np.eye(40)).permute(1, 0)),
    "weighted sum": lambda x, y: (copy(x * 2)[:, :, None] * copy(y * 2)[:, None]).sum(3),
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_a_formula_that_looks_like_a_layers_product_stays_float32(formula):
    x, y = graph.placeholder("x", (B, 64, 40)), graph.placeholder("y", (B, 48, 40))
    arrays = np.full((9, 64, 40), 257, np.float32), np.ones((9, 48, 40), np.float32)
    computation = graph.Computation([x, y], [formula(x, y)], precision="bfloat16")
    program = NativeBackend(1, paired_target()).compile(computation, 9)
    assert contractions(program)
    expected = ReferenceBackend().compile(computation).run(*arrays, rows=9)
    assert_array_equal(program.run(*arrays, rows=9)[0], expected[0])
    assert not cuda_rounds(computation)


def test_cuda_rounds_a_layers_product_of_that_size():
    x, weight = graph.placeholder("x", (B, 64, 40)), graph.variable("weight", (40, 40))
    assert cuda_rounds(graph.Computation([x], [x @ weight], precision="bfloat16"))


@thorough
def test_ranks_that_share_a_batch_round_the_same_operands():
    computation, arrays = built(PRODUCTS[0], 23, computed=True)
    expected = RoundingReference().compile(computation).run(*arrays, rows=23)
    for results in on_ranks(
        3,
        lambda backend: backend.compile(computation, 24).run(*arrays, rows=23),
        lambda: NativeBackend(1, paired_target()),
    ):
        for got, want in zip(results, expected, strict=True):
            assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("case", PRODUCTS[:1] + PRODUCTS[4:6] + PRODUCTS[9:10], ids=str)
def test_results_do_not_depend_on_the_thread_count(case):
    computation, arrays = built(case, 53, computed=True)
    programs = [NativeBackend(threads, paired_target()).compile(computation, 70) for threads in (1, 2, 5)]
    for first, *others in zip(*(program.run(*arrays, rows=53) for program in programs), strict=True):
        for other in others:
            assert_array_equal(other, first)


@pytest.mark.parametrize("emulated", [False, True])
def test_operands_round_to_the_nearest_even_and_a_row_keeps_its_nan_to_itself(emulated):
    x, weight = graph.placeholder("x", (B, 5)), graph.variable("weight", (5, 5))
    backend = NativeBackend(1, paired_target(emulated))
    program = backend.compile(graph.Computation([x], [-x @ weight], precision="bfloat16"), 4)
    values = np.float32([[257, 259, 257.5, -1.001, 3e38], [np.nan] * 5, [1, 2, 3, 4, 5]])
    rounded = np.float32([[256, 260, 258, -1, 226 * 2.0**120], *values[1:]])
    # Each run sees the weight as it is then.
    for scale in (1, -0.5):
        backend.write(weight, np.eye(5) * scale)
        assert_array_equal(program.run(values, rows=3)[0], -rounded * scale)


def test_without_the_instruction_bfloat16_is_float32():
    computation, arrays = built(PRODUCTS[0], 9, computed=True)
    backend = NativeBackend(1, host_target(256))
    exact = dataclasses.replace(computation, precision="float32")
    for got, want in zip(
        *(backend.compile(each, 9).run(*arrays, rows=9) for each in (computation, exact)), strict=True
    ):
        assert_array_equal(got, want)


def test_the_environment_limits_the_vectors(monkeypatch):
    monkeypatch.setenv("TRAINER_VECTOR_BITS", "256")
    assert NativeBackend().target == host_target(256)
    monkeypatch.setenv("TRAINER_VECTOR_BITS", "avx2")
    with pytest.raises(InputError, match="must be 128, 256 or 512, not 'avx2'"):
        NativeBackend()
