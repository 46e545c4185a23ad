"""The draft for a table. docs/drafting.md gives the rules and how they were chosen."""

from collections.abc import Sequence

from trainer.data import ColumnSurvey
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
        for column in inputs:
            if gives_away(column.parsed, surveyed[name].parsed, target.kind != "values"):
                draft.note(
                    f"Warning: {column.name!r} alone gives {name!r} away. If it is not known at the time of "
                    "prediction, list it under `ignore`."
                )
    if (
        target.kind == "classes"
        and surveyed[target.names[0]].parsed.type == "number"
        and len(target.classes) > 2
    ):
        draft.note(
            "Its few whole numbers are taken for classes. For amounts, use the loss mean_squared_error."
        )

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


def _bins(inputs: Sequence[ColumnSurvey], rows: int) -> int:
    """Bins a number column, or 0 where plain standardized numbers are better."""
    numbers = [column for column in inputs if column.parsed.type == "number"]
    bins = 32 if rows < 2000 else 64 if rows < _LARGE else _FINE_BINS
    while bins >= 4 and sum(min(column.distinct - 1, bins) for column in numbers) > _MOST_BINS_IN_ALL:
        bins //= 2
    return bins if numbers and bins >= 4 else 0
