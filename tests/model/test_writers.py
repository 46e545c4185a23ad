import csv
import json

import duckdb
import numpy as np
import pytest

from trainer.errors import DataError, InputError
from trainer.model import Predictions
from trainer.model.writers import write_predictions

TEXTS = ["=1+1", "@home", "-x", "+1+1", "-5", "+1.5e3", 'a "b",\nc', "007", "größe", "a\rb"]
VALUES = np.linspace(-1, 1, len(TEXTS), dtype=np.float32) / 3
NAME = '=odd "name"'


def batches():
    for part in (slice(0, 0), slice(0, 3), slice(3, None)):
        batch = Predictions({NAME: np.array(TEXTS, object)[part], "value": VALUES[part]})
        batch.output = VALUES[part, None]
        yield batch


def test_csv_defuses_formulas_and_keeps_numbers_exact(tmp_path):
    write_predictions(batches(), tmp_path / "out.CSV")
    with open(tmp_path / "out.CSV", newline="", encoding="utf-8") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["'" + NAME, "value"]
    assert [row[0] for row in rows] == ["'" + text for text in TEXTS[:4]] + TEXTS[4:]
    assert [np.float32(row[1]) for row in rows] == list(VALUES)


def test_the_other_formats_are_exact(tmp_path):
    for suffix in ("jsonl", "parquet", "npy"):
        write_predictions(batches(), tmp_path / f"out.{suffix}")
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text("utf-8").splitlines()]
    expected = list(zip(TEXTS, VALUES, strict=True))
    assert [(record[NAME], np.float32(record["value"])) for record in records] == expected
    table = duckdb.read_parquet(str(tmp_path / "out.parquet"))
    assert (table.columns, table.fetchall()) == ([NAME, "value"], expected)
    assert np.load(tmp_path / "out.npy").tolist() == VALUES[:, None].tolist()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "npy"])
def test_a_late_fault_leaves_the_earlier_file(tmp_path, suffix):
    def failing():
        yield from batches()
        raise DataError("a stray word")

    (path := tmp_path / f"out.{suffix}").write_text("earlier")
    with pytest.raises(DataError):
        write_predictions(failing(), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.parquet"):
        write_predictions(batches(), tmp_path / "out.xlsx")


def test_large_numbers_are_written_out(tmp_path):
    values = np.array([1528483.5, -2.5e9, 999999.9, 0.1, 3e20, 1e-9], np.float32)
    write_predictions([Predictions(y=values)], tmp_path / "p.csv")
    expected = ["y", "1528483.5", "-2500000000.0", "999999.9", "0.1", "3e+20", "1e-09"]
    assert (tmp_path / "p.csv").read_text().split() == expected


def test_kept_columns_are_not_dropped_from_a_npy_file_in_silence(command, classifier_path, workspace):
    arguments = ["predict", classifier_path, classifier_path.parents[1] / "table.csv", "--keep", "shop"]
    assert ".csv" in command(*arguments, "-o", "p.npy", status=2).stderr
    assert not (workspace / "p.npy").exists()
    command(*arguments, "-o", "p.csv")
    assert (workspace / "p.csv").read_text().startswith("shop,")
