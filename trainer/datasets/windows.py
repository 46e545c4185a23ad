"""Time series: rows sorted by series and time, of which each example is a window."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data import splits
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed, infer_type, parse_column, parse_required
from trainer.data.parsing.doubts import settle_doubts
from trainer.data.preprocessing import Array, Preprocessing, Series, TableFormat, Target
from trainer.data.readers.cells import Table
from trainer.data.readers.filler import without_filler
from trainer.data.readers.sources import read_table, require_columns
from trainer.data.series import frequency
from trainer.data.series.season import find_season
from trainer.data.series.timestamps import order_repeated_hours, read_times, with_zones
from trainer.datasets import tables, targets
from trainer.datasets.backtest import split_windows
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.own_files import with_validation
from trainer.errors import DataError
from trainer.features import cell_types, features_of, fit_columns
from trainer.tasks import task_of
from trainer.tasks.classification import sort_labels


@dataclass(frozen=True)
class _Timeline:
    """A table's rows by series and then by time. All but `order` are in that order."""

    order: Array
    times: Parsed
    zone_offsets: Array
    groups: Parsed
    first_rows: Array
    last_rows: Array

    def filled(self, values: Array) -> Array:
        """Sorted values, with each gap taking the latest earlier value of its series."""
        rows = np.arange(len(values))
        latest = np.maximum.accumulate(np.where(~np.isnan(values) | (rows == self.first_rows), rows, 0))
        result: Array = values[latest]
        return result

    def column(self, name: str, column: Parsed, notes: Notes) -> Parsed:
        column = column.select(self.order)
        if column.type == "category" or not (gaps := np.count_nonzero(np.isnan(column.values))):
            return column
        values = self.filled(column.values)
        gaps -= np.count_nonzero(np.isnan(values))
        notes.count("Missing values in {}, filled in with the one before", gaps, name)
        return dataclasses.replace(column, values=values)

    def continues(self) -> Array:
        """Whether each row but the first is of the same series as the one before."""
        same: Array = np.diff(self.groups.values) == 0
        return same

    def origins(self) -> dict[str, Array]:
        return {"time": self.times.values, "series": np.array(self.groups.texts, object)[self.groups.values]}

    def window_ends(self, window: int) -> Array:
        return np.flatnonzero(np.arange(len(self.order)) - self.first_rows >= window - 1)


def _time_name(series: Series) -> str:
    return "-".join(series.time) if len(series.time) > 1 else "".join(series.time)


def _arrange(table: Table, series: Series, table_format: TableFormat, moments: Parsed) -> _Timeline:
    moments, offsets = with_zones(table, series, table_format, moments)
    groups = Parsed("category", np.zeros(len(table), np.int32), [""])
    if series.group:
        groups = parse_column(table, series.group, "category", table_format)
        parse_required(table, series.group, groups)
        # By name, so that the order of the file's rows does not matter.
        ranks = {text: rank for rank, text in enumerate(sort_labels(groups.texts))}
        codes = np.array([ranks[text] for text in groups.texts], np.int32)[groups.values]
        groups = Parsed("category", codes, list(ranks))
    order = np.lexsort((moments.values, groups.values))
    repeats = np.flatnonzero((np.diff(moments.values[order]) == 0) & (np.diff(groups.values[order]) == 0))
    if len(repeats):
        by_clock = None if offsets.any() else order_repeated_hours(moments, groups.values, order, repeats)
        if by_clock is None:
            earlier = table.lines[order[repeats[0]]]
            fix = "Remove one of the rows" + (
                "."
                if series.group
                else " or, if the file holds several series, train with their column as `group`."
            )
            problem = f"repeats the time of {table.line_word} {earlier}. {fix}"
            raise table.error(series.time[-1], np.arange(len(table)) == order[repeats[0] + 1], problem)
        order = by_clock
    moments, groups = moments.select(order), groups.select(order)
    first_rows = np.searchsorted(groups.values, groups.values)
    last_rows = np.searchsorted(groups.values, groups.values, "right") - 1
    if not series.time:
        moments = Parsed("number", np.arange(len(table)) - first_rows + 1.0)
    return _Timeline(order, moments, offsets[order], groups, first_rows, last_rows)


