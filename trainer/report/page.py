"""The report's page: a summary, curves, scores, errors, the network, the data and the config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

import trainer
from trainer.config import Spec
from trainer.config.loader import is_path, to_yaml
from trainer.data import data_paths
from trainer.formatting import layer_rows, number, score_rows, shape_text
from trainer.model import Model, describe
from trainer.model.scoring import Scores
from trainer.report.charts import Axis, Trace, chart, whole
from trainer.report.comparisons import comparisons
from trainer.report.markup import MAX_ROWS, card, shortened, table, tag
from trainer.report.mistakes import worst_mistakes
from trainer.report.outcomes import find_outcomes
from trainer.tasks.metrics import metric_names
from trainer.training.history import History
from trainer.training.plan import Plan

# Even if markup ever slipped through, the browser would run nothing and fetch nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
}


def report_page(
    name: str, plan: Plan, model: Model, history: History, scores: Mapping[str, Scores | None]
) -> bytes:
    """The page of a finished run. `model` holds the best weights, and `scores` is as in metrics.json."""
    contents = describe(plan.definition)
    scored = {split: each for split, each in scores.items() if each}
    metric = metric_names(plan.dataset.preprocessing.target.kind)[0]
    cards = [_loss_curves(plan, history)]
    if "validation" in scored:
        cards.append(_metric_curve(plan, history, metric, scored["validation"]["baseline"]))
    cards.append(_scores(plan, scored))
    if scored:
        split = list(scored)[-1]
        outcomes = find_outcomes(model, split, getattr(plan.dataset, split))
        cards += [*comparisons(outcomes), worst_mistakes(outcomes)]
    cards += [_layers(contents), _data(plan, contents), _config(plan.config)]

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
        tag("header", tag("h1", name), tag("p", _task(plan))),
        tag("div.tiles", *_tiles(plan, contents, history, scored, metric)),
        tag("main", *cards),
        tag("footer", f"Made by trainer {trainer.__version__}"),
    )
    page = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    # A file's name may hold bytes that are not UTF-8.
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="replace")


def _task(plan: Plan) -> str:
    preprocessing = plan.dataset.preprocessing
    target, series = preprocessing.target, preprocessing.series
    subject = shortened(", ".join(target.names))
    if target.classes:
        subject += f" ({len(target.classes):,} classes)"
    if preprocessing.kind == "series":
        return f"Forecasts {subject}, {series.horizon} ahead, from the last {series.window:,} steps"
    kind = "images" if preprocessing.array_dtype == "uint8" or preprocessing.takes_images else "arrays"
    source = f"{kind} of shape {shape_text(preprocessing.array_shape)}"
    if count := len(preprocessing.columns):
        source = f"{count:,} columns" if count > 1 else "one column"
    return f"Predicts {subject} from {source}"


def _tiles(
    plan: Plan, contents: Mapping[str, Any], history: History, scored: Mapping[str, Scores], metric: str
) -> list[Element]:
    def shown(value: float | None) -> str:
        return f"{value:.1%}" if metric == "accuracy" and value is not None else number(value)

    tiles = []
    for split, scores in list(scored.items())[-1:]:
        note = f"baseline {shown(scores['baseline'][metric])}"
        if interval := scores[f"{metric}_interval"]:
            note = f"95% interval {shown(interval[0])} to {shown(interval[1])}, {note}"
        tiles.append((f"{split} {_METRICS.get(metric, metric)}", shown(scores[metric]), note))
    seconds = sum(record["seconds"] or 0 for record in history.records)
    duration = f"{seconds:.2f} s" if seconds < 100 else f"{seconds / 60:,.1f} min"
    held_out = f"{len(plan.dataset.validation):,} validation, {len(plan.dataset.test):,} test"
    tiles += [
        ("best epoch", number(history.best_epoch), f"of {len(history):,}, trained in {duration}"),
        ("training examples", number(len(plan.dataset.train)), held_out),
        ("parameters", number(contents["parameters"]), f"layers: {len(contents['layers']):,}"),
    ]
    return [tag("div", tag("span", name), tag("b", value), tag("span", note)) for name, value, note in tiles]


def _curve(history: History, key: str, name: str, colour: str) -> Trace:
    values = np.array([record.get(key) for record in history.records], np.float64)
    return Trace(name, np.arange(1, len(history) + 1), values, colour)


def _best(history: History, curve: Trace) -> Trace:
    best = slice(history.best_epoch - 1, history.best_epoch)
    return Trace(f"best epoch ({history.best_epoch:,})", curve.x[best], curve.y[best], "best", "mark")


def _loss_curves(plan: Plan, history: History) -> Element:
    traces = [_curve(history, "train_loss", "training", "second")]
    if len(plan.dataset.validation):
        traces.append(_curve(history, "validation_loss", "validation", "first"))
    figure = chart([*traces, _best(history, traces[-1])], Axis("epoch", whole), Axis("loss"))
    return card("Loss", plan.config.loss.kind.replace("_", " ").capitalize() + ".", figure)


def _metric_curve(plan: Plan, history: History, metric: str, baseline: Scores) -> Element:
    stopping = plan.config.training.early_stopping
    if stopping and stopping.metric != "loss":
        metric = stopping.metric
    name = _METRICS.get(metric, metric)
    curve = _curve(history, metric, "validation", "first")
    level = Trace("baseline", curve.x[[0, -1]], np.full(2, baseline[metric], np.float64), "muted", "dashes")
    figure = chart([curve, level, _best(history, curve)], Axis("epoch", whole), Axis(name))
    return card(name[0].upper() + name[1:], "On the validation examples, after each epoch.", figure)


def _scores(plan: Plan, scored: Mapping[str, Scores]) -> Element:
    if not scored:
        return card("Scores", "No examples were held out, so there are none. Raise split.test to get some.")
    preprocessing = plan.dataset.preprocessing
    headings, *rows = score_rows(scored, _METRICS)
    guess = "the training mean" if preprocessing.target.kind == "values" else "the commonest class"
    baseline = "repeats the last value" if preprocessing.kind == "series" else f"always guesses {guess}"
    hint = f"At the best epoch. The baseline {baseline}."
    hint += " The interval shows how far the score could move on other examples like these."
    return card("Scores", hint, tag("div.scores", table(headings, rows, 1)))


def _layers(contents: Mapping[str, Any]) -> Element:
    headings, *rows = layer_rows(contents)
    return card("Layers", "Shapes leave out the batch.", table(headings, rows, 3))


def _data(plan: Plan, contents: Mapping[str, Any]) -> Element:
    folders = {os.path.join(path.parent, "") for path in data_paths(plan.config.data)} - {os.sep}
    notes = []
    for note in plan.dataset.notes[:MAX_ROWS]:
        for folder in sorted(folders, key=len, reverse=True):
            note = note.replace(folder, "")
        notes.append(tag("li", note[:500]))
    columns = [list(column.values()) for column in contents["columns"]]
    target, classes = plan.dataset.preprocessing.target, []
    if target.kind == "classes":
        shares = plan.definition.baseline.reshape(-1, len(target.classes))[0]
        classes = [[name, f"{share:.1%}"] for name, share in zip(target.classes, shares, strict=True)]
    return card(
        "Data",
        "What was noticed in reading it." if notes else "Nothing unusual was noticed in reading it.",
        tag("ul.scroll", *notes) if notes else None,
        table(["column", "type", "encoding"], columns, 3) if columns else None,
        table(["class", "share of training examples"], classes, 1) if classes else None,
    )


def _config(config: Spec) -> Element:
    """Paths lose their folders, which are nobody's business where the page is passed on."""
    options = config.data.options
    names = {key: os.path.basename(value) for key, value in options.plain().items() if is_path(value)}
    start = config.training.start_from
    config = config.replace(
        data=config.data.replace(options=options.replace(**names)),
        training=config.training.replace(start_from=start and os.path.basename(start)),
    )
    hint = "With every default filled in, and files named without their folders."
    return card("Config", hint, tag("pre", to_yaml(config)), wide=True)
