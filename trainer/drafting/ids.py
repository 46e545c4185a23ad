"""Finding a column of ids that repeat, such as a customer's on each of their visits."""

import math
import re
from collections.abc import Sequence

import numpy as np

from trainer.data.parsing.columns import Parsed
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.columns import words_of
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
_CODE_NAME = re.compile(r"(id|no|nr|nbr|num|number|code|key|ref)$")
# Fewer groups or times than this cannot fill three parts.
FEWEST = 10
# With this many rows to each value, a code is a category that will be met again.
_ROWS_OF_CATEGORY = 8
# A target that varies less than this within each value of a code would be learned by heart.
_NEARLY_CONSTANT = 0.25


def is_named_as_id(name: str) -> bool:
    words = words_of(name)
    return bool(_ID_WORDS & set(words[-1:]) or words[:1] == ["id"] or _PERSON.fullmatch("".join(words)))


def repeated_ids(columns: Sequence[ColumnSurvey], target: Parsed, is_class: bool) -> list[ColumnSurvey]:
    """A number that is not named as an id is taken for one only for want of another."""
    codes = [each for each in columns if FEWEST <= each.distinct <= 0.98 * _rows(each) and holds_codes(each)]
    if ids := [each for each in codes if _is_id(each, target, is_class)]:
        return ids
    numbers = (each for each in codes if each.parsed.type == "number" and _has_many_values(each))
    return [each for each in numbers if _is_serial_number(each) and _is_arbitrary(each, target, is_class)][:1]


def _rows(column: ColumnSurvey) -> int:
    return round(len(column.parsed.values) * (1 - column.missing_fraction))


def _has_many_values(column: ColumnSurvey) -> bool:
    return column.distinct >= max(2 * FEWEST, math.sqrt(_rows(column)))


def _is_serial_number(column: ColumnSurvey) -> bool:
    """Whether it is named as a code, runs on in even steps, or always has the same six or more digits."""
    values = column.parsed.distinct()
    has_even_steps = np.ptp(values) < 2 * len(values) * np.diff(values).min()
    is_long = values[0] >= 1e5 and len(f"{values[0]:.0f}") == len(f"{values[-1]:.0f}")
    return bool(_CODE_NAME.search(column.name.lower()) or has_even_steps or is_long)


def _is_arbitrary(column: ColumnSurvey, target: Parsed, is_class: bool) -> bool:
    """Whether each value has its own target, and the next value a different one, as no measurement does."""
    repeats = _rows(column) >= 2 * column.distinct
    return (
        repeats
        and _fixes_target(column, target, is_class)
        and not follows_time(column.parsed, target, is_class)
    )


def _fixes_target(column: ColumnSurvey, target: Parsed, is_class: bool) -> bool:
    if spread_within(column.parsed, target, is_class) >= _NEARLY_CONSTANT:
        return False
    # A handful of rows of a rare class may each have a value to themselves by chance.
    sizes = np.unique(target.values[~target.is_missing()], return_counts=True)[1]
    return bool(sizes.sum() - sizes.max() >= 2 * FEWEST)


def _is_id(column: ColumnSurvey, target: Parsed, is_class: bool) -> bool:
    if are_emails(column):
        return True
    parsed, has_many_values = column.parsed, _has_many_values(column)
    texts = [text for text in parsed.texts[:100] if text]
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
        is_one_off = (is_named and _KINDS.isdisjoint(words)) or _rows(
            column
        ) < _ROWS_OF_CATEGORY * column.distinct
        return is_one_off or _fixes_target(column, target, is_class)
    return (is_code or not column.flaw) and gives_away(parsed, target, is_class)


def holds_codes(column: ColumnSurvey) -> bool:
    parsed = column.parsed
    return parsed.type == "category" or (parsed.type == "number" and not (parsed.values[:1000] % 1 > 0).any())


def are_emails(column: ColumnSurvey) -> bool:
    texts = column.parsed.texts[:100]
    return 2 * sum(bool(_EMAIL.fullmatch(text)) for text in texts) > len(texts)


def lies_in(column: ColumnSurvey, group: ColumnSurvey) -> bool:
    """Whether nearly every value has one group, so that no held-out row would have a known value."""
    known = ~column.parsed.is_missing() & ~group.parsed.is_missing()
    own, groups = (np.unique(each.parsed.values[known], return_inverse=True)[1] for each in (column, group))
    return len(np.unique(own * len(known) + groups)) <= 1.05 * column.distinct
