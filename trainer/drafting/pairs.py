"""The draft for paired images: a U-Net for masks, and a few convolutions beside a skip for pictures."""

import dataclasses
import math
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data import Needs, tiles
from trainer.data.notes import listed
from trainer.data.preprocessing import Preprocessing
from trainer.data.readers.image_pixels import usual_size
from trainer.datasets.own_files import fractions_of
from trainer.datasets.pairs import survey_pairs
from trainer.drafting.budget import image_recipe, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.recipe import epochs_for, set_training
from trainer.tasks import target_need

_TILE = 32
_BATCH_SIZE = 8
_STEPS = 1500
_MOST_EPOCHS = 500
_MOST_LEVELS = 3
# A U-Net halves its images until the shorter side would fall below this.
_LEAST_SIDE = 8


def draft_pairs(draft: Draft) -> None:
    config, options = draft.read(), draft.read_options(specs.ImagesConfig)
    with draft.observer.notes() as notes:
        survey = survey_pairs(options, Needs(target_need(config.loss, ())), notes)
    pairs, classes = survey.pairs, survey.target.classes
    loss = config.loss.kind if config.loss else "cross_entropy" if classes else "mean_squared_error"
    size = (options.size * 2)[:2] if options.size else ()
    if classes:
        draft.describe(f"Gives each pixel one of the classes {listed(classes)}, from {len(pairs):,} masks.")
        size = size or usual_size([pair.image for pair in pairs])
        levels = min(max(int(math.log2(min(size) / _LEAST_SIDE)), 0), _MOST_LEVELS)
        if options.size:
            levels = min(levels, *((side & -side).bit_length() - 1 for side in size))
        size = tuple(round(side / 2**levels) * 2**levels for side in size)
        draft.set_network(_u_net(levels), loss)
        if shift := min(size) // 8:
            draft.options["augment"] = {"shift": shift}
            draft.comments["augment"] = "Add `flip: true` if a mirrored image keeps its classes."
        draft.comments["size"] = "To train on full-size pieces of larger images, add `fit: tile`."
        draft.comments["loss"] = (
            "If the targets are pictures and not masks, pass --set loss=mean_squared_error."
        )
    else:
        what = f"Enlarges images {survey.scale} times" if survey.scale > 1 else "Turns images into others"
        draft.describe(f"{what}, from {len(pairs):,} pairs.")
        size = size or tuple(np.min([(_TILE, _TILE), *(pair.size for pair in pairs)], axis=0).tolist())
        draft.sections |= {"layers": _enlarger(survey.scale), "loss": loss}
        draft.comments["size"] = "Training cuts the images into tiles of this size. Prediction takes any."
    draft.options["size"] = list(size)
    is_tiled = options.fit == "tile" or (options.fit == "auto" and not classes)
    count = sum(len(tiles.corners(pair.size, size)) for pair in pairs) if is_tiled else len(pairs)
    rows = max(round(count * (1 - sum(fractions_of(options, config.split)))), 1)
    epochs = epochs_for(rows, _BATCH_SIZE, _STEPS if classes else 4 * _STEPS, 3, _MOST_EPOCHS)
    channels = options.channels or 3
    shape = size if classes else (*(side * survey.scale for side in size), channels)
    target = dataclasses.replace(
        survey.target, shape=shape if survey.target.holds_indexes or not classes else (*size, 1)
    )
    images = Preprocessing("images", target, array_shape=(*size, channels), array_dtype="uint8")
    epochs = settle_epochs(draft, image_recipe(draft, images, count, rows, epochs, _BATCH_SIZE))
    set_training(draft, 3e-3, 0.01 if classes else 0, epochs, _BATCH_SIZE)


def _convolution(channels: int, **options: Any) -> dict[str, Any]:
    return {"convolution": {"channels": channels, "padding": "same", **options}}


def _u_net(levels: int) -> list[Any]:
    def stage(level: int) -> list[Any]:
        return [_convolution(16 << level, bias=False), "batch_norm"]

    layers: list[Any] = []
    for level in range(levels):
        layers += [*stage(level), {"relu": {"name": f"level{level}"}}, {"max_pool": {"kernel": 2}}]
    layers += [*stage(levels), "relu", *stage(max(levels - 1, 0)), "relu"]
    for level in reversed(range(levels)):
        joined = {"concat": {"inputs": [f"up{level}", f"level{level}"]}}
        layers += [{"upsample": {"name": f"up{level}"}}, joined, *stage(max(level - 1, 0)), "relu"]
    return layers


def _enlarger(scale: int) -> list[Any]:
    """The last convolution sees the input too, so that copying it need not be learned through the others."""
    body = [_convolution(32, kernel=5), "relu", _convolution(32), "relu", _convolution(32)]
    head = [{"concat": {"inputs": ["detail", "input"]}}, {"convolution": {"padding": "same"}}]
    shuffle = [{"pixel_shuffle": {"factor": scale}}] if scale > 1 else []
    return [*body, {"relu": {"name": "detail"}}, *head, *shuffle]
