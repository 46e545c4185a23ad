import dataclasses
import re

import numpy as np
import pytest
import yaml

import trainer
from tests.drafting.test_images import write_images
from tests.samples import ROOT
from trainer.drafting.budget import Part, Recipe, first_that_fits
from trainer.drafting.draft import Draft
from trainer.errors import TrainerWarning

DRAFTS = {
    "table": (ROOT / "data/penguins.csv", "--target", "species", "--set", "optimizer.learning_rate=0.003"),
    "series": (ROOT / "data/sunspots.csv", "--time", "YEAR", "--horizon", 40),
    "images": ("photos",),
}


def epochs(text):
    return yaml.safe_load(text)["training"]["epochs"]


@pytest.mark.parametrize("kind", DRAFTS)
def test_a_draft_gives_its_estimate_and_is_cut_to_fit(command, workspace, monkeypatch, kind):
    # A slow machine, on which even these small sets take many seconds.
    monkeypatch.setattr("trainer.drafting.budget._MULTIPLY_ADD", 5e-10)
    write_images(workspace / "photos", 20, (24, 24))
    whole = command("init", *DRAFTS[kind], "--from-scratch")
    seconds = re.search(r"^# Training should take about (\d+) s on two cores\.$", whole.stdout, re.MULTILINE)
    assert "Training should take about" in whole.stderr
    assert command("init", *DRAFTS[kind]).stdout == whole.stdout
    cut = command("init", *DRAFTS[kind], "--budget", int(seconds[1]) / 2)
    assert 1 < epochs(cut.stdout) < epochs(whole.stdout)
    advised = re.search(r"pass --budget (\d+)", cut.stderr)[1]
    assert command("init", *DRAFTS[kind], "--budget", advised).stdout == whole.stdout


def test_a_budget_that_nothing_fits_is_warned_of():
    with pytest.warns(TrainerWarning, match="Even this one epoch is over the budget of 0.1 s"):
        assert epochs(trainer.init(ROOT / "data/penguins.csv", target="species", budget=0.1)) == 1


def test_the_users_own_layers_and_epochs_are_estimated_and_kept():
    settings = {"layers": [{"linear": {"output_size": 4096}}] * 2 + ["linear"], "training.epochs": 50_000}
    with pytest.warns(TrainerWarning, match="about 9\\d minutes on two cores. That is over the budget"):
        text = trainer.init(ROOT / "data/penguins.csv", target="species", overrides=settings)
    assert epochs(text) == 50_000


def test_layers_that_cannot_be_counted_keep_the_drafted_epochs():
    data, settings = ROOT / "data/penguins.csv", {"layers": [{"gru": 2}, "linear"]}
    text = trainer.init(data, target="species", overrides=settings, budget=0.1)
    usual = trainer.init(data, target="species", overrides={"layers": ["linear"]})
    assert "is not estimated" in text and epochs(text) == epochs(usual)


@pytest.mark.parametrize("budget", [0, -1, np.nan])
def test_a_budget_is_above_zero(command, budget):
    assert "above 0" in command("init", *DRAFTS["table"], "--budget", budget, status=2).stderr


def test_a_frozen_part_is_paid_for_once_and_the_first_recipe_that_fits_is_chosen():
    tuned = Recipe([Part(5e9, 22_000_000)], rows=1000, epochs=10, batch_size=32)
    frozen = dataclasses.replace(tuned, parts=[Part(5e9, 22_000_000, frozen=True)])
    assert frozen.seconds == dataclasses.replace(frozen, epochs=100).seconds < tuned.seconds / 25
    chosen = [
        first_that_fits(Draft("table", {}, [], trainer.Observer(), budget), [tuned, frozen])
        for budget in (3000, 300, 3)
    ]
    assert chosen == [0, 1, None]
