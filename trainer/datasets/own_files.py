"""Validation and test parts that have files of their own, and so take nothing from the training file."""

import dataclasses
import itertools

from trainer.config import Spec, specs
from trainer.data import splits
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import label_key
from trainer.data.preprocessing import Array, TableFormat
from trainer.data.readers.array_files import split_key
from trainer.data.readers.cells import Table
from trainer.data.readers.header import Request
from trainer.data.readers.sources import read_table
from trainer.datasets.examples import Dataset, Examples


def has_own_file(options: Spec, part: str) -> bool:
    return any(getattr(options, f"{part}_{key}", None) is not None for key in ("path", "inputs"))


def fractions_of(options: Spec, split: specs.SplitConfig) -> splits.Fractions:
    validation = 0.0 if split.folds or has_own_file(options, "validation") else split.validation
    return splits.Fractions(
        validation, 0.0 if split.backtest or has_own_file(options, "test") else split.test
    )


def with_validation(dataset: Dataset, validation: Examples | None) -> Dataset:
    return dataset if validation is None else dataclasses.replace(dataset, validation=validation)


def warn_of_reused_files(options: Spec, notes: Notes) -> None:
    key = "inputs" if isinstance(options, specs.ArraysConfig) else "path"
    files = {}
    for name in (key, f"validation_{key}", f"test_{key}"):
        if value := getattr(options, name, None):
            path, array = split_key(value)
            files[name] = path.resolve(), array
    for first, second in itertools.combinations(files, 2):
        if files[first] == files[second]:
            notes.warn(
                f"{second} is the same as {first}, so its scores are too good. "
                f"Leave it out, and `split` holds out rows of their own."
            )


def warn_of_shared_groups(
    table: Table, group: str, train: Array, path: str, table_format: TableFormat, notes: Notes
) -> None:
    """A split by group has no say over another file, which need not even have the column."""
    known = list(table.columns)
    request = Request(known, only_known=True, as_text=[group], optional=known, format=table_format)
    cells = read_table(path, request, Notes()).columns.get(group)
    trained = set(table.columns[group].select(train).as_text()[1])
    if cells and (both := [text for text in cells.as_text()[1] if text in trained and label_key(text)]):
        notes.warn(
            f"{path} shares values of '{group}' with the training rows, so its scores may be too good: "
            f"{listed(both)}. Keep each group in one file."
        )
