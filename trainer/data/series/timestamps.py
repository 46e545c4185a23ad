"""The time of each row of a series, from one column or from several."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from trainer.data.parsing import dates, zones
from trainer.data.parsing.columns import Parsed, infer_type, parse_column, parse_required
from trainer.data.preprocessing import Array, Series, TableFormat
from trainer.data.readers.cells import Table
from trainer.data.readers.header import name_key

QUARTER_NAMES = ("quarter", "qtr")
WEEK_NAMES = ("week", "week_of_year", "weekofyear")


def read_times(table: Table, series: Series, table_format: TableFormat, as_dates: bool) -> Parsed:
    if not series.time:
        return Parsed("number", np.arange(len(table)) + 1.0)
    first, *others = series.time
    has_clock = len(others) == 1 and infer_type(table, first, table_format) == "date"
    if others and not has_clock:
        return Parsed("date", _from_parts(table, series.time, table_format))
    column = parse_column(
        table, first, "date" if as_dates else "number", table_format, series.date_order, is_required=True
    )
    parse_required(table, first, column)
    if has_clock:
        return dataclasses.replace(column, values=column.values + _read_clock(table, others[0]))
    return column


def _read_clock(table: Table, name: str) -> Array:
    codes, texts = table.columns[name].as_text()
    seconds: Array = dates.read_clocks(texts)[codes]
    if np.isnan(seconds).any():
        raise table.error(name, np.isnan(seconds), "is neither a time of day, such as 14:30, nor an hour.")
    return seconds


def _from_parts(table: Table, names: Sequence[str], table_format: TableFormat) -> Array:
    """Times from a year and its month, day, hour..., or from a year and its quarter or ISO week."""
    first, second, *others = names
    years, *rest = (
        parse_column(table, name, "number", table_format, is_required=True).values
        for name in (first, *others)
    )
    codes, texts = table.columns[second].as_text()
    period = table_format.notation(second).period
    initials = {text[:1].lower() for text in texts}
    if name_key(second) in WEEK_NAMES or initials == {"w"}:
        period = "week"
    elif name_key(second) in QUARTER_NAMES or initials == {"q"}:
        period = "quarter"
    counts = np.array([_period(text, period[:1]) for text in texts])[codes]
    if period == "week":
        seconds = np.where(not others, dates.period_starts(years, counts, period), np.nan)
    else:
        seconds = dates.compose_dates([years, 3 * counts - 2 if period else counts, *rest])
    if np.isnan(seconds).any():
        problem = (
            f"makes no date with {', '.join(names[1:])}. `time` lists the year, month, day, hour... in order."
        )
        raise table.error(first, np.isnan(seconds), problem)
    return seconds


def _period(text: str, letter: str) -> float:
    """The number of a month, quarter or week, from 3, March, Q3 or W3. NaN for any other text."""
    digits = text.lower().removeprefix(letter).removesuffix(".0")
    return float(digits) if digits.isdecimal() else dates.MONTHS.get(text.lower(), np.nan)


def with_zones(
    table: Table, series: Series, table_format: TableFormat, moments: Parsed
) -> tuple[Parsed, Array]:
    """Each time and its zone's offset. Rows at one local time of day go by their own calendar, not UTC's."""
    offsets = np.zeros(len(table), np.int32)
    if moments.type == "date" and len(series.time) == 1:
        cells = table.columns[series.time[0]]
        of_texts = dates.zone_offsets(cells.texts, table_format.notation(series.time[0]))
        offsets = np.append(of_texts, 0).astype(np.int32)[cells.all_codes()]
    if offsets.any() and not np.ptp((moments.values + offsets) % dates.DAY):
        return dataclasses.replace(moments, values=moments.values + offsets), np.zeros_like(offsets)
    return moments, offsets


def order_repeated_hours(moments: Parsed, groups: Array, order: Array, repeats: Array) -> Array | None:
    """The rows in order, if times repeat only where summer time ends and the clocks go back. Otherwise None.

    `order` sorts the rows by group and time, and each of `repeats` in it has the time of the next.
    """
    times = moments.values
    if moments.type != "date" or (np.diff(repeats) == 1).any():
        return None
    distances = np.diff(np.unique(times))
    if not len(distances) or np.median(distances) > zones.HOUR:
        return None
    if not zones.are_repeated_by_clocks(times[order[repeats]]):
        return None
    is_newest_first = np.median(np.sign(np.diff(times[groups == groups[0]]))) < 0
    is_second = np.zeros(len(times), bool)
    is_second[order[repeats if is_newest_first else repeats + 1]] = True
    return np.lexsort((times, is_second, times // zones.HOUR, groups))
