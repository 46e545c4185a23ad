"""The draft for a table with text or images: which columns those are, and a branch for each input."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from trainer.config import specs
from trainer.data.notes import listed
from trainer.datasets import Dataset
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.budget import Part, counted_recipe, settle_epochs
from trainer.drafting.draft import Draft, LossKinds
from trainer.drafting.embeddings import update_lazily
from trainer.drafting.ids import is_named_as_id
from trainer.drafting.images import set_augment, stages
from trainer.drafting.languages import unspaced_characters
from trainer.drafting.names import could_be_names
from trainer.drafting.photos import (
    SAMPLED_PHOTOS,
    PhotoRecipe,
    are_photos,
    choose_photo_recipe,
    may_be_pretrained,
    photo_schedule,
    set_photo_network,
    with_options,
)
from trainer.drafting.recipe import epochs_for, set_training, table_weight_decay, warm_up
from trainer.drafting.texts import choose_recipe, has_many_classes, set_text_training
from trainer.features import features_of
from trainer.features.image_column import ImageColumn, image_path
from trainer.features.text import TextFeature
from trainer.layers.wiring import INPUT

_SAMPLED_CELLS = 200
_JOINED_SIZE = 128
# A name or a town has fewer words than this. So many distinct sentences are text even if most recur.
_FEWEST_WORDS, _SENTENCE_WORDS, _MANY_SENTENCES = 3, 5, 256
# Shorter cells are names or addresses if this fraction of their words have capitals.
_TITLE_WORDS, _CAPITALIZED_FRACTION = 7, 0.7


def type_columns(draft: Draft, columns: Collection[ColumnSurvey]) -> None:
    """Give the types text and image to the columns that look so, unless the user has spoken of them."""
    split, options = draft.read().split, draft.read_options(specs.TableConfig)
    taken = {*options.target, *options.ignore, options.weights, split.group}
    inputs = [column for column in columns if column.name not in taken]
    encoded = (name for name, each in options.features.columns.items() if each not in TextFeature.encodings)
    spoken_of = {*options.types, *encoded, split.time}
    has_plain = any(not column.flaw for column in inputs)
    # An id that repeats will become the group.
    has_others = any(not (column.flaw or is_named_as_id(column.name)) for column in inputs)
    targets = [column for column in columns if column.name in options.target]
    found = {}
    for column in inputs:
        is_open = column.name not in spoken_of and not (column.name == INPUT and has_plain)
        if not is_open or column.fault or column.parsed.type != "category" or column.distinct < 2:
            continue
        cells = _sample(column)
        if _are_image_names(cells):
            folder = Path(options.path).parent if options.path else Path.cwd()
            if any(os.path.isfile(image_path(folder, cell)) for cell in cells):
                found[column.name] = "image"
            else:
                draft.note(f"{column.name!r} names images that are not in {folder}, where paths start.")
        elif column.name in options.features.columns or _is_text(column, cells, has_others, targets):
            found[column.name] = "text"
    for column_type, words in (("text", "free text"), ("image", "paths of images")):
        if names := [name for name in found if found[name] == column_type]:
            draft.note(f"Read as {words}: {listed(names, 20)}.")
    if found:
        draft.amendments["data.types"] = {**options.types, **found}


def _sample(column: ColumnSurvey) -> list[str]:
    codes = column.parsed.distinct()
    return [column.parsed.texts[code] for code in codes[:: len(codes) // _SAMPLED_CELLS + 1].tolist()]


def _are_image_names(cells: Sequence[str]) -> bool:
    from trainer.data.readers.image_files import SUFFIXES

    return 2 * sum(cell.lower().endswith(tuple(SUFFIXES)) for cell in cells) > len(cells)


def _is_text(
    column: ColumnSurvey, cells: Sequence[str], has_others: bool, targets: Sequence[ColumnSurvey]
) -> bool:
    unspaced = sum(unspaced_characters(cell[:200]) for cell in cells)
    # A telephone or account number has spaces too, but no words.
    spelt = [word for cell in cells for word in cell.split()[:200] if any(map(str.isalpha, word))]
    words = (len(spelt) + unspaced / 2) / len(cells)
    if column.flaw in ("free text", "id"):
        is_text = words >= _FEWEST_WORDS or (column.flaw == "free text" and not has_others)
    else:
        is_text = words >= _SENTENCE_WORDS and column.distinct > _MANY_SENTENCES
    if not (is_text and has_others and words < _TITLE_WORDS):
        return is_text
    # Names and addresses are ids of people, which the model's vocabulary would spell out.
    capitalized = sum(word != word.lower() for word in spelt)
    return capitalized <= _CAPITALIZED_FRACTION * words * len(cells) and not could_be_names(column, targets)


def draft_network(
    draft: Draft, dataset: Dataset, loss: LossKinds, surveyed: Mapping[str, ColumnSurvey]
) -> None:
    features, rows = features_of(dataset.preprocessing), len(dataset.train)
    named = {feature.name: feature for feature in features.named.values()}
    images = [each for each in named.values() if isinstance(each, ImageColumn)]
    photos = _choose_photos(draft, dataset, images)
    if photos and len(features.input_names) == 1:
        set_photo_network(draft, photos, images[0].name, loss)
        return
    branches: dict[str, list[Any]] = {}
    for name in features.input_names:
        if name not in named:
            branches[name] = [_linear(_JOINED_SIZE if photos else 64), "relu", _dropout(0.1)]
        elif photos and isinstance(named[name], ImageColumn):
            # At a length of one, a vector does not drown a few columns. Many classes need it larger.
            norm = "layer_norm" if has_many_classes(dataset) else "l2_norm"
            first = "" if name == images[0].name else images[0].name
            branches[name] = [
                *photos.branch(name, [norm], lambda each: _unused(each, named), first),
                _dropout(0.5),
            ]
        elif isinstance(named[name], ImageColumn):
            branches[name] = [*stages(*named[name].shape[:2]), "flatten", _dropout(0.2), _linear(64), "relu"]
        elif len(named[name].shape) > 1:
            convolution = {
                "channels": 128,
                "kernel": 3 if named[name].column.tokenizer == "words" else 5,
                "padding": "same",
            }
            branches[name] = [
                {"convolution": convolution},
                "relu",
                {"global_pool": {"mode": "max"}},
                _dropout(0.2),
            ]
        else:
            branches[name] = [_dropout(0.5)]
    draft.set_network(_joined(branches), loss)
    sides = [min(each.shape[:2]) for each in images]
    batch_size, weight_decay = 32 if rows < 2000 else 64, 0.1
    if photos:
        draft.note(photos.describe())
        epochs, batch_size, learning_rate = photos.recipe.epochs, photos.recipe.batch_size, 3e-3
        weight_decay = table_weight_decay(rows)
    elif sides:
        epochs = max(epochs_for(rows, batch_size, 4000, 5, 40), epochs_for(rows, batch_size, 300, 1, 150))
        learning_rate = 3e-3
    else:
        epochs = epochs_for(rows, batch_size, 1200, 3, 60)
        # With few classes, a bag of n-grams learns its training rows by heart within an epoch.
        learning_rate = 6e-3 if has_many_classes(dataset) else 1e-3
    recipe = photos.recipe if photos else counted_recipe(draft, dataset, epochs, batch_size)
    texts = {name: _sample(surveyed[name]) for name, each in named.items() if isinstance(each, TextFeature)}
    if chosen := choose_recipe(draft, dataset, texts, recipe if sides else None):
        draft.note(chosen.describe())
        draft.set_network(_joined(branches | chosen.branches(_unused("encoder", branches))), loss)
        if not sides:
            set_text_training(draft, dataset, chosen)
            update_lazily(draft, dataset.preprocessing, chosen.columns)
            return
        recipe = chosen.recipe
    epochs = settle_epochs(draft, recipe)
    set_training(draft, learning_rate, weight_decay, epochs, batch_size)
    update_lazily(draft, dataset.preprocessing, chosen.columns if chosen else ())
    if sides and not photos:
        warm_up(draft, epochs)
        # A number may be a place or a size in the image, which would not move with it.
        if not any(part.holds_values for part in dataset.preprocessing.target.parts):
            set_augment(draft, min(sides), epochs)


def _choose_photos(draft: Draft, dataset: Dataset, images: Sequence[ImageColumn]) -> PhotoRecipe | None:
    """All image columns have one size, so all or none of them get pretrained models."""
    train, features = dataset.train, features_of(dataset.preprocessing)
    sampled = train.rows[:: len(train) // SAMPLED_PHOTOS + 1]
    samples = (each.image.pictures(train.arrays[each.array][sampled]) for each in images)
    if not (images and may_be_pretrained(draft) and all(map(are_photos, samples))):
        return None
    base = photo_schedule(len(train), len(dataset.validation) + len(dataset.test))
    outputs = math.prod(dataset.preprocessing.target.output_shape)
    if len(features.input_names) > 1:
        others = _JOINED_SIZE * (features.shape[-1] + _JOINED_SIZE + outputs)
        epochs = epochs_for(len(train), 64, 1500, 10, 400)
        base = dataclasses.replace(
            base, parts=[Part(others, others, tensors=100)], epochs=epochs, batch_size=64
        )
        outputs = _JOINED_SIZE
    size = draft.read_options(specs.TableConfig).features.image_size
    if chosen := choose_photo_recipe(draft, base, outputs, size, len(images)):
        draft.options["features"] = draft.options.get("features", {}) | {"image_size": list(chosen.size)}
    return chosen


def _joined(branches: dict[str, list[Any]]) -> list[Any]:
    """The hidden layer after the join lets the answer depend on the inputs together."""
    if len(branches) == 1:
        return next(iter(branches.values()))
    layers: list[Any] = []
    ends: list[str] = []
    for name, branch in branches.items():
        end = _unused(f"from_{name.replace('.', '_')}", (*branches, *ends))
        ends.append(end)
        branch[0] = with_options(branch[0], inputs=name)
        branch[-1] = with_options(branch[-1], name=end)
        layers += branch
    return [*layers, {"concat": {"inputs": ends}}, _linear(_JOINED_SIZE), "relu"]


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _linear(size: int) -> dict[str, Any]:
    return {"linear": {"output_size": size}}


def _dropout(probability: float) -> dict[str, Any]:
    return {"dropout": {"probability": probability}}
