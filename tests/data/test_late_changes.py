"""What shows late in a file is read alike below and above the size at which DuckDB takes over."""

import numpy as np
import pytest

from tests.data.helpers import load_text, read_in_blocks, rows_text
from trainer.data import Notes
from trainer.data.readers import delimited
from trainer.errors import DataError


@pytest.fixture(autouse=True, params=["one block", "many blocks", "a head and the rest"])
def block_sizes(request, monkeypatch):
    if request.param == "many blocks":
        read_in_blocks(monkeypatch, 256, 1024)
    elif request.param == "a head and the rest":
        monkeypatch.setattr(delimited, "HEAD_SIZE", 256)


@pytest.mark.parametrize(
    ("last_row", "options"), [("", {"decimal": "comma"}), ("1.234.567;1;1\n", {}), ("1.234;1,5;1\n", {})]
)
def test_thousands_points_are_settled_by_the_config_or_a_late_row(tmp_path, last_row, options):
    dataset = load_text(tmp_path, "x;z;y\n" + "1.234;1;1\n2.500;2;0\n" * 200 + last_row, **options)
    assert dataset.train.arrays["numbers"][:400, 0].tolist() == [1234, 2500] * 200


def test_a_repeated_header_is_no_row(tmp_path):
    notes = Notes()
    dataset = load_text(tmp_path, ("X,z,y\n" + "1,a,u\n2,b,v\n" * 100) * 2, notes=notes)
    assert dataset.preprocessing.target.classes == ("u", "v")
    assert dataset.train.arrays["numbers"][:, 0].tolist() == [1, 2] * 200
    assert any("repeat its header, left out: 1." in note for note in notes)


def test_a_nul_character_is_refused_with_its_line(tmp_path):
    with pytest.raises(DataError, match="line 402: a NUL"):
        load_text(tmp_path, "x,y\n" + "a,u\nb,v\n" * 200 + "\0\0,u\n")


def test_one_padded_number_among_fractions_is_a_number(tmp_path):
    dataset = load_text(tmp_path, "x,y\n" + "1.5,u\n2.25,v\n" * 200 + "05,u\n")
    assert dataset.train.arrays["numbers"][-2:, 0].tolist() == [2.25, 5]


def test_classes_with_more_digits_than_a_float_stay_apart(tmp_path):
    labels = [str(10**17 + index) for index in range(30)]
    dataset = load_text(tmp_path, rows_text("x,y", enumerate(labels * 10)))
    assert dataset.preprocessing.target.classes == tuple(labels)
    np.testing.assert_array_equal(dataset.train.targets(), list(range(30)) * 10)


def test_numbers_stay_numbers_where_most_cells_are_one_word(tmp_path):
    rows = [(index / 4 if index < 100 else "not measured", index % 2) for index in range(300)]
    with pytest.raises(DataError, match="line 102, column 'x': 'not measured'"):
        load_text(tmp_path, rows_text("x,y", rows))
    dataset = load_text(tmp_path, rows_text("x,y", rows), missing=["not measured"])
    np.testing.assert_array_equal(dataset.train.arrays["numbers"][99:101, 0], [24.75, np.nan])
