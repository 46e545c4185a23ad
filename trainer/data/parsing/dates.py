"""Dates as people write them, and their calendar features. A date is held as seconds since 1970."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.data.parsing import zones
from trainer.data.preprocessing import Array, Notation

DAY = 86400.0
ORDERS = ("day_first", "month_first", "year_first")

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, 4, 9)
}
# POSIX reads a two-digit year as one of the hundred from this.
FIRST_YEAR = 1969
# These patterns match a text in lower case, with a zero for each digit.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_FIELD = r"(0{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_GAP = r"(?:[-/.,' ]{1,3}|(?<=[a-z])(?=0)|(?<=0)(?=[a-z]))"
_ZONE = (
    # An offset, perhaps with its zone's name after it, or the name alone.
    r" ?(?:(?:utc|gmt)? ?(?P<sign>[+-])(?P<zone_hours>00|(?<=[ct][+-])0):?(?P<zone_minutes>00)?"
    r"(?: ?[(\[]?[a-z][a-z_/ ]*[)\]]?)?"
    rf"|\(?(?P<zone>{'|'.join(zones.OFFSETS)}|[a-z]{{1,4}}t|[a-z]+/[a-z_/]+)\)?)?"
)
_TIME = (
    r"(?P<hour>00?)(?::(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?)?|(?= ?[ap]\.?m))"
    rf" ?(?:(?P<half>[ap])\.?m\.?)?{_ZONE}"
)
_DATE = re.compile(
    rf"{_WEEKDAY}{_FIELD}{_GAP}{_FIELD}(?:{_GAP}{_FIELD})?(?:(?:t|,? +(?:at )?|(?<=/0000):){_TIME})?",
    re.ASCII,
)
# ISO 8601's basic format, 20240325T143000, and the likes of 2024-03-25_14-30-00 from file names.
_BASIC = re.compile(
    r"(0000)-?(00)-?(00)(?:[t_ ]|(?=0000))(?P<hour>00)"
    rf"(?:(?P<gap>[-:]?)(?P<minute>00)(?:(?P=gap)(?P<second>00)(?:[.,](?P<fraction>0{{1,9}}))?)?)?(?P<half>){_ZONE}",
    re.ASCII,
)
# As Unix's date command and Java write it: Mon Mar 25 14:30:00 CET 2024.
_YEAR_LAST = re.compile(rf"{_WEEKDAY}([a-z]{{3}}) +(00?) {_TIME} (?P<year>0000)", re.ASCII)
_YEAR_AND_PERIOD = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>0000)[-/ ]?(?P<letter>[qwmh])(?:eek ?)?(?P<count>00?)(?:(?<=w00)-?(?P<weekday>0))?",
        r"(?P<letter>w)(?:eek ?)?(?P<count>00?)[-/, ]{1,2}(?P<year>0000)",
        r"(?P<letter>q)(?P<count>0)[-/,' ]{0,2}(?P<year>0000|(?<!0)00)",
        r"(?P<count>0)(?P<letter>q)[-' ]?(?P<year>0000|00)",
    )
]
_PLAIN_MARKS = str.maketrans("\u202f\u00a0\u2019", "  '")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?Z?)?", re.ASCII)
# 03.2024 would pass for a number.
DOTTED_MONTH = re.compile(r"(0?[1-9]|1[0-2])\.(1[89]|20)\d\d", re.ASCII)
PERIOD_AND_YEAR = re.compile(r"(\d\d?)[-/. ](\d{4})|(\d{4})[-/ ](\d\d?)", re.ASCII)
# From the years of the Persian calendar to those of the Thai one. 9999 stands for an open end.
_RECORDED_YEARS, _OPEN_END = range(1300, 2600), 9999
_DIGITS_TO_ZEROS = str.maketrans("123456789", "0" * 9)
_NO_NOTATION = Notation()
PERIODS = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}
# The ranges of year, month, day, hour, minute and second.
_LOWEST, _HIGHEST = np.array([[1, 1, 1, 0, 0, 0], [9999, 12, 31, 24, 59, 60]])[..., None]


def read_dates(texts: Sequence[str], notation: Notation = _NO_NOTATION) -> Array:
    """Each text's time under each of ORDERS, NaN where it has none. Times with a zone become UTC."""
    readings = np.full((len(texts), len(ORDERS)), np.nan)
    for indexes, fields in _by_pattern(texts):
        read = _read_period if fields.match.re in _YEAR_AND_PERIOD else _read_date
        readings[indexes] = read(fields, notation)
    return readings


