"""Finding a column from which the target can be read off."""

import math

import numpy as np

from trainer.data.parsing.columns import Parsed, are_missing
from trainer.data.preprocessing import Array

_FEWEST_ROWS, _MOST_ROWS = 30, 20_000
# The fraction of the target's variation that a column may leave unexplained, and still give it away.
_UNEXPLAINED = 0.02
# The fraction of it that time must explain, for a random split to flatter a model.
_EXPLAINED_BY_TIME = 0.25
_NO_COINCIDENCE = 1e-6


def gives_away(column: Parsed, target: Parsed, is_class: bool) -> bool:
    """Whether rows that are nearest in the column nearly always agree in the target.

    That holds for a copy, a recoding and any smooth function.
    """
    rows = _sample(~target.is_missing())
    if len(rows) < _FEWEST_ROWS:
        return False
    values, truth = _ranks(column.values[rows]), _ranks(target.values[rows])
    order = np.argsort(values, kind="stable")
    by_chance, by_column = _distances(np.diff(truth), is_class), _distances(np.diff(truth[order]), is_class)
    are_tied = np.diff(values[order]) == 0
    if 2 * np.count_nonzero(are_tied) >= len(rows):
        by_column = by_column[are_tied]
    elif column.type == "category":
        return False
    elif is_class and by_column.sum() < len(np.unique(truth)) <= len(rows) / 10:
        # Each class has a range of the column to itself.
        return True
    return bool(by_column.mean() < _UNEXPLAINED * by_chance.mean())


def marks_one_class(column: Parsed, target: Parsed, is_class: bool) -> bool:
    """Whether the column is filled in, or left empty, for one class only, as a reason for leaving is.

    Its commonest value, such as 0 or "none", may stand for empty. For a number, the two classes are the
    target's commonest value and all the others.
    """
    rows = _sample(~target.is_missing())
    if len(rows) < _FEWEST_ROWS:
        return False
    _, classes, sizes = np.unique(target.values[rows], return_inverse=True, return_counts=True)
    if not is_class:
        classes = (classes == sizes.argmax()).astype(np.int64)
        sizes = np.bincount(classes)
    is_missing, values = column.select(rows).is_missing(), _ranks(column.values[rows]).astype(np.int64)
    if column.type == "category":
        is_missing = are_missing(column.texts, ())[column.values[rows]]
    # An honest column may well have values that only a part of one class takes.
    marks = [(~is_missing, 0.0), (is_missing, 0.5), (values != np.bincount(values).argmax(), 0.5)]
    for is_marked, least_covered in marks:
        marked = np.bincount(classes[is_marked], minlength=len(sizes))
        count, size = marked.max(), sizes[marked.argmax()]
        is_pure = marked.sum() - count <= _UNEXPLAINED * marked.sum() * (1 - size / len(rows))
        if is_pure and count >= least_covered * size and (size / len(rows)) ** count < _NO_COINCIDENCE:
            return True
    return False


def spread_within(column: Parsed, target: Parsed, is_class: bool) -> float:
    """How much the target differs between rows with equal values, where 1 is as much as between any."""
    rows = _sample(~target.is_missing() & ~column.is_missing())
    order = np.argsort(column.values[rows], kind="stable")
    truth, are_tied = _ranks(target.values[rows]), np.diff(column.values[rows][order]) == 0
    if not are_tied.any() or not truth.any():
        return 1.0
    within = _distances(np.diff(truth[order])[are_tied], is_class)
    return float(within.mean() / _distances(np.diff(truth), is_class).mean())


def follows_time(time: Parsed, target: Parsed, is_class: bool, within: Parsed | None = None) -> bool:
    """Whether a row's target is far nearer to one at the next time than to one at any time.

    This is the rank von Neumann ratio. With `within`, only rows that agree in that column are compared.
    """
    rows = _sample(~target.is_missing() & ~time.is_missing())
    series = np.zeros(len(rows)) if within is None else _ranks(within.values[rows])
    truth, moments = _ranks(target.values[rows]), series * len(rows) + _ranks(time.values[rows])
    shuffled, ordered = np.argsort(series, kind="stable"), np.argsort(moments, kind="stable")
    by_chance = _distances(np.diff(truth[shuffled])[np.diff(series[shuffled]) == 0], is_class)
    _, starts, steps, sizes = np.unique(moments[ordered], True, True, True)
    places = np.flatnonzero(steps < len(starts) - 1)
    # Where several rows share a time, each is paired with another of those at the next.
    following = steps[places] + 1
    earlier, later = ordered[places], ordered[starts[following] + places % sizes[following]]
    by_time = _distances((truth[later] - truth[earlier])[series[later] == series[earlier]], is_class)
    if not (evidence := min(int(np.count_nonzero(by_chance)), len(by_time))):
        return False
    # The ratio has a standard error of about 1 / sqrt(pairs).
    margin = max(_EXPLAINED_BY_TIME, 4 / math.sqrt(evidence))
    return bool(by_time.mean() < (1 - margin) * by_chance.mean())


def _sample(is_usable: Array) -> Array:
    """Shuffled, so that the order of the file cannot make rows with equal values agree."""
    usable = np.flatnonzero(is_usable)
    return np.random.default_rng(0).choice(usable, min(len(usable), _MOST_ROWS), replace=False)


def _distances(differences: Array, is_class: bool) -> Array:
    distances: Array = differences != 0 if is_class else differences**2
    return distances


def _ranks(values: Array) -> Array:
    """Equal values share a rank, and missing ones come last."""
    return np.searchsorted(np.sort(values), values).astype(np.float64)
