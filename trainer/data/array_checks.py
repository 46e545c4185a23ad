"""What arrays of inputs and arrays of targets are both asked."""

import numpy as np

from trainer.data.preprocessing import LARGEST, Array, Shape
from trainer.errors import DataError

# The most values from which a scale or a range is fitted.
_SAMPLED_VALUES = 1 << 22


def is_image(array: Array) -> bool:
    return array.dtype == np.uint8 and array.ndim >= 3


def example_shape(array: Array) -> Shape:
    return (
        (*array.shape[1:], 1) if array.ndim == 1 or (array.ndim == 3 and is_image(array)) else array.shape[1:]
    )


def require_numbers(array: Array, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, but holds {array.dtype.name}. Tables take text.")


def refuse(name: str, rows: Array, first: int, faulty: Array, problem: str) -> None:
    if faulty.any():
        place = np.unravel_index(int(faulty.argmax()), faulty.shape)
        raise DataError(f"{name}, index {first + place[0]}: {rows[place]} {problem}")


def check_finite(name: str, rows: Array, first: int) -> Array:
    if (
        rows.dtype.kind == "f"
        and rows.size
        and not -LARGEST < float(rows.min()) <= float(rows.max()) < LARGEST
    ):
        faulty = ~(np.abs(rows, dtype=np.float64) < LARGEST)
        refuse(name, rows, first, faulty, f"is not a finite number below {LARGEST:g}.")
    return rows


def sampled_rows(array: Array, train: Array) -> Array:
    return train[:: len(train) * array[0].size // _SAMPLED_VALUES + 1]
