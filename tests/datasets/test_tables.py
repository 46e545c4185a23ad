"""Targets, fitted preprocessing and notes of tables."""

import numpy as np
import pytest

from tests.data.helpers import EXAMPLES, load, load_text, rows_text, write
from trainer.config import make_spec
from trainer.data import Notes, Preprocessing
from trainer.datasets import read_labelled
from trainer.datasets.survey import survey_table
from trainer.errors import ConfigError, DataError
from trainer.features import features_of


def with_target(labels):
    return rows_text("x,y", enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "classes", "indexes"),
    [
        ([3, 1, 2, 1], ("1", "2", "3"), [2, 0, 1, 0]),
        ([10, 9, "9.0"], ("9", "10"), [1, 0, 0]),
        (["1.0", "0.0"], ("0.0", "1.0"), [1, 0]),
        (["on", "NA", "b"], ("b", "NA", "on"), [2, 1, 0]),
        (["GOOD", "good", "\uff47ood", "good", "so so", "so\u00a0so"], ("good", "so so"), [0, 0, 0, 0, 1, 1]),
        (["a", "A"], ("A", "a"), [1, 0]),
        (["010", "007"], ("007", "010"), [1, 0]),
        (["Yes", "No", "yes", "NA"], ("No", "Yes"), [1, 0, 1]),
    ],
)
def test_labels_are_mapped_inside_and_reported_as_written(tmp_path, labels, classes, indexes):
    dataset = load_text(tmp_path, with_target(labels))
    assert dataset.preprocessing.target.classes == classes
    assert dataset.preprocessing.target.output_shape == (len(classes),)
    assert list(dataset.train.targets()) == indexes


@pytest.mark.parametrize(
    ("labels", "needs", "kind"),
    [
        (range(20), "infer", "classes"),
        (range(21), "infer", "values"),
        ([0.5, 1.5], "infer", "values"),
        ([1, 2], "values", "values"),
        (["yes", "no"], "values", "values"),
        (["cat", "dog"], "yes_no", "yes_no"),
        ([0, 0.25, 1], "yes_no", "yes_no"),
        (["a", "b"], "soft_labels", "classes"),
        (list(range(100)) * 3, "classes", "classes"),
    ],
)
def test_task(tmp_path, labels, needs, kind):
    assert load_text(tmp_path, with_target(labels), needs=needs).preprocessing.target.kind == kind


@pytest.mark.parametrize(
    ("labels", "needs", "message"),
    [
        ([0.5, 1.5], "classes", "continuous.*mean_squared_error"),
        (range(0, 5000, 100), "classes", "continuous"),
        (["a", "b"], "values", "needs numbers.*cross_entropy"),
        (["a", "b", "c"], "yes_no", "3 classes"),
        ([">50K", "<=50K", ">50K."], "infer", "line 4, column 'y': '>50K.' is all but the class '>50K'"),
        (["a", "a"], "infer", "only the class 'a'"),
        (["", ""], "infer", "has no values"),
        ([1, 2, "two", 1], "infer", "line 4, column 'y': 'two'"),
    ],
)
def test_unfit_target(tmp_path, labels, needs, message):
    with pytest.raises(DataError, match=message):
        load_text(tmp_path, with_target(labels), needs=needs)


@pytest.mark.parametrize(
    ("rows", "needs", "kind", "values"),
    [
        ([(1, "yes", 0), (2, "no", 1)], "infer", "yes_no", [[1, 0], [0, 1]]),
        ([(1, 5, 0.5), (2, 7, 1)], "infer", "values", [[5, 0.5], [7, 1]]),
        ([(1, 0.25, 0.75), (2, 1, 0)], "soft_labels", "soft_labels", [[0.25, 0.75], [1, 0]]),
    ],
)
def test_several_targets(tmp_path, rows, needs, kind, values):
    dataset = load_text(tmp_path, rows_text("x,a,b", rows), target=["a", "b"], needs=needs)
    assert (dataset.preprocessing.target.kind, dataset.preprocessing.target.output_shape) == (kind, (2,))
    assert dataset.train.targets().tolist() == values
    assert read_labelled(dataset.preprocessing, tmp_path / "table.csv").targets().tolist() == values


def test_missing_values_and_targets_are_counted(tmp_path):
    notes = Notes()
    dataset = load_text(tmp_path, "x,y\n1,1\n?,2\n9,2\n4,1\n ,1\n100,\n200,NA\n", notes=notes)
    assert len(dataset.train) == 5
    assert dataset.preprocessing.numbers[0].fill == 4
    assert [note.split(", ")[-1] for note in notes] == [
        "left out: 2.",
        "filled in from the training rows: 2.",
    ]


FLAWED = rows_text(
    "id,same,comment,blank,size,y",
    [(row, 7, f"seen on day {row}", "", row % 5, row % 2) for row in range(30)],
)


def test_useless_columns_are_reported(tmp_path):
    notes = Notes()
    load_text(tmp_path, FLAWED, notes=notes)
    text = " ".join(notes)
    for remark in (
        "'id' looks like an id",
        "'same' is constant",
        "'comment' looks like free",
        "'blank' has no",
    ):
        assert remark in text
    assert "'size'" not in text


