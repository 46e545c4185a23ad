"""The inputs of a series whose windows each have their own scale. See docs/data-series.md."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from trainer import graph
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import CONSTANT, KNOWN_AHEAD, UNKNOWN, Array, Preprocessing, RawInput, Shape
from trainer.features.column import ColumnFeature
from trainer.features.feature import Parameter
from trainer.features.inputs import Features
from trainer.features.numeric import export_to_stored
from trainer.graph import BATCH, Tensor
from trainer.layers.masks import Masked, hidden
from trainer.layers.window_scale import HISTORY, LOWEST, WindowScale
from trainer.layers.wiring import INPUT, VIEWS
from trainer.ports import NodeWriter, Port

Cells = tuple[Parsed, Array | slice, Array | slice]
"""A column's values, which of them to store, and at which rows."""


class WindowFeatures(Features):
    """`input` has every column at every step of the window and the horizon. The `VIEWS` hold its parts.

    A column that is not known ahead is never gathered past the window's end, so it cannot leak.
    """

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__(preprocessing)
        series, targets = preprocessing.series, len(preprocessing.target.names)
        raws = [
            dataclasses.replace(group[0].raw_input(group), name=name) for name, group in self.groups.items()
        ]
        self.raw_inputs = (
            tuple(dataclasses.replace(raw, shape=(*self.steps_of(raw.name), *raw.shape)) for raw in raws)
            + (RawInput(LOWEST, (targets,), "float32"),) * series.is_signed
        )

        def width(prefix: str) -> int:
            return sum(each.shape[-1] for each in self.columns if each.array.startswith(prefix))

        ahead, constant = width(KNOWN_AHEAD), width(CONSTANT)
        varying = width("") - width(HISTORY) - constant
        shapes = [
            (series.window, 2 * targets),
            (series.window, varying),
            (series.horizon, ahead),
            (targets + constant,),
        ]
        self.input_shapes: dict[str, Shape] = {
            INPUT: (series.window + series.horizon, 3 * targets + varying + constant),
            **{name: shape for name, shape in zip(VIEWS, shapes, strict=True) if shape[-1]},
        }
        self.input_names = tuple(self.input_shapes)

    def _place(self, feature: ColumnFeature) -> ColumnFeature:
        series = self.preprocessing.series
        if feature.name in self.preprocessing.target.names:
            feature.array = HISTORY
        elif feature.name in (*series.future, series.time_name):
            feature.array = KNOWN_AHEAD + feature.array
        elif feature.name in series.constants:
            feature.array = CONSTANT + feature.array
        return feature

    def steps_of(self, array: str) -> tuple[int, ...]:
        """The axis of steps that an example has of a stored array, if any."""
        series = self.preprocessing.series
        if array.startswith(CONSTANT):
            return ()
        return (series.window + series.horizon * array.startswith(KNOWN_AHEAD),)

    @property
    def shape(self) -> Shape:
        return self.input_shapes[INPUT]

    def store_at(self, cells: Callable[[str], Cells], length: int, notes: Notes) -> dict[str, Array]:
        """Stored arrays of `length` rows, with each column's `cells` at their rows and missing elsewhere."""
        arrays = {}
        for name, group in self.groups.items():
            raw, place = group[0].raw_input(group), 0
            blank = np.nan if raw.dtype == "float32" else UNKNOWN
            arrays[name] = np.full((length, *raw.shape), blank, raw.dtype)
            for feature in group:
                parsed, sources, rows = cells(feature.name)
                for column in feature.store(parsed, notes):
                    arrays[name][rows, place] = column[sources]
                    place += 1
        return arrays

    def encode(
        self, raw: Mapping[str, Tensor], parameter: Parameter, steps: int | None = None
    ) -> dict[str, Tensor | Masked]:
        window, horizon = self.preprocessing.series.window, self.preprocessing.series.horizon
        scale = WindowScale.of(raw[HISTORY], self.preprocessing.target)
        history = graph.concat([scale.scaled(), scale.present.cast("float")], -1)
        # The padding before a series holds the end of the one before it.
        is_real = scale.present.cast("float").max(-1) > 0
        past, ahead = self._encoded("", raw, parameter), self._encoded(KNOWN_AHEAD, raw, parameter)
        before = [hidden(x, is_real) for x in (*past, *(x.slice(1, 0, window) for x in ahead))]
        after = [x.slice(1, window, horizon) for x in ahead]
        constants = graph.concat([scale.relative_scale(), *self._encoded(CONSTANT, raw, parameter)], -1)
        whole = [
            *(x.pad(1, 0, horizon) for x in (history, *before[: len(past)])),
            *(graph.concat(pair, 1) for pair in zip(before[len(past) :], after, strict=True)),
            constants[:, None].broadcast((BATCH, window + horizon, constants.size(-1))),
        ]
        parts = zip((INPUT, *VIEWS), (whole, [history], before, after, [constants]), strict=True)
        return {name: graph.concat(each, -1) for name, each in parts if each}

    def _encoded(self, prefix: str, raw: Mapping[str, Tensor], parameter: Parameter) -> list[Tensor]:
        return [
            part
            for array, group in self.groups.items()
            if array == prefix + type(group[0]).array
            for part in group[0].encode(
                group, raw[array], lambda name, *rest: parameter(prefix + name, *rest)
            )
        ]

    def describe(self) -> list[tuple[str, str, str]]:
        roles = {KNOWN_AHEAD: ", known ahead", CONSTANT: ", constant"}
        return [
            (name, kind, "each window's own scale")
            if feature.array == HISTORY
            else (name, kind, encoding + roles.get(feature.array.removesuffix(type(feature).array), ""))
            for feature, (name, kind, encoding) in zip(self.columns, super().describe(), strict=True)
        ]

    @property
    def lowest_ports(self) -> list[str]:
        """One for each target, if any series was negative in training."""
        return [f"lowest_{name}" for name in self.preprocessing.target.names] * (
            self.preprocessing.series.is_signed
        )

    def ports(self) -> dict[str, Port]:
        ports = {
            each.name: dataclasses.replace(each.port(), shape=(BATCH, *self.steps_of(each.array)))
            for each in self.columns
        }
        meaning = "the least value of the series so far"
        return ports | {name: Port(name, "float64", (BATCH,), meaning) for name in self.lowest_ports}

    def export(self, nodes: NodeWriter) -> dict[str, str]:
        values, target = super().export(nodes), self.preprocessing.target
        scales = zip(self.lowest_ports, target.offsets, target.units, strict=False)
        last_axis = np.array([-1], np.int64)
        if lowest := [nodes.add("Unsqueeze", export_to_stored(nodes, *each), last_axis) for each in scales]:
            values[LOWEST] = nodes.add("Concat", *lowest, axis=-1)
        return values

    def _window_steps(self) -> list[str]:
        series = self.preprocessing.series
        steps = [
            f"Cut windows of {series.window} consecutive times of one series, oldest first, that end with a "
            "known target. The target is NaN at an absent time, and before the series starts."
        ]
        if ahead := [repr(each.name) for each in self.columns if each.array.startswith(KNOWN_AHEAD)]:
            steps.append(f"Continue {', '.join(ahead)} for the {series.horizon} steps to forecast.")
        return steps
