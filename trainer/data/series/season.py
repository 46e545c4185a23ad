"""How many rows a series takes to repeat itself."""

import numpy as np

from trainer.data.parsing.dates import DAY
from trainer.data.preprocessing import Array, Series

_LONGEST = 400
_MOST_ROWS = 100_000
_LEAST_CORRELATION = 0.25


def find_season(times: Array | None, values: Array, first_rows: Array) -> int:
    """From the calendar if `times` are dates that suggest one, or else from the values. 1 means none.

    The rows are in order, and `first_rows` has each one's series' first.
    """
    times, values, first_rows = (
        None if times is None else times[:_MOST_ROWS],
        values[:_MOST_ROWS],
        first_rows[:_MOST_ROWS],
    )
    continues = np.diff(first_rows) == 0
    if times is not None and continues.any() and (season := _of_calendar(times, continues)):
        return season
    return _of_values(values, first_rows)


def longer_season(series: Series) -> int:
    """The rows in a week where the season is a day, and in 52 weeks where it is a week. Otherwise 1."""
    if series.step_unit == "weekday":
        return 260 if series.season == 5 else 1
    if len(series.slots) > series.season:
        return len(series.slots)
    span = series.step * series.season if series.step_unit == "second" else 0
    return series.season * {DAY: 7, 7 * DAY: 52}.get(span, 1) if series.season > 1 else 1


def _of_calendar(times: Array, continues: Array) -> int:
    """Rows in a day, a week or a year, whichever is the first to hold several. 0 if it is no usual one."""
    days = float(np.median(np.diff(times)[continues])) / DAY
    if days > 360:
        return 1
    if days > 1.5:
        count = round(365.25 / days)
        return count if count in (2, 3, 4, 6, 12, 13, 24, 26, 52) else 0
    # Counted, since there may be no rows at night or at weekends.
    periods = times // (DAY if days < 0.75 else 7 * DAY)
    counts = np.diff(np.flatnonzero((np.diff(periods) != 0) | ~continues))
    return int(np.bincount(counts).argmax()) if len(counts) > 1 and days >= 1 / 1440 else 0


def _of_values(values: Array, first_rows: Array) -> int:
    """The first peak, of about the greatest height, in the autocorrelation of the changes."""
    pieces = [np.diff(each) for each in np.split(values, np.flatnonzero(np.diff(first_rows)) + 1)]
    longest = min(int(np.median([len(each) + 1 for each in pieces])) // 3, _LONGEST)
    products, count = np.zeros(longest + 2), 0
    for changes in pieces:
        if np.count_nonzero(known := ~np.isnan(changes)) < 2 or not (std := changes[known].std()):
            continue
        # A few large jumps would otherwise decide.
        scaled = np.clip(np.where(known, changes - changes[known].mean(), 0) / std, -4, 4)
        size = len(scaled) + len(products)
        products += np.fft.irfft(np.abs(np.fft.rfft(scaled, size)) ** 2, size)[: len(products)]
        count += len(scaled)
    if longest < 2 or not count:
        return 1
    correlations = products / products[0]
    inner = correlations[2:-1]
    peaks = np.where((inner > correlations[1:-2]) & (inner >= correlations[3:]), inner, 0)
    if peaks.max() < max(_LEAST_CORRELATION, 3.5 / np.sqrt(count)):
        return 1
    return 2 + int(np.argmax(peaks >= 0.9 * peaks.max()))
