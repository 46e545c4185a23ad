"""A column of numbers."""

import math
from types import NoneType
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data.parsing.columns import type_option
from trainer.data.preprocessing import LARGEST, Column, Preprocessing
from trainer.features.numeric import NumericFeature

# Beside a number, NumPy would make one of a boolean too, which the full reader refuses.
_PLAIN_TYPES = {int, float, NoneType, np.int32, np.int64, np.float32, np.float64}


class NumberFeature(NumericFeature, has_shortcut=True):
    column_type = "number"
    encodings = ("standard", "log", "quantile", "piecewise_linear", "robust", "periodic")
    meaning = "a number, or NaN if missing"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        self._low, self._high = column.numbers[0].bounds or (-LARGEST, LARGEST)

    @classmethod
    def encoding_fault(cls, name: str, encoding: str) -> str:
        return f"'{name}' is a number column. For {encoding}, set {type_option(name)}."

    @classmethod
    def chosen_encoding(cls, name: str, options: specs.FeaturesConfig) -> str:
        return str(options.columns.get(name) or options.numbers)

    def store_cell(self, cell: Any) -> float | None:
        if type(cell) is float or type(cell) is int:
            if self._low <= cell <= self._high:
                return cell
            return cell if cell != cell else None
        return math.nan if cell is None else None

    def store_cells(self, cells: list[Any]) -> list[Any]:
        kinds = set(map(type, cells))
        if not kinds <= _PLAIN_TYPES:
            raise TypeError
        return [math.nan if cell is None else cell for cell in cells] if NoneType in kinds else cells

    def describe(self) -> tuple[str, str]:
        has_comma = self.preprocessing.table_format.decimal == "comma"
        return "number (decimal comma)" if has_comma else "number", self.column.numbers[0].encoding
