"""Weights whose rows the native backend pads in memory, which nothing outside it may notice."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.backends.test_native import GuardedBackend
from tests.samples import arrays_config, weight_bytes
from trainer import graph
from trainer.backends.native import NativeBackend
from trainer.model import file

VALUES = np.arange(300 * 256, dtype=np.float32).reshape(300, 256)


@pytest.mark.parametrize(
    ("shape", "row_bytes"), [((300, 256), 1088), ((100, 256), 1024), ((300, 250), 1000), ((1, 2**16), 262208)]
)
def test_only_rows_that_would_share_cache_sets_are_padded(shape, row_bytes):
    backend, weight = NativeBackend(1), graph.weight("weight", shape)
    assert backend.view(weight).strides == backend.view(graph.weight_state("mean", weight)).strides
    assert backend.view(weight).strides == (row_bytes, 4)


def test_data_is_bound_where_it_lies():
    backend, data = NativeBackend(1), graph.variable("data", VALUES.shape)
    backend.bind(data, VALUES)
    assert np.shares_memory(backend.view(data), VALUES)


def fill(backend, variable, values):
    """Through a flat view, as a file or another rank does."""
    backend.fill(variable, lambda array: np.copyto(array.reshape(-1), values.ravel()))


@pytest.mark.parametrize("give", [NativeBackend.write, NativeBackend.bind, fill])
def test_programs_and_the_host_see_the_same_values(give):
    backend, weight = GuardedBackend(2), graph.weight("weight", VALUES.shape)
    give(backend, weight, VALUES)
    outputs = [weight.reshape(-1)[5:-7], weight.permute(1, 0)]
    flat, turned = backend.compile(graph.Computation([], outputs, {weight: weight + 1})).run()
    assert_array_equal(flat, VALUES.ravel()[5:-7])
    assert_array_equal(turned, VALUES.T)
    assert backend.read(weight).data.tobytes() == (VALUES + 1).tobytes()
    backend.assert_guards_intact()


@pytest.mark.parametrize("is_lazy", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_resumed_run_matches_the_reference(workspace, monkeypatch, is_lazy):
    # A chunk of the file then ends within a row.
    monkeypatch.setattr(file, "_CHUNK_BYTES", 100_004)
    tokens = np.random.default_rng(0).integers(1, 300, (40, 2))
    layers = [
        {"embedding": {"vocabulary_size": 300, "output_size": 256}},
        "flatten",
        {"linear": 256},
        "tanh",
        "linear",
    ]
    optimizer = {"sgd": {"learning_rate": 0.1, "momentum": 0.9}, "lazy_embeddings": is_lazy}
    training = {"epochs": 2, "batch_size": 8, "average_epochs": 2}
    config = arrays_config(
        workspace, tokens, tokens[:, 0] % 3, layers=layers, optimizer=optimizer, training=training
    )
    train = functools.partial(trainer.train, config)
    train(out="parts", overrides={"training.epochs": 1})
    resumed, whole = train(out="parts", resume=True), train(out="whole")
    assert weight_bytes(resumed.model_path) == weight_bytes(whole.model_path)
    ours, theirs = (
        trainer.load(run.model_path).weights for run in (whole, train(out="exact", backend="reference"))
    )
    for name, values in theirs.items():
        assert_allclose(ours[name], values, rtol=0, atol=1e-5 * np.abs(values).max())
