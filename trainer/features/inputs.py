"""All the features of a model together: the one way from raw values to the network's input."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer import graph
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Preprocessing, RawInput, Shape
from trainer.features.array import ArrayFeature
from trainer.features.characters import CharacterFeature
from trainer.features.column import ColumnFeature, column_class
from trainer.features.feature import Feature, Parameter
from trainer.features.few_rows import FewRows
from trainer.features.image import ImageFeature
from trainer.features.named import NamedColumn
from trainer.features.numeric import NumericFeature, export_to_stored
from trainer.features.tokens import TokenFeature
from trainer.graph import Tensor
from trainer.layers.masks import Masked, at_front
from trainer.layers.wiring import INPUT
from trainer.ports import NodeWriter, Port

_ROWS_A_PASS = 1 << 12


class Features:
    """The `columns` of a table or series, or the one `array` of other data."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        self.columns = tuple(
            self._place(column_class(column.type)(column, preprocessing)) for column in preprocessing.columns
        )
        self.array = array_feature(preprocessing) if preprocessing.kind not in ("table", "series") else None
        self.picture = self.array if isinstance(self.array, ImageFeature) and self.array.is_picture else None
        """The input, if an image file can be one."""
        self.all: Sequence[Feature] = [self.array] if self.array else self.columns
        self.named = {each.array: each for each in self.columns if isinstance(each, NamedColumn)}
        """The columns that are inputs of their own, by their arrays."""
        joined = (INPUT,) if len(self.named) < len(self.all) else ()
        self.input_names: tuple[str, ...] = (*joined, *(each.name for each in self.named.values()))
        # The order of the arrays is in every checkpoint's fingerprint, and in the first layer's weights.
        self.groups: dict[str, list[Any]] = {}
        for feature in sorted(self.all, key=lambda feature: feature.array != NumericFeature.array):
            self.groups.setdefault(feature.array, []).append(feature)
        self.few_rows = FewRows(preprocessing, self.columns)
        self._steps = (preprocessing.series.window,) if preprocessing.kind == "series" else ()
        rows = [group[0].raw_input(group) for group in self.groups.values()]
        self.raw_inputs = tuple(RawInput(raw.name, (*self._steps, *raw.shape), raw.dtype) for raw in rows)
        """The arrays that prediction takes, in a fixed order."""
        if self._steps:
            target = preprocessing.target
            self.raw_inputs += (RawInput("last", (len(target.names),), target.dtype),)

    def _place(self, feature: ColumnFeature) -> ColumnFeature:
        """The feature, with the array that it is stored in."""
        return feature

    def store(self, parsed: Mapping[str, Parsed], notes: Notes) -> dict[str, Array]:
        """The stored arrays of some rows of the columns."""
        arrays: dict[str, list[Array]] = {name: [] for name in self.groups}
        for feature in self.columns:
            arrays[feature.array] += feature.store(parsed[feature.name], notes)
        return {
            name: columns[0] if name in self.named else _side_by_side(columns)
            for name, columns in arrays.items()
        }

    def encode(
        self, raw: Mapping[str, Tensor], parameter: Parameter, steps: int | None = None
    ) -> dict[str, Tensor | Masked]:
        """The network's inputs. `input` has the parts of all but the named columns, along its last axis.

        Those of `padded` are cut to `steps`, which no row may exceed. An array is also lengthened to it.
        """
        cut = dict(raw)
        if steps:
            for array, occupied in self.padded(raw).items():
                cut[array] = at_front(
                    raw[array], occupied, steps if self.array else min(steps, occupied.size(1))
                )
        parts: dict[str, list[Tensor]] = {name: [] for name in self.input_names}
        masks = {}
        for array, group in self.groups.items():
            name = group[0].name if array in self.named else INPUT
            parts[name] += group[0].encode(group, cut[array], parameter)
            if (mask := group[0].mask(raw[array])) is not None:
                masks[name] = mask
        joined = {name: graph.concat(each, axis=-1) for name, each in parts.items()}
        return {name: Masked(x, masks[name]) if name in masks else x for name, x in joined.items()}

    def padded(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The occupied places of each array that sets a batch's length.

        A bag does so only where there is no sequence, beside which it is long and cheap.
        """
        firsts = {array: group[0] for array, group in self.groups.items()}
        masks = {array: x for array, each in firsts.items() if (x := each.mask(raw[array])) is not None}
        return masks or {
            array: x for array, each in firsts.items() if (x := each.occupied(raw[array])) is not None
        }

    @property
    def shape(self) -> Shape:
        """The shape of `input`, which has no width if every column is named."""
        if self.array:
            return self.array.shape
        return (*self._steps, sum(each.shape[-1] for each in self.columns if each.array not in self.named))

    def describe(self) -> list[tuple[str, str, str]]:
        """Each column's name, its type and format, and its encoding, in words."""
        return [(feature.name, *feature.describe()) for feature in self.columns]

    def ports(self) -> dict[str, Port]:
        return {feature.name: feature.port() for feature in self.all}

    def export(self, nodes: NodeWriter) -> dict[str, str]:
        """The ONNX value of each of `raw_inputs` that prediction reads, made from the ports."""
        if self.array:
            return {self.array.array: self.array.name}
        values = {feature.name: feature.export_parse(nodes) for feature in self.columns}
        arrays: dict[str, list[str]] = {name: [] for name in self.groups}
        for feature in self.columns:
            arrays[feature.array] += feature.export_store(nodes, values[feature.name])
        if (target := self.preprocessing.target).relative:
            arrays["last"] = []
            scales = np.broadcast_arrays(target.names, target.offsets, target.units, target.means)
            for name, offset, unit, mean in zip(*scales, strict=True):
                last = export_to_stored(
                    nodes, nodes.add("Gather", values[name], np.int64(-1), axis=1), offset, unit
                )
                arrays["last"].append(nodes.add("Where", nodes.add("IsNaN", last), np.float32(mean), last))
        last_axis = np.array([-1], np.int64)
        return {
            name: columns[0]
            if name in self.named
            else nodes.add("Concat", *(nodes.add("Unsqueeze", each, last_axis) for each in columns), axis=-1)
            for name, columns in arrays.items()
        }

    def caller_steps(self) -> list[str]:
        """What `predict` does to a file, and an exported model does not."""
        steps = self._window_steps() if self._steps else []
        by_class: dict[type[Feature], list[Feature]] = {}
        for feature in itertools.chain(*self.groups.values()):
            by_class.setdefault(type(feature), []).append(feature)
        return steps + [step for kind, features in by_class.items() for step in kind.caller_steps(features)]

    def _window_steps(self) -> list[str]:
        series = self.preprocessing.series
        source = f" of one {' and '.join(map(repr, series.groups))}" if series.group else ""
        return [
            f"Cut windows of {series.window} consecutive rows{source}, oldest first.",
            "Fill a missing number in a window's first row with the latest one before it.",
        ]


def features_of(preprocessing: Preprocessing) -> Features:
    # Kept on the record as a cached property would be. To hash the record would take longer than to predict.
    features: Features | None = preprocessing.__dict__.get("_features")
    if features is None:
        kind = Features
        if preprocessing.scales_windows:
            from trainer.features.windows import WindowFeatures

            kind = WindowFeatures
        features = preprocessing.__dict__["_features"] = kind(preprocessing)
    return features


def array_feature(preprocessing: Preprocessing) -> ArrayFeature:
    """The feature of a model of arrays, images or text."""
    if preprocessing.kind == "text":
        return CharacterFeature(preprocessing)
    if preprocessing.kind == "images" or preprocessing.array_dtype == "uint8":
        return ImageFeature(preprocessing)
    return (
        TokenFeature(preprocessing) if preprocessing.array_dtype == "int32" else ArrayFeature(preprocessing)
    )


def _side_by_side(columns: list[Array]) -> Array:
    # A stretch of rows at a time, since filling one whole column after another misses the cache at every row.
    result = np.empty((len(columns[0]), len(columns)), columns[0].dtype)
    for index in range(math.ceil(len(result) / _ROWS_A_PASS)):
        rows = slice(index * _ROWS_A_PASS, (index + 1) * _ROWS_A_PASS)
        np.stack([column[rows] for column in columns], axis=1, out=result[rows])
    return result
