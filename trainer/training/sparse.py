"""The rows of a parameter that a step updates: all of them, or those of an embedding that the batch reads.

Shapes are fixed, so a sparse gradient has a slot for each look-up that a full batch makes. Of the slots with
one id, the last collects the gradient and updates the row. The others are skipped.
"""

import functools
import operator
from collections.abc import Sequence

from trainer import graph
from trainer.graph import BATCH, Tensor
from trainer.graph.operations import copy, last_occurrence, put, scatter_add

# Ranks add up whole numbers as float32, which is exact below this.
_EXACT = 2**24


class Rows:
    """Every row of a parameter, and of the variables that have a row for each of its own."""

    def __init__(self, gradient: Tensor) -> None:
        self.gradient = gradient

    def read(self, variable: Tensor) -> Tensor:
        return variable

    def written(self, variable: Tensor, rows: Tensor) -> Tensor:
        """The variable's update, from new values for what `read` gave."""
        return rows


class _ChosenRows(Rows):
    """The rows at those `ids` that are chosen. The gradient is zero at the others."""

    def __init__(self, gradient: Tensor, ids: Tensor, is_chosen: Tensor) -> None:
        super().__init__(gradient)
        self._ids, self._is_chosen = ids, is_chosen

    def read(self, variable: Tensor) -> Tensor:
        return graph.take(variable, self._ids)

    def written(self, variable: Tensor, rows: Tensor) -> Tensor:
        return put(variable, self._ids, self._is_chosen, rows)


def looked_up_rows(gradient: Tensor, batch_size: int, is_lazy: bool) -> Rows | None:
    """None for a parameter that is not only an embedding, and unless `is_lazy` for one that gains nothing."""
    if not (lookups := _lookups(gradient)):
        return None
    if batch_size * sum(graph.fixed_size(each.inputs[1].shape) for each in lookups) < gradient.size(0):
        return _by_slot(lookups, batch_size)
    return _by_row(gradient, lookups) if is_lazy else None


def _by_row(gradient: Tensor, lookups: Sequence[Tensor]) -> Rows:
    """For a table with fewer rows than there would be slots."""
    length, chosen = gradient.size(0), (each.inputs[1] for each in lookups)
    counts = (scatter_add(graph.full(ids.shape, 1), ids, 0, 0, length) for ids in chosen)
    return _ChosenRows(gradient, graph.arange(length), functools.reduce(operator.add, counts) > 0)


def _by_slot(lookups: Sequence[Tensor], batch_size: int) -> Rows:
    length = lookups[0].size(0)
    parts = [_listed(each.inputs[1], length, batch_size) for each in lookups]
    ids = copy(graph.concat([part.reshape(-1) for part in parts], 0))
    collectors, start, gradients = last_occurrence(ids, length), 0, []
    for lookup, part in zip(lookups, parts, strict=True):
        own = collectors.slice(0, start, graph.fixed_size(part.shape)).reshape(part.shape)
        gradients.append(
            scatter_add(lookup.inputs[0], graph.take(own, graph.arange(BATCH)), 0, 0, ids.size(0))
        )
        start += graph.fixed_size(part.shape)
    is_last = graph.equal(collectors, graph.arange(ids.size(0)))
    return _ChosenRows(functools.reduce(operator.add, gradients), ids, is_last)


def _lookups(gradient: Tensor) -> list[Tensor]:
    """The terms of a table's gradient, if each is that of a look-up by the batch."""
    terms, pending = [], [gradient]
    while pending:
        term = pending.pop()
        if term.op == "add":
            pending += reversed(term.inputs)
        elif term.op == "scatter_add" and term.args == (0, 0) and term.inputs[1].shape[:1] == (BATCH,):
            terms.append(term)
        else:
            return []
    return terms if gradient.ndim == 2 else []


def _listed(ids: Tensor, length: int, batch_size: int) -> Tensor:
    """The ids with no batch axis, and so the same on all ranks. A short batch repeats its first row."""

    def placed(values: Tensor) -> Tensor:
        return scatter_add(values, graph.arange(BATCH), 0, 0, batch_size)

    ids = graph.clip(ids, 0, length - 1)
    whole = placed(ids) if length <= _EXACT else placed(ids // _EXACT) * _EXACT + placed(ids % _EXACT)
    rows = graph.arange(batch_size)
    return graph.take(whole, graph.where(rows < graph.row_count(), rows, 0))
