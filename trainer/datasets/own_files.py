"""Validation and test parts that have files of their own, and so take nothing from the training file."""

import dataclasses

from trainer.config import Spec, specs
from trainer.data import splits
from trainer.datasets.examples import Dataset, Examples


def has_own_file(options: Spec, part: str) -> bool:
    return any(getattr(options, f"{part}_{key}", None) is not None for key in ("path", "inputs"))


def fractions_of(options: Spec, split: specs.SplitConfig) -> splits.Fractions:
    validation = 0.0 if has_own_file(options, "validation") else split.validation
    return splits.Fractions(validation, 0.0 if has_own_file(options, "test") else split.test)


def with_validation(dataset: Dataset, validation: Examples | None) -> Dataset:
    return dataset if validation is None else dataclasses.replace(dataset, validation=validation)
