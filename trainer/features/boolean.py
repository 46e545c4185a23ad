"""A column of yes and no."""

from typing import Any

from trainer.data.parsing.numerals import BOOLEANS
from trainer.features.numeric import NumericFeature

_CELLS: dict[Any, float] = {False: 0, True: 1, **BOOLEANS}


class BooleanFeature(NumericFeature):
    column_type = "boolean"
    cell_type = "boolean"
    meaning = "1 for yes, 0 for no, or NaN if missing"

    def store_cells(self, cells: list[Any]) -> list[Any]:
        if self.preprocessing.table_format.markers(self.name):
            raise ValueError
        return [_CELLS[cell] for cell in cells]
