"""Which images get pretrained models. The hub is offline here, so `init` can download nothing."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import trainer
from tests.pretrained import tiny_images
from tests.samples import ROOT
from trainer.config.loader import load_config, read_config
from trainer.drafting import photos
from trainer.model.buckets import forward_counts
from trainer.observer import Observer
from trainer.training.plan import make_plan

PAIR = [photos.DINOV2.model, photos.VIT.model]


def photo(source):
    whole = Image.open(ROOT / f"data/photos/test/hr/{source}.png").convert("RGB")
    return lambda index: whole.crop((index, index, index + 80, index + 64))


def drawing(index):
    image = Image.new("RGB", (96, 96), "white")
    ImageDraw.Draw(image).ellipse((index, 10, 50 + index, 70), "red", "black")
    return image


def noise(index):
    return Image.fromarray(np.random.default_rng(index).integers(256, size=(96, 96, 3), dtype=np.uint8))


def write_classes(change=lambda image: image, **makers):
    rows = ["front,back,number,kind"]
    for name, make in (makers or {"cat": photo("chelsea"), "cup": photo("coffee")}).items():
        Path("photos", name).mkdir(parents=True)
        for index in range(12):
            change(make(index)).save(file := f"photos/{name}/{index}.png")
            rows.append(f"{file},{file},{index % 5 / 2},{name}")
    Path("table.csv").write_text("\n".join(rows))


def drafted(data="photos", **options):
    text = trainer.init(data, output="c.yaml", overwrite=True, **options)
    config = load_config("c.yaml")
    bodies = [layer for layer in config.layers if layer.kind == "pretrained"]
    return " ".join(text.replace("#", "").split()), config, [layer.options.model for layer in bodies]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_photos_get_frozen_models_and_the_draft_says_what_that_takes(workspace, mode):
    write_classes(lambda image: image.convert(mode))
    text, config, models = drafted()
    assert models == PAIR and config.data.options.size == (224, 224)
    assert config.layers[0].frozen and config.layers[2].frozen
    assert "downloads them once (434 MB)" in text and "should take about" in text
    assert drafted(from_scratch=True)[2] == []


@pytest.mark.parametrize("make", [drawing, noise, lambda index: photo("coffee")(index).resize((28, 28))])
def test_small_and_synthetic_images_train_from_scratch(workspace, make):
    write_classes(one=make, other=lambda index: make(index + 12))
    assert drafted()[2] == drafted("table.csv", target="kind")[2] == []


def test_a_smaller_budget_gets_a_cheaper_recipe_and_its_advice_gets_the_best(workspace):
    write_classes()
    text, config, models = drafted(budget=3)
    assert models == [photos.RESNET_18.model] and config.data.options.size[0] < 224
    assert drafted(budget=int(re.search(r"pass --budget (\d+)", text)[1]))[2] == PAIR
    with pytest.warns(trainer.TrainerWarning, match="over the budget"):
        text, _, models = drafted(budget=0.5)
    assert models == [] and "The photos train from scratch" in text


def test_the_users_size_is_kept(workspace):
    write_classes()
    _, config, models = drafted(overrides=["data.size=[112, 168]"])
    assert models == PAIR and config.data.options.size == (112, 168)
    assert drafted(overrides=["data.size=32"])[2] == []


def test_many_photos_are_tuned_if_there_is_time(workspace, monkeypatch):
    write_classes()
    monkeypatch.setattr(photos, "_FEWEST_TUNED_ROWS", 10)
    _, config, _ = drafted()
    assert config.layers[0].options.tuned_blocks == 2 and config.layers[2].frozen
    assert config.training.epochs == 10


@pytest.mark.parametrize("ignored", [None, ["back", "number"], ["back"], []])
def test_the_draft_trains_for_a_folder_and_for_columns(workspace, ignored):
    write_classes()
    tiny_images.dinov2("first"), tiny_images.vit("second")
    table = {"data": "table.csv", "target": "kind", "overrides": [f"data.ignore={ignored}"]}
    assert drafted(**({} if ignored is None else table))[2] == PAIR * (2 if ignored == [] else 1)
    text = Path("c.yaml").read_text().replace(PAIR[0], "first").replace(PAIR[1], "second")
    Path("c.yaml").write_text(text.replace("[224, 224]", "8"))
    run = trainer.train("c.yaml", backend="reference", overrides=["training.epochs=1"])
    weights = trainer.load(run.model_path).weights
    # A second column shares the first one's models.
    assert sum(name.endswith("class_token") for name in weights) == 2
    assert weights["linear_1.weight"].any()


@pytest.mark.real_weights
@pytest.mark.parametrize(
    "body", [photos.DINOV2, photos.VIT, photos.RESNET_50, photos.RESNET_18], ids=lambda body: body.model
)
def test_what_a_draft_knows_of_a_model_is_true(workspace, body):
    write_classes()
    config = tiny_images.photo_config(model=body.model, size=112, frozen=True)
    plan = make_plan(read_config(config), Observer())
    assert plan.network.weights["linear_1.weight"].variable.shape[0] == body.width
    assert len(plan.network.bodies[0].spec.options.body.blocks) == body.blocks
    counted = forward_counts(plan.dataset.preprocessing, plan.network).arithmetic / 2
    assert body.multiply_adds((112, 112)) == pytest.approx(counted, rel=0.1)
