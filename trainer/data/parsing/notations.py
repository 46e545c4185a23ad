"""Settling from a whole training column what one cell leaves open: its unit, century, period or zone."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing import dates, zones
from trainer.data.parsing.columns import are_missing, date_from_digits, is_named_as_date, parse_column
from trainer.data.parsing.numerals import CURRENCY_SYMBOLS, PLAIN, decimal_mark, read_numbers
from trainer.data.parsing.quantities import (
    HOURS,
    MINUTES,
    TIME_UNITS,
    are_codes,
    is_usual_unit,
    read_seconds,
    split_unit,
)
from trainer.data.preprocessing import CATEGORY_ENCODINGS, CellType, Notation, TableFormat
from trainer.data.readers.cells import Cells, Table
from trainer.errors import DataError

_SAMPLE = 200
# With more different amounts than this, a column is no category, whatever else stands in it.
_MANY_AMOUNTS = 20
_MOST_PERIODS = 20_000
_PERIOD_NAMES = {
    "quarter": r"quart|qtr|trimest|^q$|^yq$",
    "week": r"week|(^|[\W_])wk",
    "month": r"month|monat|mois",
}
_MONTH_AND_DIGITS = re.compile(
    r"([a-z]{3,9})[-/.,'\u2019 ]{0,3}(\d\d)|(\d\d)[-/ ]([a-z]{3,9})|(\d\d?)[-/](\d\d)",
    re.ASCII | re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class _Role:
    """What the config says of a column. `type` is the one that it declares."""

    type: str
    is_time: bool
    is_target: bool
    date_order: str


def settle_format(
    table: Table,
    given: TableFormat,
    options: specs.TableConfig,
    types: Mapping[str, CellType],
    split: specs.SplitConfig,
    needs: Needs,
    notes: Notes,
) -> TableFormat:
    """The config's format with all that the training table settles. A resumed run keeps its notations."""
    if needs.resumed:
        notations = list(needs.resumed.table_format.notations)
    else:
        times = getattr(options, "time", None) or (split.time,)
        labels = {split.group, getattr(options, "group", None), *times[1:]}
        labels.update(name for name, kind in options.features.columns.items() if kind in CATEGORY_ENCODINGS)
        labels.update(name for name in options.target if needs.of(name).target not in ("infer", "values"))
        order = "" if options.date_order == "auto" else options.date_order
        notations = [_settle_part(table, name, notes) for name in times[1:2]]
        for name in (name for name in table.columns if name not in labels):
            role = _Role(types.get(name, ""), name in times, name in options.target, order)
            notations.append(_settle_notation(table, name, role, given, notes))
    kept = tuple(notation for notation in notations if notation != Notation(notation.column))
    with_units = (
        table.columns[each.column].texts for each in kept if each.unit and each.column in table.columns
    )
    amounts = ([split_unit(text)[0] for text in texts[:_SAMPLE]] for texts in with_units)
    decimal = table.decimal or given.decimal or decimal_mark(amounts)
    return dataclasses.replace(given, decimal=decimal, separator=table.separator, notations=kept)


def _settle_part(table: Table, name: str, notes: Notes) -> Notation:
    """For the column that follows the year in a series' `time`."""
    codes, texts = table.columns[name].as_text()
    is_named = any(re.search(pattern, name, re.IGNORECASE) for pattern in _PERIOD_NAMES.values())
    if sorted(texts) != list("1234") or np.bincount(codes).min() < 2 or is_named:
        return Notation(
            name, period="quarter" * bool(re.search(_PERIOD_NAMES["quarter"], name, re.IGNORECASE))
        )
    notes.add(f"Column '{name}' is read as quarters. If it holds months, put 'month' in its name.")
    return Notation(name, period="quarter")


