"""Kernels: loop nests that store expressions. A list of them is all that a backend has to run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from trainer.compiler.expressions import Buffer, Expression, Load, Reduce
from trainer.compiler.index import ZERO, Axis, Guards, Index, IrNode, Quotient, substitute, undecided, walk
from trainer.graph.computation import Precision

# Axes with these names are set by the run: the rows of a batch, their count, and a loop's time.
BATCH_AXIS, ROW_COUNT, TIME = "batch", "rows", "time"


class Store(NamedTuple):
    buffer: Buffer
    offset: Index
    value: Expression


@dataclass(frozen=True)
class Kernel:
    """For each point of `axes`, in any order: run the reductions, compute every value, then store them.

    Each reduction's term is its identity wherever a guard fails, so a backend may skip those points.
    A kernel whose store moves along the reduce axes is a scatter: it stores at each of their points, in
    order, that passes the guards. Rows past the row count may be computed, and nothing reads them.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    reduce_axes: tuple[Axis, ...] = ()
    guards: Guards = ()
    label: str = field(default="", compare=False)
    precision: Precision = "float32"
    """What a backend has chosen to round the factors of a contraction to."""

    @cached_property
    def nodes(self) -> list[IrNode]:
        return walk([*(part for store in self.stores for part in store), *self.guards])

    @cached_property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @property
    def accesses(self) -> list[Load | Store]:
        return [*self.loads, *self.stores]

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @cached_property
    def inner_nodes(self) -> list[IrNode]:
        """What is computed at each point of the reduce axes."""
        return walk(reduction.term for reduction in self.reductions)

    @cached_property
    def outer_nodes(self) -> list[IrNode]:
        """What is computed once the reductions are done."""
        return walk((part for store in self.stores for part in store), stop=Reduce)

    @cached_property
    def buffers(self) -> list[Buffer]:
        return [node for node in self.nodes if isinstance(node, Buffer)]

    @cached_property
    def reads(self) -> set[Buffer]:
        return {load.buffer for load in self.loads}

    @cached_property
    def writes(self) -> set[Buffer]:
        return {store.buffer for store in self.stores}

    @property
    def scatters(self) -> bool:
        return not self.stores[0].offset.axes.isdisjoint(self.reduce_axes)

    @property
    def conditions(self) -> Guards:
        """The guards of a kernel that reduces nothing. It skips the points at which one fails."""
        return () if self.reduce_axes or self.reductions else self.guards

    @property
    def factors(self) -> tuple[Load, Load] | None:
        """The operands, if this is a contraction: one sum of products in which an operand is reused."""
        factors = self.reductions[0].factors if len(self.reductions) == 1 else None
        reused = factors and any(not factor.axes.issuperset(self.axes) for factor in factors)
        return factors if reused else None

    @property
    def may_round(self) -> bool:
        """Whether this is a layer's matmul or convolution, and not a formula's sum that looks like one."""
        return self.factors is not None and self.reductions[0].may_round

    @property
    def batch_axis(self) -> Axis | None:
        """The batch, if the kernel treats each row on its own."""
        return next((axis for axis in self.axes if axis.name == BATCH_AXIS), None)

    @property
    def points(self) -> int:
        return volume(self.axes) * volume(self.reduce_axes)

    def substituted(self, replacements: Mapping[Any, Any], **changes: Any) -> Kernel:
        parts = substitute(
            [*(part for store in self.stores for part in store), *self.guards], replacements, self.nodes
        )
        stores = tuple(Store(*parts[3 * number : 3 * number + 3]) for number in range(len(self.stores)))
        return replace(self, stores=stores, guards=undecided(parts[3 * len(stores) :]), **changes)

    def reindexed(self, old: Sequence[Axis], new: Sequence[Axis], values: Sequence[Index]) -> Kernel:
        """The kernel with neighbouring axes exchanged for others, in which they have the given values."""

        def exchanged(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
            if old[0] not in axes:
                return axes
            start = axes.index(old[0])
            return (*axes[:start], *(axis for axis in new if axis.extent > 1), *axes[start + len(old) :])

        replacements = dict(zip(old, values, strict=True))
        return self.substituted(
            replacements, axes=exchanged(self.axes), reduce_axes=exchanged(self.reduce_axes)
        )

    @cached_property
    def abstract(self) -> Kernel:
        """The kernel over numbered buffers, so that layers of one shape share their code.

        A buffer's key is its position in this kernel's `buffers`. The result may meet them in another order.
        """
        return self.substituted({old: old.twin(number) for number, old in enumerate(self.buffers)})


@dataclass(frozen=True)
class Repeat:
    """Kernels that run in order for each time from zero up to `length`."""

    length: int
    kernels: tuple[Kernel, ...]

    @cached_property
    def reads(self) -> set[Buffer]:
        return set().union(*(kernel.reads for kernel in self.kernels))

    @cached_property
    def writes(self) -> set[Buffer]:
        return set().union(*(kernel.writes for kernel in self.kernels))


@dataclass(frozen=True)
class Exchange:
    """The host calls `function` on a buffer's values, as a flat array that it changes in place."""

    buffer: Buffer
    function: Callable[[Any], None]

    @property
    def reads(self) -> set[Buffer]:
        return {self.buffer}

    @property
    def writes(self) -> set[Buffer]:
        return {self.buffer}


PlanStep = Kernel | Repeat | Exchange


def kernels_of(step: PlanStep) -> tuple[Kernel, ...]:
    return step.kernels if isinstance(step, Repeat) else (step,) if isinstance(step, Kernel) else ()


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def simplify_axes(kernel: Kernel) -> Kernel:
    """Split axes that an index divides, and join neighbours that every index walks as one."""
    while (simpler := _split_axis(kernel) or _join_axes(kernel)) is not None:
        kernel = simpler
    return kernel


def _split_axis(kernel: Kernel) -> Kernel | None:
    for node in kernel.nodes:
        match node:
            case Quotient(Index(((Axis() as axis, 1),), 0), divisor) if (
                axis.extent % divisor == 0 and axis.name not in (BATCH_AXIS, TIME)
            ):
                outer, inner = Axis(axis.name + "o", axis.extent // divisor), Axis(axis.name + "i", divisor)
                return kernel.reindexed([axis], [outer, inner], [Index.total([(outer, divisor), (inner, 1)])])
    return None


def _join_axes(kernel: Kernel) -> Kernel | None:
    indices = [dict(node.terms) for node in kernel.nodes if isinstance(node, Index)]
    for axes in (kernel.axes, kernel.reduce_axes):
        for outer, inner in itertools.pairwise(axes):
            in_step = all(terms.get(outer, 0) == terms.get(inner, 0) * inner.extent for terms in indices)
            if in_step and BATCH_AXIS not in (outer.name, inner.name):
                joined = Axis(outer.name + inner.name, outer.extent * inner.extent)
                return kernel.reindexed([outer, inner], [joined], [ZERO, Index.of(joined)])
    return None
