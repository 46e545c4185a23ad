"""The card that shows how much each column matters, at a bounded cost."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from trainer.datasets import Examples
from trainer.formatting import numbers_alike
from trainer.model import Model
from trainer.model.importance import ColumnImportance, Shuffler, has_columns
from trainer.report.markup import card, table, tag

_TITLE = "Column importance"
_SHOWN_COLUMNS = 20
_REPEATS, _FEWEST_REPEATS = 5, 3
# A sample smaller than this would show mostly noise.
_FEWEST_ROWS, _MOST_ROWS = 100, 5000
# Training on a row takes three times the work of predicting it. The card gets an eightieth of that, or up to
# a twentieth if the smallest sample needs it.
_USUAL_FRACTION, _GREATEST_FRACTION = 3 / 80, 3 / 20
# About 0.05 and 2 seconds of one core.
_LEAST_WORK, _MOST_WORK = 1e10, 4e11


def importance_card(
    model: Model, split: str, examples: Examples, rows_trained: int, seed: int
) -> Element | None:
    """`rows_trained` counts a row once for each epoch. None unless there are columns to rank."""
    if not has_columns(examples.preprocessing) or len(examples) < 2:
        return None
    shuffler = Shuffler(model, examples)
    if len(shuffler.columns) < 2:
        return None
    usual, most = (
        min(max(fraction * rows_trained * shuffler.row_work, _LEAST_WORK), _MOST_WORK)
        for fraction in (_USUAL_FRACTION, _GREATEST_FRACTION)
    )
    fewest = min(len(examples), _FEWEST_ROWS)
    repeats = _REPEATS if shuffler.affordable_rows(usual, _REPEATS) >= fewest else _FEWEST_REPEATS
    rows = min(max(shuffler.affordable_rows(usual, repeats), fewest), _MOST_ROWS)
    if shuffler.affordable_rows(most, repeats) < fewest:
        return card(
            _TITLE,
            f"Left out: shuffling each of {len(shuffler.columns):,} columns would take too long beside this "
            "run. The command trainer explain measures it.",
        )
    columns = shuffler.measure(rows, repeats, seed)["columns"]
    sampled = f"a sample of {rows:,} of " * (rows < len(examples))
    hint = (
        f"The rise in the loss when a column is shuffled, on {sampled}the {len(examples):,} {split} "
        f"examples. The line spans one standard deviation of {repeats} shuffles, each way."
    )
    if len(columns) > _SHOWN_COLUMNS:
        hint += f" These are the first {_SHOWN_COLUMNS} of {len(columns):,} columns."
    shown = columns[:_SHOWN_COLUMNS]
    rises = numbers_alike([each["importance"] for each in shown])
    lines = list(zip((each["column"] for each in shown), _bars(shown), rises, strict=True))
    return card(_TITLE, hint, tag("div.bars", table(["column", "", "rise in loss"], lines, 2)))


def unmeasured_card() -> Element:
    return card(_TITLE, "Left out: with folds, only test rows are new to the whole model. Raise split.test.")


def _bars(columns: Sequence[ColumnImportance]) -> list[Element]:
    """On one scale, with zero at the same place."""
    values = [(each["importance"] or 0, each["std"] or 0) for each in columns]
    low = min(0, *(mean - std for mean, std in values))
    size = max(0, *(mean + std for mean, std in values)) - low or 1

    def box(name: str, start: float, stop: float) -> Element:
        return tag(name, style=f"left:{(start - low) / size:.1%};width:{(stop - start) / size:.1%}")

    return [
        tag("div", box("span.bar", *sorted((0, mean))), box("span.spread", mean - std, mean + std))
        for mean, std in values
    ]
