"""A forecaster's cards: some series with their backtest and forecast, and the error by step and by series."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from trainer.data.parsing.dates import DAY, date_texts
from trainer.data.preprocessing import Array, Series
from trainer.data.series.frequency import advance
from trainer.formatting import (
    blend_in_words,
    blend_rows,
    forecast_rows,
    number,
    score_rows,
    series_won,
    worst_first,
)
from trainer.model.forecast_scores import Windows
from trainer.report.charts import Axis, Trace, chart, spread, whole
from trainer.report.markup import card, shortened, table, tag
from trainer.tasks.quantiles import level_name

_MAX_SERIES = 10
_MAX_TARGETS = 3
_MAX_STEPS = 600
_LEAST_HISTORY = 30
# Each horizon of a band is an outline of two sides.
_MAX_BAND_STEPS = 300


def time_axis(series: Series, times: Array) -> tuple[Axis, Callable[[Array], Array]]:
    """The axis for these times, and where any time lies on it."""
    name = ", ".join(series.time) or "step"
    if series.step_unit == "number":
        return Axis(name, "{:.10g}".format), lambda each: each
    # Counted in days from the first, so that the ticks fall on midnights and the axis starts with the data.
    step, first = DAY if np.ptp(times) > 10 * DAY else 1, times.min() // DAY * DAY
    axis = Axis(name, lambda day: date_texts(np.array([round(first + day * DAY) // step * step]))[0])
    return axis, lambda each: (each - first) / DAY


def band_trace(levels: Sequence[float], x: Array, low: Array, high: Array, colour: str = "band") -> Trace:
    name = f"{level_name(levels[0])} to {level_name(levels[-1])}"
    return Trace(name, np.concatenate([x, x[::-1]]), np.concatenate([low, high[::-1]]), colour, "band")


def file_card(scores: Mapping[str, Any], titles: Mapping[str, str]) -> Element:
    headings, *rows = score_rows({"test file": scores}, titles)
    hint = "The saved model's scores on every window of a file that had no say in it."
    return card("Test file", hint, tag("div.scores", table(headings, rows, 1)))


def error_cards(scores: Mapping[str, Any], titles: Mapping[str, str]) -> list[Element]:
    cards, steps = [], scores["by_step"]
    if len(steps) > 1:
        ahead = np.arange(1, len(steps) + 1)
        traces = [
            Trace("model", ahead, np.array([each["mase"] for each in steps], float), "first"),
            Trace(
                "baseline",
                ahead,
                np.array([each["baseline"]["mase"] for each in steps], float),
                "muted",
                "dashes",
            ),
        ]
        hint = "A MASE of 1 is the series' usual change from one season to the next."
        cards.append(card("Error by step", hint, chart(traces, Axis("steps ahead", whole), Axis("MASE"))))
    if by_series := scores.get("by_series"):
        worst = {name: by_series[name] for name in worst_first(by_series)[:_MAX_SERIES]}
        headings, *rows = forecast_rows("series", worst, titles)
        cards.append(card("Worst series", series_won(by_series), table(headings, rows, 1)))
    if "blend" in scores:
        headings, *rows = blend_rows(scores, titles)
        cards.append(card("Blend", blend_in_words(scores), table(headings, rows, 1)))
    return cards


def series_cards(
    windows: Windows, estimates: Array, latest: Mapping[int, Array], scores: Mapping[str, Any]
) -> list[Element]:
    """`estimates` are the backtest's. `latest` has the saved model's, by the last row of their window."""
    chosen = {0: "Backtest and forecast"}
    if len(by_series := scores.get("by_series", ())) > 1:
        names = worst_first(by_series)
        worst, typical = (windows.names.index(names[place]) for place in (0, len(names) // 2))
        sizes = np.bincount(windows.series, np.nanmean(np.abs(windows.truth()), axis=(1, 2))) / np.bincount(
            windows.series
        )
        roles: dict[int, list[str]] = {}
        for index, role in ((int(sizes.argmax()), "largest"), (typical, "typical"), (worst, "worst")):
            roles.setdefault(index, []).append(role)
        chosen = {
            index: f"{' and '.join(own).capitalize()} series: {shortened(windows.names[index])}"
            for index, own in roles.items()
        }
    cards = []
    for index, title in chosen.items():
        own = by_series[windows.names[index]] if by_series else scores
        end = next((row for row in latest if windows.starts[index] <= row < windows.stops[index]), None)
        hint = f"MASE {number(own['mase'])}, baseline {number(own['baseline']['mase'])}. "
        hint += (
            "A forecast needs the `future` columns of the steps ahead."
            if end is None
            else "The forecast is the saved model's."
        )
        forecast = None if end is None else (end, latest[end])
        targets = range(min(len(windows.target.names), _MAX_TARGETS))
        figures = [_series_chart(windows, index, target, estimates, forecast) for target in targets]
        cards.append(card(title, hint, *figures, wide=True))
    return cards


def _series_chart(
    windows: Windows, index: int, target: int, estimates: Array, forecast: tuple[int, Array] | None
) -> Element:
    examples, steps = windows.examples, np.arange(1, windows.horizon + 1)
    series, times, own = examples.preprocessing.series, examples.origins["time"], windows.series == index
    rows = (examples.rows[own, None] + steps).ravel()
    stop = 1 + (rows[-1] if forecast is None else forecast[0])
    length = min(
        max(2 * len(rows), 3 * windows.season, _LEAST_HISTORY), max(_MAX_STEPS - len(rows), len(rows))
    )
    start = max(rows[0] - length, windows.starts[index])
    across, place = time_axis(series, times[start:stop])
    pieces = [("backtest", times[rows], estimates[own], "first", "band")]
    if forecast:
        later = (
            times[forecast[0] + steps]
            if examples.preprocessing.scales_windows
            else advance(np.full(len(steps), times[forecast[0]]), steps, series, np.zeros(1))
        )
        pieces.append(("forecast", later, forecast[1][None], "fifth", "later-band"))
    bands, lines = (
        [],
        [Trace("actual", place(times[start:stop]), windows.values(start, stop)[:, target], "second")],
    )
    for name, x, values, colour, band_colour in pieces:
        by_level, levels = windows.by_level(values)[..., target].reshape(-1, len(x)), windows.levels.tolist()
        lines.append(Trace(name, place(x), by_level[levels.index(0.5)], colour))
        if len(levels) > 1:
            shown = spread(len(x), _MAX_BAND_STEPS)
            low, high = by_level[[0, -1]][:, shown]
            bands.append(band_trace(levels, place(x[shown]), low, high, band_colour))
    return chart([*bands, *lines], across, Axis(windows.target.names[target]), width=1240)