def _scored_windows(timeline: _Timeline, series: Series, values: Array, source: str, notes: Notes) -> Array:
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
    _note_short_series(timeline, series.window + series.horizon, notes)
    scored: Array = ends[usable].astype(np.int32)
    return scored


def _note_short_series(timeline: _Timeline, length: int, notes: Notes) -> None:
    short = timeline.last_rows - timeline.first_rows + 1 < length
    notes.count(f"Series of fewer than {length:,} rows, left out", len(np.unique(timeline.first_rows[short])))


def _note_jumps(timeline: _Timeline, series: Series, notes: Notes) -> None:
    jumps = frequency.count_jumps(timeline.times.values, timeline.continues(), series)
    notes.count("Jumps in time, across which windows run as if there were none", jumps)


def _last_values(timeline: _Timeline, values: Array) -> Array:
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
    series = Series(
        options.window,
        options.horizon,
        options.time,
        options.group or "",
        date_order=tables.date_order_of(options),
    )
    if len(series.time) == 1:
        moments = tables.parse_time(table, series.time[0], options, table_format)
    else:
        moments = read_times(table, series, table_format, as_dates=True)
    timeline = _arrange(table, series, table_format, moments)
    target = _choose_target(table, options, table_format, needs, notes)
    values = task_of(target).read(table, table_format)[timeline.order]
    ends = _scored_windows(timeline, series, values, table.source, notes)

    parts, past = split_windows(ends, timeline.times.values, timeline.first_rows, options, split, notes)
    train = splits.rows_of(parts, splits.TRAIN)
    if not len(train):
        raise options.error(
            f"{table.source} is too short to leave a training window. Lower `horizon`.", "horizon"
        )

    step, unit = frequency.usual_step(timeline.times.select(past), np.diff(timeline.groups.values[past]) == 0)
    series = dataclasses.replace(series, date_order=moments.date_order, step=step, step_unit=unit)
    dates = timeline.times.values[past] if moments.type == "date" else None
    season = options.season or find_season(dates, values[past, 0], timeline.first_rows[past])
    series = dataclasses.replace(series, season=season)
    _note_jumps(timeline, series, notes)

    parsed = {_time_name(series): timeline.times} if moments.type == "date" else {}
    for name in table.columns:
        if name not in (*series.time, options.weights):
            column = tables.parse_input(table, name, options, table_format, needs, notes)
            if name == series.group:
                column = parse_column(table, name, "category", table_format)
            parsed[name] = timeline.column(name, column, notes)
    parsed = {name: column for name, column in parsed.items() if name not in options.ignore}
    columns = fit_columns(parsed, past, options, needs, notes, trend=False)

    # A target's `log` is for its past values, which are an input. The forecast is a change from the last.
    encodings = [
        "standard" if options.features.columns.get(name) == "standard" else None for name in target.names
    ]
    target = task_of(target).fit(values[past], needs, encodings)
    stored = _store_targets(target, timeline, values)
    target = task_of(target, series.horizon).fit_forecast(stored, train, needs)
    preprocessing = Preprocessing("series", target, columns, table_format, series)
    arrays = features_of(preprocessing).store(parsed, notes) | stored
    if options.weights:
        # A window weighs what the row of its first target does.
        weights = tables.read_weights(table, options.weights, table_format, timeline.order[train + 1])
        arrays["weights"] = np.roll(weights[timeline.order], -1)
    validation, test = (
        None if path is None else read_series(preprocessing, path, notes, True)
        for path in (options.validation_path, options.test_path)
    )
    dataset = divide(preprocessing, arrays, parts, test, written=None, **timeline.origins())
    dataset = dataclasses.replace(dataset, refit_rows=ends if split.backtest else None)
    return with_validation(dataset, validation)


