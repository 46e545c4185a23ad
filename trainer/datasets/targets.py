"""Deciding which task a table's target columns make."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import (
    Parsed,
    infer_type,
    label_key,
    merge_spellings,
    parse_column,
    type_option,
)
from trainer.data.parsing.numerals import BOOLEANS, are_long_codes
from trainer.data.preprocessing import Array, CellType, TableFormat, Target
from trainer.data.readers.cells import Table, number_text
from trainer.errors import DataError
from trainer.formatting import in_full
from trainer.tasks import for_loss, task_of
from trainer.tasks.classification import sort_labels

# With no loss given, up to this many distinct whole numbers are classes.
FEW_CLASSES = 20
LABEL = "label"


def are_few_whole_numbers(distinct: Array) -> bool:
    return len(distinct) <= FEW_CLASSES and bool((distinct == np.floor(distinct)).all())


def are_continuous(distinct: Array, count: int) -> bool:
    """Whether `count` numbers with these sorted distinct values are measurements and not labels."""
    if (distinct != np.floor(distinct)).any():
        return True
    is_sparse = float(distinct[-1]) - float(distinct[0]) >= 2 * len(distinct)
    return len(distinct) > FEW_CLASSES and (
        2 * len(distinct) > count or (is_sparse and 10 * len(distinct) > count)
    )


def choose_target(
    table: Table,
    names: Sequence[str],
    types: Mapping[str, CellType],
    table_format: TableFormat,
    needs: Needs,
    notes: Notes,
) -> Target:
    """The target as its columns and the loss describe it, before any scale is fitted."""
    return for_loss(_plain_target(table, names, types, table_format, needs, notes), needs.loss)


def _plain_target(
    table: Table,
    names: Sequence[str],
    types: Mapping[str, CellType],
    table_format: TableFormat,
    needs: Needs,
    notes: Notes,
) -> Target:
    columns = []
    for name in names:
        kind = types.get(name) or infer_type(table, name, table_format)
        if name not in types and needs.target != "values" and are_long_codes(table.columns[name].texts):
            kind = "category"
        if kind == "date":
            raise DataError(f"{table.source}: the target '{name}' holds dates, which cannot be predicted.")
        columns.append(parse_column(table, name, kind, table_format))
        if columns[-1].is_missing().all():
            raise DataError(f"{table.source}: the target '{name}' has no values.")
    if len(names) > 1:
        return _several_targets(table, tuple(names), columns, needs)

    name, column = names[0], columns[0]
    if needs.target == "values":
        if column.type == "category":
            raise DataError(
                f"{table.source}: the loss needs numbers, but the target '{name}' holds the categories "
                f"{listed(column.texts, 4)}. Use a class loss, such as cross_entropy."
            )
        return Target("values", (name,), (1,))
    if column.type == "category" and name not in types:
        column = merge_spellings(name, column, notes)
        _check_labels(table, name, column, notes)
    distinct, count = column.distinct(), int(np.count_nonzero(~column.is_missing()))
    if column.type == "number":
        is_declared = types.get(name) == "number"
        if needs.target == "infer" and (is_declared or not are_few_whole_numbers(distinct)):
            return Target("values", (name,), (1,))
        if needs.target == "yes_no" and len(distinct) > 2 and distinct[0] >= 0 and distinct[-1] <= 1:
            return Target("yes_no", (name,), (1,))
        if are_continuous(distinct, count):
            raise DataError(
                f"{table.source}: the loss needs classes, but the target '{name}' is continuous, with "
                f"{len(distinct):,} values from {in_full(distinct[0])} to {in_full(distinct[-1])}. "
                f"Use mean_squared_error, or if they are classes, set {type_option(name)}."
            )
    elif name not in types and len(distinct) > max(FEW_CLASSES, count / 2):
        raise DataError(
            f"{table.source}: the target '{name}' has {len(distinct):,} different texts in {count:,} "
            f"rows, such as {listed(column.texts, 3)}. For classes, set {type_option(name)}. "
            f"For several labels in a cell, set `multi_label: {{{name}: ';'}}` with their separator."
        )
    classes = _labels_as_written(table, name, column, distinct)
    return class_target(f"{table.source}: the target '{name}'", name, classes, needs)


def class_target(subject: str, name: str, classes: Sequence[str], needs: Needs) -> Target:
    """One label an example: a class, or for a yes/no loss, the second of two."""
    if len(classes) < 2:
        raise DataError(f"{subject} has only the class {listed(classes)}, and training needs two or more.")
    if needs.target != "yes_no":
        return Target("classes", (name,), (), "int32", tuple(classes))
    if len(classes) > 2:
        raise DataError(
            f"{subject} has {len(classes):,} classes ({listed(classes, 4)}), but binary_cross_entropy "
            "takes two. Use cross_entropy."
        )
    return Target("yes_no", (name,), (1,), classes=tuple(classes))


def _labels_as_written(table: Table, name: str, column: Parsed, distinct: Array) -> list[str]:
    if column.type == "category":
        return sort_labels([column.texts[code] for code in distinct.tolist()])
    spellings: dict[str, str] = {}
    for text in table.columns[name].texts:
        spellings.setdefault(
            number_text(float(BOOLEANS.get(text.lower(), math.nan))) or label_key(text), text
        )
    return [spellings.get(number_text(value), number_text(value)) for value in distinct.tolist()]


def _several_targets(table: Table, names: tuple[str, ...], columns: Sequence[Parsed], needs: Needs) -> Target:
    for name, column in zip(names, columns, strict=True):
        if column.type == "category":
            raise DataError(
                f"{table.source}: several targets must each be numbers or yes/no, but '{name}' holds "
                f"{listed(column.texts, 4)}. To predict each in its own way, give a table `heads`."
            )
    if needs.target == "classes":
        raise DataError(
            f"{table.source}: this loss takes one column of classes, but there are {len(names)} targets. Use "
            "binary_cross_entropy for yes/no columns, or cross_entropy for one probability a class."
        )
    if needs.target == "soft_labels":
        return Target("soft_labels", (LABEL,), (len(names),), classes=names)
    kind = needs.target
    if kind == "infer":
        are_flags = all(np.isin(column.values[~column.is_missing()], (0, 1)).all() for column in columns)
        kind = "yes_no" if are_flags else "values"
    return Target(kind, names, (len(names),))


def _check_labels(table: Table, name: str, column: Parsed, notes: Notes) -> None:
    labels = set(column.texts)
    for code, label in enumerate(column.texts):
        if label and not label_key(label):
            notes.add(f"{label!r} is taken for a class. If it means no target, list it under `missing`.")
        elif label.endswith(".") and label[:-1] in labels:
            problem = f"is all but the class {label[:-1]!r}. Correct it, or set {type_option(name)}."
            raise table.error(name, column.values == code, problem)


def chosen_encodings(target: Target, features: specs.FeaturesConfig, needs: Needs) -> list[str | None]:
    """What `features.columns` says of each target column of a table. Refuses what cannot be obeyed."""
    for name in target.columns:
        encoding = features.columns.get(name)
        if encoding is None or needs.resumed:
            continue
        if fault := task_of(target).encoding_fault(name, encoding):
            raise features.error(fault, "columns", name)
    return [features.columns.get(name) for name in target.columns]
