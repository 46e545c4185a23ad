"""Time series: rows sorted by series and time, of which each example is a window."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from trainer.config import specs
from trainer.data import splits
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed, infer_type, parse_column
from trainer.data.parsing.doubts import settle_doubts
from trainer.data.preprocessing import Array, Preprocessing, Series, TableFormat, Target
from trainer.data.readers.cells import Table
from trainer.data.readers.filler import without_blank_steps, without_filler
from trainer.data.readers.sources import read_table, require_columns
from trainer.data.series import frequency
from trainer.data.series.season import find_season
from trainer.data.series.timestamps import read_times
from trainer.datasets import padded_windows, tables, targets
from trainer.datasets.backtest import split_windows
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.forecast_rows import forecast_labels, forecast_windows, warn_of_unused_plans
from trainer.datasets.own_files import with_validation
from trainer.datasets.timeline import ABSENT, Timeline, arrange
from trainer.errors import DataError
from trainer.features import cell_types, features_of, fit_columns
from trainer.tasks import task_of


def _scored_windows(timeline: Timeline, series: Series, values: Array, source: str, notes: Notes) -> Array:
    """The last row of each window that has a last value, and all its targets."""
    ends = timeline.window_ends(series.window)
    ends = ends[ends + series.horizon <= timeline.last_rows[ends]]
    gaps_before = np.append(0, np.cumsum(np.isnan(values).any(axis=1)))
    has_last = ~np.isnan(_last_values(timeline, values)[ends]).any(axis=1)
    usable = has_last & (gaps_before[ends + series.horizon + 1] == gaps_before[ends + 1])
    if not usable.any():
        raise DataError(
            f"{source} has {len(values):,} rows, and no series in it has a window of {series.window:,} rows "
            f"followed by {series.horizon:,} with a target. "
            "Add rows, or train with a lower `window` or `horizon`."
        )
    notes.count(f"Windows of {source} with a missing target, left out", np.count_nonzero(~usable))
    short = timeline.last_rows - timeline.first_rows + 1 < (length := series.window + series.horizon)
    notes.count(f"Series of fewer than {length:,} rows, left out", len(np.unique(timeline.first_rows[short])))
    scored: Array = ends[usable].astype(np.int32)
    return scored


def _note_jumps(timeline: Timeline, series: Series, notes: Notes) -> None:
    steps = frequency.steps_between(timeline.times.values, series, timeline.zone_offsets)
    jumps = np.count_nonzero(steps[timeline.continues()] > 1)
    notes.count("Jumps in time, across which windows run as if there were none", jumps)


def _last_values(timeline: Timeline, values: Array) -> Array:
    return np.stack([timeline.filled(column) for column in values.T], axis=1)


def _choose_target(
    table: Table, options: specs.SeriesConfig, table_format: TableFormat, needs: Needs, notes: Notes
) -> Target:
    kinds = [
        tables.declared_cells(options, name) or infer_type(table, name, table_format)
        for name in options.target
    ]
    # Counts are forecast as values, however few of them there are.
    if needs.target == "infer" and "number" in kinds:
        needs = dataclasses.replace(needs, target="values")
    target = targets.choose_target(
        table, options.target, cell_types(options.types), table_format, needs, notes
    )
    if (forecast := task_of(target, options.horizon).forecast_target()) is None:
        raise options.error("A series cannot forecast soft labels. Use binary_cross_entropy.", "target")
    return forecast


def load_series(options: specs.SeriesConfig, split: specs.SplitConfig, needs: Needs, notes: Notes) -> Dataset:
    table, table_format = tables.read_configured(options, split, needs, notes)
    group, *more_groups = dict.fromkeys(options.group or [""])
    series = Series(
        options.window,
        options.horizon,
        options.time,
        group,
        more_groups=tuple(more_groups),
        date_order=tables.date_order_of(options),
    )
    if len(series.time) == 1:
        moments = tables.parse_time(table, series.time[0], options, table_format)
    else:
        moments = read_times(table, series, table_format, as_dates=True)
    series = dataclasses.replace(series, date_order=moments.date_order)
    timeline = arrange(table, series, table_format, moments)
    target = _choose_target(table, options, table_format, needs, notes)
    if is_padded := padded_windows.scales_windows(options, split, target, needs):
        padded_windows.check_scalable(options, target, needs)
        series = frequency.with_spacing(series, timeline.times, timeline.zone_offsets, timeline.continues())
        timeline = timeline.on_grid(series, table.source)
    values = timeline.sorted(task_of(target).read(table, table_format))

    if is_padded:
        ends, is_whole = padded_windows.windows_with_targets(timeline, series, values, table.source)
        if unused := timeline.others(ends):
            notes.add(f"These series have too few targets to train on: {unused}.")
        places = ends - ends[np.searchsorted(ends, timeline.first_rows[ends])]
        if split.backtest and not (is_whole & (places >= series.horizon)).any():
            # No series has two horizons, so the backtest is what follows the first window's.
            is_whole = places <= series.horizon
        parts, past = split_windows(
            ends[is_whole], timeline.times.values, timeline.first_rows, options, split, notes
        )
        padded_windows.add_partial_windows(parts, ends[~is_whole], past, values, series.horizon)
    else:
        ends = _scored_windows(timeline, series, values, table.source, notes)
        parts, past = split_windows(ends, timeline.times.values, timeline.first_rows, options, split, notes)
    train = splits.rows_of(parts, splits.TRAIN)
    if not len(train) and split.backtest:
        raise split.error(
            "No series is long enough to leave a training window before the backtest. "
            f"Lower `horizon`{'' if is_padded else ' or `window`'}, or set `split.backtest` to 0.",
            "backtest",
        )
    if not len(train):
        raise options.error(
            f"{table.source} is too short to leave a training window. Lower `horizon`.", "horizon"
        )
    if not is_padded:
        continues = np.diff(timeline.groups.values[past]) == 0
        series = frequency.with_spacing(
            series, timeline.times.select(past), timeline.zone_offsets[past], continues
        )
        _note_jumps(timeline, series, notes)
    dates = (timeline.times.values + timeline.zone_offsets)[past] if moments.type == "date" else None
    season = options.season or find_season(dates, values[past, 0], timeline.first_rows[past])
    series = dataclasses.replace(series, season=season)

    def parse(name: str) -> Parsed:
        if name in series.groups:
            return parse_column(table, name, "category", table_format)
        return tables.parse_input(table, name, options, table_format, needs, notes)

    names = [name for name in table.columns if name not in (*series.time, options.weights, *options.ignore)]
    if is_padded:
        past = past[(timeline.order[past] != ABSENT) & (past <= timeline.last_known(values)[past])]
        parsed = {name: parse(name) for name in names if name not in target.names}
        target = task_of(target).fit(
            values[past], needs, targets.chosen_encodings(target, options.features, needs)
        )
        target = dataclasses.replace(target, centre_steps=min(season, series.window))
        columns, series = padded_windows.fit_inputs(
            parsed, timeline, past, target, series, options, needs, notes
        )
        series = dataclasses.replace(series, is_signed=bool((values[past] < 0).any()))
    else:
        has_calendar = moments.type == "date" and series.time_name not in options.ignore
        parsed = {series.time_name: timeline.times} if has_calendar else {}
        parsed |= {name: timeline.column(name, parse(name), notes) for name in names}
        columns = fit_columns(parsed, past, options, needs, notes, trend=False)
        # A target's `log` is for its past values, which are an input. The forecast is a change from the last.
        encodings = [
            "standard" if options.features.columns.get(name) == "standard" else None for name in target.names
        ]
        target = task_of(target).fit(values[past], needs, encodings)
    stored = _store_targets(target, timeline, values)
    target = task_of(target, series.horizon).fit_forecast(stored, train, needs)
    preprocessing = Preprocessing("series", target, columns, table_format, series)
    arrays = _store_inputs(preprocessing, parsed, timeline, values, notes) | stored
    if options.weights:
        # A window weighs what the row of its first target does, or else the latest row before that.
        rows = timeline.order[timeline.latest(timeline.order != ABSENT)]
        weights = tables.read_weights(table, options.weights, table_format, rows[train + 1])
        arrays["weights"] = np.roll(weights[rows], -1)
    validation, test = (
        None if path is None else read_series(preprocessing, path, notes, "scored")
        for path in (options.validation_path, options.test_path)
    )
    if split.backtest:
        # The file is for the model of all the history. It was read now so that a fault in it stops no later.
        test = None
    dataset = divide(preprocessing, arrays, parts, test, written=None, **timeline.origins())
    dataset = dataclasses.replace(dataset, refit_rows=ends if split.backtest else None)
    return with_validation(dataset, validation)


def _store_inputs(
    preprocessing: Preprocessing,
    parsed: Mapping[str, Parsed],
    timeline: Timeline,
    values: Array,
    notes: Notes,
) -> dict[str, Array]:
    if preprocessing.scales_windows:
        return padded_windows.store_inputs(preprocessing, parsed, timeline, values, notes)
    return features_of(preprocessing).store(parsed, notes)


def _store_targets(target: Target, timeline: Timeline, values: Array) -> dict[str, Array]:
    last = task_of(target).store(_last_values(timeline, values))
    if not target.holds_indexes:
        last = np.where(np.isnan(last), np.array(target.means, np.float32), last)
    return {"targets": task_of(target).store(values), "last": last}


def read_series(
    preprocessing: Preprocessing,
    source: Any,
    notes: Notes,
    windows: Literal["scored", "all", "latest"],
    keep: Sequence[str] = (),
) -> Examples:
    """Every window that can be scored, all up to the last known target, or each series' latest."""
    series, target, table_format = preprocessing.series, preprocessing.target, preprocessing.table_format
    inputs = [column for column in features_of(preprocessing).columns if column.name != series.time_name]
    names = [*series.time, *series.groups, *(column.name for column in inputs), *target.names]
    table = read_table(source, tables.request_for(preprocessing, names, [*series.groups, *keep]), notes)
    require_columns(table, [*names, *keep])
    table = without_filler(table, notes, tables.known_labels(preprocessing))
    table = settle_doubts(without_blank_steps(table, series.time), preprocessing, notes)
    moments = read_times(table, series, table_format, as_dates=series.step_unit != "number")
    timeline = arrange(table, series, table_format, moments)
    if spacings := frequency.other_spacing(timeline.times.values, timeline.continues(), series):
        found, expected = spacings
        raise DataError(
            f"The rows of {table.source} are {found} apart, "
            f"but the model was trained on rows {expected} apart."
        )
    if preprocessing.scales_windows:
        timeline = timeline.on_grid(series, table.source)
        parsed = {each.name: each.parse(table) for each in inputs if each.name not in target.names}
    else:
        _note_jumps(timeline, series, notes)
        parsed = {each.name: timeline.column(each.name, each.parse(table), notes) for each in inputs}
        parsed[series.time_name] = timeline.times
    values = timeline.sorted(task_of(target).read(table, table_format))
    if (is_empty := np.isnan(values).all(axis=0)).any():
        raise DataError(
            f"{table.source} has no past values of '{target.names[is_empty.argmax()]}' to forecast from."
        )
    if windows != "scored":
        ends = forecast_windows(
            preprocessing, timeline, values, parsed, table.source, notes, windows == "latest"
        )
        warn_of_unused_plans(preprocessing, table, timeline, values, notes)
    elif preprocessing.scales_windows:
        ends, is_whole = padded_windows.windows_with_targets(timeline, series, values, table.source)
        if not len(ends := ends[is_whole]):
            raise DataError(
                f"Scoring needs a series of more than {series.horizon:,} steps, and {table.source} has none."
            )
    else:
        ends = _scored_windows(timeline, series, values, table.source, notes)
    arrays = _store_inputs(preprocessing, parsed, timeline, values, notes)
    labels = forecast_labels(table, timeline, series, ends, keep, with_steps=windows != "latest")
    arrays |= _store_targets(target, timeline, values)
    return Examples(preprocessing, arrays, ends, labels, timeline.origins())
