import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from tests.layers.trials import Trial, assert_close, exact_backend
from trainer import graph
from trainer.backends.gpu.backend import GpuBackend
from trainer.backends.gpu.device import Region
from trainer.errors import DeviceError
from trainer.graph.operations import all_reduce


def with_small_pages(page_bytes):
    device = copy.copy(open_device("wgpu"))
    device.page_bytes, device.bindings = page_bytes, 8
    return GpuBackend(device)


def gathered(backend, data, rows):
    stored = graph.variable("data", data.shape, "byte")
    chosen = graph.placeholder("rows", (graph.BATCH,), "int")
    backend.bind(stored, data)
    program = backend.compile(
        graph.Computation([chosen], [graph.take(stored, chosen).cast("float")]), len(rows)
    )
    return program.run(rows, rows=len(rows))[0]


def random_bytes(rows, width):
    return np.frombuffer(np.random.default_rng(0).bytes(rows * width), np.uint8).reshape(rows, width)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_byte_data_larger_than_a_portable_binding(runtime):
    data = random_bytes(140_001, 1001)
    straddling = (128 << 20) // 1001
    rows = [0, 1, straddling - 1, straddling, straddling + 1, 140_000]
    assert_array_equal(gathered(GpuBackend(open_device(runtime)), data, rows), data[rows])


def test_a_network_whose_weights_each_span_several_bindings():
    trial = Trial("wide", [{"linear": 90}, "tanh", {"linear": 3}], (100,)).build()
    targets = [np.arange(5, dtype=np.int32) % 3] * 3
    backend = with_small_pages(32 << 10)
    actual, expected = (
        trial.train(each, "cross_entropy", {"sgd": {"momentum": 0.9}}, targets)
        for each in (backend, exact_backend())
    )
    assert max(len(region.pages) for region in backend.regions.values()) > 1
    assert_close(actual, expected, tolerance=1e-5)


def test_data_past_all_bindings_is_refused():
    with pytest.raises(DeviceError, match="lets a kernel reach 8 blocks"):
        gathered(with_small_pages(1 << 20), random_bytes(9 << 10, 1 << 10), [0])


def test_an_array_that_ends_past_the_last_word_that_a_shader_counts_is_refused():
    backend, values = GpuBackend(open_device("wgpu")), graph.variable("values", (2**16, 2**16))
    backend.regions[values] = Region((backend.device.allocate(4),), 256, 4 * 2**32)
    row = graph.placeholder("row", (1,), "int")
    with pytest.raises(DeviceError, match="values of one array"):
        backend.compile(graph.Computation([row], [graph.take(values, row)]))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_variables_keep_their_values_when_they_move_to_the_device(runtime):
    backend = GpuBackend(open_device(runtime))
    count, flags = graph.variable("count", (), "int"), graph.variable("flags", (3,), "bool")
    backend.write(flags, [True, False, True])
    assert backend.read(count) == 0
    program = backend.compile(graph.Computation(updates={count: count + 1, flags: ~flags}))
    program.run(steps=301)
    assert backend.read(count) == 301
    assert backend.read(flags).tolist() == [False, True, False]
    backend.write(count, -7)
    program.run()
    assert backend.read(count) == -6


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_host_changes_sums_between_kernels(runtime):
    x, total = graph.placeholder("x", (graph.BATCH, 3)), graph.variable("total", (3,))
    tripled = all_reduce(x.sum(0), lambda values: np.multiply(values, 3, out=values))
    count = all_reduce(graph.row_count(), lambda values: np.add(values, 2, out=values))
    backend = GpuBackend(open_device(runtime))
    program = backend.compile(graph.Computation([x], [x * tripled, count], {total: total + tripled}), 8)
    products, rows = program.run(np.ones((5, 3)), rows=5, steps=4)
    assert_array_equal(products, np.full((5, 3), 15))
    assert rows == 7
    assert_array_equal(backend.read(total), [60] * 3)
