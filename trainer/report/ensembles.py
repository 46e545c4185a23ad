"""The cards of an ensemble: its recipes, its folds, and every network's curves."""

import itertools
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from trainer.formatting import member_rows, number
from trainer.report.charts import Axis, Trace, chart, whole
from trainer.report.markup import card, shortened, table
from trainer.tasks.scores import Scores

Records = Sequence[Mapping[str, float | None]]


def ensemble_cards(
    recipes: Sequence[str], history: Records, validation: Scores | None, titles: Mapping[str, str]
) -> list[Element]:
    cards, members = [], validation["members"] if validation else {}
    if validation and len(members) > 1:
        headings, *rows = member_rows(validation, titles)
        where = "out of fold" if "folds" in validation else "on the validation examples"
        hint = f"Each recipe's scores on its own, {where}. One with no weight is left out of the model."
        cards.append(card("Members", hint, table(headings, rows, 1)))
    if validation and "folds" in validation:
        cards.append(_folds(validation, titles))
    for place, records in itertools.groupby(history, lambda record: int(record["recipe"] or 0)):
        name = recipes[place - 1]
        best_epochs = own["best_epochs"] if (own := members.get(name)) else []
        title = f"Loss of {shortened(name)}" if len(recipes) > 1 else "Loss"
        cards.append(_curves(title, list(records), best_epochs))
    return cards


def _folds(validation: Scores, titles: Mapping[str, str]) -> Element:
    names = ["rows", "loss", *list(validation.get("baseline", ()))[:1]]
    parts = [*enumerate(validation["folds"], start=1), ("standard deviation", validation["spread"])]
    rows = [[str(label), *(_cell(own, name) for name in names)] for label, own in parts]
    hint = "Each fold is scored by networks that did not train on it."
    return card("Folds", hint, table(["fold", *(titles.get(name, name) for name in names)], rows, 1))


def _cell(scores: Mapping[str, object], name: str) -> str:
    return number(value) if isinstance(value := scores.get(name), int | float) else ""


def _curves(title: str, records: Records, best_epochs: Sequence[int]) -> Element:
    folds = [list(own) for _, own in itertools.groupby(records, lambda record: record["fold"])]
    traces = []
    for key, name, colour in (
        ("train_loss", "training", "second"),
        ("validation_loss", "validation", "first"),
    ):
        for index, own in enumerate(folds):
            values = np.array([record[key] for record in own], np.float64)
            traces.append(Trace("" if index else name, np.arange(1, len(own) + 1), values, colour))
    if best_epochs:
        losses = [own[epoch - 1]["validation_loss"] for own, epoch in zip(folds, best_epochs, strict=True)]
        traces.append(Trace("best epoch", np.array(best_epochs), np.array(losses), "best", "mark"))
    hint = "One line for each fold." if len(folds) > 1 else ""
    return card(title, hint, chart(traces, Axis("epoch", whole), Axis("loss")))
