"""The report's page: a summary, curves, scores, errors, the network, the data and the config."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

import trainer
from trainer.config import specs
from trainer.config.loader import is_path, to_yaml
from trainer.config.members import ONLY_RECIPE
from trainer.config.specs import Metric
from trainer.data import Target
from trainer.data.preprocessing import Array
from trainer.datasets import Dataset, data_paths
from trainer.datasets.examples import CACHED
from trainer.features import features_of
from trainer.formatting import (
    baseline_in_words,
    layer_rows,
    networks_of,
    number,
    pretrained_rows,
    score_rows,
    shape_text,
    split_name,
)
from trainer.layers.bodies import changed_config, public_name, without_path
from trainer.model import Model, describe
from trainer.model.contents import Description
from trainer.model.definition import Definition
from trainer.model.forecast_scores import Windows
from trainer.report.charts import Axis, Trace, chart, whole
from trainer.report.comparisons import comparisons
from trainer.report.ensembles import Records, ensemble_cards
from trainer.report.forecasts import error_cards, file_card, series_cards
from trainer.report.importance import importance_card, unmeasured_card
from trainer.report.markup import MAX_ROWS, card, shortened, table, tag
from trainer.report.mistakes import worst_mistakes
from trainer.report.outcomes import find_outcomes
from trainer.tasks.scores import Scores, history_key

# Even if markup ever slipped through, the browser would run nothing and fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "mase": "MASE",
    "wql": "WQL",
    "r2": "R²",
    "f1": "F1",
    "iou": "IoU",
    "dice": "Dice",
    "psnr": "PSNR",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "bits_per_character": "bits a character",
}


@dataclass(frozen=True)
class FinishedRun:
    """`model` holds the best weights. `history` and `scores` are as in history.jsonl and metrics.json."""

    name: str
    config: specs.Config
    dataset: Dataset
    model: Model
    history: Sequence[Mapping[str, float | None]]
    best_epoch: int
    scores: Mapping[str, Scores | None]
    latest: Mapping[int, Array] | None = None
    """After a backtest, the saved model's forecast for each series, by the last row of its window."""


@dataclass(frozen=True)
class _Part:
    """One task of a run, with its scores on the splits that have any. `head` is None without heads."""

    head: str | None
    definition: Definition
    scored: Mapping[str, Scores]

    @property
    def metric(self) -> Metric:
        return self.definition.task.metric_names[0]


def report_page(run: FinishedRun) -> bytes:
    definition = run.model.definition
    contents = describe(definition)
    scored = {split: each for split, each in run.scores.items() if each}
    on_file = scored.pop("test_file", None)
    parts = [
        _Part(name, own, {split: scores for split, each in scored.items() if (scores := each["heads"][name])})
        for name, own in zip(definition.heads, definition.parts, strict=False)
    ] or [_Part(None, definition, scored)]
    if definition.recipes:
        recipes = list(run.config.members or [ONLY_RECIPE])
        cards = ensemble_cards(recipes, run.history, scored.get("validation"), _METRICS)
    else:
        cards = [_loss_curves(run)]
    if definition.heads:
        cards.append(_heads(run, parts))
    for part, errors in zip(parts, _errors(run, scored), strict=True):
        if part.head is not None:
            cards.append(tag("h2.part", _subject(part.definition.preprocessing.target)))
        if "validation" in part.scored and not definition.recipes:
            cards.append(_metric_curve(run, part))
        cards += [_scores(part), *([file_card(on_file, _METRICS)] if on_file else []), *errors]
    if definition.heads:
        cards.append(tag("h2.part", "Network and data"))
    cards += [*_importance(run, scored), *itertools.starmap(_layers, networks_of(contents))]
    cards += [_data(run, contents), *_sources(contents), config_card(run.config)]
    return whole_page(
        run.name, _task(run), tag("div.tiles", *_tiles(run, contents, parts)), tag("main", *cards)
    )


