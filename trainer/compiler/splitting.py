"""Cutting a long reduction into chunks, whose partial results are then combined in a fixed order."""

from __future__ import annotations

from dataclasses import replace

from trainer.compiler.expressions import Buffer, Expression, Load, Reduce, apply, guarded, identity, load
from trainer.compiler.index import Axis, Guards, Index, flatten, substitute, undecided, walk
from trainer.compiler.kernels import BATCH_AXIS, ROW_COUNT, Kernel, Store, simplify_axes, volume
from trainer.compiler.memory import ceiling

# The axes that count the chunks, and the places inside one.
CHUNK, WITHIN = "chunk", "within"


def split_reduction(kernel: Kernel, axis: Axis, length: int, together: int = 1) -> tuple[Kernel, Kernel]:
    """A kernel for chunks of `length` along a reduce axis, and one that combines them and does the rest.

    The first kernel's first axis counts the chunks. Chunks past the row count are never read. Each run of
    `together` chunks accumulates into one partial result, so a backend must run those in order.
    """
    chunks, inner = Axis(CHUNK, ceiling(axis.extent, length)), Axis(WITHIN, length)
    runs = Axis("run", ceiling(chunks.extent, together))
    position = Index.total([(chunks, length), (inner, 1)])
    size, within = volume(kernel.axes), flatten(kernel.axes, [other.extent for other in kernel.axes])
    partials = {part: Buffer(object(), part.dtype, runs.extent * size, False) for part in kernel.reductions}

    offset, continues = Index.of(chunks) // together * size + within, (Index.of(chunks) % together - 1,)
    stores = []
    for part, buffer in partials.items():
        earlier = _masked(continues, load(buffer, offset, continues), part)
        stores.append(Store(buffer, offset, apply(part.op, part, earlier) if together > 1 else part))
    first = replace(kernel, axes=(chunks, *kernel.axes), stores=tuple(stores))
    first = first.reindexed([axis], [inner], [position])
    counted = [
        guard for guard in kernel.guards if {axis.name, ROW_COUNT} <= {other.name for other in guard.axes}
    ]
    # The row count ends the batch itself. A chunk of it that is split again ends before that.
    if not counted or axis.name != BATCH_AXIS:
        first = _limited(first, undecided([axis.extent - 1 - position]))
    if not first.reduce_axes:
        first = first.substituted({part: part.term for part in first.reductions})

    started = undecided(substitute(counted, {axis: Index.of(runs) * (length * together)}))
    offset = Index.of(runs) * size + within
    combined = {
        part: Reduce(part.op, _masked(started, load(buffer, offset, started), part), part.dtype, False)
        for part, buffer in partials.items()
    }
    second = replace(kernel, guards=()).substituted(combined, reduce_axes=(runs,))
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
        limited[part] = part.rebuilt([term if part.factors else _masked(guards, term, part)])
    return replace(kernel.substituted(limited), guards=undecided(kernel.guards + guards))
