"""A column of dates or times, which the network sees as calendar features."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from trainer.data.parsing import dates
from trainer.data.parsing.dates import DAY, PERIODS
from trainer.data.preprocessing import Array
from trainer.features.numeric import NumericFeature
from trainer.ports import NodeWriter


class DateFeature(NumericFeature):
    """Its values are seconds since 1970."""

    column_type = "date"
    cell_type = "date"
    meaning = "seconds since 1970 (UTC), or NaN if missing"

    @classmethod
    def parts(cls, values: Array, trend: bool) -> Sequence[str]:
        return dates.calendar_parts(values, trend)

    @classmethod
    def derive(cls, values: Array, part: str) -> Array:
        return dates.calendar_feature(values, part)

    def export_derive(self, nodes: NodeWriter, values: str, part: str) -> str:
        """The formulas of `dates.calendar_feature`. They need float64, which the graph lacks."""

        def apply(operator: str, value: str, number: float) -> str:
            return nodes.add(operator, value, np.float64(number))

        def fraction(value: str) -> str:
            return nodes.add("Sub", value, nodes.add("Floor", value))

        if part == "days":
            return apply("Div", values, DAY)
        if part == "weekend":
            # Counted from the middle of the day, so that rounding cannot move it across the boundary.
            days = apply("Add", nodes.add("Floor", apply("Div", values, DAY)), 3.5)
            return nodes.add("Floor", apply("Add", fraction(apply("Div", days, 7)), 2 / 7))
        cycle, wave = part.split("_")
        turns = apply("Add", fraction(apply("Div", values, PERIODS[cycle])), 0.25 if wave == "cos" else 0)
        sine = nodes.add("Sin", apply("Mul", turns, 2 * math.pi))
        return apply("Div", nodes.add("Round", apply("Mul", sine, 1e9)), 1e9)

    def describe(self) -> tuple[str, str]:
        order = self.column.date_order.replace("_", " ")
        cycles = dict.fromkeys(number.part.split("_")[0] for number in self.column.numbers)
        return f"date ({order})" if order else "date", ", ".join(cycles)

    @property
    def port_dtype(self) -> str:
        return "float64"

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        names = ", ".join(repr(feature.name) for feature in features)
        return [f"Convert {names} to seconds since 1970. A time with no zone counts as UTC."]

    def plausible(self, noise: Array) -> Array:
        has_days = self.column.numbers[0].part == "days"
        return np.round(super().plausible(noise) * DAY if has_days else 1.5e9 + 1e8 * noise)
