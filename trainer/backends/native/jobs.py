"""From kernels to jobs: how each is tiled, whether its operand is packed, and how threads share it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from trainer.backends.native.emission import Nest
from trainer.backends.native.target import CpuTarget
from trainer.backends.native.tiling import ROW_MULTIPLE, RegisterTile, can_pack, choose_tile, loop_bounds
from trainer.compiler.expressions import Buffer, Load, load
from trainer.compiler.index import Axis, Index, flatten
from trainer.compiler.kernels import BATCH_AXIS, Exchange, Kernel, PlanStep, Repeat, Store, kernels_of, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.splitting import split_reduction

# Floats that a core can keep close at hand while other data streams past.
CACHED_FLOATS = 96 * 1024
# The fewest terms in a chunk of a split sum; with fewer, storing the partial sums shows.
_CHUNK_TERMS = 64
# The most terms that one accumulator adds, which also bounds float32's rounding error.
_LONGEST_SUM = 1 << 16
# A slice of the batch holds whole tiles, so a tall tile makes every slice longer and harder to share evenly.
# Each row of a tile along the batch is therefore charged this fraction of the program's estimated cycles.
_ROW_FRACTION = 1 / 4000


@dataclass(frozen=True)
class Call:
    """A kernel's code, and the buffers to call it with."""

    nest: Nest
    kernel: Kernel
    arguments: Sequence[Buffer]
    """What each numbered buffer of the nest stands for."""
    cycles: float


@dataclass(frozen=True)
class Job:
    """Calls that a task runs in order, `repeats` times, on its own rows or its own part."""

    calls: tuple[Call, ...]
    by_rows: bool
    repeats: int = 1
    private: Buffer | None = None
    """A packed panel, of which each thread has its own."""
    task_multiple: int = 1
    """Rows that one task must take together, because they add to one partial sum."""
    exchange: Exchange | None = None
    """What a job with no calls does instead."""

    @cached_property
    def reads(self) -> set[Buffer]:
        return (
            self.exchange.reads if self.exchange else set().union(*(call.kernel.reads for call in self.calls))
        )

    @cached_property
    def writes(self) -> set[Buffer]:
        return (
            self.exchange.writes
            if self.exchange
            else set().union(*(call.kernel.writes for call in self.calls))
        )

    @property
    def cycles(self) -> float:
        return self.repeats * sum(call.cycles for call in self.calls)

    @property
    def row_multiple(self) -> int:
        nests = [call.nest for call in self.calls if call.nest.sliced]
        return max((nest.tile.step(nest.sliced) * nest.rows_each for nest in nests), default=1)


def make_jobs(steps: Sequence[PlanStep], target: CpuTarget) -> list[Job]:
    points = sum(kernel.points * getattr(step, "length", 1) for step in steps for kernel in kernels_of(step))
    row_price = _ROW_FRACTION * points / (2 * target.lanes)
    jobs: list[Job] = []
    for step in steps:
        match step:
            case Repeat():
                jobs += _loop_jobs(step, target, row_price / step.length)
            case Exchange():
                jobs.append(Job((), False, exchange=step))
            case Kernel():
                jobs += _split_jobs(step, target, row_price)
    return jobs


def _split_jobs(kernel: Kernel, target: CpuTarget, row_price: float) -> list[Job]:
    """A kernel's jobs, after those for the partial sums if its reduction is long."""
    axis, terms = kernel.reduce_axes[0] if kernel.reductions else None, volume(kernel.reduce_axes)
    jobs = []
    if axis and axis.name == BATCH_AXIS and (chunk := _batch_chunk(kernel, axis)):
        length, together = chunk
        partial, kernel = split_reduction(kernel, axis, length, together)
        chunked = _kernel_jobs(partial, target, row_price, partial.axes[0], length)
        jobs = [replace(job, task_multiple=length * together) for job in chunked]
    elif axis and not kernel.batch_axis and terms > _LONGEST_SUM:
        partial, kernel = split_reduction(kernel, axis, ceiling(_LONGEST_SUM * axis.extent, 2 * terms))
        jobs = _kernel_jobs(partial, target, row_price, None)
    return jobs + _kernel_jobs(kernel, target, row_price, kernel.batch_axis)


