"""The spacing of a series' rows, and the times that follow its last row."""

import dataclasses

import numpy as np

from trainer.data.parsing.columns import Parsed
from trainer.data.parsing.dates import DAY, PERIODS, as_datetimes, date_texts
from trainer.data.preprocessing import Array, Series

_MONTH = PERIODS["year"] / 12
_WEEK = 7 * DAY
# Fewer distances than this may all be gaps.
_FEWEST_DISTANCES = 5


def with_spacing(series: Series, times: Parsed, offsets: Array, continues: Array) -> Series:
    """`series` with the calendar that these rows keep to. `continues` is false between two series.

    Each of `offsets` is a zone's distance from UTC, since opening hours go by the local clock.
    """
    step, unit = _usual_step(times, continues)
    series = dataclasses.replace(series, step=step, step_unit=unit)
    if unit == "month":
        return dataclasses.replace(series, day_of_month=int(_days_of_month(times.values)[0].max()))
    if unit == "second":
        return dataclasses.replace(series, slots=_opening_hours(times.values + offsets, continues, step))
    return series


def _usual_step(times: Parsed, continues: Array) -> tuple[float, str]:
    """The commonest distance between rows, or the median of irregular ones, and its unit."""
    unit = "number" if times.type == "number" else _calendar_unit(times.values, continues)
    distances = np.diff(_count(times.values, unit))[continues]
    if not len(distances):
        return (DAY if unit == "second" else 1.0), unit
    # Rounded, because 0.3 - 0.2 is not 0.2 - 0.1.
    digits = 6 if unit == "second" else 9 - int(np.log10(np.median(distances)))
    steps, counts = np.unique(np.round(distances, digits), return_counts=True)
    is_regular = counts.max() > max(1, len(distances) / 4)
    middle = np.searchsorted(np.cumsum(counts), len(distances) / 2)
    return float(steps[counts.argmax() if is_regular else middle]), unit


def other_spacing(times: Array, continues: Array, series: Series) -> tuple[str, str] | None:
    """The rows' spacing and the model's, in words, if the rows keep to one that is not the model's."""
    distances = np.diff(times)[continues]
    if len(distances) < _FEWEST_DISTANCES:
        return None
    found = float(np.median(distances))
    unit = _MONTH if series.step_unit.startswith("month") else DAY if series.step_unit == "weekday" else 1
    expected = series.step * unit
    if 1 / 1.5 < found / expected < 1.5 or np.mean(np.abs(distances / found - 1) < 0.15) < 0.75:
        return None
    return _in_words(found, series), _in_words(expected, series)


def _in_words(distance: float, series: Series) -> str:
    if series.step_unit == "number":
        return f"{distance:.12g}"
    units = {"day": DAY, "hour": 3600, "minute": 60}
    unit = next((name for name, seconds in units.items() if distance >= seconds), "second")
    count = f"{distance / units.get(unit, 1):.3g}"
    return f"{count} {unit}{'' if count == '1' else 's'}"


def _days_of_month(seconds: Array) -> tuple[Array, Array]:
    """Each time's day, from 1, and whether that is its month's last."""
    days = as_datetimes(seconds, "D")
    months = days.astype("datetime64[M]")
    return (days - months).astype(np.int64) + 1, (days + 1).astype("datetime64[M]") != months


