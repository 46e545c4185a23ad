import pytest
from numpy.testing import assert_allclose

import trainer
from tests.samples import outcome, table_columns, table_config, weight_bytes, write_config, write_table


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


@pytest.mark.parametrize("numbers", ["standard", "piecewise_linear"])
def test_new_rows_reach_the_weights_as_the_old_ones_did(workspace, numbers):
    config = table_config(workspace)
    config["data"]["table"]["features"] = {"numbers": numbers}
    source = trainer.train(config).model_path
    # Other statistics, the columns in another order, and a new category that sorts before the known one.
    columns = dict(reversed(table_columns(seed=1).items()))
    columns["x"] += 2
    columns["shop"] = ["east" if shop == "south" else shop for shop in columns["shop"]]
    changes = {"data.path": write_table("new.csv", columns), "training.start_from": source}
    run = trainer.train(config, overrides=changes | {"optimizer.learning_rate": 1e-12})
    before, after = (trainer.load(path).predict("new.csv") for path in (source, run.model_path))
    assert_allclose(after.probabilities, before.probabilities, atol=1e-6)

    trainer.train(config, overrides=changes, out="whole")
    trainer.train(config, overrides=changes | {"training.epochs": 2}, out="parts")
    source.unlink()
    trainer.train(config, overrides=changes, out="parts", resume=True)
    assert outcome("parts") == outcome("whole")
