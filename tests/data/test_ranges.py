"""Values well outside the training range are counted by column, however they arrive."""

import numpy as np
import pytest

import trainer
from tests.data.helpers import inputs_of, load, load_text, rows_text, write
from tests.samples import arrays_config, table_columns, table_config
from trainer.data import Notes
from trainer.datasets import read_labelled

ROWS = [(50 + index, (index % 7 - 3) / 10, 1e12 + index, index * 1000, index % 2) for index in range(101)]
USUAL = {"a": 150, "b": 0.3, "serial": 1e12 + 5, "income": 0}


@pytest.fixture(params=["with a large offset", "plain"])
def fitted(request, tmp_path):
    ignore = ["serial"] * (request.param == "plain")
    return load_text(tmp_path, rows_text("a,b,serial,income,y", ROWS), ignore=ignore).preprocessing


def outside(column, count):
    return f"Values of '{column}' well outside the range of the training rows: {count}."


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"a": 155}, []),
        ({"a": 300}, [outside("a", 1)]),
        ({"a": 1e39}, [outside("a", 1)]),
        ({"a": 150_000, "b": -9999}, [outside("a", 1), outside("b", 1)]),
        ({"income": -1}, [outside("income", 1)]),
        (
            {"a": 300, "b": np.nan},
            [outside("a", 1), "Missing values in 'b', filled in from the training rows: 1."],
        ),
    ],
)
def test_one_row_a_file_and_evaluation_count_alike(tmp_path, fitted, change, expected):
    row = USUAL | change
    path = write(tmp_path, rows_text("a,b,serial,income,y", [[*row.values(), 0]]), "p.csv")
    array = np.array([row[column.name] for column in fitted.columns])
    for read, source in ((inputs_of, row), (inputs_of, array), (inputs_of, path), (read_labelled, path)):
        notes = Notes()
        read(fitted, source, notes=notes)
        assert list(notes) == expected


def test_a_saved_model_counts_in_predict_and_evaluate(workspace, command):
    model = trainer.train(table_config(workspace), backend="reference").model_path
    write(workspace, "x,y,shop,kind\n1,1,north,no\n300,1,north,no\n150000,1,north,no\n", "p.csv")
    for name in ("predict", "evaluate"):
        assert outside("x", 2) in command(name, model, "p.csv", "--backend", "reference").stderr
    notes = Notes()
    trainer.load(model, backend="reference").predict(table_columns(), notes=notes)
    assert list(notes) == []


@pytest.mark.parametrize(("shape", "column"), [((3,), "input[1]"), ((3, 1), "input")])
def test_float_arrays(tmp_path, shape, column):
    inputs = np.random.default_rng(0).random((50, *shape))
    preprocessing = load(
        "arrays", arrays_config(tmp_path, inputs, np.arange(50) % 2)["data"]["arrays"]
    ).preprocessing
    inputs[:2, 1], notes = -9999, Notes()
    inputs_of(preprocessing, inputs, notes)
    assert list(notes) == [outside(column, 2)]
    inputs[3] = np.inf
    with pytest.raises(trainer.DataError, match="index 3: inf"):
        inputs_of(preprocessing, inputs)