def are_part_numbers(texts: Sequence[str]) -> bool:
    """Whether texts in the form of 2024-3 are the likes of 1001-3, with many years that nobody records."""
    matches = [match for match in map(PERIOD_AND_YEAR.fullmatch, texts) if match]
    years = {int(match[2] or match[3]) for match in matches} - {_OPEN_END}
    return 2 * len(matches) > len(texts) and 5 * len(years.difference(_RECORDED_YEARS)) > len(years)


@dataclass(frozen=True)
class _Fields:
    """Texts that differ only in their digits share a pattern, and are read together."""

    match: re.Match[str]
    digits: Array

    def __getitem__(self, group: int | str) -> Array:
        """The number that a group of the pattern holds in each text: 0 if it is absent."""
        start, stop = self.match.span(group)
        if self.match[group] and self.match[group].isalpha():
            return np.full(len(self.digits), MONTHS.get(self.match[group], np.nan))
        number: Array = self.digits[:, start:stop] @ 10.0 ** np.arange(stop - start)[::-1]
        return number

    def years(self, group: int | str, notation: Notation) -> Array:
        first = notation.first_year or FIRST_YEAR
        return (self[group] - first) % 100 + first if self.match[group] == "00" else self[group]

    def zone_offsets(self, notation: Notation) -> Array | float:
        """NaN for a name that is not known."""
        groups = self.match.groupdict()
        if groups.get("sign"):
            seconds: Array = self["zone_hours"] * 3600 + self["zone_minutes"] * 60
            return -seconds if groups["sign"] == "-" else seconds
        return (
            zones.OFFSETS.get(groups["zone"], np.nan)
            if groups.get("zone") and not notation.local_times
            else 0
        )


def _by_pattern(texts: Sequence[str]) -> Iterator[tuple[list[int], _Fields]]:
    by_pattern = defaultdict(list)
    for index, text in enumerate(texts):
        by_pattern[text.translate(_DIGITS_TO_ZEROS)].append(index)
    for written, indexes in by_pattern.items():
        pattern = written.translate(_PLAIN_MARKS).lower()
        matches = (form.fullmatch(pattern) for form in (*_YEAR_AND_PERIOD, _DATE, _YEAR_LAST, _BASIC))
        if "0" in pattern and (match := next(filter(None, matches), None)):
            joined = "".join([texts[index] for index in indexes]).encode("ascii", "replace")
            yield (
                indexes,
                _Fields(match, np.frombuffer(joined, np.uint8).reshape(len(indexes), -1) - ord("0")),
            )


def read_clocks(texts: Sequence[str]) -> Array:
    """Seconds since midnight for texts such as 14:30, 14.30.00 or 14, and NaN for others."""
    with_colons = (text.replace(".", ":") if text.count(".") == 2 else text for text in texts)
    return read_dates([f"1970-01-01 {text}{':00' * text.isdigit()}" for text in with_colons])[:, 0]


def zone_offsets(texts: Sequence[str], notation: Notation) -> Array:
    """How many seconds the zone of each time is ahead of UTC: 0 if it names none."""
    offsets = np.zeros(len(texts))
    for indexes, fields in _by_pattern(texts):
        offsets[indexes] = fields.zone_offsets(notation)
    return offsets


def zone_names(texts: Sequence[str]) -> set[str]:
    """The zones, in lower case, that these times give by name and with no offset."""
    return {name for _, fields in _by_pattern(texts) if (name := fields.match.groupdict().get("zone"))}


def _read_period(fields: _Fields, notation: Notation) -> Array:
    period = {"h": "half", "q": "quarter", "m": "month", "w": "week"}[fields.match["letter"]]
    starts = period_starts(fields.years("year", notation), fields["count"], period)
    if fields.match.groupdict().get("weekday"):
        days = fields["weekday"]
        starts += np.where((days >= 1) & (days <= 7), days - 1, np.nan) * DAY
    return starts[:, None]


def period_starts(years: Array, counts: Array, period: str) -> Array:
    """The start of each year's half, quarter, month or ISO week; NaN where it has no such."""
    if period != "week":
        return compose_dates([years, {"half": 6, "quarter": 3, "month": 1}[period] * (counts - 1) + 1])
    # The first week is the one with 4 January, and 1970 began on a Thursday.
    days = compose_dates([years]) // DAY + 3
    mondays = days - (days + 3) % 7 + 7 * (counts - 1)
    return np.where((counts >= 0) & (counts <= 53), mondays * DAY, np.nan)


