"""Whole numbers for each example, which an embedding layer looks up."""

import dataclasses
import math
from typing import Any

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.array_checks import check_finite, refuse, require_numbers
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array, Preprocessing
from trainer.data.readers.array_files import open_array, stretches
from trainer.features.array import ArrayFeature
from trainer.features.padding import NEGATIVE_PADDING_FIX, padded_rows, real_steps
from trainer.graph import Tensor

MAX_VOCABULARY = 2**31 - 1


class TokenFeature(ArrayFeature):
    @classmethod
    def fit(
        cls, unfitted: Preprocessing, inputs: Array, name: str, options: specs.ArraysConfig, needs: Needs
    ) -> Preprocessing:
        size = needs.vocabulary_size or _vocabulary_size(inputs, name, options)
        token = unfitted.padding_token
        if token is not None and token >= size:
            if needs.vocabulary_size:
                raise options.error(
                    f"The embedding's tokens are below {size:,}. Raise its vocabulary_size.", "padding_token"
                )
            size = token + 1
        return dataclasses.replace(
            unfitted, array_shape=inputs.shape[1:], array_dtype="int32", vocabulary_size=size
        )

    def mask(self, stored: Tensor) -> Tensor | None:
        if (token := self.preprocessing.padding_token) is None:
            return None
        places, is_padding = graph.arange(stored.size(1)).cast("float"), graph.equal(stored, token)
        first = graph.where(is_padding, stored.size(1), places).min(1, keepdims=True)
        last = graph.where(is_padding, -1, places).max(1, keepdims=True)
        return (first <= places) & (places <= last)

    def real_steps(self, stored: Array) -> Array | None:
        token = self.preprocessing.padding_token
        return None if token is None else real_steps(stored, token)

    def open(self, source: Any) -> tuple[Array, str]:
        return super().open(padded_rows(source, self.preprocessing.padding_token))

    def as_batch(self, array: Array, name: str) -> Array:
        if self.preprocessing.padding_token is not None and array.ndim in (1, 2) and array.shape[-1]:
            return np.atleast_2d(array)
        return super().as_batch(array, name)

    def store(self, array: Array, name: str, notes: Notes, start: int = 0) -> Array:
        """Padded further, to the training length doubled as often as it takes, so that few programs serve."""
        stored, token = super().store(array, name, notes, start), self.preprocessing.padding_token
        # An output for each step keeps the length that the caller gave.
        if token is None or self.preprocessing.target.per_step or stored.shape[1:] == self.shape:
            return stored
        steps = self.shape[0] << max(math.ceil(math.log2(stored.shape[1] / self.shape[0])), 0)
        return np.pad(stored, ((0, 0), (0, steps - stored.shape[1])), constant_values=token)

    def fitted_to(self, stored: Array) -> Preprocessing:
        if stored.shape[1:] == self.shape:
            return self.preprocessing
        target = self.preprocessing.target
        if target.per_step:
            target = dataclasses.replace(target, shape=(stored.shape[1], *target.shape[1:]))
        return dataclasses.replace(self.preprocessing, array_shape=stored.shape[1:], target=target)

    def check_values(self, rows: Array, name: str, first: int, notes: Notes) -> None:
        check_finite(name, rows, first)
        size = self.preprocessing.vocabulary_size
        problem = f"is no token. Tokens are whole numbers below {size:,}."
        token = self.preprocessing.padding_token
        fix = (
            f"If it is padding, write {token} in its place, which is the padding_token."
            if token is not None
            else f"If it is padding, {NEGATIVE_PADDING_FIX}."
        )
        refuse(name, rows, first, rows < 0, f"{problem} {fix}")
        refuse(name, rows, first, (rows >= size) | (rows % 1 != 0), problem)

    @property
    def meaning(self) -> str:
        token = self.preprocessing.padding_token
        return "tokens" if token is None else f"tokens, padded at either end with {token}"

    @property
    def plausible_range(self) -> tuple[float, ...]:
        return 0, self.preprocessing.vocabulary_size


def _vocabulary_size(inputs: Array, name: str, options: specs.ArraysConfig) -> int:
    held_out = filter(None, (options.validation_inputs, options.test_inputs))
    sources = [(inputs, name), *(open_array(source, "inputs") for source in held_out)]
    largest = 0.0
    for array, array_name in sources:
        require_numbers(array, array_name)
        for rows in stretches(array):
            largest = max(largest, float(check_finite(array_name, array[rows], rows.start).max(initial=0)))
    return min(int(largest) + 1, MAX_VOCABULARY)
