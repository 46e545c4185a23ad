"""A cell gives the same prediction by every way in, whatever `missing` lists and whichever class reads it."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.data.helpers import load_text, rows_text
from tests.samples import write_table
from trainer.data import Notes
from trainer.features import column, features_of

GUIDE = Path(__file__).parents[2] / "docs" / "adding-a-feature.md"


def fit(cells, out="run", training=(), **options):
    path = write_table(
        "t.csv", {"x": cells * 8, "z": np.arange(len(cells) * 8) ** 2, "y": np.arange(len(cells) * 8) / 2}
    )
    data = {"table": {"path": str(path), "target": "y", **options}}
    config = {"data": data, "layers": ["linear"], "training": {"epochs": 1, **dict(training)}}
    return trainer.load(trainer.train(config, out=out).model_path)


def from_a_file(model, cell):
    return model.predict(write_table("new.csv", {"x": [cell], "z": [4]})).predicted


def test_a_word_under_missing_is_missing_in_one_row_too(workspace):
    model = fit(["yes", "no", "n"], missing=["n"])
    assert_allclose(model.predict({"x": "n", "z": 4}).predicted, from_a_file(model, ""))


@pytest.mark.parametrize("rows", [1, 200])
def test_a_fraction_under_missing_is_found_in_float32(workspace, rows):
    model = fit([1.5, 2.5, -999.9], missing=[-999.9])
    predicted = model.predict(np.float32([[-999.9, 4]] * rows)).predicted
    assert_allclose(predicted[:1], from_a_file(model, ""), rtol=1e-6)


def test_midnight_is_not_the_marker_zero_in_an_export(workspace):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = fit(["00:00", "09:30", "17:00"], missing_in={"x": [0]})
    trainer.export(model, "model.onnx")
    feed = {"x": np.float32([0]), "z": np.float32([4])}
    exported = onnxruntime.InferenceSession("model.onnx").run(None, feed)[0]
    assert_allclose(exported, from_a_file(model, "00:00"), rtol=1e-5)


def test_an_encoding_that_the_config_moves_is_not_taken_from_start_from(workspace):
    fit([1, 5, 90], "first", features={"columns": {"x": "log"}})
    model = fit([1, 5, 90], "second", {"start_from": "first/best.model"}, features={"columns": {"z": "log"}})
    assert [each.numbers[0].encoding for each in model.definition.preprocessing.columns] == [
        "standard",
        "log",
    ]


def test_a_date_that_gives_no_input_is_named(tmp_path):
    notes, rows = Notes(), [(f"2024-01-0{1 + row // 20}", row, row / 2) for row in range(40)]
    load_text(tmp_path, rows_text("when,a,y", rows), split={"time": "a"}, notes=notes)
    assert any("'when' varies too little" in note for note in notes)


def test_the_guides_email_column_is_resolved_in_training_and_for_one_row(workspace, monkeypatch):
    column.column_class("category")
    monkeypatch.setattr(column, "_CLASSES", dict(column._CLASSES))
    (source,) = [
        each for each in re.findall("```python\n(.*?)```", GUIDE.read_text(), re.S) if "Email" in each
    ]
    # The schema has no such name, so the class stands in for the one that it derives from.
    exec(source.replace('column_type = "email"', 'column_type = "category"'), {})
    model = fit(["a@x.org", "b@X.org", "c@y.org"])
    assert features_of(model.definition.preprocessing).columns[0].column.categories == ("x.org", "y.org")
    assert_allclose(model.predict({"x": "d@y.org", "z": 4}).predicted, from_a_file(model, "c@y.org"))
