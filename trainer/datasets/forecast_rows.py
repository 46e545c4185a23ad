"""Which windows of some series are forecast, and the series and time of each step ahead."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Preprocessing, Series
from trainer.data.readers.cells import Table
from trainer.data.series import frequency
from trainer.datasets.timeline import ABSENT, Timeline, has_target
from trainer.errors import CellError, DataError
from trainer.features import features_of


def forecast_windows(
    preprocessing: Preprocessing,
    timeline: Timeline,
    values: Array,
    parsed: Mapping[str, Parsed],
    source: str,
    notes: Notes,
    latest: bool,
) -> Array:
    """The last row of every window up to its series' last known target or, if `latest`, of that one alone."""
    series, last_known = preprocessing.series, timeline.last_known(values)
    if preprocessing.scales_windows:
        ends = np.flatnonzero(has_target(values))
        lack = "no known target"
    else:
        ends = timeline.window_ends(series.window)
        ends = ends[ends <= last_known[ends]]
        lack = f"fewer than {series.window:,} rows up to the last known target"
    if not len(ends):
        longest = int((last_known - timeline.first_rows).max()) + 1
        which = f" Too short: {timeline.others(ends)}." if series.group else ""
        raise DataError(f"A forecast needs {series.window:,} rows, but {source} has only {longest:,}.{which}")
    if left_out := timeline.others(ends):
        notes.warn(f"These series have {lack}, and get no forecast: {left_out}.")
    if latest:
        ends = ends[ends == last_known[ends]]
    is_future = np.arange(len(values)) > last_known
    for name in series.future:
        lacking = _lacks(preprocessing, timeline, name, parsed[name]) & is_future
        before = np.append(0, np.cumsum(lacking))
        is_short = before[ends + series.horizon + 1] > before[ends + 1]
        if is_short.all() or (latest and is_short.any()):
            first = ends[is_short][0] + 1
            raise _no_future(timeline, series, name, first + int(lacking[first:].argmax()), source)
        notes.count("Windows left out because {} is missing for a step ahead", is_short.sum(), name)
        ends = ends[~is_short]
    return ends.astype(np.int32)


def warn_of_unused_plans(
    preprocessing: Preprocessing, table: Table, timeline: Timeline, values: Array, notes: Notes
) -> None:
    """Without this, two plans that differ only in such a column would get one forecast in silence."""
    series, last_known = preprocessing.series, timeline.last_known(values)
    is_future = (np.arange(len(values)) > last_known) & (last_known >= 0)
    rows = timeline.order[is_future & (timeline.order != ABSENT)]
    used = (series.time_name, *series.groups, *series.future, *series.constants, *preprocessing.target.names)
    others = [each for each in features_of(preprocessing).columns if len(rows) and each.name not in used]
    if names := [each.name for each in others if not each.parse(table).is_missing()[rows].all()]:
        notes.warn(
            f"The forecast does not use what follows the last known target in {listed(names)}. "
            "For a column that is known ahead, train with it under `future` (`init --future`)."
        )


def _lacks(preprocessing: Preprocessing, timeline: Timeline, name: str, parsed: Parsed) -> Array:
    """An empty cell is a value if it was a category in training, as in a column of the names of holidays."""
    is_blank_known = any(each.name == name and "" in each.categories for each in preprocessing.columns)
    lacking: Array = (timeline.order == ABSENT) | (parsed.is_missing()[timeline.order] & (not is_blank_known))
    return lacking


def _no_future(timeline: Timeline, series: Series, name: str, row: int, source: str) -> DataError:
    (time,) = frequency.time_labels(timeline.times.values[[row]], series, timeline.zone_offsets[[row]])
    which = f" for the series '{timeline.groups.texts[timeline.groups.values[row]]}'" if series.group else ""
    return CellError(
        f"{source} has no '{name}'{which} at {time}, which the forecast needs. After the last known target, "
        f"give {series.horizon:,} rows with an empty target and their '{name}'.",
        column=name,
    )


def forecast_labels(
    table: Table, timeline: Timeline, series: Series, ends: Array, keep: Sequence[str], with_steps: bool
) -> dict[str, Array]:
    """The series, time and kept cells of the row that each forecast is for, if that row exists."""
    steps = np.tile(np.arange(1, series.horizon + 1), len(ends))
    origins = np.repeat(ends, series.horizon)
    rows = np.minimum(origins + steps, timeline.last_rows[origins])
    beyond = origins + steps - rows
    labels = {name: cells[timeline.groups.values[rows]] for name, cells in timeline.keys.items()}
    moments, later = timeline.times.values[rows], np.flatnonzero(beyond)
    moments[later] = frequency.advance(
        moments[later], beyond[later], series, timeline.zone_offsets[rows[later]]
    )
    labels[series.time[0] if len(series.time) == 1 else "time"] = frequency.time_labels(
        moments, series, timeline.zone_offsets[rows]
    )
    if with_steps and series.horizon > 1:
        labels["steps_ahead"] = steps
    for name in keep:
        cells = table.columns[name].as_strings()[timeline.order[rows]]
        labels.setdefault(name, np.where((beyond > 0) | (timeline.order[rows] == ABSENT), "", cells))
    return labels
