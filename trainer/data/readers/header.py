"""Finding a table's header row, and matching its names with those that the config or the model knows."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.preprocessing import TableFormat
from trainer.data.readers.cells import NUMERIC, Table
from trainer.data.readers.header_rows import (
    MOST_EXTRA_ROWS,
    Rows,
    count_extra_rows,
    is_record,
    looks_like_record,
)
from trainer.errors import DataError

# How many rows from the top are searched for the header.
SEARCHED_ROWS = 100
MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class Request:
    """What to read of a table.

    `known` names identify the header row, and replace the file's spelling of them. With `only_known` no other
    column is read. `as_text` columns keep their numbers as written. A file with no header may lack `optional`
    ones. In `categories`, a word above numbers is a value and no unit.
    """

    known: Collection[str] = ()
    only_known: bool = False
    ignored: Collection[str] = ()
    as_text: Collection[str] = ()
    optional: Collection[str] = ()
    categories: Collection[str] = ()
    format: TableFormat = TableFormat()  # noqa: RUF009


@dataclass(frozen=True)
class Header:
    """The names by position ("" for none), the index of the first row of data, and the header's own rows."""

    names: Sequence[str]
    first_row: int
    matches: int = 0
    rows: Rows = ()

    def cells_by_name(self, positions: Mapping[str, int]) -> list[dict[str, str]]:
        """The rows of a header that has more than one."""
        rows = self.rows if len(self.rows) > 1 else ()
        return [{name: row[position] for name, position in positions.items()} for row in rows]


@functools.lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """What is left of a name when letter case and the spelling of spaces do not count."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().strip("\ufeff").casefold())


def respell(names: Sequence[str], known: Collection[str]) -> list[str]:
    """The names, each in its known spelling if it has one. An exact match comes first."""
    names = [name.strip() for name in names]
    present, exact = set(names), set(known)
    by_key = {name_key(name): name for name in known if name not in present}
    return (
        [name if name in exact else by_key.get(name_key(name), name) for name in names] if by_key else names
    )


def filled_width(row: Sequence[str]) -> int:
    """The length of a row without its trailing empty cells."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def find_header(rows: Rows, request: Request) -> Header:
    """The row with the most known names or, with none, the first that is as full as any."""
    rows = rows[:SEARCHED_ROWS]
    keys = {name_key(name) for name in (*request.known, *request.format.header)}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return Header((), len(rows))
    matches = [len(keys.intersection(map(name_key, set(row)))) for row in rows]
    best = matches.index(max(matches))
    # A title may be the target's name, and a header is wider than its title.
    for index in range(best + 1, min(best + 6, len(rows))):
        if matches[index] == matches[best] and filled[best] <= 2 and filled[index] > filled[best]:
            best = index
    row = rows[best][: filled_width(rows[best])]
    matched = [position for position, cell in enumerate(row) if name_key(cell) in keys]
    if matched and is_record(row, matched, rows[:best], rows[best + 1 :]):
        matches = [0] * len(rows)
    if request.format.header and 2 * matches[best] <= min(filled[best], len(request.known) or len(keys)):
        return _given_header(rows, filled, request)
    if not matches[best]:
        usual_width = Counter(len(row) for row in rows if row).most_common(1)[0][0]
        most = max(count for count, row in zip(filled, rows, strict=True) if len(row) <= usual_width)
        # Data frames are saved with no name over their index.
        full = [
            count + (count > 0 and not row[0].strip()) >= most
            for count, row in zip(filled, rows, strict=True)
        ]
        best = full.index(True)
    # The fullest row may be the second level of names, under merged cells.
    while not matches[best] and best and _is_level(rows[best - 1], rows[best]) and _repeats(rows[best]):
        best -= 1
    return _with_extra_rows(rows, _top_level(rows, best), matches[best], keys, request)


def _is_level(row: Sequence[str], below: Sequence[str]) -> bool:
    return len(row) == len(below) and any(cell.strip() for cell in row[1:])


def _repeats(row: Sequence[str]) -> bool:
    names = [cell for cell in row if cell.strip()]
    return len(set(names)) < len(names)


def _top_level(rows: Rows, found: int) -> int:
    """The row of names, where the row `found` may hold only the name of an index below them."""
    top = found
    if filled_width(rows[found]) == 1:
        while top > max(found - MOST_EXTRA_ROWS, 0) and _is_level(rows[top - 1], rows[found]):
            top -= 1
    # A level with one name for all columns, such as a ticker, tells none apart.
    return next((index for index in range(top, found) if len(set(rows[index][1:])) > 1), top)


