"""Telling a target of counts from one of numbered classes."""

import numpy as np

from trainer.data import ColumnSurvey
from trainer.drafting.columns import words_of

_COUNT_WORDS = {"count", "counts", "cnt", "qty", "quantity", "units", "total", "amount", "sold", "visits"}
_COUNT_PREFIXES = {"n", "num", "nb", "nr", "number"}
_CLASS_WORDS = {"class", "label", "category", "type", "kind", "code", "id", "group", "cluster", "status"}
_LARGEST = 1000


def are_counts(column: ColumnSurvey) -> bool:
    """Whether a few whole numbers are named as counts, or rise to one peak and thin out as counts do."""
    words, values = words_of(column.name), column.parsed.values[~column.parsed.is_missing()]
    if column.distinct < 3 or values.min() < 0 or _CLASS_WORDS & set(words[-1:]):
        return False
    if _COUNT_WORDS & set(words) or (len(words) > 1 and words[0] in _COUNT_PREFIXES):
        return True
    if column.distinct < 4 or values.max() > _LARGEST:
        return False
    # Zero is left out, since many counts have a second peak there.
    sizes = np.bincount(values.astype(np.int64))[max(int(values.min()), 1) :]
    peak = int(sizes.argmax())
    has_thin_tail = sizes[-1] <= max(len(values) / column.distinct / 3, 1) and sizes[-1] < sizes[peak] / 2
    return bool(has_thin_tail and _falls(sizes[peak:]) and _falls(sizes[peak::-1]))


def _falls(sizes: np.ndarray) -> bool:
    """Whether no size exceeds an earlier one by more than three standard errors."""
    least = np.minimum.accumulate(sizes)
    return bool((sizes - least <= 3 * np.sqrt(sizes + least)).all())
