"""CSV, TSV and other delimited text, in blocks.

Python's csv module reads the head of a file, which decides the separator, the header and the decimal mark.
It reads the rest of a small file too, sooner than DuckDB starts. DuckDB reads a longer one in blocks. A block
that it refuses goes back to the csv module, which either reads it or names the faulty line.
"""

import contextlib
import csv
import io
import re
import threading
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np

from trainer.cores import allowed_cores
from trainer.data.notes import Notes
from trainer.data.parsing.dates import DOTTED_MONTH, ISO_TIME
from trainer.data.parsing.numerals import (
    MISSING_MARKERS,
    PLAIN,
    THREE_DECIMALS,
    ZERO_PADDED,
    are_long_codes,
    decimal_mark,
)
from trainer.data.preprocessing import Array
from trainer.data.readers.cells import Cells, Table, cells_of_strings
from trainer.data.readers.dialects import UNQUOTED_SEPARATORS, as_csv, find_layout
from trainer.data.readers.formats import Content
from trainer.data.readers.header import Request, check_header, filled_width, positions_to_read
from trainer.data.readers.totals import is_label
from trainer.errors import DataError

HEAD_SIZE = 256 << 10
SMALL_SIZE = 2 << 20
BLOCK_SIZE = 32 << 20
_BLOCK_ROWS = 50_000
MAX_LINE_SIZE = 16 << 20
MAX_QUOTED_SIZE = 1 << 20
_LAST_ROW_SIZE = 64 << 10
_FEW_LABELS = 20
_MAX_WORKERS = 6
# DuckDB's time to plan a query grows faster than its number of columns.
_MAX_QUERY_COLUMNS = 500
_PADDED_CELL = re.compile(r"\x000\d")


@dataclass(frozen=True)
class _Layout:
    source: str
    separator: str
    width: int
    positions: dict[str, int]


@dataclass(frozen=True)
class CsvPlan:
    """How to read a file's blocks: which columns to try as numbers or times, and which may prove codes."""

    separator: str
    width: int
    positions: Mapping[str, int]
    numeric: Collection[str]
    whole: Collection[str]
    times: Collection[str]
    decimal: str
    # Each thread keeps its connection, and with it the memory that its last block used.
    by_thread: threading.local = field(default_factory=threading.local)


def read_delimited(content: Content, text: TextIO, request: Request, notes: Notes) -> Iterator[Table]:
    """The file's rows in consecutive tables, of which there is at least one."""
    path, blocks = content.path, _blocks(content, text, notes)
    head = _without_nul(next(blocks, bytearray()), 1, path).decode().removeprefix("\ufeff")
    separator, header, top = find_layout(head, request)
    check_header(str(path), header, top, request, notes)
    positions = positions_to_read(str(path), header.names, request, notes)
    layout = _Layout(str(path), separator, len(header.names), positions)
    header_rows = header.cells_by_name(positions)

    def table(columns: dict[str, Cells], lines: Array, labels: dict[int, str]) -> Table:
        return Table(str(path), header.names, columns, lines, "line", decimal, separator, header_rows, labels)

    reader = csv.reader(io.StringIO(as_csv(head, separator)), delimiter=separator, skipinitialspace=True)
    for _ in range(header.first_row):
        next(reader)
    body, first_line = "".join(io.StringIO(head).readlines()[reader.line_num :]), reader.line_num + 1
    sample, lines, width = _parse_block(body, first_line, layout)
    decimal = decimal_mark(cells.texts for cells in sample.values())
    if (block := next(blocks, None)) is None:
        yield table(sample, lines, _last_label(body.encode(), first_line + body.count("\n"), layout))
        return

    plan = _plan(sample, layout, width, decimal or request.format.decimal, request)
    block[:0] = body.encode()
    is_queried = len(block) > SMALL_SIZE and 1 < layout.width <= _MAX_QUERY_COLUMNS and separator != " "
    # A thread a block keeps the cores busier than DuckDB's own threads would, one block at a time.
    workers = min(allowed_cores(), _MAX_WORKERS) if is_queried else 1
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[tuple[Future[tuple[dict[str, Cells], Array]], dict[int, str]]] = deque()
        while block is not None or pending:
            if block is not None:
                line_count = _count_lines(_without_nul(block, first_line, path))
                reading = pool.submit(_read_block, block, first_line, line_count, layout, plan, is_queried)
                first_line += line_count
                pending.append((reading, _last_label(block, first_line, layout)))
                block = next(blocks, None)
            if block is None or len(pending) > workers:
                reading, labels = pending.popleft()
                columns, lines = reading.result()
                decimal = decimal or decimal_mark(cells.texts for cells in columns.values())
                yield table(columns, lines, labels)


