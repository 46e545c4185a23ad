"""The draft for a table. docs/drafting.md gives the rules and how they were chosen."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.config import specs
from trainer.data import Target
from trainer.data.notes import listed
from trainer.datasets import Dataset
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting import branches, columns
from trainer.drafting.blends import draft_blend
from trainer.drafting.budget import Part, counted_recipe, settle_epochs
from trainer.drafting.draft import Draft, LossKinds
from trainer.drafting.embeddings import update_lazily
from trainer.drafting.ids import is_named_as_id
from trainer.drafting.leaks import gives_away, marks_one_class
from trainer.drafting.members import (
    FEWEST_STEPS,
    HIDDEN_SIZE,
    LARGE,
    TableSize,
    binned_width,
    bins_for,
    fewest_epochs,
    size_of,
)
from trainer.drafting.recipe import epochs_for, set_training, table_weight_decay
from trainer.drafting.splitting import choose_split
from trainer.drafting.targets import settle_tasks
from trainer.features import features_of, named_columns
from trainer.tasks import task_of

_FINE_BINS = 128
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
    size = size_of(dataset, inputs, all(task_of(part).is_classification for part in target.parts))
    draft.describe(
        f"Predicts {columns.task_in_words(dataset)}, from {size.rows:,} training and validation rows."
    )
    for part in target.parts:
        if part.holds_indexes:
            _comment_on_classes(draft, surveyed[part.names[0]], part)
        _warn_of_leaks(draft, surveyed, part, inputs)
    if features_of(dataset.preprocessing).named:
        _set_bins(draft, size, rows)
        branches.draft_network(draft, dataset, loss, surveyed)
        return
    if not draft_blend(draft, dataset, loss, size):
        _draft_one_network(draft, dataset, loss, size)
    update_lazily(draft, dataset.preprocessing)


def _set_bins(draft: Draft, size: TableSize, rows: int) -> int:
    if bins := bins_for(size.numbers, 32 if rows < 2000 else 64 if rows < LARGE else _FINE_BINS):
        draft.options["features"] = {"numbers": "piecewise_linear", "bins": bins}
        draft.comments["features"] = "Bins let the network follow steps and bends in a number, as trees do."
    return bins


def _draft_one_network(draft: Draft, dataset: Dataset, loss: LossKinds, size: TableSize) -> None:
    rows, is_classifier = len(dataset.train), size.is_classifier
    bins = _set_bins(draft, size, rows)
    dropout = {"dropout": {"probability": 0.2 if is_classifier else 0.1}}
    draft.set_network([{"linear": {"output_size": HIDDEN_SIZE}}, "relu", dropout] * 2, loss)
    batch_size = 64 if rows < LARGE else 128 if rows < 200_000 else 256
    epochs = epochs_for(rows, batch_size, FEWEST_STEPS, fewest_epochs(rows, 25), 400)
    recipe = counted_recipe(draft, dataset, epochs, batch_size)
    # The data was loaded before its numbers had bins.
    width = binned_width(size.numbers, bins)
    binned = Part(width * HIDDEN_SIZE, width * HIDDEN_SIZE, values=4 * width, tensors=0)
    parts = [*recipe.parts, binned] * max(len(dataset.folds), 1)
    epochs = settle_epochs(draft, dataclasses.replace(recipe, parts=parts))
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
