"""After a backtest, the same recipe is trained anew on all the history."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from trainer.data.preprocessing import KNOWN_AHEAD, UNKNOWN
from trainer.datasets import Dataset, Examples
from trainer.model import Model
from trainer.model.forecast_scores import Windows
from trainer.training.plan import Plan, fold_step


def refit_plan(plan: Plan, epochs: Mapping[str, int]) -> Plan:
    """Nothing is held out. `epochs` has each recipe's best epoch; a lone network's name is empty."""
    dataset = _all_history(plan.dataset)
    if not plan.recipes:
        training = plan.config.training.replace(epochs=epochs[""], early_stopping=None)
        config = plan.config.replace(training=training)
        step = fold_step(config, plan.network, dataset, 0)
        return dataclasses.replace(plan, config=config, dataset=dataset, step=step, cached_layers=())
    recipes = {name: refit_plan(plan.recipes[name], {"": best}) for name, best in epochs.items()}
    kept = tuple(each for each in plan.definition.recipes if each.name in recipes)
    definition = dataclasses.replace(plan.definition, recipes=kept)
    return dataclasses.replace(plan, dataset=dataset, definition=definition, recipes=recipes)


def finished_like(scored: Model, refitted: Model, epoch: int) -> Model:
    """The refitted networks, put together as the ones that were scored."""
    weights = {recipe.name: recipe.weights for recipe in scored.definition.recipes}
    # A member that diverged only now leaves its weight to the others.
    total = sum(weights[each.name][0] for each in refitted.definition.recipes)
    recipes = tuple(
        dataclasses.replace(each, weights=(weights[each.name][0] / total,))
        for each in refitted.definition.recipes
    )
    definition = dataclasses.replace(scored.definition, recipes=recipes, epoch=epoch)
    if not recipes:
        # The same network, whose programs are compiled already.
        return scored.with_decisions_of(definition)
    model = Model(definition, definition.network(), refitted.inference.backend)
    model.set_weights(refitted.weights)
    return model


def latest_windows(examples: Examples) -> Examples:
    """Those that end at each series' last known target, and have every input that is known ahead."""
    windows, horizon = Windows(examples), examples.preprocessing.series.horizon
    targets = examples.arrays["targets"]
    known = np.flatnonzero(~np.isnan(targets.reshape(len(targets), -1)).all(axis=1))
    latest = dataclasses.replace(
        examples, rows=known[np.searchsorted(known, windows.stops) - 1].astype(np.int32)
    )
    is_whole = np.ones(len(latest), bool)
    for name in examples.arrays:
        if name.startswith(KNOWN_AHEAD):
            ahead = latest.take(name)[:, -horizon:]
            is_whole &= ~(np.isnan(ahead) if ahead.dtype.kind == "f" else ahead == UNKNOWN).any(axis=(1, 2))
    return dataclasses.replace(latest, rows=latest.rows[is_whole])


def _all_history(dataset: Dataset) -> Dataset:
    assert dataset.refit_rows is not None
    train = dataclasses.replace(dataset.train, rows=dataset.refit_rows)
    none = dataclasses.replace(train, rows=train.rows[:0])
    return dataclasses.replace(dataset, train=train, validation=none, test=none)
