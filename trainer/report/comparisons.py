"""Predictions against the truth: a confusion matrix, a scatter of values, and a forecast over time."""

from xml.etree.ElementTree import Element

import numpy as np

from trainer.formatting import number
from trainer.report.charts import Axis, Trace, chart, spread, whole
from trainer.report.forecasts import band_trace, time_axis
from trainer.report.markup import card, shortened, table, tag
from trainer.report.outcomes import Outcomes
from trainer.report.probabilities import probability_cards

_MAX_CLASSES = 20
_MAX_CONFUSIONS = 10
_MAX_TARGETS = 3
_MAX_FORECASTS = 300
_MAX_BANDS = 150


def comparisons(outcomes: Outcomes) -> list[Element]:
    curves, outcomes = probability_cards(outcomes), outcomes.without_padding()
    if outcomes.examples.preprocessing.target.separator:
        return [_labels(outcomes), *curves]
    if outcomes.classes:
        return [
            _matrix(outcomes) if len(outcomes.classes) <= _MAX_CLASSES else _confusions(outcomes),
            *curves,
        ]
    preprocessing = outcomes.examples.preprocessing
    shown = range(min(len(preprocessing.target.names), _MAX_TARGETS))
    cards = [_scatter(outcomes, index) for index in shown]
    if preprocessing.kind == "series":
        return cards + [_forecast(outcomes, index) for index in shown]
    return cards + [_band(outcomes, index) for index in shown if outcomes.band]


def _pairs(outcomes: Outcomes) -> np.ndarray:
    """Each actual class and its predicted class, as one number."""
    return (outcomes.actual.astype(np.int64) * len(outcomes.classes) + outcomes.predicted).ravel()


def _matrix(outcomes: Outcomes) -> Element:
    names = [shortened(name) for name in outcomes.classes]
    counts = np.bincount(_pairs(outcomes), minlength=len(names) ** 2).reshape(len(names), -1)
    heading = "th.upright" if len(names) * max(map(len, names)) > 44 else "th"
    tops = (tag(heading, tag("span", name), style=f"width:{0.75 / len(names):.1%}") for name in names)
    lines = [tag("tr", tag("th"), *tops, tag("th", "recall"))]
    for actual, row in enumerate(counts.tolist()):
        cells = []
        for predicted, count in enumerate(row):
            # The root keeps a few mistakes visible beside many right answers.
            strength = (count / max(sum(row), 1)) ** 0.5
            kind = "none" if not count else "right" if predicted == actual else "wrong"
            cells.append(tag(f"td.{kind}", number(count), style=f"--strength:{strength:.0%}"))
        recall = f"{row[actual] / sum(row):.0%}" if sum(row) else "-"
        lines.append(tag("tr", tag("th.text", names[actual]), *cells, tag("td.none", recall)))
    hint = f"Of the {outcomes.split} examples. Rows are actual, and columns predicted."
    if outcomes.actual.shape[1] > 1:
        hint += " Every output of an example is counted."
    return card(
        "Confusion matrix", hint, tag("div.scroll", tag("table.matrix", *lines)), wide=len(names) > 12
    )


def _confusions(outcomes: Outcomes) -> Element:
    classes = outcomes.classes
    pairs, counts = np.unique(
        _pairs(outcomes)[(outcomes.actual != outcomes.predicted).ravel()], return_counts=True
    )
    totals = np.bincount(outcomes.actual.ravel())
    rows = []
    for place in np.argsort(-counts, kind="stable")[:_MAX_CONFUSIONS]:
        (actual, predicted), count = divmod(int(pairs[place]), len(classes)), int(counts[place])
        rows.append([classes[actual], classes[predicted], number(count), f"{count / totals[actual]:.0%}"])
    return card(
        "Commonest confusions",
        f"Among the {outcomes.split} examples. A matrix of {len(classes):,} classes would be unreadable.",
        table(["actual", "predicted", "count", "share of actual"], rows, 2),
    )