def _settle_notation(
    table: Table, name: str, role: _Role, table_format: TableFormat, notes: Notes
) -> Notation:
    cells, notation = table.columns[name], Notation(name)
    sample = _present(cells.texts[:: len(cells.texts) // _SAMPLE + 1], table_format.markers(name))
    may_be_digits = not cells.are_times and (role.is_time or role.type == "date" or is_named_as_date(name))
    if all(map(PLAIN.fullmatch, sample)) and not may_be_digits:
        return notation
    if not role.type and not may_be_digits and dates.are_part_numbers(sample):
        return notation
    if role.type in ("", "date"):
        notation = _settle_dates(table, name, sample, role, table_format, notes)
    if role.type in ("", "number") and sample and notation == Notation(name):
        notation = Notation(name, _settle_unit(sample, role))
        if notation.unit in TIME_UNITS:
            notes.add(f"Column '{name}' holds times such as {sample[0]!r}, which are read as seconds.")
        elif notation.unit.strip(CURRENCY_SYMBOLS):
            notes.add(f"Column '{name}' holds amounts such as {sample[0]!r}, which are read as numbers.")
    return notation


def _present(texts: Sequence[str], markers: Sequence[str]) -> list[str]:
    return [text for text, gap in zip(texts, are_missing(texts, markers), strict=True) if not gap]


def _settle_unit(sample: Sequence[str], role: _Role) -> str:
    """The commonest unit, where the column is one of amounts. Reading it then refuses any other by name."""
    if read_numbers(sample).is_number.mean() > 0.5:
        symbols = Counter(re.findall(f"[{CURRENCY_SYMBOLS}]", "".join(sample)))
        if symbols or role.type != "number":
            return max(symbols, key=symbols.__getitem__, default="")
    # Zero needs no unit.
    texts = [text for text in sample if text != "0"]
    units = Counter(filter(None, (split_unit(text)[1] for text in texts)))
    times = sum(not np.isnan(read_seconds(text)) for text in texts)
    count = max(times, units.total())
    is_many = count > _MANY_AMOUNTS and count >= 0.9 * len(texts)
    # A target's few labels are classes.
    is_whole = count == len(texts) and len(sample) > 1 and not role.is_target
    if not role.type and (not (is_many or is_whole) or (units and are_codes(texts, units, is_many))):
        return ""
    is_one = len(units) == 1 and units.total() == count and units.keys().isdisjoint(("am", "pm"))
    if count and times == count and not is_one:
        return _time_unit(texts)
    if not units:
        return ""
    unit, commonest = units.most_common(1)[0]
    # Addresses also have numbers before a few different words.
    is_mixed = is_many and (commonest >= 0.9 * count or all(map(is_usual_unit, units)))
    return unit if is_one or role.type or is_mixed else ""


def _time_unit(texts: Sequence[str]) -> str:
    """12:30 is in hours, unless it stands among the likes of 1:02:03, as the times of a race do."""
    pairs = [int(text.partition(":")[0]) for text in texts if re.fullmatch(r"\d{1,9}:\d\d", text)]
    triples = [text for text in texts if text.count(":") == 2]
    are_short = all(re.match(r"\d:", text) for text in triples)
    return MINUTES if pairs and triples and (max(pairs) > 24 or are_short) else HOURS


def _settle_dates(
    table: Table, name: str, sample: Sequence[str], role: _Role, table_format: TableFormat, notes: Notes
) -> Notation:
    cells, notation = table.columns[name], Notation(name)
    if cells.are_times:
        return notation
    is_dotted = bool(sample) and all(map(dates.DOTTED_MONTH.fullmatch, sample))
    if all(map(PLAIN.fullmatch, sample)) and not is_dotted:
        numbers = cells.all_numbers()[:_SAMPLE]
        if any(len(text) != 6 for text in sample) or (np.abs(numbers - 200_000) > 30_000).any():
            return notation
        sample = list(map(date_from_digits, _present(cells.as_text()[1], table_format.markers(name))))
        return Notation(name, period=_settle_period(name, sample, notes))
    if len(cells.texts) <= _MOST_PERIODS:
        if all(map(dates.PERIOD_AND_YEAR.fullmatch, sample)):
            period = _settle_period(name, _present(cells.texts, table_format.markers(name)), notes)
            return Notation(name, period=period or "month" * is_dotted)
        is_short = 2 * sum(map(bool, map(_MONTH_AND_DIGITS.fullmatch, sample))) > len(sample)
        if role.type or (is_short and _are_years(cells, role)):
            in_full = [re.sub(r"^(\d\d?)\W(\d\d)$", r"\1-20\2", text) for text in sample if is_short]
            notation = Notation(name, period=_settle_period(name, in_full, notes) or "month")
    lenient = dataclasses.replace(notation, local_times=True)
    readings = dates.read_dates(sample, lenient)
    if np.isnan(readings).all(axis=1).mean() > 0.5 and not role.type:
        return Notation(name)
    if dates.zone_names(sample):
        is_local = zones.are_one_local_time(dates.zone_names(cells.texts))
        notation = dataclasses.replace(notation, local_times=is_local)
    in_another_century = dates.read_dates(sample, dataclasses.replace(lenient, first_year=1769))
    if np.array_equal(readings, in_another_century, equal_nan=True):
        return notation
    try:
        with_notation = dataclasses.replace(table_format, notations=(notation,))
        seconds = parse_column(table, name, "date", with_notation, role.date_order).values
    except DataError:
        return notation  # Refused when the column is read in earnest.
    years = dates.as_datetimes(seconds[~np.isnan(seconds)], "Y").astype(np.int64) + 1970
    return dataclasses.replace(notation, first_year=_first_year(np.unique(years % 100).tolist()))


def _first_year(years: Sequence[int]) -> int:
    """The start of the hundred years that have these sorted two-digit years together in their middle."""
    gaps = {year: (year - before - 1) % 100 for before, year in zip([years[-1], *years], years, strict=False)}
    first = max(gaps, key=lambda year: (gaps[year], -((year - dates.FIRST_YEAR) % 100)))
    last = first + 99 - gaps[first]
    # 20 to 60 are due dates, but 40 to 60 and 20 to 90 are past.
    century = 2000 if first < 35 and last < dates.FIRST_YEAR % 100 else 1900
    return century + first - gaps[first] // 2


def _settle_period(name: str, texts: Sequence[str], notes: Notes) -> str:
    """What the 3 of 3-2024 counts: what the column's name says, or quarters if years never get past 4."""
    matches = list(filter(None, map(dates.PERIOD_AND_YEAR.fullmatch, texts)))
    periods, years = {match[1] or match[4] for match in matches}, {match[2] or match[3] for match in matches}
    numbers = set(map(int, periods))
    named = [period for period, pattern in _PERIOD_NAMES.items() if re.search(pattern, name, re.IGNORECASE)]
    if "month" in named or not numbers:
        return ""
    if "week" in named:
        return "week"
    # 2024-03 is ISO 8601 for a month, and takes more to overrule.
    fewest_years = 3 if "01" in periods else 2
    if "quarter" in named and max(numbers) <= 4:
        return "quarter"
    if numbers != {1, 2, 3, 4} or len(years) < fewest_years:
        return ""
    notes.add(f"Column '{name}' is read as quarters. If it holds months, put 'month' in its name.")
    return "quarter"


def _are_years(cells: Cells, role: _Role) -> bool:
    """Whether the digits of Jan-05 are years. They may be days, in dates with no year."""
    matches = [_MONTH_AND_DIGITS.fullmatch(text) for text in cells.texts]
    fields = [
        (match[1] or match[4] or match[5], int(match[2] or match[3] or match[6])) if match else None
        for match in matches
    ]
    months, numbers = map(set, zip(*filter(None, fields), strict=True))
    if all(map(str.isdigit, months)):
        is_usual = len(months) >= 6 and all(
            re.fullmatch(r"\d\d/\d\d", match[0]) for match in matches if match
        )
        if max(numbers) <= 12 or max(map(int, months)) > 12 or not (is_usual or role.is_time):
            return False  # A day and a month, or ranges and ratios.
    if max(numbers) > 31 or 0 in numbers:
        return True
    if len(months) == 1:
        return False
    # Rows in order step through the months of a year, or through the days of a month.
    rows = [
        field
        for code in dict.fromkeys(cells.all_codes()[:1000].tolist())
        if code >= 0 and (field := fields[code])
    ]
    pairs = list(itertools.pairwise(rows))
    same_month, same_number = (sum(one[part] == other[part] for one, other in pairs) for part in (0, 1))
    if max(same_month, same_number) > 0.6 * len(pairs):
        return same_number > same_month
    return bool(max(numbers) < 28)
