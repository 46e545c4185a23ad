"""Padded sequences against PyTorch, which sees each one alone or packed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.layers.pytorch_twins import Twin, tensor, torch
from tests.layers.trials import Trial, assert_close, exact_backend, layer_specs
from trainer import graph
from trainer.errors import ConfigError
from trainer.graph import BATCH
from trainer.layers import Masked, Network

pytest_plugins = ["tests.backends_under_test"]

STEPS, WIDTH = 11, 4
# Where each row's real steps start, and how many there are. One row has none.
STARTS, LENGTHS = np.array([0, 0, 5, 2, 0, 1, 3]), np.array([11, 5, 6, 7, 0, 8, 4])
BOTH_WAYS = {"hidden_size": 3, "num_layers": 2, "bidirectional": True}
SAME = {"padding": "same", "channels": WIDTH}
CASES = {
    "lstm": [{"lstm": BOTH_WAYS}],
    "gru": [{"gru": BOTH_WAYS | {"return_sequence": True}}],
    "rnn": [{"rnn": 3}],
    "attention": ["positional_embedding", {"attention": 2}, {"attention": {"causal": True}}],
    **{mode: [{"linear": 3}, {"global_pool": mode}] for mode in ("average", "max", "sum", "min")},
    "convolution": [{"convolution": SAME | {"dilation": 2}}, {"convolution": {"channels": 2, "stride": 2}}],
    "strided same": [{"convolution": SAME | {"kernel": 4, "stride": 3}}, {"lstm": 2}],
    "transposed": [{"transposed_convolution": {"channels": 2, "stride": 2, "padding": 1}}, "global_pool"],
    "max_pool": [{"max_pool": {"kernel": 3, "stride": 2, "padding": "same"}}, "max_pool", {"linear": 2}],
    "average_pool": [{"average_pool": {"kernel": 3, "stride": 2, "padding": 1}}, "global_pool"],
    "upsample": [{"upsample": {"mode": "linear"}}, "global_pool"],
    "norms": [{"group_norm": 2}, "layer_norm", {"residual": [{"convolution": SAME}]}],
    "last step": [{"slice": {"axis": 0, "start": -1}}, "flatten", {"linear": 2}],
    "slice": [{"slice": {"axis": 0, "start": 1, "stop": -1, "step": 2}}, "global_pool"],
    "softmax over steps": [{"linear": {"output_size": 1, "bias": False}}, "flatten", "softmax"],
    "grid": [{"reshape": [-1, 1, 4]}, "pixel_shuffle", {"convolution": SAME}, "global_pool"],
    "gate": [
        {"global_pool": {"name": "all"}},
        {"multiply": {"inputs": ["all", "input"]}},
        {"global_pool": "max"},
    ],
}


class Padded(Trial):
    """Its padding is noise, which must reach nothing."""

    def build(self, training=True):
        self.network = Network(layer_specs(self.layers))
        self.x = graph.placeholder("x", (BATCH, *self.shape))
        starts, lengths = (
            graph.take(graph.constant(each), graph.arange(BATCH)) for each in (STARTS, LENGTHS)
        )
        places = graph.arange(STEPS) - starts[:, None]
        masked = Masked(self.x, (places >= 0) & (places < lengths[:, None]))
        self.forward = self.network.build({"input": masked}, graph.variable("step", (), "int"))
        return self

    def upstream(self, batch=0):
        upstream = super().upstream(batch)
        if self.forward.mask is not None:
            places = np.arange(STEPS) - STARTS[:, None]
            upstream[(places < 0) | (places >= LENGTHS[:, None])] = 0
        upstream[LENGTHS == 0] = 0
        return upstream


def padded(layers):
    return Padded("", layers, (STEPS, WIDTH), rows=len(LENGTHS)).build()


def sequences(x):
    return {row: x[row, start : start + LENGTHS[row]] for row, start in enumerate(STARTS) if LENGTHS[row]}


def assert_matches(trial, twin, x, results):
    """`results` has PyTorch's output for each row that is not empty."""
    found, upstream, total = trial.run(exact_backend()), tensor(trial.upstream()), 0
    assert np.isfinite(found["output"]).all()
    for row, y in results.items():
        start = STARTS[row] if trial.forward.mask is not None else 0
        assert_allclose(found["output"][row, start : start + len(y)], y.detach(), atol=1e-9)
        total = total + (y * upstream[row, start : start + len(y)]).sum()
    sources = twin.parameters | {"x": x}
    for name, gradient in zip(sources, torch.autograd.grad(total, list(sources.values())), strict=True):
        assert_allclose(found[f"gradient {name}"], gradient, atol=1e-9, err_msg=name)
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_padded_row_has_the_output_and_gradients_of_that_row_alone(name):
    trial = padded(CASES[name])
    twin, x = Twin(trial), tensor(trial.inputs()).requires_grad_()
    assert_matches(trial, twin, x, {row: twin(each[None])[0] for row, each in sequences(x).items()})


