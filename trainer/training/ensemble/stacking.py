"""Stacking: the non-negative weights that make the best blend of held-out predictions.

Both fits find the mode of a posterior whose prior is centred on equal weights, so few rows give nearly those.
"""

from collections.abc import Callable

import numpy as np

from trainer.data.preprocessing import Array

# The prior's std for each weight.
_WEIGHT_STD = 0.25
# Rows that the prior of a class's offset is worth.
_OFFSET_ROWS = 5.0
# A recipe with a smaller part of the weight than this is not worth running.
_LEAST_FRACTION = 0.02
# The fraction of held-out rows that a margin leaves as they are.
_USUAL_ROWS = 0.99
# Trees with up to this many times the blend's RMSE stay in it for the margin's sake.
_WORST_ANCHOR = 1.5
_MOST_ITERATIONS, _TOLERANCE = 50, 1e-5


def fit_values(predictions: Array, truth: Array, row_weights: Array) -> Array:
    """Weights that add up to one, by least squares. `predictions` is (recipes, rows, outputs)."""
    errors = predictions - truth
    products = np.einsum("rnk,snk->rs", errors * row_weights[:, None], errors)
    # In units of the best recipe's mean squared error, the sum of squares is twice the log likelihood.
    products *= _effective_rows(errors, row_weights) / max(products.diagonal().min(), 1e-300)

    def solve(kept: Array) -> Array:
        curvature = products[np.ix_(kept, kept)] + np.eye(len(kept)) / _WEIGHT_STD**2
        # Scaled to a unit diagonal, since one recipe's errors may dwarf another's.
        scales = 1 / np.sqrt(curvature.diagonal())
        weights = np.linalg.lstsq(curvature * scales * scales[:, None], scales)[0] * scales
        fractions: Array = weights / weights.sum()
        return fractions

    return _pruned(solve, len(predictions))


def _effective_rows(errors: Array, row_weights: Array) -> float:
    """How many rows with normal errors would tell the weights as well, by the sandwich estimate of variance.

    Where recipes disagree most on the rows that they all get most wrong, as with prices, those few decide.
    """
    shared = np.square(errors.mean(0)).mean(1) * row_weights
    apart = errors.var(0).mean(1) * row_weights
    together = shared @ apart
    return min(len(shared), float(shared.sum() * apart.sum() / together)) if together > 0 else len(shared)


def with_anchor(predictions: Array, truth: Array, row_weights: Array, weights: Array, anchor: int) -> Array:
    """The weights with the least one for a recipe that has none, so that the blend can be held near it.

    They stay as they are if that recipe is much worse than the blend, which a margin would then spoil.
    """
    blended, alone = (
        row_weights @ np.square(each - truth).sum(1)
        for each in (np.tensordot(weights, predictions, 1), predictions[anchor])
    )
    if alone > _WORST_ANCHOR**2 * blended:
        return weights
    return np.where(np.arange(len(weights)) == anchor, _LEAST_FRACTION, weights * (1 - _LEAST_FRACTION))


def fit_margin(predictions: Array, weights: Array, anchor: int, is_relative: bool) -> float:
    """How far the blend lies from one recipe's predictions in all but a few held-out rows.

    A network runs off on a row unlike any that it saw, and trees do not. The weights know nothing of such
    rows, so the blend is held this close to its trees.
    """
    distances = np.abs(np.tensordot(weights, predictions, 1) - predictions[anchor])
    if is_relative:
        distances /= np.maximum(predictions[anchor], 1e-30)
    return float(np.quantile(distances, _USUAL_ROWS))


def fit_logits(logits: Array, truth: Array, row_weights: Array, with_offsets: bool) -> tuple[Array, Array]:
    """Weights whose sum is the inverse temperature, and offsets, by the log loss.

    `logits` is (recipes, rows, outputs, classes), and `truth` has the probabilities of each row's classes.
    """
    weighted_truth = truth * row_weights[:, None, None]
    masses, counts = weighted_truth.sum(-1), weighted_truth.sum(0)
    offsets = np.zeros(truth.shape[1:])

    def solve(kept: Array) -> Array:
        own, centre = logits[kept], np.full(len(kept), 1 / len(kept))

        def cost_at(weights: Array) -> tuple[float, Array]:
            blended = np.einsum("r,rnkc->nkc", weights, own) + offsets
            blended -= blended.max(-1, keepdims=True)
            totals = (powers := np.exp(blended)).sum(-1)
            loss = np.einsum("nk,nk->", masses, np.log(totals)) - np.einsum(
                "nkc,nkc->", weighted_truth, blended
            )
            return loss + np.square(weights - centre).sum() / (2 * _WEIGHT_STD**2), powers / totals[..., None]

        weights, offsets[...] = centre, 0
        cost, probabilities = cost_at(weights)
        for _ in range(_MOST_ITERATIONS):
            moved = 0.0
            if with_offsets:
                # Iterative scaling: each class is to be expected as often as it occurs.
                expected = np.einsum("nk,nkc->kc", masses, probabilities)
                change = np.log((counts + _OFFSET_ROWS) / (expected + _OFFSET_ROWS * np.exp(offsets)))
                offsets[...], moved = offsets + change, np.abs(change).max()
                cost, probabilities = cost_at(weights)
            centred = own - np.einsum("rnkc,nkc->rnk", own, probabilities)[..., None]
            gradient = (weights - centre) / _WEIGHT_STD**2 - np.einsum("rnkc,nkc->r", centred, weighted_truth)
            curvature = np.einsum("rnkc,snkc->rs", centred * (probabilities * masses[..., None]), centred)
            step = np.linalg.solve(curvature + np.eye(len(kept)) / _WEIGHT_STD**2, gradient)
            # Newton's method, with the step halved until it is downhill.
            while np.abs(step).max() > _TOLERANCE and (trial := cost_at(weights - step))[0] > cost:
                step /= 2
            if np.abs(step).max() > _TOLERANCE:
                weights, (cost, probabilities) = weights - step, trial
            elif moved <= 10 * _TOLERANCE:
                break
        return weights

    weights = _pruned(solve, len(logits))
    # Predictions that are worse than none get a high temperature, and keep their order.
    return np.where(weights != 0, np.maximum(weights, _TOLERANCE), 0), offsets


def _pruned(solve: Callable[[Array], Array], count: int) -> Array:
    """Fits again without the lightest recipe for as long as its weight is negative, or about zero."""
    kept = np.arange(count)
    while (found := solve(kept)).min() < _LEAST_FRACTION * np.abs(found).sum() and len(kept) > 1:
        kept = np.delete(kept, found.argmin())
    weights = np.zeros(count)
    weights[kept] = found
    return weights
