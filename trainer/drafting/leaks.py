"""Finding a column from which the target can be read off."""

import numpy as np

from trainer.data.columns import Parsed

_FEWEST_ROWS, _MOST_ROWS = 30, 20_000
# The share of the target's variation that a column may leave unexplained, and still give it away.
_UNEXPLAINED = 0.02


def gives_away(column: Parsed, target: Parsed, is_class: bool) -> bool:
    """Whether rows that are nearest in the column nearly always agree in the target.

    That holds for a copy, a recoding, any smooth function, and a column that is filled in for one class only.
    """
    known = np.flatnonzero(~target.is_missing())
    # Shuffled, so that the order of the file cannot make rows with equal values agree.
    rows = np.random.default_rng(0).choice(known, min(len(known), _MOST_ROWS), replace=False)
    if len(rows) < _FEWEST_ROWS:
        return False
    values, truth = _ranks(column.values[rows]), _ranks(target.values[rows])
    order = np.argsort(values, kind="stable")
    by_chance, by_column = np.diff(truth) ** 2, np.diff(truth[order]) ** 2
    if is_class:
        by_chance, by_column = np.sign(by_chance), np.sign(by_column)
    are_tied = np.diff(values[order]) == 0
    if 2 * np.count_nonzero(are_tied) >= len(rows):
        by_column = by_column[are_tied]
    elif column.type == "category":
        return False
    elif is_class and by_column.sum() < len(np.unique(truth)) <= len(rows) / 10:
        # Each class has a range of the column to itself.
        return True
    return bool(by_column.mean() < _UNEXPLAINED * by_chance.mean())


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share a rank, and missing ones come last."""
    return np.searchsorted(np.sort(values), values).astype(np.float64)