def _opening_hours(seconds: Array, continues: Array, step: float) -> tuple[float, ...]:
    """The times of the week that have rows, if some are always skipped, as nights and Sundays may be."""
    distances = np.diff(seconds)[continues]
    if not 60 <= step <= DAY or DAY % step or np.count_nonzero(distances > 1.5 * step) < 2:
        return ()
    distinct = np.unique(seconds)
    slots, span = np.unique(distinct % _WEEK), np.ptp(distinct)
    if span < 3 * _WEEK:
        # Too few weeks to tell a closed hour from a lost row, so every open day has the same hours.
        days = np.unique(slots // DAY) if span > 2 * _WEEK else np.arange(7)
        slots = (days[:, None] * DAY + np.unique(slots % DAY)).ravel()
    if len(slots) >= _WEEK / step or (np.diff(slots) < step).any():
        return ()
    are_next = np.diff(_count_slots(seconds, slots))[continues] == 1
    # The skips that this explains must recur, and the rows must then follow each other closely.
    is_kept = are_next.mean() > 0.75 and np.count_nonzero(are_next & (distances > 1.5 * step)) >= 2
    return tuple(slots.tolist()) if is_kept else ()


def _count_slots(seconds: Array, slots: Array) -> Array:
    """A time between two slots counts as the earlier."""
    return np.asarray(seconds // _WEEK * len(slots) + np.searchsorted(slots, seconds % _WEEK, "right") - 1)


def _calendar_unit(times: Array, continues: Array) -> str:
    seconds = np.unique(times)
    if np.ptp(seconds % DAY):
        return "second"
    days = as_datetimes(seconds, "D")
    months = days.astype("datetime64[M]")
    day, is_last = _days_of_month(seconds)
    if is_last.all():
        return "month_end"
    if (day == day[0]).all():
        return "month"
    if continues.any() and np.diff(times)[continues].min() >= 28 * DAY:
        # Each series keeps to its own day, or to the last of a month that lacks it.
        places = np.searchsorted(seconds, times)
        change, is_last = np.diff(day[places]), is_last[places]
        if np.where(change < 0, is_last[1:], (change == 0) | is_last[:-1])[continues].all():
            return "month"
    for unit in ("month_last_weekday", "month_first_weekday"):
        if (days == _weekday_of(months, unit)).all():
            return unit
    spans_weekends = np.ptp(seconds) > 14 * DAY
    return "weekday" if spans_weekends and np.is_busday(days).all() else "second"


def _weekday_of(months: Array, unit: str) -> Array:
    if unit == "month_first_weekday":
        return np.asarray(np.busday_offset(months.astype("datetime64[D]"), 0, roll="forward"))
    return np.asarray(np.busday_offset((months + 1).astype("datetime64[D]") - 1, 0, roll="backward"))


def _count(times: Array, unit: str) -> Array:
    """Times as a number of units since 1970."""
    if unit.startswith("month"):
        return as_datetimes(times, "M").astype(np.float64)
    if unit == "weekday":
        return np.asarray(np.busday_count(np.datetime64("1970-01-01"), as_datetimes(times, "D")), np.float64)
    return times


def steps_between(times: Array, series: Series, offsets: Array) -> Array:
    """How many steps each time is after the one before, to the nearest."""
    if series.slots:
        return np.asarray(np.diff(_count_slots(times + offsets, np.array(series.slots))))
    return np.asarray(np.ceil(np.diff(_count(times, series.step_unit)) / series.step - 0.5))


def advance(times: Array, steps: Array, series: Series, offsets: Array) -> Array:
    """Each time, moved on by its number of steps."""
    later: Array
    if series.slots:
        slots = np.array(series.slots)
        weeks, places = np.divmod(_count_slots(times + offsets, slots).astype(np.int64) + steps, len(slots))
        return np.asarray(weeks * _WEEK + slots[places] - offsets)
    if series.step_unit in ("number", "second"):
        later = times + steps * series.step
        return later
    days, units = as_datetimes(times, "D"), (steps * series.step).astype(np.int64)
    if series.step_unit == "weekday":
        later = np.busday_offset(days, units, roll="backward")
    elif series.step_unit.endswith("_weekday"):
        later = _weekday_of(days.astype("datetime64[M]") + units, series.step_unit)
    else:
        months = days.astype("datetime64[M]")
        later = (months + units + 1).astype("datetime64[D]") - 1
        if series.step_unit == "month":
            day, is_last = _days_of_month(times)
            day = np.where(is_last, np.maximum(day, series.day_of_month), day)
            later = np.minimum(later, (months + units).astype("datetime64[D]") + (day - 1))
    later = later.astype(np.int64) * DAY + times % DAY
    return later


def time_labels(times: Array, series: Series, offsets: Array | None = None) -> Array:
    """Times as the user writes them. Each of `offsets` is a zone's distance from UTC."""
    if offsets is not None and offsets.any():
        distinct, inverse = np.unique(offsets // 60, return_inverse=True)
        zones = [f"{'-' if each < 0 else '+'}{abs(each) // 60:02}:{abs(each) % 60:02}" for each in distinct]
        clocks = as_datetimes(times + offsets, "us" if (times % 1).any() else "s").astype(str)
        labels: Array = clocks.astype(object) + np.array(zones, object)[inverse]
        return labels
    if series.step_unit != "number":
        return date_texts(times)
    if (times == np.floor(times)).all() and np.abs(times).max() < 2**62:
        return times.astype(np.int64)
    return np.array([float(f"{time:.15g}") for time in times.tolist()])
