"""Compressions, archives, encodings and layouts of text give the plain CSV file's result."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.data.helpers import assert_same_data, inputs_of, load, load_text, read_in_blocks, write
from trainer.data.readers import json_rows
from trainer.errors import DataError

FRAME = pd.DataFrame(
    {"a": np.arange(30) / 8 - 1, "c": ["grün", "red", "blue"] * 10, "y": ["lo", "hi"] * 15},
)
CSV, TSV, SPACED = (FRAME.to_csv(index=False, sep=separator) for separator in ",\t ")


def zipped(**members):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return result.getvalue()


def tarred(content):
    result, member = io.BytesIO(), tarfile.TarInfo("./data/d.csv")
    member.size = len(content)
    with tarfile.open(fileobj=result, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return result.getvalue()


def saved(save):
    result = io.BytesIO()
    save(result)
    return result.getvalue()


FILES = {
    "zip": lambda: zipped(d=CSV),
    "zip from a Mac": lambda: zipped(**{"d/d.csv": CSV, "__MACOSX/d/._d.csv": "x", "d/README.txt": "x"}),
    "zipped Parquet": lambda: zipped(d=saved(pl.DataFrame(FRAME.to_dict("list")).write_parquet)),
    "zipped workbook": lambda: zipped(d=saved(lambda file: FRAME.to_excel(file, index=False))),
    "zipped UTF-16": lambda: zipped(d=TSV.encode("utf-16")),
    "bzip2": lambda: bz2.compress(CSV.encode()),
    "xz": lambda: lzma.compress(CSV.encode()),
    "tar": lambda: tarred(CSV.encode()),
    "tar.gz": lambda: gzip.compress(tarred(CSV.encode())),
    "UTF-16": lambda: TSV.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda: codecs.BOM_UTF16_BE + CSV.encode("utf-16-be"),
    "UTF-16 with no mark": lambda: CSV.encode("utf-16-le"),
    "UTF-32": lambda: CSV.encode("utf-32"),
    "single spaces": lambda: SPACED,
    "aligned": lambda: FRAME.to_string(index=False).replace("\n", "  \n"),
    "spaces and tabs": lambda: "".join(line.replace(" ", "\t", 1) for line in SPACED.splitlines(True)),
    "NumPy's savetxt": lambda: "# " + SPACED,
    "R's write.table": lambda: FRAME.to_csv(sep=" ", index_label=False, quoting=2),
    "JSON Lines": lambda: FRAME.to_json(orient="records", lines=True),
    "gzipped JSON Lines": lambda: gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "JSON": lambda: FRAME.to_json(orient="records", indent=1).encode("utf-8-sig"),
    "wrapped JSON": lambda: json.dumps({"count": 30, "items": FRAME.to_dict("records")}),
    "JSON of lists": lambda: json.dumps(FRAME.to_dict("list")),
    **{
        f"pandas' {orient}": lambda orient=orient: FRAME.to_json(orient=orient)
        for orient in ("columns", "index", "split")
    },
}


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param != "whole":
        read_in_blocks(monkeypatch, 200)
        monkeypatch.setattr(json_rows, "_BLOCK_ROWS", 2)


@pytest.mark.parametrize(
    ("form", "blocks"),
    [
        *((form, "whole") for form in FILES),
        *((form, "in blocks") for form in ("zip", "aligned", "JSON Lines")),
    ],
    indirect=["blocks"],
)
def test_a_file_trains_and_predicts_as_the_csv_file(tmp_path, blocks, form):
    clean, content = load_text(tmp_path, CSV), FILES[form]()
    assert_same_data(load_text(tmp_path, content), clean)
    for name, array in inputs_of(clean.preprocessing, write(tmp_path, content)).items():
        np.testing.assert_array_equal(array, clean.train.arrays[name])


def test_a_byte_order_mark_comes_before_the_models_encoding(tmp_path):
    dataset = load_text(tmp_path, CSV.encode("cp1252"), encoding="cp1252")
    categories = inputs_of(dataset.preprocessing, write(tmp_path, CSV.encode("utf-8-sig")))["categories"]
    np.testing.assert_array_equal(categories, dataset.train.arrays["categories"])


def test_blanks_inside_the_cells_of_one_column_separate_nothing(tmp_path):
    dataset = load_text(tmp_path, "home town,y\n" + "New York,a\nSan Jose,b\n" * 2)
    path = write(tmp_path, "home town\nSan Jose\nNew York\n")
    assert inputs_of(dataset.preprocessing, path)["categories"].tolist() == [[2], [1]]


def test_json_rows_may_nest_and_lack_keys(tmp_path, blocks):
    rows = [{"y": 0, "size": {"w": 1}}, {"y": 1, "size": {"w": None}}, {"y": 0, "late": 7, "size": {"w": 3}}]
    dataset = load_text(tmp_path, "\n".join(map(json.dumps, rows)))
    assert [column.name for column in dataset.preprocessing.columns] == ["size.w", "late"]
    np.testing.assert_array_equal(dataset.train.take("numbers"), [[1, np.nan], [np.nan, np.nan], [3, 7]])
    for one_row in ('{"late": 2, "size": {"w": 5}}', '[{"late": 2, "size.w": 5}]'):
        assert inputs_of(dataset.preprocessing, write(tmp_path, one_row))["numbers"].tolist() == [[5, 2]]


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("names", [("c", "y"), ("y", "c")])
@pytest.mark.parametrize("odd", [['"Hello" she said', '"'], ['"open', 'shut"'], ['"Quoted', "plain"]])
def test_a_quote_in_unquoted_text_is_a_character(tmp_path, blocks, separator, names, odd):
    texts = ["plain"] * 30 + odd
    rows = [{"c": "c", "y": "y"}, *({"c": text, "y": str(row % 2)} for row, text in enumerate(texts))]
    content = "".join(separator.join(row[name] for name in names) + "\n" for row in rows)
    dataset = load_text(tmp_path, content, features={"min_count": 1})
    categories = dataset.preprocessing.columns[0].categories
    assert [categories[index - 1] for index in dataset.train.take("categories")[:, 0]] == texts


@pytest.mark.parametrize("names", [["c", "y"], ["y", "c"]])
def test_quoted_cells_of_a_tsv_file_are_still_unquoted(tmp_path, blocks, names):
    frame = pd.DataFrame({"c": ['say "hi"', "two\nlines", "a\tb", "plain", "1\n\n3"] * 8, "y": [0, 1] * 20})[
        names
    ]
    expected = load_text(tmp_path, frame.to_csv(index=False))
    assert_same_data(load_text(tmp_path, frame.to_csv(index=False, sep="\t")), expected)


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (a)")
    return connection.serialize()


ARFF = (
    "% By hand\n\n@RELATION r\n@attribute a real\n@attribute y {p,q}\n@data\n1,p\n2,q\n3,p\n4,q\n5,p\n6,q\n"
)
OTHERS = {
    "an ARFF file": lambda: ARFF,
    "a LibSVM file": lambda: "+1 3:0.5\n-1 1:0.25 2:1e-3\n",
    "a NumPy array": lambda: saved(lambda file: np.save(file, np.ones((3, 2)))),
    "NumPy arrays": lambda: saved(lambda file: np.savez(file, x=np.ones((3, 2)), y=np.ones(3))),
    "an Arrow or Feather file": lambda: saved(pl.DataFrame({"y": [1]}).write_ipc),
    "a Python pickle": lambda: pickle.dumps(FRAME),
    "a Stata file": lambda: saved(FRAME[["a"]].to_stata),
    "a database": database,
    "an XML or HTML page": FRAME.to_html,
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_format_is_named_beside_those_that_are_read(command, workspace, name):
    write(workspace, OTHERS[name](), "d")
    said = " ".join(command("init", "d", "--target", "y", status=2).stderr.split())
    assert (
        f"{name}. A table is CSV or other delimited text, JSON, JSON Lines, Parquet, or a workbook." in said
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(train=CSV, test=CSV), "holds several files: 'train', 'test'. Unpack it"),
        (zipped(README="x"), "holds no table"),
        (zipped(d=CSV)[:-30], "damaged zip"),
        (bz2.compress(CSV.encode())[:-30] + bytes(30), "damaged bzip2"),
        (lzma.compress(CSV.encode())[:-30], "damaged xz"),
        ('{"y": 1}\n\n{"y": 2\n', "line 3: faulty JSON"),
        ('[\n{"y": 1},\n{"y" 2}]', "line 3: faulty JSON"),
        ("[[1, 2], [3, 4]]", r"has the row \[1, 2\]. Write each row as an object"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("[]", "is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_unusable_file(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        load_text(tmp_path, content)


def test_json_under_a_comment_is_refused_as_json(tmp_path):
    path = write(tmp_path, '// Exported\n{"x": 1, "y": 0}\n', "d.jsonl")
    with pytest.raises(DataError, match="line 1: faulty JSON"):
        load("table", {"path": path, "target": "y"})
