"""The draft for a table. docs/drafting.md gives the rules and how they were chosen."""

from collections.abc import Sequence

import numpy as np

from trainer.data import ColumnSurvey, Target
from trainer.data.notes import listed
from trainer.drafting import columns
from trainer.drafting.draft import Draft
from trainer.drafting.leaks import gives_away
from trainer.drafting.recipe import epochs_for, set_training

# All number columns together get about this many bins at most, which bounds the cost of a step.
_MOST_BINS_IN_ALL = 2048
_FINE_BINS = 128
_FEWEST_STEPS = 1500
_LARGE = 10_000


def draft_table(draft: Draft) -> None:
    surveyed = columns.survey(draft)
    if not columns.has_target(draft):
        raise columns.no_target(draft, surveyed)
    inputs = columns.leave_out_flawed(draft, surveyed.values())
    dataset, loss = columns.load(draft)
    target, rows = dataset.preprocessing.target, len(dataset.train)
    draft.describe(f"Predicts {columns.task_in_words(dataset)}, from {rows:,} training rows.")
    for name in target.columns:
        _comment_on_target(draft, surveyed[name], target, inputs)

    if bins := _bins(inputs, rows):
        draft.options["features"] = {"numbers": "piecewise_linear", "bins": bins}
        draft.comments["features"] = "Bins let the network follow steps and bends in a number, as trees do."
    dropout = {"dropout": {"probability": 0.1 if target.kind == "values" else 0.2}}
    draft.set_network([{"linear": {"output_size": 128}}, "relu", dropout] * 2, loss)
    batch_size = 64 if rows < _LARGE else 128 if rows < 200_000 else 256
    # A large table needs few passes, and a small one enough steps.
    fewest_epochs = min(max(1_000_000 // rows, 5), 25)
    epochs = epochs_for(rows, batch_size, _FEWEST_STEPS, fewest_epochs, 400)
    learning_rate, weight_decay = 3e-3, min(2000 / rows, 8)
    if bins == _FINE_BINS and target.kind != "values":
        # With bins this fine, a classifier learns its training rows by heart before it has settled.
        learning_rate, weight_decay = 1e-3, min(45_000 / rows, 1.5)
    set_training(draft, learning_rate, weight_decay, epochs, batch_size)


def _comment_on_target(
    draft: Draft, column: ColumnSurvey, target: Target, inputs: Sequence[ColumnSurvey]
) -> None:
    for other in inputs:
        if gives_away(other.parsed, column.parsed, target.kind != "values"):
            draft.warn(
                f"{other.name!r} alone gives {column.name!r} away. If it is not known at the time "
                "of prediction, list it under `ignore`."
            )
    if target.kind != "classes":
        return
    if column.parsed.type == "number" and len(target.classes) > 2:
        draft.note(
            "The target's few whole numbers are classes. For amounts, use the loss mean_squared_error."
        )
    if column.parsed.type == "category":
        counts = np.bincount(column.parsed.values, minlength=len(column.parsed.texts))
        if lone := [
            text for text, count in zip(column.parsed.texts, counts, strict=True) if text and count == 1
        ]:
            draft.note(f"Classes with a single row, perhaps mistyped: {listed(lone)}.")


def _bins(inputs: Sequence[ColumnSurvey], rows: int) -> int:
    """Bins a number column, or 0 where plain standardized numbers are better."""
    numbers = [column for column in inputs if column.parsed.type == "number"]
    bins = 32 if rows < 2000 else 64 if rows < _LARGE else _FINE_BINS
    while bins >= 4 and sum(min(column.distinct - 1, bins) for column in numbers) > _MOST_BINS_IN_ALL:
        bins //= 2
    return bins if numbers and bins >= 4 else 0
