"""Dates as people write them, and their calendar features. A date is held as seconds since 1970."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trainer.data.preprocessing import Array

DAY = 86400.0
ORDERS = ("day_first", "month_first", "year_first")

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, 4, 9)
}
# These patterns match a text in lower case, with a zero for each digit.
_FIELD = r"(0{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    rf"{_FIELD}[-/., ]{{1,3}}{_FIELD}(?:[-/., ]{{1,3}}{_FIELD})?"
    r"(?:(?:t|,? +)(?P<hour>00?):(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hours>00):?(?P<zone_minutes>00)?)?)?",
    re.ASCII,
)
_ZONE = re.compile(r":\d\d[^+-]*([+-])(\d\d):?(\d\d)?$", re.ASCII)
_QUARTER = re.compile(r"(0000)[- ]?q(0)")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?Z?)?", re.ASCII)
_DIGITS_TO_ZEROS = str.maketrans("123456789", "0" * 9)
PERIODS = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}
# The ranges of year, month, day, hour, minute and second.
_LOWEST, _HIGHEST = np.array([[1, 1, 1, 0, 0, 0], [9999, 12, 31, 24, 59, 60]])[..., None]


def read_dates(texts: Sequence[str]) -> Array:
    """Each text's time under each of ORDERS, NaN where it has none. Times with a zone become UTC.

    Texts that differ only in their digits share a pattern, and are read together.
    """
    by_pattern = defaultdict(list)
    for index, text in enumerate(texts):
        by_pattern[text.translate(_DIGITS_TO_ZEROS)].append(index)
    readings = np.full((len(texts), len(ORDERS)), np.nan)
    for written, indexes in by_pattern.items():
        pattern = written.replace("\u202f", " ").replace("\u00a0", " ").lower()
        if match := _QUARTER.fullmatch(pattern) or _DATE.fullmatch(pattern):
            joined = "".join([texts[index] for index in indexes]).encode("ascii", "replace")
            digits = np.frombuffer(joined, np.uint8).reshape(len(indexes), -1) - ord("0")
            readings[indexes] = _read_pattern(match, digits)
    return readings


def read_clocks(texts: Sequence[str]) -> Array:
    """Seconds since midnight for texts such as 14:30, 14.30.00 or 14, and NaN for others."""
    with_colons = (text.replace(".", ":") if text.count(".") == 2 else text for text in texts)
    return read_dates([f"1970-01-01 {text}{':00' * text.isdigit()}" for text in with_colons])[:, 0]


def zone_offsets(texts: Sequence[str]) -> Array:
    """How many seconds the zone of each time is ahead of UTC: 0 if it names none."""
    zones = (_ZONE.search(text) for text in texts)
    return np.array(
        [int(zone[1] + "1") * (int(zone[2]) * 3600 + int(zone[3] or 0) * 60) if zone else 0 for zone in zones]
    )


def _read_pattern(match: re.Match[str], digits: Array) -> Array:
    def field(group: int | str) -> Array:
        """The number that a group of the pattern holds in each text: 0 if it is absent."""
        start, stop = match.span(group)
        if match[group] and match[group].isalpha():
            return np.full(len(digits), MONTHS.get(match[group], np.nan))
        number: Array = digits[:, start:stop] @ 10.0 ** np.arange(stop - start)[::-1]
        return number

    if match.re is _QUARTER:
        return compose_dates([field(1), field(2) * 3 - 2])[:, None]
    hours = field("hour") % 12 + 12 * (match["half"] == "pm") if match["half"] else field("hour")
    clock = [hours, field("minute"), field("second")]
    extra = field("fraction") / 10.0 ** len(match["fraction"] or "")
    if match["sign"]:
        extra -= int(match["sign"] + "1") * (field("zone_hours") * 3600 + field("zone_minutes") * 60)
    orders = _year_month_day(match)
    times = dict.fromkeys(orders, np.full(len(digits), np.nan))
    for year, month, day in filter(None, list(times)):
        if match[year] in ("00", "0000") and not (day and match[day].isalpha()):
            years = field(year)
            if match[year] == "00":
                years += np.where(years >= 69, 1900, 2000)
            days = field(day) if day else np.ones(len(digits))
            times[year, month, day] = compose_dates([years, field(month), days, *clock]) + extra
    return np.stack([times[order] for order in orders], axis=1)


def _year_month_day(match: re.Match[str]) -> list[tuple[int, ...]]:
    """Which of the first three groups are the year, month and day (0 for none) under each of ORDERS."""
    first, second, third = match.group(1, 2, 3)
    if third is None:
        return [(1, 2, 0) if first == "0000" else (2, 1, 0) if second == "0000" else ()] * len(ORDERS)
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
