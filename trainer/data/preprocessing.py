"""What a model remembers of its training data. Mirrors schema/preprocessing.capnp field for field."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from trainer.config import specs

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
TargetKind = specs.TargetKind
# What the cells of a column are read as. Each column type is built on one of these.
CellType = Literal["number", "category", "boolean", "date"]

# The category index of a rare or unseen value. Known values count from 1.
UNKNOWN = 0
# Stored values are clipped here, well inside float32.
LARGEST = 1e30
BYTE_RANGE = (0.0, 255.0)
CATEGORY_ENCODINGS = ("one_hot", "embedding")
# Before the name of a series' stored array: an example also takes its steps ahead, or its last step alone.
KNOWN_AHEAD, CONSTANT = "ahead.", "constant."


@dataclass(frozen=True)
class RawInput:
    """One array that the graph takes for a batch. The shape leaves out the batch."""

    name: str
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Number:
    """One column of the `numbers` array, which holds (value - offset) / unit as float32.

    The offset is 0 and the unit 1 unless float32 could not tell the values apart. The other statistics are
    in stored units. `part` names a date's calendar feature. A constant column has the deviation 0.
    `bounds` enclose the training values with some room to spare. Values outside them are counted.
    """

    part: str = ""
    offset: float = 0.0
    unit: float = 1.0
    encoding: str = "standard"
    fill: float = 0.0
    missing_share: float = 0.0
    edges: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()
    mean: float = 0.0
    deviation: float = 1.0
    bounds: tuple[float, ...] = ()


@dataclass(frozen=True)
class Column:
    """One input column of a table. The feature that `type` names fits it, and gives it its meaning."""

    name: str
    type: str
    date_order: str = ""
    numbers: tuple[Number, ...] = ()
    categories: tuple[str, ...] = ()
    embedding_size: int = 0
    shape: Shape = ()
    ngram_weights: tuple[float, ...] = ()
    dtype: str = ""
    pixel_range: tuple[float, ...] = ()
    tokenizer: str = ""
    crop: float = 0.0
    filter: str = ""
    padding_token: int = 0

    @property
    def own_array(self) -> str:
        """The name of its stored array, for a column that has one to itself."""
        return f"{self.type}.{self.name}"

    @cached_property
    def category_indexes(self) -> dict[str, int]:
        return {category: index for index, category in enumerate(self.categories, start=UNKNOWN + 1)}


@dataclass(frozen=True)
class Target:
    """What the model predicts. `shape` is one example's stored target: () for a single class.

    Values are stored as (value - offset) / unit, and the network learns (stored - mean) / deviation. Those
    four have one entry a name, or one in all. A `relative` forecast has the last value in the mean's place.
    With `log_units`, the network learns the signed log(1 + |stored| / log unit) of each name whose entry is
    not 0. No prediction lies below `floors`, which are in stored units. A target that is `per_step` has the
    steps of a padded input as its first axis, and counts only at the real ones.
    One that `is_image` comes from files. A mask that `is_blurred` gives a pixel the nearest colour's class.
    `heads` each have one column, and are stored side by side as float32, with NaN where a row lacks one.
    With a `separator`, a cell lists any number of the `classes`.
    A `log_mean` has the `power` of its deviance. Quantiles have `levels`.
    Each label, or of two classes the `threshold_class`, is predicted above its entry in `thresholds`, if any.
    With `centre_steps`, each window of a series has its own mean and deviation: see `WindowScale`.
    """

    kind: TargetKind
    names: tuple[str, ...]
    shape: Shape
    dtype: str = "float32"
    classes: tuple[str, ...] = ()
    offsets: tuple[float, ...] = (0.0,)
    units: tuple[float, ...] = (1.0,)
    means: tuple[float, ...] = (0.0,)
    deviations: tuple[float, ...] = (1.0,)
    relative: bool = False
    log_units: tuple[float, ...] = ()
    floors: tuple[float, ...] = ()
    per_step: bool = False
    is_image: bool = False
    is_blurred: bool = False
    ignored_label: str = ""
    heads: tuple["Target", ...] = ()
    separator: str = ""
    power: float = 0.0
    levels: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    threshold_class: str = ""
    centre_steps: int = 0

    @staticmethod
    def of_heads(heads: Sequence["Target"]) -> "Target":
        width = sum(math.prod(head.shape) for head in heads)
        return Target("heads", tuple(head.names[0] for head in heads), (width,), heads=tuple(heads))

    @property
    def parts(self) -> tuple["Target", ...]:
        """Those that have a task: the heads, or else this one."""
        return self.heads or (self,)

    @property
    def classes_by_name(self) -> dict[str, tuple[str, ...]]:
        return {name: part.classes for part in self.parts for name in part.names}

    @cached_property
    def stored_spans(self) -> list[slice]:
        """Each head's columns of the stored targets."""
        return _spans(math.prod(head.shape) for head in self.heads)

    @cached_property
    def output_spans(self) -> list[slice]:
        """Each head's columns of the network's output, and of the estimates."""
        return _spans(head.output_shape[-1] for head in self.heads)

    def split(self, outputs: Array) -> list[Array]:
        """Each head's part of an output or of estimates, in the type that it would have alone."""
        return [
            outputs[:, span] if head.is_rescaled else outputs[:, span].astype(np.float32, copy=False)
            for head, span in zip(self.heads, self.output_spans, strict=True)
        ]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of a table that hold this target."""
        return self.classes if self.kind == "soft_labels" else self.names

    @property
    def holds_values(self) -> bool:
        """Whether it is numbers in the user's units."""
        return self.kind in ("values", "log_mean", "quantiles")

    @property
    def holds_indexes(self) -> bool:
        """Whether it is stored as class indexes, which lack the output's last axis."""
        return self.kind in ("classes", "next_token")

    @property
    def output_shape(self) -> Shape:
        """The shape that the network's last layer must give."""
        if self.heads:
            return (self.output_spans[-1].stop,)
        if self.levels:
            return (*self.shape[:-1], len(self.levels) * self.shape[-1])
        return (*self.shape, len(self.classes)) if self.holds_indexes else self.shape

    @property
    def scored(self) -> "Target":
        """What is scored as one: a single step if the target is `per_step`, and otherwise all of it."""
        if not self.per_step:
            return self
        shape = self.shape[1:] or (() if self.holds_indexes else (1,))
        return dataclasses.replace(self, shape=shape, per_step=False)

    @property
    def stored_zeros(self) -> list[float]:
        """The user's 0 in stored units, or on a log scale, which has no offset."""
        return [-offset / unit for offset, unit in zip(self.offsets, self.units, strict=True)]

    @cached_property
    def is_rescaled(self) -> bool:
        """Whether values are stored as other than themselves."""
        return any(any(part.offsets) or any(unit != 1 for unit in part.units) for part in self.parts)

    def to_user_units(self, stored: Array) -> Array:
        """Stored values in the user's units: float64 where float32 could not hold them."""
        if not self.is_rescaled:
            return stored
        if self.heads:
            return np.concatenate(list(map(Target.to_user_units, self.heads, self.split(stored))), axis=1)
        by_name = stored.reshape(-1, len(self.offsets)).astype(np.float64)
        values: Array = by_name * np.array(self.units) + np.array(self.offsets)
        return values.reshape(stored.shape)


