"""A language model for a text file: one LSTM, as wide and as long in training as the text and budget allow.

In short runs on a CPU, it is level with a GRU or a stack of LSTMs, and far ahead of a transformer.
"""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.preprocessing import Array
from trainer.data.readers.plain_text import read_code_points
from trainer.datasets import check_options
from trainer.datasets.corpus import fit_corpus, part_ends
from trainer.drafting.budget import Part, Recipe, counted_part, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.recipe import set_training, warm_up
from trainer.errors import ConfigError
from trainer.features.characters import count_characters

_WIDTHS = (1024, 768, 512, 384, 256, 192, 128, 96, 64, 32)
# A network that cannot be trained on this many characters a parameter loses to a narrower one.
_CHARACTERS_A_PARAMETER = 15
# A run of few passes over the text is cut into this many epochs, each on a part of it.
_LEAST_EPOCHS = 8
_MOST_HELD_OUT = 100_000
# Beyond the characters that fit a byte, the rarest are unknown: together, at most this fraction of the text.
_BYTE_CHARACTERS, _RARE_FRACTION = 254, 1e-4
# A step's product has only a batch of rows, and so takes this many times as long as a large product would.
_RECURRENT_COST = 1.5
# Reading a character, beside reading a value of a table or image.
_READING_COST = 0.25
_LONGEST_STRIDE = 10_000_000


def draft_language_model(draft: Draft) -> None:
    config = draft.read()
    if faults := check_options(config.data, config.split):
        raise ConfigError(*faults)
    options = draft.read_options(specs.TextConfig)
    with draft.observer.notes() as notes:
        pieces = read_code_points(Path(options.path), options.encoding, notes)
    counts = count_characters(pieces)
    length = int(counts.sum())
    draft.options["window"] = 128 if length > 50_000 else min(max(length // 32, 2), 64)
    if size := _vocabulary_size(counts):
        draft.options["max_vocabulary"] = size
    fraction = 0.1 if length < 200_000 else min(0.05, float(f"{_MOST_HELD_OUT / length:.1g}"))
    draft.sections["split"] = {"validation": fraction, "test": fraction}

    options = draft.read_options(specs.TextConfig)
    train_length, _ = part_ends(options, draft.read().split, length)
    preprocessing = fit_corpus(options, counts, Needs())
    # Both rules pass through settings that did well on 20 KB, 150 KB and 1 MB of English.
    widest, most_passes = (
        420 * (train_length / 1e6) ** 0.27,
        min(max(9 * (train_length / 1e6) ** -0.3, 3), 40),
    )
    for width in (each for each in _WIDTHS if each <= max(widest, _WIDTHS[-1])):
        draft.set_network(_layers(width, 0), "cross_entropy")
        part = counted_part(draft, preprocessing)
        part = dataclasses.replace(part, multiply_adds=part.multiply_adds * _RECURRENT_COST)
        runs = list(_runs(options, part, width, length, train_length, most_passes))
        stride, recipe = next((run for run in runs if run[1].seconds <= draft.budget), runs[-1])
        seen = recipe.epochs * recipe.rows * options.window
        if recipe is runs[0][1] or seen >= _CHARACTERS_A_PARAMETER * part.parameters:
            break

    if stride != options.window:
        draft.options["stride"] = stride
    epochs = settle_epochs(draft, recipe)
    passes = epochs * options.window / stride
    draft.set_network(_layers(width, passes), "cross_entropy")
    rate = float(f"{0.01 * min(256 / width, 1) ** 0.5:.1g}")
    # Weights are forgotten over about two fifths of the run.
    decay = min(max(2.5 / (rate * epochs * math.ceil(recipe.rows / recipe.batch_size)), 0.01), 0.3)
    set_training(draft, rate, decay, epochs, recipe.batch_size)
    warm_up(draft, epochs)
    draft.sections["optimizer"]["clip_norm"] = 1
    draft.comments["split"] = "The end of the text is held out."
    draft.describe(
        f"A language model of {length:,} characters, of which {np.count_nonzero(counts):,} differ."
    )
    if passes < 0.995:
        draft.note(f"The budget covers about {100 * passes:.2g}% of the text, in windows from all over it.")


def _vocabulary_size(counts: Array) -> int | None:
    commonest = np.sort(counts[counts > 0])[::-1]
    needed = int(np.searchsorted(commonest.cumsum(), commonest.sum() * (1 - _RARE_FRACTION))) + 1
    return size if (size := max(needed, _BYTE_CHARACTERS)) < len(commonest) else None


def _layers(width: int, passes: float) -> list[Any]:
    """The more often a text is seen, the more dropout it needs."""
    after = round(min(0.11 * math.log2(max(passes / 3, 1)), 0.4), 2)
    before = round(after - 0.1, 2)
    return [
        {"embedding": min(width, 64)},
        *([{"dropout": before}] if before > 0 else []),
        {"lstm": {"hidden_size": width, "return_sequence": True}},
        "layer_norm",
        *([{"dropout": after}] if after > 0 else []),
    ]


def _runs(
    options: specs.TextConfig, part: Part, width: int, length: int, train_length: int, most_passes: float
) -> Iterator[tuple[int, Recipe]]:
    """Ever shorter runs, each with its stride: first of fewer epochs, then of fewer windows in each."""
    batch_size = 8 if width <= 192 else 16 if width <= 512 else 32
    held_out = (length - train_length) // options.window
    epochs = max(round(most_passes), _LEAST_EPOCHS)
    stride = options.stride or max(round(options.window * _LEAST_EPOCHS / most_passes), options.window)
    while True:
        rows = max((train_length - options.window) // stride, 1)
        values = round(length * _READING_COST / (rows + held_out))
        yield stride, Recipe([part], rows, epochs, batch_size, held_out, values)
        if epochs > _LEAST_EPOCHS:
            epochs -= 1
        elif options.stride or rows <= batch_size or stride == _LONGEST_STRIDE:
            return
        else:
            stride = min(math.ceil(stride * 1.05), _LONGEST_STRIDE)
