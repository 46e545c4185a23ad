"""Permutation importance: how much worse a model scores when one column is shuffled among the rows.

Columns are shuffled as they are stored, before they are encoded, so all that one gives moves together. In a
series, a column's whole window moves to another example. Work is counted as in `buckets`, and never timed.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from trainer.data.preprocessing import Array, Preprocessing
from trainer.datasets.examples import CACHED, Examples
from trainer.errors import DataError
from trainer.features import features_of
from trainer.model.branches import Branch, find_branches, with_branches
from trainer.model.buckets import Buckets, forward_counts
from trainer.model.inference import ScoredBatch
from trainer.model.model import Model
from trainer.model.scoring import Tally
from trainer.tasks.scores import Scores, history_key

# Copying one value on the host, adding a row's output to the scores, and finishing one set of scores.
_COPY_WORK, _SCORE_WORK, _PASS_WORK = 200, 4000, 5e7
# Small passes are run together, up to this many stored values.
_STACKED_VALUES = 1 << 20

# Where a column is stored: each array's name, and its part of that array's last axis.
Places = Mapping[str, slice]


class Change(TypedDict):
    """The mean over the shuffles, and the standard deviation among them. None where a score is undefined."""

    change: float | None
    std: float | None


class ColumnImportance(TypedDict):
    column: str
    importance: float | None
    """The rise in the loss, as a mean over the shuffles."""
    std: float | None
    metrics: dict[str, Change]
    """What happens to the main metric or, with heads, to each head's loss and main metric."""


class Importances(TypedDict):
    rows: int
    repeats: int
    scores: dict[str, float | None]
    """With nothing shuffled."""
    columns: list[ColumnImportance]
    """The most important first."""


def has_columns(preprocessing: Preprocessing) -> bool:
    return preprocessing.kind in ("table", "series")


