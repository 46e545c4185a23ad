import pytest

from tests.generated.configs import FAMILY, generate
from trainer import graph, ir
from trainer.compiler import Layout, plan_kernels
from trainer.compiler.printing import format_graph, format_kernels
from trainer.graph import BATCH, Computation


def dense():
    x, weight = graph.placeholder("x", (BATCH, 16)), graph.weight("w", (16, 4))
    with graph.labelled("dense\nlayer"):
        return Computation([x], [graph.maximum(x @ weight, 0)])


def kernels(computation):
    return format_kernels(plan_kernels(computation, 8, Layout())).splitlines()


def test_a_graph_is_a_line_for_each_tensor():
    assert format_graph(dense()).splitlines() == [
        "placeholder x: float[batch, 16]",
        "variable w: float[16, 4]",
        "",
        "# dense layer",
        '%0: float[batch, 4] = contract(x, w, "ak,kn->an")',
        "%1: float[batch, 4] = maximum(%0, 0.0)",
        "",
        "output %1",
    ]


def test_a_kernel_is_a_loop_nest_with_what_was_fused_into_it():
    assert kernels(dense()) == [
        "buffer w: float32[64]",
        "buffer input0: float32[batch, 16]",
        "buffer output0: float32[batch, 4]",
        "",
        "# dense layer",
        "for batch < 8, p0 < 4:",
        "  for r0 < 16:",
        "    acc0 += input0[16*batch + r0] * w[4*r0 + p0]",
        "  output0[4*batch + p0] = maximum(acc0, 0.0)",
    ]


def test_padding_shows_as_a_guard():
    x = graph.placeholder("x", (5,))
    assert kernels(Computation([x], [x.pad(0, 2, 0)]))[-1] == (
        "  output0[p0] = input0[p0 - 2] if p0 - 2 >= 0 else 0"
    )


def test_what_a_kernel_overwrites_is_read_first():
    a, b = graph.variable("a", (5,)), graph.variable("b", (5,))
    lines = kernels(Computation(updates={a: a * 2, b: a * 3}))
    assert lines[-3:] == ["  v0 = a[p0]", "  a[p0] = v0 * 2.0", "  b[p0] = v0 * 3.0"]


@pytest.mark.parametrize("seed", range(0, 8 * FAMILY, FAMILY))
def test_any_step_prints_and_stores_every_variable_that_it_updates(seed, tmp_path):
    config = generate(seed, tmp_path).config
    updated = [line.split()[1] for line in ir(config).splitlines() if line.startswith("update ")]
    stores = {line.strip().split("[")[0] for line in ir(config, "kernels").splitlines()}
    assert "step" in updated and stores.issuperset(updated)
