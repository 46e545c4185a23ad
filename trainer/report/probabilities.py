"""How good a classifier's probabilities are: precision-recall and calibration (reliability) curves."""

from xml.etree.ElementTree import Element

import numpy as np

from trainer.data.preprocessing import Array
from trainer.report.charts import Axis, Trace, chart
from trainer.report.markup import card, shortened
from trainer.report.outcomes import Outcomes, Ranking
from trainer.tasks.thresholds import USUAL, Cuts

_COLOURS = ("first", "third", "fourth", "fifth", "sixth", "second")
_FEWEST_BINS, _MOST_BINS = 3, 12
_FINE_BINS = 2**16


def probability_cards(outcomes: Outcomes) -> list[Element]:
    if outcomes.confidence is None:
        return []
    curves = _precision_recall(outcomes.ranking, outcomes.split) if outcomes.ranking else None
    return [*([] if curves is None else [curves]), _calibration(outcomes)]


def _percent(value: float) -> str:
    return f"{100 * value:.4g}%"


def _precision_recall(ranking: Ranking, split: str) -> Element | None:
    """None if no class occurs."""
    scores = {
        index: _cuts(ranking, index).average_precision
        for index in np.flatnonzero(ranking.are_positive.any(axis=0)).tolist()
    }
    if not scores:
        return None
    order = sorted(scores, key=lambda index: -scores[index])
    places = np.linspace(0, len(order) - 1, min(len(order), len(_COLOURS))).round().astype(int)
    lines, marks, is_single = [], [], len(ranking.names) == 1
    for place, colour in zip(places.tolist(), _COLOURS, strict=False):
        index = order[place]
        cuts, name = _cuts(ranking, index), f"{shortened(ranking.names[index])} ({scores[index]:.2f})"
        # Precision holds from the recall before, which makes the area under the line the average precision.
        gains = np.flatnonzero(np.diff(cuts.hits)) + 1
        recall = np.stack([cuts.recall[gains - 1], cuts.recall[gains]], axis=1).ravel()
        lines.append(Trace(name, recall, cuts.precision[gains].repeat(2), colour))
        accepted = ranking.are_chosen[:, index]
        if count := np.count_nonzero(accepted):
            hits = np.count_nonzero(accepted & ranking.are_positive[:, index])
            point = np.array([hits / cuts.hits[-1]]), np.array([hits / count])
            label = _threshold_name(ranking) if is_single else ""
            marks.append(Trace(label, *point, "best" if is_single else colour, "mark"))
    hint = f"Of the {split} examples, at every threshold, with the average precision in brackets."
    if is_single:
        share = np.full(2, ranking.are_positive.mean())
        lines.append(Trace("guessing", np.array([0, 1]), share, "muted", "dashes"))
        hint += "" if marks else f" None lies above the {_threshold_name(ranking)}."
    else:
        hint += " A dot marks the model's own decisions."
    if len(order) > len(places):
        hint += f" These are {len(places)} of {len(order):,}, from the best to the worst."
    across, up = (Axis(name, _percent, (0, 1)) for name in ("recall", "precision"))
    return card("Precision and recall", hint, chart([*lines, *marks], across, up))


def _cuts(ranking: Ranking, index: int) -> Cuts:
    return Cuts.of(ranking.probabilities[:, index], ranking.are_positive[:, index])


def _threshold_name(ranking: Ranking) -> str:
    return f"threshold {(ranking.thresholds or (USUAL,))[0]:.3g}"


def _calibration(outcomes: Outcomes) -> Element:
    ranking, marks = outcomes.ranking, []
    if ranking and not ranking.are_rivals:
        given, observed = _reliability(ranking.probabilities.ravel(), ranking.are_positive.ravel())
        subject = repr(shortened(ranking.names[0])) if len(ranking.names) == 1 else "a label"
        across, up = f"probability of {subject}", "share that has it"
        thresholds = set(ranking.thresholds or (USUAL,))
    else:
        shown = outcomes.without_padding()
        assert shown.confidence is not None
        given, observed = _reliability(shown.confidence.ravel(), (shown.actual == shown.predicted).ravel())
        across, up, thresholds = "probability of the predicted class", "share that is right", set()
    # A rare class never gets a high probability, and would be lost in a corner.
    top = min(1.1 * max(given.max(), observed.max(), *(thresholds if len(thresholds) == 1 else ())), 1)
    ends = np.array([0, top])
    if ranking and len(thresholds) == 1:
        marks.append(Trace(_threshold_name(ranking), np.full(2, max(thresholds)), ends, "best", "dashes"))
    traces = [
        Trace("calibrated", ends, ends, "muted", "dashes"),
        *marks,
        Trace("model", given, observed, "first"),
        Trace("", given, observed, "first", "dots"),
    ]
    hint = f"The {outcomes.split} examples, grouped by probability. Below the diagonal, it is too high."
    return card("Calibration", hint, chart(traces, Axis(across, _percent), Axis(up, _percent)))


def _reliability(probabilities: Array, are_positive: Array) -> tuple[Array, Array]:
    """The mean probability and the share of positives in each bin.

    Bins of equal width would be nearly empty for a rare class, and bins of equal size would nearly all lie
    at 0. These hold about equal variance, p(1 - p), which is what their evidence grows with.
    """
    fine = (np.sqrt(probabilities) * _FINE_BINS).astype(np.int32)
    counts, sums, hits = (np.bincount(fine, each) for each in (None, probabilities, are_positive))
    variances = sums * (1 - sums / np.maximum(counts, 1))
    bins = min(max(int(1.5 * np.sqrt(variances.sum())), _FEWEST_BINS), _MOST_BINS)
    # Sure rows have no variance, but still deserve a bin at each end.
    weights = variances / max(variances.sum(), 1e-30) + 0.5 * counts / counts.sum()
    coarse = np.minimum((weights.cumsum() - weights / 2) / weights.sum() * bins, bins - 1).astype(np.int32)
    counts, sums, hits = (np.bincount(coarse, each) for each in (counts, sums, hits))
    return sums[counts > 0] / counts[counts > 0], hits[counts > 0] / counts[counts > 0]
