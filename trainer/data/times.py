"""The spacing of a series' rows, and the times that follow its last row."""

import numpy as np

from trainer.data.columns import Parsed
from trainer.data.dates import DAY, as_datetimes, date_texts
from trainer.data.preprocessing import Array, Series


def usual_step(times: Parsed, continues: Array) -> tuple[float, str]:
    """The commonest distance between rows, and its unit. `continues` is false between two series."""
    unit = "number" if times.type == "number" else _calendar_unit(times.values)
    distances = np.diff(_count(times.values, unit))[continues]
    if not len(distances):
        return (DAY if unit == "second" else 1.0), unit
    # Rounded, because 0.3 - 0.2 is not 0.2 - 0.1.
    digits = 6 if unit == "second" else 9 - int(np.log10(distances.max()))
    steps, counts = np.unique(np.round(distances, digits), return_counts=True)
    return float(steps[counts.argmax()]), unit


def _calendar_unit(seconds: Array) -> str:
    if np.ptp(seconds % DAY):
        return "second"
    days = as_datetimes(seconds, "D")
    months = days.astype("datetime64[M]")
    if ((days + 1).astype("datetime64[M]") != months).all():
        return "month_end"
    if (days - months == days[0] - months[0]).all():
        return "month"
    spans_weekends = np.ptp(seconds) > 14 * DAY
    return "weekday" if spans_weekends and np.is_busday(days).all() else "second"


def _count(times: Array, unit: str) -> Array:
    """Times as a number of units since 1970."""
    if unit.startswith("month"):
        return as_datetimes(times, "M").astype(np.float64)
    if unit == "weekday":
        return np.asarray(np.busday_count(np.datetime64("1970-01-01"), as_datetimes(times, "D")), np.float64)
    return times


def count_jumps(times: Array, continues: Array, series: Series) -> int:
    return int(np.count_nonzero(np.diff(_count(times, series.step_unit))[continues] > 1.5 * series.step))


def advance(times: Array, steps: Array, series: Series) -> Array:
    """Each time, moved on by its number of steps."""
    later: Array
    if series.step_unit in ("number", "second"):
        later = times + steps * series.step
        return later
    days, units = as_datetimes(times, "D"), (steps * series.step).astype(np.int64)
    if series.step_unit == "weekday":
        later = np.busday_offset(days, units, roll="backward")
    else:
        months = days.astype("datetime64[M]")
        later = (months + units + 1).astype("datetime64[D]") - 1
        if series.step_unit == "month":
            later = np.minimum(later, (months + units) + (days - months))
    later = later.astype(np.int64) * DAY + times % DAY
    return later


def time_labels(times: Array, series: Series) -> Array:
    if series.step_unit != "number":
        return date_texts(times)
    if (times == np.floor(times)).all() and np.abs(times).max() < 2**62:
        return times.astype(np.int64)
    return np.array([float(f"{time:.15g}") for time in times.tolist()])
