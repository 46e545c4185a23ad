"""Running text for a language model: one array of tokens, of which each example is a window.

The array starts with one token more than the text has. So the row `r` is the window that predicts the
characters from index `r` on, each from the tokens before it.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import UNKNOWN, Array, Preprocessing, TableFormat, Target
from trainer.data.readers.plain_text import read_code_points
from trainer.datasets.examples import TEXT, Dataset, Examples
from trainer.datasets.own_files import fractions_of
from trainer.errors import DataError
from trainer.features.characters import CharacterFeature, count_characters, fit_characters


def load_corpus(options: specs.TextConfig, split: specs.SplitConfig, needs: Needs, notes: Notes) -> Dataset:
    """The text's start is for training. Then come validation and test, each a whole number of windows."""
    if not needs.tokens:
        raise options.error("A text reaches the network as tokens. Start the layers with an embedding.")
    if needs.target not in ("infer", "classes", "soft_labels"):
        raise options.error("A text's next character is a class. Set `loss: cross_entropy`.")
    window = options.window
    pieces = read_code_points(Path(options.path), options.encoding, notes)
    length = sum(map(len, pieces))
    train_end, validation_end = part_ends(options, split, length)
    preprocessing = fit_corpus(options, count_characters(_before(pieces, train_end)), needs)
    tokens = _store(preprocessing, pieces, length + 1)
    del pieces

    def part(name: str, start: int, stop: int, stride: int = window, margin: int = 0) -> Examples:
        unknown = np.count_nonzero(tokens[start + 1 : stop + 1] == UNKNOWN)
        notes.count(f"Characters of the {name} text that the model does not know", unknown)
        return Examples(preprocessing, arrays, np.arange(start, stop - margin, stride, dtype=np.int32))

    def held_out(name: str, own_path: str | None, start: int, stop: int) -> Examples:
        return part(name, start, stop) if own_path is None else read_corpus(preprocessing, own_path, notes)

    # The token at `train_end` is the first that validation reads, so every training window ends before it.
    arrays, stride = {TEXT: tokens}, min(options.stride or window, train_end - window)
    train = part("training", 0, train_end, stride, margin=window + stride - 1)
    return Dataset(
        preprocessing,
        dataclasses.replace(train, jitter=stride),
        held_out("validation", options.validation_path, train_end, validation_end),
        held_out("test", options.test_path, validation_end, length),
    )


def part_ends(options: specs.TextConfig, split: specs.SplitConfig, length: int) -> tuple[int, int]:
    """Where the training text ends, and where the validation text does."""
    window = options.window
    validation, test = (
        max(round(length * fraction / window), 1) * window if fraction else 0
        for fraction in fractions_of(options, split)
    )
    if length - test - validation <= window:
        raise options.error(
            f"{options.path} has {length:,} characters, which leaves no window of {window:,} for training. "
            "Add text, or lower `window`.",
            "window",
        )
    return length - test - validation, length - test


def read_corpus(preprocessing: Preprocessing, source: Any, notes: Notes) -> Examples:
    """Windows that predict every character of a file once."""
    if not isinstance(source, str | os.PathLike):
        raise DataError("A language model is scored on a text file. Pass its path.")
    pieces = read_code_points(Path(source), preprocessing.table_format.encoding, notes)
    (window,) = preprocessing.array_shape
    rows = np.arange(0, sum(map(len, pieces)), window, dtype=np.int32)
    tokens = _store(preprocessing, pieces, len(rows) * window + 1)
    notes.count(f"Characters of {source} that the model does not know", np.count_nonzero(tokens == UNKNOWN))
    return Examples(preprocessing, {TEXT: tokens}, rows, {"index": rows})


def fit_corpus(options: specs.TextConfig, counts: Array, needs: Needs) -> Preprocessing:
    # Weights that come from another model only mean something with its characters.
    earlier = next((each.categories for each in needs.earlier_columns if each.type == "characters"), ())
    characters = earlier or fit_characters(counts, options.max_vocabulary)
    if len(characters) < 3:
        raise DataError(f"The training part of {options.path} has fewer than two different characters.")
    if needs.vocabulary_size not in (None, len(characters)):
        raise options.error(
            f"The text has {len(characters):,} tokens, but the embedding has a vocabulary_size of "
            f"{needs.vocabulary_size:,}. Leave that out."
        )
    return Preprocessing(
        "text",
        Target("next_token", ("character",), (options.window,), "int32", characters),
        table_format=TableFormat(options.encoding),
        array_shape=(options.window,),
        array_dtype="int32",
        vocabulary_size=len(characters),
    )


def _before(pieces: Sequence[Array], stop: int) -> Iterator[Array]:
    for piece in pieces:
        yield piece[: max(stop, 0)]
        stop -= len(piece)


def _store(preprocessing: Preprocessing, pieces: Sequence[Array], size: int) -> Array:
    """The start token, the text, and as much filling as makes up `size`."""
    feature = CharacterFeature(preprocessing)
    tokens = np.empty(size, feature.stored_dtype)
    tokens[0], end = feature.start_token, 1
    for piece in pieces:
        tokens[end : end + len(piece)] = feature.tokens(piece)
        end += len(piece)
    tokens[end:] = len(feature.characters)
    return tokens
