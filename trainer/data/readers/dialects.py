"""Which character separates a text file's cells, and the quotes and blanks that do not follow CSV's rules."""

import csv
import io
import re
from collections import Counter

from trainer.data.readers.header import SEARCHED_ROWS, Header, Request, filled_width, find_header
from trainer.data.readers.header_rows import Rows

SEPARATORS = "\t;|,"
# Programs that write these often quote nothing.
UNQUOTED_SEPARATORS = "\t|"
_NO_SEPARATOR = "\x1f"
_QUOTED_CELL = re.compile(r' *"([^"]|"")*+" *')


def find_layout(head: str, request: Request) -> tuple[str, Header, Rows]:
    """The separator under which the header has the most known names, and the rows below it fit it."""

    def score(candidate: tuple[str, Header, Rows]) -> tuple[int, bool, int, float, int]:
        _, header, rows = candidate
        share = _fitting_share(header, rows)
        # With nothing known of a file, a late row of one cell could pass for a header above one-cell rows.
        return header.matches, share > 0.5, len(header.names), share, -header.first_row

    separators = [separator for separator in SEPARATORS if separator in head] + [_NO_SEPARATOR]
    best = max((_layout(head, separator, request) for separator in separators), key=score)
    matches, fits, width, _, _ = score(best)
    is_table = fits and width > 1
    # Blanks also stand inside cells, so they separate only where nothing else does.
    if " " in head and not (is_table and matches and matches >= len(request.known)):
        _, header, rows = spaced = _layout(head, " ", request)
        is_better = header.matches > matches or (header.matches == matches and not is_table)
        if is_better and len(header.names) > 1 and _fitting_share(header, rows) > 0.9:
            return spaced
    return best


def _layout(head: str, separator: str, request: Request) -> tuple[str, Header, Rows]:
    rows: list[list[str]] = []
    reader = csv.reader(io.StringIO(as_csv(head, separator)), delimiter=separator, skipinitialspace=True)
    try:
        while len(rows) < SEARCHED_ROWS:
            rows.append(next(reader))
    except (StopIteration, csv.Error):
        pass  # Reading the rows in earnest reports any fault, with its line.
    if separator in " \t" and len(rows) > 1 and len(rows[0]) > 1:
        widths = {len(row) for row in rows[1:] if row}
        # NumPy writes a # before the names, and R writes none over the rows' own names.
        if rows[0][0] == "#" and widths == {len(rows[0]) - 1}:
            del rows[0][0]
        elif widths == {len(rows[0]) + 1} and _are_row_numbers([row[0] for row in rows[1:] if row]):
            rows[0].insert(0, "")
    return separator, find_header(rows, request), rows


def _are_row_numbers(cells: list[str]) -> bool:
    return cells in ([str(row + first) for row in range(len(cells))] for first in (0, 1))


def _fitting_share(header: Header, rows: Rows) -> float:
    fits = [len(row) >= len(header.names) >= filled_width(row) for row in rows[header.first_row :] if row]
    return sum(fits) / len(fits) if fits else 1.0


def as_csv(text: str, separator: str) -> str:
    """The same lines, written so that the csv module reads the cells that were meant."""
    if separator == " ":
        return "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
    if separator not in UNQUOTED_SEPARATORS or '"' not in text:
        return text
    lines = text.split("\n")
    counts = [line.count(separator) for line in lines]
    usual = Counter(filter(None, counts)).most_common(1) or [(-1, 0)]
    for index, line in enumerate(lines):
        # A line with all its cells is a row, so no quote in it opens a cell that runs on.
        if counts[index] == usual[0][0] and '"' in line:
            cells = line.split(separator)
            runs_on = cells[-1].count('"') % 2 and _closes_cell(lines, counts, index + 1, counts[index])
            cells[: len(cells) - runs_on] = map(_with_literal_quotes, cells[: len(cells) - runs_on])
            lines[index] = separator.join(cells)
    return "\n".join(lines)


def _closes_cell(lines: list[str], counts: list[int], start: int, usual: int) -> bool:
    """Whether a quote comes before the next whole row, as it does in a last cell of several lines."""
    for index in range(start, len(lines)):
        if counts[index] == usual or '"' in lines[index]:
            return counts[index] != usual
    return False


def _with_literal_quotes(cell: str) -> str:
    if not cell.lstrip(" ").startswith('"') or _QUOTED_CELL.fullmatch(cell):
        return cell
    return '"' + cell.replace('"', '""') + '"'
