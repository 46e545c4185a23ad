"""The next values to try, from Optuna's tree-structured Parzen estimator."""

import importlib.util
import math
from collections.abc import Mapping, Sequence
from typing import Any

from trainer.errors import InputError
from trainer.tuning.space import Dimension, Value

_RANDOM_TRIALS = 6
# A space in which this many draws find nothing new has been searched in full.
_MOST_DRAWS = 500
_DIGITS = 3


def require_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise InputError("tune needs Optuna. In a clone, run: pip install '.[tune]'")


def next_values(
    dimensions: Sequence[Dimension], tried: Sequence[tuple[Mapping[str, Value], float | None]], seed: int
) -> dict[str, Value] | None:
    """Untried values, or None if there are none. `tried` has each trial's cost, or None if it failed.

    They follow from the arguments alone, so a search that is resumed goes on as an unbroken one would.
    """
    import optuna

    def distribution(each: Dimension) -> Any:
        if each.choices:
            return optuna.distributions.CategoricalDistribution(each.choices)
        if each.is_whole:
            return optuna.distributions.IntDistribution(int(each.low), int(each.high), each.log)
        return optuna.distributions.FloatDistribution(each.low, each.high, each.log)

    distributions = {each.name: distribution(each) for each in dimensions}
    seed = (seed * 1_000_003 + len(tried)) % 2**32
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        study = optuna.create_study(sampler=sampler)
        for values, cost in tried:
            own = {name: distributions[name] for name in values}
            # A failure counts as the worst of results, which steers later trials away from it.
            value = math.inf if cost is None else cost
            study.add_trial(optuna.trial.create_trial(params=dict(values), distributions=own, value=value))
        for draw in range(_MOST_DRAWS):
            drawn = study.ask(distributions).params
            found = {each.name: _rounded(each, drawn[each.name]) for each in dimensions}
            if all(found != values for values, _ in tried):
                return found
            if not draw:
                study.sampler = optuna.samplers.RandomSampler(seed)
        return None
    finally:
        optuna.logging.set_verbosity(verbosity)


def _rounded(dimension: Dimension, value: Value) -> Value:
    """To the few digits that a person would write, which the trial then uses too."""
    if not isinstance(value, float):
        return value
    # A narrow range, such as 0.99 to 0.999, needs more of them.
    digits = _DIGITS + max(int(math.log10(abs(value) / (dimension.high - dimension.low) or 1)), 0)
    return min(max(float(f"{value:.{digits}g}"), dimension.low), dimension.high)
