"""The held-out examples with the highest loss, with enough of each to find it in the data."""

import base64
import io
from pathlib import PurePath
from xml.etree.ElementTree import Element

import numpy as np

from trainer.data.preprocessing import Array
from trainer.data.series.frequency import time_labels
from trainer.datasets import Examples
from trainer.features import features_of
from trainer.features.image_column import ImageColumn
from trainer.report.markup import card, shortened, table, tag
from trainer.report.outcomes import Outcomes

_MAX_ROWS = 10
_MAX_PICTURES = 16
_MAX_TEXT = 300
_THUMBNAIL = (96, 96)


def worst_mistakes(outcomes: Outcomes) -> Element:
    examples, preprocessing = outcomes.examples, outcomes.examples.preprocessing
    wrong = np.flatnonzero((outcomes.actual != outcomes.predicted).any(axis=1))
    if not len(wrong):
        return card("Worst mistakes", f"Every {outcomes.split} example is predicted correctly.", wide=True)
    features = features_of(preprocessing)
    image = features.picture
    worst = wrong[np.argsort(-outcomes.losses[wrong], kind="stable")]
    worst = worst[: _MAX_PICTURES if image else _MAX_ROWS].tolist()
    hint = f"The {outcomes.split} examples with the highest loss."
    if outcomes.classes:
        hint = f"Wrong on {len(wrong):,} of {len(examples):,} {outcomes.split} examples. Highest loss first."
    if examples.task.prediction_count > 1:
        hint += " Each is shown at its worst output."

    descriptions = [_describe(outcomes, example) for example in worst]
    rows = examples.rows[worst].tolist()
    if image:
        pictures = map(_picture, image.pictures(examples.arrays[image.array][rows]), descriptions)
        return card("Worst mistakes", hint, tag("div.gallery", *pictures), wide=True)
    headings = [heading for heading, _ in descriptions[0]] + list(examples.written)
    lines = [
        [text for _, text in description] + _cells(examples, row)
        for description, row in zip(descriptions, rows, strict=True)
    ]
    return card("Worst mistakes", hint, table(headings, lines, 1), wide=True)


def _cells(examples: Examples, row: int) -> list[Element | str]:
    named = {feature.name: feature for feature in features_of(examples.preprocessing).named.values()}
    shown: list[Element | str] = []
    for name, cells in examples.written.items():
        text, feature = cells.text_at(row) or "(missing)", named.get(name)
        if isinstance(feature, ImageColumn):
            shown.append(_picture(feature.image.pictures(examples.arrays[feature.array][row]), [("", text)]))
        else:
            shown.append(
                tag("div.prose", text[:_MAX_TEXT] + "…" * (len(text) > _MAX_TEXT)) if feature else text
            )
    return shown


def _describe(outcomes: Outcomes, example: int) -> list[tuple[str, str]]:
    """Where an example comes from, and what was expected and predicted."""
    compared = [
        each[example]
        for each in (outcomes.actual, outcomes.predicted, outcomes.confidence)
        if each is not None
    ]
    output, verdict = outcomes.examples.task.verdict(*compared)
    return _origin(outcomes.examples, example, output) + verdict


def _origin(examples: Examples, example: int, output: int) -> list[tuple[str, str]]:
    preprocessing, row = examples.preprocessing, int(examples.rows[example])
    names, series = preprocessing.target.names, preprocessing.series
    if preprocessing.kind == "series":
        ahead = output // len(names) + 1
        time = time_labels(examples.origins["time"][[row + ahead]], series)[0]
        origin = [(" / ".join(series.groups), examples.origins["series"][row])] if series.group else []
        origin += [("time", str(time)), *[("steps ahead", str(ahead))] * (series.horizon > 1)]
    elif preprocessing.kind == "images":
        origin = [("file", "/".join(PurePath(examples.origins["file"][row]).parts[-2:]))]
    else:
        origin = [(name, str(places[row])) for name, places in examples.origins.items()]
        origin = origin or [("index", str(row))]
    if len(names) > 1:
        origin.append(("target", names[output % len(names)]))
    elif examples.task.prediction_count > 1 and preprocessing.kind != "series":
        origin.append(("output", str(output)))
    return origin


def _picture(pixels: Array, description: list[tuple[str, str]]) -> Element:
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail(_THUMBNAIL)
    png = io.BytesIO()
    image.save(png, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    lines = (tag("div", tag("span", name), " ", shortened(text)) for name, text in description)
    return tag("figure", tag("img", src=source, alt="The input"), tag("figcaption", *lines))
