import pytest

import trainer
from tests.samples import ROOT

CONFIGS = ROOT / "configs"


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_valid(path):
    # Fashion-MNIST is not shipped, and only some machines have it.
    assert trainer.validate(path, data=not path.stem.startswith("fashion"))["layers"]


@pytest.mark.parametrize(
    ("name", "accuracy"), [("penguins", 0.95), ("digits", 0.95), ("digits-transformer", 0.9)]
)
def test_the_shipped_classifiers_learn(workspace, name, accuracy):
    assert trainer.train(CONFIGS / f"{name}.yaml").metrics["test"]["accuracy"] >= accuracy


def test_each_of_the_shipped_heads_learns(workspace):
    species, sex, mass = trainer.train(CONFIGS / "penguins-heads.yaml").metrics["test"]["heads"].values()
    assert species["accuracy"] >= 0.95 and sex["roc_auc"] > 0.8 and mass["r2"] > 0.8


def test_the_shipped_forecast_beats_the_last_value(workspace):
    scores = trainer.train(CONFIGS / "sunspots-lstm.yaml").metrics["test"]
    assert scores["rmse"] < scores["baseline"]["rmse"]


@pytest.mark.thorough
def test_the_shipped_u_net_tells_discs_from_squares(workspace):
    # Finding every shape but guessing its kind scores about 0.56.
    assert trainer.train(CONFIGS / "shapes-unet.yaml").metrics["test"]["iou"] > 0.75


@pytest.mark.thorough
def test_the_shipped_enlarger_beats_bicubic(workspace):
    scores = trainer.train(CONFIGS / "photos-espcn.yaml").metrics["test"]
    assert scores["psnr"] > scores["baseline"]["psnr"] + 0.5
