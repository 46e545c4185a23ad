"""Cutting a long reduction into chunks, whose partial results are then combined in a fixed order."""

from __future__ import annotations

from dataclasses import replace

from trainer.compiler.expressions import Buffer, Expression, Load, Reduce, guarded, identity, load
from trainer.compiler.index import Axis, Guards, Index, flatten, substitute, undecided, walk
from trainer.compiler.kernels import ROW_COUNT, Kernel, Store, simplify_axes, volume
from trainer.compiler.memory import ceiling


def split_reduction(kernel: Kernel, axis: Axis, length: int) -> tuple[Kernel, Kernel]:
    """A kernel for chunks of `length` along a reduce axis, and one that combines them and does the rest.

    The first kernel's first axis counts the chunks. Chunks past the row count are never read.
    """
    chunks, inner = Axis("chunk", ceiling(axis.extent, length)), Axis("within", length)
    position = Index.total([(chunks, length), (inner, 1)])
    axes = (chunks, *kernel.axes)
    offset = flatten(axes, [axis.extent for axis in axes])
    partials = {part: Buffer(object(), part.dtype, volume(axes), False) for part in kernel.reductions}

    stores = tuple(Store(buffer, offset, part) for part, buffer in partials.items())
    first = replace(kernel, axes=axes, stores=stores).reindexed([axis], [inner], [position])
    counted = [guard for guard in kernel.guards if any(other.name == ROW_COUNT for other in guard.axes)]
    if not any(axis in guard.axes for guard in counted):
        first = _limited(first, undecided([axis.extent - 1 - position]))
    if not first.reduce_axes:
        first = first.substituted({part: part.term for part in first.reductions})

    started = undecided(
        substitute([guard for guard in counted if axis in guard.axes], {axis: position - Index.of(inner)})
    )
    combined = {
        part: Reduce(part.op, _masked(started, load(buffer, offset, started), part), part.dtype)
        for part, buffer in partials.items()
    }
    second = replace(kernel, guards=()).substituted(combined, reduce_axes=(chunks,))
    return first, simplify_axes(replace(second, guards=started))


def _masked(guards: Guards, term: Expression, reduction: Reduce) -> Expression:
    return guarded(guards, term, identity(reduction.op, reduction.dtype))


def _limited(kernel: Kernel, guards: Guards) -> Kernel:
    """The kernel with the terms that fail the guards left out."""
    limited = {}
    for part in kernel.reductions:
        loads = [node for node in walk([part.term]) if isinstance(node, Load)]
        (term,) = substitute(
            [part.term], {old: load(old.buffer, old.offset, old.guards + guards) for old in loads}
        )
        limited[part] = Reduce(part.op, term if part.factors else _masked(guards, term, part), part.dtype)
    return replace(kernel.substituted(limited), guards=undecided(kernel.guards + guards))
