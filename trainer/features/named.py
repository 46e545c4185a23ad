"""A column that is an input of the network under its own name, and no part of `input`."""

from collections.abc import Sequence
from typing import Self

from trainer.config import specs
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Column, Preprocessing, RawInput
from trainer.features.column import ColumnFeature, column_class


class NamedColumn(ColumnFeature):
    """Each has a stored array to itself, which `store` returns whole."""

    cell_type = "category"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        self.array = column.own_array

    @classmethod
    def raw_input(cls, group: Sequence[Self]) -> RawInput:
        (feature,) = group
        return RawInput(feature.array, feature.column.shape, feature.dtype)

    @property
    def parameter_count(self) -> int:
        return 0

    @classmethod
    def identities(cls, parsed: Parsed) -> Array:
        """A code for each row, which is the same for cells that a split must take for copies."""
        return parsed.values


def named_columns(options: specs.TableConfig) -> dict[str, type[NamedColumn]]:
    """The columns that a config makes inputs of their own."""
    classes = {name: column_class(column_type) for name, column_type in options.types.items()}
    return {
        name: each
        for name, each in classes.items()
        if issubclass(each, NamedColumn) and name not in options.ignore
    }
