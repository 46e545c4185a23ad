"""Each refusal of a table's reader gives advice, and following it works."""

import datetime
import re
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
import yaml

from tests.data.helpers import inputs_of, load, load_text, rows_text, write
from trainer.errors import InputError

DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in range(30)]
SERIES = {"kind": "series", "time": "x", "window": 2}


def table_of(cells, name="x"):
    return rows_text(f"{name};y", [(f"{cell};{row % 2}",) for row, cell in enumerate(cells)])


def refusal(folder, text, **options):
    with pytest.raises(InputError) as caught:
        load_text(folder, text, **options)
    return str(caught.value)


@pytest.mark.parametrize("name", ["x", "weight [kg]", "a, b: c", "#1", "no"])
@pytest.mark.parametrize(
    "cells",
    [
        [1, 2, "many"],
        [*DAYS, "soon"],
        [*(f"{number} kg" for number in range(30)), "3 g"],
        [*(f"{hour}:30" for hour in range(24)), "late"],
    ],
    ids=["number", "date", "unit", "time"],
)
def test_the_type_that_a_refusal_spells_out_can_be_pasted(tmp_path, name, cells):
    text = table_of(cells, name)
    option = re.search(r"`(types: .*)`", refusal(tmp_path, text))[1]
    (types,) = yaml.load(option, yaml.BaseLoader).values()
    dataset = load_text(tmp_path, text, types=types, features={"min_count": 1})
    assert set(dataset.preprocessing.columns[0].categories) == set(map(str, cells))


@pytest.mark.parametrize(
    ("text", "options", "advice", "followed", "first"),
    [
        (table_of(["many", 1, 2]), {}, "listed under `missing`", {"missing": ["many"]}, np.nan),
        (table_of(["inf", 1, 2]), {}, "listed under `missing`", {"missing": ["inf"]}, np.nan),
        (table_of(["0000-00-00", *DAYS]), {}, "listed under `missing`", {"missing": ["0000-00-00"]}, np.nan),
        (
            table_of(["null bhp", *(f"{n} bhp" for n in range(30))]),
            {},
            "under `missing`",
            {"missing": ["null bhp"]},
            np.nan,
        ),
        (table_of(["1,234", 5]), {}, "`decimal` set to comma or point", {"decimal": "comma"}, 1.234),
        (table_of(["1,234 kg", "5 kg"]), {}, "`decimal` set to comma or point", {"decimal": "point"}, 1234),
        (
            table_of(["01/02/70", "02/02/70"]),
            {},
            "`date_order` to day_first or",
            {"date_order": "day_first"},
            31,
        ),
        ("1,0\n2,1\n3,0\n", {}, "under `columns`", {"columns": ["x", "y"]}, 1),
        ("é;y\n7;0\n8;1\n".encode("cp1252"), {}, "such as cp1252", {"encoding": "cp1252"}, 7),
        ("日本;y\n7;0\n8;1\n".encode("utf-16-le"), {}, "`encoding", {"encoding": "utf-16-le"}, 7),
        (table_of([1, 2, 3, 4]), SERIES | {"window": 9}, "a lower `window`", {"window": 2}, 0),
        (
            "x;s;y\n" + "".join(f"{t};{s};{t}\n" for s in "ab" for t in range(4)),
            SERIES,
            "as `group`",
            {"group": "s"},
            0,
        ),
    ],
)
def test_the_option_that_a_refusal_names_settles_it(tmp_path, text, options, advice, followed, first):
    assert advice in refusal(tmp_path, text, **options)
    numbers = load_text(tmp_path, text, **options | followed).train.arrays["numbers"]
    np.testing.assert_array_equal(numbers[0, 0], np.float32(first))


@pytest.mark.parametrize(
    ("cells", "options", "advice", "corrected"),
    [
        ([*DAYS[:4], "soon"], SERIES, "Correct it, or remove its row", DAYS[:4]),
        ([*DAYS[:4], "soon"], SERIES | {"types": {"x": "category"}}, "or remove its row", DAYS[:4]),
        (list("abcd"), SERIES, "is not a date such as 2024-12-31. Correct it", DAYS[:4]),
        ([1, 2, 3, "x"], SERIES, "Correct it, or remove its row", [1, 2, 3, 4]),
        ([1, 2, 3, 3], SERIES, "Remove one of the rows", [1, 2, 3]),
        ([1, 2, 3, ""], SERIES, "Fill it in, or remove its row", [1, 2, 3]),
        ([f"Jan-{day:02}" for day in range(1, 9)], SERIES, "Write the year in full", DAYS[:8]),
        (
            ["2024-01-01 09:00 UTC", "2024-01-02 09:00 IST"],
            {},
            "such as +05:30",
            ["2024-01-01 09:00 UTC", "2024-01-02 09:00 +05:30"],
        ),
        (
            ["13/02/2024", "14/02/2024", "02/15/2024"],
            {},
            "Write it as 2024-12-31",
            ["13/02/2024", "14/02/2024", "2024-02-15"],
        ),
        (['"good" one', "b"], {}, '"a ""good"" one"', ['"""good"" one"', "b"]),
        (["a;b", "c", "d", "e"], {}, "goes in quotes", ['"a;b"', "c", "d", "e"]),
    ],
)
def test_the_correction_that_a_refusal_names_settles_it(tmp_path, cells, options, advice, corrected):
    said = refusal(tmp_path, table_of(cells), **options)
    assert advice in said
    # A row needs its time, so neither of these would help.
    assert not options or not re.search("category|`missing`", said)
    assert len(load_text(tmp_path, table_of(corrected), **options).train.arrays["targets"]) == len(corrected)


