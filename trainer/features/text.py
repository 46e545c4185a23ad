"""A column of free text, as a sparse bag of n-grams or a padded sequence of words or characters.

A bag stores only the indexes of the n-grams that it has. The network gets the sum of their learned vectors,
weighted by TF-IDF. That equals a linear layer on the whole bag, at the cost of the n-grams that are present.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Self

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Column, Preprocessing, Shape
from trainer.features.feature import Parameter
from trainer.features.named import NamedColumn
from trainer.features.subwords import SubwordFeature
from trainer.features.tokenizers import bags, characters, count_ngrams, is_of_words, ngrams, rules, words
from trainer.graph import BATCH, Tensor
from trainer.layers.initializers import normal
from trainer.ports import NodeWriter, Port

FULL_BAGS = "Long texts of {}, whose commonest n-grams are left out"
_BAG = "ngrams"
_TOKENIZERS: dict[str, Callable[[str], Collection[str]]] = {
    _BAG: ngrams,
    "words": words,
    "characters": characters,
}
_DEFAULT_VOCABULARY, _DEFAULT_SIZE = 50_000, 128
_MOST_FITTED_TEXTS = 50_000
_MEASURED_TEXTS = 2000
# Every row pays for the full width, so the longest few texts do not set it.
_WHOLE_FRACTION = 0.99
_BAG_WIDTHS, _SEQUENCE_LENGTHS = (64, 2048), (16, 1024)
# A word has several runs of characters, which would otherwise drown it.
_WORD_WEIGHT = 2.0
# A rare n-gram is seldom updated, so whatever it starts with stays as noise.
_INITIAL_STD = 0.01


class TextFeature(NamedColumn):
    column_type = "text"
    dtype = "int32"
    encodings = tuple(_TOKENIZERS)
    meaning = "a text"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        self._tokenizer = column.tokenizer or _BAG
        self._is_bag = self._tokenizer == _BAG
        self._noun = "n-grams" if self._is_bag else self._tokenizer

    @classmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        tokenizer = options.columns.get(name, _BAG)
        tokenize = _TOKENIZERS[tokenizer]
        texts = sorted(parsed.texts[code] for code in parsed.distinct().tolist())
        texts = texts[:: len(texts) // _MOST_FITTED_TEXTS + 1]
        if tokenizer == _BAG:
            counts = count_ngrams(texts)
        else:
            counts = Counter(token for text in texts for token in set(tokenize(text)))
        least = min(options.min_count, len(texts))
        common = sorted((-count, token) for token, count in counts.items() if count >= least)
        vocabulary = tuple(token for _, token in common[: options.max_vocabulary or _DEFAULT_VOCABULARY])
        measured = map(tokenize, texts[:: len(texts) // _MEASURED_TEXTS + 1])
        weights: tuple[float, ...] = ()
        if tokenizer == _BAG:
            weights = tuple(_weight(ngram, counts[ngram], len(texts)) for ngram in vocabulary)
            width = _width(map(set(vocabulary).intersection, measured), *_BAG_WIDTHS)
        else:
            width = options.text_length or _width(measured, *_SEQUENCE_LENGTHS)
        return Column(
            name,
            cls.column_type,
            categories=vocabulary,
            embedding_size=options.text_size or _DEFAULT_SIZE,
            shape=(width,),
            ngram_weights=weights,
            tokenizer="" if tokenizer == _BAG else tokenizer,
        )

    @classmethod
    def fit_for_body(
        cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, reader: specs.PretrainedConfig
    ) -> Column | None:
        return SubwordFeature.fit_for_body(name, parsed, options, reader)

    @classmethod
    def identities(cls, parsed: Parsed) -> Array:
        first: dict[bytes, int] = {}
        plain = (" ".join(text.casefold().split()).encode(errors="surrogatepass") for text in parsed.texts)
        # Digests, so that the texts are not held twice.
        codes = [first.setdefault(hashlib.sha256(text).digest(), len(first)) for text in plain]
        identities: Array = np.array(codes, np.int32)[parsed.values]
        return identities

    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        """Indexes from 1. A bag has its rarest first, and a sequence has one more for all unknown tokens."""
        (width,), known = self.column.shape, self.column.category_indexes
        rows, is_cut = np.zeros((len(parsed.texts), width), np.int32), np.zeros(len(parsed.texts), bool)
        if self._is_bag:
            for codes, indexes in bags(parsed.texts, known.get):
                counts = np.bincount(codes - codes[:1])
                places = np.arange(len(codes)) - (counts.cumsum() - counts).repeat(counts)
                fits = places < width
                rows[codes[fits], places[fits]] = indexes[fits]
                is_cut[codes[~fits]] = True
        else:
            for code, text in enumerate(parsed.texts):
                found = [known.get(token, len(known) + 1) for token in _TOKENIZERS[self._tokenizer](text)]
                rows[code, : len(found)] = found[:width]
                is_cut[code] = len(found) > width
        what = FULL_BAGS if self._is_bag else f"Long texts of {{}}, cut to {width:,} {self._tokenizer}"
        notes.count(what, np.count_nonzero(is_cut[parsed.values]), self.name)
        return [rows[parsed.values]]

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        (text,) = group
        name = f"{text.name}.{text._tokenizer}"
        if not text._is_bag:
            return [graph.take(parameter(name, text._table_shape), stored)]
        weights = graph.take(graph.constant(np.array([0, *text.column.ngram_weights], np.float32)), stored)
        # No weight is below 1, so the bound only keeps an empty bag from dividing by zero.
        length = graph.sqrt(graph.maximum((weights * weights).sum(-1, keepdims=True), 1))
        table = parameter(name, text._table_shape, normal(_INITIAL_STD))
        return [(graph.take(table, stored) * (weights / length)[:, :, None]).sum(1)]

    def mask(self, stored: Tensor) -> Tensor | None:
        return None if self._is_bag else self.occupied(stored)

    def occupied(self, stored: Tensor) -> Tensor:
        return stored > 0

    @property
    def shape(self) -> Shape:
        return (*(() if self._is_bag else self.column.shape), self.column.embedding_size)

    @property
    def _table_shape(self) -> Shape:
        return len(self.column.categories) + (1 if self._is_bag else 2), self.column.embedding_size

    @property
    def parameter_count(self) -> int:
        return math.prod(self._table_shape)

    def describe(self) -> tuple[str, str]:
        column = self.column
        return f"text ({len(column.categories):,} {self._noun})", f"embedding of {column.embedding_size}"

    @property
    def port_dtype(self) -> str:
        return self.dtype

    def port(self) -> Port:
        """Ids, since ONNX has no operator for Unicode's normalization or case folding."""
        (width,) = self.column.shape
        markers = self.preprocessing.table_format.markers(self.name)
        tokenizer = rules(self._tokenizer) | {
            "length": width,
            "missing": [marker.strip().lower() for marker in markers],
            "vocabulary": self.column.categories,
        }
        meaning = f"the ids of a text's {self._noun}, padded at the end with 0"
        return Port(self.name, self.port_dtype, (BATCH, width), meaning, tokenizer)

    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        return [values]

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        return [
            f"{each.name}: Turn each text into ids, by the rules and vocabulary under `tokenizers` in the "
            "file's metadata. docs/export.md has the code."
            for each in features
        ]

    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        """From an empty text to one that is too long, with some unknown tokens."""
        tokens = [*self.column.categories, "\N{SNOWMAN}"]
        lengths = np.linspace(0, 2 * self.column.shape[0], rows[-1] + 1).astype(int).tolist()
        texts = [" ".join(tokens[each] for each in random.integers(len(tokens), size=n)) for n in lengths]
        parsed = Parsed(self.cell_type, np.arange(len(texts)), texts)
        return self.store(parsed, Notes())[0], parsed


def _weight(ngram: str, count: int, texts: int) -> float:
    """The smoothed inverse document frequency."""
    return (1 + math.log((1 + texts) / (1 + count))) * (_WORD_WEIGHT if is_of_words(ngram) else 1)


def _width(rows: Iterable[Collection[str]], least: int, most: int) -> int:
    usual = int(np.quantile([len(row) for row in rows], _WHOLE_FRACTION, method="higher"))
    return min(max(usual, least), most)
