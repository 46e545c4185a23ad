"""Scores of predictions. An undefined score is None."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from trainer.data.preprocessing import Array, Target
from trainer.tasks.intervals import accuracy_interval, rmse_interval
from trainer.tasks.scores import Scores

LOWER_IS_BETTER = frozenset({"loss", "rmse", "mae", "deviance", "pinball", "bits_per_character"})
# Past this, a confusion matrix is unreadable, and ranking every class would take longer than an epoch.
MAX_DETAILED_CLASSES = 100
# Ranking needs all its probabilities at once. Past this many, 64 MiB, it takes a random sample of them.
_MAX_RANKED_VALUES = 2**24


class Scorer(ABC):
    """Scores rows a batch at a time, so that their predictions are never held whole."""

    def __init__(self) -> None:
        self._row_means: list[Array] = []

    def add(self, predictions: Array, truth: Array) -> None:
        """Predictions are probabilities, or values in the units of `truth`."""
        with np.errstate(all="ignore"):
            self._row_means.append(self._add(predictions, truth).reshape(len(truth), -1).mean(axis=1))

    def scores(self, groups: Array | None = None) -> Scores:
        """Rows with equal `groups` are not independent, which widens the interval."""
        with np.errstate(all="ignore"):
            return self._scores(np.concatenate(self._row_means), groups)

    @abstractmethod
    def _add(self, predictions: Array, truth: Array) -> Array:
        """Returns the terms of the main score."""

    @abstractmethod
    def _scores(self, row_means: Array, groups: Array | None) -> Scores: ...


class RegressionScorer(Scorer):
    """Sums for each output of a regression. RMSE and MAE pool all errors, and R² is a mean over targets."""

    def __init__(self, target: Target, horizon: int) -> None:
        super().__init__()
        self.outputs = math.prod(target.shape) // horizon
        # A vector's entries are targets of their own. The pixels of an image make up one.
        self.is_vector = sum(size > 1 for size in target.shape) <= 1
        self.sums = np.zeros((4, self.outputs))
        self.counts = np.zeros(self.outputs, np.int64)

    @property
    def count(self) -> int:
        """Of the values so far. One that a forecast's truth lacks, as NaN, is not scored."""
        return int(self.counts.sum())

    def _add(self, predictions: Array, truth: Array) -> Array:
        """Returns the squared errors."""
        actual = truth.reshape(-1, self.outputs).astype(np.float64)
        is_missing = np.isnan(actual)
        if not self.count:
            # Measured from one of the values, a constant target has a variance of exactly zero.
            self.origin = np.nan_to_num(actual[is_missing.argmin(axis=0), np.arange(self.outputs)])
        error, offset = predictions.reshape(actual.shape) - actual, actual - self.origin
        self.counts += len(actual)
        if has_gaps := is_missing.any():
            error[is_missing] = offset[is_missing] = 0
            self.counts -= is_missing.sum(axis=0)
        squared: Array = error**2
        for total, values in zip(self.sums, (squared, abs(error), offset, offset**2), strict=True):
            total += values.sum(axis=0)
        if has_gaps:
            squared = squared.reshape(len(truth), -1)
            squared /= 1 - is_missing.reshape(squared.shape).mean(axis=1, keepdims=True)
        return squared

    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        metrics = self.error_metrics()
        return {"rmse": metrics["rmse"], "rmse_interval": rmse_interval(row_means, groups), **metrics}

    def error_metrics(self) -> Scores:
        squared, absolute, offset, squared_offset = (self.sums / self.counts)[:, self.counts > 0]
        variance = squared_offset - offset**2
        if not self.is_vector:
            squared, variance = squared.mean(keepdims=True), variance.mean(keepdims=True)
        varies = variance > 0
        return {
            "rmse": float(np.sqrt(squared.mean())),
            "mae": float(absolute.mean()),
            "r2": _mean((1 - squared[varies] / variance[varies]).tolist()),
        }


