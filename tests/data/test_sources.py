"""Every ordinary way of saving a table gives the clean file's result."""

import csv
import datetime
import gzip
import io
import re

import numpy as np
import openpyxl
import polars as pl
import pytest

from tests.data.helpers import EXAMPLES, assert_same_data, inputs_of, load, load_text, read_in_blocks, write
from trainer.data import Notes
from trainer.data.readers import delimited, queries
from trainer.datasets import read_batches
from trainer.errors import ConfigError, DataError

PENGUINS = (EXAMPLES / "penguins.csv").read_text()
HEADER, BODY = PENGUINS.split("\n", 1)
SPLIT = {"validation": 0.1, "test": 0.1}


def quoted(text):
    result = io.StringIO()
    csv.writer(result, quoting=csv.QUOTE_ALL).writerows(csv.reader(io.StringIO(text)))
    return result.getvalue()


def decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


VARIANTS = {
    "tabs": PENGUINS.replace(",", "\t"),
    "bars": PENGUINS.replace(",", "|"),
    "semicolons": PENGUINS.replace(",", ";"),
    "decimal commas": decimal_commas(PENGUINS),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', PENGUINS),
    "thousands commas": re.sub(r",([2-6])(\d{3}),", r',"\1,\2",', PENGUINS),
    "thousands points": re.sub(r";([2-6])(\d{3});", r";\1.\2;", decimal_commas(PENGUINS)),
    "byte order mark": "\ufeff" + quoted(PENGUINS),
    "crlf": PENGUINS.replace("\n", "\r\n"),
    "cr": PENGUINS.replace("\n", "\r"),
    "mixed line ends": PENGUINS.replace("2008\n", "2008\r\n"),
    "no final line end": PENGUINS.rstrip(),
    "spaces": PENGUINS.replace(",", " , "),
    "spaces round quotes": quoted(PENGUINS).replace(",", " , "),
    "blank lines": "\n\n" + PENGUINS.replace("2008\n", "2008\n\n") + "\n  \n",
    "empty rows": PENGUINS.replace("2008\n", "2008\n,,,,,,,\n") + ",,,\n",
    "trailing columns": PENGUINS.replace("\n", ",,\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "leading column": "," + PENGUINS.rstrip().replace("\n", "\n,"),
    "index column": "".join(f"{row or ''},{line}\n" for row, line in enumerate(PENGUINS.splitlines())),
    "title": "Penguins, by species; 2009\n\n" + PENGUINS,
    "title that is the target": "Species,,,,,,,\n,,,,,,,\n" + PENGUINS,
    "separator line": "sep=;\n" + PENGUINS.replace(",", ";"),
    "letter case": PENGUINS.replace("species", "SPECIES"),
    "totals": PENGUINS + "Total,,15021.3,5865.7,68713,1437000,,\n",
    "gzip": gzip.compress(PENGUINS.encode()),
}


@pytest.fixture(scope="module")
def clean():
    return load("table", {"path": EXAMPLES / "penguins.csv", "target": "species"}, SPLIT)


@pytest.fixture(
    params=["whole", "in blocks", "in blocks too small for DuckDB", "in blocks too wide for DuckDB"]
)
def blocks(request, monkeypatch):
    if request.param != "whole":
        read_in_blocks(monkeypatch, 1000, 8000)
    if "small" in request.param:
        monkeypatch.setattr(delimited, "SMALL_SIZE", 2**20)
    if "wide" in request.param:
        monkeypatch.setattr(delimited, "_MAX_QUERY_COLUMNS", 1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_the_clean_result(tmp_path, clean, blocks, variant):
    path = write(tmp_path, VARIANTS[variant])
    assert_same_data(load("table", {"path": path, "target": "species"}, SPLIT), clean)


@pytest.mark.parametrize("variant", ["decimal commas", "thousands points", "title", "blank lines", "gzip"])
def test_variant_predicts_as_the_clean_file(tmp_path, clean, blocks, variant):
    for name, array in inputs_of(clean.preprocessing, write(tmp_path, VARIANTS[variant])).items():
        np.testing.assert_array_equal(array, clean.train.arrays[name])


def test_clean_blocks_are_read_by_duckdb(tmp_path, monkeypatch):
    read_in_blocks(monkeypatch, 100)
    parse_block, parsed = delimited._parse_block, []
    monkeypatch.setattr(delimited, "_parse_block", lambda *given: parsed.append(1) or parse_block(*given))
    text = "x,note,y\n" + '1.5,"a,\n""b""",1\n\n007,,2\n' * 50
    dataset = load_text(tmp_path, text)
    assert len(parsed) == 1
    assert [column.categories for column in dataset.preprocessing.columns] == [
        ("007", "1.5"),
        ("", 'a,\n"b"'),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Adelie,Dream,many,1,1,1,male,2007", r"table.csv, line 349, column 'bill_length_mm': 'many'"),
        ("Adelie,Dream,inf,1,1,1,male,2007", r"line 349, column 'bill_length_mm': 'inf' is not a finite"),
        ("Adelie,Dream,1_0,1,1,1,male,2007", r"line 349, column 'bill_length_mm': '1_0'"),
        ("Adelie,Dream,1,1,1,1,male,2007,9", r"line 349: the row has 9 cells, but there are 8"),
        ("Adelie,Dream,1", r"line 349: the row has 3 cells"),
        ('Adelie,Dream,1,1,1,1,male,"2007', r"line 349: a quote is not closed"),
    ],
)
def test_fault_names_its_line(tmp_path, blocks, row, message):
    text = (
        PENGUINS + '\nAdelie,"Dream\nisland",1,1,1,1,male,2007\n' + row + "\n" + BODY[: BODY.index("\n") + 1]
    )
    with pytest.raises(DataError, match=message):
        load_text(tmp_path, text, target="species")


def test_late_fraction_is_kept(tmp_path, blocks):
    dataset = load_text(tmp_path, "x,y\n" + "1,0\n2,1\n" * 2000 + "1.5,1\n")
    assert dataset.train.take("numbers")[-1, 0] == 1.5


def test_parquet(tmp_path, clean, monkeypatch):
    monkeypatch.setattr(queries, "PARQUET_BLOCK_CELLS", 1000)
    monkeypatch.setattr(queries, "_LARGEST_ENUM", 1)
    path = tmp_path / "penguins [1].parquet"
    frame = pl.read_csv(EXAMPLES / "penguins.csv", null_values="NA")
    with path.open("wb") as file:
        frame.with_columns(pl.col("sex").fill_null("NA")).write_parquet(file)
    assert_same_data(load("table", {"path": path, "target": "species"}, SPLIT), clean)


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path, clean):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About", "this file"])
    sheet = workbook.create_sheet("Birds")
    sheet.append([])
    sheet.append([None, "Penguins"])
    for row in csv.reader(io.StringIO(PENGUINS)):
        sheet.append([None, *(float(cell) if cell[0].isdigit() else cell for cell in row)])
    path = tmp_path / "penguins.xlsx"
    workbook.save(path)
    assert_same_data(load("table", {"path": path, "target": "species"}, SPLIT), clean)
    with pytest.raises(DataError, match=r"no sheet 'Fish'. It has 'Sheet', 'Birds'"):
        load("table", {"path": path, "target": "species", "sheet": "Fish"})
    sheet["D9"] = "long"
    workbook.save(path)
    with pytest.raises(DataError, match="row 9, column 'bill_length_mm': 'long'"):
        load("table", {"path": path, "target": "species"})


