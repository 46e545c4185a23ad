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
    assert "validation_path: v.csv" in text and "108 training rows" in text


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