def _batch_chunk(kernel: Kernel, batch: Axis) -> tuple[int, int] | None:
    """The rows in a chunk of a sum over the batch, and the chunks in one partial sum; None to leave it whole.

    Both depend on shapes alone, so results never depend on the number of threads.
    """
    each = volume(kernel.reduce_axes) // batch.extent
    row_floats = sum(buffer.size for buffer in kernel.reads if buffer.batched)
    fewest = _CHUNK_TERMS if kernel.factors else _CHUNK_TERMS // 2
    rows = 1
    while rows * each < fewest or rows < min(8, batch.extent // 8):
        rows *= 2
    length = rows
    while length > 1 and length * row_floats > CACHED_FLOATS // 2 and length * each >= 2 * _CHUNK_TERMS:
        length //= 2
    partials = volume(kernel.axes) * ceiling(batch.extent, rows)
    # Where the partial sums outweigh the operands, it is better to cut the result into parts.
    worthwhile = partials <= row_floats * batch.extent and rows < batch.extent and each * batch.extent > 256
    return (length, rows // length) if worthwhile and rows <= max(ROW_MULTIPLE, batch.extent // 16) else None


def _loop_jobs(loop: Repeat, target: CpuTarget, row_price: float) -> list[Job]:
    """A loop needs no barriers: each task takes its own rows through every step."""
    by_rows = all(kernel.batch_axis for kernel in loop.kernels)
    ahead: list[Job] = []
    inside: list[Call] = []
    for kernel in loop.kernels:
        *packings, job = _kernel_jobs(kernel, target, row_price, kernel.batch_axis, in_loop=True)
        for packing in packings:
            if packing.reads.isdisjoint(loop.writes):
                ahead.append(packing)
            else:
                inside += packing.calls
        inside += job.calls
    whole = [replace(call, nest=replace(call.nest, part=None)) for call in inside]
    return [*ahead, Job(tuple(whole), by_rows, loop.length)]


def _kernel_jobs(
    kernel: Kernel,
    target: CpuTarget,
    row_price: float,
    sliced: Axis | None,
    rows_each: int = 1,
    in_loop: bool = False,
) -> list[Job]:
    tile, cycles = choose_tile(kernel.abstract, target, row_price)
    operand = next((factor for factor in kernel.factors or () if tile.vector in factor.offset.axes), None)
    panels = tile.vector is not None and tile.vector in kernel.axes and tile.vector.extent > tile.width
    shared = volume(operand.offset.axes) if operand and sliced not in operand.offset.axes else 0
    reuse = volume(set(kernel.axes) - operand.offset.axes) if operand else 0

    by_rows = sliced is not None
    if sliced and sliced is kernel.batch_axis and not in_loop:
        # Each slice of rows would read all of a large weight for little work, so threads take its panels.
        large_weight = panels and shared > CACHED_FLOATS and reuse < 16 * sliced.extent
        by_rows = not large_weight and (sliced.extent >= 8 or cycles < 50_000)

    loops = sorted(kernel.axes, key=lambda axis: axis is not sliced)
    if panels and shared > CACHED_FLOATS // 16:
        loops.sort(key=lambda axis: axis is not tile.vector)
    part = (
        None if by_rows else _part(loops, tile, sliced, prefer_first=panels and shared > CACHED_FLOATS // 4)
    )

    jobs: list[Job] = []
    calls: list[Call] = []
    private = None
    if (
        operand
        and tile.vector
        and can_pack(kernel, operand)
        and set(operand.guards) <= set(loop_bounds(kernel, tile))
    ):
        scattered = (
            panels and shared > (CACHED_FLOATS if by_rows else CACHED_FLOATS // 4) and reuse >= 4 * tile.rows
        )
        if operand.offset.stride(tile.vector) != 1 or scattered:
            per_task = (
                panels
                and part is tile.vector
                and not in_loop
                and kernel.batch_axis not in operand.offset.axes
            )
            packing, kernel = _packed(kernel, operand, tile, per_task)
            if per_task:
                private = packing.stores[0].buffer
                calls.append(_packing_call(packing, tile, target))
            else:
                jobs.append(_packing_job(packing, tile, target))
    nest = Nest(kernel.abstract, tile, tuple(loops), sliced, rows_each, part)
    return [*jobs, Job((*calls, Call(nest, kernel, kernel.buffers, cycles)), by_rows, private=private)]


def _part(loops: Sequence[Axis], tile: RegisterTile, sliced: Axis | None, prefer_first: bool) -> Axis | None:
    """The outermost axis with enough tiles to share out."""
    counts = {axis: ceiling(axis.extent, tile.step(axis)) for axis in loops if axis is not sliced}
    enough = [axis for axis, count in counts.items() if count >= (2 if prefer_first else 8)]
    return enough[0] if enough else max(counts, key=counts.__getitem__, default=None)


def _packed(kernel: Kernel, operand: Load, tile: RegisterTile, per_task: bool) -> tuple[Kernel, Kernel]:
    """A kernel that copies an operand into panels a tile wide, and the contraction that reads those."""
    assert tile.vector
    batch = kernel.batch_axis if kernel.batch_axis in operand.offset.axes else None
    outer = [
        axis
        for axis in (*kernel.axes, *kernel.reduce_axes)
        if axis in operand.offset.axes - {tile.vector, batch}
    ]
    width = (
        tile.width if tile.vector in kernel.axes else tile.vector.extent + -tile.vector.extent % tile.width
    )
    column = Index.of(tile.vector)
    offset = flatten([*outer, column % width], [*(axis.extent for axis in outer), width])
    size = volume(outer) * width
    if not per_task:
        offset += column // width * size
        size *= ceiling(tile.vector.extent, width)
    if batch:
        offset += Index.of(batch) * size
    buffer = Buffer(object(), "float", size, batch is not None)
    store = Store(buffer, offset, load(operand.buffer, operand.offset))
    packing = Kernel((*filter(None, [batch]), *outer, tile.vector), (store,), label=f"{kernel.label} packing")
    for axis in outer:
        if axis.name == BATCH_AXIS:
            # The batch is summed over here, and a panel holds all its rows.
            every = Axis("every", axis.extent)
            packing = packing.reindexed([axis], [every], [Index.of(every)])
    return packing, kernel.substituted({operand: load(buffer, offset, operand.guards)})


def _packing_call(packing: Kernel, tile: RegisterTile, target: CpuTarget) -> Call:
    source, vector = packing.loads[0].offset, packing.axes[-1]
    row = next((axis for axis in packing.axes[:-1] if source.stride(axis) == 1), None)
    loops = (
        *filter(None, [packing.batch_axis]),
        vector,
        *(a for a in packing.axes[:-1] if a is not packing.batch_axis),
    )
    if row and row is not packing.batch_axis:
        copied = RegisterTile(vector, target.lanes, row, target.lanes)
    else:
        copied = RegisterTile(vector, tile.width)
    nest = Nest(
        packing.abstract, copied, loops, packing.batch_axis, 1, None if packing.batch_axis else vector
    )
    return Call(nest, packing, packing.buffers, packing.points / target.lanes * 5)


def _packing_job(packing: Kernel, tile: RegisterTile, target: CpuTarget) -> Job:
    return Job((_packing_call(packing, tile, target),), by_rows=packing.batch_axis is not None)
