"""The draft that forecasts numbers: one MLP for all series, blended with classical rules."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from trainer.config import specs
from trainer.data.preprocessing import Preprocessing, Series
from trainer.data.series.season import longer_season
from trainer.datasets import Dataset
from trainer.drafting import columns
from trainer.drafting.budget import Recipe, counted_part, settle_epochs
from trainer.drafting.draft import Draft
from trainer.drafting.recipe import epochs_for, set_training
from trainer.layers.wiring import VIEWS


class _Size(NamedTuple):
    """The network for up to `windows` training windows, which reads ten seasons, up to `steps` rows."""

    windows: float
    width: int
    dropout: float
    weight_decay: float
    batch_size: int
    steps: int


_SIZES = (
    _Size(2000, 64, 0.3, 2, 32, 36),
    _Size(50_000, 128, 0.2, 2, 128, 72),
    _Size(math.inf, 128, 0.1, 0.1, 256, 120),
)
_STEPS, _MOST_EPOCHS, _LEARNING_RATE = 2500, 60, 3e-3
# The backtest should have this many windows in all, but no more than _MOST_ORIGINS in a series.
_BACKTEST_WINDOWS, _MOST_ORIGINS = 200, 50
_SHORTEST_WINDOW, _LONGEST_WINDOW = 32, 2100
# So many seasons, up to so many rows.
_SEASONS_IN_WINDOW = ((15, 60), (10, 156), (5, 260))
# The effect of a `future` column is learned in units of the window's scale, which a long window holds steady.
_STEADY_WINDOW = 400
# Values for each step of the other columns' past, for each step ahead, and within the decoder.
_PAST_WIDTH, _STEP_WIDTH, _DECODER_WIDTH = 2, 8, 32
_HISTORY, _PAST, _FUTURE, _CONSTANTS = VIEWS
_AT_ZERO = {"initializer": {"constant": 0}}


def draft_forecaster(draft: Draft, lengths: Sequence[int]) -> None:
    """`lengths` has the rows of each series."""
    draft.options["scaling"] = "window"
    draft.sections["loss"] = {"quantile": [0.1, 0.5, 0.9]}
    options = draft.read_options(specs.SeriesConfig)
    origins = min(math.ceil(_BACKTEST_WINDOWS / len(lengths)), _MOST_ORIGINS)
    draft.sections["split"] = {"validation": 0, "backtest": origins}
    # A name for each series would let the network memorize them. Several columns say what series share.
    if len(group := options.group or ()) == 1 and group[0] not in options.features.columns:
        draft.amendments["data.ignore"] = list(dict.fromkeys([*options.ignore, *group]))
    dataset, _ = columns.load(draft)
    series, windows = dataset.preprocessing.series, len(dataset.train)
    count = f"{len(lengths):,} series" if len(lengths) > 1 else "one series"
    season = f"a season of {series.season:,} rows" if series.season > 1 else "no season"
    draft.describe(f"Forecasts {columns.task_in_words(dataset)}, for {count} with {season}.")

    size = next(each for each in _SIZES if windows <= each.windows)
    draft.options |= {"season": series.season, "window": _window(series, int(max(lengths)))}
    # Windows are padded, so their length changes nothing else in the data set.
    series = dataclasses.replace(series, window=draft.read_options(specs.SeriesConfig).window)
    preprocessing = dataclasses.replace(dataset.preprocessing, series=series)
    draft.sections["layers"] = _layers(preprocessing, size)
    epochs = epochs_for(windows, size.batch_size, _STEPS, 1, _MOST_EPOCHS)
    epochs = settle_epochs(draft, _recipe(draft, dataset, preprocessing, epochs, size.batch_size))
    set_training(draft, _LEARNING_RATE, size.weight_decay, epochs, size.batch_size)
    draft.sections["optimizer"]["clip_norm"] = 1
    draft.comments |= {
        "window": "A forecast of the next `horizon` rows looks back at most `window` rows.",
        "split": "The latest horizons score the network and blend it with rules. Then it trains on all.",
        "layers": "The network reads the end of each window, and the rules all of it.",
        "training": "The weights are averaged over recent epochs.",
    }


def _window(series: Series, longest: int) -> int:
    """Long enough for the rules to learn each season, and no longer than the longest series."""
    season, longer = series.season, longer_season(series)
    wanted = [_SHORTEST_WINDOW, 3 * series.horizon, 3 * season]
    wanted += [min(seasons * season, rows) for seasons, rows in _SEASONS_IN_WINDOW]
    if series.future:
        wanted.append(_STEADY_WINDOW)
    if longest > 2 * longer:
        wanted.append(min(4 * longer, _LONGEST_WINDOW))
    return min(max(wanted), longest)


def _steps_read(series: Series, size: _Size) -> int:
    """More steps cost time, and are sooner memorized."""
    season, horizon = series.season, series.horizon
    wanted = [_SHORTEST_WINDOW, 3 * horizon, min(10 * season, size.steps), season + horizon]
    # A week of rows is worth reading, but a year of days is left to the rules.
    if (longer := longer_season(series)) <= 7 * season:
        wanted.append(min(longer + season, _LONGEST_WINDOW // 3))
    return min(max(wanted), series.window)


def _layers(preprocessing: Preprocessing, size: _Size) -> list[Any]:
    """After TiDE (Das et al., 2023): a dense encoder, a linear path, and one decoder for every step."""
    series, target = preprocessing.series, preprocessing.target
    recent = {"axis": 0, "start": -_steps_read(series, size)}
    layers: list[Any] = [{"slice": {**recent, "inputs": [_HISTORY]}}, {"flatten": {"name": "history"}}]
    joined = ["history", _CONSTANTS]
    if {each.name for each in preprocessing.columns} - {*target.names, series.time_name, *series.constants}:
        layers += [
            {"slice": {**recent, "inputs": [_PAST]}},
            {"linear": {"output_size": _PAST_WIDTH, **_AT_ZERO}},
            {"flatten": {"name": "others"}},
        ]
        joined.append("others")
    hidden = [{"linear": size.width}, "relu", {"dropout": size.dropout}]
    layers += [
        {"concat": {"inputs": joined}},
        {"sequential": {"name": "encoded", "repeat": 2, "layers": hidden}},
    ]
    if not series.future:
        return [*layers, {"concat": {"inputs": ["encoded", "history"]}}, {"linear": dict(_AT_ZERO)}]
    horizon, levels, targets = series.horizon, len(target.levels) or 1, len(target.names)
    direct = {"output_size": levels * horizon * targets, "inputs": ["history"], "name": "direct"}
    return [
        *layers,
        {"linear": horizon * _STEP_WIDTH},
        {"reshape": {"shape": [horizon, _STEP_WIDTH], "name": "steps"}},
        {"concat": {"inputs": ["steps", _FUTURE]}},
        {"linear": _DECODER_WIDTH},
        "relu",
        {"linear": levels * targets},
        {"reshape": [horizon, levels, targets]},
        {"permute": [1, 0, 2]},
        {"flatten": {"name": "decoded"}},
        {"linear": direct | _AT_ZERO},
        {"add": {"inputs": ["decoded", "direct"]}},
    ]


def _recipe(
    draft: Draft, dataset: Dataset, preprocessing: Preprocessing, epochs: int, batch_size: int
) -> Recipe:
    """A backtest trains twice: before its origins, and on all the history."""
    refitted = 0 if dataset.refit_rows is None else len(dataset.refit_rows)
    stored = sum(math.prod(array.shape[1:]) for array in dataset.train.arrays.values())
    held_out = len(dataset.validation) + len(dataset.test)
    part = counted_part(draft, preprocessing)
    return Recipe([part], len(dataset.train) + refitted, epochs, batch_size, held_out, stored)