def test_workbook_cells_keep_their_types(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["day", "paid", "code", "y"])
    text = "day,paid,code,y\n"
    for index in range(30):
        row = [datetime.date(2024, 1, 1 + index), index % 2 == 0, f"00{index % 3}", index % 3]
        workbook.active.append(row)
        text += ",".join(map(str, row)) + "\n"
    workbook.save(tmp_path / "table.xlsx")
    assert_same_data(
        load("table", {"path": tmp_path / "table.xlsx", "target": "y"}), load_text(tmp_path, text)
    )


def test_other_text_encoding_must_be_named(tmp_path):
    content = "größe,y\n1,a\n2,b\n".encode("cp1252")
    with pytest.raises(DataError, match=r"not utf-8 text.*`encoding`"):
        load_text(tmp_path, content)
    assert load_text(tmp_path, content, encoding="cp1252").preprocessing.columns[0].name == "größe"
    with pytest.raises(ConfigError, match="'quantile' is no text encoding"):
        load_text(tmp_path, content, encoding="quantile")


def test_no_header_row(tmp_path, clean):
    with pytest.raises(DataError, match=r"no header row.*`columns`"):
        load_text(tmp_path, BODY, target="species")
    notes = Notes()
    options = {"target": "species", "columns": HEADER.split(","), "split": SPLIT}
    assert_same_data(load_text(tmp_path, PENGUINS, **options), clean)
    named = load_text(tmp_path, "|a stray first line\n" + BODY, notes=notes, **options)
    assert_same_data(named, clean)
    assert any("skipped above" in note for note in notes)
    for text in (BODY, PENGUINS, re.sub(r"(?m)^\w+,", "", BODY)):
        numbers = inputs_of(named.preprocessing, write(tmp_path, text))["numbers"]
        np.testing.assert_array_equal(numbers, clean.train.arrays["numbers"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n", "has no rows"),
        (b"x,x,y\n1,2,3\n", "columns 1 and 2 are both 'x'"),
        (b"x,y\n\0\0\0", "line 2: a NUL character"),
        (gzip.compress(PENGUINS.encode())[:500], "damaged gzip"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
        (b"PK\x03\x04 and no more", "damaged zip or workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_file(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        load_text(tmp_path, content)


def test_absent_file_and_column_come_with_suggestions(tmp_path):
    with pytest.raises(
        ConfigError, match=r"(?s)no column 'specis'. Did you mean 'species'.*|.*'yeer'"
    ) as caught:
        load_text(tmp_path, PENGUINS, target="specis", ignore=["yeer"])
    assert len(caught.value.faults) == 2
    with pytest.raises(DataError, match=r"does not exist. Did you mean 'table.csv'"):
        load("table", {"path": tmp_path / "tabel.csv", "target": "y"})


def test_prediction_streams_and_reports_progress(clean, monkeypatch):
    read_in_blocks(monkeypatch, 1000, 8000)
    reports = []
    notes = Notes(lambda *report: reports.append(report))
    batches = list(read_batches(clean.preprocessing, EXAMPLES / "penguins.csv", ["year"], notes))
    assert len(batches) == 2
    assert [year for batch in batches for year in batch.passthrough["year"]] == re.findall(r"(\d+)\n", BODY)
    assert reports[-1] == ("Reading penguins.csv", len(PENGUINS), len(PENGUINS))
    assert "Missing values in 'body_mass_g', filled in from the training rows: 2." in list(notes)


def test_a_cell_merged_down_several_rows_holds_for_each(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ([], [None, "x", "y"], [None, 1, "a"], [None, 2], [None, 3, "b"]):
        workbook.active.append(row)
    workbook.active.merge_cells("C3:C4")
    workbook.save(tmp_path / "table.xlsx")
    assert list(load("table", {"path": tmp_path / "table.xlsx", "target": "y"}).train.targets()) == [0, 0, 1]


def test_timestamps_read_alike_from_every_source(tmp_path, monkeypatch):
    times = np.datetime64("2024-01-01", "us") + np.arange(600) * np.timedelta64(7_001, "s")
    frame = pl.DataFrame({"at": times, "y": np.arange(600) % 2})
    frame[5, "at"] = None
    text = frame.write_csv(datetime_format="%Y-%m-%d %H:%M:%S")
    expected = load_text(tmp_path, text)
    zoned = pl.col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    for stored in (frame, frame.with_columns(zoned)):
        stored.write_parquet(tmp_path / "table.parquet")
        assert_same_data(load("table", {"path": tmp_path / "table.parquet", "target": "y"}), expected)
        np.testing.assert_array_equal(
            inputs_of(expected.preprocessing, stored)["numbers"], expected.train.take("numbers")
        )
    read_in_blocks(monkeypatch, 1000, 8000)
    last = text.splitlines()[-1].split(",")[0]
    for variant in (text, text.replace(last, last + "+00:00"), text.replace(last, last + "Z")):
        assert_same_data(load_text(tmp_path, variant), expected)
    with pytest.raises(DataError, match="line 601, column 'at': '2024-02-30 00:00' is not a date"):
        load_text(tmp_path, text.replace(last, "2024-02-30 00:00"))
