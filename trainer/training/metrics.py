"""Scores of predictions, and the trivial prediction to hold them against. An undefined score is None."""

from typing import Any

import numpy as np

from trainer.data.preprocessing import Array, Target, TargetKind

LOWER_IS_BETTER = frozenset({"loss", "rmse", "mae"})
# Past this, a confusion matrix is unreadable, and ranking every class would take longer than an epoch.
MAX_DETAILED_CLASSES = 100
_BLOCK_VALUES = 2**20


def metric_names(kind: TargetKind) -> tuple[str, ...]:
    """The single numbers that `score` gives for a kind of target, the main one first."""
    return ("rmse", "mae", "r2") if kind == "values" else ("accuracy", "precision", "recall", "f1", "roc_auc")


def score(target: Target, predictions: Array, truth: Array, weights: Array | None = None) -> dict[str, Any]:
    """Score at least one row. Predictions are probabilities, or values in the units of `truth`.

    With two classes, precision, recall and F1 are those of the second. With more, or with several yes/no
    targets, they and ROC AUC are plain means over classes. `confusion_matrix` is indexed [true][predicted].
    """
    weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
    if not weights.sum():
        return dict.fromkeys(metric_names(target.kind))
    if target.kind == "values":
        return _regression(predictions.reshape(truth.shape), truth, weights, len(target.names))
    width = target.output_shape[-1]
    predictions = predictions.reshape(-1, width)
    weights = weights.repeat(len(predictions) // len(truth))
    if target.kind == "yes_no":
        return _yes_no(predictions, truth.reshape(-1, width) > 0.5, weights)
    labels = truth.ravel() if target.kind == "classes" else truth.reshape(-1, width).argmax(-1)
    return _classification(predictions, labels, weights)


def trivial_prediction(target: Target, training_truth: Array, weights: Array | None = None) -> Array:
    """One row's prediction from the training targets alone: the share of each class, or the mean."""
    if target.kind == "classes":
        per_label = None if weights is None else weights.repeat(training_truth[0].size)
        counts = np.bincount(training_truth.ravel(), per_label, len(target.classes))
        return np.broadcast_to(counts / counts.sum(), target.output_shape)
    if weights is None:
        return np.asarray(training_truth.mean(0, np.float64))
    return np.asarray(np.average(training_truth, 0, weights.astype(np.float64)))


def baseline(target: Target, trivial: Array, truth: Array, weights: Array | None = None) -> dict[str, Any]:
    """The scores of giving every row the `trivial_prediction`."""
    scores = score(target, np.broadcast_to(trivial, (len(truth), *trivial.shape)), truth, weights)
    return {name: scores[name] for name in metric_names(target.kind)}


def _regression(predictions: Array, truth: Array, weights: Array, names: int) -> dict[str, Any]:
    """Errors are pooled over all outputs. R² is a mean over the named targets, which may differ in scale."""
    names = names if names and truth[0].size % names == 0 else 1
    predictions, truth = (array.reshape(len(array), -1, names) for array in (predictions, truth))
    shares = weights / (weights.sum() * truth.shape[1])
    # Measured from one of the values, a constant target has a variance of exactly zero.
    origin = truth[weights.argmax(), 0].astype(np.float64)
    means = np.zeros((4, names))
    # In blocks, so that image-shaped targets are never held whole in float64.
    rows = max(_BLOCK_VALUES // truth[0].size, 1)
    for start in range(0, len(truth), rows):
        block = slice(start, start + rows)
        actual = truth[block].astype(np.float64)
        error, offset = predictions[block] - actual, actual - origin
        for total, values in zip(means, (error**2, abs(error), offset, offset**2), strict=True):
            total += np.einsum("r,rpn->n", shares[block], values)
    squared, absolute, variance = means[0], means[1], means[3] - means[2] ** 2
    varies = variance > 0
    return {
        "rmse": float(np.sqrt(squared.mean())),
        "mae": float(absolute.mean()),
        "r2": _mean((1 - squared[varies] / variance[varies]).tolist()),
    }


def _classification(probabilities: Array, labels: Array, weights: Array) -> dict[str, Any]:
    classes = probabilities.shape[1]
    chosen = probabilities.argmax(-1)
    hits = np.bincount(labels, weights * (chosen == labels), classes)
    actual, predicted = np.bincount(labels, weights, classes), np.bincount(chosen, weights, classes)
    scored = np.array([1]) if classes == 2 else np.flatnonzero(actual + predicted)
    scores: dict[str, Any] = {
        "accuracy": float(hits.sum() / actual.sum()),
        **_retrieval(hits[scored], actual[scored], predicted[scored]),
        "roc_auc": None,
    }
    if classes <= MAX_DETAILED_CLASSES:
        scores["roc_auc"] = _mean(
            [_roc_auc(probabilities[:, each], labels == each, weights) for each in scored]
        )
        scores["confusion_matrix"] = _confusion_matrix(labels, chosen, classes)
    return scores


def _yes_no(probabilities: Array, truth: Array, weights: Array) -> dict[str, Any]:
    chosen = probabilities > 0.5
    hits, actual, predicted, right = (
        np.einsum("r,rt->t", weights, flags) for flags in (chosen & truth, truth, chosen, chosen == truth)
    )
    areas = [_roc_auc(*pair, weights) for pair in zip(probabilities.T, truth.T, strict=True)]
    scores = {
        "accuracy": float(right.mean() / weights.sum()),
        **_retrieval(hits, actual, predicted),
        "roc_auc": _mean(areas),
    }
    if truth.shape[1] > 1:
        return scores
    return {**scores, "confusion_matrix": _confusion_matrix(truth.ravel(), chosen.ravel(), 2)}


def _retrieval(hits: Array, actual: Array, predicted: Array) -> dict[str, float]:
    """Means over classes. A class that is never predicted, or never occurs, scores zero."""
    totals = {"precision": predicted, "recall": actual, "f1": (actual + predicted) / 2}
    return {name: float((hits / np.where(total > 0, total, 1)).mean()) for name, total in totals.items()}


def _roc_auc(scores: Array, is_positive: Array, weights: Array) -> float | None:
    """The chance that a positive row outranks a negative one, with ties counting half."""
    _, ranks = np.unique(scores, return_inverse=True)
    positive, negative = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights * ~is_positive)
    pairs = positive.sum() * negative.sum()
    return float((positive * (negative.cumsum() - negative / 2)).sum() / pairs) if pairs else None


def _confusion_matrix(labels: Array, chosen: Array, classes: int) -> Any:
    cells = labels.astype(np.int64) * classes + chosen
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes).tolist()


def _mean(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