def test_survey(tmp_path):
    path = write(tmp_path, FLAWED.replace(",4,1\n", ",4+,1\n", 1))
    options = make_spec("data.TableConfig", {"path": str(path), "target": "y"})
    surveys = survey_table(options, make_spec("data.SplitConfig", {}), Notes())
    assert [
        (survey.parsed.type, survey.distinct, survey.missing_fraction, survey.flaw) for survey in surveys
    ] == [
        ("number", 30, 0, "id"),
        ("number", 1, 0, "constant"),
        ("category", 30, 0, "free text"),
        ("number", 0, 1, "empty"),
        ("category", 6, 0, ""),
        ("number", 2, 0, ""),
    ]
    assert "line 11, column 'size': '4+'" in surveys[4].fault


def test_held_out_rows_do_not_change_the_preprocessing(tmp_path):
    rows = [[row * 1.5, "abc"[row % 3], row * 0.1] for row in range(60)]
    options = {"split": {"validation": 0.2, "test": 0.2}, "features": {"numbers": "piecewise_linear"}}
    before = load_text(tmp_path, rows_text("x,c,y", rows), **options)
    for row in (*before.validation.rows, *before.test.rows):
        rows[row] = ["" if row % 2 else 1e20, "new", -1e6]
    after = load_text(tmp_path, rows_text("x,c,y", rows), **options)
    assert after.preprocessing == before.preprocessing
    assert after.fingerprint != before.fingerprint


def test_test_file_replaces_the_test_split(tmp_path):
    options = {
        "split": {"validation": 0, "test": 0.5},
        "test_path": write(tmp_path, "Y;X\nb;5\n", "test.csv"),
    }
    dataset = load_text(tmp_path, with_target("abab"), **options)
    assert (len(dataset.train), list(dataset.test.targets())) == (4, [1])
    write(tmp_path, "x,y\n1,a\n2,c\n3,d\n", "test.csv")
    with pytest.raises(DataError, match=r"line 3, column 'y'.*Unknown: 'c', 'd'"):
        load_text(tmp_path, with_target("abab"), **options)


def test_weights_average_one_and_are_no_input(tmp_path):
    dataset = load_text(tmp_path, "x,w,y\n1,10,a\n2,30,b\n", weights="w")
    assert list(dataset.train.take("weights")) == [0.5, 1.5]
    assert features_of(dataset.preprocessing).shape == (1,)
    with pytest.raises(DataError, match="line 3, column 'w': '-1' is no weight"):
        load_text(tmp_path, "x,w,y\n1,10,a\n2,-1,b\n", weights="w")


def test_spellings_of_a_category_merge_unless_its_type_is_declared(tmp_path):
    text = "c,y\n" + "Oslo,0\nOSLO,1\nOslo,1\n" * 2
    notes = Notes()
    assert load_text(tmp_path, text, notes=notes).preprocessing.columns[0].categories == ("Oslo",)
    assert "'OSLO' is read as 'Oslo'" in " ".join(notes)
    assert load_text(tmp_path, text, types={"c": "category"}).preprocessing.columns[0].categories == (
        "OSLO",
        "Oslo",
    )


@pytest.mark.parametrize("days", [(45376, 45657), (20240325, 20241231)])
def test_numbers_in_a_column_called_date_are_dates(tmp_path, days):
    def columns(name, cells):
        return load_text(
            tmp_path, rows_text(f"{name},y", zip(cells, "ab", strict=True))
        ).preprocessing.columns

    assert columns("order_date", days) == columns("order_date", ("2024-03-25", "2024-12-31"))
    assert columns("updates", days)[0].type == "number"


def test_rare_categories_are_pooled(tmp_path):
    text = rows_text("c,y", [(category, row % 2) for row, category in enumerate("aaaabbbccd")])
    assert load_text(tmp_path, text).preprocessing.columns[0].categories == ("a", "b", "c")
    dataset = load_text(tmp_path, text, features={"max_categories": 2})
    assert list(dataset.train.take("categories")[:, 0]) == [1, 1, 1, 1, 2, 2, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore": ["y"]}, "already the target"),
        ({"features": {"columns": {"x": "one_hot"}}}, "'x' is a number column"),
        ({"columns": ["a", "a", "y"]}, "lists 'a' twice"),
        ({"split": {"validation": 0.5, "test": 0.5}}, "add up to less than 1"),
    ],
)
def test_faulty_options(tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        load_text(tmp_path, with_target("ab"), **options)


def test_preprocessing_survives_its_schema():
    features = {"numbers": "quantile", "columns": {"island": "embedding"}}
    options = {"path": EXAMPLES / "penguins.csv", "target": "body_mass_g", "features": features}
    fitted = load("table", options).preprocessing
    stored = make_spec("preprocessing.Preprocessing", fitted.to_plain()).plain()
    assert Preprocessing.from_plain(stored) == fitted
    assert features_of(fitted).describe()[1:3] == [
        ("island", "category (3 values)", "embedding of 16"),
        ("bill_length_mm", "number", "quantile"),
    ]


@pytest.mark.parametrize(
    "values", [1e9 + np.arange(30) / 64, 1e200 * np.arange(30.0), 1e-200 * np.arange(30.0)]
)
def test_targets_beyond_float32_keep_their_differences(tmp_path, values):
    found = load_text(tmp_path, with_target(values)).train.targets()[:, 0]
    np.testing.assert_allclose(np.diff(found), np.diff(values), rtol=1e-4)
