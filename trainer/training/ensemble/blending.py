"""From finished members to one model: the recipes' weights, the calibration, and the out-of-fold scores."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from trainer.backends import Backend, open_backend
from trainer.backends.interface import Array
from trainer.datasets import Examples
from trainer.datasets.examples import CACHED
from trainer.graph import Computation
from trainer.model import Model
from trainer.model.definition import Calibration, Definition, Recipe, cached_placeholders
from trainer.model.ensemble import blend_terms, is_binary, value_scales
from trainer.model.inference import Inference
from trainer.model.scoring import Tally
from trainer.model.tensors import Values
from trainer.parallel import Ranks
from trainer.tasks.scores import Scores
from trainer.training.boosting.trimming import with_grown_trees
from trainer.training.ensemble.members import Member
from trainer.training.ensemble.stacking import fit_logits, fit_margin, fit_values, with_anchor
from trainer.training.plan import Plan

# More of a recipe's values than this tell a few weights no better.
_FITTED_VALUES = 1 << 19
# NumPy calibrates and scores fewer values than this sooner than a program is compiled.
_INTERPRETED_VALUES = 1 << 16


class Blend:
    """`validation` holds each recipe's results, from the member that held each row out."""

    def __init__(self, plan: Plan, members: Sequence[Member], ranks: Ranks) -> None:
        self._plan, self._ranks, self._members = plan, ranks, members
        names = {member.recipe for member in members}
        self._recipes = [recipe for recipe in plan.definition.recipes if recipe.name in names]
        examples = plan.dataset.validation
        shape = (len(examples.arrays["targets"]), *examples.preprocessing.target.output_shape)
        results = {CACHED + each.name: np.zeros(shape, np.float32) for each in self._recipes if len(examples)}
        for member in members if results else ():
            results[CACHED + member.recipe][member.validation.rows] = member.results
        self.validation = dataclasses.replace(examples, arrays={**examples.arrays, **results})

    def model(self, backend: Backend) -> Model:
        definition = self._fitted(self._recipes)
        heaviest = max(definition.recipes, key=lambda recipe: sum(recipe.weights))
        recipes: list[Recipe] = []
        weights: dict[str, Values] = {}
        for recipe in definition.recipes:
            members = [member for member in self._members if member.recipe == recipe.name]
            named = {each.prefix + name: values for each in members for name, values in each.weights.items()}
            own, kept = with_grown_trees(recipe.definition, named)
            recipes.append(dataclasses.replace(recipe, definition=own))
            weights.update(kept)
        epoch = statistics.median_low(self._best_epochs(heaviest))
        definition = dataclasses.replace(definition, recipes=tuple(recipes), epoch=epoch)
        model = Model(definition, definition.network(), backend)
        model.set_weights(weights)
        return model

    def details(self, model: Model) -> Scores:
        """The blend's scores on each fold, their spread, and each recipe's scores on its own."""
        weights = {recipe.name: statistics.fmean(recipe.weights) for recipe in model.definition.recipes}
        members: dict[str, Scores | None] = dict.fromkeys(self._plan.recipes)
        is_small = len(self.validation) * math.prod(model.inference.target.output_shape) < _INTERPRETED_VALUES
        backend = open_backend("reference") if is_small else model.inference.backend
        for recipe in self._recipes:
            alone = self._fitted([recipe])
            inference = Inference(alone, alone.network(), backend, cached=self.validation.cached_shapes)
            scores = members[recipe.name] = _numbers(alone, inference, self.validation)
            scores["weight"], scores["best_epochs"] = weights.get(recipe.name, 0.0), self._best_epochs(recipe)
        if not (folds := self._plan.dataset.folds):
            return {"members": members}
        parts = [dataclasses.replace(self.validation, rows=fold.validation) for fold in folds]
        by_fold = [_numbers(model.definition, model.inference, part) for part in parts]
        return {"members": members, "folds": by_fold, "spread": _spread(by_fold)}

    def _best_epochs(self, recipe: Recipe) -> list[int]:
        return [member.history.best_epoch for member in self._members if member.recipe == recipe.name]

    def _fitted(self, recipes: Sequence[Recipe]) -> Definition:
        weights, calibrations = self._ranks.broadcast_result(lambda: self._fit(recipes))
        weighted = [
            dataclasses.replace(recipe, weights=tuple(own))
            for recipe, own in zip(recipes, np.transpose(weights).tolist(), strict=True)
            if any(own)
        ]
        return dataclasses.replace(self._plan.definition, recipes=tuple(weighted), calibrations=calibrations)

    def _fit(self, recipes: Sequence[Recipe]) -> tuple[tuple[Array, ...], tuple[Calibration, ...]]:
        """The recipes' weights and the calibration, for each head."""
        definition, fits = self._plan.definition, []
        for index, (part, examples) in enumerate(zip(definition.parts, self.validation.parts, strict=True)):
            most = max(_FITTED_VALUES // math.prod(part.task.target.output_shape), 1000)
            if len(examples) > most:
                rows = np.random.default_rng(0).choice(examples.rows, most, replace=False)
                examples = dataclasses.replace(examples, rows=np.sort(rows))
            terms = [_terms(recipe, definition, examples, index) for recipe in recipes if len(examples)]
            fit = _fit_classifier if part.task.is_classification else _fit_regression
            fits.append(
                fit([recipe.definition.parts[index] for recipe in recipes], np.array(terms), examples)
            )
        weights, calibrations = zip(*fits, strict=True)
        return weights, calibrations


def _terms(recipe: Recipe, blend: Definition, examples: Examples, part: int) -> Array:
    (result,) = cached_placeholders({recipe.name: blend.preprocessing.target.output_shape}).values()
    computation = Computation([result], [blend_terms(recipe.definition, blend, result)[part]])
    program = open_backend("reference").compile(computation, len(examples))
    return program.run(examples.take(result.name), rows=len(examples))[0].astype(np.float64)


def _row_weights(examples: Examples) -> Array:
    weights = examples.take("weights") if "weights" in examples.arrays else np.ones(len(examples))
    return weights.astype(np.float64)


def _fit_regression(
    recipes: Sequence[Definition], terms: Array, examples: Examples
) -> tuple[Array, Calibration]:
    if not len(examples):
        return np.full(len(recipes), 1 / len(recipes)), Calibration()
    truth = examples.take("targets") / np.array(value_scales(examples.preprocessing.target))
    values = np.array([examples.task.compare(truth, own)[1].reshape(len(truth), -1) for own in terms])
    truth, row_weights = truth.reshape(len(truth), -1), _row_weights(examples)
    if examples.preprocessing.scales_windows:
        values, truth = np.where(np.isnan(truth), 0, values), np.nan_to_num(truth)
        # Or the largest series alone would decide.
        squares = np.square(values - truth).mean(axis=(0, 2))
        row_weights = row_weights / np.where(squares > 0, squares, np.inf)
    weights = fit_values(values, truth, row_weights)
    trees = [place for place, recipe in enumerate(recipes) if recipe.has_trees]
    # Quantiles have more outputs than values, and no one margin suits series of different sizes.
    if not trees or values.size != terms.size or examples.preprocessing.scales_windows:
        return weights, Calibration()
    if not weights[trees].any():
        weights = with_anchor(values, truth, row_weights, weights, trees[0])
    if not (trees := [place for place in trees if weights[place]]):
        return weights, Calibration()
    is_relative = bool(examples.preprocessing.target.power)
    return weights, Calibration(margin=fit_margin(values, weights, trees[0], is_relative))


def _fit_classifier(
    recipes: Sequence[Definition], terms: Array, examples: Examples
) -> tuple[Array, Calibration]:
    """Class weights add their logarithms to a network's logits, so those are taken away first."""
    width, are_binary = examples.preprocessing.target.output_shape[-1], is_binary(recipes[0])
    shape = (width, 2) if are_binary else (1, width)
    shifts = np.array([_log_class_weights(recipe, shape) for recipe in recipes])
    weights, offsets = np.full(len(recipes), 1 / len(recipes)), np.zeros(shape)
    if len(examples):
        truth = examples.task.as_estimates(examples.targets()).astype(np.float64)
        if are_binary:
            terms, truth = np.stack([np.zeros_like(terms), terms], -1), np.stack([1 - truth, truth], -1)
        logits, truth = terms.reshape(len(recipes), -1, *shape) - shifts[:, None], truth.reshape(-1, *shape)
        row_weights = _row_weights(examples).repeat(len(truth) // len(examples))
        weights, offsets = fit_logits(logits, truth, row_weights, with_offsets=bool(shifts.any()))
    offsets = offsets - np.einsum("r,rkc->kc", weights, shifts)
    offsets = offsets[:, 1] - offsets[:, 0] if are_binary else offsets[0]
    return weights / weights.sum(), Calibration(
        float(1 / weights.sum()), tuple(offsets.tolist()) * bool(shifts.any())
    )


def _log_class_weights(recipe: Definition, shape: tuple[int, int]) -> Array:
    listed = getattr(recipe.loss and recipe.loss.options, "class_weights", None)
    weights = np.reshape(listed.options, (-1, shape[1])) if listed else np.ones(shape)
    # A class with no weight was never learned, and stays so.
    return np.broadcast_to(np.log(np.where(weights > 0, weights, 1)), shape)


def _numbers(definition: Definition, inference: Inference, examples: Examples) -> Scores:
    """The scores that are single numbers."""
    tally = Tally(definition, examples)
    for batch in inference.score(examples):
        tally.add(batch)
    return _without_lists(tally.scores())


def _without_lists(scores: Mapping[str, Any]) -> Scores:
    kept = {name: value for name, value in scores.items() if not isinstance(value, list | str)}
    kept.pop("thresholds", None)
    if "heads" in kept:
        kept["heads"] = {name: own and _without_lists(own) for name, own in kept["heads"].items()}
    return cast(Scores, kept)


def _spread(by_fold: Sequence[Mapping[str, Any]]) -> Scores:
    spread: dict[str, Any] = {}
    for name in by_fold[0] if by_fold else ():
        values = [fold[name] for fold in by_fold if fold[name] is not None]
        if name == "heads":
            spread[name] = {
                head: _spread([each[head] for each in values if each[head]]) for head in values[0]
            }
        elif name != "rows":
            spread[name] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return cast(Scores, spread)
