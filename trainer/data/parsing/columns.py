"""Giving a column its type, and reading its cells as that type."""

import dataclasses
import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainer.data.notes import Notes
from trainer.data.parsing import dates
from trainer.data.parsing.numerals import (
    BOOLEANS,
    CURRENCY_SYMBOLS,
    MISSING_MARKERS,
    PLAIN,
    ZERO_PADDED,
    are_booleans,
    read_numbers,
)
from trainer.data.parsing.quantities import MAGNITUDES, TIME_UNITS, read_seconds, split_unit
from trainer.data.preprocessing import LARGEST, Array, CellType, Notation, TableFormat
from trainer.data.readers.cells import Cells, Table, number_text, recode

# How many of a column's distinct texts decide its type.
_TYPE_SAMPLE = 2000
_MOST_MARKERS, _MANY_NUMBERS = 3, 20
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date")
# Spreadsheets count days, and reach 1970 at this count.
_SERIAL_DATE, _SERIAL_EPOCH = re.compile(r"\d{5}(\.\d+)?", re.ASCII), 25569


@dataclass(frozen=True)
class Parsed:
    """A column's values: float64 with NaN for missing, or for a category, indexes into `texts`."""

    type: CellType
    values: Array
    texts: Sequence[str] = ()
    date_order: str = ""

    def is_missing(self) -> Array:
        missing: Array
        if self.type == "category":
            missing = self.values == (self.texts.index("") if "" in self.texts else -1)
        else:
            missing = np.isnan(self.values)
        return missing

    def select(self, rows: Array) -> "Parsed":
        return dataclasses.replace(self, values=self.values[rows])

    def distinct(self) -> Array:
        """The values that occur, in order, without the missing one."""
        if self.type == "category":
            return np.flatnonzero(
                np.bincount(self.values, minlength=len(self.texts)) * np.fromiter(map(bool, self.texts), bool)
            )
        ordered = np.sort(self.values)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        distinct: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]
        return distinct


