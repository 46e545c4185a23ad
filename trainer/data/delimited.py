"""CSV and TSV files, in blocks.

Python's csv module reads the head of a file, which decides the separator, the header and the decimal mark,
so a small file never waits for DuckDB to load. DuckDB reads the blocks after it. A block that DuckDB refuses
goes back to the csv module, which either reads it or names the faulty line.
"""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainer.data.cells import Cells, Table, cells_of_strings
from trainer.data.header import (
    SEARCHED_ROWS,
    Header,
    Request,
    Rows,
    check_header,
    filled_width,
    find_header,
    positions_to_read,
)
from trainer.data.notes import Notes
from trainer.data.numerals import MISSING_MARKERS, decimal_mark, read_numbers
from trainer.data.preprocessing import Array
from trainer.errors import DataError

SEPARATORS = "\t;|,"
# In characters.
HEAD_SIZE = 256 << 10
BLOCK_SIZE = 32 << 20
MAX_LINE_SIZE = 16 << 20
MAX_QUOTED_SIZE = 1 << 20


@dataclass(frozen=True)
class _Layout:
    source: str
    separator: str
    width: int
    positions: dict[str, int]


def read_delimited(path: Path, request: Request, notes: Notes) -> Iterator[Table]:
    """The file's rows in consecutive tables, of which there is at least one."""
    blocks = _blocks(path, request.format.encoding, notes)
    head = next(blocks, "")
    separator, header, top = _find_layout(head, request)
    check_header(str(path), header, top, request, notes)
    positions = positions_to_read(str(path), header.names, request, notes)
    layout = _Layout(str(path), separator, len(header.names), positions)

    head_lines = io.StringIO(head).readlines()
    reader = csv.reader(head_lines, delimiter=separator, skipinitialspace=True)
    for _ in range(header.first_row):
        next(reader)
    columns, lines, width = _parse_block("".join(head_lines[reader.line_num :]), reader.line_num + 1, layout)
    decimal = decimal_mark(cells.texts for cells in columns.values())
    first_line = len(head_lines) + 1
    numeric: list[str] | None = None
    sample = dict(columns)
    yield Table(str(path), header.names, columns, lines, decimal=decimal)

    for block in blocks:
        if numeric is None:
            numeric = [name for name in sample if name not in request.as_text and _is_numeric(sample[name])]
        line_count = block.count("\n")
        parsed = _query_block(block, line_count, layout, width, numeric, decimal)
        columns, lines = parsed or _parse_block(block, first_line, layout)[:2]
        yield Table(
            str(path), header.names, columns, lines + first_line if parsed else lines, decimal=decimal
        )
        first_line += line_count


