"""A column of yes and no."""

from typing import Any

from trainer.data.parsing.numerals import BOOLEANS
from trainer.data.preprocessing import Column, Preprocessing
from trainer.features.numeric import NumericFeature

_CELLS: dict[Any, float] = {False: 0, True: 1, **BOOLEANS}


class BooleanFeature(NumericFeature, has_shortcut=True):
    column_type = "boolean"
    cell_type = "boolean"
    meaning = "1 for yes, 0 for no, or NaN if missing"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        markers = {marker.strip().lower() for marker in preprocessing.table_format.markers(self.name)}
        self._cells = {cell: value for cell, value in _CELLS.items() if str(cell).lower() not in markers}

    def store_cells(self, cells: list[Any]) -> list[Any]:
        return [self._cells[cell] for cell in cells]
