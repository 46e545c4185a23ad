import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.samples import ROOT
from trainer import cache, graph
from trainer.backends.native import NativeBackend, machine_code, stored
from trainer.backends.reference import ReferenceBackend
from trainer.graph import BATCH, Computation, Geometry
from trainer.graph.operations import all_reduce, weight

IMAGES = np.random.default_rng(0).normal(size=(4, 8, 8, 16)).astype(np.float32)


@pytest.fixture
def plans(monkeypatch, tmp_path):
    """Grows whenever a program is planned."""
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setattr(stored, "FEWEST_TENSORS", 0)
    monkeypatch.setattr(machine_code, "_recent", type(machine_code._recent)())
    plan, planned = NativeBackend.plan, []
    monkeypatch.setattr(NativeBackend, "plan", lambda *arguments: planned.append(1) or plan(*arguments))
    return planned


def built(decay=0.5, shifts=(1.0, 2.0), reverse=False, swapped=False):
    """A new graph, with a weight, constants, a scan and an update."""
    x, kernel = graph.placeholder("x", (BATCH, 8, 8, 16)), weight("kernel", (3, 3, 16, 2))
    y = graph.convolution(graph.tanh(x), kernel, Geometry(padding=((1, 1), (1, 1)))) + graph.constant(shifts)
    rows = y.sum(2).permute(1, 0, 2)
    (states,) = graph.scan(lambda state, own: [state[0] * decay + own[0]], [rows[0]], [rows], reverse)
    outputs = [states[-1], states[0]]
    return Computation([x], outputs[:: -1 if swapped else 1], {kernel: kernel * 2})


def results(backend, computation, capacity=4):
    (kernel,) = computation.updates
    backend.write(kernel, np.linspace(-1, 1, 288).reshape(kernel.shape))
    return [*backend.compile(computation, capacity).run(IMAGES, rows=4), backend.read(kernel)]


def test_a_later_run_plans_nothing_and_gives_the_same_bits(plans):
    first, room = results(NativeBackend(2), built()), NativeBackend(2).workspace_bytes(built(), 4)
    machine_code._recent.clear()
    for got, want in zip(results(NativeBackend(2), built()), first, strict=True):
        assert_array_equal(got, want)
    assert (len(plans), len(machine_code._recent)) == (1, 0)
    program = NativeBackend(2).compile(built(), 4)
    timings = program.profile()
    program.run(IMAGES, rows=4)
    assert any(each.kernel.startswith("contraction") for each in timings())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.VARIABLE, "off")
        assert NativeBackend(2).workspace_bytes(built(), 4) == room


def test_any_change_to_the_graph_or_its_setting_is_another_program(plans, monkeypatch):
    changes = [{}, {"decay": 0.25}, {"shifts": (1.0, 3.0)}, {"reverse": True}, {"swapped": True}]
    for change in changes:
        expected = results(ReferenceBackend(np.float64), built(**change))
        for got, want in zip(results(NativeBackend(1), built(**change)), expected, strict=True):
            assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
    results(NativeBackend(2), built())
    results(NativeBackend(1), built(), capacity=5)
    monkeypatch.setattr(stored, "_COMPILER", "a later version")
    results(NativeBackend(1), built())
    assert len(plans) == len(changes) + 3


def test_no_program_is_kept_where_an_upgrade_could_not_be_told(plans, monkeypatch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "glob", lambda *_: [])
        monkeypatch.setattr(stored, "_COMPILER", stored._source_digest())
    for _ in range(2):
        results(NativeBackend(1), built())
    assert len(plans) == 2


def test_the_key_has_the_source_of_every_module_that_shapes_a_program():
    hashed = ("trainer.graph", "trainer.compiler", "trainer.backends.native")
    folders = [ROOT.joinpath(*name.split(".")) for name in hashed]
    imported = {
        name
        for folder in folders
        for path in folder.rglob("*.py")
        for name in re.findall(
            r"^\s*(?:from|import) (trainer\.[\w.]+)", path.read_text("utf-8"), re.MULTILINE
        )
    }
    assert not [path for folder in folders for path in folder.glob("*/*.py")]
    # These only open, allocate for and run programs.
    others = (
        *(f"trainer.backends.{name}" for name in ("family", "host", "interface")),
        "trainer.cores",
        "trainer.errors",
        "trainer.system.",
    )
    assert [name for name in imported if not name.startswith(hashed + others)] == []


def test_a_program_whose_code_has_been_dropped_is_compiled_again(plans, tmp_path):
    first = results(NativeBackend(1), built())
    (tmp_path / next(tmp_path.iterdir()) / next(iter(machine_code._recent.values())).key).unlink()
    for _ in range(2):
        machine_code._recent.clear()
        assert_array_equal(results(NativeBackend(1), built())[0], first[0])
    assert len(plans) == 2


def test_a_program_that_calls_the_host_is_not_kept(plans):
    for factor in (2, 3):
        x = graph.placeholder("x", (3,))
        total = all_reduce(x + 1, lambda values, factor=factor: values.__imul__(factor))
        (result,) = NativeBackend(1).compile(Computation([x], [total])).run(np.arange(3))
        assert_array_equal(result, np.arange(1, 4) * factor)
