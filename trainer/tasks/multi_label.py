"""Any number of labels in one cell, such as `cat;outdoor`."""

import dataclasses
import itertools
import json
import re
import unicodedata
from functools import cached_property

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import Parsed, are_missing, label_key, match_labels, merge_spellings
from trainer.data.preprocessing import Array, TableFormat, Target
from trainer.data.readers.cells import Table
from trainer.data.readers.filler import count_footnotes
from trainer.errors import DataError
from trainer.graph import BATCH, Shape
from trainer.ports import NodeWriter, Port
from trainer.tasks.binary import Binary
from trainer.tasks.classification import sort_labels
from trainer.tasks.metrics import Scorer
from trainer.tasks.task import Exported, Verdict

# Every row stores a float for every label: 1 GiB in all.
_MAX_FLAGS = 2**28
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
# A list or a set, as Python, NumPy, JSON and databases print one. Only quotes tell a tuple from an aside.
_ITEMS = rf"(?:{_QUOTED.pattern}|\\.|[^][{{}}])*+"
_LIST = re.compile(rf"\[({_ITEMS})\]|\{{({_ITEMS})\}}|\(((?:{_QUOTED.pattern}|[,\s])*+)\)|set\(()\)")
_ITEM = re.compile(rf"({_QUOTED.pattern})|([^,\s][^,]*)")


def split_labels(cell: str, separator: str) -> list[str]:
    """A printed list, such as `['cat', 'outdoor']`, shows by itself where its labels end."""
    cell = unicodedata.normalize("NFC", cell).strip()
    if not (match := _LIST.fullmatch(cell)):
        pieces = _split(cell, separator)
    elif "," in (items := match[match.lastindex or 0]) or _QUOTED.match(items.lstrip()):
        pieces = [_unquoted(quoted) if quoted else bare for quoted, bare in _ITEM.findall(items)]
    else:
        pieces = _split(items, separator)
    return list(filter(None, map(str.strip, pieces)))


def _split(text: str, separator: str) -> list[str]:
    return text.split(separator.strip(" ") or None)


def _unquoted(item: str) -> str:
    try:
        text: str = json.loads(item)
    except ValueError:
        return re.sub(r"\\(['\"\\])", r"\1", item[1:-1])
    return unicodedata.normalize("NFC", text)


