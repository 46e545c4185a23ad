"""Several networks as one, whose graph is the weighted mean of theirs.

Classifiers are averaged as logits. A mean of probabilities is less confident than its members, so a
temperature that was fitted to single members' out-of-fold predictions would not suit it. Values are averaged
after each recipe has undone its own scale, so recipes may differ in that.
"""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from trainer import graph
from trainer.data.preprocessing import UNKNOWN, Preprocessing, Target
from trainer.errors import InputError
from trainer.features import features_of
from trainer.features.category import CategoryFeature
from trainer.graph import Tensor
from trainer.layers import Forward, Network, acts_as
from trainer.layers.activations import exponentials
from trainer.layers.encodings import floats
from trainer.layers.losses import logits_of
from trainer.layers.network import Inputs
from trainer.tasks.regression import Regression

if TYPE_CHECKING:
    from trainer.model.definition import Definition, Recipe

# Past this logit, float32 cannot tell a probability from 1.
_SURE_LOGIT = 16.0
# Keeps a logit that was masked with minus infinity from making NaN of a weight of zero.
_LOWEST_LOGIT = -1e4


def member_prefix(recipe: str, fold: int) -> str:
    """What stands before the names of one network's weights. Folds count from 0."""
    return f"{recipe}/{fold + 1}/"


class Ensemble(Network):
    """Takes the stored arrays themselves, since each recipe encodes them in its own way.

    A recipe whose name is in `cached` has that as its result, in the place of its networks' mean. That is how
    training rows are scored out of fold.
    """

    def __init__(self, definition: "Definition") -> None:
        super().__init__(())
        self._definition = definition

    def build(
        self,
        x: Inputs,
        step: Tensor | None = None,
        least_momentum: Tensor | None = None,
        cached: Mapping[str, Tensor] | None = None,
    ) -> Forward:
        assert isinstance(x, Mapping)
        definition, raw = (
            self._definition,
            {name: each for name, each in x.items() if isinstance(each, Tensor)},
        )
        terms = []
        for recipe in definition.recipes:
            with graph.labelled(recipe.name):
                results = [cached[recipe.name]] if cached else self._results(recipe, raw)
                by_fold = [blend_terms(recipe.definition, definition, each) for each in results]
                terms.append([_total(own) * (1 / len(own)) for own in zip(*by_fold, strict=True)])
        with graph.labelled("blend"):
            outputs = [self._blended(index, own) for index, own in enumerate(zip(*terms, strict=True))]
            if definition.preprocessing.scales_windows and isinstance(task := definition.task, Regression):
                outputs = [task.to_output(raw, outputs[0])]
            return Forward(graph.concat(outputs, -1) if definition.heads else outputs[0], {}, None, {})

    def _results(self, recipe: "Recipe", raw: Mapping[str, Tensor]) -> list[Tensor]:
        """The first of each fold's `Objective.outputs`."""
        own, results = recipe.definition, []
        features, raw = features_of(own.preprocessing), _recoded(raw, self._definition.preprocessing, own)
        pattern = own.network()
        encoded = features.encode(raw, pattern.parameter)
        is_learned = bool(pattern.weights)
        pattern.build(encoded)
        for fold in range(recipe.folds):
            network, prefix = own.network(), member_prefix(recipe.name, fold)
            for name, weight in pattern.weights.items():
                variable = weight.variable
                twin = Tensor(
                    "variable", (), variable.shape, variable.dtype, (prefix + name, *variable.args[1:])
                )
                twin_weight = dataclasses.replace(weight, variable=twin)
                network.weights[name] = self.weights.setdefault(prefix + name, twin_weight)
            output = network.build(features.encode(raw, network.parameter) if is_learned else encoded).output
            results.append(own.objective.outputs(raw, output)[0])
        return results

    def _blended(self, part: int, terms: Sequence[Tensor]) -> Tensor:
        definition = self._definition
        weights = [recipe.weights[part] for recipe in definition.recipes]
        mean = _total([term * weight for term, weight in zip(terms, weights, strict=True) if weight])
        own = definition.parts[part]
        target = own.preprocessing.target
        if definition.calibrations and (margin := definition.calibrations[part].margin):
            anchor = terms[[recipe.definition.has_trees for recipe in definition.recipes].index(True)]
            reach = anchor * margin if target.power else margin
            mean = graph.clip(mean, anchor - reach, anchor + reach)
        if target.power:
            return graph.log(graph.maximum(mean, 1e-30)) / floats(target.deviations)
        if not own.task.is_classification:
            return mean
        if definition.calibrations:
            calibration = definition.calibrations[part]
            mean *= 1 / calibration.temperature
            mean = mean + floats(calibration.offsets) if calibration.offsets else mean
        if is_binary(own):
            return graph.sigmoid(mean)
        shifted, _, excess = exponentials(mean)
        return shifted - graph.log1p(excess)

    def layer_output(self, x: Inputs, name: str) -> Tensor:
        raise InputError(
            f"This model is a blend of several networks, whose layers have nothing in common, so it has no "
            f"one output of '{name}'. For a layer's output, train a config without folds or members."
        )


def is_binary(part: "Definition") -> bool:
    """Whether each output is a probability of its own."""
    return part.loss is not None and acts_as(part.loss) == "binary_cross_entropy"


def blend_terms(recipe: "Definition", blend: "Definition", result: Tensor) -> list[Tensor]:
    """For each head, what is averaged of a recipe's result: logits, or values on the blend's scale."""
    terms = []
    for own, shared, x in zip(recipe.parts, blend.parts, recipe.objective.split(result), strict=True):
        if is_binary(own):
            logits = logits_of(x)
            if logits is None:
                logits = graph.log(graph.maximum(x, 1e-30)) - graph.log(graph.maximum(1 - x, 1e-30))
            terms.append(graph.clip(logits, -_SURE_LOGIT, _SURE_LOGIT))
        elif own.task.is_classification:
            terms.append(graph.maximum(x, _LOWEST_LOGIT))
        else:
            terms.append(_rescaled(x, own.preprocessing.target, shared.preprocessing.target))
    return terms


def _rescaled(stored: Tensor, own: Target, blend: Target) -> Tensor:
    """A recipe's stored values as the blend's, divided by `value_scales`."""
    units = np.array(blend.units) * value_scales(blend)
    factors, shifts = (
        np.resize(each / units, stored.size(-1))
        for each in (own.units, np.subtract(own.offsets, blend.offsets))
    )
    scaled = stored * floats(factors.tolist())
    return scaled + floats(shifts.tolist()) if shifts.any() else scaled


def value_scales(blend: Target) -> tuple[float, ...]:
    """What a blend's stored values are divided by to average them. Only a log link has means other than 0."""
    return blend.means if blend.power else blend.deviations


def _recoded(raw: Mapping[str, Tensor], stored: Preprocessing, recipe: "Definition") -> Mapping[str, Tensor]:
    """The arrays with the recipe's own indexes for categories, of which it may know fewer."""
    pairs = list(zip(stored.category_columns, recipe.preprocessing.category_columns, strict=True))
    if all(column.categories == own.categories for column, own in pairs):
        return raw
    tables = [
        [UNKNOWN, *(own.category_indexes.get(name, UNKNOWN) for name in column.categories)]
        for column, own in pairs
    ]
    starts = graph.constant(np.cumsum([0, *map(len, tables[:-1])]))
    indexes = graph.take(graph.constant(np.concatenate(tables)), raw[CategoryFeature.array] + starts)
    return {**raw, CategoryFeature.array: indexes}


def _total(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)
