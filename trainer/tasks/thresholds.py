"""The probability above which a class or a label is predicted, chosen for a metric."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainer.config import specs
from trainer.data.preprocessing import Array

USUAL = 0.5


@dataclass(frozen=True)
class Cuts:
    """Every way to cut rows that are ranked by probability, from accepting none to accepting all."""

    thresholds: Array
    accepted: Array
    hits: Array

    @staticmethod
    def of(probabilities: Array, is_positive: Array) -> "Cuts":
        distinct, counts = np.unique(probabilities, return_counts=True)
        positives = np.sort(probabilities[is_positive])
        above, below = np.append(distinct, np.float32(1))[::-1], np.append(np.float32(0), distinct)[::-1]
        # Halfway, so that another backend's rounding changes no decision. Neighbouring floats have no middle.
        middles = (above + below) / 2
        hits = len(positives) - np.searchsorted(positives, distinct[::-1])
        return Cuts(
            np.where(middles < above, middles, below), np.append(0, counts[::-1].cumsum()), np.append(0, hits)
        )

    @cached_property
    def precision(self) -> Array:
        return np.asarray(self.hits / np.maximum(self.accepted, 1))

    @cached_property
    def recall(self) -> Array:
        return np.asarray(self.hits / self.hits[-1])

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision[1:])


def best_threshold(rule: specs.Threshold, cuts: Cuts) -> tuple[float, bool]:
    """The threshold, and whether it reaches the rule's least value. If none does, it comes nearest."""
    positives, rows = cuts.hits[-1], cuts.accepted[-1]
    rejected_rightly = rows - positives - (cuts.accepted - cuts.hits)
    match rule.kind:
        case "min_precision":
            aims = [np.minimum(cuts.precision - rule.options, 0), cuts.recall, cuts.precision]
        case "min_recall":
            aims = [np.minimum(cuts.recall - rule.options, 0), cuts.precision, cuts.recall]
        case "f1":
            aims = [cuts.hits / (cuts.accepted + positives)]
        case "balanced_accuracy":
            aims = [cuts.hits * (rows - positives) + rejected_rightly * positives]
        case _:
            aims = [cuts.hits + rejected_rightly]
    best = np.arange(len(cuts.thresholds))
    if not cuts.thresholds[-1]:
        # No threshold accepts a probability of 0.
        best = best[:-1]
    for aim in (*aims, -abs(cuts.thresholds - USUAL)):
        best = best[aim[best] == aim[best].max()]
    # The shortest decimal that is the same float32.
    return float(str(cuts.thresholds[best[0]])), bool(aims[0][best[0]] >= 0)