def infer_type(table: Table, name: str, table_format: TableFormat) -> CellType:
    """The type that at least half of the cells have. Reading them then refuses the rest by name."""
    cells = table.columns[name]
    notation = table_format.notation(name)
    if cells.are_times or notation.period:
        return "date"
    if notation.unit.strip(CURRENCY_SYMBOLS):
        return "number"
    counts = cells.text_counts() * ~are_missing(cells.texts, table_format.markers(name))
    present = np.flatnonzero(counts)
    numeric_cells = 0 if cells.numbers is None else np.count_nonzero(~np.isnan(cells.numbers))
    if not len(present):
        return "number"
    if _holds_codes(cells, counts):
        return "category"
    sample = present[:: len(present) // _TYPE_SAMPLE + 1]
    texts = [cells.texts[index] for index in sample.tolist()]
    weights = counts[sample] * (counts.sum() / counts[sample].sum())
    half = (numeric_cells + counts.sum()) / 2
    if not numeric_cells and are_booleans(texts):
        return "boolean"
    is_number = read_numbers([split_unit(text)[0] for text in texts] if notation.unit else texts).is_number
    if numeric_cells + weights[is_number].sum() >= half or _are_markers(cells, is_number):
        return "number"
    if dates.are_part_numbers(texts):
        return "category"
    # A zone that is not known makes a faulty date, and no category.
    readings = dates.read_dates(texts, dataclasses.replace(notation, local_times=True))
    if weights[~np.isnan(readings).all(axis=1)].sum() >= half:
        return "date"
    return "category"


def _are_markers(cells: Cells, is_number: Array) -> bool:
    """Whether a few words, however often they occur, stand among many different numbers."""
    if np.count_nonzero(~is_number) > _MOST_MARKERS:
        return False
    numbers = () if cells.numbers is None else np.unique(cells.numbers[~np.isnan(cells.numbers)])
    return bool(len(numbers) + np.count_nonzero(is_number) >= _MANY_NUMBERS)


def _holds_codes(cells: Cells, counts: Array) -> bool:
    """007 is a code, unless it is a stray among fractions. `counts` has the number of cells of each text."""
    padded = counts[np.fromiter(map(bool, map(ZERO_PADDED.fullmatch, cells.texts)), bool)].sum()
    if not padded:
        return False
    fractions = cells.with_values(read_numbers(cells.texts).values("")) % 1 > 0
    return bool(np.count_nonzero(fractions) < 10 * padded)


def parse_column(
    table: Table,
    name: str,
    kind: CellType,
    table_format: TableFormat,
    date_order: str = "",
    is_required: bool = False,
) -> Parsed:
    """Read a column as `kind`. An empty `date_order` must be settled by the column itself.

    Every row needs its value of a column that `is_required`, such as a time, so no error advises otherwise.
    """
    cells, markers = table.columns[name], table_format.markers(name)
    if kind == "category":
        codes, texts = cells.as_text()
        missing = are_missing(texts, markers, standard=False)
        composed = (unicodedata.normalize("NFC", text) for text in texts)
        return Parsed(
            kind, *recode(codes, ("" if gap else text for text, gap in zip(composed, missing, strict=True)))
        )
    if cells.are_times:
        if kind != "date":
            raise table.error(name, ~cells.is_empty(), f"is a date, and no {kind}.")
        return Parsed(kind, cells.all_numbers(), date_order=date_order)
    if kind == "date":
        return _parse_dates(table, name, table_format, date_order, is_required)
    missing = are_missing(cells.texts, markers)
    unit = table_format.notation(name).unit
    if kind == "number" and unit in TIME_UNITS:
        return _parse_seconds(table, name, unit, missing, markers)
    if kind == "boolean":
        of_texts = np.array([BOOLEANS.get(text.lower(), np.nan) for text in cells.texts], np.float64)
        of_texts = np.where(np.isnan(of_texts), read_numbers(cells.texts).point, of_texts)
    else:
        of_texts = _number_values(table, name, table_format) if cells.texts else np.zeros(0)
    if cells.numbers is not None and (words := {"inf", "-inf"}.intersection(map(str.lower, markers))):
        is_marker = np.isin(cells.numbers, list(map(float, words)))
        cells = dataclasses.replace(cells, numbers=np.where(is_marker, np.nan, cells.numbers))
    # Infinity marks the texts that cannot be read.
    values = cells.with_values(np.where(missing, np.nan, np.where(np.isnan(of_texts), np.inf, of_texts)))
    if numbers := missing_numbers(markers):
        values = np.where(np.isin(values, numbers), np.nan, values)
    faulty = np.isinf(values) if kind == "number" else (values != 0) & (values != 1) & ~np.isnan(values)
    if faulty.any():
        raise table.error(
            name, faulty, _not_a("finite number" if kind == "number" else "yes or no", name, is_required)
        )
    return Parsed(kind, values)


def _not_a(what: str, name: str, is_required: bool = False) -> str:
    if is_required:
        return f"is not a {what}. Correct it, or remove its row."
    return (
        f"is not a {what}. Correct it, or train with it listed under `missing`, or with {type_option(name)}."
    )


def type_option(name: str, kind: CellType = "category") -> str:
    """The option that gives a column a type, as YAML that holds for any name."""
    key = name if re.fullmatch(r"\w([\w ./-]*\w)?", name) else json.dumps(name, ensure_ascii=False)
    return f"`types: {{{key}: {kind}}}`"


def missing_numbers(markers: Sequence[str]) -> list[float]:
    """With what float32 makes of each that it prints alike: in such an array, -999.9 is -999.900024."""
    numbers = [float(marker) for marker in markers if PLAIN.fullmatch(marker)]
    rounded = {number: np.float32(number) for number in numbers if abs(number) < LARGEST}
    twins = [float(twin) for number, twin in rounded.items() if float(twin) != number == float(str(twin))]
    return numbers + twins


def are_missing(texts: Sequence[str], markers: Sequence[str], standard: bool = True) -> Array:
    words = MISSING_MARKERS if standard else frozenset([""])
    if markers:
        words = words.union(marker.strip().lower() for marker in markers)
    missing = np.fromiter(map(words.__contains__, map(str.lower, texts)), bool, len(texts))
    if not standard and (numbers := missing_numbers(markers)):
        missing |= np.isin(read_numbers(texts).point, numbers)
    return missing


def _number_values(table: Table, name: str, table_format: TableFormat) -> Array:
    """The value of each text. 1,234 goes by its column, else its table, else the config or the model."""
    cells = table.columns[name]
    unit = table_format.notation(name).unit
    readings = read_numbers(_without_unit(table, name, unit) if unit else cells.texts)
    marks = readings.marks
    mark = marks.pop() if len(marks) == 1 else table.decimal or table_format.decimal
    if not mark:
        # Read with a comma, 1,234 is the smaller number and 1.234 the larger. Only the first is in doubt.
        doubtful = cells.with_values(np.abs(readings.comma) < np.abs(readings.point)) == 1
        if cells.codes is not None and (doubtful := doubtful & (cells.codes >= 0)).any():
            problem = (
                "may have a decimal comma or a thousands comma. Write it with no comma, or train with "
                "`decimal` set to comma or point."
            )
            raise table.error(name, doubtful, problem)
    return readings.values(mark)


def _without_unit(table: Table, name: str, unit: str) -> list[str]:
    """Each text's number. One with no unit is taken to be in the column's."""
    cells = table.columns[name]
    if not set("".join(cells.texts)) - set(f"0123456789.,+-() {unit}") and unit in CURRENCY_SYMBOLS:
        return list(cells.texts)
    pairs = [split_unit(text) for text in cells.texts]
    # An accountant's ($12) is no quantity, but has a currency.
    units = [found or "".join(set(number).intersection(CURRENCY_SYMBOLS)) for number, found in pairs]
    faulty = np.array([found not in ("", unit) for found in units], bool)
    if unit.rpartition(" ")[2] in MAGNITUDES and unit in units:
        faulty |= np.abs(read_numbers(cells.texts).values("")) > 0
    if faulty.any():
        problem = f"is not in the column's unit, {unit!r}. Convert it, or train with {type_option(name)}."
        raise table.error(name, np.append(faulty, False)[cells.all_codes()], problem)
    return [number for number, _ in pairs]


def _parse_seconds(table: Table, name: str, unit: str, missing: Array, markers: Sequence[str]) -> Parsed:
    cells = table.columns[name]
    seconds = cells.with_values(np.array([read_seconds(text, unit) for text in cells.texts], np.float64))
    # A bare number could be in any unit.
    numbers = cells.with_values(read_numbers(cells.texts).point)
    is_marker = np.isin(numbers, missing_numbers(markers))
    is_unread = np.isnan(seconds) & np.append(~missing, False)[cells.all_codes()]
    if (faulty := (is_unread | (np.abs(numbers) > 0)) & ~is_marker).any():
        raise table.error(name, faulty, _not_a("time such as 14:30 or 2h 5m", name))
    return Parsed("number", np.where(is_marker, np.nan, seconds))


def _parse_dates(table: Table, name: str, table_format: TableFormat, order: str, is_required: bool) -> Parsed:
    codes, texts = table.columns[name].as_text()
    present = ~are_missing(texts, table_format.markers(name))
    readings = np.full((len(texts), len(dates.ORDERS)), np.nan)
    written = [text if ":" in text else date_from_digits(text) for text in itertools.compress(texts, present)]
    readings[present] = dates.read_dates(written, table_format.notation(name))
    unreadable = np.isnan(readings) & present[:, None]
    if (faulty := unreadable.all(axis=1)[codes]).any():
        raise table.error(name, faulty, _date_fault(texts[codes[faulty.argmax()]], name, is_required))
    if (readings[present] == readings[present][:, :1]).all():
        return Parsed("date", readings[codes, 0], date_order=order)

    chosen = dates.ORDERS.index(order) if order else int(unreadable.sum(axis=0).argmin())
    if unreadable[:, chosen].any():
        problem = (
            f"is not written {dates.ORDERS[chosen].replace('_', ' ')}, as this column's dates are. "
            "Write it as 2024-12-31."
        )
        raise table.error(name, unreadable[codes, chosen], problem)
    rivals = [] if order else np.flatnonzero(~unreadable.any(axis=0)).tolist()
    doubtful = present & (readings[:, rivals] != readings[:, [chosen]]).any(axis=1)
    if doubtful.any():
        choices = " or ".join(dates.ORDERS[index] for index in rivals)
        problem = f"can be read in two ways. Set `date_order` to {choices}, or write dates as 2024-12-31."
        raise table.error(name, doubtful[codes], problem)
    return Parsed("date", readings[codes, chosen], date_order=dates.ORDERS[chosen])


def _date_fault(text: str, name: str, is_required: bool) -> str:
    def is_date(notation: Notation) -> bool:
        return not np.isnan(dates.read_dates([text], notation)).all()

    if is_date(Notation(local_times=True)):
        return "has a zone whose offset is not certain. Write the offset in its place, such as +05:30."
    if is_date(Notation(period="month")) and not PLAIN.fullmatch(text):
        return (
            "may be a day with no year, or a month and its year. Write the year in full or, if it is the "
            f"latter, train with {type_option(name, 'date')}."
        )
    return _not_a("date such as 2024-12-31", name, is_required)


def is_named_as_date(name: str) -> bool:
    return _DATE_NAME.search(name) is not None


def are_dates_in_digits(name: str, numbers: Array, is_time: bool = False) -> bool:
    """Whether a number column's name or role says dates, and all its values are 20241231, 202412 or 45657."""
    is_named = is_named_as_date(name)
    if not (is_named or is_time) or not len(known := numbers[~np.isnan(numbers)]):
        return False
    if is_named and known.min() >= _SERIAL_EPOCH and known.max() < 55_000:
        return True
    digits = known * 100 + 1 if known.max() < 1e6 else known
    if digits.min() < 1700_00_00 or digits.max() > 2200_00_00:
        return False
    return not np.isnan(dates.compose_dates([digits // 10_000, digits // 100 % 100, digits % 100])).any()


def date_from_digits(text: str) -> str:
    """ISO 8601 for 20241231, 2024 or a spreadsheet's 45657, in a column that is known to hold dates."""
    if _SERIAL_DATE.fullmatch(text):
        seconds = round((float(text) - _SERIAL_EPOCH) * dates.DAY)
        return str(np.datetime64(seconds, "s"))
    if not text.isdigit() or len(text) not in (4, 6, 8):
        return text
    return "-".join(filter(None, (text[:4], text[4:6] or "01", text[6:])))


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def merge_spellings(name: str, column: Parsed, notes: Notes) -> Parsed:
    """Categories that differ only in letter case or spaces, each under its commonest spelling.

    One or two letters are a code, such as Co or CO, and keep their case.
    """
    keys = [_fold(text) if len(text) > 2 else text for text in column.texts]
    if len(set(keys)) == len(keys):
        return column
    commonest: dict[str, str] = {}
    counts = np.bincount(column.values, minlength=len(keys)).tolist()
    for _, text, key in sorted(zip((-count for count in counts), column.texts, keys, strict=True)):
        if commonest.setdefault(key, text) != text:
            example = f"{text!r} is read as {commonest[key]!r}"
    notes.add(f"In column '{name}', {example}, and so on. {type_option(name)} keeps them apart.")
    return Parsed("category", *recode(column.values, (commonest[key] for key in keys)))


def label_key(label: str) -> str:
    """What is left of a label when its letter case and the spelling of a number or boolean do not count."""
    label = _fold(label)
    if label in MISSING_MARKERS:
        return ""
    if label in ("yes", "no"):
        return "true" if label == "yes" else "false"
    if ZERO_PADDED.fullmatch(label) or len(label) > 15:
        return label
    number = label.replace(",", ".")
    return number_text(float(number)) if PLAIN.fullmatch(number) else label


def match_labels(texts: Sequence[str], known: Sequence[str]) -> Array:
    """The index in `known` of each text, or -1. A text with no exact match takes the only one like it."""
    exact = _exact_indexes(tuple(known))
    indexes = [exact.get(text, -1) for text in texts]
    if known and -1 in indexes:
        alike = _loose_indexes(tuple(known))
        indexes = [
            alike.get(label_key(text), -1) if index < 0 else index
            for text, index in zip(texts, indexes, strict=True)
        ]
    return np.array(indexes, np.int32)


# Cached, or every block of a stream would pay for all of a model's categories.
@functools.lru_cache(maxsize=64)
def _exact_indexes(known: tuple[str, ...]) -> dict[str, int]:
    return {label: index for index, label in enumerate(known)}


@functools.lru_cache(maxsize=64)
def _loose_indexes(known: tuple[str, ...]) -> dict[str, int]:
    """The index of each label by its key, for the keys that only one has."""
    return {key: indexes[0] for key, indexes in _indexes_by_key(known).items() if len(indexes) == 1}


@functools.lru_cache(maxsize=256)
def labels_alike(known: tuple[str, ...]) -> dict[str, list[str]]:
    """The labels that share a key, such as 7 and 007, by that key."""
    shared = ((key, indexes) for key, indexes in _indexes_by_key(known).items() if key and len(indexes) > 1)
    return {key: [known[index] for index in indexes] for key, indexes in shared}


def _indexes_by_key(known: Sequence[str]) -> dict[str, list[int]]:
    alike: dict[str, list[int]] = {}
    for index, label in enumerate(known):
        key = label_key(label)
        # Spreadsheets and data frames turn 007 into 7.
        for spelling in {key, key.lstrip("0") if ZERO_PADDED.fullmatch(key) else key}:
            alike.setdefault(spelling, []).append(index)
    return alike


def parse_required(table: Table, name: str, column: Parsed) -> Parsed:
    if (missing := column.is_missing()).any():
        raise table.error(
            name, missing, "leaves the row without its time or group. Fill it in, or remove its row."
        )
    return column
