"""Whole numbers for each example, which an embedding layer looks up."""

import dataclasses

from trainer.config import specs
from trainer.data.array_checks import check_finite, refuse, require_numbers
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array, Preprocessing
from trainer.data.readers.array_files import open_array, stretches
from trainer.features.array import ArrayFeature

MAX_VOCABULARY = 2**31 - 1


class TokenFeature(ArrayFeature):
    @classmethod
    def fit(
        cls, unfitted: Preprocessing, inputs: Array, name: str, options: specs.ArraysConfig, needs: Needs
    ) -> Preprocessing:
        size = needs.vocabulary_size or _vocabulary_size(inputs, name, options.test_inputs)
        return dataclasses.replace(
            unfitted, array_shape=inputs.shape[1:], array_dtype="int32", vocabulary_size=size
        )

    def check_values(self, rows: Array, name: str, first: int, notes: Notes) -> None:
        check_finite(name, rows, first)
        size = self.preprocessing.vocabulary_size
        faulty = (rows < 0) | (rows >= size) | (rows % 1 != 0)
        refuse(name, rows, first, faulty, f"is no token. Tokens are whole numbers below {size:,}.")

    @property
    def meaning(self) -> str:
        return "tokens"

    @property
    def plausible_range(self) -> tuple[float, ...]:
        return 0, self.preprocessing.vocabulary_size


def _vocabulary_size(inputs: Array, name: str, test_source: str | None) -> int:
    sources = [(inputs, name)] + ([open_array(test_source, "inputs")] if test_source else [])
    largest = 0.0
    for array, array_name in sources:
        require_numbers(array, array_name)
        for rows in stretches(array):
            largest = max(largest, float(check_finite(array_name, array[rows], rows.start).max(initial=0)))
    return min(int(largest) + 1, MAX_VOCABULARY)
