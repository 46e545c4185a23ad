"""Which rows are the header, and which are filler: alike in training, scoring and predicting."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from tests.data.helpers import assert_same_data, inputs_of, load, load_text, read_in_blocks, rows_text, write
from trainer.data import Notes
from trainer.datasets import read_labelled
from trainer.errors import ConfigError, DataError

ROWS = [(f"2024-01-{day + 1:02}", day + 0.5, "pq"[day % 2], day * 1.25) for day in range(20)]
BODY = rows_text("", ROWS)[1:]
CLEAN = "Date,Open,c,y\n" + BODY


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param != "whole":
        read_in_blocks(monkeypatch, 200, 200)


def workbook(folder, text):
    book = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(text)):
        book.active.append([float(cell) if cell.replace(".", "").isdigit() else cell or None for cell in row])
    book.save(folder / "table.xlsx")
    return folder / "table.xlsx"


def assert_read_alike(source, clean):
    for name, array in inputs_of(clean.preprocessing, source).items():
        np.testing.assert_array_equal(array, clean.train.arrays[name])
    np.testing.assert_array_equal(read_labelled(clean.preprocessing, source).targets(), clean.train.targets())


@pytest.mark.parametrize("save", [write, workbook])
@pytest.mark.parametrize(
    "header",
    [
        "Date,Open,c,y\n,,,kWh\n",
        "Date,Open,c,y\n,kWh,Unit,\n",
        "Date,Open,c,y\n(UTC),[m/s],-,(1000 t)\n",
        "Date,Open,c,y\nyyyy-mm-dd,1/s,text,%\n\n",
        "Station 7\nDate,Open,c,y\nTS,Deg C,,W/m^2\n,Avg,Smp,Max\n",
        "Price,Open,c,y\nTicker,XYZ,XYZ,XYZ\nDate,,,\n",
        "Ticker,XYZ,XYZ,XYZ\nPrice,Open,c,y\nDate,,,\n",
        ",Open,c,y\nDate,,,\n",
    ],
)
def test_further_header_rows_are_skipped_and_noted(tmp_path, save, header):
    clean, notes = load_text(tmp_path, CLEAN), Notes()
    path = save(tmp_path, header + BODY)
    assert_same_data(load("table", {"path": path, "target": "y"}, notes=notes), clean)
    assert any("is part of its header, and is skipped" in note for note in notes)
    assert_read_alike(path, clean)


def test_a_download_of_prices_is_drafted_and_forecast(command, workspace):
    days = np.datetime64("2023-01-02") + np.arange(40)
    rows = [(day, 100 + index % 7, 99 + index % 5) for index, day in enumerate(days)]
    write(workspace, rows_text("Price,Close,Open\nTicker,XYZ,XYZ\nDate,,", rows))
    said = command("init", "table.csv", "--time", "Date", "--target", "Close", "-o", "c.yaml").stderr
    assert "'Ticker', 'XYZ', 'XYZ'" in said
    command("train", "c.yaml", "--out", "run", "--set", "training.epochs=1", "--set", "backend=reference")
    lines = command("predict", "run/best.model", "table.csv", "--backend", "reference").stdout.splitlines()
    assert lines[0] == "Date,predicted_Close,predicted_Close_q10,predicted_Close_q90"
    assert lines[-1][:10] == "2023-02-11"


@pytest.mark.parametrize("top", ["Price,Close,Close,Open,Open", "Price,Close,,Open,"])
def test_a_name_over_several_columns_is_joined_with_those_below(tmp_path, top):
    rows = [(day, x, x + 1, x + 2, x + 3) for day, x, _, _ in ROWS]
    text = rows_text(f"{top}\nTicker,A,B,A,B\nDate,,,,", rows)
    dataset = load_text(tmp_path, text, target="Close B")
    assert [column.name for column in dataset.preprocessing.columns] == [
        "Date",
        "Close A",
        "Open A",
        "Open B",
    ]
    assert_read_alike(tmp_path / "table.csv", dataset)
    if ",," not in top:
        assert_read_alike(pd.read_csv(tmp_path / "table.csv", header=[0, 1], index_col=0), dataset)


@pytest.mark.parametrize("first", ["2023-12-31,many,p,1", "soon,many,p,few", ",many,new,"])
def test_a_first_record_with_stray_words_is_refused_and_not_skipped(tmp_path, first):
    with pytest.raises(DataError, match="line 2, column"):
        load_text(tmp_path, f"Date,Open,c,y\n{first}\n{BODY}", "series", time="Date", window=2)


@pytest.mark.parametrize(("labels", "target"), [("01", "0"), ("01", "1"), (("no", "yes"), "yes")])
def test_a_value_named_as_the_target_does_not_make_its_record_the_header(tmp_path, labels, target):
    text = rows_text("", [(row / 8 + 0.1, -row / 4, labels[row % 2]) for row in range(20)])[1:]
    with pytest.raises(DataError, match=r"no header row.*`columns`"):
        load_text(tmp_path, text, target=target)
    assert len(load_text(tmp_path, text, target=target, columns=["a", "b", target]).train) == 20


@pytest.mark.parametrize(
    ("header", "target"), [("0,1,2", "2"), ("0,1,2", "0"), ("1990,2000,2005", "2005"), ("x,0.5,1", "1")]
)
def test_numbers_may_be_names(tmp_path, header, target):
    text = rows_text(header, [(row % 2, row / 4, row % 3) for row in range(20)])
    dataset = load_text(tmp_path, text, target=target)
    assert len(dataset.train) == 20
    assert_read_alike(tmp_path / "table.csv", dataset)


def test_a_first_record_of_words_above_codes_with_digits_is_kept(tmp_path):
    assert (
        len(load_text(tmp_path, "age,pay,y\nminor,low,a\n" + "18-24,10-20k,b\n25-34,20-30k,c\n" * 12).train)
        == 25
    )
    rows = "1 BHK,2 baths,0\n2 BHK,1 bath,1\n" * 6
    preprocessing = load_text(tmp_path, "size,baths,y\nStudio,Shared,0\n" + rows).preprocessing
    path = write(tmp_path, "size,baths\nStudio,Shared\n1 BHK,2 baths\n")
    assert len(inputs_of(preprocessing, path)["categories"]) == 2


def test_a_target_that_no_row_holds_is_still_missing(tmp_path):
    with pytest.raises(ConfigError, match="has no column '7'"):
        load_text(tmp_path, CLEAN, target="7")


PLAIN = rows_text("id,x,c,y", [(f"r{row}", *cells[1:]) for row, cells in enumerate(ROWS)])
HEAD, TAIL = PLAIN[: PLAIN.index("r12")], PLAIN[PLAIN.index("r12") :]
FILLED = {
    "a repeated header": HEAD + "id,x,c,y\n" + TAIL,
    "totals": PLAIN + ",200.0,Total,237.5\n",
    "totals labelled in a column that is not read": PLAIN + "Grand Total:,200.0,,237.5\n",
    "a longer label": PLAIN + ",200.0,Total sales,237.5\n",
    "no label": PLAIN + ",200.0,,237.5\n",
    "any label": PLAIN + "Europe,200.1,all,237.5\n",
    "only the target's total": PLAIN + "Total sales,,,237.5\n",
    "totals at both ends": PLAIN.replace("\n", "\n,200.0,Total,237.5\n", 1) + "Total,200.0,,237.5\n",
    "a label beside a repeated header": PLAIN + "Total,x,c,y\n",
    "sums": PLAIN + "Summe,200.0,,237.5\n",
    "averages": PLAIN + ",10,Average,11.88\n",
    "totals and averages": PLAIN + ",200.0,Total,237.5\n,10,Mean,11.88\n",
    "totals at the top": PLAIN.replace("\n", "\n,200.0,Total,237.5\n", 1),
    "subtotals": HEAD + ",72,p total,82.5\n" + TAIL + ",128,q total,155\n,200,Grand total,237.5\n",
}


@pytest.mark.parametrize("filler", FILLED)
def test_every_command_leaves_out_the_same_rows(tmp_path, blocks, filler):
    clean, text = load_text(tmp_path, PLAIN, ignore=["id"]), FILLED[filler]
    assert_same_data(load_text(tmp_path, text, ignore=["id"]), clean)
    assert_read_alike(tmp_path / "table.csv", clean)


@pytest.mark.parametrize("filler", list(FILLED)[:7])
def test_other_sources_leave_out_the_same_rows(tmp_path, filler):
    clean, text = load_text(tmp_path, PLAIN, ignore=["id"]), FILLED[filler]
    pl.read_csv(text.encode()).write_parquet(tmp_path / "table.parquet")
    for path in (workbook(tmp_path, text), tmp_path / "table.parquet"):
        assert_same_data(load("table", {"path": path, "target": "y", "ignore": ["id"]}), clean)
        assert_read_alike(path, clean)
    frame = pd.read_csv(io.StringIO(text))
    for source in (frame, frame.set_index("id"), pl.read_csv(text.encode())):
        assert_read_alike(source, clean)


@pytest.mark.parametrize("header", ["id,x,c,y\n,kg,,m\n", '\ufeff"id","x","c","y"\n'])
def test_joined_files_repeat_all_of_their_header(tmp_path, blocks, header):
    clean = load_text(tmp_path, PLAIN, ignore=["id", "c"])
    text = header + HEAD.partition("\n")[2] + header + TAIL
    assert_same_data(load_text(tmp_path, text, ignore=["id", "c"]), clean)
    assert_read_alike(tmp_path / "table.csv", clean)


def test_only_a_last_row_holds_totals(tmp_path, blocks):
    preprocessing = load_text(tmp_path, PLAIN, ignore=["id"]).preprocessing
    for row in range(10, 14):
        path = write(tmp_path, PLAIN.replace(f"r{row},", "Total,"))
        assert len(inputs_of(preprocessing, path)["numbers"]) == 20
    assert len(inputs_of(preprocessing, write(tmp_path, "id,x,c\nTotal,1,p\n"))["numbers"]) == 1


def test_totals_are_the_sums_of_all_blocks(tmp_path, monkeypatch):
    read_in_blocks(monkeypatch, 1000, 1000)
    rows = [(f"${row % 37}.25", row % 5) for row in range(600)]
    clean = load_text(tmp_path, rows_text("x,y", rows))
    total = sum(row % 37 + 0.25 for row in range(600))
    assert_read_alike(write(tmp_path, rows_text("x,y", [*rows, (f"${total}", 1200)])), clean)
    path = write(tmp_path, rows_text("x,y", [*rows, (f"${0.9 * total}", 1)]))
    assert len(inputs_of(clean.preprocessing, path)["numbers"]) == 601


@pytest.mark.parametrize(
    "text",
    [
        PLAIN + "r20,7.5,Sum,3\n",
        PLAIN + "Total,7.5,p,3\n",
        PLAIN + "r20,,Total War,3\n",
        PLAIN + "r20,7.5,Average,3\n",
        PLAIN + "r20,900,p,3000\n",
        rows_text("id,x,y", [(row, 2**row, 2**row / 8) for row in range(21)]),
    ],
    ids=["Sum", "Total", "Total War", "Average", "an outlier", "doubling"],
)
def test_a_last_record_is_kept_whatever_it_is_called(tmp_path, text):
    dataset = load_text(tmp_path, text, ignore=["id"], features={"min_count": 2})
    assert (
        len(dataset.train) == len(inputs_of(dataset.preprocessing, tmp_path / "table.csv")["numbers"]) == 21
    )


def test_a_record_that_equals_a_header_of_numbers_is_kept(tmp_path):
    rows = [(row % 2, row // 2 % 2, row % 3) for row in range(36)]
    dataset = load_text(tmp_path, rows_text("0,1,2", rows), target="2")
    assert len(dataset.train) == 36
    assert inputs_of(dataset.preprocessing, write(tmp_path, "0,1\n0,1\n"))["numbers"].tolist() == [[0, 1]]
    joined = rows_text("2019,2020,y", [*rows, (2019, 2020, "y"), *rows])
    assert len(load_text(tmp_path, joined).train) == 72


def test_a_first_record_whose_words_come_again_is_kept(tmp_path):
    rows = [
        ("Studio", "Free", "p"),
        *[(1, 2, "q")] * 50,
        *[("Studio", "Free", "p"), ("Loft", "Dear", "q")] * 30,
    ]
    assert len(load_text(tmp_path, rows_text("a,b,y", rows)).train) == 111


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("units", [",kg,,m", "-,[1],Unit,per 1000\n,Avg,,Max"])
def test_a_frame_loses_its_rows_of_units_as_its_file_does(tmp_path, read, units):
    clean, notes = load_text(tmp_path, CLEAN), Notes()
    frame = read(write(tmp_path, f"Date,Open,c,y\n{units}\n{BODY}"))
    np.testing.assert_array_equal(read_labelled(clean.preprocessing, frame).targets(), clean.train.targets())
    if "\n" not in units:
        numbers = inputs_of(clean.preprocessing, frame, notes)["numbers"]
        np.testing.assert_array_equal(numbers, clean.train.arrays["numbers"])
        assert "The row 'kg' of the data is part of its header, and is skipped." in notes


def test_a_category_called_total_is_predicted(tmp_path):
    dataset = load_text(tmp_path, "brand,y\n" + "Shell,1\nTotal,2\n" * 3)
    assert len(dataset.train) == 6
    path = write(tmp_path, "brand\nShell\nTotal\n")
    assert inputs_of(dataset.preprocessing, path)["categories"].tolist() == [[1], [2]]
