"""Windows under `scaling: window`, which lie on a grid of times and may have missing steps."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from trainer.config import specs
from trainer.data import splits
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Column, Number, Preprocessing, Series, Target
from trainer.datasets.timeline import ABSENT, Timeline, has_target
from trainer.errors import DataError
from trainer.features import features_of, fit_columns
from trainer.features.windows import Cells, WindowFeatures
from trainer.layers.window_scale import LOWEST
from trainer.tasks import task_of


def scales_windows(
    options: specs.SeriesConfig, split: specs.SplitConfig, target: Target, needs: Needs
) -> bool:
    # The rules that a backtest blends in read such windows.
    has_rules = split.backtest and target.holds_values and needs.scale_target
    return options.scaling == "window" or bool(options.future or has_rules)


def check_scalable(options: specs.SeriesConfig, target: Target, needs: Needs) -> None:
    key, asked = ("future", "`future`") if options.future else ("scaling", "`scaling: window`")
    if not target.holds_values:
        raise options.error(f"{asked} is for forecasts of numbers, and this target holds classes.", key)
    if not needs.scale_target:
        message = f"With {asked}, the output is a distance from the window's centre, of either sign."
        raise options.error(f"{message} End the network with a linear layer.", key)


def windows_with_targets(
    timeline: Timeline, series: Series, values: Array, source: str
) -> tuple[Array, Array]:
    """The last rows of the windows that have any of their targets, and whether each can be scored.

    One whose horizon runs past its series' end cannot, or near steps would count for more than far ones.
    """
    is_known = has_target(values)
    ends, so_far = np.flatnonzero(is_known).astype(np.int32), np.cumsum(is_known, dtype=np.int32)
    ends = ends[so_far[ends + series.horizon] > so_far[ends]]
    if not len(ends):
        raise DataError(
            f"No series in {source} has a target that another follows within {series.horizon:,} steps. "
            "Add rows, or train with a higher `horizon`."
        )
    return ends, ends + series.horizon <= timeline.last_known(values)[ends]


def add_partial_windows(parts: Array, ends: Array, past: Array, values: Array, horizon: int) -> None:
    """Train on those of the windows at `ends` that have no target outside the rows `past`."""
    is_held_out = has_target(values)
    is_held_out[past] = False
    so_far = np.cumsum(is_held_out, dtype=np.int32)
    parts[ends[(so_far[ends + horizon] == so_far[ends]) & ~is_held_out[ends]]] = splits.TRAIN


def fit_inputs(
    parsed: Mapping[str, Parsed],
    timeline: Timeline,
    past: Array,
    target: Target,
    series: Series,
    options: specs.SeriesConfig,
    needs: Needs,
    notes: Notes,
) -> tuple[tuple[Column, ...], Series]:
    """The columns, and `series` with their roles. `parsed` is in the table's order, and `past` are steps."""
    rows = timeline.order[past]
    others = {name: column.select(rows) for name, column in parsed.items() if name not in target.names}
    if timeline.times.type == "date" and series.time_name not in options.ignore:
        others = {series.time_name: timeline.times.select(past), **others}
    earlier = tuple(each for each in needs.earlier_columns if each.name not in target.names)
    needs = dataclasses.replace(needs, earlier_columns=earlier)
    columns = fit_columns(others, np.arange(len(past)), options, needs, notes, trend=False, may_be_none=True)
    continues = np.diff(timeline.groups.values[past]) == 0

    def is_constant(values: Array) -> bool:
        changes = (values[1:] != values[:-1]) & ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
        return len(timeline.groups.texts) > 1 and not (changes & continues).any()

    names = [each.name for each in columns]
    future = tuple(name for name in names if name in options.future)
    constants = tuple(
        name for name in names if name not in (*future, series.time_name) and is_constant(others[name].values)
    )
    scales = np.broadcast_arrays(target.names, target.offsets, target.units, target.means, target.deviations)
    # Stored as the target is. The mean and the std only serve to make up values that check an export.
    own = [
        Column(str(name), "number", numbers=(Number("", offset, unit, fill=mean, deviation=std),))
        for name, offset, unit, mean, std in zip(*(each.tolist() for each in scales), strict=True)
    ]
    return (*own, *columns), dataclasses.replace(series, future=future, constants=constants)


def store_inputs(
    preprocessing: Preprocessing,
    parsed: Mapping[str, Parsed],
    timeline: Timeline,
    values: Array,
    notes: Notes,
) -> dict[str, Array]:
    """`parsed` is in the table's order, and `values` has the targets at each step."""
    features, series, target = features_of(preprocessing), preprocessing.series, preprocessing.target
    assert isinstance(features, WindowFeatures)
    given = np.flatnonzero(timeline.order != ABSENT)
    history = given[given <= timeline.last_known(values)[given]]
    is_gap = (np.diff(history) > 1) & (np.diff(timeline.groups.values[history]) == 0)
    notes.count("Gaps in time, taken as missing steps", np.count_nonzero(is_gap))

    def place(name: str) -> Cells:
        every = slice(None)
        if name == series.time_name:
            # Series share their times, so the calendar of each is worked out once.
            times = np.unique(timeline.times.values)
            return Parsed("date", times), np.searchsorted(times, timeline.times.values), every
        if name in target.names:
            return Parsed("number", values[history, target.names.index(name)]), every, history
        rows = given if name in series.future else history
        return parsed[name].select(timeline.order[rows]), every, rows

    arrays = features.store_at(place, len(values), notes)
    if series.is_signed:
        starts = np.flatnonzero(np.diff(timeline.first_rows)) + 1
        lowest = np.concatenate([np.fmin.accumulate(each) for each in np.split(values, starts)])
        arrays[LOWEST] = task_of(target).store(lowest)
    return arrays