@dataclass(frozen=True)
class Notation:
    """What a whole training column settled, and a single cell such as `3-2024` or `12 kg` leaves open."""

    column: str = ""
    unit: str = ""
    period: str = ""
    first_year: int = 0
    local_times: bool = False


@dataclass(frozen=True)
class ColumnMarkers:
    column: str
    markers: tuple[str, ...]


@dataclass(frozen=True)
class TableFormat:
    """How the training table was written. `decimal` and `header` settle what another file leaves open."""

    encoding: str = "utf-8"
    sheet: str = ""
    header: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    decimal: str = ""
    separator: str = ""
    notations: tuple[Notation, ...] = ()
    missing_in: tuple[ColumnMarkers, ...] = ()
    checks_totals: bool = True

    def markers(self, column: str) -> tuple[str, ...]:
        """The config's markers of a missing value in a column."""
        return self.missing + self._own_markers.get(column, ())

    @cached_property
    def _own_markers(self) -> dict[str, tuple[str, ...]]:
        return {each.column: each.markers for each in self.missing_in}

    def notation(self, column: str) -> Notation:
        return self._by_column.get(column) or Notation(column)

    @cached_property
    def _by_column(self) -> dict[str, Notation]:
        return {notation.column: notation for notation in self.notations}


@dataclass(frozen=True)
class Series:
    """How rows become windows. `step` is the usual distance between rows, in `step_unit`."""

    window: int = 0
    horizon: int = 0
    time: tuple[str, ...] = ()
    group: str = ""
    date_order: str = ""
    step: float = 1.0
    step_unit: str = "number"
    season: int = 0
    slots: tuple[float, ...] = ()
    day_of_month: int = 0
    more_groups: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    is_signed: bool = False

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.group, *self.more_groups) if self.group else ()

    @property
    def time_name(self) -> str:
        """That of the input column which holds the calendar."""
        return "-".join(self.time)


