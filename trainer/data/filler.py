"""Rows that every command leaves out: repeats of the header, and a last row of totals."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from trainer.data.cells import Table
from trainer.data.header import name_key
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array
from trainer.errors import DataError

TOTAL = re.compile(
    r"(grand )?(totals?|totale|totaal|total g[eé]n[eé]ral|sum|summe|gesamt(summe|ergebnis)?|итого|合[计計])"
    r"( ?\(.*\))? ?:?",
    re.IGNORECASE,
)

# The categories that a model knows, by column. Such a cell is a value, whatever it looks like.
Known = Mapping[str, Collection[str]]


def without_filler(table: Table, notes: Notes, known: Known | None = None) -> Table:
    """A whole table without its filler or its empty rows."""
    (table,) = blocks_without_filler([table], notes, known or {})
    if (empty := _empty_rows(table)).all():
        raise DataError(f"{table.source} has no rows.")
    return table.select(~empty)


def blocks_without_filler(blocks: Iterable[Table], notes: Notes, known: Known) -> Iterator[Table]:
    """A block that ends in what may be totals waits until it proves to be the last."""
    waiting: list[Table] = []
    totals, has_rows = 0, False
    for table in blocks:
        repeats = _header_repeats(table, known)
        notes.count(f"Rows of {table.source} that repeat its header, left out", np.count_nonzero(repeats))
        table = table.select(~repeats)
        filled = np.flatnonzero(~_empty_rows(table))
        if waiting and not len(filled):
            waiting.append(table)
            continue
        yield from waiting
        waiting = []
        if len(filled) > (0 if has_rows else 1) and _holds_totals(table, filled[-1], known):
            waiting, totals = [table], filled[-1]
        else:
            yield table
        has_rows |= len(filled) > 0
    if waiting:
        table = waiting[0]
        notes.add(f"{table.source}, {table.line_word} {table.lines[totals]} holds totals, and is left out.")
        yield from (table.select(np.arange(len(table)) != totals), *waiting[1:])


def _empty_rows(table: Table) -> Array:
    empty = np.ones(len(table), bool)
    # Columns with few texts are the cheapest, and one usually rules out every row.
    for cells in sorted(table.columns.values(), key=lambda cells: len(cells.texts)):
        if empty.any():
            empty &= cells.is_empty()
    return empty


def _holds_totals(table: Table, row: int, known: Known) -> bool:
    for name, cells in table.columns.items():
        code = -1 if cells.codes is None else cells.codes[row]
        is_label = code >= 0 and TOTAL.fullmatch(cells.texts[code]) and cells.text_counts()[code] == 1
        if is_label and cells.texts[code] not in known.get(name, ()):
            return True
    return table.ends_in_totals


def _header_repeats(table: Table, known: Known) -> Array:
    """The rows that joining several files leaves behind."""
    repeats = np.zeros(len(table), bool)
    # Columns with few texts come first, and rule out nearly every row cheaply.
    columns = sorted(table.columns.items(), key=lambda column: len(column[1].texts))
    for header in ({name: name for name in table.columns}, *table.header_rows):
        if all(not header[name] or header[name] in known.get(name, ()) for name in table.columns):
            continue
        rows = np.arange(len(table))
        for name, cells in columns:
            if len(rows) and header[name]:
                key = name_key(header[name])
                # After the byte order mark of a joined file, quotes are read as part of the name.
                codes = [code for code, text in enumerate(cells.texts) if name_key(text).strip('"') == key]
                rows = rows[np.isin(cells.all_codes()[rows], codes)] if codes else rows[:0]
        repeats[rows] = True
    return repeats


def is_total_label(cell: object) -> bool:
    return isinstance(cell, str) and TOTAL.fullmatch(cell.strip()) is not None
