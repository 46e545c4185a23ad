"""For a target that is an image: input, target and output side by side, and each class's overlap."""

import base64
from dataclasses import replace
from pathlib import PurePath
from xml.etree.ElementTree import Element

import numpy as np

from trainer.data.preprocessing import Array
from trainer.datasets import Examples
from trainer.features.image import ImageFeature
from trainer.formatting import number
from trainer.model import Model
from trainer.model.image_writer import png_bytes
from trainer.report.markup import card, shortened, table, tag
from trainer.tasks.images import ImageTask, Mask, Picture, overlaps
from trainer.tasks.scores import Scores

_SHOWN = 6
_LONGEST_SIDE = 256


def image_cards(model: Model, split: str, examples: Examples, scores: Scores) -> list[Element]:
    task, cards = examples.task, []
    assert isinstance(task, ImageTask)
    if matrix := scores.get("confusion_matrix"):
        cards.append(_classes(task.target.classes, np.array(matrix), split))
    losses = np.concatenate([batch.losses for batch in model.inference.score(examples)])
    ranks = np.linspace(0, len(losses) - 1, min(_SHOWN, len(losses))).round().astype(int)
    chosen = np.argsort(-losses, kind="stable")[ranks]
    shown = replace(examples, rows=examples.rows[chosen])
    inputs = ImageFeature(examples.preprocessing).pictures(shown.take("input"))
    estimates = np.concatenate([batch.estimates for batch in model.inference.score(shown)])
    sides = {
        "input": inputs,
        "target": task.shown(task.as_estimates(shown.targets())),
        "output": task.shown(estimates),
    }
    if isinstance(task, Picture) and inputs.shape[1] != task.target.shape[0]:
        sides["bicubic"] = task.resized(inputs)
    figures = []
    for index, row in enumerate(shown.rows.tolist()):
        name = shortened("/".join(PurePath(examples.origins["file"][row]).parts[-2:]))
        panels = (tag("div", _image(side[index], title), title) for title, side in sides.items())
        caption = tag("figcaption", name, tag("span", f" loss {number(float(losses[chosen[index]]))}"))
        figures.append(tag("figure", caption, tag("div.sides", *panels)))
    hint = f"Some {split} examples, evenly spaced from the highest loss to the lowest."
    legend = _legend(task) if isinstance(task, Mask) else None
    if label := task.target.ignored_label:
        hint += f" Grey in a target is {label}, which is not scored."
    return [*cards, card("Input, target and output", hint, legend, tag("div.pairs", *figures), wide=True)]


def _image(pixels: Array, title: str) -> Element:
    step = -(-max(pixels.shape[:2]) // _LONGEST_SIDE)
    png = base64.b64encode(png_bytes(pixels[::step, ::step])).decode()
    return tag("img", src=f"data:image/png;base64,{png}", alt=f"The {title}")


def _legend(task: Mask) -> Element:
    keys = zip(task.target.classes, task.legend, strict=True)
    return tag(
        "p.legend",
        *(
            tag("span", tag("i", style=f"background:#{colour.tobytes().hex()}"), name)
            for name, colour in keys
        ),
    )


def _classes(classes: tuple[str, ...], matrix: Array, split: str) -> Element:
    rows = [
        [
            name,
            f"{pixels / max(matrix.sum(), 1):.1%}",
            *(number(None if np.isnan(each) else each) for each in scores),
        ]
        for name, pixels, *scores in zip(classes, matrix.sum(1), *overlaps(matrix), strict=True)
    ]
    hint = f"Over the pixels of all {split} examples."
    return card("Classes", hint, table(["class", "share of pixels", "IoU", "Dice"], rows, 1))
