"""Raw rows under a fitted table's preprocessing."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.data.helpers import EXAMPLES, inputs_of, load, load_text, write
from trainer.data import Notes
from trainer.datasets import prediction, read_batches, read_labelled
from trainer.errors import DataError
from trainer.features.category import CategoryFeature

PATH = EXAMPLES / "penguins.csv"
TEXT = "x,z,c,flag,y\n1,10,a,yes,p\n2,20,a,no,q\n3,30,7,yes,p\n4,40,7,no,q\n"


@pytest.fixture(scope="module")
def penguins():
    return load("table", {"path": PATH, "target": "species"})


@pytest.fixture
def small(tmp_path):
    return load_text(tmp_path, TEXT, types={"c": "category"}, missing=["-200"]).preprocessing


SOURCES = {
    "path": lambda: PATH,
    "pandas": lambda: pd.read_csv(PATH).iloc[:, ::-1],
    "pandas with nullable types": lambda: pd.read_csv(PATH).convert_dtypes().astype({"island": "category"}),
    "polars": lambda: pl.read_csv(PATH, null_values="NA"),
    "dict of lists": lambda: pd.read_csv(PATH).to_dict("list"),
    "list of dicts": lambda: pd.read_csv(PATH).to_dict("records"),
    "array": lambda: pd.read_csv(PATH).iloc[:, 1:].to_numpy(),
    "other letter case": lambda: pd.read_csv(PATH).rename(
        columns=lambda name: name.title().replace("_", " ")
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_training_data_again_gives_the_stored_arrays(penguins, source):
    for name, array in inputs_of(penguins.preprocessing, SOURCES[source]()).items():
        np.testing.assert_array_equal(array, penguins.train.arrays[name])


def test_evaluation_reads_what_training_did(penguins):
    for name, array in read_labelled(penguins.preprocessing, PATH).arrays.items():
        np.testing.assert_array_equal(array, penguins.train.arrays[name])


def test_columns_match_by_name(tmp_path, small):
    inputs = inputs_of(small, write(tmp_path, "flag,extra,c,z,x\ntrue,?,a,20,1\n"))
    assert (inputs["numbers"].tolist(), inputs["categories"].tolist()) == ([[1, 20, 1]], [[2]])
    with pytest.raises(DataError, match="has no column 'z'"):
        inputs_of(small, write(tmp_path, "flag,c,x\ntrue,a,1\n"))
    with pytest.raises(DataError, match="has no column 'y'"):
        read_labelled(small, write(tmp_path, "flag,c,z,x\ntrue,a,20,1\n"))


def test_an_unseen_category_goes_to_the_unknown_slot_and_is_counted(small):
    notes = Notes()
    inputs = inputs_of(small, {"x": [1, 2], "z": [1, 2], "c": ["new", "a"], "flag": [True, False]}, notes)
    assert inputs["categories"].tolist() == [[0], [2]]
    assert list(notes) == ["Values of 'c' that were rare or unseen in training, pooled: 1."]


def test_an_empty_row_is_still_a_row(tmp_path, small):
    numbers = inputs_of(small, write(tmp_path, "x,z,c,flag\n1,2,a,no\n,,,\n\n3,4,a,no\n,,,\n"))["numbers"]
    assert np.isnan(numbers).all(axis=1).tolist() == [False, True, False, True]
    one_column = load_text(tmp_path, "x,y\n1,a\n2,b\n").preprocessing
    numbers = inputs_of(one_column, write(tmp_path, 'x\n1,5\n\n2\n""\n\n'))["numbers"]
    np.testing.assert_array_equal(numbers[:, 0], [1.5, np.nan, 2, np.nan])
    assert inputs_of(one_column, write(tmp_path, "x\n"))["numbers"].shape == (0, 1)


def test_kept_columns_stay_as_written(tmp_path, small):
    (batch,) = read_batches(small, write(tmp_path, "ID,x,z,c,flag\n007,1.50,2,a,no\n"), ["id", "x"])
    assert {name: list(cells) for name, cells in batch.passthrough.items()} == {"id": ["007"], "x": ["1.50"]}


def test_the_stored_date_order_settles_a_single_row(tmp_path):
    fitted = load_text(tmp_path, "day,y\n01/02/2024,a\n25/12/2024,b\n")
    for day in ("01/02/2024", "2024-02-01", np.datetime64("2024-02-01"), pd.Timestamp("2024-02-01")):
        numbers = inputs_of(fitted.preprocessing, {"day": [day]})["numbers"]
        np.testing.assert_array_equal(numbers, fitted.train.take("numbers", 0, 1))


@pytest.mark.parametrize(
    ("change", "is_clean"),
    [
        ({}, True),
        ({"x": 1.5, "z": 2, "c": "a", "flag": False}, True),
        ({"x": np.array([1.5]), "c": np.array(["a"])}, True),
        ({"x": [float("nan")], "c": [7], "flag": ["no"]}, True),
        ({"x": [None]}, True),
        ({"x": ["1,5"]}, False),
        ({"x": [-200]}, False),
        ({"x": [1e300]}, False),
        ({"c": [" A "]}, False),
        ({"c": [7.0]}, False),
    ],
)
def test_the_shortcut_for_few_rows_agrees_with_the_full_reader(small, monkeypatch, change, is_clean):
    row = {"x": [1], "z": [2], "c": ["a"], "flag": [True]} | change
    assert (prediction.clean_rows(small, row, Notes()) is not None) == is_clean
    quick_notes, full_notes = Notes(), Notes()
    quick = inputs_of(small, row, quick_notes)
    monkeypatch.setattr(prediction, "clean_rows", lambda *given: None)
    for name, array in inputs_of(small, row, full_notes).items():
        np.testing.assert_array_equal(quick[name], array, strict=True)
    assert list(quick_notes) == list(full_notes)


@pytest.mark.parametrize("form", ["records", "pandas", "series", "polars"])
@pytest.mark.parametrize(
    ("change", "is_clean"),
    [({}, True), ({"x": np.nan, "c": 7, "flag": "no"}, True), ({"c": None}, False), ({"x": "1,5"}, False)],
)
def test_a_lone_row_in_any_form_takes_the_shortcut(small, monkeypatch, form, change, is_clean):
    rows = [{"id": "r", "x": 1.5, "z": 2, "c": "a", "flag": True} | change]
    source = {
        "records": lambda: rows,
        "pandas": lambda: pd.DataFrame(rows),
        "series": lambda: pd.Series(rows[0]),
        "polars": lambda: pytest.importorskip("polars").DataFrame(rows),
    }[form]()
    assert (prediction.clean_rows(small, source, Notes()) is not None) == is_clean
    quick_notes, full_notes = Notes(), Notes()
    quick = inputs_of(small, source, quick_notes)
    monkeypatch.setattr(prediction, "clean_rows", lambda *given: None)
    for name, array in inputs_of(small, source, full_notes).items():
        np.testing.assert_array_equal(quick[name], array, strict=True)
    assert list(quick_notes) == list(full_notes)


def test_a_lone_row_with_a_repeated_name_or_a_list_is_still_refused(small):
    with pytest.raises(DataError, match="columns 1 and 5 are both 'x'"):
        inputs_of(small, pd.DataFrame([[1, 2, "a", True, 3]], columns=["x", "z", "c", "flag", "x"]))
    with pytest.raises(DataError, match="one value a row"):
        inputs_of(small, [{"x": [1], "z": 2, "c": "a", "flag": True}])


@pytest.mark.parametrize("form", [pd.DataFrame, list, lambda rows: rows[0]], ids=["frame", "list", "dict"])
@pytest.mark.parametrize("cell", [True, np.True_])
def test_a_boolean_is_no_number_in_a_lone_row_either(small, form, cell):
    with pytest.raises(DataError, match="'x'"):
        inputs_of(small, form([{"x": cell, "z": 2.5, "c": "a", "flag": True}]))


def test_a_subclass_does_not_inherit_the_shortcut():
    class Trimmed(CategoryFeature):
        pass

    assert CategoryFeature.has_shortcut and not Trimmed.has_shortcut


@pytest.mark.parametrize("cell", [2, [2.5], None, [float("nan")], 50, -1e35, np.float32(2), "2", [1, 2]])
def test_a_single_row_is_read_and_counted_as_the_full_reader_does(tmp_path, monkeypatch, cell):
    preprocessing = load_text(tmp_path, "x,c,y\n" + "1,a,0\n3,b,1\n" * 5).preprocessing
    row, notes = {"x": cell, "c": ["b"] * np.size(cell)}, [Notes(), Notes()]
    quick = inputs_of(preprocessing, row, notes[0])
    monkeypatch.setattr(prediction, "clean_rows", lambda *given: None)
    for name, array in inputs_of(preprocessing, row, notes[1]).items():
        np.testing.assert_array_equal(quick[name], array, strict=True)
    assert list(notes[0]) == list(notes[1])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": [1, 2], "z": [1], "c": ["a"], "flag": [1]}, "differ in length"),
        ({"x": [1], "z": [1], "c": ["a", "a"], "flag": [1]}, "differ in length"),
        ({"x": [[1]], "z": [[1]], "c": ["a"], "flag": [1]}, "one value a row"),
        ({"x": [np.inf], "z": [1], "c": ["a"], "flag": [1]}, "row 1, column 'x': 'inf'"),
        ({"x": [1], "z": [1], "c": ["a"], "flag": ["maybe"]}, "'maybe' is not a yes or no"),
        (np.zeros((2, 3)), "array with the 4 columns"),
        (None, "Expected a path"),
    ],
)
def test_faulty_rows(small, source, message):
    with pytest.raises(DataError, match=message):
        inputs_of(small, source)


def test_pandas_rows_and_indexes_and_lazy_frames_go_by_name(tmp_path):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    preprocessing = load_text(tmp_path, "a,b,y\n1,2,u\n3,4,v\n").preprocessing
    frame = pandas.DataFrame({"b": [20], "a": [10]})
    for source in (frame.iloc[0], frame.set_index("a"), polars.LazyFrame({"b": [20], "a": [10]})):
        assert inputs_of(preprocessing, source)["numbers"].tolist() == [[10, 20]]