def _store_targets(target: Target, timeline: _Timeline, values: Array) -> dict[str, Array]:
    last = task_of(target).store(_last_values(timeline, values))
    if not target.holds_indexes:
        last = np.where(np.isnan(last), np.array(target.means, np.float32), last)
    return {"targets": task_of(target).store(values), "last": last}


def read_series(
    preprocessing: Preprocessing, source: Any, notes: Notes, labelled: bool, keep: Sequence[str] = ()
) -> Examples:
    """Every window that can be scored or, unless `labelled`, every window up to the last row."""
    series, target, table_format = preprocessing.series, preprocessing.target, preprocessing.table_format
    inputs = [column for column in features_of(preprocessing).columns if column.name != _time_name(series)]
    group = [series.group] if series.group else []
    names = [*series.time, *group, *(column.name for column in inputs), *target.names]
    table = read_table(source, tables.request_for(preprocessing, names, [*group, *keep]), notes)
    require_columns(table, [*names, *keep])
    table = without_filler(table, notes, tables.known_labels(preprocessing))
    table = settle_doubts(table, preprocessing, notes)
    moments = read_times(table, series, table_format, as_dates=series.step_unit != "number")
    timeline = _arrange(table, series, table_format, moments)
    values = task_of(target).read(table, table_format)[timeline.order]
    if spacings := frequency.other_spacing(timeline.times.values, timeline.continues(), series):
        found, expected = spacings
        raise DataError(
            f"The rows of {table.source} are {found} apart, "
            f"but the model was trained on rows {expected} apart."
        )
    _note_jumps(timeline, series, notes)
    if (is_empty := np.isnan(values).all(axis=0)).any():
        raise DataError(
            f"{table.source} has no past values of '{target.names[is_empty.argmax()]}' to forecast from."
        )
    if labelled:
        ends = _scored_windows(timeline, series, values, table.source, notes)
    else:
        ends = timeline.window_ends(series.window).astype(np.int32)
        if not len(ends):
            longest = int((timeline.last_rows - timeline.first_rows).max()) + 1
            raise DataError(
                f"A forecast needs {series.window:,} rows, but {table.source} has only {longest:,}."
            )
        _note_short_series(timeline, series.window, notes)

    parsed = {_time_name(series): timeline.times}
    for column in inputs:
        parsed[column.name] = timeline.column(column.name, column.parse(table), notes)
    arrays = features_of(preprocessing).store(parsed, notes) | _store_targets(target, timeline, values)
    labels = _forecast_labels(table, timeline, series, ends, keep)
    return Examples(preprocessing, arrays, ends, labels, timeline.origins())


def _forecast_labels(
    table: Table, timeline: _Timeline, series: Series, ends: Array, keep: Sequence[str]
) -> dict[str, Array]:
    """The series, time and kept cells of the row that each forecast is for, if that row exists."""
    steps = np.tile(np.arange(1, series.horizon + 1), len(ends))
    origins = np.repeat(ends, series.horizon)
    rows = np.minimum(origins + steps, timeline.last_rows[origins])
    beyond = origins + steps - rows
    labels = {}
    if series.group:
        labels[series.group] = np.array(timeline.groups.texts, object)[timeline.groups.values[rows]]
    moments = np.where(
        beyond > 0,
        frequency.advance(timeline.times.values[rows], beyond, series),
        timeline.times.values[rows],
    )
    labels[series.time[0] if len(series.time) == 1 else "time"] = frequency.time_labels(
        moments, series, timeline.zone_offsets[rows]
    )
    if series.horizon > 1:
        labels["steps_ahead"] = steps
    for name in keep:
        labels.setdefault(
            name, np.where(beyond > 0, "", table.columns[name].as_strings()[timeline.order[rows]])
        )
    return labels