def _without_nul(block: bytearray, first_line: int, path: Path) -> bytearray:
    if (position := block.find(0)) >= 0:
        line = first_line + block.count(b"\n", 0, position)
        raise DataError(
            f"{path}, line {line}: a NUL character. The file is damaged or is no table. "
            "If it is UTF-16 with no byte order mark, set `encoding: utf-16-le`."
        )
    return block


def _blocks(content: Content, text: TextIO, notes: Notes) -> Iterator[bytearray]:
    """The text as UTF-8 with plain line ends, cut between rows."""
    path, file = content.path, content.file
    size, total = HEAD_SIZE, path.stat().st_size
    while block := _next_block(text, size, path):
        yield block
        if total > BLOCK_SIZE and file.seekable():
            notes.progress(f"Reading {path.name}", file.tell(), total)
        if size == HEAD_SIZE:
            # Small blocks reuse their memory, but each has a cost for every column.
            line_size = len(block) // _count_lines(block)
            size = min(BLOCK_SIZE, max(BLOCK_SIZE // 4, line_size * _BLOCK_ROWS))


def _next_block(text: TextIO, size: int, path: Path) -> bytearray:
    block, quotes = bytearray(), 0
    # In pieces that stay in the cache.
    while len(block) < size and (piece := text.read(min(size, HEAD_SIZE))):
        block += piece.encode()
        quotes += piece.count('"') if '"' in piece else 0
    # A lone quote inside a cell, as in 5" pipe, upsets the count. So the search for its partner is bounded.
    limit = len(block) + MAX_QUOTED_SIZE
    while line := text.readline(MAX_LINE_SIZE):
        if len(line) == MAX_LINE_SIZE:
            raise DataError(f"{path} has a line of more than {MAX_LINE_SIZE:,} characters.")
        block += line.encode()
        quotes += line.count('"')
        if line.endswith("\n") and (quotes % 2 == 0 or len(block) > limit):
            return block
    # In a table of one column a blank line is a row, but not at the very end.
    return block.rstrip(b"\n") + b"\n" if block else block


def _count_lines(content: bytearray) -> int:
    """Several times faster than `content.count`."""
    characters = np.frombuffer(content, np.uint8)
    pieces = (characters[start : start + HEAD_SIZE] for start in range(0, len(content), HEAD_SIZE))
    return sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)


def _last_label(block: bytes | bytearray, next_line: int, layout: _Layout) -> dict[int, str]:
    """The likes of Total, by line, if the last row and no other has it in a column that is not read."""
    end = block[-_LAST_ROW_SIZE:].decode(errors="replace")
    filled = end.rstrip(f"\n {layout.separator}")
    last = as_csv(filled.rpartition("\n")[2], layout.separator)
    cells = next(csv.reader([last], delimiter=layout.separator, skipinitialspace=True))
    read, line = set(layout.positions.values()), next_line - end.count("\n", len(filled))
    unread = (cell.strip() for position, cell in enumerate(cells) if position not in read)
    labels = [cell for cell in unread if is_label(cell) and block.count(cell.encode()) == 1]
    return {line: labels[0]} if labels else {}


def _parse_block(
    block: str, first_line: int, layout: _Layout, plan: CsvPlan | None = None
) -> tuple[dict[str, Cells], Array, int]:
    """The block's columns, the line of each row, and how many cells its last row has."""
    block = as_csv(block, layout.separator)
    if '" ' in block and layout.separator != " ":
        block = re.sub(rf'" +(?=[\n{layout.separator}])', '"', block)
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
            f"{layout.source}, line {line}: a quote is not closed, or a cell is too long ({error}). "
            'A cell with quotes in it is written like "a ""good"" one".'
        ) from None
    by_position = list(zip(*rows, strict=False)) or [()] * layout.width
    columns = {}
    for name, position in layout.positions.items():
        strings = by_position[position]
        numbers = _plain_numbers(strings, plan.decimal) if plan and name in plan.numeric else None
        columns[name] = cells_of_strings(strings) if numbers is None else Cells(None, (), numbers)
    return columns, np.array(lines, np.int64), len(rows[-1]) if rows else layout.width


