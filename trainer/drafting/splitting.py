"""Splitting a table by group or by time, where a random split would flatter the model."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.data import ColumnSurvey
from trainer.data.columns import Parsed
from trainer.data.dates import calendar_parts
from trainer.data.notes import listed
from trainer.drafting.columns import words_of
from trainer.drafting.draft import Draft
from trainer.drafting.leaks import follows_time, gives_away, spread_within

_ID_WORDS = {"id", "uid", "uuid", "guid", "email", "username"}
_PERSON = re.compile(
    r"(cust|customer|client|user|patient|subject|subj|person|participant|respondent|member|account|student"
    r"|employee|player|speaker|driver|donor|borrower)(id|no|nr|nbr|num|number|code|key|ref|name)?"
)
# Ids of things that later rows will name again.
_KINDS = {
    *(
        "store",
        "shop",
        "branch",
        "product",
        "item",
        "sku",
        "brand",
        "category",
        "type",
        "model",
        "department",
    ),
    *(
        "dept",
        "region",
        "zone",
        "district",
        "city",
        "state",
        "country",
        "location",
        "route",
        "supplier",
        "vendor",
    ),
}
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_HASH = re.compile(r"[0-9a-f-]{16,}", re.IGNORECASE)
_SERIAL = re.compile(r"(\D+)\d{3,}")
_TIME_NAME = re.compile(
    r"(t|ts|ds|dt|(unix|epoch|date)?_?time(_?stamp)?|unix|step|period|year|month|week|day)(_(n|no|nr|num|number))?"
    r"|.+_(at|ts|timestamp)"
)
# Fewer groups or times than this cannot fill three parts.
_FEWEST = 10
_MOST_SERIES_COLUMNS = 20
# With this many rows to each value, a code is a category that will be met again.
_ROWS_OF_CATEGORY = 8
# A target that varies less than this within each value of a code would be learned by heart.
_NEARLY_CONSTANT = 0.25


def is_named_as_id(name: str) -> bool:
    words = words_of(name)
    return bool(_ID_WORDS & set(words[-1:]) or words[:1] == ["id"] or _PERSON.fullmatch("".join(words)))


def choose_split(draft: Draft, surveyed: Mapping[str, ColumnSurvey], is_class: bool) -> None:
    """Set `split.group` or `split.time` if the data calls for one, unless the user has set either."""
    config = draft.read()
    options = config.data.options
    is_set = any(each.keys in (["split", "group"], ["split", "time"]) for each in draft.settings)
    if is_set or config.split.group or config.split.time:
        return
    target = surveyed[options.target[0]].parsed
    others = [each for each in surveyed.values() if each.name not in (*options.target, options.weights)]
    inputs = [each for each in others if each.name not in options.ignore]
    # A column that the user has said anything about is meant to be an input.
    wanted = {*options.types, *options.features.columns}
    ids = [each for each in others if each.name not in wanted and _is_repeated_id(each, target, is_class)]
    times = [each for each in inputs if _could_be_time(each, is_alone=len(inputs) == 1)]

    time = next((each for each in times if follows_time(each.parsed, target, is_class)), None)
    if not time and not ids:
        time = next((each for each in times if _tells_in_part(each, inputs, target, is_class)), None)
    needless = [each for each in ids if _are_emails(each)]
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
        needless = [
            each for each in ids if each is not group and (_are_emails(each) or _lies_in(each, group))
        ]
    if names := [each.name for each in needless if each.name not in options.ignore]:
        draft.note(f"Left out as ids that repeat: {listed(names)}.")
        draft.options["ignore"] = [*draft.options.get("ignore", ()), *names]


def _is_repeated_id(column: ColumnSurvey, target: Parsed, is_class: bool) -> bool:
    parsed = column.parsed
    rows = round(len(parsed.values) * (1 - column.missing_share))
    if not _FEWEST <= column.distinct <= 0.98 * rows or not _holds_codes(column):
        return False
    if _are_emails(column):
        return True
    texts = [text for text in parsed.texts[:100] if text]
    has_many_values = column.distinct >= max(2 * _FEWEST, math.sqrt(rows))
    words, is_named = words_of(column.name), is_named_as_id(column.name)
    is_person = is_named and any(map(_PERSON.fullmatch, ("".join(words), "".join(words[-2:]))))
    # Words under `subject` or `account` are kinds of them.
    if is_person and (has_many_values or all(re.search(r"\d", text) for text in texts)):
        return True
    if not is_named and (parsed.type != "category" or not has_many_values):
        return False
    if has_many_values and texts and all(map(_HASH.fullmatch, texts)):
        return True
    prefixes = {match and match[1] for match in map(_SERIAL.fullmatch, texts)}
    is_code = is_named or (len(prefixes) == 1 and None not in prefixes)
    if is_code and has_many_values:
        is_one_off = (is_named and _KINDS.isdisjoint(words)) or rows < _ROWS_OF_CATEGORY * column.distinct
        return is_one_off or spread_within(parsed, target, is_class) < _NEARLY_CONSTANT
    return (is_code or not column.flaw) and gives_away(parsed, target, is_class)


def _holds_codes(column: ColumnSurvey) -> bool:
    parsed = column.parsed
    return parsed.type == "category" or (parsed.type == "number" and not (parsed.values[:1000] % 1 > 0).any())


def _are_emails(column: ColumnSurvey) -> bool:
    texts = column.parsed.texts[:100]
    return 2 * sum(bool(_EMAIL.fullmatch(text)) for text in texts) > len(texts)


def _lies_in(column: ColumnSurvey, group: ColumnSurvey) -> bool:
    """Whether nearly every value has one group, so that no held-out row would have a known value."""
    known = ~column.parsed.is_missing() & ~group.parsed.is_missing()
    own, groups = (np.unique(each.parsed.values[known], return_inverse=True)[1] for each in (column, group))
    return len(np.unique(own * len(known) + groups)) <= 1.05 * column.distinct


def _could_be_time(column: ColumnSurvey, is_alone: bool) -> bool:
    parsed, words = column.parsed, words_of(column.name)
    if column.distinct < _FEWEST or column.missing_share > 0.5:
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
    series = [each for each in inputs if each is not time and _holds_codes(each) and each.distinct > 1]
    return gives_away(time.parsed, target, is_class) or any(
        follows_time(time.parsed, target, is_class, within=each.parsed)
        for each in sorted(series, key=lambda each: each.parsed.type != "category")[:_MOST_SERIES_COLUMNS]
    )
