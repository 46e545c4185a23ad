"""A table as it was read, before any column has a type. Every file format and data frame ends up here."""

import dataclasses
import datetime
import decimal
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.parsing.dates import date_texts
from trainer.data.preprocessing import Array
from trainer.errors import CellError, DataError

# The code of a cell that is not text.
NUMERIC = -1
# Whole numbers beyond this are not exact in float64.
EXACT_INTEGERS = 2**53
_FEW_TEXTS, _MANY_CELLS = 8, 10_000


@dataclass(frozen=True)
class Cells:
    """One column. A cell is `texts[code]` or, with the code NUMERIC, an entry of `numbers` (NaN if empty).

    Each distinct text is held once, so that parsing it costs the same for any number of rows. `codes` is None
    where no cell is text, and `numbers` where all are. With `are_times`, the numbers are seconds since 1970.
    """

    codes: Array | None
    texts: Sequence[str]
    numbers: Array | None
    are_times: bool = False

    def __len__(self) -> int:
        return len(self.codes if self.codes is not None else self.all_numbers())

    def all_codes(self) -> Array:
        return np.full(len(self), NUMERIC, np.int32) if self.codes is None else self.codes

    def all_numbers(self) -> Array:
        return np.full(len(self.all_codes()), np.nan) if self.numbers is None else self.numbers

    def text_counts(self) -> Array:
        """How many cells hold each text."""
        if self.codes is None:
            return np.zeros(0, np.int64)
        if len(self.texts) <= _FEW_TEXTS and len(self.codes) > _MANY_CELLS:
            # bincount would first copy the codes to wider integers.
            return np.array(
                [np.count_nonzero(self.codes == code) for code in range(len(self.texts))], np.int64
            )
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def with_values(self, values: Array) -> Array:
        """The column as float64, given the value of each text."""
        if self.codes is None:
            return self.all_numbers()
        of_texts: Array = np.append(values, np.nan)[self.codes]
        return of_texts if self.numbers is None else np.where(self.codes == NUMERIC, self.numbers, of_texts)

    def as_text(self) -> tuple[Array, list[str]]:
        """Codes and distinct texts for every cell, with numbers written out."""
        if self.numbers is None:
            return self.all_codes(), list(self.texts)
        codes = self.all_codes().copy()
        numeric = codes == NUMERIC
        distinct, inverse = np.unique(self.numbers[numeric], return_inverse=True)
        codes[numeric] = inverse + len(self.texts)
        written = list(map(number_text, distinct.tolist()))
        if self.are_times:
            known = distinct[~np.isnan(distinct)]
            written[: len(known)] = date_texts(known)
        return recode(codes, [*self.texts, *written])

    def as_strings(self) -> Array:
        codes, texts = self.as_text()
        strings: Array = np.array(texts, dtype=object)[codes]
        return strings

    def text_at(self, row: int) -> str:
        return str(self.select(np.array([row])).as_strings()[0])

    def is_empty(self) -> Array:
        empty: Array = np.isnan(self.with_values(np.array([0.0 if text else np.nan for text in self.texts])))
        return empty

    def select(self, rows: Array) -> "Cells":
        numbers = None if self.numbers is None else self.numbers[rows]
        if self.codes is None:
            return dataclasses.replace(self, numbers=numbers)
        selected = Cells(self.codes[rows], self.texts, numbers)
        used = selected.text_counts() > 0
        new_codes = np.append(np.cumsum(used) - 1, NUMERIC).astype(np.int32)
        texts = [self.texts[index] for index in np.flatnonzero(used).tolist()]
        return Cells(new_codes[selected.codes], texts, numbers)


def number_text(number: float) -> str:
    if number != number:
        return ""
    return str(int(number)) if abs(number) < 1e16 and number.is_integer() else repr(number)


def recode(codes: Array, texts: Iterable[str]) -> tuple[Array, list[str]]:
    """Merge equal texts."""
    new_codes, distinct = _encode(list(texts))
    return np.append(new_codes, np.int32(NUMERIC))[codes], distinct


def _encode(strings: Sequence[str]) -> tuple[Array, list[str]]:
    distinct = list(dict.fromkeys(strings))
    if len(distinct) == len(strings):
        return np.arange(len(strings), dtype=np.int32), distinct
    codes = dict(zip(distinct, itertools.count()))
    return np.fromiter(map(codes.__getitem__, strings), np.int32, len(strings)), distinct


def text_cells(codes: Array, texts: Iterable[str], numbers: Array | None = None) -> Cells:
    """Cells whose texts may still have spaces round them."""
    return Cells(*recode(codes, map(str.strip, texts)), numbers)


