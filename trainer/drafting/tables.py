"""The draft for a table. docs/drafting.md gives the rules and how they were chosen."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.config import specs
from trainer.data import Target
from trainer.data.notes import listed
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting import branches, columns
from trainer.drafting.budget import Part, counted_recipe, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.ids import is_named_as_id
from trainer.drafting.leaks import gives_away, marks_one_class
from trainer.drafting.recipe import epochs_for, set_training, table_weight_decay
from trainer.drafting.splitting import choose_split
from trainer.drafting.targets import settle_tasks
from trainer.features import features_of, named_columns
from trainer.tasks import task_of

# All number columns together get about this many bins at most, which bounds the cost of a step.
_MOST_BINS_IN_ALL = 2048
_FINE_BINS = 128
_HIDDEN_SIZE = 128
_FEWEST_STEPS = 1500
_LARGE = 10_000
_ENOUGH_GROUPS = 100


def draft_table(draft: Draft) -> None:
    surveyed = columns.survey(draft, even_ignored=is_named_as_id)
    if not columns.has_target(draft):
        raise columns.no_target(draft, surveyed)
    is_class = settle_tasks(draft, surveyed)
    # Typed first, so that texts and images that repeat are not taken for ids.
    branches.type_columns(draft, surveyed.values())
    choose_split(draft, surveyed, is_class)
    inputs = columns.leave_out_flawed(draft, surveyed.values())
    named = named_columns(draft.read_options(specs.TableConfig))
    inputs = [column for column in inputs if column.name not in named]
    dataset, loss = columns.load(draft)
    target, rows = dataset.preprocessing.target, len(dataset.train)
    draft.describe(f"Predicts {columns.task_in_words(dataset)}, from {rows:,} training rows.")
    for part in target.parts:
        if part.holds_indexes:
            _comment_on_classes(draft, surveyed[part.names[0]], part)
        _warn_of_leaks(draft, surveyed, part, inputs)
    is_classifier = all(task_of(part).is_classification for part in target.parts)

    if bins := _bins(inputs, rows):
        draft.options["features"] = {
            "numbers": "piecewise_linear",
            "bins": bins,
        }
        draft.comments["features"] = "Bins let the network follow steps and bends in a number, as trees do."
    if features_of(dataset.preprocessing).named:
        branches.draft_network(draft, dataset, loss, surveyed)
        return
    dropout = {"dropout": {"probability": 0.2 if is_classifier else 0.1}}
    draft.set_network([{"linear": {"output_size": _HIDDEN_SIZE}}, "relu", dropout] * 2, loss)
    batch_size = 64 if rows < _LARGE else 128 if rows < 200_000 else 256
    # A large table needs few passes, and a small one enough steps.
    fewest_epochs = min(max(1_000_000 // rows, 5), 25)
    epochs = epochs_for(rows, batch_size, _FEWEST_STEPS, fewest_epochs, 400)
    recipe = counted_recipe(draft, dataset, epochs, batch_size)
    # The data was loaded before its numbers had bins.
    width = _binned_width(inputs, bins)
    binned = Part(width * _HIDDEN_SIZE, width * _HIDDEN_SIZE, values=4 * width, tensors=0)
    epochs = settle_epochs(draft, dataclasses.replace(recipe, parts=[*recipe.parts, binned]))
    learning_rate, weight_decay = 3e-3, table_weight_decay(rows)
    if bins == _FINE_BINS and is_classifier:
        # With bins this fine, a classifier learns its training rows by heart before it has settled.
        learning_rate, weight_decay = 1e-3, min(45_000 / rows, 1.5)
    set_training(draft, learning_rate, weight_decay, epochs, batch_size)


def _warn_of_leaks(
    draft: Draft, surveyed: Mapping[str, ColumnSurvey], target: Target, inputs: Sequence[ColumnSurvey]
) -> None:
    split, is_class = draft.read().split, task_of(target).is_classification
    rows = np.arange(len(surveyed[target.columns[0]].parsed.values))
    if split.group and surveyed[split.group].distinct >= _ENOUGH_GROUPS:
        # One row of each group, or any trait of a customer would seem to give that customer's label away.
        rows = np.random.default_rng(0).permutation(rows)
        rows = rows[np.unique(surveyed[split.group].parsed.values[rows], return_index=True)[1]]
    for name in target.columns:
        truth = surveyed[name].parsed.select(rows)
        for other in (each for each in inputs if each.name != split.time):
            column = other.parsed.select(rows)
            if gives_away(column, truth, is_class):
                finding = f"{other.name!r} alone gives {name!r} away"
            elif marks_one_class(column, truth, is_class):
                finding = f"{other.name!r} alone gives {name!r} away in some rows, by whether it is filled in"
            else:
                continue
            draft.warn(f"{finding}. If it is not known at the time of prediction, list it under `ignore`.")


def _comment_on_classes(draft: Draft, column: ColumnSurvey, target: Target) -> None:
    if column.parsed.type == "number" and len(target.classes) > 2:
        subject = (
            f"The few whole numbers of {column.name!r}"
            if draft.read().heads
            else "The target's few whole numbers"
        )
        draft.note(f"{subject} are classes. For amounts, use the loss mean_squared_error.")
    if column.parsed.type == "category":
        counts = np.bincount(column.parsed.values, minlength=len(column.parsed.texts))
        if lone := [
            text for text, count in zip(column.parsed.texts, counts, strict=True) if text and count == 1
        ]:
            draft.note(f"Classes with a single row, perhaps mistyped: {listed(lone)}.")


def _bins(inputs: Sequence[ColumnSurvey], rows: int) -> int:
    """Bins a number column, or 0 where plain standardized numbers are better."""
    bins = 32 if rows < 2000 else 64 if rows < _LARGE else _FINE_BINS
    while bins >= 4 and _binned_width(inputs, bins) > _MOST_BINS_IN_ALL:
        bins //= 2
    return bins if any(column.parsed.type == "number" for column in inputs) and bins >= 4 else 0


def _binned_width(inputs: Sequence[ColumnSurvey], bins: int) -> int:
    return sum(min(column.distinct - 1, bins) for column in inputs if column.parsed.type == "number")
