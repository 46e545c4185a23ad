"""Tiled contractions: every kind of tile, on sizes that fit none, with and without tensor cores."""

import dataclasses
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.gpu.devices_under_test import open_device
from tests.backends.gpu.test_kernels import GuardedBackend
from tests.graph.primitive_cases import SAME, Case, convolution_case
from trainer import graph
from trainer.backends import open_backend
from trainer.backends.gpu import generator, rounding, schedule, tiling
from trainer.backends.gpu.dialects import CUDA
from trainer.backends.gpu.target import GpuTarget
from trainer.compiler import Layout, plan_kernels
from trainer.graph import BATCH as B

WAYS = [("wgpu", "float32"), ("cuda", "float32"), ("cuda", "bfloat16")]
# With their gradients, these have each operand contiguous each way, in vectors of every width.
CASES = [
    Case("odd matmul", [(B, 3, 67), (67, 139)], lambda x, w: x @ w),
    Case("even matmul", [(B, 4, 132), (132, 70)], lambda x, w: x @ w + 1),
    Case("whole vectors", [(B, 3, 136), (136, 72)], lambda x, w: graph.maximum(x, -9) @ w),
    convolution_case("whole channels", (3, 4, 24), (3, 3, 24, 40), padding=SAME),
    Case("attention", [(B, 9, 2, 20), (B, 19, 2, 20)], lambda q, k: graph.contract("bqhd,bkhd->bhqk", q, k)),
    convolution_case("convolution", (3, 4, 12), (3, 3, 12, 36), padding=SAME),
    convolution_case("strided", (6, 4, 9), (3, 3, 9, 18), stride=(2, 2), padding=SAME),
]


def open_with(runtime, precision):
    device = open_device(runtime)
    if precision == "bfloat16" and not device.has_tensor_cores:
        pytest.skip("This GPU has no tensor cores for bfloat16.")
    return GuardedBackend(device)


def assert_exact(backend, case, precision, capacity, rows):
    """Small whole numbers lose nothing in bfloat16 or in a float32 sum, so one misplaced term shows."""
    computation, arrays = case.build(rows)
    arrays = [np.round(array * 3).astype(np.float32) for array in arrays]
    program = backend.compile(dataclasses.replace(computation, precision=precision), capacity)
    expected = open_backend("reference").compile(computation).run(*arrays, rows=rows)
    for actual, wanted in zip(program.run(*arrays, rows=rows), expected, strict=True):
        assert_array_equal(actual, wanted)
    backend.assert_guards_intact()
    bodies = [launch.source.body for stage in program.stages for launch in stage.launches]
    assert any("multiply_matrices" in body for body in bodies) == (precision == "bfloat16")


@pytest.mark.parametrize("runtime, precision", WAYS)
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow_on_gpu] * (seed >= 2)) for seed in range(56)]
)
def test_any_tile_gives_the_same_sums(monkeypatch, runtime, precision, seed):
    numbers = random.Random(seed)
    monkeypatch.setattr(schedule, "_MOST_ROWS", 0)
    monkeypatch.setattr(rounding, "_LEAST_POINTS", 0)
    monkeypatch.setattr(generator, "choose_tile", lambda *sizes: numbers.choice(list(tiling.tiles(*sizes))))
    monkeypatch.setattr(schedule, "choose_chunks", lambda *sizes: numbers.choice([1, 1, 3]))
    assert_exact(open_with(runtime, precision), CASES[seed * 3 % len(CASES)], precision, capacity=45, rows=43)


def test_cuda_tensor_cores_round_to_the_nearest_even():
    x, weight = graph.placeholder("x", (B, 16)), graph.placeholder("weight", (16, 16))
    computation = graph.Computation([x, weight], [x @ weight], precision="bfloat16")
    values = np.resize(np.float32([257, 259, 257.5, -1.001, 3e38]), (1000, 16))
    (actual,) = open_with("cuda", "bfloat16").compile(computation, 1000).run(values, np.eye(16), rows=1000)
    assert_array_equal(actual, np.resize(np.float32([256, 260, 258, -1, 226 * 2.0**120]), (1000, 16)))


@pytest.mark.parametrize("runtime", ["wgpu", "cuda"])
def test_without_tensor_cores_bfloat16_is_float32(monkeypatch, runtime):
    backend = GuardedBackend(open_device(runtime))
    monkeypatch.setattr(backend.device, "has_tensor_cores", False)
    x, weight = graph.placeholder("x", (B, 16)), graph.placeholder("weight", (16, 16))
    computation = graph.Computation([x, weight], [x @ weight], precision="bfloat16")
    values = np.full((1000, 16), 257, np.float32)
    assert_array_equal(backend.compile(computation, 1000).run(values, np.eye(16), rows=1000)[0], values)


LARGE = [
    Case("dense", [(B, 8, 1536), (1536, 2048)], lambda x, w: graph.erf(x @ w)),
    convolution_case("convolution", (32, 32, 16), (3, 3, 16, 16), padding=SAME),
    *(
        pytest.param(case, marks=pytest.mark.slow_on_gpu)
        for case in [
            Case("odd dense", [(B, 7, 1531), (1531, 2047)], lambda x, w: x @ w),
            convolution_case("wide convolution", (14, 14, 256), (3, 3, 256, 256), padding=SAME),
            convolution_case("stem", (224, 224, 3), (7, 7, 3, 64), stride=(2, 2), padding=((3, 3), (3, 3))),
        ]
    ),
]


@pytest.mark.parametrize("arch", ["80", "90"], ids="cuda sm_{}".format)
@pytest.mark.parametrize("case", LARGE, ids=str)
@pytest.mark.thorough
def test_tensor_core_kernels_spill_no_registers(monkeypatch, case, arch):
    cuda = pytest.importorskip("trainer.backends.gpu.cuda")
    steps = rounding.with_rounded_operands(plan_kernels(case.build(1)[0], 512, Layout()), 512)
    stages = generator.generate(steps, GpuTarget(CUDA, tensor_cores=True), 512)
    sources = [each.source for stage in stages for each in stage.launches]
    assert any("multiply_matrices" in source.body for source in sources)
    _, log = cuda.build_cubin(sources, arch)
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * len(sources)
