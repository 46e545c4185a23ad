"""Telling a target of counts or other amounts from one of numbered classes."""

import math
import re

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.columns import words_of

_COUNT_WORDS = {
    *("count", "counts", "cnt", "qty", "quantity", "units", "total", "amount", "sold", "sales", "demand"),
    *("visits", "orders", "purchases", "claims", "goals", "children", "defects", "calls", "accidents"),
}
_COUNT_PREFIXES = {"n", "num", "nb", "nr", "number"}
_CLASS_WORDS = {
    *(
        "class",
        "label",
        "category",
        "cat",
        "type",
        "kind",
        "code",
        "id",
        "group",
        "cluster",
        "status",
        "state",
    ),
    *("rating", "stars", "grade", "stage", "level", "severity", "quality", "priority", "tier", "segment"),
}
_LARGEST = 1000
# No real counts follow a formula exactly, so further rows would only count against it.
_MOST_ROWS = 300
# The natural logarithm of the odds that counts must have, and of those that a name such as `rooms` gives.
_LOG_ODDS, _LOG_ODDS_OF_PLURAL = 0.5, 4
# Against classes that are not numbered in turn.
_LOG_ODDS_OF_CODES = 4
# Fewer values that do not repeat may be stray codes.
_FEWEST_SCATTERED = 6
_PLURAL = re.compile(r"(?!species|series|classes|labels|types)[a-z]{2,}[^aiosu]s")


def are_counts(column: ColumnSurvey) -> bool:
    """Whether a few whole numbers are named as counts, or are far likelier to be counts than classes."""
    words, values = words_of(column.name), column.parsed.values[~column.parsed.is_missing()]
    if column.distinct < 3 or values.min() < 0:
        return False
    if len(words) > 1 and words[0] in _COUNT_PREFIXES:
        return True
    if _CLASS_WORDS & set(words[-1:]):
        return False
    if _COUNT_WORDS & set(words):
        return True
    if column.distinct < 4 or values.max() > _LARGEST:
        return False
    sizes = np.bincount(values.astype(np.int64)) * min(_MOST_ROWS / len(values), 1)
    least = int(values.min())
    # Counts may start at 1, as guests do, or at a minimum order.
    as_counts = [_as_counts(sizes[start:]) - start.bit_length() for start in {0, min(least, 1), least}]
    by_name = _LOG_ODDS_OF_PLURAL * any(map(_PLURAL.fullmatch, words[-1:]))
    # Classes are numbered in turn, or are any few codes such as 200 and 404.
    as_codes = (
        _as_classes(sizes[sizes > 0]) - math.log(math.comb(len(sizes), column.distinct)) - _LOG_ODDS_OF_CODES
    )
    return max(as_counts) - max(_as_classes(sizes[min(least, 1) :]), as_codes) + by_name > _LOG_ODDS


def seldom_repeat(column: ColumnSurvey) -> bool:
    """Whether most of a few whole numbers are in one row each, as rare claims are, and so make no classes."""
    values, rows = np.unique(column.parsed.values[~column.parsed.is_missing()], return_counts=True)
    if len(values) < _FEWEST_SCATTERED or _CLASS_WORDS & set(words_of(column.name)[-1:]):
        return False
    is_numbered_in_turn = values[-1] - values[0] < len(values)
    return not is_numbered_in_turn and 2 * int((rows == 1).sum()) > len(values)


def _as_counts(sizes: Array) -> float:
    """The log marginal likelihood of negative binomial counts, with or without extra zeros."""
    counts = np.arange(len(sizes))
    mean = max(float(sizes @ counts / sizes.sum()), 0.01)
    # The mean's prior spreads over a factor of 100, of which only this fifth matters.
    means, shapes, zeros = (
        axis[..., None]
        for axis in np.meshgrid(
            mean * np.geomspace(0.8, 2, 24),
            [0.5, 1, 2, 4, 8, 20, 1e3, 1e3],
            [0, 0, 0, 0, 0.1, 0.25, 0.4, 0.5],
        )
    )
    # Each probability is the one before it times a ratio.
    ratios = np.log((shapes + counts[:-1]) / counts[1:] * means / (means + shapes))
    logs = np.concatenate([-shapes * np.log1p(means / shapes), ratios], axis=-1).cumsum(axis=-1)
    logs += np.log1p(-zeros)
    logs[..., :1] = np.log(np.exp(logs[..., :1]) + zeros + 1e-300)
    return _log_mean(logs @ sizes) - math.log(5)


def _as_classes(sizes: Array) -> float:
    """The log marginal likelihood of classes with any frequencies, from even to very uneven (Dirichlet)."""
    logs = [
        math.lgamma(evenness * len(sizes))
        - math.lgamma(evenness * len(sizes) + sizes.sum())
        + sum(math.lgamma(evenness + size) - math.lgamma(evenness) for size in sizes.tolist())
        for evenness in (1, 3, 30)
    ]
    # Few tasks have many classes, and whoever numbers classes seldom skips one.
    return _log_mean(np.array(logs)) - 2 * math.log(len(sizes) / 4) - int(np.count_nonzero(sizes == 0))


def _log_mean(logs: Array) -> float:
    return float(np.logaddexp.reduce(logs, axis=None) - math.log(logs.size))
