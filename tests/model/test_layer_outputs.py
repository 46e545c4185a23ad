import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import arrays_config, write_table
from trainer.errors import DataError, InputError

INPUTS = np.random.default_rng(0).normal(size=(1100, 2, 3)).astype(np.float32)
BODY = {"sequential": [{"linear": 4, "name": "hidden"}, "tanh", {"dropout": 0.5}], "name": "body"}
BRIEF = {"epochs": 1}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    layers = [BODY, "flatten", "linear"]
    config = arrays_config(folder, INPUTS[:40], np.arange(40) % 2, layers=layers, training=BRIEF)
    trainer.train(config, out=folder / "run")
    return folder / "run" / "best.model"


@pytest.mark.parametrize("rows", [1, 1100])
def test_a_layer_a_block_and_the_input_give_their_outputs(path, rows):
    model, inputs = trainer.load(path), INPUTS[:rows]
    hidden = inputs @ model.weights["hidden.weight"] + model.weights["hidden.bias"]
    for name, expected in {"input": inputs, "hidden": hidden, "body": np.tanh(hidden)}.items():
        result = model.predict(inputs, layer=name)
        assert_allclose(result.output, expected, atol=1e-6)
        assert list(result) == [f"{name}_{index}" for index in range(expected[0].size)]
        assert_array_equal(result[f"{name}_1"], result.output[:, 0, 1])
    assert_allclose(model.predict(inputs, layer="linear_1").output, model.predict(inputs).output, atol=1e-6)


def test_the_command_writes_a_layers_output(path, workspace, command):
    np.save("new.npy", INPUTS[:5])
    expected = trainer.load(path).predict(INPUTS[:5], layer="body").output
    for name in ("out.npy", "out.csv"):
        command("predict", path, "new.npy", "--layer", "body", "-o", name)
    assert_array_equal(np.load("out.npy"), expected)
    assert_array_equal(np.loadtxt("out.csv", np.float32, delimiter=",", skiprows=1), expected.reshape(5, -1))


def test_an_unknown_layer_is_refused_before_the_data_is_read(path):
    with pytest.raises(InputError, match=r"No layer is called 'hiden'\. Did you mean 'hidden'"):
        trainer.load(path).predict("absent.npy", layer="hiden")


def test_a_series_gives_a_row_for_each_window_with_its_first_forecasts_cells(workspace):
    columns = {"t": np.arange(60), "y": np.sin(np.arange(60)), "h_0": np.cos(np.arange(60))}
    data = str(write_table("series.csv", columns))
    series = {"path": data, "target": "y", "time": "t", "window": 4, "horizon": 3}
    layers = ["flatten", {"linear": 2, "name": "h"}, "linear"]
    trainer.train({"data": {"series": series}, "layers": layers, "training": BRIEF}, out="run")
    model = trainer.load("run/best.model")
    result = model.predict(data, layer="h")
    assert result.output.shape == (57, 2)
    assert_array_equal(result["t"], model.predict(data)["t"][::3])
    with pytest.raises(DataError, match="Column 'h_0' cannot be kept"):
        model.predict(data, keep=["h_0"], layer="h")


def test_a_network_with_small_batches_still_gives_pieces_of_many_rows(path):
    model = trainer.load(path)
    model.inference.capacity = 8
    pieces = [each.output for each in model.predict_batches(INPUTS[:150], layer="input")]
    assert list(map(len, pieces)) == [64, 64, 22]
    assert_array_equal(np.concatenate(pieces), INPUTS[:150])
