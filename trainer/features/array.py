"""An array of numbers for each example, which the network takes unchanged."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from trainer.config import specs
from trainer.data.array_checks import check_finite, example_shape, is_image, require_numbers, sampled_rows
from trainer.data.needs import Needs
from trainer.data.notes import Notes, note_out_of_range
from trainer.data.preprocessing import LARGEST, Array, Preprocessing, RawInput, Shape
from trainer.data.readers.array_files import convert, open_array, stretches
from trainer.data.statistics import fit_bounds
from trainer.errors import DataError
from trainer.features.feature import Feature, Parameter
from trainer.graph import BATCH, Tensor
from trainer.ports import Port

# A longer row is a signal or a flattened image, whose values share one range.
_MOST_COLUMNS = 256
# This many values stay in the cache from one comparison to the next.
_COMPARED_VALUES = 1 << 16


class ArrayFeature(Feature):
    array = "input"
    noun: ClassVar[str] = "arrays"
    trained_on: ClassVar[str] = "numbers that pass unchanged"

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(self.array, preprocessing)
        self.dtype = preprocessing.array_dtype

    @classmethod
    def fit(
        cls, unfitted: Preprocessing, inputs: Array, name: str, options: specs.ArraysConfig, needs: Needs
    ) -> Preprocessing:
        """With all that `store` needs to know."""
        return dataclasses.replace(unfitted, array_shape=example_shape(inputs))

    def fit_stored(self, stored: Array, train: Array) -> Preprocessing:
        """With the bounds of the training rows, if they are floats."""
        if self.dtype != "float32":
            return self.preprocessing
        rows = sampled_rows(stored, train)
        width = stored.shape[1] if stored.ndim == 2 and stored.shape[1] <= _MOST_COLUMNS else 1
        parts = (stored[rows[part]].reshape(-1, width) for part in stretches(stored[: len(rows)]))
        extremes = np.concatenate([(part.min(axis=0), part.max(axis=0)) for part in parts])
        pairs = zip(extremes.min(axis=0).tolist(), extremes.max(axis=0).tolist(), strict=True)
        bounds = tuple(bound for pair in pairs for bound in fit_bounds(*pair, len(rows)))
        return dataclasses.replace(self.preprocessing, array_bounds=bounds)

    def fitted_to(self, stored: Array) -> Preprocessing:
        """The record for examples that `store` gave."""
        return self.preprocessing

    def real_steps(self, stored: Array) -> Array | None:
        """What `mask` gives in the graph."""
        return None

    def open(self, source: Any) -> tuple[Array, str]:
        """A trained model's inputs, from a file or memory, and what to call them in messages."""
        return open_array(source, "inputs")

    def as_batch(self, array: Array, name: str) -> Array:
        """The array in the model's shape. One example may come without its batch axis."""
        shape = self.preprocessing.array_shape
        spellings = [shape, shape[:-1]] if shape[-1:] == (1,) else [shape]
        if array.shape[1:] in spellings:
            return array.reshape(len(array), *shape)
        if array.shape in spellings:
            return array.reshape(1, *shape)
        raise DataError(
            f"The model takes examples of shape {shape}, but those of {name} have {array.shape[1:]}."
        )

    def store(self, array: Array, name: str, notes: Notes, start: int = 0) -> Array:
        """Inputs in the model's type and shape. `start` is the index of the first, for messages."""
        require_numbers(array, name)
        self.check_type(array, name)

        def check(rows: Array, first: int) -> Array:
            self.check_values(rows, name, start + first, notes)
            return rows

        return convert(self.as_batch(array, name), self.dtype, check, notes, in_place=True)

    def check_type(self, array: Array, name: str) -> None:
        if self.dtype == "float32" and is_image(array):
            raise DataError(
                f"The model was trained on {self.trained_on}, but {name} holds uint8 images. "
                "Convert them to floats, scaled as the training data was."
            )

    def check_values(self, rows: Array, name: str, first: int, notes: Notes) -> None:
        """Refuse what is not finite, and count what lies outside the model's bounds."""
        if not self.preprocessing.array_bounds:
            check_finite(name, rows, first)
            return
        lows, highs = self.preprocessing.expected_ranges
        if not len(outside := _outside(rows.reshape(-1), lows, highs)):
            return
        # What is not finite is outside too, so only these few values need another look.
        if not (np.abs(rows.flat[outside], dtype=np.float64) < LARGEST).all():
            check_finite(name, rows, first)
        counts = np.bincount(outside % len(lows), minlength=len(lows))
        for index in np.flatnonzero(counts).tolist():
            note_out_of_range(f"{self.name}[{index}]" if len(lows) > 1 else self.name, counts[index], notes)

    @classmethod
    def raw_input(cls, group: Sequence[Self]) -> RawInput:
        (feature,) = group
        return RawInput(cls.array, feature.shape, feature.dtype)

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        return [stored]

    @property
    def shape(self) -> Shape:
        return self.preprocessing.array_shape

    @property
    def meaning(self) -> str:
        return "numbers, scaled as the training data was"

    def port(self) -> Port:
        return Port(self.name, self.dtype, (BATCH, *self.shape), self.meaning)

    @property
    def plausible_range(self) -> tuple[float, ...]:
        """The least and the greatest of the values on which to check an export."""
        return 0, 1


def _outside(values: Array, lows: Array, highs: Array) -> Array:
    """The places of the values that are not within their column's bounds, in rows laid end to end."""
    if (repeats := min(len(values), _COMPARED_VALUES) // len(lows)) > 1:
        lows, highs = np.tile(lows, repeats), np.tile(highs, repeats)
    found = [np.zeros(0, np.intp)]
    for start in range(0, len(values), len(lows)):
        part = values[start : start + len(lows)]
        inside = (part >= lows[: len(part)]) & (part <= highs[: len(part)])
        if np.count_nonzero(inside) < len(part):
            found.append(start + (~inside).nonzero()[0])
    return np.concatenate(found) if len(found) > 1 else found[0]
