"""Telling the rows at the top of a table apart: names, further header rows such as units, and records."""

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from trainer.data.parsing.dates import read_dates
from trainer.data.parsing.numerals import MISSING_MARKERS, PLAIN, read_numbers
from trainer.data.parsing.quantities import read_seconds, split_unit
from trainer.data.preprocessing import Notation

Rows = Sequence[Sequence[str]]

MOST_EXTRA_ROWS = 4
# How many rows show what a column holds.
_SAMPLE = 20
# A number, an amount or a date, well written or not. 1/s, 10^3 and per 1000 are units.
_VALUE = re.compile(
    r"(?!1/[a-z]|10\^|(in|per) 10)(\W{0,3}|[a-z]{1,9}[-. ]|q)\d|[+-]?inf(inity)?$", re.IGNORECASE
)
_UNITS = re.compile(r"(units?|unités?|einheit(en)?):?", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


def looks_like_record(row: Sequence[str], below: Rows) -> bool:
    """Whether half of the cells are numbers, or come again in their column."""
    below = [other for other in below if len(other) >= len(row)]
    repeated = [
        bool(cell) and any(other[position].strip() == cell for other in below)
        for position, cell in enumerate(row)
    ]
    return bool(2 * (read_numbers(row).is_number | repeated).sum() >= len(row))


def is_record(row: Sequence[str], matched: Sequence[int], above: Rows, below: Rows) -> bool:
    """Whether a row has known names at the positions `matched` only since a target's value was named."""
    row = [cell.strip() for cell in row]
    if len(matched) == len(set(row)) == len(row) and not any(len(other) == len(row) for other in above):
        return False
    # Most headers leave here, before the rows below are looked at in full.
    cell = row[matched[0]]
    if cell not in (other[matched[0]].strip() for other in below if len(other) > matched[0]) and _is_word(
        cell
    ):
        return False
    below = [cells for other in below if (cells := [cell.strip() for cell in other[: len(row)]]) != row]
    below = [other for other in below if len(other) == len(row)]
    numbers = read_numbers(row).values("")
    for position in matched:
        if np.isnan(numbers[position]) and sum(other[position] == row[position] for other in below) < 2:
            return False
    if any(_is_word(cell) and _holds_values(below, position) for position, cell in enumerate(row)):
        return False
    # Columns may be named by their position, or by years.
    numbers = numbers[~np.isnan(numbers)]
    steps = np.diff(numbers)
    are_names = len(steps) and not (numbers % 1).any() and ((steps > 0).all() or (steps < 0).all())
    follows_records = bool(above) and len(above[-1]) == len(row) and all(above[-1])
    return (follows_records or not are_names) and looks_like_record(row, below)


def count_extra_rows(rows: Rows, is_category: Sequence[bool], markers: Collection[str]) -> int:
    """How many of the rows under a header belong to it. They have words where the records have values."""
    width = len(is_category)
    if not rows or any(PLAIN.fullmatch(cell) and cell not in markers for cell in rows[0]):
        return 0
    rows = [[cell.strip() for cell in row[:width]] + [""] * (width - len(row)) for row in rows]
    rows = [["" if cell.lower() in markers else cell for cell in row] for row in rows]
    first = next((index for index, row in enumerate(rows) if any(map(_looks_like_value, row))), 0)
    if not 0 < first <= MOST_EXTRA_ROWS:
        return 0
    records = [row for row in rows[first : first + _SAMPLE] if any(map(_looks_like_value, row))]
    typed = [not is_category[position] and _holds_values(records, position) for position in range(width)]
    count = 0
    for index, row in enumerate(rows[:first]):
        if any(row) and not _describes(row, typed, rows[first:]):
            break
        if count or any(row):
            count = index + 1
    return count


def _describes(row: Sequence[str], typed: Sequence[bool], records: Rows) -> bool:
    """A record with a stray word must not pass for a row of units, or it would be dropped and not refused."""
    words = list(filter(_is_word, itertools.compress(row, typed)))
    for position, cell in enumerate(row):
        if not _is_word(cell) or _BRACKETED.fullmatch(cell) or _UNITS.fullmatch(cell):
            continue
        if any(record[position] == cell for record in records) or (
            not typed[position] and len(set(words)) < 2
        ):
            return False
    return len(words) > 1 or (len(words) == 1 and (len(row) > 1 or bool(_BRACKETED.fullmatch(words[0]))))


def _looks_like_value(cell: str) -> bool:
    # (12) is a negative number, and (1000 t) and [1] are units.
    is_unit = _BRACKETED.fullmatch(cell) and (cell[0] == "[" or any(map(str.isalpha, cell)))
    return _VALUE.match(cell) is not None and not is_unit


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not _looks_like_value(cell)


def _holds_values(rows: Rows, position: int) -> bool:
    cells = [row[position] for row in rows[:_SAMPLE] if row[position].lower() not in MISSING_MARKERS]
    readable = read_numbers([split_unit(cell)[0] for cell in cells]).is_number
    if not readable.all():
        readable |= ~np.isnan([read_seconds(cell) for cell in cells])
        readable |= ~np.isnan(read_dates(cells, Notation(period="month", local_times=True))).all(axis=1)
    return bool(cells) and bool(readable.mean() >= 0.9)
