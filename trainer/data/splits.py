"""Dividing rows among training, validation and test."""

import math
from typing import NamedTuple

import numpy as np

from trainer.data.notes import Notes
from trainer.data.preprocessing import Array

TRAIN, VALIDATION, TEST = 0, 1, 2


class Fractions(NamedTuple):
    validation: float
    test: float


def split_randomly(
    row_count: int, fractions: Fractions, seed: int, classes: Array | None = None, copies: Array | None = None
) -> Array:
    """The part of each row. Every class keeps its fraction, and at least one training row.

    Rows with the same number in `copies` are drawn as one. The numbers first appear in order, from 0.
    """
    if copies is not None:
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(copies), prepend=-1))
        of_firsts = split_randomly(len(firsts), fractions, seed, None if classes is None else classes[firsts])
        of_rows: Array = of_firsts[copies]
        return of_rows
    remaining = np.random.default_rng(seed).permutation(row_count)
    if classes is None:
        classes = np.zeros(row_count, np.uint8)
    classes = classes.astype(np.min_scalar_type(int(classes.max(initial=0))))
    parts = np.full(row_count, TRAIN, np.uint8)
    for part, fraction in ((TEST, fractions.test), (VALIDATION, fractions.validation)):
        held_out = _hold_out(classes[remaining], round(row_count * fraction))
        parts[remaining[held_out]] = part
        remaining = remaining[~held_out]
    return parts


def _hold_out(classes: Array, count: int) -> Array:
    """A mask of `count` rows: the first of each class, in proportion to its size, and never its last."""
    sizes = np.bincount(classes)
    count = min(count, len(classes) - int(np.count_nonzero(sizes)))
    if count <= 0:
        return np.zeros(len(classes), bool)
    ranks = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    class_sizes = np.repeat(sizes, sizes)
    depths = np.empty(len(classes))
    depths[np.argsort(classes, kind="stable")] = np.where(
        ranks == class_sizes - 1, 2, (ranks + 0.5) / class_sizes
    )
    limit = np.partition(depths, count - 1)[count - 1]
    held_out: Array = depths < limit
    held_out[np.flatnonzero(depths == limit)[: count - np.count_nonzero(held_out)]] = True
    return held_out


def split_by_group(groups: Array, fractions: Fractions, seed: int) -> Array:
    """The part of each row, with equal `groups` in one part whatever their codes are."""
    _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
    places = np.empty(len(first_rows), np.int64)
    places[np.argsort(first_rows)] = np.random.default_rng(seed).permutation(len(first_rows))
    return split_in_order(places[groups], fractions)


def own_groups(name: str, codes: Array, is_missing: Array, notes: Notes) -> Array:
    """The codes of a column of groups, with a new one for each row that has none."""
    notes.count("Rows with no value in {}, each a group of its own", np.count_nonzero(is_missing), name)
    return np.where(is_missing, codes.max() + np.cumsum(is_missing), codes)


def split_by_time(name: str, times: Array, fractions: Fractions, notes: Notes) -> Array:
    """A row with no time cannot be shown to come later, so it is never held out."""
    is_missing = np.isnan(times)
    notes.count("Rows with no value in {}, kept for training", np.count_nonzero(is_missing), name)
    return split_in_order(np.where(is_missing, -np.inf, times), fractions)


def periods(times: Array) -> Array:
    """A stretch of time for each row, since the errors of neighbouring rows go together.

    The usual tenth that is held out has as many stretches as each has rows.
    """
    ranks = np.searchsorted(np.sort(times), times)
    return ranks // max(math.isqrt(len(times) // 10), 1)


def split_in_order(times: Array, fractions: Fractions) -> Array:
    """The part of each row, with the latest held out and equal `times` in one part."""
    _, moments, sizes = np.unique(times, return_inverse=True, return_counts=True)
    rows_before = np.append(0, np.cumsum(sizes))
    parts = np.full(len(sizes), TRAIN, np.uint8)
    end = len(sizes)
    for part, fraction in ((TEST, fractions.test), (VALIDATION, fractions.validation)):
        count = round(len(times) * fraction)
        if count and end > 1:
            start = 1 + int(np.abs(rows_before[end] - rows_before[1:end] - count).argmin())
            parts[start:end], end = part, start
    row_parts: Array = parts[moments]
    return row_parts


def rows_of(parts: Array, part: int) -> Array:
    return np.flatnonzero(parts == part).astype(np.int32)
