import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.layers.loss_cases import LOSS_CASES
from tests.layers.trials import apply_loss, assert_close, assert_gradient, exact_backend, placeholder_like
from trainer import graph
from trainer.config import make_spec
from trainer.config.schema import find_struct
from trainer.layers import probabilities, row_losses

pytest_plugins = ["tests.backends_under_test"]

LOGS = np.log([[0.9, 0.1], [0.2, 0.8]])
KNOWN = [
    ("negative_log_likelihood", [], LOGS, [0, 1], 0.164252, [[-0.5, 0], [0, -0.5]]),
    ("negative_log_likelihood", [], LOGS, [[0], [1]], 0.164252, [[-0.5, 0], [0, -0.5]]),
    ("cross_entropy", [], [[1, 2, 3]], [2], 0.407606, [[0.090031, 0.244728, -0.334759]]),
    ("cross_entropy", [], [[1, 2, 3]], [[1.0, 0, 1]], 2.815212, [[-0.819939, 0.489457, 0.330482]]),
    ("cross_entropy", [], [[0, -np.inf]], [[1.0, 0]], 0, [[0, 0]]),
    ("negative_log_likelihood", ["log_softmax"], [[0, -np.inf]], [0], 0, [[0, 0]]),
    ("binary_cross_entropy", [], [[0.5]], [[0.5]], 0.693147, [[0]]),
    ("binary_cross_entropy", [], [[0.8]], [[1.0]], 0.223144, [[-1.25]]),
    ("binary_cross_entropy", [], [[1]], [[1.0]], 0, [[-1]]),
    ("binary_cross_entropy", ["sigmoid"], [[40]], [[0.0]], 40, [[1]]),
    ("binary_cross_entropy", ["sigmoid"], [[0]], [[1.0]], 0.693147, [[-0.5]]),
    ("binary_cross_entropy", [{"sigmoid": 2}, "flatten"], [[[-100]]], [[1.0]], 200, [[[-2]]]),
    (
        {"mean_squared_error": {"scale": 2, "max_gradient": 3}},
        [],
        [[0.5], [-9]],
        [[0.0], [0]],
        81.25,
        [[1], [-1.5]],
    ),
    ({"cross_entropy": {"max_gradient": 0.2}}, [], [[1, 2, 3]], [2], 0.407606, [[0.090031, 0.2, -0.2]]),
]


@pytest.mark.parametrize("loss, layers, x, target, value, gradient", KNOWN)
def test_known_values(backend, loss, layers, x, target, value, gradient):
    results = apply_loss(backend, loss, x, target, layers=layers)
    assert_allclose(results["mean"], value, rtol=1e-6, atol=1e-6)
    assert_allclose(results["gradient"], gradient, atol=1e-6)


def test_every_loss_has_a_case():
    assert {case.kind for case in LOSS_CASES} == set(find_struct("losses.Loss").kinds)


@pytest.mark.parametrize("case", LOSS_CASES, ids=str)
def test_gradient_matches_finite_differences(case):
    x, target, weights = case.arrays()

    def run(x):
        return apply_loss(exact_backend(), case.loss, x, target, weights, case.layers)

    assert_gradient(lambda x: run(x)["mean"], x, run(x)["gradient"])


@pytest.mark.parametrize("case", LOSS_CASES, ids=str)
def test_loss_matches_the_reference(compiled_backend, case):
    actual, expected = (
        apply_loss(each, case.loss, *case.arrays(), case.layers)
        for each in (compiled_backend, exact_backend())
    )
    assert_close(actual, expected, tolerance=1e-5)


def test_a_batch_whose_rows_all_weigh_nothing_changes_nothing(backend):
    results = apply_loss(backend, "mean_squared_error", [[1e10], [2]], [[0.0], [0]], np.zeros(2))
    assert results["mean"] == 0
    assert not results["gradient"].any()


def test_a_target_of_another_shape_is_not_broadcast():
    output, target = placeholder_like("output", np.zeros((3, 1))), placeholder_like("target", np.zeros(3))
    with pytest.raises(ValueError, match="cannot compare"):
        row_losses(make_spec("losses.Loss", "mean_squared_error"), output, target)


@pytest.mark.parametrize(
    "loss, output",
    [("negative_log_likelihood", LOGS), ("cross_entropy", LOGS + 7), ("binary_cross_entropy", np.exp(LOGS))],
)
def test_probabilities(backend, loss, output):
    x = placeholder_like("x", output)
    program = backend.compile(graph.Computation([x], [probabilities(make_spec("losses.Loss", loss), x)]), 2)
    assert_allclose(program.run(output, rows=2)[0], np.exp(LOGS), rtol=1e-5)


@pytest.mark.parametrize(
    "loss", ["poisson", {"tweedie": 1.01}, "tweedie", {"tweedie": 1.99}, "gamma"], ids=str
)
def test_a_deviance_stays_finite_and_points_home_from_extreme_outputs(backend, loss):
    x, target = np.array([[-1e4, -90, 90, 1e4]]), np.array([[1e3, 1e-3, 1e3, 1e-3]])
    results = apply_loss(backend, loss, x, target)
    assert 0 < results["mean"] < np.inf
    assert (np.sign(results["gradient"]) == np.sign(x)).all()
    # Adam squares it.
    assert np.isfinite(np.square(results["gradient"], dtype=np.float32)).all()