def _plain_numbers(strings: Sequence[str], decimal: str) -> Array | None:
    """The column at once, if it holds nothing but plain numbers and missing values."""
    joined = "\0" + "\0".join(strings)
    if "_" in joined or _PADDED_CELL.search(joined) or (decimal == "comma" and "." in joined):
        return None
    if decimal == "comma":
        strings = [text.replace(",", ".") for text in strings]
    with contextlib.suppress(ValueError):
        return np.array(strings, np.float64)
    with contextlib.suppress(ValueError):
        return np.array(["nan" if text.lower() in MISSING_MARKERS else text for text in strings], np.float64)
    return None


def _fit_row(row: list[str], line: int, layout: _Layout) -> bool:
    """Whether a row that is not as wide as the header is one of the table's. An empty one is padded."""
    filled = filled_width(row)
    if filled > layout.width or (filled and len(row) < layout.width):
        start = layout.separator.join(row)[:60]
        fix = (
            "A cell that holds the separator goes in quotes."
            if filled > layout.width
            else "Add its empty cells, or remove it."
        )
        raise DataError(
            f"{layout.source}, line {line}: the row has {len(row)} cells, but there are {layout.width} "
            f"columns. It starts {start!r}. {fix}"
        )
    is_row = len(row) > 1 or layout.width == 1
    row += [""] * (layout.width - len(row))
    return is_row


def _plan(sample: dict[str, Cells], layout: _Layout, width: int, decimal: str, request: Request) -> CsvPlan:
    numeric, whole, times = set(), set(), set()
    for name, cells in sample.items():
        texts = [text for text in cells.texts[:200] if text.lower() not in MISSING_MARKERS]
        # A column that the config names, and that has few values, may hold class labels to keep as written.
        is_named = not request.only_known and name in request.known
        has_classes = is_named and (len(texts) <= _FEW_LABELS or are_long_codes(texts))
        # Until a decimal mark is known, 1.234 may prove to be over a thousand.
        is_open = not decimal and any(map(THREE_DECIMALS.fullmatch, texts))
        is_open = is_open or (bool(texts) and all(map(DOTTED_MONTH.fullmatch, texts)))
        digits = (text.replace(",", ".") if decimal == "comma" else text for text in texts)
        is_text = (
            has_classes or is_open or name in request.as_text or any(map(ZERO_PADDED.fullmatch, cells.texts))
        )
        if not is_text and all(map(PLAIN.fullmatch, digits)):
            numeric.add(name)
            if all(map(str.isdigit, texts)):
                whole.add(name)
        elif not is_text and all(map(ISO_TIME.fullmatch, texts)):
            times.add(name)
    # Cells past the header's end are read too, to see that they are empty.
    spare = {f"\0{position}": position for position in range(layout.width, width)}
    return CsvPlan(layout.separator, width, layout.positions | spare, numeric, whole, times, decimal)


def _read_block(
    content: bytearray, first_line: int, line_count: int, layout: _Layout, plan: CsvPlan, is_queried: bool
) -> tuple[dict[str, Cells], Array]:
    """The block's columns and each row's line: from DuckDB, if it reads them as the csv module would."""
    found = None
    if is_queried and not _has_spaced_quotes(content, layout.separator):
        from trainer.data.readers.queries import read_csv

        found = read_csv(content, plan)
    if found:
        columns, row_count = found
        lines = np.arange(row_count) if row_count == line_count else _row_starts(content)
        spare = [columns.pop(name) for name in plan.positions if name not in layout.positions]
        # Two stray quotes would join the rows between them into one cell.
        may_join = layout.separator in UNQUOTED_SEPARATORS and row_count < line_count and b'"' in content
        if len(lines) == row_count and not may_join and all(cells.is_empty().all() for cells in spare):
            return columns, lines + first_line
    return _parse_block(content.decode(), first_line, layout, plan)[:2]


def _has_spaced_quotes(content: bytearray, separator: str) -> bool:
    return b'"' in content and f'{separator} "'.encode() in content


def _row_starts(content: bytearray) -> Array:
    """The lines on which a row starts: those that are neither blank nor inside quotes."""
    characters = np.frombuffer(content, np.uint8)
    starts = np.append(0, np.flatnonzero(characters == ord("\n"))[:-1] + 1)
    quotes_before = np.searchsorted(np.flatnonzero(characters == ord('"')), starts)
    return np.flatnonzero((quotes_before % 2 == 0) & (characters[starts] != ord("\n")))
