import gc
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

from tests.backends_under_test import backend  # noqa: F401
from tests.graph.primitive_cases import pooled, recurrent
from trainer import graph
from trainer.compiler import Layout, memory_needed, plan_kernels
from trainer.compiler.kernels import kernels_of
from trainer.compiler.plan import collector_paused
from trainer.compiler.values import Values
from trainer.graph import BATCH, Computation


def kernels(computation):
    return [kernel for step in plan_kernels(computation, 32, Layout()).steps for kernel in kernels_of(step)]


def test_bias_and_activation_join_the_matmul():
    x, weight = graph.placeholder("x", (BATCH, 20)), graph.variable("weight", (20, 30))
    (kernel,) = kernels(Computation([x], [graph.tanh(x @ weight + graph.variable("bias", (30,)))]))
    assert kernel.factors and len(kernel.stores) == 1


def test_an_update_is_made_in_place_in_its_gradients_kernel():
    x, weight = graph.placeholder("x", (BATCH, 20)), graph.variable("weight", (20, 30))
    speed = graph.variable("speed", (20, 30))
    new_speed = speed * 0.9 + graph.gradients(graph.tanh(x @ weight), [weight])[0]
    *_, last = kernels(Computation([x], [], {speed: new_speed, weight: weight - new_speed}))
    assert last.factors and {buffer.key for buffer in last.writes} == {speed, weight}


def test_updates_all_see_the_old_values(backend):  # noqa: F811
    left, right = graph.variable("left", (5, 5)), graph.variable("right", (5, 5))
    start = np.arange(25).reshape(5, 5)
    backend.write(left, start)
    backend.write(right, 1)
    backend.compile(Computation(updates={left: right + left.permute(1, 0), right: left})).run()
    assert_array_equal(backend.read(left), start.T + 1)
    assert_array_equal(backend.read(right), start)


def test_the_gradient_of_overlapping_pools_is_gathered_in_one_pass():
    x = graph.placeholder("x", (BATCH, 20, 20, 8))
    plan = kernels(Computation([x], graph.gradients(graph.tanh(pooled(x, 3, 2, 1)), [x])))
    assert sum(buffer.size >= 20 * 20 * 8 for kernel in plan for buffer in kernel.writes) == 1


def test_a_longer_scan_has_no_more_kernels():
    def count(steps):
        shapes = [(BATCH, steps, 16), (8, 16), (BATCH, 8), (16,)]
        inputs = [graph.placeholder("x", shape) for shape in shapes]
        return len(kernels(Computation(inputs, graph.gradients(recurrent(*inputs), inputs))))

    assert count(50) == count(1000)


def test_a_deep_chain_reuses_its_memory():
    def needed(depth):
        x = y = graph.placeholder("x", (BATCH, 100))
        for _ in range(depth):
            y = y @ graph.variable("weight", (100, 100))
        return memory_needed(Computation([x], [y]), 64)

    assert needed(20) == needed(4) == 2 * 64 * 100 * 4


def test_the_collector_is_left_on_when_another_lane_restores_it_meanwhile(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: bool(gc.enable()))
        with collector_paused():
            pass
    was_enabled = gc.isenabled()
    gc.enable()
    assert was_enabled


def test_two_views_of_one_tensor_do_not_double_its_work_at_each_level():
    x = y = graph.placeholder("x", (BATCH, 5))
    for _ in range(14):
        y = graph.concat([y, y], 1)[:, 2:7]
    with mock.patch.object(Values, "definition", autospec=True, side_effect=Values.definition) as expanded:
        kernels(Computation([x], graph.gradients(y, [x], x)))
    assert expanded.call_count < 2000
