"""A column of free text, as a sparse bag of n-grams.

A row stores only the indexes of the n-grams that it has. The network gets the sum of their learned vectors,
weighted by TF-IDF. That equals a linear layer on the whole bag, at the cost of the n-grams that are present.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NoReturn, Self

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Column, Shape
from trainer.errors import InputError
from trainer.features.feature import Parameter
from trainer.features.named import NamedColumn
from trainer.features.ngrams import is_of_words, ngrams
from trainer.graph import Tensor
from trainer.layers.initializers import normal
from trainer.ports import NodeWriter

_DEFAULT_NGRAMS, _DEFAULT_SIZE = 50_000, 128
_MOST_FITTED_TEXTS = 50_000
_MEASURED_TEXTS = 2000
# Every row pays for the width of the bag, so the longest few texts do not set it.
_WHOLE_FRACTION, _NARROWEST_BAG, _WIDEST_BAG = 0.99, 64, 2048
# A word has several runs of characters, which would otherwise drown it.
_WORD_WEIGHT = 2.0
# A rare n-gram is seldom updated, so whatever it starts with stays as noise.
_INITIAL_STD = 0.01


class TextFeature(NamedColumn):
    column_type = "text"
    dtype = "int32"
    meaning = "a text"

    @classmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        texts = sorted(parsed.texts[code] for code in parsed.distinct().tolist())
        texts = texts[:: len(texts) // _MOST_FITTED_TEXTS + 1]
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(ngrams(text))
        least = min(options.min_count, len(texts))
        common = sorted((-count, ngram) for ngram, count in counts.items() if count >= least)
        vocabulary = tuple(ngram for _, ngram in common[: options.max_ngrams or _DEFAULT_NGRAMS])
        weights = tuple(
            (1 + math.log((1 + len(texts)) / (1 + counts[ngram])))
            * (_WORD_WEIGHT if is_of_words(ngram) else 1)
            for ngram in vocabulary
        )
        known = set(vocabulary)
        sizes = [len(ngrams(text) & known) for text in texts[:: len(texts) // _MEASURED_TEXTS + 1]]
        width = min(
            max(int(np.quantile(sizes, _WHOLE_FRACTION, method="higher")), _NARROWEST_BAG), _WIDEST_BAG
        )
        return Column(
            name,
            cls.column_type,
            categories=vocabulary,
            embedding_size=options.text_size or _DEFAULT_SIZE,
            shape=(width,),
            ngram_weights=weights,
        )

    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        """Indexes from 1, rarest first, then zeros."""
        (width,), indexes = self.column.shape, self.column.category_indexes
        bags, is_cut = np.zeros((len(parsed.texts), width), np.int32), np.zeros(len(parsed.texts), bool)
        for code, text in enumerate(parsed.texts):
            found = sorted(filter(None, map(indexes.get, ngrams(text))), reverse=True)
            bags[code, : len(found)] = found[:width]
            is_cut[code] = len(found) > width
        what = "Long texts of {}, whose commonest n-grams are left out"
        notes.count(what, np.count_nonzero(is_cut[parsed.values]), self.name)
        return [bags[parsed.values]]

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        column = group[0].column
        weights = graph.take(graph.constant(np.array([0, *column.ngram_weights], np.float32)), stored)
        # No weight is below 1, so the bound only keeps an empty bag from dividing by zero.
        length = graph.sqrt(graph.maximum((weights * weights).sum(-1, keepdims=True), 1))
        shape = (len(column.categories) + 1, column.embedding_size)
        table = parameter(f"{column.name}.ngrams", shape, normal(_INITIAL_STD))
        return [(graph.take(table, stored) * (weights / length)[:, :, None]).sum(1)]

    @property
    def shape(self) -> Shape:
        return (self.column.embedding_size,)

    @property
    def parameter_count(self) -> int:
        return (len(self.column.categories) + 1) * self.column.embedding_size

    def describe(self) -> tuple[str, str]:
        return f"text ({len(self.column.categories):,} n-grams)", f"embedding of {self.column.embedding_size}"

    def _refuse_export(self) -> NoReturn:
        raise InputError(
            f"This model cannot be exported: ONNX has no operator that cuts the text column '{self.name}' "
            "into n-grams as training did. Predict with `trainer predict` or `trainer.load`."
        )

    @property
    def port_dtype(self) -> str:
        self._refuse_export()

    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        self._refuse_export()

    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        self._refuse_export()
