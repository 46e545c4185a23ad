"""Which windows of a series are held out."""

import numpy as np

from trainer.config import specs
from trainer.data import splits
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array
from trainer.datasets.own_files import fractions_of

UNUSED = 255
"""The part of a row that ends no window of any split."""


def split_windows(
    ends: Array,
    times: Array,
    first_rows: Array,
    options: specs.SeriesConfig,
    split: specs.SplitConfig,
    notes: Notes,
) -> tuple[Array, Array]:
    """The part of the window that ends at each row, and the rows that come before all held-out targets.

    `ends` are the last rows of the windows that can be scored. `first_rows` has each row's series' first.
    """
    parts, is_past = np.full(len(times), UNUSED, np.uint8), np.ones(len(times), bool)
    if split.backtest:
        origins = _origins(ends, first_rows, options.horizon, split.backtest)
        parts[origins] = splits.TEST
        last_past = np.full(len(times), len(times), np.int32)
        np.minimum.at(last_past, first_rows[origins], origins)
        is_past = np.arange(len(times)) <= last_past[first_rows]
        ends = ends[is_past[ends + options.horizon]]
    if not len(ends):
        return parts, np.flatnonzero(is_past)
    # A window belongs where its first target lies, and is dropped if its last lies in a later part.
    starts, finishes = times[ends + 1], times[ends + options.horizon]
    window_parts = splits.split_in_order(starts, fractions_of(options, split))
    limits = [starts[window_parts > part].min(initial=np.inf) for part in (splits.TRAIN, splits.VALIDATION)]
    inside = finishes < np.array([*limits, np.inf])[window_parts]
    notes.count("Windows whose targets straddle two splits, left out", np.count_nonzero(~inside))
    parts[ends[inside]] = window_parts[inside]
    return parts, np.flatnonzero(is_past & (times < limits[0]))


def _origins(ends: Array, first_rows: Array, horizon: int, count: int) -> Array:
    """Each series' latest window, and those whole horizons before it that stay in its last third."""
    starts = first_rows[ends]
    latest = ends[np.searchsorted(starts, starts, "right") - 1]
    # Counted from the first window, since a series may start with padding.
    earliest = ends[np.searchsorted(starts, starts)]
    horizons = np.clip((latest + horizon + 1 - earliest) // (3 * horizon), 1, count)
    origins: Array = ends[((latest - ends) % horizon == 0) & (latest - ends < horizons * horizon)]
    return origins
