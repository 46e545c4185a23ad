"""Activations that the native backend keeps in bfloat16 besides the operands of products."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.backends.emulated_pairs import RoundingReference, paired_target
from tests.backends.test_bfloat16 import built, every_product_pays  # noqa: F401
from tests.backends.test_native import GuardedBackend
from tests.graph.primitive_cases import SAME, Case, normalized
from tests.samples import arrays_config
from trainer import graph
from trainer.backends.native import NativeBackend, activations
from trainer.compiler.kernels import kernels_of
from trainer.config.loader import read_config
from trainer.graph import BATCH, Geometry
from trainer.layers.activations import gelu
from trainer.observer import Observer
from trainer.training.plan import make_plan

pytestmark = pytest.mark.usefixtures("every_product_pays")
HIDDEN = 5 * 7 * 43


@pytest.fixture
def every_product_is_large(monkeypatch):
    monkeypatch.setattr(activations, "CACHED_FLOATS", 0)


def around(function, before=lambda x: x):
    """A case with `function` between a convolution and a dense layer."""

    def network(x, kernel, weight):
        return function(graph.convolution(before(x), kernel, Geometry(padding=SAME))) @ weight

    return Case("around", [(BATCH, 5, 7, 8), (3, 3, 8, 43), (43, 6)], network)


def hidden_types(computation, precision="bfloat16"):
    """The bytes of a value in each buffer of the hidden layer's size."""
    computation = dataclasses.replace(computation, precision=precision)
    plan = NativeBackend(1, paired_target()).plan(computation, 16)
    written = {buffer for step in plan.steps for kernel in kernels_of(step) for buffer in kernel.writes}
    return sorted(each.storage.itemsize for each in written if each.batched and each.size >= HIDDEN)


def results(case, threads=2):
    """Ours, and those of a reference that rounds only operands."""
    computation, arrays = built(case, 13, computed=False)
    backend = GuardedBackend(threads, paired_target())
    ours = backend.compile(computation, 16).run(*arrays, rows=13)
    backend.assert_guards_intact()
    return zip(ours, RoundingReference().compile(computation).run(*arrays, rows=13), strict=True)


def errors(case):
    return [np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in results(case)]


def test_a_relu_is_kept_once_and_changes_no_result():
    case = around(lambda x: graph.maximum(x, 0))
    assert hidden_types(case.build(1)[0]) == [2, 2]
    assert max(errors(case)) < 1e-4


def test_gelu_keeps_only_its_result_and_slope():
    case = around(lambda x: gelu(None, x, None))
    assert hidden_types(case.build(1)[0], "float32") == [4, 4, 4]
    assert hidden_types(case.build(1)[0]) == [2, 2, 2]
    forward, *gradients = errors(case)
    assert forward < 1e-4 and max(gradients) < 2**-8


def batch_norm(x):
    return normalized(x, (0, 1, 2))


NORMALIZED_TWICE = around(batch_norm, before=batch_norm)


def test_small_products_wait_for_their_statistics_in_float32():
    assert 4 in hidden_types(NORMALIZED_TWICE.build(1)[0])
    assert max(errors(around(batch_norm))) < 2e-4


@pytest.mark.usefixtures("every_product_is_large")
class TestLargeProducts:
    @pytest.mark.parametrize(("first", "exact"), [(["batch_norm"], 1), ([], 2)])
    def test_only_those_of_centred_values_wait_in_16_bits(self, workspace, first, exact):
        convolution = {"channels": 43, "kernel": 3, "padding": "same", "bias": False}
        layers = first + [{"convolution": convolution}, "batch_norm", "relu"] * 2
        inputs = np.random.default_rng(0).normal(size=(40, 5, 7, 8)).astype(np.float32)
        config = arrays_config(workspace, inputs, np.arange(40) % 2, layers=[*layers, "flatten", "linear"])
        step = make_plan(read_config(config), Observer()).step.computation
        # The gradient that comes from the loss is never known to be centred.
        assert hidden_types(step).count(4) == exact

    def test_they_err_about_as_much_as_an_operand(self):
        assert 2**-11 < max(errors(NORMALIZED_TWICE)) < 2**-7

    def test_results_do_not_depend_on_the_thread_count(self):
        for (one, _), (five, _) in zip(*(results(NORMALIZED_TWICE, each) for each in (1, 5)), strict=True):
            assert_array_equal(one, five)

    def test_an_offset_drowns_no_channel(self):
        assert max(errors(around(lambda x: batch_norm(graph.log(graph.tanh(x) + 30)), batch_norm))) < 2**-7

    @pytest.mark.parametrize("axes", [(0, 1, 2), (3,)], ids=["batch_norm", "layer_norm"])
    def test_a_product_of_data_with_an_offset_is_normalized_in_float32(self, axes):
        def network(x, weight, scale):
            return normalized((x + 30) @ weight, axes) * scale

        got, want = next(results(Case("offset", [(BATCH, 5, 7, 8), (8, 43), (43,)], network)))
        assert np.linalg.norm(got - want) < 2**-12 * np.linalg.norm(want)

    def test_those_that_only_a_loss_sums_stay_float32(self):
        case = Case("loss", [(BATCH, 40), (40, 30)], lambda x, weight: (x @ weight - 1).sum())
        got, want = next(results(case))
        assert_allclose(got, want, rtol=1e-6)

    def test_a_maximum_finds_its_own_value_again(self):
        case = around(lambda x: batch_norm(x) + x[..., None].pad(4, 1, 0, -np.inf).max(-1), batch_norm)
        assert max(errors(case)) < 2**-7
