"""A column of yes and no."""

from collections.abc import Sequence
from typing import Any

from trainer.data.parsing.numerals import BOOLEANS
from trainer.features.numeric import NumericFeature

_CELLS: dict[Any, float] = {False: 0, True: 1, **BOOLEANS}


class BooleanFeature(NumericFeature):
    column_type = "boolean"
    cell_type = "boolean"
    meaning = "1 for yes, 0 for no, or NaN if missing"

    def store_cells(self, cells: list[Any]) -> list[Any]:
        return [_CELLS[cell] for cell in cells]

    def show(self, parts: Sequence[float]) -> str:
        return "yes" if parts[0] else "no"
