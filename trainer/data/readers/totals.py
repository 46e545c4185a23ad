"""Telling a row of totals or averages from a record, by its label and by what the other rows add up to."""

import itertools
import re
from collections.abc import Container, Mapping

import numpy as np

from trainer.data.parsing.numerals import read_numbers
from trainer.data.preprocessing import Array
from trainer.data.readers.cells import Cells, Table

# The categories that a model knows, by column. Such a cell is a value, whatever it looks like.
Known = Mapping[str, Container[str]]

# How many of the last rows may be a footer, and how many before them show the size of a record.
FOOTER_ROWS, USUAL_ROWS = 5, 20
_STEMS = ("tota", "sum", "gesamt", "итого", "合计", "合計", "average", "avg", "mean", "mittelwert")
_TOTAL = r"(sub-?)?totals?|totale|totaal|sum|(zwischen)?summe|gesamt(summe|ergebnis)?|итого|合[计計]"
_BARE_TOTAL = re.compile(rf"(grand )?({_TOTAL})( g[eé]n[eé]ral)?( ?\(.*\))? ?:?", re.IGNORECASE)
_LABEL = re.compile(rf"\b({_TOTAL}|average|avg|mean|mittelwert)\b", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_LONGEST_LABEL, _MOST_LABELS, _MOST_COLUMNS = 60, 1000, 200
# Printed numbers are rounded, so they do not quite add up to their printed total.
_ROUNDING = 1e-3
# A row with no label must be the sum of this many values. With the second, one column is enough.
_SEVERAL, _MANY = 10, 100


def is_label(cell: object) -> bool:
    """Whether a cell may say that its row holds totals or averages."""
    return isinstance(cell, str) and len(cell) <= _LONGEST_LABEL and _LABEL.search(cell) is not None


class TotalsFinder:
    """Follows the consecutive blocks of one table, and keeps the sums of their records."""

    def __init__(self, known: Known) -> None:
        self._known = known
        self._is_first = True
        self._has_found = False
        # For each column: the sum, the number of values, and the number of those that are not 0.
        self._all = self._since_last = np.zeros((3, 1))

    def find(self, table: Table, filled: Array, is_last: bool) -> list[int]:
        """The rows of totals in the next block, whose rows `filled` are not empty."""
        is_first, self._is_first = self._is_first, False
        if is_first and is_last and len(table) < 2:
            return []
        labels = _labels(table, self._known)
        for line, label in table.unread_labels.items() if is_last and len(filled) else ():
            if line >= table.lines[filled[-1]] and len(rows := np.flatnonzero(table.lines == line)):
                # The row may be empty in all the columns that are read.
                labels[int(rows[0])], filled = label, np.append(filled[filled != rows[0]], rows)
        found = [int(filled[0])] if is_first and _starts_with_totals(table, filled, labels) else []
        filled = filled[len(found) :]
        is_large = _large_in_footer(table, filled, labels) if is_last else {}
        candidates = {*labels, *(row for row, large in is_large.items() if any(large))}.difference(found)
        if is_last and not candidates:
            return found

        columns = [_numbers(cells, table.decimal) for cells in _columns(table)]
        start = found[0] + 1 if found else 0
        with np.errstate(over="ignore", invalid="ignore"):
            for row in sorted(candidates):
                self._add(columns, slice(start, row))
                values = np.array([np.nan if column is None else column[row] for column in columns])
                label, start = labels.get(row, ""), row
                is_end = row in is_large and row == filled[-1]
                if self._adds_up(values, label, is_large.get(row)) or (
                    is_end and _is_no_record(table, filled[-USUAL_ROWS - 1 :], columns, label)
                ):
                    found.append(row)
                    self._since_last, self._has_found, start = np.zeros((3, 1)), True, row + 1
            if not is_last:
                self._add(columns, slice(start, None))
        return found

    def _add(self, columns: list[Array | None], rows: slice) -> None:
        tally = np.array([(0, 0, 0) if column is None else _tally(column[rows]) for column in columns]).T
        self._all, self._since_last = self._all + tally, self._since_last + tally

    def _adds_up(self, values: Array, label: str, is_large: list[bool] | None) -> bool:
        """`is_large` tells the values that are far above a record's, and is None outside the footer."""
        (sums, counts, terms), (own_sums, _, own_terms) = self._all, self._since_last
        is_sum = np.isclose(values, sums, _ROUNDING, 0) & (terms > 1)
        half = max(np.count_nonzero(~np.isnan(values)) / 2, 1)
        if label:
            is_sum |= np.isclose(values, own_sums, _ROUNDING, 0) & (own_terms > (not self._has_found))
        if is_large is None:
            return bool(np.count_nonzero(is_sum) >= half)
        if not label:
            evidence = terms[is_sum & is_large].sum()
            return bool(evidence >= (_SEVERAL if np.count_nonzero(is_sum) >= half else _MANY))
        # An average is often printed with two decimals.
        is_mean = np.isclose(values, sums / np.maximum(counts, 1), _ROUNDING, 0.005) & (terms > 1)
        is_telling = (is_sum | bool(_BARE_TOTAL.fullmatch(label))) & is_large
        are_most = 2 * np.count_nonzero(is_sum | is_mean) > np.count_nonzero(~np.isnan(values))
        return bool(np.count_nonzero(is_sum) >= half or are_most or is_telling.any())


def _starts_with_totals(table: Table, filled: Array, labels: Mapping[int, str]) -> bool:
    """The rows to add up are yet to come, so this goes by the label and the size of the numbers."""
    if len(filled) <= FOOTER_ROWS or not _BARE_TOTAL.fullmatch(labels.get(filled[0], "")):
        return False
    top = _rows_of_numbers(table, filled[: USUAL_ROWS + 1])
    return bool(_are_large(top[0], top[1:])[-1].any())


def _large_in_footer(table: Table, filled: Array, labels: Mapping[int, str]) -> dict[int, list[bool]]:
    """For each of the last rows, which of its values are far above those of the records before it."""
    if len(filled) < 2 or (len(filled) <= FOOTER_ROWS and not labels):
        return {}
    rows = filled[-FOOTER_ROWS - USUAL_ROWS :]
    numbers = _rows_of_numbers(table, rows)
    # Of a total and a grand total, the first would make the second look small.
    records = np.where([[row in labels] for row in rows.tolist()], 0, numbers) if labels else numbers
    are_large = _are_large(numbers[1:], records[:-1])
    return dict(zip(rows[1:][-FOOTER_ROWS:].tolist(), are_large[-FOOTER_ROWS:].tolist(), strict=True))


def _is_no_record(table: Table, rows: Array, columns: list[Array | None], label: str) -> bool:
    """Whether the last of these rows has a label, and lacks cells that the others have."""
    numbers = [column[rows] for column in columns if column is not None]
    has_no_number = all(np.isnan(column[-1]) for column in numbers)
    gaps = np.array([cells.select(rows).is_empty() for cells in _columns(table)])
    if _BARE_TOTAL.fullmatch(label):
        return has_no_number or bool((gaps[:, -1] & ~gaps[:, :-1].any(axis=1)).any())
    return bool(label) and has_no_number and (len(numbers) > 1 or bool(gaps[:, -1].all()))


def _labels(table: Table, known: Known) -> dict[int, str]:
    """The label of each row that has one. A text that recurs is a category."""
    labels: dict[int, str] = {}
    for name, cells in table.columns.items():
        joined = "\n".join(cells.texts).lower()
        if not any(stem in joined for stem in _STEMS):
            continue
        lone = np.flatnonzero(cells.text_counts() == 1).tolist()
        codes = [code for code in lone if is_label(cells.texts[code])]
        codes = [code for code in codes if cells.texts[code] not in known.get(name, ())]
        if len(codes) <= _MOST_LABELS:
            rows = np.flatnonzero(np.isin(cells.all_codes(), codes))
            labels |= zip(rows.tolist(), (cells.texts[code] for code in cells.all_codes()[rows]), strict=True)
    return labels


def _columns(table: Table) -> list[Cells]:
    return list(itertools.islice(table.columns.values(), _MOST_COLUMNS))


def _numbers(cells: Cells, decimal: str) -> Array | None:
    """The column's values, or None if it holds none."""
    if cells.are_times:
        return None
    if not cells.texts:
        return cells.all_numbers()
    if not read_numbers(cells.texts[:USUAL_ROWS]).is_number.any():
        return None if cells.numbers is None or np.isnan(cells.numbers).all() else cells.numbers
    return cells.with_values(read_numbers(cells.texts).values(decimal))


def _rows_of_numbers(table: Table, rows: Array) -> Array:
    numbers = np.full((len(columns := _columns(table)), len(rows)), np.nan)
    for values, cells in zip(numbers, columns, strict=True):
        if cells.texts and _DIGIT.search("".join(cells.texts[:USUAL_ROWS])):
            selected = cells.select(rows)
            values[:] = selected.with_values(read_numbers(selected.texts).values(table.decimal))
        elif cells.numbers is not None and not cells.are_times:
            values[:] = cells.numbers[rows]
    return numbers.T


def _are_large(values: Array, records: Array) -> Array:
    """For the records up to each one, which values could be the sum of a column that holds them."""
    largest = np.fmax.accumulate(np.abs(records))
    # In a column that doubles, every value is about the sum of those above it.
    are_large: Array = (np.abs(values) / 2.5 > largest) & (largest > 0)
    return are_large


def _tally(values: Array) -> tuple[float, int, int]:
    if np.isnan(total := values.sum()):
        values = values[~np.isnan(values)]
        total = values.sum()
    return float(total), len(values), int(np.count_nonzero(values != 0))