def _labels(outcomes: Outcomes) -> Element:
    labels = outcomes.examples.preprocessing.target.classes
    flags = outcomes.actual, outcomes.predicted, outcomes.actual & outcomes.predicted
    actual, predicted, right = (each.sum(axis=0).tolist() for each in flags)
    rows = [
        [
            labels[index],
            *(number(counts[index]) for counts in (actual, predicted)),
            *(
                f"{right[index] / counts[index]:.0%}" if counts[index] else "-"
                for counts in (predicted, actual)
            ),
        ]
        for index in sorted(range(len(labels)), key=lambda index: -actual[index])
    ]
    hint = f"Among the {outcomes.split} examples, commonest first."
    return card("Labels", hint, table(["label", "actual", "predicted", "precision", "recall"], rows, 1))


def _scatter(outcomes: Outcomes, index: int) -> Element:
    names = outcomes.examples.preprocessing.target.names
    actual, predicted = (each[:, index :: len(names)] for each in (outcomes.actual, outcomes.predicted))
    actual, predicted = actual[known := ~np.isnan(actual)], predicted[known]
    chosen = spread(actual.size)
    x, y = actual.flat[chosen], predicted.flat[chosen]
    ends = x[[x.argmin(), x.argmax()]] if len(x) else x
    sample = f"{len(chosen):,} of the" if len(chosen) < actual.size else "All"
    return card(
        "Predicted against actual",
        f"{sample} {actual.size:,} {outcomes.split} values. An exact prediction lies on the dashed line.",
        chart(
            [Trace("", ends, ends, "muted", "dashes"), Trace("", x, y, "dots", "dots")],
            Axis(f"actual {names[index]}"),
            Axis("predicted"),
        ),
    )


def _band(outcomes: Outcomes, index: int) -> Element:
    target = outcomes.examples.preprocessing.target
    actual, median, low, high = (
        each[:, index :: len(target.names)].ravel()
        for each in (outcomes.actual, outcomes.predicted, *outcomes.band)
    )
    shown = spread(len(actual), _MAX_BANDS)
    shown = shown[np.argsort(median[shown], kind="stable")]
    places = np.arange(1, len(shown) + 1)
    traces = [
        band_trace(target.levels, places, low[shown], high[shown]),
        Trace("median", places, median[shown], "first"),
        Trace("actual", places, actual[shown], "second", "dots"),
    ]
    hint = (
        f"It holds {((low <= actual) & (actual <= high)).mean():.0%} of the {outcomes.split} values, "
        f"and should hold {100 * (target.levels[-1] - target.levels[0]):.4g}%."
    )
    across = Axis(f"{len(shown):,} examples, in the order of their median", whole)
    return card("Band", hint, chart(traces, across, Axis(target.names[index])))


def _forecast(outcomes: Outcomes, index: int) -> Element:
    examples = outcomes.examples
    series, name = examples.preprocessing.series, examples.preprocessing.target.names[index]
    shown, hint = np.arange(len(examples)), f"One step ahead, over the {outcomes.split} period."
    if series.group:
        groups = examples.origins["series"][examples.rows]
        shown = np.flatnonzero(groups == groups[0])
        hint += f" The first series is shown: {shortened(groups[0])}."
    if len(shown) > _MAX_FORECASTS:
        shown = shown[-_MAX_FORECASTS:]
        hint += f" These are its last {_MAX_FORECASTS} steps."
    times = examples.origins["time"][examples.rows[shown] + 1]
    across, place = time_axis(series, times)
    times = place(times)
    traces = [
        Trace("actual", times, outcomes.actual[shown, index], "second"),
        Trace("forecast", times, outcomes.predicted[shown, index], "first"),
    ]
    if outcomes.band:
        traces.insert(
            0,
            band_trace(
                examples.preprocessing.target.levels, times, *(each[shown, index] for each in outcomes.band)
            ),
        )
    return card("Forecast", hint, chart(traces, across, Axis(name), width=1240), wide=True)
