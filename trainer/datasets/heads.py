"""A table's targets from cells to the stored array: those of one task, or of several heads side by side."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array, TableFormat, Target
from trainer.data.readers.cells import Table
from trainer.datasets.targets import choose_target, chosen_encodings
from trainer.errors import DataError
from trainer.features import cell_types
from trainer.tasks import task_of, tasks_of
from trainer.tasks.kinds import task_classes


class HeadError(DataError):
    """A column that its head cannot predict. A run shows it at the head's line."""

    head = ""


def choose_targets(
    table: Table, options: specs.TableConfig, table_format: TableFormat, needs: Needs, notes: Notes
) -> Target:
    def choose(names: Sequence[str], needs: Needs) -> Target:
        for name, task in itertools.product(names, task_classes().values()):
            if claimed := task.claim(table, name, options, table_format, needs, notes):
                if len(names) > 1:
                    raise DataError(f"Beside other targets, '{name}' needs a head of its own. Add `heads`.")
                return claimed
        return choose_target(table, names, cell_types(options.types), table_format, needs, notes)

    if not needs.heads:
        return choose(options.target, needs)
    heads = []
    for name in needs.heads:
        try:
            heads.append(choose([name], needs.of(name)))
        except DataError as error:
            located = HeadError(str(error))
            located.head = name
            raise located from None
    target = Target.of_heads(heads)
    columns = Counter(name for task in tasks_of(target) for name in task.probability_names)
    if clash := next((name for name, count in columns.items() if count > 1), None):
        raise DataError(f"{table.source}: two heads would both predict '{clash}'. Rename one's column.")
    return target


def read_targets(
    target: Target, table: Table, table_format: TableFormat, notes: Notes
) -> tuple[Table, Array]:
    """The rows that have a target, for any head, and their values as `Task.read` gives them."""
    parts = [task.read(table, table_format) for task in tasks_of(target)]
    values = np.concatenate(parts, axis=1) if target.heads else parts[0]
    if not np.isnan(values).any():
        return table, values
    has_each = [~np.isnan(part).any(axis=1) for part in parts]
    known = np.any(has_each, axis=0)
    if not known.any():
        raise DataError(f"{table.source} has no row with a target.")
    count = np.count_nonzero(known)
    if count < len(known):
        notes.count(f"Rows of {table.source} with no target, left out", len(known) - count)
    for head, has_own in zip(target.heads, has_each, strict=False):
        if lacking := count - np.count_nonzero(has_own):
            notes.count(f"Rows of {table.source} with no '{head.names[0]}', left to the other heads", lacking)
    return table.select(known), values[known]


def strata_of(target: Target, values: Array) -> Array | None:
    """Each row's class, for the first head that has classes. Rows that lack it are a class of their own."""
    if not target.heads:
        return task_of(target).strata(values)
    for head, span in zip(target.heads, target.stored_spans, strict=True):
        strata = task_of(head).strata(np.nan_to_num(values[:, span], nan=len(head.classes)))
        if strata is not None:
            return strata
    return None


def fit_target(target: Target, values: Array, features: specs.FeaturesConfig, needs: Needs) -> Target:
    """Fitted to the values of the training rows."""
    if not target.heads:
        return task_of(target).fit(values, needs, chosen_encodings(target, features, needs))
    heads = []
    for head, span, name in zip(target.heads, target.stored_spans, target.names, strict=True):
        own = values[~np.isnan(values[:, span.start]), span]
        if not len(own):
            raise DataError(f"No training row has the target '{name}'. Hold out fewer rows, or fill in more.")
        heads.append(fit_target(head, own, features, needs.of(name)))
    return dataclasses.replace(target, heads=tuple(heads))


def store_targets(target: Target, values: Array) -> Array:
    if not target.heads:
        return task_of(target).store(values).reshape(len(values), *target.shape)
    stored = np.empty(values.shape, np.float32)
    for head, span in zip(target.heads, target.stored_spans, strict=True):
        stored[:, span] = task_of(head).store(values[:, span])
    stored[np.isnan(values)] = np.nan
    return stored
