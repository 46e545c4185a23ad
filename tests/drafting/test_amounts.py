"""The loss that a draft gives a target of amounts."""

import numpy as np
import pytest
import yaml

import trainer
from tests.samples import write_table

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=400).round(3)
WIDE = np.exp(5 + X + RANDOM.normal(size=400)).round(2)
CLAIMS = (WIDE * (RANDOM.random(400) < 0.25)).round(2)
COUNTS = RANDOM.poisson(np.exp(0.7 + 0.3 * X))


def drafted(targets, **overrides):
    text = trainer.init(write_table("t.csv", {"x": X, **targets}), target=list(targets), overrides=overrides)
    return yaml.safe_load(text), " ".join(text.replace("#", "").split())


@pytest.mark.parametrize(
    ("values", "loss", "reason"),
    [
        (COUNTS, "poisson", "holds counts"),
        (CLAIMS, "tweedie", f"is zero in {(CLAIMS == 0).mean():.0%} of the rows"),
        (WIDE, "tweedie", "is skewed and never negative"),
        (WIDE * 1e200, "tweedie", "is skewed and never negative"),
        (WIDE + 100, "gamma", "is positive and skewed"),
        (WIDE - 100, "mean_squared_error", None),
        (50 + X + RANDOM.normal(size=400), "mean_squared_error", None),
    ],
)
def test_the_shape_of_the_values_picks_the_loss(workspace, values, loss, reason):
    config, text = drafted({"y": values})
    assert config["loss"] == loss
    assert f"'y' {reason}, so {loss}" in text if reason else "log scale" not in text


@pytest.mark.parametrize(
    ("name", "rare", "loss"),
    [
        ("y", [819, 1561, 2233, 2292, 2866, 4120, 4347], "tweedie"),
        ("y", [-819, 1561, 2233, 2292, 2866, 4120, 4347], "mean_squared_error"),
        ("y", [2001, 4004, 5003, 4001, 4002, 5004] * 5, "cross_entropy"),
        ("error_code", [819, 1561, 2233, 2292, 2866, 4120, 4347], "cross_entropy"),
    ],
)
def test_a_few_whole_numbers_that_seldom_repeat_are_amounts(workspace, name, rare, loss):
    assert drafted({name: rare + [0] * (len(X) - len(rare))})[0]["loss"] == loss


def test_each_head_has_its_own_and_one_output_needs_agreement(workspace):
    config, text = drafted({"visits": COUNTS, "paid": CLAIMS, "kind": ["a", "b"] * 200})
    assert [head["loss"] for head in config["heads"].values()] == ["poisson", "tweedie", "cross_entropy"]
    assert "'visits' holds counts" in text
    assert drafted({"price": WIDE, "paid": CLAIMS})[0]["loss"] == "tweedie"
    assert drafted({"price": WIDE, "change": WIDE[::-1] - 100})[0]["loss"] == "mean_squared_error"


@pytest.mark.parametrize(
    "setting",
    [{"data.features.columns.y": "log"}, {"layers": ["linear", "relu"]}, {"loss": "mean_squared_error"}],
)
def test_the_users_own_scale_is_kept(workspace, setting):
    config, text = drafted({"y": WIDE}, **setting)
    assert config["loss"] == "mean_squared_error"
    assert "log scale" not in text
