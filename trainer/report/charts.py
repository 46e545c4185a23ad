"""Lines and dots as inline SVG, drawn by leather. Colours and fonts come from the page's style sheet."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree.ElementTree import Element

import leather
import numpy as np

from trainer.data.preprocessing import Array
from trainer.report.markup import shortened, tag

MAX_POINTS = 600
_HEIGHT = 290
_LONG_FRACTION = re.compile(r"(\.\d)\d+")


@dataclass(frozen=True)
class Trace:
    """Points to draw. `colour` names a variable of the style sheet. Only named traces are in the legend."""

    name: str
    x: Array
    y: Array
    colour: str
    shape: Literal["line", "dashes", "dots", "mark", "band"] = "line"
    """A band is the area that the points enclose."""


@dataclass(frozen=True)
class Axis:
    name: str
    label: Callable[[float], str] = "{:,.8g}".format
    ends: tuple[float, float] | None = None


def whole(value: float) -> str:
    """Labels for an axis that counts."""
    return f"{value:.0f}" if math.isclose(value, round(value)) else ""


def spread(count: int, limit: int = MAX_POINTS) -> Array:
    """At most `limit` evenly spaced indexes, with the first and the last among them."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(np.int64)


def chart(traces: Sequence[Trace], across: Axis, up: Axis, width: int = 600) -> Element:
    drawing = leather.Chart()
    points = [np.stack([trace.x, trace.y], axis=1).astype(np.float64) for trace in traces]
    points = [each[np.isfinite(each).all(axis=1)] for each in points]
    every = np.concatenate(points)
    if not len(every):
        return tag("p.hint", "There is nothing to draw.")
    units = [
        _add_axis(drawing.add_x_scale, drawing.add_x_axis, across, every[:, 0]),
        _add_axis(drawing.add_y_scale, drawing.add_y_axis, up, every[:, 1]),
    ]
    legend, filled = [], {f"var(--{trace.colour})" for trace in traces if trace.shape == "band"}
    for trace, pairs in zip(traces, points, strict=True):
        if not len(pairs):
            continue
        data, colour = (pairs[spread(len(pairs))] / units).tolist(), f"var(--{trace.colour})"
        if trace.shape in ("dots", "mark") or len(data) == 1:
            drawing.add_dots(data, fill_color=colour, radius=6 if trace.shape == "mark" else 3.5)
        else:
            dashes = "5 5" if trace.shape == "dashes" else None
            drawing.add_line(data, stroke_color=colour, width=1.5 if dashes else 2.5, stroke_dasharray=dashes)
        if trace.name:
            legend.append(tag("span", tag(f"i.{trace.shape}", style=f"color:{colour}"), trace.name))

    # leather always draws a background and a legend. The page has its own, so only the plot is kept.
    margins = 0.1 * width + (18 if len(traces) > 1 else 0)
    plot = drawing.to_svg_group(width, _HEIGHT + margins)[1][1]
    plot.set("transform", "translate(0 12)")
    for element in plot.iter():
        for key, value in element.items():
            element.set(key, _LONG_FRACTION.sub(r"\1", value))
        # leather draws no areas.
        if element.get("stroke") in filled:
            element.attrib |= {"fill": element.attrib["stroke"], "stroke": "none"}
    box = f"0 0 {0.9 * width + 40:.0f} {_HEIGHT + 18}"
    picture = tag("svg", tag("title", f"{up.name} against {across.name}"), plot, viewBox=box, role="img")
    return tag("figure", tag("figcaption", *legend), picture)


def _add_axis(add_scale: Any, add_axis: Any, axis: Axis, values: Array) -> float:
    """Returns the axis's unit: leather finds ticks only for values of ordinary size and spread."""
    low, high = axis.ends or (float(values.min()), float(values.max()))
    if high - low <= 1e-6 * abs(high):
        padding = 1e-6 * abs(high) if high > low else 0.1 * abs(high) or 1
        low, high = low - padding, high + padding
    unit = 10.0 ** math.floor(math.log10(high - low))
    add_scale(low / unit, high / unit)
    add_axis(tick_formatter=lambda value, *place: axis.label(float(value) * unit), name=shortened(axis.name))
    return unit
