"""`precision` from the config to the saved model. Without the instruction, its emulation is used."""

import signal

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.backends.emulated_pairs import paired_target, rounded
from tests.drafting.test_images import write_images
from tests.samples import ROOT, arrays_config, outcome
from tests.training.test_resume import Signaller
from trainer.backends import native
from trainer.training import caching, loop

ROWS, WIDTH = 333, 75
INPUTS = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
HIDDEN = {"linear": {"output_size": 90, "bias": False}, "name": "hidden"}


@pytest.fixture(autouse=True)
def has_the_instruction(monkeypatch):
    monkeypatch.setattr(native, "host_target", paired_target)


def config_of(folder, hidden=HIDDEN):
    return arrays_config(
        folder,
        INPUTS,
        (INPUTS[:, 0] > 0).astype(int),
        layers=[hidden, "relu", {"dropout": 0.2}, "linear"],
        training={"epochs": 2, "batch_size": 99, "average_epochs": 1},
        precision="bfloat16",
    )


@pytest.mark.thorough
def test_a_run_gives_the_same_bits_on_any_threads_and_after_resuming(workspace):
    config = config_of(workspace)
    whole, stops = outcome(trainer.train(config, threads=1).folder), 0
    for _ in range(10):
        try:
            trainer.train(
                config,
                out="broken",
                overrides={"training.checkpoint_seconds": 1e-9},
                resume=True,
                threads=2 + stops % 2,
                observer=Signaller(signal.SIGINT, 2),
            )
            break
        except trainer.Interrupted:
            stops += 1
    assert stops >= 3
    assert outcome("broken") == whole
    assert outcome(trainer.train(config, overrides={"precision": "float32"}).folder) != whole


@pytest.mark.thorough
def test_a_model_predicts_in_float32_unless_told_otherwise(command, workspace):
    path = trainer.train(config_of(workspace)).model_path
    weight = trainer.load(path).weights["hidden.weight"]
    np.save("new.npy", INPUTS)
    np.save("labels.npy", (INPUTS[:, 0] > 0).astype(int))
    for options, expected in [
        ((), INPUTS @ weight),
        (("--precision", "bfloat16"), rounded(INPUTS) @ rounded(weight)),
    ]:
        command("predict", path, "new.npy", "--layer", "hidden", "-o", "hidden.npy", *options)
        assert_allclose(np.load("hidden.npy"), expected, atol=1e-5)
    exact, quick = (
        yaml.safe_load(
            command("evaluate", path, "new.npy", "--targets", "labels.npy", "--json", *each).stdout
        )
        for each in ((), ("--precision", "bfloat16"))
    )
    assert quick["loss"] != exact["loss"] and quick["loss"] == pytest.approx(exact["loss"], rel=1e-2)

    model = trainer.load(path, precision="bfloat16")
    before = model.predict(INPUTS, layer="hidden")
    model.set_weights(model.weights | {"hidden.weight": -weight})
    assert_array_equal(model.predict(INPUTS, layer="hidden")["hidden_0"], -before["hidden_0"])
    with pytest.raises(trainer.InputError, match="must be float32 or bfloat16, not 'float16'"):
        trainer.load(path, precision="float16")


@pytest.mark.thorough
def test_the_outputs_of_frozen_layers_are_stored_in_the_runs_precision(workspace, monkeypatch):
    monkeypatch.setattr(caching, "_LEAST_EPOCH_WORK", 0)
    cached = []
    monkeypatch.setattr(
        loop, "with_cache", lambda *given: cached.append(caching.with_cache(*given)) or cached[-1]
    )
    run = trainer.train(config_of(workspace, HIDDEN | {"frozen": True}))
    expected = rounded(INPUTS) @ rounded(trainer.load(run.model_path).weights["hidden.weight"])
    (stored,) = (array for name, array in cached[0].train.arrays.items() if name.startswith(caching.CACHED))
    assert_allclose(stored, np.maximum(expected, 0), atol=1e-5)


def test_only_drafts_of_large_networks_train_in_bfloat16(workspace):
    write_images(workspace / "photos", 20, (24, 24))
    assert yaml.safe_load(trainer.init("photos", from_scratch=True))["precision"] == "bfloat16"
    own = trainer.init("photos", from_scratch=True, overrides={"precision": "float32"})
    assert yaml.safe_load(own)["precision"] == "float32"
    assert "precision" not in yaml.safe_load(trainer.init(ROOT / "data/penguins.csv", target="species"))
