"""Splitting a table by group or by time, where a random split would flatter the model."""

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.config import specs
from trainer.data.notes import listed
from trainer.data.parsing.columns import Parsed
from trainer.data.parsing.dates import calendar_parts, compose_dates
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.columns import words_of
from trainer.drafting.draft import Draft
from trainer.drafting.ids import FEWEST, are_emails, holds_codes, lies_in, repeated_ids
from trainer.drafting.leaks import follows_time, gives_away, spread_within

_TIME_NAME = re.compile(
    r"(t|ts|ds|dt|(unix|epoch|date)?_?time(_?stamp)?|unix|step|period|year|month|week|day)(_(n|no|nr|num|number))?"
    r"|.+_(at|ts|timestamp)"
)
_MOST_SERIES_COLUMNS = 20
_CALENDAR = ("year", "month", "day", "hour")
# One year each for training, validation and test.
_FEWEST_YEARS = 3


def choose_split(draft: Draft, surveyed: Mapping[str, ColumnSurvey], is_class: bool) -> None:
    """Set `split.group` or `split.time` if the data calls for one, unless the user has set either."""
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    is_set = any(each.keys in (["split", "group"], ["split", "time"]) for each in draft.settings)
    if is_set or config.split.group or config.split.time:
        return
    target = surveyed[options.target[0]].parsed
    others = [each for each in surveyed.values() if each.name not in (*options.target, options.weights)]
    inputs = [each for each in others if each.name not in options.ignore]
    # A column that the user has said anything about is meant to be an input.
    wanted = {*options.types, *options.features.columns}
    ids = repeated_ids([each for each in others if each.name not in wanted], target, is_class)
    times = [each for each in inputs if _could_be_time(each, is_alone=len(inputs) == 1)]

    time = next((each for each in times if follows_time(each.parsed, target, is_class)), None)
    if not time and not ids:
        time = next((each for each in times if _tells_in_part(each, inputs, target, is_class)), None)
    if not time and (calendar := _calendar(inputs)) and follows_time(calendar[1], target, is_class):
        if calendar[0].distinct >= _FEWEST_YEARS:
            time = calendar[0]
        elif not ids:
            draft.warn(
                "Rows that are close in time have much the same target, so a random split flatters the "
                "model. Add a column with the whole date, or run init with --time to forecast."
            )
    needless = [each for each in ids if are_emails(each)]
    if time:
        draft.amendments["split.time"] = time.name
        draft.note(
            f"Rows that are close in {time.name!r} have much the same target, so the latest are held out. To "
            "forecast from earlier values, run init with --time."
        )
    elif ids:
        # Of two ids that tell the same, the one with fewer values contains the other.
        group = min(
            ids, key=lambda each: (round(spread_within(each.parsed, target, is_class), 1), each.distinct)
        )
        draft.amendments["split.group"] = group.name
        draft.note(
            f"{group.name!r} is an id that repeats, so each one's rows stay on one side of the split, and it "
            "is no input. To keep it as one, give it a type."
        )
        needless = [each for each in ids if each is not group and (are_emails(each) or lies_in(each, group))]
    if names := [each.name for each in needless if each.name not in options.ignore]:
        draft.note(f"Left out as ids that repeat: {listed(names)}.")
        draft.options["ignore"] = [*draft.options.get("ignore", ()), *names]


def _calendar(inputs: Sequence[ColumnSurvey]) -> tuple[ColumnSurvey, Parsed] | None:
    """The year, and the times that it makes with columns called month, day and hour."""
    by_name = {each.name.lower(): each for each in inputs if each.parsed.type == "number"}
    parts = [by_name[name] for name in itertools.takewhile(by_name.__contains__, _CALENDAR)]
    if len(parts) < 2:
        return None
    return parts[0], Parsed("date", compose_dates([each.parsed.values for each in parts]))


def _could_be_time(column: ColumnSurvey, is_alone: bool) -> bool:
    parsed, words = column.parsed, words_of(column.name)
    if column.distinct < FEWEST or column.missing_fraction > 0.5:
        return False
    if parsed.type == "date":
        # Under a split by time a date keeps only its cycles, and the network needs some input.
        leaves_input = not is_alone or bool(calendar_parts(parsed.values, trend=False))
        return leaves_input and not {"birth", "born", "dob", "birthday", "birthdate"} & set(words)
    if parsed.type != "number" or not _TIME_NAME.fullmatch("_".join(words)):
        return False
    # A duration or a day of the month goes by the same names, but does not put the file in order.
    steps = np.diff(parsed.values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _tells_in_part(
    time: ColumnSurvey, inputs: Sequence[ColumnSurvey], target: Parsed, is_class: bool
) -> bool:
    """Whether the target goes with each single time, or follows time in each of several series."""
    series = [each for each in inputs if each is not time and holds_codes(each) and each.distinct > 1]
    return gives_away(time.parsed, target, is_class) or any(
        follows_time(time.parsed, target, is_class, within=each.parsed)
        for each in sorted(series, key=lambda each: each.parsed.type != "category")[:_MOST_SERIES_COLUMNS]
    )