class MultiLabel(Binary):
    """Yes or no for each of `target.classes`. An empty cell has none of them."""

    kind = "multi_label"
    implied_by = ""
    # Most labels are absent from most rows, so accuracy is high even for a model that gives none.
    metric_names = ("f1", "accuracy", "precision", "recall", "roc_auc", "average_precision")
    baseline_in_words = "the labels that most training rows have"

    @classmethod
    def claim(
        cls,
        table: Table,
        name: str,
        options: specs.TableConfig,
        table_format: TableFormat,
        needs: Needs,
        notes: Notes,
    ) -> Target | None:
        if name not in options.multi_label:
            return None
        subject, separator = f"{table.source}: the target '{name}'", options.multi_label[name]
        if needs.target not in ("infer", "yes_no"):
            raise DataError(f"{subject} has several labels a cell. Use binary_cross_entropy, after sigmoid.")
        codes, cells = _read_cells(table, name, separator, table_format)
        indexes: dict[str, int] = {}
        uses = [indexes.setdefault(label, len(indexes)) for cell in cells for label in cell or ()]
        column = Parsed("category", np.array(uses, np.int32), list(indexes))
        labels = sort_labels(
            (column if name in options.types else merge_spellings(name, column, notes)).texts
        )
        if len(labels) < 2:
            raise DataError(f"{subject} needs two or more labels, but has {listed(labels) or 'none'}.")
        if len(labels) * len(table) > _MAX_FLAGS:
            raise DataError(
                f"{subject} has {len(labels):,} labels in {len(table):,} rows, and the product may be "
                f"{_MAX_FLAGS:,} at most. Check the separator, or remove rare labels."
            )
        for label in (label for label in labels if not label_key(label)):
            notes.add(f"{label!r} is taken for a label. If it means no target, list it under `missing`.")
        if empty := np.count_nonzero(np.array([cell == [] for cell in cells])[codes]):
            notes.add(
                f"Empty cells of '{name}', taken to have none of the labels: {empty:,}. If they are "
                f"unknown, set `missing_in: {{{name}: ['']}}`."
            )
        return Target(cls.kind, (name,), (len(labels),), classes=tuple(labels), separator=separator)

    def read(self, table: Table, table_format: TableFormat) -> Array:
        name, classes = self.target.names[0], self.target.classes
        codes, cells = _read_cells(table, name, self.target.separator, table_format)
        labels = [label for cell in cells for label in cell or ()]
        owners = np.repeat(np.arange(len(cells)), [len(cell or ()) for cell in cells])
        indexes = match_labels(labels, classes)
        if (indexes < 0).any():
            unknown = list(dict.fromkeys(itertools.compress(labels, indexes < 0)))
            problem = f"has a label that the model lacks. Unknown: {listed(unknown, 20)}."
            raise table.error(name, np.isin(codes, owners[indexes < 0]), problem)
        flags = np.zeros((len(cells), len(classes)), np.float32)
        flags[owners, indexes] = 1
        flags[[cell is None for cell in cells]] = np.nan
        of_rows: Array = flags[codes]
        return of_rows

    def store(self, values: Array) -> Array:
        return values.astype(np.float32, copy=False)

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return Binary(dataclasses.replace(self.target, classes=())).scorer(rows)

    @property
    def prediction_count(self) -> int:
        return 1

    @cached_property
    def probability_names(self) -> list[str]:
        return list(map(self.probability_name, self.target.classes))

    @cached_property
    def threshold_names(self) -> list[str]:
        return list(self.target.classes)

    def probability_columns(self, estimates: Array) -> Array:
        return estimates

    def decode(self, output: Array, estimates: Array) -> tuple[Array, Array | None, Array]:
        return self._cells(self.choose(estimates)), estimates, output

    def _cells(self, flags: Array) -> Array:
        """Rows repeat, so each distinct one is joined once."""
        packed = np.ascontiguousarray(np.packbits(flags, axis=1))
        _, firsts, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
        separator, classes = self.target.separator, self.target.classes
        texts = [separator.join(itertools.compress(classes, row)) for row in flags[firsts].tolist()]
        cells: Array = np.array(texts, object)[codes]
        return cells

    def export(self, nodes: NodeWriter, value: str, is_table: bool) -> Exported:
        """ONNX joins strings only from opset 20, so each label keeps a place of its own."""
        classes = self.target.classes
        shape: Shape = (BATCH, len(classes))
        is_chosen = self._export_decision(nodes, value)
        places = nodes.add("Mul", is_chosen, np.arange(1, len(classes) + 1, dtype=np.int64))
        labels = nodes.add("Gather", np.array(["", *classes], object), places)
        meaning = f"each label of {self.target.names[0]}, or '' where it does not apply"
        return {
            "predicted": (labels, Port(nodes.fresh("predicted"), "object", shape, meaning)),
            "probabilities": (value, Port(nodes.fresh("probabilities"), "float32", shape, "of each label")),
        }

    def from_export(self, predicted: Array) -> Array:
        return np.array([self.target.separator.join(filter(None, row)) for row in predicted.tolist()], object)

    def verdict(self, *compared: Array) -> tuple[int, Verdict]:
        actual, predicted = self._cells(np.stack(compared[:2]))
        return 0, [("actual", actual or "(none)"), ("predicted", predicted or "(none)")]

    def class_fractions(self, baseline: Array) -> dict[str, float]:
        return dict(zip(self.target.classes, baseline.tolist(), strict=True))


def _read_cells(
    table: Table, name: str, separator: str, table_format: TableFormat
) -> tuple[Array, list[list[str] | None]]:
    """Each row's index into the distinct cells, and their labels. None stands for a marker of no target."""
    codes, texts = table.columns[name].as_text()
    markers = table_format.markers(name)
    gaps = are_missing(texts, markers, standard=False)
    cells = [
        None if gap and (text or "" in markers) else split_labels(text, separator)
        for text, gap in zip(texts, gaps, strict=True)
    ]
    # Under any other target, its empty cell is what leaves a footnote out.
    if (count := count_footnotes(table)) and not texts[codes[-1]]:
        return np.concatenate([codes[:-count], np.full(count, len(cells))]), [*cells, None]
    return codes, cells