@dataclass(frozen=True)
class Preprocessing:
    """All that turns raw data into the network's input, and its output into predictions.

    Arrays and images have one input of `array_shape` and `array_dtype`: uint8 for images, int32 for tokens.
    `pixel_range` holds the values of black and white in image files of more than 8 bits. A model of such
    files takes float32, and scales it by that range. `array_bounds` are like those of a `Number`: a pair for
    each column of a float array, or one pair in all. With `aligns_targets`, augmentation moves an image
    target of any size and blanks what it uncovers. Without, it only moves one of the input's size.
    `padding_token` is masked at either end of a row of tokens.
    With `is_tiled`, paired images keep their own scale and are cut into tiles of `array_shape`.
    A text's input is a window of tokens, which are indexes into the target's classes.
    """

    kind: Literal["table", "arrays", "images", "series", "text"]
    target: Target
    columns: tuple[Column, ...] = ()
    table_format: TableFormat = TableFormat()
    series: Series = Series()
    array_shape: Shape = ()
    array_dtype: str = "float32"
    vocabulary_size: int = 0
    pixel_range: tuple[float, ...] = ()
    array_bounds: tuple[float, ...] = ()
    aligns_targets: bool = False
    padding_token: int | None = None
    is_tiled: bool = False
    crop: float = 0.0
    filter: str = ""

    @property
    def scales_windows(self) -> bool:
        return bool(self.target.centre_steps)

    @property
    def has_deep_pixels(self) -> bool:
        return self.kind == "images" and self.array_dtype == "float32"

    @cached_property
    def numbers(self) -> tuple[Number, ...]:
        """The columns of the `numbers` array, in order."""
        return tuple(number for column in self.columns for number in column.numbers)

    @cached_property
    def expected_ranges(self) -> tuple[Array, Array]:
        """The lower bound of each number or array column, and its upper one."""
        bounds = self.array_bounds or [number.bounds or (-LARGEST, LARGEST) for number in self.numbers]
        lows, highs = np.array(bounds, np.float32).reshape(-1, 2).T.copy()
        return lows, highs

    @cached_property
    def is_rescaled(self) -> bool:
        """Whether any number is stored as other than its own value."""
        return any(number.offset or number.unit != 1 for number in self.numbers)

    @cached_property
    def category_columns(self) -> tuple[Column, ...]:
        """The columns of the `categories` array, in order."""
        return tuple(column for column in self.columns if column.type == "category")

    @cached_property
    def by_head(self) -> tuple["Preprocessing", ...]:
        """For each head, that of a model with its target alone."""
        return tuple(dataclasses.replace(self, target=head) for head in self.target.heads)

    @property
    def raw_target(self) -> RawInput:
        return RawInput("targets", self.target.shape, self.target.dtype)

    def to_plain(self) -> dict[str, Any]:
        """Plain values for the schema's Preprocessing struct."""
        return dataclasses.asdict(self)

    @staticmethod
    def from_plain(plain: Mapping[str, Any]) -> "Preprocessing":
        columns = [
            Column(**_frozen({**column, "numbers": [Number(**_frozen(part)) for part in column["numbers"]]}))
            for column in plain["columns"]
        ]
        table_format = plain["table_format"]
        by_column = {
            "notations": [Notation(**notation) for notation in table_format["notations"]],
            "missing_in": [ColumnMarkers(**_frozen(markers)) for markers in table_format["missing_in"]],
        }
        parts = {
            "columns": columns,
            "target": _target_from(plain["target"]),
            "table_format": TableFormat(**_frozen({**table_format, **by_column})),
            "series": Series(**_frozen(plain["series"])),
        }
        return Preprocessing(**_frozen({**plain, **parts}))


def _target_from(plain: Mapping[str, Any]) -> Target:
    return Target(**_frozen({**plain, "heads": [_target_from(head) for head in plain["heads"]]}))


def _spans(widths: Iterable[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(widths, initial=0))))


def _frozen(plain: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in plain.items()}
