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
    # A window belongs where its first target lies, and is dropped if its last lies in a later part.
    starts, finishes = times[ends + 1], times[ends + options.horizon]
    window_parts = splits.split_in_order(starts, fractions_of(options, split))
    limits = [starts[window_parts > part].min(initial=np.inf) for part in (splits.TRAIN, splits.VALIDATION)]
    inside = finishes < np.array([*limits, np.inf])[window_parts]
    notes.count("Windows whose targets straddle two splits, left out", np.count_nonzero(~inside))
    parts = np.full(len(times), UNUSED, np.uint8)
    parts[ends[inside]] = window_parts[inside]
    return parts, np.flatnonzero(times < limits[0])
