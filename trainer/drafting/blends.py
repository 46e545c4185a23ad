"""The blend that a table's draft trains: which members, on how many folds, within the budget."""

import math
from collections.abc import Sequence
from typing import Any

from trainer.config import specs
from trainer.config.walker import match_name
from trainer.datasets import Dataset
from trainer.datasets.folds import with_folds
from trainer.datasets.own_files import has_own_file
from trainer.drafting import members
from trainer.drafting.budget import Recipe, in_words
from trainer.drafting.draft import Draft, LossKinds
from trainer.drafting.members import Member, TableSize
from trainer.errors import ConfigError
from trainer.layers.ends import last_layers

_FOLDS = 5
# Two folds would train on only half of the rows each.
_FEWEST_FOLDS = 3
# With fewer rows, the held-out ones cannot tell members apart.
_FEWEST_ROWS = 200
# Networks that train for less would not repay the compilation of the further kernels.
_FEWEST_BFLOAT16_SECONDS = 1.0


def draft_blend(draft: Draft, dataset: Dataset, loss: LossKinds, size: TableSize) -> bool:
    """Whether a blend has been drafted. If not, the table calls for one network."""
    if size.rows < _FEWEST_ROWS or not len(dataset.validation) or _speaks_of_one_network(draft):
        return False
    recipes = {"smooth": members.smooth(size), "binned": members.binned(size)}
    has_learned_encodings = any(
        column.embedding_size or any(number.encoding == "periodic" for number in column.numbers)
        for column in dataset.preprocessing.columns
    )
    # Boosting trains no heads or encodings, and its bands between quantiles are too narrow.
    if isinstance(loss, str) and loss != "quantile" and not has_learned_encodings:
        recipes["trees"] = members.trees(size)
    stored = sum(math.prod(array.shape[1:]) for array in dataset.train.arrays.values())
    reading = Recipe([], size.rows, 0, 1, len(dataset.test), stored).seconds

    def seconds(folds: int) -> float:
        return reading + sum(
            each.compiling_seconds + each.seconds * max(folds, 1) for each in recipes.values()
        )

    choices = _fold_counts(draft, dataset)
    folds = next((each for each in choices if seconds(each) <= draft.budget), None)
    advice = f"would take {in_words(seconds(choices[0]))}: pass --budget {math.ceil(seconds(choices[0]))}."
    budget = f"To fit the budget of {draft.budget:g} s"
    if folds is None:
        draft.note(f"{budget}, one network is drafted. A blend, which is more accurate, {advice}")
        return False
    estimate = f"Training should take about {in_words(seconds(folds))} on two cores."
    if folds == choices[0]:
        draft.status(estimate)
    else:
        draft.note(f"{estimate} {budget}, there are {folds or 'no'} folds. With {choices[0]} it {advice}")
    _write(draft, recipes, loss, folds)
    if (recipes["smooth"].seconds + recipes["binned"].seconds) * max(folds, 1) >= _FEWEST_BFLOAT16_SECONDS:
        draft.sections["precision"] = "bfloat16"
        draft.comments["precision"] = "The networks train sooner where the processor or GPU has this type."
    return True


def _is_set(draft: Draft, *paths: Sequence[str]) -> bool:
    """Whether the user has given a value at or within any of these paths."""
    return any(_has(draft.given(), path) for path in paths)


def _has(given: Any, path: Sequence[str]) -> bool:
    if not path:
        return True
    return isinstance(given, dict) and any(
        match_name(key, path[:1]) and _has(value, path[1:]) for key, value in given.items()
    )


def _speaks_of_one_network(draft: Draft) -> bool:
    """A member's own value would overrule such a setting."""
    features = [("data", "table", "features", key) for key in ("numbers", "bins")]
    return _is_set(draft, ["layers"], ["optimizer"], ["training"], *features)


def _fold_counts(draft: Draft, dataset: Dataset) -> list[int]:
    """Those to choose from, best first. 0 stands for validation rows."""
    config = draft.read()
    if (
        _is_set(draft, ("split", "folds"), ("split", "validation"))
        or has_own_file(draft.read_options(specs.TableConfig), "validation")
        # Folds by time would leave most networks without the latest rows, which matter most.
        or config.split.time
    ):
        return [config.split.folds]
    # The training rows are among those that folds will be cut from, so what they allow is safe.
    for folds in range(_FOLDS, _FEWEST_FOLDS - 1, -1):
        try:
            with_folds(dataset, config.split.replace(folds=folds), config.seed)
        except ConfigError:
            continue
        return list(dict.fromkeys([folds, _FEWEST_FOLDS, 0]))
    return [0]


def _write(draft: Draft, recipes: dict[str, Member], loss: LossKinds, folds: int) -> None:
    """The first recipe is the top level's, so that `train --set` and `members: null` find a network there."""
    (first_name, first), *others = recipes.items()
    if first.features:
        draft.options["features"] = first.features
    if folds:
        draft.sections["split"] = {"folds": folds}
        draft.comments["split"] = "Each member is trained once for each fold, and validated on it."
    draft.set_network(first.layers, loss)
    written: dict[str, Any] = {first_name: {}}
    for name, member in others:
        ending = last_layers(loss) if isinstance(loss, str) else []
        written[name] = {
            "features": member.features,
            # Trees give the outputs themselves.
            "layers": [*member.layers, *ending[name == "trees" :]],
            "optimizer": member.optimizer,
            "training": member.training,
        }
    draft.sections |= {"optimizer": first.optimizer, "training": first.training, "members": written}
    draft.comments |= {name: member.comment for name, member in recipes.items()}
    draft.comments["members"] = "The model is their mean, weighted by how well each predicts held-out rows."