@pytest.mark.parametrize("odd", ["few", "", "-1"])
def test_a_weight_is_never_advised_to_be_missing(tmp_path, odd):
    said = refusal(tmp_path, f"x,w,y\n1,1,0\n2,{odd},1\n3,2,1\n", weights="w")
    assert "line 3, column 'w'" in said and not re.search("category|`missing`", said)


def test_a_month_with_a_short_year_is_read_once_declared(tmp_path):
    text = table_of([f"Dec-{year}" for year in range(15, 24)])
    assert "`types: {x: date}`" in refusal(tmp_path, text, **SERIES)
    assert load_text(tmp_path, text, **SERIES, types={"x": "date"}).preprocessing.series.step == 12


def test_infinity_in_a_typed_column_can_be_listed_as_missing(tmp_path):
    pl.DataFrame({"x": [np.inf, 1, 2], "y": [0, 1, 0]}).write_parquet(tmp_path / "t")
    assert "`missing`" in refusal(tmp_path, (tmp_path / "t").read_bytes())
    dataset = load("table", {"path": tmp_path / "t", "target": "y", "missing": ["inf"]})
    np.testing.assert_array_equal(dataset.train.take("numbers")[:, 0], [np.nan, 1, 2])
    assert np.isnan(inputs_of(dataset.preprocessing, {"x": np.inf})["numbers"]).all()


def test_a_workbook_with_no_header_is_read_once_its_columns_are_named(tmp_path):
    book = openpyxl.Workbook()
    for row in range(6):
        book.active.append([row + 0.5, row % 2])
    book.save(tmp_path / "t.xlsx")
    content = (tmp_path / "t.xlsx").read_bytes()
    assert "under `columns`" in refusal(tmp_path, content)
    assert len(load_text(tmp_path, content, columns=["x", "y"]).train) == 6


def test_an_archive_of_several_tables_is_read_once_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name in ("train.csv", "test.csv"):
            archive.writestr(name, table_of([1, 2]))
    assert "Unpack it, and name the one" in refusal(tmp_path, (tmp_path / "t.zip").read_bytes())
    with zipfile.ZipFile(tmp_path / "t.zip") as archive:
        assert len(load("table", {"path": archive.extract("train.csv", tmp_path), "target": "y"}).train) == 2


def test_the_config_that_init_suggests_for_arrays_validates(command, workspace):
    np.save("x.npy", np.arange(40.0).reshape(20, 2))
    np.save("y.npy", np.arange(20) % 2)
    said = " ".join(command("init", "x.npy", status=2).stderr.split())
    write(workspace, re.search("`(data: .*?)`", said)[1] + "\nlayers: [linear]\n", "c.yaml")
    command("validate", "c.yaml")


@pytest.mark.parametrize(
    ("cells", "later", "advice", "corrected", "value"),
    [
        ([1, 2], "x;z\n1,234;a\n", "Write it with no comma", "x;z\n1234;a\n", 1234),
        (["1970-01-01", "1970-01-02"], "x\n01/02/1970\n", "write dates as 2024-12-31", "x\n1970-02-01\n", 31),
        ([1, 2], "5\n6\n", "has no header row", "x\n5\n6\n", 5),
        (["1 kg", "2 kg"], "x\n500 g\n", "Convert it", "x\n0.5 kg\n", 0.5),
    ],
)
def test_advice_on_a_later_file_needs_no_new_training(tmp_path, cells, later, advice, corrected, value):
    preprocessing = load_text(tmp_path, table_of(cells)).preprocessing
    with pytest.raises(InputError, match=advice):
        inputs_of(preprocessing, write(tmp_path, later))
    assert inputs_of(preprocessing, write(tmp_path, corrected))["numbers"][0, 0] == value
