"""Column types, and numbers and dates as people write them."""

import numpy as np
import pytest

from trainer.data.parsing.columns import infer_type, match_labels, parse_column
from trainer.data.parsing.dates import date_texts
from trainer.data.preprocessing import TableFormat
from trainer.data.readers.cells import Table, cells_of_objects
from trainer.errors import DataError

NAN = float("nan")


def parse(cells, kind=None, order="", **table_format):
    table = Table("file.csv", ["x"], {"x": cells_of_objects(cells)}, np.arange(len(cells)) + 2)
    table_format = TableFormat(**table_format)
    return parse_column(table, "x", kind or infer_type(table, "x", table_format), table_format, order)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "?", "NA", " ", "n/a", None], [1, NAN, NAN, NAN, NAN, NAN, NAN]),
        (["1e3", "+2", "\u22123", ".5", "6."], [1000, 2, -3, 0.5, 6]),
        (["1,234.5", "1,234", "1,234,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "0,125"], [1234.5, 1234, 0.125]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1 234,5", "1\u00a0000", "1'000"], [1234.5, 1000, 1000]),
        (["$1,200.50", "-$3", "(4.00)", "5 €"], [1200.5, -3, -4, 5]),
        (["0.9-", "\uff11\uff12\uff0e5", "#DIV/0!"], [-0.9, 12.5, NAN]),
        (["50%", "12.5 %", 0.25], [0.5, 0.125, 0.25]),
    ],
)
def test_numbers(cells, values):
    column = parse(cells)
    assert column.type == "number"
    np.testing.assert_array_equal(column.values, values)


def test_a_comma_that_nothing_settles_is_not_guessed():
    with pytest.raises(DataError, match=r"line 3, column 'x': '1,234'.*`decimal`"):
        parse(["12", "1,234"])
    assert parse(["1,234"], decimal="comma").values[0] == 1.234
    assert parse(["1,234"], decimal="point").values[0] == 1234


def test_missing_markers_match_numbers_by_value():
    values = parse(["-200", "-200.0", -200, "1", "Gone"], missing=("-200", "gone")).values
    np.testing.assert_array_equal(values, [NAN, NAN, NAN, 1, NAN])
    assert list(parse(["-1.0", "2"], "category", missing=("-1",)).is_missing()) == [True, False]


def test_a_stray_word_does_not_make_a_category():
    with pytest.raises(DataError, match=r"file.csv, line 4, column 'x': 'three' is not a finite number"):
        parse(["1", "2", "three", "4"])


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "7"],
        ["NA", "DE", "FR"],
        ["F", "M"],
        ["T", "F", "N"],
        ["red 2024", "big red box", "10-20"],
    ],
)
def test_categories_are_kept_as_written(cells):
    column = parse(cells)
    assert [column.texts[code] for code in column.values] == cells


@pytest.mark.parametrize(
    "cells", [["TRUE", "false", "NA"], ["Yes", "no", ""], ["y", "N", "?"], [True, False, None]]
)
def test_booleans(cells):
    column = parse(cells)
    assert column.type == "boolean"
    np.testing.assert_array_equal(column.values, [1, 0, NAN])


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        *((cell, "2024-03-25") for cell in ["2024-03-25", "2024/3/25", "25/03/2024", "3/25/2024", "25.3.24"]),
        *((cell, "2024-03-25") for cell in ["25 Mar 2024", "25-MAR-24", "Monday, March 25th, 2024"]),
        ("Mar 2024", "2024-03-01"),
        ("2024-03", "2024-03-01"),
        ("2024-03-25 14:30:00.25", "2024-03-25T14:30:00.250000"),
        ("3/25/2024 2:30\u202fPM", "2024-03-25T14:30:00"),
        ("2024Q2", "2024-04-01"),
        ("2024-03-25 14:30", "2024-03-25T14:30:00"),
        ("3/25/2024 2:30:15 PM", "2024-03-25T14:30:15"),
        ("3/25/2024 12:05 AM", "2024-03-25T00:05:00"),
        ("2024-03-25T14:30:00Z", "2024-03-25T14:30:00"),
        ("2024-03-25 14:30:00+02:00", "2024-03-25T12:30:00"),
    ],
)
def test_dates(cell, written):
    column = parse([cell])
    assert column.type == "date"
    assert date_texts(column.values)[0] == written


def test_digits_are_dates_only_when_declared():
    assert parse(["20240325"]).type == "number"
    assert date_texts(parse([20240325], "date").values)[0] == "2024-03-25"
    assert list(date_texts(parse([45376, "45376.5"], "date").values)) == [
        "2024-03-25T00:00:00",
        "2024-03-25T12:00:00",
    ]


def test_day_and_month_are_never_guessed():
    with pytest.raises(DataError, match=r"line 3, column 'x': '01/02/2024'.*day_first or month_first"):
        parse(["01/01/2024", "01/02/2024"])
    assert date_texts(parse(["01/02/2024"], order="month_first").values)[0] == "2024-01-02"
    settled = parse(["01/02/2024", "13/02/2024"])
    assert (settled.date_order, date_texts(settled.values)[0]) == ("day_first", "2024-02-01")
    with pytest.raises(DataError, match="'02/13/2024' is not written day first"):
        parse(["13/02/2024", "14/02/2024", "02/13/2024"])
    with pytest.raises(DataError, match="line 4, column 'x': '2024-02-30' is not a date"):
        parse(["2024-02-28", "2024-02-29", "2024-02-30"])


def test_labels_match_exactly_or_by_their_only_likeness():
    known = ["007", "1", "Male", "NA", "a", "A", "yes"]
    texts = ["7", "1.0", "MALE", "", "A", "true", "01", "other"]
    assert list(match_labels(texts, known)) == [0, 1, 2, 3, 5, 6, -1, -1]