def _read_date(fields: _Fields, notation: Notation) -> Array:
    match = fields.match
    hours = fields["hour"] % 12 + 12 * (match["half"] == "p") if match["half"] else fields["hour"]
    clock = [hours, fields["minute"], fields["second"]]
    extra = fields["fraction"] / 10.0 ** len(match["fraction"] or "") - fields.zone_offsets(notation)
    orders = _year_month_day(match, notation)
    times = dict.fromkeys(orders, np.full(len(extra), np.nan))
    for year, month, day in filter(None, list(times)):
        if match[year] not in ("00", "0000") or (day and match[day].isalpha()):
            continue
        years = fields.years(year, notation)
        if not day and notation.period in ("quarter", "week") and match[month].isdigit():
            times[year, month, day] = period_starts(years, fields[month], notation.period)
        else:
            days = fields[day] if day else np.ones(len(extra))
            times[year, month, day] = compose_dates([years, fields[month], days, *clock]) + extra
    return np.stack([times[order] for order in orders], axis=1)


def _year_month_day(match: re.Match[str], notation: Notation) -> list[tuple[int, ...]]:
    """Which groups are the year, month and day (0 for none) under each of ORDERS."""
    if match.re is _YEAR_LAST:
        return [(_YEAR_LAST.groupindex["year"], 1, 2)] * len(ORDERS)
    first, second, third = match.group(1, 2, 3)
    if third is None:
        has_year = "0000" in (first, second) or (notation.period and not match["hour"])
        year_leads = first == "0000" or (second.isalpha() and not first.isalpha())
        return [((1, 2, 0) if year_leads else (2, 1, 0)) if has_year else ()] * len(ORDERS)
    if first == "0000":
        return [(1, 2, 3)] * len(ORDERS)
    if first.isalpha() or second.isalpha():
        return [(3, 1, 2) if first.isalpha() else (3, 2, 1)] * len(ORDERS)
    # Only with dashes is a two-digit year written first.
    may_lead = match.string[match.end(1)] == "-" and len(third) <= 2
    return [(3, 2, 1), (3, 1, 2), (1, 2, 3) if may_lead else ()]


def compose_dates(parts: Sequence[Array]) -> Array:
    """Times from year, month, day, hour, minute and second, or the first few; NaN where they make none."""
    fields = np.repeat(_LOWEST.astype(np.float64), len(parts[0]), axis=1)
    fields[: len(parts)] = parts
    valid = ((fields >= _LOWEST) & (fields <= _HIGHEST) & (fields == np.floor(fields))).all(axis=0)
    year, month, day, hour, minute, second = np.where(valid, fields, 1).astype(np.int64)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid &= days.astype("datetime64[M]") == months
    return np.where(valid, days.astype(np.int64) * DAY + hour * 3600 + minute * 60 + second, np.nan)


def as_datetimes(seconds: Array, unit: str = "us") -> Array:
    return np.round(seconds * 1e6).astype(np.int64).astype("datetime64[us]").astype(f"datetime64[{unit}]")


def date_texts(seconds: Array) -> Array:
    """ISO 8601 texts, as short as the times allow."""
    unit = "D" if not (seconds % DAY).any() else "s" if not (seconds % 1).any() else "us"
    return as_datetimes(seconds, unit).astype(str).astype(object)


def calendar_parts(seconds: Array, trend: bool) -> list[str]:
    """The calendar features that these times can teach. A cycle that they barely cover is left out."""
    known = seconds[~np.isnan(seconds)]
    span = float(np.ptp(known)) if len(known) else 0.0
    cycles = [cycle for cycle, period in PERIODS.items() if span >= 0.8 * period]
    if "day" in cycles and np.ptp(known % DAY) == 0:
        cycles.remove("day")
    parts = ["days"] if trend else []
    parts += [f"{cycle}_{wave}" for cycle in cycles for wave in ("sin", "cos")]
    return [*parts, "weekend"] if "week" in cycles else parts


def calendar_feature(seconds: Array, part: str) -> Array:
    feature: Array
    if part == "days":
        feature = seconds / DAY
    elif part == "weekend":
        # 1970 began on a Thursday.
        feature = np.where(np.isnan(seconds), np.nan, (seconds // DAY + 3) % 7 >= 5)
    else:
        cycle, wave = part.split("_")
        angle = seconds % PERIODS[cycle] * (2 * np.pi / PERIODS[cycle])
        # Rounded, or the sine of a constant half turn would be noise that scaling then magnifies.
        feature = np.round(np.sin(angle) if wave == "sin" else np.cos(angle), 9)
    return feature