def whole_page(name: str, summary: str, *contents: Element) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name}: training report"),
        tag("style", Path(__file__).with_name("style.css").read_text("utf-8")),
    )
    body = tag(
        "body",
        tag("header", tag("h1", name), tag("p", summary)),
        *contents,
        tag("footer", f"Made by trainer {trainer.__version__}"),
    )
    page = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    # A file's name may hold bytes that are not UTF-8.
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="replace")


def _errors(run: FinishedRun, scored: Mapping[str, Scores]) -> list[list[Element]]:
    """For each task, the cards that show where it goes wrong on the last split."""
    if run.dataset.preprocessing.kind == "text":
        from trainer.report.passages import hardest_card, sample_card

        hardest = [hardest_card(run.model, name, getattr(run.dataset, name)) for name in list(scored)[-1:]]
        return [[sample_card(run.model), *hardest]]
    if not scored:
        return [[] for _ in run.dataset.preprocessing.target.parts]
    split = list(scored)[-1]
    examples = getattr(run.dataset, split)
    if run.dataset.preprocessing.target.is_image:
        from trainer.report.pairs import image_cards

        return [image_cards(run.model, split, examples, scored[split])]
    forecasts = error_cards(scored[split], _METRICS) if "by_step" in scored[split] else []
    if run.latest is not None and "by_step" in scored[split]:
        estimates = run.model.inference.predict(examples)[1]
        return [[*forecasts, *series_cards(Windows(examples), estimates, run.latest, scored[split])]]
    return [
        [*forecasts, *comparisons(outcomes), worst_mistakes(outcomes)] if outcomes else []
        for outcomes in find_outcomes(run.model, split, examples)
    ]


def _importance(run: FinishedRun, scored: Mapping[str, Scores]) -> list[Element]:
    # Most networks of a blend of folds have trained on any one validation row.
    if not (splits := [split for split in scored if split == "test" or not run.dataset.folds]):
        return [unmeasured_card()] if scored and len(run.dataset.preprocessing.columns) > 1 else []
    examples, recipes = getattr(run.dataset, splits[-1]), run.model.definition.recipes
    if recipes:
        stored = {name: array for name, array in examples.arrays.items() if not name.startswith(CACHED)}
        examples = replace(examples, arrays=stored)
    rows_trained = len(run.history) * len(run.dataset.train) // (sum(each.folds for each in recipes) or 1)
    shown = importance_card(run.model, splits[-1], examples, rows_trained, run.config.seed)
    return [] if shown is None else [shown]


def _subject(target: Target) -> str:
    subject = shortened(", ".join(target.names))
    if target.is_image:
        subject = f"{subject}s of shape {shape_text(target.shape)}"
    if target.classes:
        subject += f" ({len(target.classes):,} {'labels' if target.separator else 'classes'})"
    return subject


def _task(run: FinishedRun) -> str:
    preprocessing = run.dataset.preprocessing
    subject, series = ", ".join(map(_subject, preprocessing.target.parts)), preprocessing.series
    if preprocessing.kind == "series":
        return f"Forecasts {subject}, {series.horizon} ahead, from the last {series.window:,} steps"
    if preprocessing.kind == "text":
        return f"Predicts the next {subject} of a text, in windows of {preprocessing.array_shape[0]:,}"
    if array := features_of(preprocessing).array:
        source = f"{array.noun} of shape {shape_text(array.shape)}"
    else:
        source = f"{count:,} columns" if (count := len(preprocessing.columns)) > 1 else "one column"
    return f"Predicts {subject} from {source}"


