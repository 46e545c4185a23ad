"""The draft for a time series."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainer.config import specs
from trainer.data.notes import listed
from trainer.data.parsing.dates import DAY, read_clocks
from trainer.data.parsing.quantities import HOURS
from trainer.data.readers.header import name_key
from trainer.data.series.timestamps import QUARTER_NAMES, WEEK_NAMES
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting import columns
from trainer.drafting.budget import counted_recipe, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.forecaster import draft_forecaster
from trainer.drafting.recipe import epochs_for, set_training
from trainer.layers.ends import ends_in_activation
from trainer.tasks import target_need

_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")
_USUAL_WINDOW = 24


def draft_series(draft: Draft) -> None:
    surveyed = columns.survey(draft)
    if not columns.has_target(draft):
        options = draft.read_options(specs.SeriesConfig)
        roles = {*options.time, *(options.group or ()), *options.future}
        others = [name for name, column in surveyed.items() if name not in roles and not column.flaw]
        if len(others) != 1:
            raise columns.no_target(draft, surveyed)
        draft.options["target"] = others
    lengths = _settle_time(draft, surveyed)
    columns.leave_out_flawed(draft, surveyed.values())
    draft.options.setdefault("horizon", 1)
    if _forecasts_numbers(draft, surveyed):
        draft_forecaster(draft, lengths)
    else:
        _draft_recurrent(draft, surveyed, lengths)


def _forecasts_numbers(draft: Draft, surveyed: Mapping[str, ColumnSurvey]) -> bool:
    targets = draft.read_options(specs.SeriesConfig).target
    is_number = all(surveyed[name].parsed.type == "number" for name in targets if name in surveyed)
    config = draft.read_network()
    is_scalable = target_need(config.loss, config.layers) in ("infer", "values")
    return is_number and is_scalable and not ends_in_activation(config.layers)


def _draft_recurrent(draft: Draft, surveyed: Mapping[str, ColumnSurvey], lengths: Sequence[int]) -> None:
    """For classes, or the user's layers if they bound the output: neither can take a window's scale."""
    draft.options["window"] = _window(draft, surveyed, int(np.median(lengths)))
    draft.comments["window"] = "The network sees `window` rows, and forecasts the next `horizon`."

    dataset, loss = columns.load(draft)
    rows, target = len(dataset.train), dataset.preprocessing.target
    draft.describe(f"Forecasts {columns.task_in_words(dataset)}, from {rows:,} training windows.")
    hidden: list[object] = [{"gru": {"hidden_size": 32}}]
    if target.holds_indexes and target.shape:
        hidden += [
            {"linear": {"output_size": 32 * target.shape[0]}},
            {"reshape": {"shape": [-1, 32]}},
            "relu",
        ]
    draft.set_network(hidden, loss)
    batch_size = 32 if rows < 10_000 else 128
    epochs = epochs_for(rows, batch_size, 2000, 5, 200)
    epochs = settle_epochs(draft, counted_recipe(draft, dataset, epochs, batch_size))
    set_training(draft, 5e-3, min(300 / rows, 1), epochs, batch_size)
    draft.sections["optimizer"]["clip_norm"] = 1


def _settle_time(draft: Draft, surveyed: Mapping[str, ColumnSurvey]) -> Sequence[int]:
    """Where times repeat, find the rest of the date or the column of the series. Returns their lengths."""
    options = draft.read_options(specs.SeriesConfig)
    time, group = list(options.time), options.group or ()
    if len(time) == 1 and name_key(time[0]) == "year" and _repeats(surveyed, [*time, *group]):
        by_key = {name_key(name): name for name in surveyed}
        while len(time) < len(_DATE_PARTS) and _DATE_PARTS[len(time)] in by_key:
            time.append(by_key[_DATE_PARTS[len(time)]])
        if len(time) == 1:
            time += [by_key[key] for key in (*WEEK_NAMES, *QUARTER_NAMES) if key in by_key][:1]
    clocks = [name for name, column in surveyed.items() if name not in options.ignore and _is_clock(column)]
    is_day = len(time) == 1 and surveyed[time[0]].parsed.type == "date"
    if is_day and len(clocks) == 1 and _repeats(surveyed, [*time, *group]):
        time += clocks
    if len(time) > len(options.time):
        draft.amendments["data.time"] = time
        draft.note(f"The time is put together from {listed(time)}.")
    if time and not group and _repeats(surveyed, time):
        labels = [
            column
            for column in surveyed.values()
            if column.name not in (*time, *options.target) and _could_name_series(column)
        ]
        fitting = [column.name for column in labels if not _repeats(surveyed, [*time, column.name])]
        # A code and a name for the same series are one choice.
        if fitting and _count_distinct(surveyed, fitting) == min(surveyed[name].distinct for name in fitting):
            group, draft.options["group"] = (fitting[0],), fitting[0]
            draft.note(f"Times repeat, so each value of {group[0]!r} is taken for a series of its own.")
    if group:
        keys = np.stack([surveyed[name].parsed.values for name in group], axis=1)
        return list(np.unique(keys, axis=0, return_counts=True)[1])
    return [len(surveyed[options.target[0]].parsed.values)]


def _is_clock(column: ColumnSurvey) -> bool:
    is_named, texts = name_key(column.name) in ("hour", "hr"), column.parsed.texts[:100]
    if column.unit == HOURS:
        return not column.fault and bool((column.parsed.values <= DAY).all())
    if column.parsed.type == "number":
        return is_named and bool(np.isin(column.parsed.values, np.arange(25)).all())
    could_be = bool(texts) and (is_named or not any(map(str.isdigit, texts)))
    return could_be and not np.isnan(read_clocks(texts)).any()


def _could_name_series(column: ColumnSurvey) -> bool:
    values = column.parsed.values
    is_code = column.parsed.type == "category" or bool((values == np.floor(values)).all())
    # Series of one table cover much the same times, so a measurement would give far more uneven counts.
    counts = np.unique(values, return_counts=True)[1]
    is_even = column.parsed.type == "category" or 2 * counts.min() >= counts.max()
    return is_code and is_even and not column.missing_fraction and 1 < column.distinct <= len(values) / 4


def _repeats(surveyed: Mapping[str, ColumnSurvey], names: Sequence[str | None]) -> bool:
    return _count_distinct(surveyed, names) < len(next(iter(surveyed.values())).parsed.values)


def _count_distinct(surveyed: Mapping[str, ColumnSurvey], names: Sequence[str | None]) -> int:
    keys = np.stack([surveyed[name].parsed.values for name in names if name], axis=1)
    return len(np.unique(keys, axis=0))


def _window(draft: Draft, surveyed: Mapping[str, ColumnSurvey], length: int) -> int:
    """A whole number of cycles where the spacing suggests one, and short beside the series."""
    options, window = draft.read_options(specs.SeriesConfig), _USUAL_WINDOW
    if len(options.time) == 1 and (time := surveyed[options.time[0]].parsed).type == "date":
        moments = np.unique(time.values[~time.is_missing()])
        step = float(np.median(np.diff(moments))) if len(moments) > 1 else 0.0
        window = {DAY: 28, DAY / 48: 48, DAY / 96: 96, 7 * DAY: 52}.get(step, window)
    return max(min(max(window, 2 * int(options.horizon)), length // 5), 1)