class ClassScorer(Scorer):
    """Counts for each class or binary target, and the probabilities that are to be ranked.

    With two classes, the scores are about `positive`, or the second if that is empty. With more, or with
    several binary targets, they are plain means over classes. `actual` turns the truth into class indexes,
    and `choose` the probabilities. Those `are_independent` if each is that of yes for a target of its own.
    """

    def __init__(
        self,
        target: Target,
        rows: int,
        positive: str,
        actual: Callable[[Array], Array],
        choose: Callable[[Array], Array],
        are_independent: bool,
    ) -> None:
        super().__init__()
        self.actual, self.choose, self.are_independent = actual, choose, are_independent
        self.width = target.output_shape[-1]
        self.is_binary = self.width == (1 if are_independent else 2)
        self.positive = int(not positive or positive == target.classes[1])
        self.named: Scores = {"positive": target.classes[self.positive]} if len(target.classes) == 2 else {}
        self.is_multilabel = self.are_independent and not self.is_binary
        self.classes = 2 if self.is_binary else self.width
        self.is_detailed = not self.is_multilabel and self.classes <= MAX_DETAILED_CLASSES
        self.counts = np.zeros((3, self.classes), np.int64)
        self.matrix = np.zeros(self.classes**2 if self.is_detailed else 0, np.int64)
        self.labels = rows * math.prod(target.output_shape[:-1])
        self.ranked_fraction = _MAX_RANKED_VALUES / (self.labels * (1 if self.is_binary else self.width))
        self.ranked: list[tuple[Array, Array]] = []
        self.random = np.random.default_rng(0)

    def _add(self, predictions: Array, truth: Array) -> Array:
        """Returns whether each label was predicted."""
        probabilities = predictions.reshape(-1, self.width)
        chosen = self.choose(probabilities)
        actual = self.actual(truth).reshape(chosen.shape)
        is_right: Array = actual == chosen
        if self.is_multilabel:
            actual, chosen = actual.view(bool), chosen.view(bool)
            self.counts += [flags.sum(axis=0) for flags in (actual & chosen, actual, chosen)]
            self._keep_for_ranking(probabilities, actual)
            return is_right
        actual, chosen = actual.ravel().astype(np.int64), chosen.ravel()
        hits = actual[is_right.ravel()]
        self.counts += [np.bincount(each, minlength=self.classes) for each in (hits, actual, chosen)]
        if self.is_detailed:
            self.matrix += np.bincount(actual * self.classes + chosen, minlength=len(self.matrix))
            self.rank(probabilities, actual)
        return is_right

    def rank(self, probabilities: Array, actual: Array) -> None:
        """Keep what the areas under the curves need, of rows that have one label each."""
        columns = [self.positive] if self.is_binary else list(range(self.classes))
        # A sigmoid gives the second class's probability. Unlike 1 - p, -p loses no digits.
        is_reversed = self.are_independent and not self.positive
        ranked = probabilities if self.are_independent else probabilities[:, columns]
        self._keep_for_ranking(-ranked if is_reversed else ranked, actual.reshape(-1, 1) == columns)

    def _keep_for_ranking(self, probabilities: Array, is_positive: Array) -> None:
        if self.ranked_fraction < 1:
            kept = self.random.random(len(probabilities)) < self.ranked_fraction
            probabilities, is_positive = probabilities[kept], is_positive[kept]
        self.ranked.append((probabilities.T.copy(), is_positive.T))

    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        labels = self.labels * (self.width if self.is_multilabel else 1)
        scores: Scores = {
            "accuracy": float(row_means.mean()),
            "accuracy_interval": accuracy_interval(row_means, groups, labels),
            **self.named,
            **self.class_metrics(),
        }
        if self.is_detailed:
            scores["confusion_matrix"] = self.matrix.reshape(self.classes, -1).tolist()
        return scores

    def class_metrics(self) -> Scores:
        if self.is_binary:
            counts = self.counts[:, [self.positive]]
        else:
            counts = self.counts if self.is_multilabel else self.counts[:, self.counts.any(axis=0)]
        areas = [
            _areas(*(np.concatenate([batch[side][column] for batch in self.ranked]) for side in (0, 1)))
            for column in range(len(self.ranked[0][0]) if self.ranked else 0)
        ]
        return {
            **_retrieval(*counts),
            "roc_auc": _mean([roc_auc for roc_auc, _ in areas]),
            "average_precision": _mean([precision for _, precision in areas]),
        }


def _retrieval(hits: Array, actual: Array, predicted: Array) -> Scores:
    """Means over classes. A class that is never predicted, or never occurs, scores zero."""
    totals = predicted, actual, (actual + predicted) / 2
    precision, recall, f1 = (float((hits / np.where(total > 0, total, 1)).mean()) for total in totals)
    return {"precision": precision, "recall": recall, "f1": f1}


def _areas(scores: Array, is_positive: Array) -> tuple[float | None, float | None]:
    """ROC AUC and average precision.

    The first is the chance that a positive row outranks a negative one, with ties counting half. The second
    is the mean, over positive rows, of the precision among all rows that rank at least as high.
    """
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return None, None
    below, not_above = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    found = len(positives) - np.searchsorted(positives, positives)
    roc_auc = (below + not_above).mean() / (2 * len(negatives))
    return float(roc_auc), float((found / (found + len(negatives) - below)).mean())


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
