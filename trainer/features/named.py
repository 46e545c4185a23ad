"""A column that is an input of the network under its own name, and no part of `input`."""

from collections.abc import Sequence
from typing import Self

from trainer.config import specs
from trainer.data.preprocessing import Array, Column, Preprocessing, RawInput
from trainer.features.column import ColumnFeature, column_class


class NamedColumn(ColumnFeature):
    """Each has a stored array to itself, which `store` returns whole. Its cells are kept as written."""

    cell_type = "category"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        self.array = f"{self.column_type}.{self.name}"

    @classmethod
    def raw_input(cls, group: Sequence[Self]) -> RawInput:
        (feature,) = group
        return RawInput(feature.array, feature.column.shape, feature.dtype)

    @property
    def parameter_count(self) -> int:
        return 0

    def cell(self, stored: Array) -> str:
        raise NotImplementedError("The stored array has lost the cell. `Examples.written` holds it.")


def named_columns(options: specs.TableConfig) -> list[str]:
    """The columns that a config makes inputs of their own."""
    return [
        name
        for name, column_type in options.types.items()
        if issubclass(column_class(column_type), NamedColumn) and name not in options.ignore
    ]
