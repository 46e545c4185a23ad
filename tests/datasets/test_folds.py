import numpy as np
import pytest

from tests.samples import table_columns, table_config, write_table
from trainer import ConfigError, Observer
from trainer.config.loader import read_config
from trainer.training.plan import make_plan


def folded(folder, columns, **split):
    config = table_config(folder, split={"folds": 4, "test": 0.1, **split})
    write_table(folder / "table.csv", columns)
    return make_plan(read_config(config), Observer()).dataset


def test_folds_are_stratified_and_hold_out_every_row_once(workspace):
    columns = table_columns(203) | {"kind": np.array(["a"] * 150 + ["b"] * 44 + ["c"] * 9)}
    dataset = folded(workspace, columns)
    held_out = np.concatenate([fold.validation for fold in dataset.folds])
    assert sorted([*held_out, *dataset.test.rows]) == list(range(203))
    counts = np.array(
        [np.unique(columns["kind"][f.validation], return_counts=True)[1] for f in dataset.folds]
    )
    assert np.ptp(counts, axis=0).max() <= 1
    assert not any(np.intersect1d(*fold).size for fold in dataset.folds)
    # One size, so one program, and no row is lost to that.
    assert {len(fold.train) for fold in dataset.folds} == {137}
    assert set(np.concatenate([fold.train for fold in dataset.folds])) == set(held_out)


def test_copies_stay_in_one_fold(workspace):
    columns = {name: np.tile(values, 3) for name, values in table_columns(60).items()}
    for fold in folded(workspace, columns).folds:
        assert not np.intersect1d(fold.train % 60, fold.validation % 60).size


def test_groups_stay_in_one_fold_and_folds_are_even(workspace):
    groups = np.repeat(np.arange(30), np.arange(30) % 7 + 1)
    dataset = folded(workspace, table_columns(len(groups)) | {"patient": groups}, group="patient")
    assert not any(np.intersect1d(groups[fold.train], groups[fold.validation]).size for fold in dataset.folds)
    assert np.ptp([len(fold.validation) for fold in dataset.folds]) <= 3


def test_a_fold_in_time_trains_only_on_its_past(workspace):
    days = np.random.default_rng(0).permutation(200) // 2
    written = ["" if index < 3 else day for index, day in enumerate(days)]
    dataset = folded(workspace, table_columns(200) | {"day": written}, time="day")
    for fold in dataset.folds:
        assert fold.train[:3].tolist() == [0, 1, 2]
        assert days[fold.train[3:]].max() < days[fold.validation].min()
        assert days[fold.validation].max() < days[dataset.test.rows].min()
        assert 21 <= len(fold.validation) <= 24
    assert sum(map(len, dataset.folds[-1])) == len(dataset.train)


@pytest.mark.parametrize(
    ("extra", "split", "message", "fixes"),
    [
        (
            {"kind": ["a", "b"] * 58 + ["a", "c", "c", "c"]},
            {},
            "4 folds need as many rows of each class, but 'c' has 3 .* Set folds to 3, .* `stratify: false`",
            [{"folds": 3}, {"stratify": False}],
        ),
        ({"g": np.arange(120) % 4}, {"group": "g"}, "values of 'g', .* Set folds to 3 or", [{"folds": 3}]),
        ({"t": np.arange(120) % 5}, {"time": "t"}, "5 different values of 't' .* to 3 or", [{"folds": 3}]),
        ({}, {"folds": 1}, "folds is at least 2", [{"folds": 2}]),
    ],
)
def test_too_many_folds_are_refused_with_a_fix_that_works(workspace, extra, split, message, fixes):
    with pytest.raises(ConfigError, match=message):
        folded(workspace, table_columns() | extra, **split)
    for fix in fixes:
        folds = folded(workspace, table_columns() | extra, **split | fix).folds
        assert len(folds) == fix.get("folds", 4)
        assert all(len(fold.validation) for fold in folds)
