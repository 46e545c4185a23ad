"""Dates as people write them, and their calendar features. A date is held as seconds since 1970."""

import datetime
import re
from collections.abc import Sequence

import numpy as np

from trainer.data.preprocessing import Array

DAY = 86400.0
ORDERS = ("day_first", "month_first", "year_first")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), start=1) for length in (3, 4, 9)
}
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    rf"{_FIELD}[-/., ]{{1,3}}{_FIELD}(?:[-/., ]{{1,3}}{_FIELD})?"
    r"(?:(?:t|,? +)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?)?"
    r" ?(?:z|utc|gmt|(?<=[\d ])([+-])(\d\d):?(\d\d)?)?",
    re.ASCII,
)
_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])", re.ASCII)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_PERIODS = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}


def read_dates(texts: Sequence[str]) -> Array:
    """Each text's time under each of ORDERS, NaN where it has none. Times with a zone become UTC."""
    if all(map(_ISO.fullmatch, texts)):
        try:
            seconds = np.array(texts, "datetime64[us]").astype(np.int64) / 1e6
            return np.repeat(seconds[:, None], len(ORDERS), axis=1)
        except ValueError:
            pass  # Some day does not exist. The slow way finds which.
    return np.array([_read_date(text.lower()) for text in texts], np.float64).reshape(-1, len(ORDERS))


def _read_date(text: str) -> list[float]:
    if quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1]}-{int(quarter[2]) * 3 - 2}-1"
    match = _DATE.fullmatch(text)
    if not match:
        return [np.nan] * len(ORDERS)
    first, second, third, hour, minute, seconds, half, sign, zone_hours, zone_minutes = match.groups()
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    clock = hours * 3600 + int(minute or 0) * 60 + float((seconds or "0").replace(",", "."))
    if clock > DAY or int(minute or 0) > 59 or (sign and not hour):
        clock = np.nan
    elif sign:
        clock -= int(sign + "1") * (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60)
    readings = _year_month_day(first, second, third, dashed="-" in text[:3])
    return [_midnight(*reading) + clock for reading in readings]


def _year_month_day(first: str, second: str, third: str | None, dashed: bool) -> list[tuple[str, str, str]]:
    """The year, month and day under each of ORDERS."""
    year_leads = len(first) == 4 and first.isdigit()
    if third is None:
        year, month = (first, second) if year_leads else (second, first)
        return [(year if len(year) == 4 else "", month, "1")] * len(ORDERS)
    if year_leads:
        return [(first, second, third)] * len(ORDERS)
    if first in _MONTHS:
        return [(third, first, second)] * len(ORDERS)
    if second in _MONTHS:
        return [(third, second, first)] * len(ORDERS)
    # Only with dashes is a two-digit year written first.
    short_year = first if dashed and len(third) <= 2 else ""
    return [(third, second, first), (third, first, second), (short_year, second, third)]


def _midnight(year: str, month: str, day: str) -> float:
    if len(year) not in (2, 4):
        return np.nan
    try:
        century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
        date = datetime.date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return np.nan
    return (date.toordinal() - _EPOCH) * DAY


def compose_dates(parts: Sequence[Array]) -> Array:
    """Times from year, month, day, hour, minute and second, or the first few; NaN where they make none."""
    defaults = (1970, 1, 1, 0, 0, 0)
    limits = ((1, 9999), (1, 12), (1, 31), (0, 24), (0, 59), (0, 60))
    fields = [*parts, *(np.full(len(parts[0]), value, np.float64) for value in defaults[len(parts) :])]
    valid = np.ones(len(parts[0]), bool)
    for field, (low, high) in zip(fields, limits, strict=True):
        valid &= (field >= low) & (field <= high) & (field == np.floor(field))
    year, month, day, hour, minute, second = (np.where(valid, field, 1).astype(np.int64) for field in fields)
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
    cycles = [cycle for cycle, period in _PERIODS.items() if span >= 0.8 * period]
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
        angle = seconds % _PERIODS[cycle] * (2 * np.pi / _PERIODS[cycle])
        # Rounded, or the sine of a constant half turn would be noise that scaling then magnifies.
        feature = np.round(np.sin(angle) if wave == "sin" else np.cos(angle), 9)
    return feature