def _blocks(path: Path, encoding: str, notes: Notes) -> Iterator[str]:
    """The decoded text with plain line ends, cut between rows."""
    size, total = HEAD_SIZE, path.stat().st_size
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            text = io.TextIOWrapper(stream, encoding)
            while block := text.read(size):
                block += _rest_of_row(text, block, path)
                if size == HEAD_SIZE:
                    block = block.removeprefix("\ufeff")
                    if "\0" in block:
                        raise UnicodeError
                yield block if block.endswith("\n") else block + "\n"
                if total > BLOCK_SIZE and file.seekable():
                    notes.progress(f"Reading {path.name}", file.tell(), total)
                size = BLOCK_SIZE
        except UnicodeError:
            raise DataError(
                f"{path} is not {encoding} text. Save it as such, or train with its `encoding` named, "
                "such as cp1252 or utf-16."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{path} is a damaged gzip file: {error}") from None


def _rest_of_row(text: io.TextIOBase, block: str, path: Path) -> str:
    rest = [text.readline(MAX_LINE_SIZE)]
    if len(rest[0]) == MAX_LINE_SIZE:
        raise DataError(f"{path} has a line of more than {MAX_LINE_SIZE:,} characters.")
    quotes = (block.count('"') if '"' in block else 0) + rest[0].count('"')
    size = 0
    # A lone quote inside a cell, as in 5" pipe, upsets the count. So the search for its partner is bounded.
    while quotes % 2 and size < MAX_QUOTED_SIZE and (line := text.readline(MAX_LINE_SIZE)):
        rest.append(line)
        quotes += line.count('"')
        size += len(line)
    return "".join(rest)


def _find_layout(head: str, request: Request) -> tuple[str, Header, Rows]:
    """The separator under which the header has the most known names, and the rows below it fit it."""
    candidates = []
    for separator in [separator for separator in SEPARATORS if separator in head] + ["\x1f"]:
        rows: list[list[str]] = []
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        try:
            while len(rows) < SEARCHED_ROWS:
                rows.append(next(reader))
        except (StopIteration, csv.Error):
            pass  # Reading the rows in earnest reports any fault, with its line.
        header = find_header(rows, request)
        width = len(header.names)
        fits = [len(row) >= width >= filled_width(row) for row in rows[header.first_row :] if row]
        share = sum(fits) / len(fits) if fits else 1.0
        # With nothing known of a file, a late row of one cell could pass for a header above one-cell rows.
        score = (header.matches, share > 0.5, width, share, -header.first_row)
        candidates.append((score, separator, header, rows))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _parse_block(block: str, first_line: int, layout: _Layout) -> tuple[dict[str, Cells], Array, int]:
    """The block's columns, the line of each row, and how many cells its last row has."""
    if '" ' in block:
        block = re.sub(rf'" +(?=[\n{layout.separator}])', '"', block)
    if layout.width == 1:
        # Only in a table of one column is a blank line a row, and not at the very end.
        block = block.rstrip("\n")
    reader = csv.reader(io.StringIO(block), delimiter=layout.separator, skipinitialspace=True, strict=True)
    rows, lines, line = [], [], first_line
    try:
        for row in reader:
            if len(row) == layout.width or _fit_row(row, line, layout):
                rows.append(row)
                lines.append(line)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{layout.source}, line {line}: a quote is not closed, or a cell is too long ({error})."
        ) from None
    by_position = list(zip(*rows, strict=False)) or [()] * layout.width
    columns = {name: cells_of_strings(by_position[position]) for name, position in layout.positions.items()}
    return columns, np.array(lines, np.int64), len(rows[-1]) if rows else layout.width


def _fit_row(row: list[str], line: int, layout: _Layout) -> bool:
    """Whether a row that is not as wide as the header is one of the table's. An empty one is padded."""
    filled = filled_width(row)
    if filled > layout.width or (filled and len(row) < layout.width):
        start = layout.separator.join(row)[:60]
        raise DataError(
            f"{layout.source}, line {line}: the row has {len(row)} cells, but there are {layout.width} "
            f"columns. It starts {start!r}."
        )
    is_row = len(row) > 1 or layout.width == 1
    row += [""] * (layout.width - len(row))
    return is_row


def _is_numeric(cells: Cells) -> bool:
    texts = [text for text in cells.texts[:200] if text.lower() not in MISSING_MARKERS]
    return bool(read_numbers(texts).is_number.sum() >= 0.5 * len(texts))


def _query_block(
    block: str, line_count: int, layout: _Layout, width: int, numeric: list[str], decimal: str
) -> tuple[dict[str, Cells], Array] | None:
    """The block's columns and each row's line, counted from 0, if DuckDB reads it as the csv module would."""
    from trainer.data import queries

    if layout.width == 1 or ('"' in block and (' "' in block and f'{layout.separator} "' in block)):
        return None
    content = block.encode()
    # Cells past the header's end must be empty.
    spare = {f"\0{position}": position for position in range(layout.width, width)}
    found = queries.read_csv(content, layout.separator, width, layout.positions | spare, numeric, decimal)
    if found is None:
        return None
    columns, row_count = found
    lines = np.arange(row_count) if row_count == line_count else _row_starts(content)
    if len(lines) != row_count or not all(columns.pop(name).is_empty().all() for name in spare):
        return None
    return columns, lines


def _row_starts(content: bytes) -> Array:
    """The lines on which a row starts: those that are neither blank nor inside quotes."""
    characters = np.frombuffer(content, np.uint8)
    starts = np.append(0, np.flatnonzero(characters == ord("\n"))[:-1] + 1)
    quotes_before = np.searchsorted(np.flatnonzero(characters == ord('"')), starts)
    return np.flatnonzero((quotes_before % 2 == 0) & (characters[starts] != ord("\n")))
