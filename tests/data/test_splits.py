import numpy as np
import pytest

from tests.data.helpers import load_text, rows_text
from trainer.data import Notes
from trainer.data.splits import TEST, TRAIN, VALIDATION, Fractions, split_randomly
from trainer.features import features_of


def test_sorted_classes_keep_their_shares_and_a_lone_row_trains():
    classes = np.repeat([0, 1, 2], [700, 299, 1])
    parts = split_randomly(1000, Fractions(0.1, 0.2), 0, classes)
    assert list(np.bincount(classes[parts == TEST])) == [140, 60]
    assert list(np.bincount(classes[parts == VALIDATION])) == [70, 30]
    assert (parts == split_randomly(1000, Fractions(0.1, 0.2), 0, classes)).all()
    assert (parts != split_randomly(1000, Fractions(0.1, 0.2), 1, classes)).any()


@pytest.mark.parametrize("seed", range(20))
def test_every_class_has_a_training_row(seed):
    random = np.random.default_rng(seed)
    classes = random.integers(0, 12, random.integers(1, 40))
    parts = split_randomly(len(classes), Fractions(0.45, 0.45), seed, classes)
    assert set(classes[parts == TRAIN]) == set(classes)


def test_an_empty_split_is_empty_and_said_to_be(tmp_path):
    notes = Notes()
    dataset = load_text(tmp_path, "x,y\n1,a\n2,b\n", split={"validation": 0, "test": 0.1}, notes=notes)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (2, 0, 0)
    assert list(notes) == ["There is too little data to hold out any test rows."]


def test_groups_stay_together_and_are_no_input(tmp_path):
    text = rows_text("x,patient,y", [(row % 10, f"p{row % 10}", row % 3) for row in range(100)])
    dataset = load_text(tmp_path, text, split={"validation": 0.2, "test": 0.3, "group": "patient"})
    patients = [set(part.take("numbers")[:, 0]) for part in (dataset.train, dataset.validation, dataset.test)]
    assert [len(group) for group in patients] == [5, 2, 3]
    assert features_of(dataset.preprocessing).shape == (1,)


def test_the_latest_rows_are_held_out(tmp_path):
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(1, 21), 3))
    text = rows_text("x,day,y", [(day, f"{day}/03/2024", day % 2) for day in days])
    dataset = load_text(tmp_path, text, split={"validation": 0.1, "test": 0.1, "time": "day"})
    assert set(days[dataset.validation.rows]) == {17, 18}
    assert set(days[dataset.test.rows]) == {19, 20}


def test_a_row_without_its_group_stands_alone_and_one_without_its_time_trains(tmp_path):
    text = rows_text("x,key,y", [(row, row // 10 if row < 50 else "", row % 2) for row in range(100)])
    dataset = load_text(tmp_path, text, split={"validation": 0, "test": 0.3, "group": "key"})
    assert len(np.unique(dataset.train.groups)) == 55
    dataset = load_text(tmp_path, text, split={"validation": 0, "test": 0.2, "time": "key"})
    assert list(dataset.test.rows) == list(range(30, 50))
