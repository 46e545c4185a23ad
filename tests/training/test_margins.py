"""A blend of values stays near its trees on rows unlike any that it saw."""

import numpy as np
import pytest

import trainer
from tests.samples import write_table
from trainer.training.ensemble.stacking import fit_margin, with_anchor


def test_the_margin_leaves_out_the_farthest_hundredth_of_the_rows():
    trees = np.full((1001, 1), 4.0)
    predictions, weights = np.array([trees + np.arange(1001)[:, None], trees]), np.array([0.5, 0.5])
    assert fit_margin(predictions, weights, 1, is_relative=False) == pytest.approx(495)
    assert fit_margin(predictions, weights, 1, is_relative=True) == pytest.approx(495 / 4)


@pytest.mark.parametrize("loss", ["mean_squared_error", "gamma"])
def test_a_network_that_runs_off_is_held_near_the_trees(workspace, loss):
    x = np.random.default_rng(0).random(300)
    y = 10 + 10 * x + 2 * (x > 0.5) + np.random.default_rng(1).normal(0, 0.5, 300)
    config = {
        "data": {"table": {"path": str(write_table("t.csv", {"x": x, "y": y})), "target": "y"}},
        "loss": loss,
        "members": {
            "line": {"layers": ["linear"], "optimizer": {"adam": 0.05}},
            "sharp": {"layers": [{"trees": {"count": 40, "depth": 1}}], "optimizer": {"boosting": 0.2}},
        },
    }
    model = trainer.load(trainer.train(config).model_path)
    assert (
        all(recipe.weights[0] > 0.1 for recipe in model.definition.recipes)
        and len(model.definition.recipes) == 2
    )
    usual, far = model.predict({"x": [0.25, 30.0]}).predicted
    assert usual == pytest.approx(12.5, abs=0.5) and 20 < far < 24


@pytest.mark.parametrize(("error", "expected"), [(1.2, [0.98, 0.02]), (2, [1, 0])])
def test_trees_with_no_weight_stay_for_the_margin_unless_they_are_far_worse(error, expected):
    predictions = np.array([np.ones((10, 1)), np.full((10, 1), error)])
    weights = with_anchor(predictions, np.zeros((10, 1)), np.ones(10), np.array([1.0, 0.0]), 1)
    assert weights.tolist() == pytest.approx(expected)
