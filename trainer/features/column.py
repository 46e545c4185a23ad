"""What every column of a table or series does, and the class of each column type."""

import functools
import importlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed, parse_column
from trainer.data.preprocessing import Array, CellType, Column, Preprocessing, RawInput
from trainer.data.readers.cells import Table
from trainer.errors import ModelFileError
from trainer.features.feature import Feature
from trainer.graph import BATCH, Shape
from trainer.ports import NodeWriter, Port

_CLASSES: dict[str, type["ColumnFeature"]] = {}


class ColumnFeature(Feature):
    """A subclass in this folder that sets `column_type` is found by that name, with no list to add it to."""

    column_type: ClassVar[str]
    """Its name under `types` in a config, and in model files."""
    cell_type: ClassVar[CellType]
    dtype: str
    """That of the stored array."""
    encodings: ClassVar[tuple[str, ...]] = ()
    """Those that `features.columns` may choose."""
    meaning: ClassVar[str]
    """What a caller passes for it to an exported model."""
    has_shortcut: ClassVar[bool] = False
    """Whether `store_cell` and `store_cells` may stand in for `store`. A class statement declares it.
    It is not inherited, since a subclass may convert its cells in a way that they know nothing of."""

    def __init_subclass__(cls, has_shortcut: bool = False) -> None:
        cls.has_shortcut = has_shortcut
        if "column_type" in vars(cls):
            _CLASSES[cls.column_type] = cls

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column.name, preprocessing)
        self.column = column

    @classmethod
    @abstractmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        """What to remember of the training rows, or None if they give no input.

        `options` is the config's `features`. Without `trend`, later rows will lie beyond these in time.
        """

    @classmethod
    def fit_for_body(
        cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, reader: specs.PretrainedConfig
    ) -> Column | None:
        """In the place of `fit`, for a column that a pretrained model reads."""
        kind = "text" if reader.body and reader.body.tokenizer else "image"
        raise reader.error(
            f"{reader.model} cannot read the {cls.column_type} column '{name}'."
            f" If that is the column for it, give it the type {kind} under `types`.",
            "model",
        )

    @classmethod
    def encoding_fault(cls, name: str, encoding: str) -> str:
        """What to say of an encoding that is not among `encodings`."""
        article = "an" if cls.column_type[0] in "aeiou" else "a"
        return f"'{name}' is {article} {cls.column_type} column, and {encoding} does not fit one."

    @property
    def stored_width(self) -> int:
        """How many columns of the stored array are its own."""
        return 1

    @classmethod
    def raw_input(cls, group: Sequence[Self]) -> RawInput:
        return RawInput(cls.array, (sum(feature.stored_width for feature in group),), cls.dtype)

    def parse(self, table: Table) -> Parsed:
        table_format = self.preprocessing.table_format
        parsed = parse_column(table, self.name, self.cell_type, table_format, self.column.date_order)
        return self.resolve(table, self.name, parsed)

    @classmethod
    def resolve(cls, table: Table, name: str, parsed: Parsed) -> Parsed:
        """What `fit` and `store` take in place of the cells as read: a path's file, or a part of a text."""
        return parsed

    @abstractmethod
    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        """Its columns of the stored array."""

    def store_cell(self, cell: Any) -> float | None:
        """A shortcut for one plain Python value. None declines."""
        return None

    def store_cells(self, cells: list[Any]) -> list[Any]:
        """A shortcut for a few values. KeyError, TypeError or ValueError passes them on to `store`."""
        raise ValueError

    @abstractmethod
    def describe(self) -> tuple[str, str]:
        """Its type and format, and its encoding, in words."""

    @property
    @abstractmethod
    def port_dtype(self) -> str: ...

    def port(self) -> Port:
        window = self.preprocessing.series.window
        shape: Shape = (BATCH, window) if window else (BATCH,)
        return Port(self.name, self.port_dtype, shape, self.meaning)

    def export_parse(self, nodes: NodeWriter) -> str:
        """`parse` in ONNX: the column's values, from its port."""
        return self.name

    @abstractmethod
    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        """`store` in ONNX."""

    @abstractmethod
    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        """Cells up to the last of `rows` on which to check an export: for its port, and as parsed."""


@functools.cache
def _import_all() -> None:
    import pkgutil

    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def column_class(column_type: str) -> type[ColumnFeature]:
    if column_type not in _CLASSES:
        _import_all()
    if column_type not in _CLASSES:
        raise ModelFileError(f"This version of trainer has no column type {column_type!r}. Upgrade it.")
    return _CLASSES[column_type]


def cell_types(types: Mapping[str, str]) -> dict[str, CellType]:
    """What to read each column of a config's `types` as."""
    return {name: column_class(column_type).cell_type for name, column_type in types.items()}
