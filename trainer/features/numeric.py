"""What the columns that are stored as numbers have in common."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from trainer.config import specs
from trainer.data.notes import Notes, note_missing, note_out_of_range
from trainer.data.parsing.columns import Parsed, missing_numbers
from trainer.data.parsing.quantities import TIME_UNITS
from trainer.data.preprocessing import LARGEST, Array, CellType, Column, Shape
from trainer.data.statistics import to_stored
from trainer.features.column import ColumnFeature
from trainer.features.feature import Parameter
from trainer.features.number_encodings import encode_numbers, fit_number, width_of
from trainer.graph import Tensor
from trainer.ports import NodeWriter


class NumericFeature(ColumnFeature):
    """A column that gives one number for each of its `parts`. They are scaled, and their gaps filled."""

    cell_type: ClassVar[CellType] = "number"
    array = "numbers"
    dtype = "float32"

    @classmethod
    def parts(cls, values: Array, trend: bool) -> Sequence[str]:
        """The names of the numbers that the training values call for. "" is the value itself."""
        return [""]

    @classmethod
    def derive(cls, values: Array, part: str) -> Array:
        """One part of float64 values. NaN, for a missing value, must stay NaN."""
        return values

    def export_derive(self, nodes: NodeWriter, values: str, part: str) -> str:
        """`derive` in ONNX, from float64 to float64."""
        return values

    @classmethod
    def chosen_encoding(cls, name: str, options: specs.FeaturesConfig) -> str:
        return "standard"

    @classmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        encoding = cls.chosen_encoding(name, options)
        numbers = tuple(
            fit_number(cls.derive(parsed.values, part), encoding, options.bins, part)
            for part in cls.parts(parsed.values, trend)
        )
        return Column(name, cls.column_type, parsed.date_order, numbers) if numbers else None

    @property
    def stored_width(self) -> int:
        return len(self.column.numbers)

    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        note_missing(self.name, np.count_nonzero(np.isnan(parsed.values)), notes)
        columns = []
        for number in self.column.numbers:
            stored = to_stored(self.derive(parsed.values, number.part), number.offset, number.unit)
            if number.bounds:
                low, high = number.bounds
                note_out_of_range(self.name, np.count_nonzero((stored < low) | (stored > high)), notes)
            columns.append(stored)
        return columns

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        return encode_numbers([number for each in group for number in each.column.numbers], stored, parameter)

    @property
    def shape(self) -> Shape:
        return (sum(map(width_of, self.column.numbers)),)

    def describe(self) -> tuple[str, str]:
        return self.column_type, ", ".join(number.part or number.encoding for number in self.column.numbers)

    @property
    def port_dtype(self) -> str:
        """float64 for values with more digits than float32 can hold."""
        target = self.preprocessing.target
        is_precise = target.relative and target.is_rescaled and self.name in target.names
        is_precise |= any(number.offset or number.unit != 1 for number in self.column.numbers)
        return "float64" if is_precise else "float32"

    @property
    def _markers(self) -> list[float]:
        """A time of day or a duration arrives as seconds, which no marker is about."""
        table_format = self.preprocessing.table_format
        is_time = table_format.notation(self.name).unit in TIME_UNITS
        return [] if is_time else missing_numbers(table_format.markers(self.name))

    def export_parse(self, nodes: NodeWriter) -> str:
        """The port as float64, with NaN for the config's `missing` numbers and a window's gaps filled."""
        value, window = (
            self.name,
            0 if self.preprocessing.scales_windows else self.preprocessing.series.window,
        )
        for marker in self._markers:
            is_marker = nodes.add("Equal", value, np.array(marker, self.port_dtype))
            value = nodes.add("Where", is_marker, np.array(np.nan, self.port_dtype), value)
        # Each pass doubles how far back a gap can reach for its value.
        for power in range(max(window - 1, 0).bit_length()):
            earlier = nodes.add("Gather", value, np.maximum(np.arange(window) - 2**power, 0), axis=1)
            value = nodes.add("Where", nodes.add("IsNaN", value), earlier, value)
        return nodes.cast(value, np.float64)

    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        return [
            export_to_stored(
                nodes, self.export_derive(nodes, values, number.part), number.offset, number.unit
            )
            for number in self.column.numbers
        ]

    def plausible(self, noise: Array) -> Array:
        """Values spread about those of the training rows, from standard normal `noise`."""
        number = self.column.numbers[0]
        return (number.fill + noise * number.deviation) * number.unit + number.offset

    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        """One is missing, unless a series would fill it in."""
        cells = self.plausible(random.standard_normal(rows[-1] + 1)).astype(self.port_dtype)
        while (is_marker := np.isin(cells, self._markers)).any():
            cells[is_marker] = np.nextafter(cells[is_marker], np.inf)
        if self.preprocessing.scales_windows or not self.preprocessing.series.window:
            cells[random.choice(rows)] = np.nan
        return cells, Parsed(self.cell_type, cells.astype(np.float64))


def export_to_stored(nodes: NodeWriter, value: str, offset: float, unit: float) -> str:
    """`to_stored` in ONNX."""
    if offset or unit != 1:
        value = nodes.add("Div", nodes.add("Sub", value, np.float64(offset)), np.float64(unit))
    # Runtimes differ on what Clip makes of NaN.
    clipped = nodes.add("Clip", value, np.float64(-LARGEST), np.float64(LARGEST))
    return nodes.cast(nodes.add("Where", nodes.add("IsNaN", value), value, clipped), np.float32)