def _with_extra_rows(rows: Rows, top: int, matches: int, keys: set[str], request: Request) -> Header:
    """The header that starts at the row `top`, with any rows of units or further names below it."""
    end = top + 1 + _count_extra_rows(rows[top], rows[top + 1 :], request)
    width = min(max(map(filled_width, rows[top:end])), len(rows[top]))
    # pandas gives the name of an index a row of its own, below a header with none or with several levels.
    may_name_index = not rows[top][0].strip() or (top > 0 and _is_level(rows[top - 1], rows[top]))
    has_index_row = (
        end < len(rows) and filled_width(rows[end]) == 1 < width and name_key(rows[end][0]) in keys
    )
    end += has_index_row and (may_name_index or end > top + 1)
    own = [[cell.strip() for cell in row[:width]] + [""] * (width - len(row)) for row in rows[top:end]]
    names, levels = list(own[0]), list(filter(any, own[1:]))
    if levels and filled_width(levels[-1]) == 1 < width and (may_name_index or len(levels) > 1):
        index_name = levels.pop()[0]
        names[0] = names[0] if name_key(names[0]) in keys else index_name
    if levels:
        names = joined_names(names, levels, keys)
    if len(own) > 1:
        matches = max(matches, len(keys.intersection(map(name_key, names))))
    return Header(respell(names, request.known), end, matches, own)


def _count_extra_rows(names: Sequence[str], below: Rows, request: Request) -> int:
    own = (each.markers for each in request.format.missing_in)
    markers = {marker.strip().lower() for marker in itertools.chain(request.format.missing, *own)}
    categories = set(map(name_key, request.categories))
    # A joined file repeats its units with its names.
    keys = [name_key(name).strip('"') for name in names[-2:]]
    below = list(itertools.takewhile(lambda row: [name_key(cell) for cell in row[-2:]] != keys, below))
    return count_extra_rows(below, [name_key(name) in categories for name in names], markers)


def without_extra_rows(table: Table, request: Request, notes: Notes) -> Table:
    """A data frame without the rows of units or further names that its file had under the header."""
    columns = table.columns.values()
    if any(cells.all_codes()[0] == NUMERIC and not np.isnan(cells.all_numbers()[0]) for cells in columns):
        return table
    top = np.arange(min(len(table), SEARCHED_ROWS))
    rows = list(zip(*(cells.select(top).as_strings() for cells in columns), strict=True))
    if not (extra := rows[: _count_extra_rows(list(table.columns), rows, request)]):
        return table
    _note_extra_rows(table.source, extra, notes)
    header_rows = [dict(zip(table.columns, row, strict=True)) for row in extra]
    return dataclasses.replace(table.select(np.arange(len(table)) >= len(extra)), header_rows=header_rows)


def joined_names(names: Sequence[str], levels: Rows, keys: set[str]) -> list[str]:
    """A name over several columns, repeated or in merged cells, is joined with the one below it in each."""
    spread = [names[0]]
    for name in names[1:]:
        spread.append(name or spread[-1])
    counts, written, joined = Counter(spread), Counter(names), list(names)
    for position, name in enumerate(spread):
        below = next((level[position] for level in levels if level[position]), "")
        is_known = name_key(names[position]) in keys and written[name] == 1
        if below and (counts[name] > 1 or not name) and not is_known:
            joined[position] = f"{name} {below}".strip()
    return joined


def _given_header(rows: Rows, filled: Sequence[int], request: Request) -> Header:
    names = respell(request.format.header, request.known)
    usual_width = Counter(len(row) for row in rows if row).most_common(1)[0][0]
    without_optional = [name for name in names if name not in request.optional]
    if usual_width == len(without_optional):
        names = without_optional
    least_filled = 2 if len(names) > 2 else 1
    fitting = (
        index for index, row in enumerate(rows) if len(row) >= len(names) and filled[index] >= least_filled
    )
    return Header(names, next(fitting, 0))


def check_header(source: str, header: Header, rows: Rows, request: Request, notes: Notes) -> None:
    """Refuse a file with no header, and say what was skipped above one."""
    if not header.names:
        raise DataError(f"{source} is empty.")
    if header.rows and not header.matches and looks_like_record(header.names, rows[header.first_row :]):
        fix = "Add one." if request.only_known else "List the names of its columns under `columns`."
        raise DataError(f"{source} has no header row: it starts with {listed(header.names, 4)}. {fix}")
    above = rows[: header.first_row - len(header.rows)]
    notes.count(f"Rows skipped above the table in {source}", sum(filled_width(row) > 0 for row in above))
    _note_extra_rows(source, header.rows[1:], notes)


def _note_extra_rows(source: str, rows: Rows, notes: Notes) -> None:
    for row in filter(any, rows):
        notes.add(
            f"The row {listed(list(filter(None, row)), 4)} of {source} is part of its header, and is skipped."
        )


def positions_to_read(source: str, names: Sequence[str], request: Request, notes: Notes) -> dict[str, int]:
    """The position of each column that the request asks for."""
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{source} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    known, ignored = set(request.known), set(request.ignored)
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        if name in ignored or (request.only_known and name not in known):
            continue
        if not name or (name not in known and re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name)):
            notes.add(f"Column {position + 1} of {source} has no name, and is left out.")
        elif positions.setdefault(name, position) != position:
            raise DataError(
                f"{source}: columns {positions[name] + 1} and {position + 1} are both '{name}'. Rename one."
            )
    return positions
