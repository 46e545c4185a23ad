"""Cross-validation: cutting the rows that are not test rows into folds."""

import dataclasses
import heapq

import numpy as np

from trainer.config import specs
from trainer.data.preprocessing import Array
from trainer.datasets.examples import Dataset, Examples, Fold
from trainer.datasets.heads import strata_of

# Folds whose training rows differ by no more than this fraction are cut to one size, and so share a program.
_TRIMMED_FRACTION = 0.02
# Groups of up to this many rows are dealt out in turn, whatever their sizes.
_SMALL_GROUP_FRACTION = 1e-4


def with_folds(dataset: Dataset, split: specs.SplitConfig, seed: int) -> Dataset:
    """A data set that has no validation rows yet, with the folds of its training rows as those."""
    examples, random = dataset.train, np.random.default_rng([seed, split.folds])
    rows, strata = examples.rows, np.zeros(len(examples), np.int32)
    if dataset.times is not None:
        blocks = _blocks_in_time(dataset.times[rows], split)
        folds = [Fold(rows[blocks < index], rows[blocks == index]) for index in range(split.folds)]
    else:
        if split.stratify and (classes := _classes(examples, split)) is not None:
            strata = classes
        groups = np.arange(len(rows)) if examples.groups is None else examples.groups[rows]
        numbers = _deal(groups, strata, split, random)
        trained = _evened([np.flatnonzero(numbers != index) for index in range(split.folds)], strata, random)
        folds = [Fold(rows[own], rows[numbers == index]) for index, own in enumerate(trained)]
    scored = np.sort(np.concatenate([fold.validation for fold in folds]))
    return dataclasses.replace(
        dataset, validation=dataclasses.replace(examples, rows=scored), folds=tuple(folds)
    )


def _classes(examples: Examples, split: specs.SplitConfig) -> Array | None:
    target = examples.preprocessing.target
    if not any(part.classes for part in target.parts):
        return None
    if (strata := strata_of(target, examples.take("targets"))) is None:
        return None
    names = next(part.classes for part in target.parts if part.classes)
    counts = np.bincount(strata, minlength=len(names))[: len(names)]
    rarest = int(np.where(counts > 0, counts, len(strata) + 1).argmin())
    if (count := int(counts[rarest])) < split.folds:
        fewer = f"Set folds to {count}, add" if count > 1 else "Add"
        raise split.error(
            f"{split.folds} folds need as many rows of each class, but '{names[rarest]}' has {count} outside "
            f"the test rows. {fewer} rows of that class, or set `stratify: false` to let some folds lack it.",
            "folds",
        )
    return strata


def _deal(groups: Array, strata: Array, split: specs.SplitConfig, random: np.random.Generator) -> Array:
    """The fold of each row. A group counts toward the rarest class among its rows."""
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    if len(sizes) < split.folds:
        noun = f"values of '{split.group}'" if split.group else "different rows"
        fix = f"Set folds to {len(sizes)} or fewer." if len(sizes) > 1 else "Leave folds out."
        message = (
            f"{split.folds} folds need as many {noun}, but outside the test rows there are {len(sizes)}."
        )
        raise split.error(f"{message} {fix}", "folds")
    rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"), kind="stable")
    of_groups = np.full(len(sizes), len(rarity))
    np.minimum.at(of_groups, groups, rarity[strata])
    # By where groups first appear, so that their codes make no difference.
    order = np.argsort(firsts)[random.permutation(len(sizes))]
    is_large = sizes > max(_SMALL_GROUP_FRACTION * len(groups), 1)
    order = order[np.lexsort((-(sizes * is_large)[order], of_groups[order]))]

    numbers, totals = np.empty(len(sizes), np.int32), np.zeros(split.folds, np.int64)
    for own in np.split(order, np.flatnonzero(np.diff(of_groups[order])) + 1):
        # Each large group, largest first, joins the fold that has least of its class, and then least in all.
        lightest = [(0, int(total), fold) for fold, total in enumerate(totals)]
        heapq.heapify(lightest)
        for group in own[is_large[own]].tolist():
            of_class, total, numbers[group] = lightest[0]
            size = int(sizes[group])
            heapq.heapreplace(lightest, (of_class + size, total + size, lightest[0][2]))
        small = own[~is_large[own]]
        numbers[small] = _turns(sorted(lightest), len(small))
        np.add.at(totals, numbers[own], sizes[own])
    of_rows: Array = numbers[groups]
    return of_rows


def _turns(loads: list[tuple[int, int, int]], count: int) -> Array:
    """A fold for each of `count` single rows, which fill up the folds that have least first."""
    starts, _, folds = np.array(loads).T
    level = (starts.sum() + count) // len(folds) + 1
    heights = [np.arange(start, level) for start in starts]
    places = np.repeat(folds, list(map(len, heights)))
    chosen: Array = places[np.argsort(np.concatenate(heights), kind="stable")[:count]]
    return chosen


def _evened(trained: list[Array], strata: Array, random: np.random.Generator) -> list[Array]:
    """Each fold's training rows, less the odd few of the commonest class that the smallest fold lacks."""
    least, counts = min(map(len, trained)), np.bincount(strata)
    evened = []
    for own in trained:
        common = np.flatnonzero(strata[own] == counts.argmax())
        if (extra := len(own) - least) <= min(max(_TRIMMED_FRACTION * least, 1), len(common) // 2):
            own = np.delete(own, random.choice(common, extra, replace=False))
        evened.append(own)
    return evened


def _blocks_in_time(times: Array, split: specs.SplitConfig) -> Array:
    """The fold that each row validates, or -1 for the earlier half, which every fold trains on.

    Equal times stay in one block, and a row with no time is never held out.
    """
    _, moments, sizes = np.unique(np.nan_to_num(times, nan=-np.inf), return_inverse=True, return_counts=True)
    if len(sizes) <= split.folds:
        fix = f"Set folds to {len(sizes) - 1} or fewer." if len(sizes) > 2 else "Leave folds out."
        raise split.error(
            f"{split.folds} folds need {split.folds + 1} different values of '{split.time}' before the test "
            f"rows, but there are {len(sizes)}. {fix}",
            "folds",
        )
    rows_before, starts = np.cumsum(sizes) - sizes, [0]
    for index in range(split.folds):
        nearest = int(np.abs(rows_before - len(times) * (1 + index / split.folds) / 2).argmin())
        starts.append(min(max(nearest, starts[-1] + 1), len(sizes) - split.folds + index))
    return np.searchsorted(starts[1:], moments, "right") - 1
