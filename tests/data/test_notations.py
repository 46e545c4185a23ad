"""Units, times, centuries, periods and zones: settled by the training column, and kept by the model."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import trainer
from tests.data.helpers import inputs_of, load, load_text, read_in_blocks, write
from trainer.data import Needs, Notes, Preprocessing
from trainer.data.parsing.dates import date_texts
from trainer.datasets import read_batches, read_labelled
from trainer.errors import DataError


def table_of(cells, name="x"):
    return pd.DataFrame({name: cells, "y": np.arange(len(cells)) % 2}).to_csv(index=False)


def stored(dataset):
    """The preprocessing as a model file gives it back."""
    return Preprocessing.from_plain(dataset.preprocessing.to_plain())


def first_numbers(preprocessing, source):
    number = preprocessing.numbers[0]
    return (
        inputs_of(preprocessing, source)["numbers"][:, 0] * np.float64(number.unit) + number.offset
    ).tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["900 CC", "1011 cc", "0"], [900, 1011, 0]),
        (["8GB", "16GB"], [8, 16]),
        (["USD12", "USD300"], [12, 300]),
        (["1.5kg", "-2kg", "NA"], [1.5, -2, np.nan]),
        (["1,5 m²", "1.200,25 m2"], [1.5, 1200.25]),
        (["1,200.5 sq. ft.", "2,000 sq ft"], [1200.5, 2000]),
        (["20 °C", "\u22123.5°C"], [20, -3.5]),
        (["7.5 l/100km", "9 L/100km"], [7.5, 9]),
        (["1 year", "12 years"], [1, 12]),
        (["5.5m", "7m"], [5.5, 7]),
        (["USD 12.50", "-USD 3", "4 USD", "$5"], [12.5, -3, 4, 5]),
        (["R$ 1.234,50", "R$ 3,00"], [1234.5, 3]),
        (["Rs. 500", "Rs 1,00,000"], [500, 100_000]),
        (["CHF 1'250.50", "CHF 3"], [1250.5, 3]),
        (["12 zł", "3,5 zł"], [12, 3.5]),
        (["$5/hr", "$7.25/hr"], [5, 7.25]),
        (["$1.50", "($2.00)", "-$3"], [1.5, -2, -3]),
        (["23:00", "07:30", "07:30:15", ""], [82800, 27000, 27015, np.nan]),
        (["12:05 AM", "7:30 pm", "7 p.m."], [300, 70200, 68400]),
        (["7 AM", "8 PM"], [25200, 72000]),
        (["7h 10m", "19h", "5m", "7h30"], [25800, 68400, 300, 27000]),
        (["1 hr 5 mins", "45 min", "1.5 hours", "2 days"], [3900, 2700, 5400, 172800]),
        (["PT1H30M", "P1DT5S"], [5400, 86405]),
        (["0 days 07:10:00", "1 day, 2:00:00", "-1 days +23:00:00"], [25800, 93600, -3600]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["1:23.5", "0:59.25"], [83.5, 59.25]),
    ],
)
def test_amounts_and_times_are_numbers_in_training_and_row_by_row(tmp_path, cells, values):
    dataset = load_text(tmp_path, table_of(cells))
    np.testing.assert_array_equal(dataset.train.take("numbers")[:, 0], values)
    np.testing.assert_array_equal([first_numbers(stored(dataset), {"x": cell})[0] for cell in cells], values)


@pytest.mark.parametrize(
    "cells",
    [
        ["3G", "4G", "5G"],
        ["1st", "2nd", "3rd"],
        ["4th", "5th", "9th"],
        ["2WD", "4WD"],
        ["2XL", "3XL"],
        ["FR10", "FR21", "FR30"],
        [f"rs{number}" for number in range(1000, 90000, 3000)],
        [f"{band}{cup}" for band in range(30, 46, 2) for cup in "ABC"],
        [f"{number} {street}" for number in range(1, 16) for street in ("Main St", "Oak Ave")],
        [f"{size:02}/{size + 2:02}" for size in range(2, 30, 4)],
        ["1M", "3M", "6M", "1D"],
        ["2 BHK", "3 BHK", "Studio"],
        ["Store 1", "Store 2"],
        ["16:9", "4:3"],
        ["1/2", "3/4"],
        [f"{low}-{low + 40}" for low in range(1, 12)],
        [f"{row}{seat}" for row in range(1, 10) for seat in "ABCD"],
        [f"Jan-{day:02}" for day in range(1, 32)] + ["Feb-01"],
    ],
)
def test_codes_stay_categories(tmp_path, cells):
    assert set(load_text(tmp_path, table_of(cells * 2)).preprocessing.columns[0].categories) == set(cells)


def test_the_config_keeps_amounts_as_categories_or_classes(tmp_path):
    text = table_of(["2 GB", "4 GB"] * 2)
    for options in ({"types": {"x": "category"}}, {"features": {"columns": {"x": "embedding"}}}):
        assert load_text(tmp_path, text, **options).preprocessing.columns[0].categories == ("2 GB", "4 GB")
    assert load_text(tmp_path, text, target="x").preprocessing.target.classes == ("2 GB", "4 GB")
    many = table_of([f"{size} GB" for size in range(1, 31)] * 3)
    assert len(load_text(tmp_path, many, target="x", needs="classes").preprocessing.target.classes) == 30


def test_a_target_may_have_a_unit(tmp_path):
    dataset = load_text(tmp_path, table_of([f"{row / 4} kWh" for row in range(30)]), target="x")
    np.testing.assert_array_equal(dataset.train.targets()[:, 0], np.arange(30) / 4)
    assert read_labelled(stored(dataset), {"x": ["2 kWh"], "y": [1]}).targets().tolist() == [[2]]
    with pytest.raises(DataError, match="'2 MWh' is not in the column's unit, 'kwh'"):
        read_labelled(stored(dataset), {"x": ["2 MWh"], "y": [1]})


@pytest.mark.parametrize(
    ("form", "odd"), [("{} kg", "900 g"), ("${}", "€5"), ("{} mW", "2 MW"), ("{}.5k", "950")]
)
def test_a_second_unit_is_refused(tmp_path, form, odd):
    cells = [form.format(number) for number in range(1, 31)]
    with pytest.raises(DataError, match=f"line 32, column 'x': '{odd}' is not in the column's unit"):
        load_text(tmp_path, table_of([*cells, odd]))
    preprocessing = stored(load_text(tmp_path, table_of(cells)))
    with pytest.raises(DataError, match=f"'{odd}' is not in the column's unit"):
        inputs_of(preprocessing, {"x": [cells[0], odd]})
    assert first_numbers(preprocessing, {"x": 7.5}) == first_numbers(preprocessing, {"x": "7.5"}) == [7.5]


def test_a_bare_number_is_no_time(tmp_path):
    preprocessing = stored(load_text(tmp_path, table_of(["7h 10m", "45m"])))
    for source in ({"x": 430}, {"x": "430"}, np.array([[430.0]])):
        with pytest.raises(DataError, match="'430' is not a time such as 14:30 or 2h 5m"):
            inputs_of(preprocessing, source)


def test_typed_times_and_durations_read_as_their_texts(tmp_path):
    clocks, spans = (
        [datetime.time(7, 30), datetime.time(23)],
        [datetime.timedelta(hours=hours) for hours in (2, 26)],
    )
    columns, expected = {"at": clocks, "took": spans, "y": [0, 1]}, [[27000, 7200], [82800, 93600]]
    book = openpyxl.Workbook()
    for row in (list(columns), *zip(*columns.values(), strict=True)):
        book.active.append(row)
    book.save(tmp_path / "table.xlsx")
    dataset = load("table", {"path": tmp_path / "table.xlsx", "target": "y"})
    assert dataset.train.take("numbers").tolist() == expected
    for source in (columns, pd.DataFrame(columns).astype({"took": "m8[ns]"}), pl.DataFrame(columns)):
        assert inputs_of(stored(dataset), source)["numbers"].tolist() == expected


def series_of(tmp_path, cells, name="t", **options):
    text = pd.DataFrame({name: cells, "y": np.arange(len(cells)) + 0.5}).to_csv(index=False)
    return load_text(tmp_path, text, "series", time=name, window=2, **options)


def next_time(dataset, source):
    (batch,) = read_batches(stored(dataset), source)
    return next(iter(batch.passthrough.values()))[-1]


def written(start, count, frequency, form, zone=None):
    return list(pd.date_range(start, periods=count, freq=frequency, tz=zone).strftime(form))


def quarters(form):
    return [form.format(year=year, short=year % 100, q=q) for year in range(2010, 2014) for q in range(1, 5)]


@pytest.mark.parametrize(
    ("cells", "following"),
    [
        (written("1964-01-31", 120, "ME", "%m/%d/%y"), "1974-01-31"),
        (written("1949-01-01", 144, "MS", "%d-%b-%y"), "1961-01-01"),
        (written("1925-01-13", 85, "12MS", "%d %b %y"), "2010-02-01"),
        (written("1998-01-31", 48, "ME", "%d.%m.%y"), "2002-01-31"),
        (written("2020-01-31", 24, "ME", "%d.%m.%y"), "2022-01-31"),
        (written("1995-01-01", 60, "MS", "%b-%y"), "2000-01-01"),
        (written("2005-01-01", 30, "MS", "%b %y"), "2007-07-01"),
        (written("1960-01-01", 144, "MS", "%y-%b"), "1972-01-01"),
        (written("2019-01-01", 24, "MS", "%m/%y"), "2021-01-01"),
        (written("2019-01-01", 24, "MS", "%b '%y"), "2021-01-01"),
        (written("2019-01-01", 24, "MS", "%YM%m"), "2021-01-01"),
        *(
            (written("1995-01-01", 24, "MS", form), "1997-01-01")
            for form in ("%b%y", "%m-%y", "%m.%Y", "%d%b%Y")
        ),
        ([f"{year}-H{half}" for year in range(2010, 2014) for half in (1, 2)], "2014-01-01"),
        (written("2019-01-01", 4, "MS", "%m-%Y"), "2019-05-01"),
        *(
            (quarters(form), "2014-01-01")
            for form in ("{q}-{year}", "{year}/{q}", "{year}-0{q}", "{year}0{q}")
        ),
        *(
            (quarters(form), "2014-01-01")
            for form in ("Q{q} {year}", "{year}-Q{q}", "{q}Q{short}", "Q{q}/{short}", "{q}/{short}")
        ),
        *((written("2020-11-30", 9, "7D", form), "2021-02-01") for form in ("%G-W%V", "%GW%V", "Week %V %G")),
        (written("2020-12-27", 9, "D", "%G-W%V-%u"), "2021-01-05"),
        *(
            (written("2022-10-20", 30, "h", form), "2022-10-21T06:00:00")
            for form in (
                *("%Y%m%dT%H%M%S", "%Y%m%dT%H%MZ", "%Y%m%d %T", "%FT%H", "%F_%H-%M-%S", "%Y%m%dT%H%M%S.000"),
                *("%m/%d/%Y %I %p", "%d/%b/%Y:%T"),
            )
        ),
        (written("2022-10-29", 48, "h", "%Y%m%dT%H%M%S%z", "Europe/Berlin"), "2022-10-30T23:00:00+01:00"),
        (written("2022-10-29", 48, "h", "%F %R %Z", "Europe/Berlin"), "2022-10-30T23:00:00+01:00"),
        (written("2022-11-05", 48, "h", "%F %I:%M %p %Z", "America/Chicago"), "2022-11-06T23:00:00-06:00"),
        (
            written("2022-04-02", 48, "h", "%a %b %d %T %Z %Y", "Australia/Adelaide"),
            "2022-04-03T23:00:00+09:30",
        ),
        (written("2022-10-29", 48, "h", "%a %b %d %Y %T GMT%z (%Z)", "Europe/London"), "2022-10-30T23:00:00"),
        (written("2022-10-29", 48, "h", "%F %R %Z", "Asia/Kolkata"), "2022-10-31"),
        (written("2022-10-29", 48, "h", "%F %R %Z", "Europe/Dublin"), "2022-10-30T23:00:00"),
        (written("2022-10-29", 48, "h", "%F %R Europe/Berlin", "Europe/Berlin"), "2022-10-30T23:00:00"),
        (written("2022-10-29", 48, "h", "%F %R", "Europe/Berlin"), "2022-10-30T23:00:00"),
        (written("2022-03-26", 48, "h", "%F %R", "Europe/Berlin"), "2022-03-28T01:00:00"),
        (written("2022-11-06", 48, "15min", "%F %R", "America/New_York"), "2022-11-06T11:00:00"),
        (written("2021-10-31", 9000, "h", "%F %R", "Europe/London"), "2022-11-09T23:00:00"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_times_keep_their_order_and_the_last_rows_alone_give_the_next(tmp_path, cells, following):
    dataset = series_of(tmp_path, cells)
    np.testing.assert_array_equal(dataset.train.targets()[:, 0], np.arange(2, len(cells)) + 0.5)
    assert next_time(dataset, {"t": cells[-2:], "y": [1, 2]}) == following


def test_a_repeated_hour_keeps_its_order_in_a_file_that_starts_with_the_newest(tmp_path):
    cells = written("2022-10-30", 24, "15min", "%F %R", "Europe/Berlin")[::-1]
    np.testing.assert_array_equal(series_of(tmp_path, cells).train.targets()[:, 0], np.arange(22)[::-1] + 0.5)


@pytest.mark.parametrize(
    ("start", "frequency", "twice"), [("2022-10-30", "h", 14), ("2022-07-10", "h", 2), ("2022-10-28", "D", 2)]
)
def test_any_other_repeated_time_is_refused(tmp_path, start, frequency, twice):
    cells = written(start, 20, frequency, "%F %R")
    with pytest.raises(DataError, match="repeats the time of line"):
        series_of(tmp_path, [*cells, cells[twice]])


def test_dotted_months_stay_dates_in_a_file_of_many_blocks(tmp_path, monkeypatch):
    read_in_blocks(monkeypatch, 400)
    dataset = series_of(tmp_path, written("2005-01-01", 72, "MS", "%m.%Y"))
    assert next_time(dataset, tmp_path / "table.csv") == "2011-01-01"


def test_a_columns_name_settles_its_period(tmp_path):
    for name, following in (("quarter", "2011-01-01"), ("week", "2010-02-01"), ("when", "2010-05-01")):
        dataset = series_of(tmp_path, [f"{count}-2010" for count in range(1, 5)], name)
        assert next_time(dataset, tmp_path / "table.csv") == following
    notes = Notes()
    series_of(tmp_path, quarters("{q}-{year}"), notes=notes)
    assert any("is read as quarters" in note and "put 'month' in" in note for note in notes)
    assert (
        next_time(series_of(tmp_path, quarters("{q}-{year}"), "month"), tmp_path / "table.csv")
        == "2013-05-01"
    )


@pytest.mark.parametrize("form", ["{year},{q},1.5", "{year},Q{q},1.5"])
def test_quarters_in_a_column_of_their_own_need_no_name(tmp_path, form):
    text = "\n".join(["year,period,y", *quarters(form)])
    dataset = load_text(tmp_path, text, "series", time=["year", "period"], window=2)
    assert next_time(dataset, tmp_path / "table.csv") == "2014-01-01"


def test_a_model_file_keeps_its_century_and_units(workspace):
    born = written("1940-01-15", 60, "12MS", "%d-%b-%y")
    frame = pd.DataFrame({"born": born, "x": [f"{row % 7} kg" for row in range(60)], "y": np.arange(60) / 4})
    frame.to_csv("table.csv", index=False)
    config = {
        "data": {"table": {"path": "table.csv", "target": "y"}},
        "layers": ["linear"],
        "backend": "reference",
    }
    trainer.train(config | {"training": {"epochs": 1}}, out="run")
    preprocessing = trainer.load("run/best.model", backend="reference").definition.preprocessing
    days = first_numbers(preprocessing, {"born": ["01-Feb-45", "01-Feb-05"], "x": ["1 kg", "2 kg"]})
    assert list(date_texts(np.array(days) * 86400)) == ["1945-02-01", "2005-02-01"]


def test_a_resumed_run_reads_its_table_as_it_began_to(tmp_path):
    """As a checkpoint does that was written before such columns were numbers and dates."""
    text = pd.DataFrame(
        {"x": ["2 GB", "4 GB"] * 2, "w": ["2024-W05", "2024-W06"] * 2, "y": [0, 1] * 2}
    ).to_csv(index=False)
    earlier = load_text(tmp_path, text, types={"x": "category", "w": "category"})
    assert (
        load_text(tmp_path, text, needs=Needs(resumed=earlier.preprocessing)).fingerprint
        == earlier.fingerprint
    )


@pytest.mark.parametrize(
    ("trained", "later", "value"),
    [
        (";,", "id,x\n1,4.125\n", 4.125),
        (",.", "id;x\n1;4,125\n", 4.125),
        (";,", "id\tx\n1\t4.125\n", 4.125),
        ("\t,", "x\n4.125\n", 4.125),
        (",.", 'id,x\n1,"4,125"\n', 4.125),
        (";,", {"x": "4.125"}, 4.125),
        (";,", "id;x\n1;4,125\n", 4.125),
        (";,", "x;z\n4.125;1,5\n2,5;1\n", 4125),
    ],
)
def test_a_later_files_own_evidence_settles_its_decimal_mark(tmp_path, trained, later, value):
    frame = pd.DataFrame({"x": np.arange(20) / 4 + 2, "y": [0, 1] * 10})
    dataset = load_text(tmp_path, frame.to_csv(index=False, sep=trained[0], decimal=trained[1]))
    source = write(tmp_path, later) if isinstance(later, str) else later
    assert first_numbers(stored(dataset), source)[0] == value


@pytest.mark.parametrize(
    ("later", "value"), [("id;x\n1;4.125\n", 4125), ("x\n4.125\n", 4125), ("id,x\n1,4.125\n", 4.125)]
)
def test_thousands_points_hold_unless_the_file_says_otherwise(tmp_path, later, value):
    dataset = load_text(tmp_path, "x;y\n" + "1.200,5;0\n5.300;1\n3;0\n" * 3)
    assert first_numbers(stored(dataset), write(tmp_path, later)) == [value]


def test_a_mark_in_doubt_draws_a_warning_whose_advice_settles_it(tmp_path):
    preprocessing, notes = stored(load_text(tmp_path, "x;y\n" + "2,5;0\n5;1\n9000;0\n" * 3)), Notes()
    assert inputs_of(preprocessing, write(tmp_path, "x\n4.125\n"), notes)["numbers"].tolist() == [[4125]]
    assert "write it with four decimals" in notes.warnings[0]
    assert first_numbers(preprocessing, write(tmp_path, "x\n4.1250\n")) == [4.125]


@pytest.mark.parametrize(
    ("labels", "is_clear"),
    [
        (["None", "Brick"], True),
        (["None", "?", "Brick"], True),
        (["", "Brick"], True),
        (["007", "012"], True),
        (["None", "NA", "Brick"], False),
        (["None", "", "Brick"], False),
        (["007", "7"], False),
        (["1.10", "1.1"], False),
    ],
)
def test_a_frame_gives_its_files_answer_or_a_warning(tmp_path, labels, is_clear):
    text = table_of(labels * 2)
    dataset, notes = load_text(tmp_path, text, types={"x": "category"}), Notes()
    expected = dataset.train.arrays["categories"].tolist()
    found = inputs_of(stored(dataset), pd.read_csv(io.StringIO(text)), notes)["categories"].tolist()
    assert (found == expected, not notes.warnings) == (is_clear, is_clear)
    assert all("dtype=str, keep_default_na=False" in warning for warning in notes.warnings)
    advised, notes = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False), Notes()
    assert (inputs_of(stored(dataset), advised, notes)["categories"].tolist(), notes.warnings) == (
        expected,
        [],
    )


def test_a_python_user_is_warned_of_a_label_that_a_frame_has_lost(workspace):
    write(workspace, "x,code,y\n" + "None,7,None\nNA,007,Some\nBrick,1,Some\n" * 4)
    config = {
        "data": {"table": {"path": "table.csv", "target": "y"}},
        "layers": ["linear"],
        "backend": "reference",
    }
    trainer.train(config | {"training": {"epochs": 1}}, out="run")
    model = trainer.load("run/best.model", backend="reference")
    for row, message in (
        ({"x": np.nan, "code": 1}, "any of the categories 'NA', 'None'"),
        ({"x": "NA", "code": 7}, "'007'"),
    ):
        with pytest.warns(trainer.TrainerWarning, match=message):
            model.predict(row)
    with pytest.warns(trainer.TrainerWarning, match="may be the class 'None'"):
        model.evaluate({"x": ["Brick"] * 2, "code": [1, 1], "y": [np.nan, "Some"]})


@pytest.mark.parametrize("form", ["{0}-{1}", "{1}/{0}", "{0}-0{1}"])
@pytest.mark.parametrize(
    ("firsts", "kind"),
    [((1001, 1002, 1003), "category"), ((1001, 2024, 3100), "category"), ((1749, 2024, 9999), "date")],
)
def test_part_numbers_are_no_dates(tmp_path, form, firsts, kind):
    cells = [form.format(first, count) for first in firsts for count in (1, 2, 3, 4)] * 3
    assert load_text(tmp_path, table_of(cells)).preprocessing.columns[0].type == kind
