"""Finding a table's header row, and matching its names with those that the config or the model knows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from trainer.data.notes import Notes, listed
from trainer.data.numerals import read_numbers
from trainer.data.preprocessing import TableFormat
from trainer.errors import DataError

# How many rows from the top are searched for the header.
SEARCHED_ROWS = 100
MAX_COLUMNS = 100_000

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Request:
    """What to read of a table.

    `known` names identify the header row, and replace the file's spelling of them. With `only_known` no other
    column is read. `as_text` columns keep their numbers as written. A file with no header may lack `optional`
    ones.
    """

    known: Collection[str] = ()
    only_known: bool = False
    ignored: Collection[str] = ()
    as_text: Collection[str] = ()
    optional: Collection[str] = ()
    format: TableFormat = TableFormat()  # noqa: RUF009


@dataclass(frozen=True)
class Header:
    """The names by position ("" for none), and the index of the first row of data."""

    names: Sequence[str]
    first_row: int
    matches: int = 0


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
    names = respell(rows[best][: filled_width(rows[best])], request.known)
    return Header(names, best + 1, matches[best])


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
    has_header_row = bool(header.matches) or not request.format.header
    if has_header_row and not header.matches and _looks_like_data(header, rows):
        fix = "Add one." if request.only_known else "List the names of its columns under `columns`."
        raise DataError(f"{source} has no header row: it starts with {listed(header.names, 4)}. {fix}")
    above = rows[: header.first_row - has_header_row]
    notes.count(f"Rows skipped above the table in {source}", sum(filled_width(row) > 0 for row in above))


def _looks_like_data(header: Header, rows: Rows) -> bool:
    below = [row for row in rows[header.first_row : SEARCHED_ROWS] if len(row) >= len(header.names)]
    is_number = read_numbers(header.names).is_number
    repeated = [
        bool(name) and any(row[position].strip() == name for row in below)
        for position, name in enumerate(header.names)
    ]
    return bool(2 * (is_number | repeated).sum() >= len(header.names))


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