def _score_tile(part: _Part) -> tuple[str, str, str]:
    scores: Mapping[str, Any]
    split, scores = list(part.scored.items())[-1]
    metric = "mase" if "backtest" in scores and "mase" in scores else part.metric

    def shown(value: float | None) -> str:
        return f"{value:.1%}" if metric == "accuracy" and value is not None else number(value)

    note = f"baseline {shown(scores['baseline'][metric])}"
    intervals = {"accuracy": scores.get("accuracy_interval"), "rmse": scores.get("rmse_interval")}
    if interval := intervals.get(metric):
        note = f"95% interval {shown(interval[0])} to {shown(interval[1])}, {note}"
    of_head = "" if part.head is None else f" of {shortened(part.head)}"
    return f"{split_name(split, scores)} {_METRICS.get(metric, metric)}{of_head}", shown(scores[metric]), note


def _tiles(run: FinishedRun, contents: Description, parts: Sequence[_Part]) -> list[Element]:
    tiles = [_score_tile(part) for part in parts if part.scored]
    seconds = sum(record["seconds"] or 0 for record in run.history)
    duration = f"{seconds:.2f} s" if seconds < 100 else f"{seconds / 60:,.1f} min"
    test = "backtest" if run.config.split.backtest else "test"
    held_out = f"{len(run.dataset.validation):,} validation, {len(run.dataset.test):,} {test}"
    if run.dataset.train.cached_shapes:
        duration += " after the frozen layers"
    length = "best epoch", number(run.best_epoch), f"of {len(run.history):,}, trained in {duration}"
    size = f"layers: {len(contents['layers']):,}"
    if recipes := run.model.definition.recipes:
        length = "networks", number(sum(each.folds for each in recipes)), f"training took {duration} in all"
        size = f"recipes: {len(recipes):,}"
    if run.dataset.folds:
        held_out = f"{len(run.dataset.folds)} folds, {len(run.dataset.test):,} test"
    tiles += [
        length,
        ("training examples", number(len(run.dataset.train)), held_out),
        ("parameters", number(contents["parameters"]), size),
    ]
    return [tag("div", tag("span", name), tag("b", value), tag("span", note)) for name, value, note in tiles]


def _curve(history: Records, key: str, name: str, colour: str) -> Trace:
    values = np.array([record.get(key) for record in history], np.float64)
    return Trace(name, np.arange(1, len(history) + 1), values, colour)


def _best(epoch: int, curve: Trace) -> Trace:
    best = slice(epoch - 1, epoch)
    return Trace(f"best epoch ({epoch:,})", curve.x[best], curve.y[best], "best", "mark")


def loss_chart(history: Records, best_epoch: int) -> Element:
    traces = [_curve(history, "train_loss", "training", "second")]
    if history[0]["validation_loss"] is not None:
        traces.append(_curve(history, "validation_loss", "validation", "first"))
    return chart([*traces, _best(best_epoch, traces[-1])], Axis("epoch", whole), Axis("loss"))


def _loss_curves(run: FinishedRun) -> Element:
    figure, loss = loss_chart(run.history, run.best_epoch), run.model.definition.loss
    return card(
        "Loss", f"{_loss_name(loss).capitalize()}." if loss else "The weighted sum over the heads.", figure
    )


def _loss_name(loss: specs.Loss | None) -> str:
    return loss.kind.replace("_", " ") if loss else ""


def _heads(run: FinishedRun, parts: Sequence[_Part]) -> Element:
    splits = [split for split, scores in run.scores.items() if scores]
    rows = [
        [
            name,
            _loss_name(head.loss),
            f"{head.weight:g}",
            *(number(part.scored.get(split, {}).get("loss")) for split in splits),
        ]
        for (name, head), part in zip(run.model.definition.heads.items(), parts, strict=True)
    ]
    hint = "Each head's loss at the best epoch, before its weight, on the examples that have its target."
    return card("Heads", hint, table(["head", "loss", "weight", *splits], rows, 2))