def test_a_stacked_bidirectional_lstm_matches_packed_sequences():
    trial = padded([{"lstm": BOTH_WAYS}])
    twin, x = Twin(trial), tensor(trial.inputs()).requires_grad_()
    rows = sequences(x)
    packed = torch.nn.utils.rnn.pack_sequence(list(rows.values()), enforce_sorted=False)
    assert_matches(trial, twin, x, dict(zip(rows, twin(packed), strict=True)))


def test_batch_norm_takes_its_statistics_from_real_steps():
    trial = padded(["batch_norm"])
    twin, x = Twin(trial), tensor(trial.inputs()).requires_grad_()
    rows = sequences(x)
    parts = twin(torch.cat(list(rows.values()))).split([len(each) for each in rows.values()])
    found = assert_matches(trial, twin, x, dict(zip(rows, parts, strict=True)))
    for name in ("batch_norm_1.running_mean", "batch_norm_1.running_variance"):
        assert_allclose(found[f"statistic {name}"], twin.weights[name], atol=1e-9)


def test_flatten_gives_a_linear_layer_the_real_steps_and_then_zeros():
    trial = padded(["flatten", {"linear": 2}])
    twin, x = Twin(trial), tensor(trial.inputs()).requires_grad_()
    rows = {
        row: torch.nn.functional.pad(each, (0, 0, 0, STEPS - len(each))) for row, each in sequences(x).items()
    }
    assert_matches(trial, twin, x, {row: twin(each[None])[0] for row, each in rows.items()})


def test_a_row_shorter_than_a_kernel_keeps_one_window():
    trial = padded([{"convolution": {"channels": 2, "kernel": 6}}, "global_pool"])
    x = tensor(trial.inputs())[1, :5]
    expected = Twin(trial)(torch.nn.functional.pad(x, (0, 0, 0, 1))[None])[0].detach()
    assert_allclose(trial.run(exact_backend())["output"][1], expected, atol=1e-9)


def test_compiled_backends_agree_with_the_reference(compiled_backend):
    trial = padded(
        [
            {"convolution": SAME | {"stride": 2, "kernel": 4, "bias": False}},
            "batch_norm",
            {"max_pool": {"stride": 1}},
            {"gru": {"hidden_size": 2, "bidirectional": True, "return_sequence": True}},
            {"attention": 2},
            {"group_norm": 1},
            {"global_pool": "max"},
        ]
    )
    # Ten layers of float32, as for whole networks elsewhere.
    assert_close(trial.run(compiled_backend), trial.run(exact_backend()), 1e-4)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        ({"permute": [1, 0]}, "moves the steps"),
        ({"concat": {"inputs": ["input", "input"], "axis": 0}}, "end to end"),
    ],
)
def test_a_layer_that_would_lose_the_mask_is_refused(layer, reason):
    with pytest.raises(ConfigError, match=f"{reason}.*padding_token: none"):
        padded([layer])
