import pytest

import trainer
from tests.samples import table_config, weight_bytes, write_config


@pytest.fixture
def source(workspace):
    layers = [
        {"linear": 8, "name": "body"},
        "relu",
        {"linear": 4, "name": "neck"},
        {"linear": {}, "name": "old"},
    ]
    return trainer.train(table_config(workspace, layers=layers, backend="reference"), out="source").model_path


def test_layers_are_taken_by_name_and_reported(workspace, command, source):
    layers = [{"linear": 8, "name": "body", "frozen": True}, {"linear": 5, "name": "neck"}, "linear"]
    write_config("c.yaml", table_config(workspace, layers=layers, training={"start_from": str(source)}))
    report = command("train", "c.yaml", "--out", "run").stderr
    for line in ("best.model: body.", "another shape there: neck.", "name there: linear_", "name here: old."):
        assert line in report
    assert weight_bytes("run/best.model")["body.weight"] == weight_bytes(source)["body.weight"]
    source.unlink()
    command("train", "c.yaml", "--out", "run", "--resume", "--set", "training.epochs=21")


def test_a_model_with_nothing_to_take_is_refused(workspace, source):
    with pytest.raises(trainer.ConfigError, match="It has 'body', 'neck', 'old'"):
        trainer.train(table_config(workspace, training={"start_from": source}))


def test_a_run_never_overwrites_the_model_that_it_starts_from(source):
    with pytest.raises(trainer.ConfigError, match="would replace the model"):
        trainer.train(
            "source/config.yaml", out="source", overwrite=True, overrides={"training.start_from": source}
        )
    assert source.exists()
