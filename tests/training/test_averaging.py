import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import table_config


def weights(run, file):
    return trainer.load(run.folder / file).weights


@pytest.mark.parametrize("validation", [0, 0.2])
def test_the_saved_model_is_the_running_mean_and_training_is_untouched(workspace, validation):
    config = table_config(workspace, split={"validation": validation}, training={"batch_size": 1000})
    steps = [
        weights(trainer.train(config, overrides={"training.epochs": epochs}), "last.checkpoint")
        for epochs in (1, 2, 3)
    ]
    run = trainer.train(config, overrides={"training.epochs": 3, "training.average_epochs": 2})
    assert run.best_epoch == 3
    for name, mean in weights(run, "best.model").items():
        first, second, third = (step[name] for step in steps)
        assert_allclose(mean, ((first + second) / 2 + third) / 2, rtol=1e-5, atol=1e-7)
        assert_array_equal(weights(run, "last.checkpoint")[name], third)


def test_the_scores_are_those_of_the_mean(workspace):
    run = trainer.train(table_config(workspace), overrides={"training.average_epochs": 2})
    assert run.history[run.best_epoch - 1]["validation_loss"] == run.metrics["validation"]["loss"]


def test_spared_biases_do_not_decay(workspace):
    layers = [{"linear": {}, "bias_initializer": {"constant": 1}}]
    adamw = {"learning_rate": 1e-6, "weight_decay": 5e5, "spare_biases": True}
    run = trainer.train(table_config(workspace, layers=layers, optimizer={"adamw": adamw}))
    last = weights(run, "last.checkpoint")
    assert_allclose(last["linear_1.bias"], 1, atol=1e-3)
    assert np.abs(last["linear_1.weight"]).max() < 1e-3
