"""Validation rows that have a file of their own."""

from pathlib import Path

import numpy as np
import pytest

import trainer
from tests.samples import arrays_config, table_columns, table_config, write_table


@pytest.mark.parametrize("kind", ["table", "series"])
def test_a_table_is_validated_on_its_own_file(workspace, kind):
    config = table_config(workspace, target="price", split={"validation": 0.9, "test": 0.25})
    write_table("v.csv", table_columns(17, seed=1))
    options = (
        config["data"]["table"] | {"validation_path": "v.csv"} | ({"window": 2} if kind == "series" else {})
    )
    config |= {"data": {kind: options}, "layers": ["flatten", "linear"]}
    run = trainer.train(config, out="run", overrides={"training.early_stopping": {}})
    scores = trainer.load(run.model_path).evaluate("v.csv")
    assert run.metrics["validation"]["rows"] == scores["rows"] == (17 if kind == "table" else 15)
    assert run.metrics["validation"]["rmse"] == pytest.approx(scores["rmse"])
    assert "validation" not in Path("run/held_out.csv").read_text()


def test_init_keeps_a_validation_file_and_trains_on_the_rest(workspace):
    write_table("t.csv", table_columns())
    write_table("v.csv", table_columns(17, seed=1))
    text = trainer.init("t.csv", target="kind", overrides={"data.validation_path": "v.csv"})
    assert "validation_path: v.csv" in text and f"{108 + 17} training and validation rows" in text


def test_arrays_are_validated_on_their_own_files_at_any_length(workspace):
    random = np.random.default_rng(0)
    layers = [{"embedding": {"output_size": 2}}, "global_pool", "linear"]
    config = arrays_config(workspace, random.integers(1, 9, (30, 4)), np.arange(30) % 2, layers=layers)
    np.savez("v.npz", x=random.integers(1, 12, (7, 6)), y=np.arange(7) % 2)
    config["data"]["arrays"] |= {"validation_inputs": "v.npz:x", "padding_token": 0}
    with pytest.raises(trainer.ConfigError, match="validation_inputs and validation_targets go together"):
        trainer.validate(config)
    run = trainer.train(config, overrides={"data.validation_targets": "v.npz:y"})
    scores = trainer.load(run.model_path).evaluate("v.npz:x", "v.npz:y")
    assert run.metrics["validation"]["rows"] == 7
    assert run.metrics["validation"]["loss"] == pytest.approx(scores["loss"])


def warnings_of(config, **overrides):
    changes = {f"data.{key}": value for key, value in overrides.items()}
    notes = trainer.validate(config, overrides=changes, observer=trainer.Observer())["notes"]
    return [note for note in notes if "too good" in note]


def test_a_file_that_serves_two_parts_is_pointed_out(workspace):
    config = table_config(workspace)
    write_table("v.csv", table_columns(17, seed=1))
    assert not warnings_of(config, validation_path="v.csv")
    (warning,) = warnings_of(config, validation_path=config["data"]["table"]["path"])
    assert "validation_path is the same as path" in warning
    (warning,) = warnings_of(config, validation_path="v.csv", test_path="./v.csv")
    assert "test_path is the same as validation_path" in warning


@pytest.mark.parametrize("key", ["validation_path", "test_path"])
@pytest.mark.parametrize(("patients", "shared"), [(["3", "77", ""], True), (["77", ""], False), ([], False)])
def test_groups_on_both_sides_are_pointed_out(workspace, key, patients, shared):
    write_table("t.csv", table_columns(40) | {"patient": np.resize(["1", "2", "3", ""], 40)})
    own = {"patient": np.resize(patients, 12)} if patients else {}
    write_table("v.csv", table_columns(12, seed=1) | own)
    config = table_config(workspace, split={"group": "patient", "validation": 0, "test": 0})
    found = warnings_of(config, path="t.csv", **{key: "v.csv"})
    assert ["too good: '3'. Keep" in each for each in found] == [True] * shared
