"""Rows that every command leaves out: repeats of the header, and totals."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from trainer.data.notes import Notes
from trainer.data.parsing.numerals import MISSING_MARKERS, PLAIN
from trainer.data.preprocessing import Array
from trainer.data.readers.cells import Table, join_tables
from trainer.data.readers.header import name_key
from trainer.data.readers.totals import FOOTER_ROWS, USUAL_ROWS, Known, TotalsFinder
from trainer.errors import DataError

_MOST_LINES_SHOWN = 5
_FORMAT_1_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def without_filler(table: Table, notes: Notes, known: Known | None = None) -> Table:
    """A whole table without its filler or its empty rows."""
    (table,) = blocks_without_filler([table], notes, known or {})
    if (empty := _empty_rows(table)).all():
        raise DataError(f"{table.source} has no rows.")
    return table.select(~empty)


def without_blank_steps(table: Table, time: Sequence[str]) -> Table:
    """A series' table without the rows that have no time and no value, such as units that are all a dash."""
    blank = np.full(len(table), bool(time))
    for name in (*time, *table.columns):
        if not blank.any():
            return table
        cells = table.columns[name]
        marks = [np.nan if text.lower() in MISSING_MARKERS else 0.0 for text in cells.texts]
        blank &= np.isnan(cells.with_values(np.array(marks)))
    return table if blank.all() else table.select(~blank)


def rows_of_format_1(table: Table, notes: Notes) -> Table:
    """The rows of a run that began in format 1, which must be the same when it is resumed."""
    table = _without_repeats(table, notes, {})
    kept = np.flatnonzero(~_empty_rows(table))
    for cells in table.columns.values() if len(kept) else ():
        code = -1 if cells.codes is None else cells.codes[kept[-1]]
        if code >= 0 and _FORMAT_1_TOTAL.fullmatch(cells.texts[code]) and cells.text_counts()[code] == 1:
            return table.select(np.isin(np.arange(len(table)), kept[:-1]))
    return table.select(~_empty_rows(table))


def blocks_without_filler(blocks: Iterable[Table], notes: Notes, known: Known) -> Iterator[Table]:
    finder, lines = TotalsFinder(known), []
    for table, is_last in _with_whole_footer(_without_repeats(table, notes, known) for table in blocks):
        if totals := finder.find(table, np.flatnonzero(~_empty_rows(table)), is_last):
            lines += table.lines[totals].tolist()
            table = table.select(~np.isin(np.arange(len(table)), totals))
        if is_last and len(lines) == 1:
            notes.add(f"{table.source}, {table.line_word} {lines[0]} holds totals, and is left out.")
        elif is_last and lines:
            shown = ", ".join(map(str, lines[:_MOST_LINES_SHOWN])) + ", ..." * (
                len(lines) > _MOST_LINES_SHOWN
            )
            notes.count(
                f"Rows of totals in {table.source}, left out ({table.line_word}s {shown})", len(lines)
            )
        yield table


def count_footnotes(table: Table) -> int:
    """How many last rows, and no others, have only a text in the first of three or more columns."""
    first, *others = table.columns.values()
    if len(others) < 2 or any(cells.text_at(len(table) - 1) for cells in others):
        return 0
    is_bare = np.all([first.all_codes() >= 0, *(cells.is_empty() for cells in others)], axis=0)
    count = int(np.count_nonzero(is_bare))
    return count if count <= min(FOOTER_ROWS, len(table) - USUAL_ROWS) and is_bare[-count:].all() else 0


def _with_whole_footer(blocks: Iterator[Table]) -> Iterator[tuple[Table, bool]]:
    """Each block, and whether it is the last. One too short to tell a footer by joins the one before."""
    waiting = next(blocks)
    for table in blocks:
        if np.count_nonzero(~_empty_rows(table)) < FOOTER_ROWS + USUAL_ROWS:
            table = join_tables([waiting, table])
        else:
            yield waiting, False
        waiting = table
    yield waiting, True


def _empty_rows(table: Table) -> Array:
    empty = np.ones(len(table), bool)
    # Columns with few texts are the cheapest, and one usually rules out every row.
    for cells in sorted(table.columns.values(), key=lambda cells: len(cells.texts)):
        if not empty.any():
            break
        empty &= cells.is_empty()
    return empty


def _without_repeats(table: Table, notes: Notes, known: Known) -> Table:
    """Joining several files leaves their headers behind."""
    for header in ({name: name for name in table.columns}, *table.header_rows):
        if len(rows := _repeats(table, header, known)):
            notes.count(f"Rows of {table.source} that repeat its header, left out", len(rows))
            table = table.select(~np.isin(np.arange(len(table)), rows))
    return table


def _repeats(table: Table, header: Mapping[str, str], known: Known) -> Array:
    rows, fewest = np.arange(len(table)), len(table)
    # Columns with few texts come first, and rule out nearly every row cheaply.
    for name, cells in sorted(table.columns.items(), key=lambda column: len(column[1].texts)):
        if header[name]:
            key = name_key(header[name])
            # After the byte order mark of a joined file, quotes are read as part of the name.
            codes = [code for code, text in enumerate(cells.texts) if name_key(text).strip('"') == key]
            if not codes:
                return rows[:0]
            has_name = np.isin(cells.all_codes(), codes)
            rows, fewest = rows[has_name[rows]], min(fewest, int(np.count_nonzero(has_name)))
    names = {name: header[name] for name in table.columns if header[name]}
    if all(text in known.get(name, ()) for name, text in names.items()):
        return rows[:0]
    # Under the header 0, 1, 2, such a row is a record unless one of its values is foreign to its column.
    is_foreign = fewest == len(rows) and len(table) > USUAL_ROWS
    return rows if is_foreign or not all(map(PLAIN.fullmatch, names.values())) else rows[:0]
