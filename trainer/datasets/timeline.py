"""The rows of a table in order of series and time, and the same on a regular grid of times."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import Parsed, parse_column, parse_required
from trainer.data.preprocessing import Array, Series, TableFormat
from trainer.data.readers.cells import Table
from trainer.data.series import frequency
from trainer.data.series.timestamps import order_repeated_hours, with_zones
from trainer.errors import DataError
from trainer.tasks.classification import sort_labels

ABSENT = -1
# A grid may have this many steps, or else this many for each row of the table.
_MOST_STEPS, _MOST_STEPS_A_ROW = 20_000_000, 3


@dataclass(frozen=True)
class Timeline:
    """Steps by series and then by time. `order` has each one's row of the table, or `ABSENT`.

    `keys` has, for each group column, the cell of each series.
    """

    order: Array
    times: Parsed
    zone_offsets: Array
    groups: Parsed
    keys: dict[str, Array]
    first_rows: Array
    last_rows: Array

    def latest(self, is_known: Array) -> Array:
        """For each step, the latest known one of its series so far, or else the series' first."""
        rows = np.arange(len(is_known), dtype=np.int32)
        return np.maximum.accumulate(np.where(is_known | (rows == self.first_rows), rows, 0))

    def filled(self, values: Array) -> Array:
        """Sorted values, with each gap taking the latest earlier value of its series."""
        result: Array = values[self.latest(~np.isnan(values))]
        return result

    def column(self, name: str, column: Parsed, notes: Notes) -> Parsed:
        column = column.select(self.order)
        if column.type == "category" or not (gaps := np.count_nonzero(np.isnan(column.values))):
            return column
        values = self.filled(column.values)
        gaps -= np.count_nonzero(np.isnan(values))
        notes.count("Missing values in {}, filled in with the one before", gaps, name)
        return dataclasses.replace(column, values=values)

    def sorted(self, values: Array) -> Array:
        """The table's float values at each step, with NaN at an absent one."""
        result: Array = values[self.order]
        result[self.order == ABSENT] = np.nan
        return result

    def continues(self) -> Array:
        """Whether each row but the first is of the same series as the one before."""
        same: Array = np.diff(self.groups.values) == 0
        return same

    def origins(self) -> dict[str, Array]:
        return {"time": self.times.values, "series": np.array(self.groups.texts, object)[self.groups.values]}

    def window_ends(self, window: int) -> Array:
        return np.flatnonzero(np.arange(len(self.order)) - self.first_rows >= window - 1)

    def last_known(self, values: Array) -> Array:
        """For each step, its series' last with a target, or -1. All after that is the future."""
        is_known = has_target(values)
        last = self.latest(is_known)[self.last_rows]
        return np.where(is_known[last], last, np.int32(-1))

    def others(self, rows: Array) -> str:
        """The names of the series that have none of these rows."""
        codes = np.setdiff1d(np.arange(len(self.groups.texts)), self.groups.values[rows])
        return listed([self.groups.texts[code] for code in codes.tolist()]) if len(codes) else ""

    def on_grid(self, series: Series, source: str) -> "Timeline":
        """With a step for each absent time, and with padding before and after each series.

        No window or horizon reaches further than `reach` into a gap, so a longer one is cut to that. The
        padding between two series is such a gap, and belongs to the first.
        """
        reach = max(series.window - 1, series.horizon)
        distances = frequency.steps_between(self.times.values, series, self.zone_offsets)
        gaps = np.append(np.where(self.continues(), np.clip(distances - 1, 0, reach), reach), series.horizon)
        lengths = gaps.astype(np.int64) + 1
        lengths[0] += series.window - 1
        if (total := int(lengths.sum())) > max(_MOST_STEPS, _MOST_STEPS_A_ROW * len(gaps)):
            raise DataError(
                f"With their gaps and padding, the {len(gaps):,} rows of {source} take {total:,} steps. "
                "Lower `window`, or add the rows up over longer periods."
            )
        rows = np.repeat(np.arange(len(gaps), dtype=np.int32), lengths)
        places = (np.cumsum(lengths) - gaps - 1).astype(np.int32)
        beyond = np.arange(total, dtype=np.int32) - places[rows]
        absent, times, order = np.flatnonzero(beyond), self.times.values[rows], self.order[rows]
        offsets, order[absent] = self.zone_offsets[rows], ABSENT
        times[absent] = frequency.advance(times[absent], beyond[absent], series, offsets[absent])
        groups = self.groups.select(rows)
        moments = dataclasses.replace(self.times, values=times)
        return Timeline(order, moments, offsets, groups, self.keys, *_bounds(groups.values))


def has_target(values: Array) -> Array:
    """Whether each step has any of its targets."""
    return np.asarray(~np.isnan(values).all(axis=1))


def arrange(table: Table, series: Series, table_format: TableFormat, moments: Parsed) -> Timeline:
    moments, offsets = with_zones(table, series, table_format, moments)
    groups, keys = _read_groups(table, series, table_format)
    order = np.lexsort((moments.values, groups.values))
    repeats = np.flatnonzero((np.diff(moments.values[order]) == 0) & (np.diff(groups.values[order]) == 0))
    if len(repeats):
        by_clock = None if offsets.any() else order_repeated_hours(moments, groups.values, order, repeats)
        if by_clock is None:
            earlier = table.lines[order[repeats[0]]]
            fix = "Remove one of the rows" + (
                " or, if another column also tells series apart, list it under `group`."
                if series.group
                else " or, if the file holds several series, train with their column as `group`."
            )
            problem = f"repeats the time of {table.line_word} {earlier}. {fix}"
            raise table.error(series.time[-1], np.arange(len(table)) == order[repeats[0] + 1], problem)
        order = by_clock
    moments, groups = moments.select(order), groups.select(order)
    first_rows, last_rows = _bounds(groups.values)
    if not series.time:
        moments = Parsed("number", np.arange(len(table)) - first_rows + 1.0)
    return Timeline(order.astype(np.int32), moments, offsets[order], groups, keys, first_rows, last_rows)


def _bounds(groups: Array) -> tuple[Array, Array]:
    """The first and the last row of each row's series."""
    counts = np.bincount(groups)
    stops = np.cumsum(counts)
    return np.repeat((stops - counts).astype(np.int32), counts), np.repeat(stops.astype(np.int32) - 1, counts)


def _read_groups(table: Table, series: Series, table_format: TableFormat) -> tuple[Parsed, dict[str, Array]]:
    """Each row's series, numbered by name so that the order of the file's rows does not matter."""
    codes = np.zeros(len(table), np.int32)
    keys: dict[str, Array] = {}
    for name in series.groups:
        column = parse_required(table, name, parse_column(table, name, "category", table_format))
        ranks = {text: rank for rank, text in enumerate(sort_labels(column.texts))}
        pairs = codes * np.int64(len(ranks)) + np.array([ranks[text] for text in column.texts])[column.values]
        distinct = np.unique(pairs)
        codes = np.searchsorted(distinct, pairs).astype(np.int32)
        keys = {other: cells[distinct // len(ranks)] for other, cells in keys.items()}
        keys[name] = np.array(list(ranks), object)[distinct % len(ranks)]
    names = [" / ".join(cells) for cells in zip(*keys.values(), strict=True)]
    return Parsed("category", codes, names or [""]), keys
