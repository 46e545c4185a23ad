"""Cells of a later table that can be read in two ways, where the model knows something of them."""

import dataclasses
from collections.abc import Collection

import numpy as np

from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import label_key, labels_alike
from trainer.data.parsing.numerals import read_numbers
from trainer.data.parsing.quantities import split_unit
from trainer.data.preprocessing import Column, Number, Preprocessing
from trainer.data.readers.cells import NUMERIC, Cells, Table, number_text, recode

# The texts that pandas reads as missing by default.
_PANDAS_MARKERS = (
    *("", "NA", "N/A", "n/a", "None", "NULL", "null", "NaN", "nan", "-NaN", "-nan", "<NA>"),
    *("#N/A", "#N/A N/A", "#NA", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
_MARKS = {"point": ".", "comma": ","}
# The decimal mark that goes with a separator.
_USUAL_MARKS = {",": "point", ";": "comma"}
_AS_TEXT = "Pass the file's path, or read it with pandas.read_csv(path, dtype=str, keep_default_na=False)."


def settle_doubts(table: Table, preprocessing: Preprocessing, notes: Notes) -> Table:
    columns = dict(table.columns)
    if table.has_nulls:
        for column in preprocessing.category_columns:
            columns[column.name] = _restore_labels(column, columns[column.name], notes)
        _check_classes(table, preprocessing, notes)
    decimal = table.decimal or _decimal_mark(table, preprocessing, notes)
    return dataclasses.replace(table, columns=columns, decimal=decimal)


def _decimal_mark(table: Table, preprocessing: Preprocessing, notes: Notes) -> str:
    """The mark of a table that has only the likes of 4.125, or "" to keep that of the training file."""
    trained = preprocessing.table_format
    marks = (trained.decimal, "comma" if trained.decimal == "point" else "point")
    for column in preprocessing.columns if trained.decimal else ():
        texts = table.columns[column.name].texts[:500]
        if column.type != "number" or not texts:
            continue
        has_unit = trained.notation(column.name).unit
        readings = read_numbers([split_unit(text)[0] for text in texts] if has_unit else texts)
        if (differ := readings.is_number & (readings.values("point") != readings.values("comma"))).any():
            example = texts[differ.argmax()]
            usual = _USUAL_MARKS.get(table.separator)
            if usual and table.separator != trained.separator and _MARKS[usual] in example:
                return usual
            ours, other = (float(np.median(readings.values(mark)[differ])) for mark in marks)
            subject = f"{example!r} in {table.source} is read with a decimal"
            if not _is_typical(other, column.numbers[0]) or _is_typical(ours, column.numbers[0]):
                return ""
            if _is_outside(ours, column.numbers[0]):
                notes.add(f"{subject} {marks[1]}, as only that fits the training values.")
                return marks[1]
            if table.separator != trained.separator:
                notes.warn(
                    f"{subject} {marks[0]}, as in the training file. If that is wrong, write it with four "
                    "decimals, or with no thousands mark."
                )
            return ""
    return ""


def _is_typical(value: float, number: Number) -> bool:
    median = abs(number.fill * number.unit + number.offset)
    return median / 10 < abs(value) < median * 10


def _is_outside(value: float, number: Number) -> bool:
    low, high = number.bounds or (-np.inf, np.inf)
    return not low <= (value - number.offset) / number.unit <= high


def _restore_labels(column: Column, cells: Cells, notes: Notes) -> Cells:
    """A data frame has lost how a missing value or a number was spelled, and 007 may be 7 or None be NA."""
    is_number = cells.all_codes() == NUMERIC
    if cells.numbers is not None and (alike := labels_alike(column.categories)):
        for number in np.unique(cells.numbers[is_number]).tolist():
            if number == number and (labels := alike.get(label_key(number_text(number)))):
                notes.warn(
                    f"In column '{column.name}', the number {number_text(number)} may be any of "
                    f"{listed(labels)}. {_AS_TEXT}"
                )
    if not (labels := _lost_labels(cells, column.category_indexes)):
        return cells
    if len(labels) > 1:
        notes.warn(
            f"In column '{column.name}', a missing value may be any of the categories {listed(labels)}, "
            f"and is read as an empty cell. {_AS_TEXT}"
        )
        return cells
    codes, texts = cells.as_text()
    return Cells(*recode(codes, (text or labels[0] for text in texts)), None)


def _check_classes(table: Table, preprocessing: Preprocessing, notes: Notes) -> None:
    for name, classes in preprocessing.target.classes_by_name.items():
        if name in table.columns and (labels := _lost_labels(table.columns[name], classes)):
            notes.warn(
                f"In column '{name}', a missing value may be the class {listed(labels)}, "
                f"and is taken for no target. {_AS_TEXT}"
            )


def _lost_labels(cells: Cells, known: Collection[str]) -> list[str]:
    """The known labels that the column's missing values may have been."""
    labels = [marker for marker in _PANDAS_MARKERS if marker in known]
    if not any(labels) or not cells.is_empty().any():
        return []
    # Where one such text is left, none was turned into a missing value.
    return [] if any(text in _PANDAS_MARKERS for text in cells.texts if text) else labels