def _metric_curve(run: FinishedRun, part: _Part) -> Element:
    metric, baseline = part.metric, part.scored["validation"]["baseline"]
    stopping = run.config.training.early_stopping
    if stopping and stopping.metric != "loss" and stopping.head == part.head:
        metric = stopping.metric
    name = _METRICS.get(metric, metric)
    curve = _curve(run.history, history_key(metric, part.head), "validation", "first")
    level = Trace("baseline", curve.x[[0, -1]], np.full(2, baseline[metric], np.float64), "muted", "dashes")
    figure = chart([curve, level, _best(run.best_epoch, curve)], Axis("epoch", whole), Axis(name))
    return card(name[0].upper() + name[1:], "On the validation examples, after each epoch.", figure)


def _scores(part: _Part) -> Element:
    scored, preprocessing = part.scored, part.definition.preprocessing
    if not scored:
        return card("Scores", "No examples were held out, so there are none. Raise split.test to get some.")
    headings, *rows = score_rows(scored, _METRICS)
    guess = part.definition.task.baseline_in_words
    is_series = preprocessing.kind == "series"
    baseline = baseline_in_words(preprocessing.series.season) if is_series else f"always guesses {guess}"
    hint = f"At the best epoch. The baseline {baseline}."
    if "backtest" in scored.get("test", ()):
        hint += (
            " No training target lay in the backtest. The saved model was then trained on all the history."
        )
    if "folds" in scored.get("validation", ()):
        hint += " Validation scores are out of fold, ± their standard deviation between the folds."
    if any(key.endswith("_interval") for scores in scored.values() for key in scores):
        hint += " The interval shows how far the score could move on other examples like these."
    return card("Scores", hint, tag("div.scores", table(headings, rows, 1)))


def _layers(title: str, contents: Mapping[str, Any]) -> Element:
    headings, *rows = layer_rows(contents)
    return card(shortened(title) or "Layers", "Shapes leave out the batch.", table(headings, rows, 3))


def _sources(contents: Description) -> list[Element]:
    bodies = [body for _, network in networks_of(contents) for body in network.get("pretrained", ())]
    headings, *rows = pretrained_rows({**each, "model": public_name(each["model"])} for each in bodies)
    hint = "The model file holds their weights, so their licences apply to it."
    return [card("Pretrained models", hint, table(headings, rows, 4), wide=True)] if rows else []


def _data(run: FinishedRun, contents: Description) -> Element:
    folders = {os.path.join(path.parent, "") for path in data_paths(run.config.data) if path.parent.name}
    notes = []
    for note in run.dataset.notes[:MAX_ROWS]:
        for folder in sorted(folders, key=len, reverse=True):
            note = note.replace(folder, "")
        notes.append(tag("li", note[:500]))
    columns = [[each["name"], each["type"], each["encoding"]] for each in contents["columns"]]
    shares = []
    for part in run.model.definition.parts:
        fractions = part.task.class_fractions(part.baseline)
        heading = part.task.target.names[0] if run.model.heads else "class"
        if rows := [[name, f"{fraction:.1%}"] for name, fraction in fractions.items()]:
            shares.append(table([heading, "share of training examples"], rows, 1))
    return card(
        "Data",
        "What was noticed in reading it." if notes else "Nothing unusual was noticed in reading it.",
        tag("ul.scroll", *notes) if notes else None,
        table(["column", "type", "encoding"], columns, 3) if columns else None,
        *shares,
    )


def _without_start_folder(training: specs.TrainingConfig) -> specs.TrainingConfig:
    return training.replace(start_from=training.start_from and os.path.basename(training.start_from))


def config_card(config: specs.Config) -> Element:
    """Paths lose their folders, which are nobody's business where the page is passed on."""
    options = config.data.options
    names = {key: os.path.basename(value) for key, value in options.plain().items() if is_path(value)}
    members = config.members and {
        name: member.replace(training=member.training and _without_start_folder(member.training))
        for name, member in config.members.items()
    }
    config = config.replace(
        data=config.data.replace(options=options.replace(**names)),
        training=_without_start_folder(config.training),
        members=members,
    )
    config = changed_config(config, without_path)
    hint = "With every default filled in, and files named without their folders."
    return card("Config", hint, tag("pre", to_yaml(config)), wide=True)
