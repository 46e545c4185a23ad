"""Which pretrained model reads a table's texts, and how much of it is tuned."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainer.config import specs
from trainer.data.notes import listed
from trainer.datasets import Dataset
from trainer.drafting.budget import Part, Recipe, first_that_fits, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.languages import are_english, token_count, word_count
from trainer.drafting.recipe import epochs_for, set_training
from trainer.features import features_of

_MANY_CLASSES = 10
# A few words beside this many other columns are seldom worth a transformer.
_SHORT_WORDS, _MANY_COLUMNS = 12, 6
# Fewer rows cannot tell a tuned model from an overfitted one.
_FEWEST_TUNED_ROWS = 200
# With few classes, a bag of n-grams catches up with a frozen model at about this many rows.
_MOST_FROZEN_ROWS = 5000
# One epoch is enough where it has this many steps.
_FEWEST_STEPS = 300
_WIDTH, _HIDDEN_SIZE, _HEAD_TENSORS = 384, 128, 100
_BLOCK_PARAMETERS = 12 * _WIDTH**2
# Batches are padded to one of a few lengths, each of which is compiled.
_PADDING_FACTOR, _BLOCK_TENSORS = 1.3, 400
# Making a token takes as long as reading this many stored values.
_VALUES_A_TOKEN = 30


@dataclass(frozen=True)
class Encoder:
    name: str
    blocks: int
    length: int
    vocabulary: int
    megabytes: int


ENGLISH = Encoder("sentence-transformers/all-MiniLM-L6-v2", 6, 256, 30_522, 91)
MULTILINGUAL = Encoder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 12, 128, 250_037, 480)


@dataclass(frozen=True)
class TextRecipe:
    """One encoder reads all of `columns`. With no `tuned_blocks`, it is frozen."""

    encoder: Encoder
    columns: tuple[str, ...]
    tuned_blocks: int
    recipe: Recipe

    def branches(self, name: str) -> dict[str, list[Any]]:
        """The layers of each column. Several share one encoder, under `name`."""
        options: dict[str, Any] = {"model": self.encoder.name}
        if not self.tuned_blocks:
            options["frozen"] = True
        elif self.tuned_blocks < self.encoder.blocks:
            options["tuned_blocks"] = self.tuned_blocks
        first, *others = self.columns
        own = {first: {"name": name} if others else {}} | {column: {"share": name} for column in others}
        # An encoder's vector may have a length of one, from which the next layer would learn too slowly.
        return {column: [{"pretrained": options | own[column]}, "layer_norm"] for column in own}

    def describe(self) -> str:
        encoder, tuned = self.encoder, self.tuned_blocks
        part = (
            "fully tuned"
            if tuned == encoder.blocks
            else f"tuned in its last {tuned} blocks"
            if tuned
            else "frozen"
        )
        return (
            f"{encoder.name} reads {listed(self.columns)}, and is {part}."
            f" Training downloads it once ({encoder.megabytes} MB). --from-scratch does without."
        )


def choose_recipe(
    draft: Draft, dataset: Dataset, texts: Mapping[str, Sequence[str]], images: Recipe | None
) -> TextRecipe | None:
    """The best that fits the budget, given a sample of each text column. None leaves them all bags.

    `images` is the recipe of a table with images, whose many epochs only a frozen encoder can join.
    """
    features, options = features_of(dataset.preprocessing), draft.read_options(specs.TableConfig).features
    if not texts or draft.from_scratch or draft.read_network().layers != draft.read().layers:
        return None
    is_beside_many = len(features.columns) - len(features.named) >= _MANY_COLUMNS
    columns = tuple(
        name
        for name, sample in texts.items()
        if name not in options.columns
        and not (is_beside_many and statistics.fmean(map(word_count, sample)) < _SHORT_WORDS)
    )
    # These options are a bag's, so whoever sets them wants one.
    if not columns or options.text_size or options.max_vocabulary:
        return None
    encoder = ENGLISH if all(are_english(texts[name]) for name in columns) else MULTILINGUAL
    length = min(options.text_length or encoder.length, encoder.length)
    # A batch has one length for all its columns.
    tokens = max(statistics.fmean(min(token_count(each), length) for each in texts[name]) for name in columns)
    choices = _choices(dataset, encoder, columns, min(tokens * _PADDING_FACTOR, length), images)
    given: dict[str, Any] = draft.given_training()
    shortest = [
        dataclasses.replace(each.recipe, **{"epochs": _fewest_epochs(each), **given}) for each in choices
    ]
    index = first_that_fits(draft, shortest)
    if index != 0:
        what = "Texts are bags of n-grams" if index is None else "The text model is not fully tuned"
        best = math.ceil(dataclasses.replace(choices[0].recipe, **given).seconds)
        draft.note(
            f"{what}, to fit the budget of {draft.budget:g} s. For the best recipe, pass --budget {best}."
        )
    return None if index is None else choices[index]


def has_many_classes(dataset: Dataset) -> bool:
    return max(len(part.classes) for part in dataset.preprocessing.target.parts) >= _MANY_CLASSES


def set_text_training(draft: Draft, dataset: Dataset, chosen: TextRecipe) -> None:
    """The encoder learns at a tenth of these rates, which is its layer's default."""
    epochs, is_tuned = settle_epochs(draft, chosen.recipe), chosen.tuned_blocks > 0
    learning_rate = 1e-3 if is_tuned and not has_many_classes(dataset) else 2e-3
    set_training(draft, learning_rate, 0.01 if is_tuned else 0.1, epochs, chosen.recipe.batch_size)
    if not is_tuned:
        return
    draft.sections["optimizer"]["schedule"] = {"cosine": {}, "warmup_epochs": epochs / 10}
    draft.comments["optimizer"] = "The pretrained layer learns at a tenth of this rate."
    if draft.sections.get("loss") == "cross_entropy" and has_many_classes(dataset):
        draft.sections["loss"] = {"cross_entropy": {"label_smoothing": 0.05}}
    if (layers := draft.sections["layers"])[1:] == ["layer_norm", "linear"]:
        # A random last layer would send noise into the encoder until it had learned better.
        layers[-1] = {"linear": {"initializer": {"constant": 0}}}


