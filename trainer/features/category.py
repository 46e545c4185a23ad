"""A column of categories, which the network sees one-hot or embedded."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed, labels_alike, match_labels
from trainer.data.parsing.numerals import MISSING_MARKERS
from trainer.data.preprocessing import CATEGORY_ENCODINGS, UNKNOWN, Array, Column, Preprocessing, Shape
from trainer.features.column import ColumnFeature
from trainer.features.feature import Parameter
from trainer.graph import Tensor
from trainer.layers.encodings import pick
from trainer.ports import ML_DOMAIN, NodeWriter


class CategoryFeature(ColumnFeature, has_shortcut=True):
    column_type = "category"
    cell_type = "category"
    array = "categories"
    dtype = "int32"
    encodings = CATEGORY_ENCODINGS
    meaning = "a category, or '' if missing"

    def __init__(self, column: Column, preprocessing: Preprocessing) -> None:
        super().__init__(column, preprocessing)
        self._indexes = column.category_indexes

    @classmethod
    def fit(cls, name: str, parsed: Parsed, options: specs.FeaturesConfig, trend: bool) -> Column | None:
        is_embedded = (options.columns.get(name) or options.categories) == "embedding"
        limit = None if is_embedded else options.max_categories
        categories = _commonest(parsed.values, parsed.texts, options.min_count, limit)
        size = options.embedding_size if is_embedded else 0
        return Column(name, cls.column_type, categories=categories, embedding_size=size)

    def _look_up(self, texts: Sequence[str]) -> Array:
        indexes: Array = match_labels(texts, self.column.categories) + UNKNOWN + 1
        return indexes

    def store(self, parsed: Parsed, notes: Notes) -> list[Array]:
        indexes = self._look_up(parsed.texts)[parsed.values]
        unknown = np.count_nonzero(indexes == UNKNOWN)
        notes.count("Values of {} that were rare or unseen in training, pooled", unknown, self.name)
        return [indexes]

    def store_cell(self, cell: Any) -> float | None:
        return self._indexes[cell] if type(cell) is str else None

    def store_cells(self, cells: list[Any]) -> list[Any]:
        indexes = self._indexes
        return [indexes[cell if type(cell) is not int else self._label(cell)] for cell in cells]

    def _label(self, number: int) -> str:
        if str(number) in labels_alike(self.column.categories):
            raise ValueError
        return str(number)

    @classmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        parts, columns = [], list(enumerate(feature.column for feature in group))
        if one_hot := {index: column for index, column in columns if not column.embedding_size}:
            parts.append(_one_hot(one_hot, stored))
        if embedded := {index: column for index, column in columns if column.embedding_size}:
            parts.append(_embed(embedded, stored, parameter))
        return parts

    @property
    def shape(self) -> Shape:
        return (self.column.embedding_size or len(self.column.categories) + 1,)

    def describe(self) -> tuple[str, str]:
        size = self.column.embedding_size
        return (
            f"category ({len(self.column.categories):,} values)",
            f"embedding of {size}" if size else "one_hot",
        )

    @property
    def port_dtype(self) -> str:
        return "object"

    def export_store(self, nodes: NodeWriter, values: str) -> list[str]:
        """ONNX matches text exactly, so the table also lists the usual other spellings that `store` takes."""
        given = self.preprocessing.table_format.markers(self.name)
        words = [*self.column.categories, *sorted(MISSING_MARKERS), "NaN", *given]
        changes = (str, str.lower, str.upper, str.title, str.capitalize)
        spellings = list(dict.fromkeys(change(word) for change in changes for word in words))
        markers = {marker.strip().lower() for marker in given}
        texts = ["" if spelling.lower() in markers else spelling for spelling in spellings]
        indexes = nodes.add(
            "LabelEncoder",
            values,
            domain=ML_DOMAIN,
            keys_strings=spellings,
            values_int64s=self._look_up(texts).tolist(),
            default_int64=UNKNOWN,
        )
        return [nodes.cast(indexes, np.int32)]

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        return ["Strip the spaces around categories, and write a whole number as 7 rather than 7.0."]

    def made_up(self, random: np.random.Generator, rows: Array) -> tuple[Array, Parsed]:
        texts = ["a category that was never seen", *self.column.categories]
        codes = random.integers(len(texts), size=rows[-1] + 1)
        codes[random.choice(rows)] = 0
        return np.array(texts, object)[codes], Parsed(self.cell_type, codes, texts)


def _commonest(codes: Array, texts: Sequence[str], min_count: int, limit: int | None) -> tuple[str, ...]:
    """The commonest categories, in alphabetical order."""
    counts = np.bincount(codes, minlength=len(texts))
    common = sorted(
        (-int(counts[code]), texts[code]) for code in np.flatnonzero(counts >= min_count).tolist()
    )
    return tuple(sorted(text for _, text in common[:limit]))


def _one_hot(columns: Mapping[int, Column], indexes: Tensor) -> Tensor:
    sizes = [len(column.categories) + 1 for column in columns.values()]
    slots = graph.constant(np.concatenate([np.arange(size) for size in sizes]))
    return graph.equal(pick(indexes, np.repeat(list(columns), sizes).tolist()), slots).cast("float")


def _embed(columns: Mapping[int, Column], indexes: Tensor, parameter: Parameter) -> Tensor:
    """All embedded columns share one table, in which each has its own range of rows."""
    starts = np.cumsum([0, *(len(column.categories) + 1 for column in columns.values())])
    (size,) = {column.embedding_size for column in columns.values()}
    table = parameter("embedding", (int(starts[-1]), size))
    vectors = graph.take(table, pick(indexes, list(columns)) + graph.constant(starts[:-1]))
    return vectors.reshape(*indexes.shape[:-1], len(columns) * size)