class Shuffler:
    """Measures the columns of a model on samples of some examples, and counts beforehand what that costs."""

    def __init__(self, model: Model, examples: Examples) -> None:
        self._model, self._examples = model, examples
        self._branches = find_branches(model, examples.cached_shapes)
        self.columns = _places(examples.preprocessing, self._branches)
        series = examples.preprocessing.series
        self._span = np.arange(1 - series.window, series.horizon + 1) if series.window else np.zeros(1, int)

        preprocessing, network = model.definition.preprocessing, model.network
        first_rows = dataclasses.replace(examples, rows=examples.rows[:1000])
        steps = Buckets(preprocessing, network).usual_length(first_rows)
        shapes = {name: branch.shape for name, branch in self._branches.items()}
        counts = forward_counts(preprocessing, network, steps, examples.cached_shapes)
        self.row_work = counts.row_work
        """Of a plain pass over one example."""
        rest, self._once = self.row_work, 0
        if shapes != examples.cached_shapes:
            rest = forward_counts(preprocessing, network, steps, shapes).row_work
        if shapes.keys() - examples.cached_shapes.keys():
            self._once = forward_counts(preprocessing, network, steps).row_work
        shared = [array for name, array in examples.arrays.items() if not self._is_whole(name)]
        values = len(self._span) * sum(math.prod(array.shape[1:]) for array in shared)
        outputs = math.prod(preprocessing.target.output_shape)
        self._each = rest + counts.lookup_work + _COPY_WORK * values + _SCORE_WORK * outputs

    def _is_whole(self, array: str) -> bool:
        return array in features_of(self._examples.preprocessing).named or array.startswith(CACHED)

    def affordable_rows(self, work: float, repeats: int) -> int:
        """How many of the examples can be measured with that much work."""
        passes = 1 + len(self.columns) * repeats
        rows = (work - passes * _PASS_WORK) / (self._once + passes * self._each)
        return min(max(int(rows), 0), len(self._examples))

    def measure(
        self, rows: int, repeats: int, seed: int, progress: Callable[[int, int], None] | None = None
    ) -> Importances:
        """On a random sample of `rows` examples. Every column is given the same shuffles."""
        random = np.random.default_rng(seed)
        sample = self._sample(np.sort(random.choice(len(self._examples), rows, replace=False)))
        orders = [random.permutation(rows) for _ in range(repeats)]
        passes: list[tuple[Places, Array]] = [({}, orders[0])]
        passes += itertools.product(self.columns.values(), orders)
        found = []
        for batch in self._scored(sample, passes):
            tally = Tally(self._model.definition, sample)
            tally.add(batch)
            found.append(self._main(tally.scores()))
            if progress:
                progress(len(found), len(passes))
        if found[0]["loss"] is None:
            raise DataError("The loss on these rows overflows. Check them for an extreme value.")
        values = np.array([list(each.values()) for each in found], np.float64)
        changes = (values[1:] - values[0]).reshape(len(self.columns), repeats, -1)
        columns: list[ColumnImportance] = []
        for name, means, stds in zip(self.columns, changes.mean(1), changes.std(1, ddof=1), strict=True):
            metrics: dict[str, Change] = {
                key: {"change": _defined(mean), "std": _defined(std)}
                for key, mean, std in zip(found[0], means, stds, strict=True)
            }
            loss = metrics.pop("loss")
            columns.append(
                {"column": name, "importance": loss["change"], "std": loss["std"], "metrics": metrics}
            )
        columns.sort(key=lambda each: -math.inf if each["importance"] is None else -each["importance"])
        return {"rows": rows, "repeats": repeats, "scores": found[0], "columns": columns}

    def _sample(self, positions: Array) -> Examples:
        """Those examples with arrays of their own, in which no two windows share a row."""
        examples = self._examples
        stored = (examples.rows[positions, None] + self._span).ravel()
        arrays = {name: array[stored] for name, array in examples.arrays.items()}
        return with_branches(self._model, self._packed(arrays), self._branches)

    def _packed(self, arrays: Mapping[str, Array]) -> Examples:
        rows = np.arange(-self._span[0], len(arrays["targets"]), len(self._span), dtype=np.int32)
        return Examples(self._examples.preprocessing, arrays, rows)

    def _scored(self, sample: Examples, passes: Sequence[tuple[Places, Array]]) -> Iterator[ScoredBatch]:
        """The whole sample as one batch, for each pass."""
        count = len(sample)
        together = max(_STACKED_VALUES // sum(array.size for array in sample.arrays.values()), 1)
        for first in range(0, len(passes), together):
            copies = [self._shuffled(sample, *each) for each in passes[first : first + together]]
            arrays = copies[0]
            if len(copies) > 1:
                arrays = {name: np.concatenate([each[name] for each in copies]) for name in arrays}
            batches = [batch[2:] for batch in self._model.inference.score(self._packed(arrays))]
            results = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
            for start in range(0, len(copies) * count, count):
                yield ScoredBatch(0, count, *(each[start : start + count] for each in results))

    def _shuffled(self, sample: Examples, places: Places, order: Array) -> dict[str, Array]:
        arrays, length = dict(sample.arrays), len(self._span)
        stored = (order[:, None] * length + np.arange(length)).ravel()
        for name, part in places.items():
            arrays[name] = sample.arrays[name].copy()
            arrays[name][..., part] = sample.arrays[name][stored, ..., part]
        return arrays

    def _main(self, scores: Scores) -> dict[str, float | None]:
        """The loss, then each task's main metric."""
        definition, main = self._model.definition, {"loss": scores["loss"]}
        heads: list[str | None] = [*definition.heads] or [None]
        for head, part in zip(heads, definition.parts, strict=True):
            own: Mapping[str, Any] = (scores if head is None else scores["heads"][head]) or {}
            main |= {history_key(name, head): own.get(name) for name in ("loss", part.task.metric_names[0])}
        return main


def _places(preprocessing: Preprocessing, branches: Mapping[str, Branch]) -> dict[str, dict[str, slice]]:
    features = features_of(preprocessing)
    places: dict[str, dict[str, slice]] = {feature.name: {} for feature in features.columns}
    for array, group in features.groups.items():
        start = 0
        for feature in group:
            stop = start + feature.stored_width
            places[feature.name][array] = slice(None) if array in features.named else slice(start, stop)
            start = stop
    for layer, branch in branches.items():
        places[features.named[branch.array].name][CACHED + layer] = slice(None)
    if preprocessing.target.relative:
        # A forecast is a change from the last value, which is part of the target's past.
        for index, name in enumerate(preprocessing.target.names):
            places.setdefault(name, {})["last"] = slice(index, index + 1)
    return places


def _defined(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
