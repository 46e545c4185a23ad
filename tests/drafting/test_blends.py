import re

import numpy as np
import pytest
import yaml

import trainer
from tests.samples import write_table
from trainer.config.loader import load_config

ROWS = 300
ALL = ["smooth", "binned", "trees"]


def table(seed=0):
    random = np.random.default_rng(seed)
    x, z, noise = random.normal(size=(3, ROWS)).round(3)
    return {
        "x": x,
        "z": z,
        "shop": random.choice(["north", "south", "west"], ROWS),
        "w": random.uniform(1, 2, ROWS).round(2),
        "price": (3 * x * z + noise / 10).round(3),
        "kind": np.where(x + z + noise > 0, "up", "down"),
        "tags": random.choice(["cat", "dog", "cat;outdoor", "dog;outdoor"], ROWS),
    }


def drafted(target, settings=(), budget=300, **changes):
    """A config that passes every check of training."""
    write_table("t.csv", table() | changes)
    ignore = [name for name in ("price", "kind", "tags") if name not in target]
    options = {"overrides": settings, "budget": budget, "output": "c.yaml", "overwrite": True}
    trainer.init("t.csv", target=target, ignore=ignore, **options)
    trainer.validate("c.yaml")
    return load_config("c.yaml")


def test_the_held_out_rows_give_a_smooth_target_to_the_smooth_member(workspace):
    drafted(["price"], ["split.validation=0.2"])
    run = trainer.train("c.yaml")
    assert run.members["smooth"]["weight"] > 0.7
    assert run.metrics["test"]["r2"] > 0.98


@pytest.mark.parametrize(
    ("target", "settings", "folds", "members"),
    [
        (["kind"], ["data.weights=w"], 5, ALL),
        (["kind"], ["loss=binary_cross_entropy", "split.folds=4"], 4, ALL),
        (["kind"], ["split.group=w"], 5, ALL),
        (["kind"], ["split.time=w"], 0, ALL),
        (["kind"], ["split={validation: 0.3}"], 0, ALL),
        (["kind"], ["data.validation_path=v.csv"], 0, ALL),
        (["tags"], [], 5, ALL),
        (["kind", "price"], [], 5, ALL[:2]),
        (["price"], ["data.features.categories=embedding"], 5, ALL[:2]),
        (["price"], ["data.features.columns.x=periodic"], 5, ALL[:2]),
        (["kind"], ["split.validation=0"], 0, []),
    ],
)
def test_folds_and_members_suit_the_task_and_the_split(workspace, target, settings, folds, members):
    write_table("v.csv", table(seed=1))
    config = drafted(target, settings)
    assert (config.split.folds, list(config.members or ())) == (folds, members)


@pytest.mark.parametrize(
    "setting",
    [
        "training.epochs=3",
        "layers=[linear]",
        "layers.0.output_size=7",
        "optimizer=sgd",
        "data.features.bins=4",
    ],
)
def test_a_setting_for_one_network_gets_one_network(workspace, setting):
    config = drafted(["kind"], [setting])
    assert not config.members and not config.split.folds


@pytest.mark.parametrize(("rare", "folds"), [(1, 0), (4, 4)])
def test_a_rare_class_gets_fewer_folds(workspace, rare, folds):
    config = drafted(["kind"], kind=["odd"] * rare + [*table()["kind"][rare:]])
    assert (config.split.folds, list(config.members)) == (folds, ALL)


def test_a_smaller_budget_gets_fewer_folds_and_then_one_network(workspace, monkeypatch):
    # A slow machine, on which even this table takes minutes.
    monkeypatch.setattr("trainer.drafting.budget._MULTIPLY_ADD", 5e-9)
    write_table("t.csv", table())
    texts = {budget: trainer.init("t.csv", target="kind", budget=budget) for budget in (300, 120, 50, 20)}
    configs = [yaml.safe_load(text) for text in texts.values()]
    assert [each.get("split", {}).get("folds") for each in configs] == [5, 3, None, None]
    assert ["members" in each for each in configs] == [True, True, True, False]
    (advised,) = {re.search(r"pass[\s#]+--budget[\s#]+(\d+)", texts[each])[1] for each in (120, 50, 20)}
    assert trainer.init("t.csv", target="kind", budget=int(advised)) == texts[300]


def test_networks_that_train_for_long_enough_get_bfloat16_unless_it_is_set(workspace):
    assert drafted(["kind"]).precision == "float32"
    x = np.random.default_rng(0).normal(size=(3, 5000))
    path = write_table("long.csv", {"x": x[0], "z": x[1], "y": x.sum(0)})
    drafts = [trainer.init(path, target="y", overrides=each) for each in ([], ["precision=float32"])]
    assert [yaml.safe_load(each)["precision"] for each in drafts] == ["bfloat16", "float32"]
