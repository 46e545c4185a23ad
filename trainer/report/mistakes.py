"""The held-out examples with the highest loss, with enough of each to find it in the data."""

import base64
import io
from pathlib import PurePath
from xml.etree.ElementTree import Element

import numpy as np

from trainer.data.parsing.dates import DAY, date_texts
from trainer.data.preprocessing import Array, Column
from trainer.data.series.frequency import time_labels
from trainer.datasets import Examples
from trainer.formatting import in_full
from trainer.report.markup import card, shortened, table, tag
from trainer.report.outcomes import Outcomes

_MAX_ROWS = 10
_MAX_PICTURES = 16
_MAX_COLUMNS = 8
_THUMBNAIL = (96, 96)


def worst_mistakes(outcomes: Outcomes) -> Element:
    examples, preprocessing = outcomes.examples, outcomes.examples.preprocessing
    wrong = np.flatnonzero((outcomes.actual != outcomes.predicted).any(axis=1))
    if not len(wrong):
        return card("Worst mistakes", f"Every {outcomes.split} example is predicted correctly.", wide=True)
    are_pictures = preprocessing.takes_images
    worst = wrong[np.argsort(-outcomes.losses[wrong], kind="stable")]
    worst = worst[: _MAX_PICTURES if are_pictures else _MAX_ROWS].tolist()
    hint = f"The {outcomes.split} examples with the highest loss."
    if outcomes.classes:
        hint = f"Wrong on {len(wrong):,} of {len(examples):,} {outcomes.split} examples. Highest loss first."
    if outcomes.actual.shape[1] > 1:
        hint += " Each is shown at its worst output."

    descriptions = [_describe(outcomes, example) for example in worst]
    rows = examples.rows[worst].tolist()
    if are_pictures:
        black, white = preprocessing.pixel_range if preprocessing.has_deep_pixels else (0, 255)
        levels = (examples.arrays["input"][rows].clip(black, white) - black) * (255 / (white - black))
        pictures = map(_picture, levels.round().astype(np.uint8), descriptions)
        return card("Worst mistakes", hint, tag("div.gallery", *pictures), wide=True)
    # A window has many values in each column.
    columns = preprocessing.columns[:_MAX_COLUMNS] if preprocessing.kind == "table" else ()
    headings = [heading for heading, _ in descriptions[0]] + [column.name for column in columns]
    lines = [
        [text for _, text in description] + [_cell(examples, column, row) for column in columns]
        for description, row in zip(descriptions, rows, strict=True)
    ]
    return card("Worst mistakes", hint, table(headings, lines, 1), wide=True)


def _describe(outcomes: Outcomes, example: int) -> list[tuple[str, str]]:
    """Where an example comes from, and what was expected and predicted."""
    compared = [
        each[example]
        for each in (outcomes.actual, outcomes.predicted, outcomes.confidence)
        if each is not None
    ]
    output, verdict = outcomes.examples.task.verdict(*compared)
    return _origin(outcomes.examples, example, output, len(compared[0])) + verdict


def _origin(examples: Examples, example: int, output: int, outputs: int) -> list[tuple[str, str]]:
    preprocessing, row = examples.preprocessing, int(examples.rows[example])
    names, series = preprocessing.target.names, preprocessing.series
    if preprocessing.kind == "series":
        ahead = output // len(names) + 1
        time = time_labels(examples.origins["time"][[row + ahead]], series)[0]
        origin = [(series.group, examples.origins["series"][row])] if series.group else []
        origin += [("time", str(time)), *[("steps ahead", str(ahead))] * (series.horizon > 1)]
    elif preprocessing.kind == "images":
        origin = [("file", "/".join(PurePath(examples.origins["file"][row]).parts[-2:]))]
    else:
        origin = [(name, str(places[row])) for name, places in examples.origins.items()]
        origin = origin or [("index", str(row))]
    if len(names) > 1:
        origin.append(("target", names[output % len(names)]))
    elif outputs > 1 and preprocessing.kind != "series":
        origin.append(("output", str(output)))
    return origin


def _cell(examples: Examples, column: Column, row: int) -> str:
    """One input of a table, back in the user's terms."""
    columns = examples.preprocessing.columns
    earlier = columns[: columns.index(column)]
    if column.type == "category":
        index = examples.arrays["categories"][row, sum(each.type == "category" for each in earlier)]
        return str(("(rare)", *column.categories)[index]) or "(missing)"
    scale = column.numbers[0]
    stored = examples.arrays["numbers"][row, sum(len(each.numbers) for each in earlier)]
    value = float(stored) * scale.unit + scale.offset
    if np.isnan(value):
        return "(missing)"
    if column.type == "date":
        return str(date_texts(np.floor([value]) * DAY)[0]) if scale.part == "days" else "-"
    if column.type == "boolean":
        return "yes" if value else "no"
    return in_full(float(f"{value:.12g}" if scale.offset else f"{value:.7g}"))


def _picture(pixels: Array, description: list[tuple[str, str]]) -> Element:
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail(_THUMBNAIL)
    png = io.BytesIO()
    image.save(png, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    lines = (tag("div", tag("span", name), " ", shortened(text)) for name, text in description)
    return tag("figure", tag("img", src=source, alt="The input"), tag("figcaption", *lines))
