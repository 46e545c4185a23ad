"""Every column type, from a file through training to the report, one-row prediction and ONNX."""

import dataclasses
from typing import NamedTuple, get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.data.helpers import load_text, rows_text
from tests.samples import write_table
from trainer.config.specs import ColumnType
from trainer.errors import ConfigError, ModelFileError
from trainer.features import column_class, features_of


class Case(NamedTuple):
    """Three cells, the same as an exported model takes them, and the column's description."""

    cells: list
    exported: list
    described: tuple[str, str]


CASES = {
    "number": Case([1.5, -2, 40], [1.5, -2, 40], ("number", "standard")),
    "category": Case(["b", "a", "7"], ["b", "a", "7"], ("category (4 values)", "one_hot")),
    "boolean": Case(["yes", "no", "yes"], [1, 0, 1], ("boolean", "standard")),
    "date": Case(
        ["1970-01-02", "1970-01-04", "1970-01-11"],
        [86_400, 259_200, 864_000],
        ("date", "days, week, weekend"),
    ),
}


def test_every_type_of_the_schema_has_a_case():
    # Those two are no part of `input`, and have test_named_inputs.py.
    assert {*CASES, "text", "image"} == set(get_args(ColumnType))


def load_column(folder, column_type, **options):
    """The column `x` holds the cells and a gap. Those before it move its place in the stored arrays."""
    cells = [*CASES[column_type].cells, ""] * 6
    text = rows_text("n,c,x,y", [(row, "pq"[row % 2], cell, row / 2) for row, cell in enumerate(cells)])
    return load_text(folder, text, types={"x": column_type}, **options)


@pytest.mark.parametrize("column_type", CASES)
def test_a_column_is_described_and_shown_in_the_users_terms(tmp_path, column_type):
    dataset, case = load_column(tmp_path, column_type), CASES[column_type]
    features = features_of(dataset.preprocessing)
    assert features.describe()[-1] == ("x", *case.described)
    assert [dataset.train.written["x"].text_at(row) for row in range(4)] == [*map(str, case.cells), ""]


@pytest.mark.parametrize("column_type", CASES)
def test_a_file_one_row_and_the_export_predict_the_same(workspace, column_type):
    case = CASES[column_type]
    path = write_table("t.csv", {"x": [*case.cells, ""] * 6, "y": np.arange(24) / 2})
    data = {"table": {"path": str(path), "target": "y", "types": {"x": column_type}}}
    run = trainer.train({"data": data, "layers": ["linear"], "training": {"epochs": 1}})
    model = trainer.load(run.model_path)
    expected = model.predict(path).predicted[:3]
    assert len(set(expected)) == len(set(case.cells))
    assert_allclose(model.predict({"x": case.cells}).predicted, expected, rtol=1e-6)
    assert_allclose([model.predict({"x": cell}).predicted[0] for cell in case.cells], expected, rtol=1e-6)

    onnxruntime = pytest.importorskip("onnxruntime")
    port = trainer.export(model, "model.onnx").signature.inputs["x"]
    feed = {"x": np.array(case.exported, port.dtype)}
    assert_allclose(onnxruntime.InferenceSession("model.onnx").run(None, feed)[0], expected, rtol=1e-5)


@pytest.mark.parametrize("column_type", CASES)
def test_an_encoding_of_another_type_is_refused(tmp_path, column_type):
    encoding = "log" if "one_hot" in column_class(column_type).encodings else "one_hot"
    with pytest.raises(ConfigError, match=f"'x' is an? {column_type} column.*{encoding}"):
        load_column(tmp_path, column_type, features={"columns": {"x": encoding}})


def test_a_model_with_a_later_versions_column_type_is_refused(tmp_path):
    fitted = load_column(tmp_path, "number").preprocessing
    later = dataclasses.replace(fitted, columns=(dataclasses.replace(fitted.columns[0], type="smell"),))
    with pytest.raises(ModelFileError, match="no column type 'smell'"):
        features_of(later)
