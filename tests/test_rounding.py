"""The comparisons themselves: they must pass rounding, and nothing else."""

import numpy as np
import pytest

from tests.layers.trials import Trial, apply, assert_close, exact_backend
from tests.rounding import assert_agrees
from trainer.backends.reference import ReferenceBackend


@pytest.mark.parametrize("factor", [0, 1.001])
def test_a_wrong_gradient_fails_though_it_is_far_smaller_than_the_others(factor):
    faint = {"linear": {"output_size": 3, "initializer": {"normal": 1e-6}}}
    trial = Trial("faint", [{"linear": 4}, faint], (5,)).build()
    weights = {name: weight.initial_values() for name, weight in trial.network.weights.items()}

    def run(backend):
        return trial.run(backend, weights=weights)

    actual, name = run(ReferenceBackend()), "gradient linear_1.weight"
    assert np.abs(actual[name]).max() < 1e-4 * np.abs(actual["gradient linear_2.weight"]).max()
    assert_agrees(actual, run)
    actual[name] *= factor
    with pytest.raises(AssertionError, match=name):
        assert_agrees(actual, run)
    with pytest.raises(AssertionError, match=name):
        assert_close(actual, run(exact_backend()), tolerance=1e-4)


def test_a_gradient_that_cancels_may_be_noise_and_no_more():
    trial = Trial("cancelling", [{"linear": 4}, "batch_norm"], (5,)).build()
    actual, name = trial.run(ReferenceBackend()), "gradient linear_1.bias"
    assert assert_agrees(actual, trial.run) == [name]
    actual[name] += 1e-3
    with pytest.raises(AssertionError, match=name):
        assert_agrees(actual, trial.run)


def test_a_relu_may_take_the_other_side_only_within_rounding_of_its_kink():
    def run(distance):
        weights = {"linear_1.weight": [[0.1]], "linear_1.bias": [distance - 0.3]}
        return lambda backend: {"gradient": apply(backend, [{"linear": 1}, "relu"], [[3.0]], 1, weights)[1]}

    shut = {"gradient": np.zeros((1, 1), np.float32)}
    assert assert_agrees(shut, run(1e-8)) == ["gradient"]
    with pytest.raises(AssertionError):
        assert_agrees(shut, run(1e-5))
