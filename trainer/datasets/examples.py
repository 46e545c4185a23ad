"""Data in the form that training and prediction use: stored arrays, and row indexes into them."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainer import graph
from trainer.data.preprocessing import CONSTANT, KNOWN_AHEAD, Array, Preprocessing, Shape
from trainer.data.readers.cells import Cells
from trainer.data.readers.mapped_files import MappedFile, as_on_disk, mapped_files
from trainer.data.splits import TEST, TRAIN, VALIDATION, rows_of
from trainer.errors import DataError
from trainer.features import features_of
from trainer.graph import BATCH, Tensor
from trainer.layers.window_scale import LOWEST
from trainer.tasks import Task, task_of

CACHED = "cached."
"""Before a layer's name, that of the array which holds its output for each stored row."""
TEXT = "text"
"""The one array of a running text. A window of it and one token more hold both the input and the targets."""
_PARTS_OF_TEXT = {"input": slice(None, -1), "targets": slice(1, None), TEXT: slice(None)}


@dataclass(frozen=True)
class Examples:
    """Some rows of a set of stored arrays.

    The arrays are the features' raw inputs, then `targets` and `weights` where there are any. In a series
    they hold one row a time step, and each of `rows` is the last step of a window. `passthrough` holds the
    columns that stand before each prediction: one entry an example, or `horizon` of them for a series.
    `origins` tells where each stored row came from: its line, its file, or its time and series. Stored rows
    with equal `groups` were kept on one side of the split.
    """

    preprocessing: Preprocessing
    arrays: Mapping[str, Array]
    rows: Array
    passthrough: Mapping[str, Array] = field(default_factory=dict)
    origins: Mapping[str, Array] = field(default_factory=dict)
    groups: Array | None = None
    written: Mapping[str, Cells] = field(default_factory=dict)
    """The columns of a table that the report shows, with a cell for each stored row."""
    jitter: int = 0
    """Each epoch of training moves each of `rows` ahead by a random number below this."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def task(self) -> Task:
        return task_of(self.preprocessing.target, self.preprocessing.series.horizon)

    @property
    def cached_shapes(self) -> dict[str, Shape]:
        """A row's shape for each layer whose outputs are among the arrays."""
        return {
            name.removeprefix(CACHED): array.shape[1:]
            for name, array in self.arrays.items()
            if name.startswith(CACHED)
        }

    @cached_property
    def with_target(self) -> list[Array]:
        """For each head, the positions of the examples that have its target."""
        spans = self.preprocessing.target.stored_spans
        return [np.flatnonzero(~np.isnan(self.arrays["targets"][self.rows, span.start])) for span in spans]

    @property
    def parts(self) -> tuple["Examples", ...]:
        """For each head, the examples that have its target, with that alone. With no heads, just these."""
        return self._by_head or (self,)

    @cached_property
    def _by_head(self) -> tuple["Examples", ...]:
        parts = []
        for index, own in enumerate(self.preprocessing.by_head):
            stored = self.arrays["targets"][:, self.preprocessing.target.stored_spans[index]]
            stored = np.nan_to_num(stored).astype(own.target.dtype, copy=False).reshape(-1, *own.target.shape)
            arrays, rows = {**self.arrays, "targets": stored}, self.rows[self.with_target[index]]
            parts.append(replace(self, preprocessing=own, arrays=arrays, rows=rows, passthrough={}))
        return tuple(parts)

    def take(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        """One array's values for examples `start` to `stop`, as the graph takes them. May be a view."""
        rows = self.rows[start:stop] if start or stop is not None else self.rows
        if TEXT in self.arrays:
            spans = sliding_window_view(self.arrays[TEXT], self.preprocessing.array_shape[0] + 1)
            return spans[rows, _PARTS_OF_TEXT[name]]
        array, steps = self.arrays[name], window_steps(self.preprocessing, name)
        if steps is None:
            if len(rows) == 1:
                # Arithmetic on NumPy's scalars would show in the time of a one-row prediction.
                row: int = rows.item()
                return array[row : row + 1]
            is_run = len(rows) and not np.count_nonzero(rows[1:] - rows[:-1] != 1)
            return array[rows.item(0) : rows.item(-1) + 1] if is_run else array.take(rows, axis=0)
        windows: Array = array.take(rows[:, None] + steps, axis=0)
        return windows.reshape(len(rows), *self.preprocessing.target.shape) if name == "targets" else windows

    def inputs(self, start: int = 0, stop: int | None = None) -> list[Array]:
        """The arrays of `Features.raw_inputs` for examples `start` to `stop`."""
        return [self.take(raw.name, start, stop) for raw in features_of(self.preprocessing).raw_inputs]

    def targets(self, start: int = 0, stop: int | None = None) -> Array:
        """Class indexes, soft labels, zeros and ones, or values in the user's units."""
        return self.task.truth(self.take("targets", start, stop))

    def counted_steps(self, start: int = 0, stop: int | None = None) -> Array | None:
        """Where a target for each step counts, as (examples, steps). None for any other target."""
        feature = features_of(self.preprocessing).array
        if feature is None or not self.preprocessing.target.per_step:
            return None
        return feature.real_steps(self.take(feature.array, start, stop))

    @property
    def scored_task(self) -> Task:
        """The task of `scored_targets`."""
        return task_of(self.preprocessing.target.scored, self.preprocessing.series.horizon)

    def scored_targets(self, start: int = 0, stop: int | None = None) -> Array:
        """`targets`, with a row for each real step if there is a target for each."""
        truth, steps = self.targets(start, stop), self.counted_steps(start, stop)
        return truth if steps is None else truth[steps].reshape(-1, *self.preprocessing.target.scored.shape)

    def last_values(self, stop: int | None = None) -> Array:
        """The forecast that repeats each window's last value, shaped like `targets()`. For series only."""
        target = self.preprocessing.target
        repeated = np.tile(self.take("last", 0, stop), self.preprocessing.series.horizon)
        return target.to_user_units(repeated.reshape(len(repeated), *target.shape))


def window_steps(preprocessing: Preprocessing, name: str) -> Array | None:
    """Which rows of a stored array an example takes, relative to its own; None for its own row alone."""
    if (
        preprocessing.kind != "series"
        or name in ("last", "weights", LOWEST)
        or name.startswith((CACHED, CONSTANT))
    ):
        return None
    if name == "targets":
        return np.arange(1, preprocessing.series.horizon + 1, dtype=np.int32)
    ahead = preprocessing.series.horizon if name.startswith(KNOWN_AHEAD) else 0
    return np.arange(1 - preprocessing.series.window, 1 + ahead, dtype=np.int32)


class Fold(NamedTuple):
    """Stored rows."""

    train: Array
    validation: Array


@dataclass(frozen=True)
class Dataset:
    """The three splits. They share arrays, except for one that has files of its own.

    With `folds`, `train` is all but the test rows, and `validation` those of them that some fold holds out.
    """

    preprocessing: Preprocessing
    train: Examples
    validation: Examples
    test: Examples
    notes: tuple[str, ...] = ()
    folds: tuple[Fold, ...] = ()
    times: Array | None = None
    """Those of the stored rows, if folds go by time."""
    refit_rows: Array | None = None
    """After a backtest, the saved model is trained on these: the windows of all the history."""

    @cached_property
    def by_fold(self) -> list[tuple[Examples, Examples]]:
        """The training and validation examples of each fold or, with no folds, just the data set's own."""
        return [
            (replace(self.train, rows=fold.train), replace(self.validation, rows=fold.validation))
            for fold in self.folds
        ] or [(self.train, self.validation)]

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any stored value, its meaning or the split does. Checkpoints hold it."""
        return self._first_look[1]

    def check_unchanged(self) -> None:
        """Raise if a mapped file no longer holds what `fingerprint` saw. Cheap unless one was written to."""
        files, fingerprint = self._first_look
        touched = [file for file in files if file.was_touched()]
        if touched and (
            any(file.is_truncated for file in files)
            or self._checksum(map(as_on_disk, self._stored_arrays())) != fingerprint
        ):
            raise DataError(
                f"{touched[0].path} was changed while the run was reading it, so nothing more is saved. Put "
                "its contents back and pass --resume, or train on the new ones with --overwrite."
            )

    @cached_property
    def _first_look(self) -> tuple[list[MappedFile], str]:
        arrays = self._stored_arrays()
        return mapped_files(map(as_on_disk, arrays)), self._checksum(arrays)

    def _stored_arrays(self) -> list[Array]:
        apart = [part for part in (self.test, self.validation) if part.arrays is not self.train.arrays]
        return [array for part in (self.train, *apart) for array in part.arrays.values()]

    def _checksum(self, stored: Iterable[Array]) -> str:
        arrays = [self.train.rows, self.validation.rows, self.test.rows, *stored]
        arrays += [rows for fold in self.folds for rows in fold]
        # Fitted statistics follow from the arrays, but their last bits may differ between machines.
        target = self.preprocessing.target
        meanings = [
            (target.names, target.classes, target.offsets, target.units, self.preprocessing.array_shape),
            [(column.name, column.categories) for column in self.preprocessing.columns],
            [(number.offset, number.unit) for number in self.preprocessing.numbers],
            *((head.classes, head.offsets, head.units) for head in target.heads),
        ]
        checksum = zlib.crc32(json.dumps(meanings).encode())
        for array in arrays:
            checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
        return f"{len(self.train)}-{len(self.validation)}-{len(self.test)}-{checksum:08x}"


def divide(
    preprocessing: Preprocessing,
    arrays: Mapping[str, Array],
    parts: Array,
    test: Examples | None,
    groups: Array | None = None,
    written: Mapping[str, Cells] | None = None,
    **origins: Array,
) -> Dataset:
    """The data set, with `test` in place of the test part where that has a file of its own."""
    splits = [
        Examples(
            preprocessing, arrays, rows_of(parts, part), origins=origins, groups=groups, written=written or {}
        )
        for part in (TRAIN, VALIDATION, TEST)
    ]
    return Dataset(preprocessing, splits[TRAIN], splits[VALIDATION], splits[TEST] if test is None else test)


def gather(preprocessing: Preprocessing, stored: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    """The batch that `rows` picks from the stored arrays. Windows of a series or text are cut here."""
    if TEXT in stored:
        places = rows[:, None] + graph.arange(preprocessing.array_shape[0] + 1)
        spans = graph.take(stored[TEXT], places).cast("int")
        return {name: spans[:, _PARTS_OF_TEXT[name]] for name in ("input", "targets")}
    raw = {}
    for name, array in stored.items():
        steps = window_steps(preprocessing, name)
        raw[name] = graph.take(array, rows if steps is None else rows[:, None] + graph.constant(steps))
    if "targets" in raw:
        raw["targets"] = raw["targets"].reshape(BATCH, *preprocessing.target.shape)
    return raw