def _choices(
    dataset: Dataset, encoder: Encoder, columns: tuple[str, ...], tokens: float, images: Recipe | None
) -> list[TextRecipe]:
    """The best first."""
    preprocessing, rows = dataset.preprocessing, len(dataset.train)
    block = len(columns) * tokens * (_BLOCK_PARAMETERS + 2 * tokens * _WIDTH)
    table = Part(0, encoder.vocabulary * _WIDTH, frozen=True, tensors=0)
    depth = encoder.blocks
    frozen = Part(block * depth, _BLOCK_PARAMETERS * depth, frozen=True, tensors=_BLOCK_TENSORS * depth)
    if images:
        return [
            TextRecipe(encoder, columns, 0, dataclasses.replace(images, parts=[*images.parts, table, frozen]))
        ]
    inputs = _WIDTH * len(columns) + features_of(preprocessing).shape[-1]
    head = _HIDDEN_SIZE * (inputs + math.prod(preprocessing.target.output_shape))
    batch_size, held_out = 16 if rows < 2000 else 32, len(dataset.validation) + len(dataset.test)
    stored = round(len(columns) * tokens * _VALUES_A_TOKEN)

    def choice(tuned: int, body: Part, epochs: int) -> TextRecipe:
        parts = [table, body, Part(head, head, tensors=_HEAD_TENSORS)]
        return TextRecipe(encoder, columns, tuned, Recipe(parts, rows, epochs, batch_size, held_out, stored))

    choices = []
    # Many classes have few rows each, and take longer to tell apart.
    epochs = epochs_for(rows, batch_size, 1200 if has_many_classes(dataset) else 700, 2, 8)
    for tuned in (depth, depth // 2, 2) if rows >= _FEWEST_TUNED_ROWS else ():
        # The frozen blocks may run at every step, but only forward, which is a third of the work.
        blocks = tuned + (depth - tuned) / 3
        body = Part(block * blocks, tuned * _BLOCK_PARAMETERS, tensors=round(_BLOCK_TENSORS * blocks))
        choices.append(choice(tuned, body, epochs))
    if has_many_classes(dataset) or rows < _MOST_FROZEN_ROWS:
        choices.append(choice(0, frozen, epochs_for(rows, batch_size, 3000, 10, 60)))
    return choices


def _fewest_epochs(choice: TextRecipe) -> int:
    """With fewer than these, the next recipe is better."""
    recipe = choice.recipe
    if not choice.tuned_blocks:
        return recipe.epochs
    return min(math.ceil(_FEWEST_STEPS * recipe.batch_size / recipe.rows), math.ceil(recipe.epochs / 2))
