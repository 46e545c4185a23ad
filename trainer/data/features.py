"""Fitting a table's input columns, and turning them into the `numbers` and `categories` arrays."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Literal, SupportsInt

import numpy as np

from trainer.config import Spec
from trainer.data.notes import Notes
from trainer.data.parsing import dates
from trainer.data.parsing.columns import Parsed, match_labels, parse_column, type_option
from trainer.data.preprocessing import UNKNOWN, Array, Column, Preprocessing
from trainer.data.readers.cells import Table
from trainer.data.statistics import fit_categories, fit_number, to_stored

Flaw = Literal["", "empty", "constant", "id", "free text"]

CATEGORY_ENCODINGS = ("one_hot", "embedding")
# Fewer rows than this say too little to call a column an id.
_ROWS_FOR_ID = 20
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|no|nr|key|index|uuid)$)|[a-z](Id|ID)$")
_ROWS_A_PASS = 1 << 12


def find_flaw(name: str, column: Parsed) -> Flaw:
    """Why a network can learn nothing general from a column, if that is so."""
    present = ~column.is_missing()
    known = column.values if present.all() else column.values[present]
    if not len(known):
        return "empty"
    if known.min() == known.max():
        return "constant" if present.all() else ""
    if len(known) < _ROWS_FOR_ID:
        return ""
    if column.type == "category":
        used = np.flatnonzero(np.bincount(known))
        if 2 * len(used) <= len(known):
            return ""
        spaces = np.mean([column.texts[code].count(" ") for code in used[:1000].tolist()])
        return "free text" if spaces >= 1 else "id"
    head = known[:1000]
    if column.type == "number" and (head == np.floor(head)).all() and len(np.unique(head)) == len(head):
        is_counter = np.ptp(known) < 1.5 * len(known)
        if (is_counter or _ID_NAME.search(name)) and len(np.unique(known)) == len(known):
            return "id"
    return ""


def fit_column(name: str, column: Parsed, features: Spec, notes: Notes, trend: bool = True) -> Column | None:
    """A column's statistics from its training rows, or None if it gives no feature."""
    flaw = find_flaw(name, column)
    if flaw == "empty":
        notes.add(f"Column '{name}' has no values in the training rows, and is left out.")
        return None
    if flaw:
        looks = {"constant": "is constant", "id": "looks like an id", "free text": "looks like free text"}
        notes.warn(f"Column '{name}' {looks[flaw]}. Consider listing it under `ignore`.")

    chosen = features.columns.get(name)
    fits = CATEGORY_ENCODINGS if column.type == "category" else ()
    if chosen and column.type != "number" and chosen not in fits:
        raise features.error(
            f"'{name}' is a {column.type} column, and {chosen} does not fit one.", "columns", name
        )
    if column.type == "category":
        is_embedded = (chosen or features.categories) == "embedding"
        limit = None if is_embedded else features.max_categories
        categories = fit_categories(column.values, column.texts, features.min_count, limit)
        size = features.embedding_size if is_embedded else 0
        return Column(name, "category", categories=categories, embedding_size=size)
    if chosen in CATEGORY_ENCODINGS:
        message = f"'{name}' is a number column. For {chosen}, set {type_option(name)}."
        raise features.error(message, "columns", name)
    if column.type == "date":
        numbers = [
            fit_number(dates.calendar_feature(column.values, part), "standard", features.bins, part)
            for part in dates.calendar_parts(column.values, trend)
        ]
        return Column(name, "date", column.date_order, tuple(numbers)) if numbers else None
    encoding = "standard" if column.type == "boolean" else chosen or features.numbers
    return Column(name, column.type, numbers=(fit_number(column.values, encoding, features.bins),))


def keep_encodings(
    fitted: tuple[Column, ...], earlier: tuple[Column, ...], notes: Notes
) -> tuple[Column, ...]:
    """An earlier model's columns if they are the fitted ones, since its weights fit no other encoding."""

    def form(columns: tuple[Column, ...]) -> object:
        encodings = {number.encoding for column in columns for number in column.numbers} - {"standard"}
        return encodings, {(column.name, column.type, column.embedding_size) for column in columns}

    if form(fitted) != form(earlier):
        return fitted
    notes.add("The columns keep the order, scales and categories of the model in start_from.")
    date_orders = {column.name: column.date_order for column in fitted}
    return tuple(dataclasses.replace(column, date_order=date_orders[column.name]) for column in earlier)


def parse_known_column(table: Table, column: Column, preprocessing: Preprocessing) -> Parsed:
    return parse_column(table, column.name, column.type, preprocessing.table_format, column.date_order)


def note_missing(name: str, count: SupportsInt, notes: Notes) -> None:
    notes.count("Missing values in {}, filled in from the training rows", count, name)


def note_out_of_range(name: str, count: SupportsInt, notes: Notes) -> None:
    notes.count("Values of {} well outside the range of the training rows", count, name)


def store_inputs(
    preprocessing: Preprocessing, parsed: Mapping[str, Parsed], notes: Notes
) -> dict[str, Array]:
    numbers, categories = [], []
    for column in preprocessing.columns:
        source = parsed[column.name]
        if column.type == "category":
            indexes = (match_labels(source.texts, column.categories) + UNKNOWN + 1)[source.values]
            unknown = np.count_nonzero(indexes == UNKNOWN)
            notes.count("Values of {} that were rare or unseen in training, pooled", unknown, column.name)
            categories.append(indexes)
            continue
        note_missing(column.name, np.count_nonzero(np.isnan(source.values)), notes)
        for number in column.numbers:
            values = dates.calendar_feature(source.values, number.part) if number.part else source.values
            numbers.append(to_stored(values, number.offset, number.unit))
            if number.bounds:
                low, high = number.bounds
                note_out_of_range(
                    column.name, np.count_nonzero((numbers[-1] < low) | (numbers[-1] > high)), notes
                )
    arrays = {"numbers": numbers, "categories": categories}
    return {name: _side_by_side(columns) for name, columns in arrays.items() if columns}


def _side_by_side(columns: list[Array]) -> Array:
    # A stretch of rows at a time, since filling one whole column after another misses the cache at every row.
    result = np.empty((len(columns[0]), len(columns)), columns[0].dtype)
    for index in range(math.ceil(len(result) / _ROWS_A_PASS)):
        rows = slice(index * _ROWS_A_PASS, (index + 1) * _ROWS_A_PASS)
        np.stack([column[rows] for column in columns], axis=1, out=result[rows])
    return result


def describe_columns(preprocessing: Preprocessing) -> list[tuple[str, str, str]]:
    """Each input column's name, its type and format, and its encoding, in words."""
    rows = []
    for column in preprocessing.columns:
        kind: str = column.type
        if column.type == "category":
            kind += f" ({len(column.categories):,} values)"
            encoding = f"embedding of {column.embedding_size}" if column.embedding_size else "one_hot"
        elif column.type == "date":
            kind += f" ({column.date_order.replace('_', ' ')})" if column.date_order else ""
            encoding = ", ".join(dict.fromkeys(number.part.split("_")[0] for number in column.numbers))
        else:
            has_comma = column.type == "number" and preprocessing.table_format.decimal == "comma"
            kind += " (decimal comma)" if has_comma else ""
            encoding = column.numbers[0].encoding
        rows.append((column.name, kind, encoding))
    return rows
