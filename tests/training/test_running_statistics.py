"""Batch norm's running statistics owe nothing to their initial values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.samples import arrays_config, outcome

INPUTS = np.random.default_rng(0).normal([50, -3], [0.01, 20], (24, 2)).astype(np.float32)


def config_for(folder, **training):
    sections = {
        "layers": ["batch_norm", "linear"],
        "split": {"validation": 0, "test": 0},
        "training": training,
    }
    return arrays_config(folder, INPUTS, np.arange(24) % 2, **sections)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize(("epochs", "average_epochs"), [(1, 0), (1, 5), (4, 5)])
def test_they_are_those_of_the_data_from_the_first_step(workspace, backend, epochs, average_epochs):
    config = config_for(workspace, epochs=epochs, batch_size=24, average_epochs=average_epochs)
    weights = trainer.load(trainer.train(config, backend=backend).model_path).weights
    assert_allclose(weights["batch_norm_1.running_mean"], INPUTS.mean(0), rtol=1e-6)
    # Subtracting the initial 1 rounds at 6e-8, far below the epsilon that is added to a variance.
    assert_allclose(weights["batch_norm_1.running_variance"], INPUTS.var(0, ddof=1), rtol=1e-5, atol=1e-7)


def test_early_batches_count_alike_also_across_a_resume(workspace):
    config = config_for(workspace, epochs=3, batch_size=8) | {"backend": "reference"}
    mean = trainer.load(trainer.train(config, out="whole").model_path).weights["batch_norm_1.running_mean"]
    assert_allclose(mean, INPUTS.mean(0), rtol=1e-5)
    trainer.train(config, out="parts", overrides={"training.epochs": 1})
    trainer.train(config, out="parts", resume=True)
    assert outcome("parts") == outcome("whole")