def cells_of_strings(strings: Sequence[str]) -> Cells:
    return Cells(*_encode(list(map(str.strip, strings))), None)


def cells_of_objects(objects: Sequence[Any]) -> Cells:
    """Cells from Python values of any type, as a workbook or a list holds them."""
    numbers = np.full(len(objects), np.nan)
    codes = [NUMERIC] * len(objects)
    distinct: dict[str, int] = {}
    for row, item in enumerate(objects):
        cell = item if type(item) is str else _text_or_number(item)
        if isinstance(cell, str):
            codes[row] = distinct.setdefault(cell, len(distinct))
        else:
            numbers[row] = cell
    return text_cells(np.array(codes, np.int32), distinct, numbers)


def _text_or_number(item: Any) -> str | float:
    if isinstance(item, bool | np.bool_):
        return "true" if item else "false"
    if isinstance(item, int | np.integer):
        return float(item) if abs(int(item)) <= EXACT_INTEGERS else str(item)
    if isinstance(item, float | np.floating | decimal.Decimal):
        return float(item)
    # pandas' missing values are recognised by name, so that pandas need not be imported.
    if item is None or type(item).__name__ in ("NAType", "NaTType") or str(item) == "NaT":
        return np.nan
    if isinstance(item, datetime.date):
        return item.isoformat().removesuffix("T00:00:00")
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def join_cells(parts: Sequence[Cells]) -> Cells:
    if all(part.are_times for part in parts):
        return Cells(None, (), np.concatenate([part.all_numbers() for part in parts]), are_times=True)
    parts = [Cells(*part.as_text(), None) if part.are_times else part for part in parts]
    numbers = None
    if any(part.numbers is not None for part in parts):
        numbers = np.concatenate([part.all_numbers() for part in parts])
    if all(part.codes is None for part in parts):
        return Cells(None, (), numbers)
    new_codes, distinct = _encode([text for part in parts for text in part.texts])
    by_part = np.split(new_codes, np.cumsum([len(part.texts) for part in parts[:-1]], dtype=int))
    codes = [
        np.append(new, np.int32(NUMERIC))[part.all_codes()] for new, part in zip(by_part, parts, strict=True)
    ]
    return Cells(np.concatenate(codes), distinct, numbers)


@dataclass(frozen=True)
class Table:
    """Named columns, and where each row came from.

    `names` lists every column of the source, read or not. `decimal` is the decimal mark that its numbers
    settle, if they do. `header_rows` are those of a header with several. `unread_labels` has, by line,
    the likes of Total where a block ends with one in a column that was not read. With `has_nulls`, an empty
    cell may have been a marker such as NA, before another program read it. Paths in cells start from
    `folder`.
    """

    source: str
    names: Sequence[str]
    columns: dict[str, Cells]
    lines: Array
    line_word: str = "line"
    decimal: str = ""
    separator: str = ""
    header_rows: Sequence[Mapping[str, str]] = ()
    unread_labels: Mapping[int, str] = dataclasses.field(default_factory=dict)
    has_nulls: bool = False
    folder: Path = Path()

    def __len__(self) -> int:
        return len(self.lines)

    def select(self, rows: Array) -> "Table":
        """The rows where the mask `rows` is true."""
        if rows.all():
            return self
        columns = {name: cells.select(rows) for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])

    def error(self, name: str, faulty: Array, problem: str) -> DataError:
        """An error about the first cell of a column for which the mask `faulty` is true."""
        row, count = int(np.argmax(faulty)), int(np.count_nonzero(faulty))
        value = self.columns[name].select(np.array([row])).as_strings()[0]
        shown = repr(value[:60]) if value else "an empty cell"
        others = f" ({count:,} cells are like this.)" if count > 1 else ""
        place = f"{self.source}, {self.line_word} {self.lines[row]}, column '{name}'"
        return CellError(f"{place}: {shown} {problem}{others}", int(self.lines[row]), name)


def join_tables(parts: Sequence[Table]) -> Table:
    """One table from consecutive parts, which are emptied column by column to keep the peak of memory low."""
    if len(parts) == 1:
        return parts[0]
    names = list(parts[0].columns)
    columns = {name: join_cells([part.columns.pop(name) for part in parts]) for name in names}
    lines = np.concatenate([part.lines for part in parts])
    labels = {line: label for part in parts for line, label in part.unread_labels.items()}
    return dataclasses.replace(parts[-1], columns=columns, lines=lines, unread_labels=labels)
