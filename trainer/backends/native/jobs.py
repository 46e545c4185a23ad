"""From kernels to jobs: how each is tiled, whether its operand is packed, and how threads share it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from trainer.backends.native.emission import Nest
from trainer.backends.native.packing import Operand, Packing, PairLoad, Slicing, packed, packing_tile
from trainer.backends.native.pairing import Words, pair_up
from trainer.backends.native.target import CACHED_FLOATS, CpuTarget
from trainer.backends.native.tiling import (
    ROW_MULTIPLE,
    RegisterTile,
    can_pack,
    choose_tile,
    is_block,
    is_transposed,
    loop_bounds,
)
from trainer.compiler.expressions import Buffer, Load
from trainer.compiler.index import Axis, substitute
from trainer.compiler.kernels import (
    BATCH_AXIS,
    TIME,
    Exchange,
    Kernel,
    PlanStep,
    Repeat,
    kernels_of,
    volume,
)
from trainer.compiler.memory import ceiling, round_up
from trainer.compiler.splitting import CHUNK, split_reduction
from trainer.graph.dtypes import FLOAT32

# A factor larger than this does not stay in the first-level cache from one row of tiles to the next.
_FIRST_LEVEL_FLOATS = CACHED_FLOATS // 16
# A result this large, such as a weight with its optimizer's state, comes from main memory, and sooner if
# taken in order. Each row of tiles then reads the whole factor, which must stay in the second-level cache.
_STREAMED_FLOATS, _SECOND_LEVEL_FLOATS = 32 * CACHED_FLOATS, 3 * CACHED_FLOATS // 2
# From this size on, a factor's panels are better each read by one thread than all by every thread.
_OWN_PANEL_FLOATS = CACHED_FLOATS // 4
# Each slice of rows reads all of a large weight, which pays only if a row uses each value this often.
_LEAST_ROW_REUSE = 16
# Even a weight that fits the cache must come from the core that updated it. With more values than this for
# each row of the batch, it is cheaper to pass the rows between cores, if there are enough panels to share.
_FETCHED_PER_ROW, _FEWEST_SHARED_PANELS = 512, 5
# Fewer rows than this do not divide evenly among threads, which matters once a kernel takes this many cycles.
FEWEST_SHARED_ROWS, _UNSHARED_CYCLES = 8, 50_000
# A loop of more steps than this takes too long to schedule step by step.
_MOST_UNROLLED_STEPS = 256
# The tiles along an axis that threads can share about evenly.
_EVEN_PARTS = 8
# The tiles that must read a panel to repay copying it, and the cycles that copying one vector takes.
_PACKED_READS, _PACKING_CYCLES = 4, 5
# The tiles that must read it to repay a copy that only aligns its vectors.
_ALIGNED_READS = 8
# A copy that only hides a wait is not worth more memory than this.
_MOST_COPIED_FLOATS = 1 << 21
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
    time: int = 0
    """The step of an unrolled loop that the job belongs to."""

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


def floats(buffers: Iterable[Buffer]) -> int:
    """The room that the buffers take, or one row of those that are batched, counted in floats."""
    return sum(buffer.bytes(1) for buffer in buffers) // FLOAT32.itemsize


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
    if axis and axis.name == BATCH_AXIS and (chunk := _batch_chunk(kernel, axis, target)):
        length, together = chunk
        partial, kernel = split_reduction(kernel, axis, length, together)
        chunked = _kernel_jobs(partial, target, row_price, Slicing(partial.axes[0], length))
        jobs = [replace(job, task_multiple=length * together) for job in chunked]
    elif axis and not kernel.batch_axis and terms > _LONGEST_SUM:
        partial, kernel = split_reduction(kernel, axis, ceiling(_LONGEST_SUM * axis.extent, 2 * terms))
        jobs = _kernel_jobs(partial, target, row_price, Slicing())
    return jobs + _kernel_jobs(kernel, target, row_price, Slicing(kernel.batch_axis))


def _batch_chunk(kernel: Kernel, batch: Axis, target: CpuTarget) -> tuple[int, int] | None:
    """The rows in a chunk of a sum over the batch, and the chunks in one partial sum; None to leave it whole.

    Both depend on shapes and the target alone, so results never depend on the number of threads.
    """
    each = volume(kernel.reduce_axes) // batch.extent
    row_floats = floats(buffer for buffer in kernel.reads if buffer.batched)
    # Pairs take half the time a term, and may have to be made of two rows.
    depth = 2 if kernel.precision == "bfloat16" else 1
    fewest = depth * _CHUNK_TERMS if kernel.factors else _CHUNK_TERMS // 2
    rows = shortest = depth if any(batch not in guard.axes for guard in kernel.guards) else 1
    while rows * each < fewest or rows < min(8, batch.extent // 8):
        rows *= 2
    # Narrow tiles take their terms faster than the second-level cache gives them.
    length, room = rows, CACHED_FLOATS // 2 if target.has_wide_vectors else _FIRST_LEVEL_FLOATS
    while length > shortest and length * row_floats > room and length * each >= 2 * depth * _CHUNK_TERMS:
        length //= 2
    partials = volume(kernel.axes) * ceiling(batch.extent, rows)
    # Where the partial sums outweigh the operands, it is better to cut the result into parts.
    worthwhile = partials <= row_floats * batch.extent and rows < batch.extent and each * batch.extent > 256
    return (length, rows // length) if worthwhile and rows <= max(ROW_MULTIPLE, batch.extent // 16) else None


def _loop_jobs(loop: Repeat, target: CpuTarget, row_price: float) -> list[Job]:
    """A loop needs no barriers: each task takes its own rows through every step.

    With few rows and much work, threads share each call instead. The loop is then unrolled, for its barriers.
    """
    ahead: list[Job] = []
    inside: list[Call] = []
    for kernel in loop.kernels:
        *packings, job = _kernel_jobs(kernel, target, row_price, Slicing(kernel.batch_axis), in_loop=True)
        for packing in packings:
            varies = any(axis.name == TIME for axis in packing.calls[0].kernel.stores[0].value.axes)
            if packing.reads.isdisjoint(loop.writes) and not varies:
                ahead.append(packing)
            else:
                inside += packing.calls
        inside += job.calls
    rows = min((kernel.batch_axis.extent if kernel.batch_axis else 1 for kernel in loop.kernels), default=1)
    is_long = sum(call.cycles for call in inside) > _UNSHARED_CYCLES * len(inside)
    if rows < FEWEST_SHARED_ROWS and is_long and loop.length <= _MOST_UNROLLED_STEPS:
        shared = [_in_parts(call) for call in inside]
        return ahead + [Job((call,), False, time=time) for time in range(loop.length) for call in shared]
    whole = [replace(call, nest=replace(call.nest, part=None)) for call in inside]
    return [*ahead, Job(tuple(whole), all(call.nest.sliced for call in inside), loop.length)]


def _in_parts(call: Call) -> Call:
    nest = call.nest
    return replace(call, nest=replace(nest, part=_part(nest.loops, nest.tile, nest.sliced, False)))


def _kernel_jobs(
    kernel: Kernel, target: CpuTarget, row_price: float, slicing: Slicing, in_loop: bool = False
) -> list[Job]:
    """The kernel's job, after those that pack its operands."""
    paired = pair_up(kernel) if kernel.precision == "bfloat16" else None
    kernel, operands = paired or (replace(kernel, precision="float32"), ())
    tile, cycles = choose_tile(kernel.abstract, target, row_price)
    panels = _Panels.of(kernel, tile, slicing.axis)
    by_rows = slicing.axis is not None and (in_loop or _shares_rows(kernel, slicing.axis, panels, cycles))
    loops = _loop_order(kernel, tile, slicing.axis, panels)
    by_panels = panels.floats > _OWN_PANEL_FLOATS and loops[0] is tile.vector
    part = None if by_rows else _part(loops, tile, slicing.axis, prefer_first=by_panels)

    made = {operand.factor for operand in operands}
    copied = _factors_to_pack(kernel, tile, panels, slicing.axis if by_rows else None, target)
    operands = [*operands, *(Operand.of(kernel, factor) for factor in copied if factor not in made)]
    # A task that takes one step along the outermost axis can pack its share of the factor for itself.
    own = part if panels.number > 1 and not in_loop and part is loops[0] and part is not tile.row else None
    jobs: list[Job] = []
    calls: list[Call] = []
    private = None
    for operand in operands:
        rows = _row_slicing(kernel, operand, slicing)
        is_own = operand.factor is panels.factor and own in operand.places and rows.axis not in operand.places
        inner, width = _panel(kernel, operand, tile, target.lanes)
        packing = packed(kernel, operand, inner, width, rows, own if is_own else None)
        kernel = kernel.substituted({operand.factor: packing.factor})
        if is_own:
            private = packing.kernel.stores[0].buffer
            calls.append(_packing_call(packing, target))
        else:
            jobs.append(Job((_packing_call(packing, target),), by_rows=packing.slicing.axis is not None))
    calls.append(_call(Nest(kernel.abstract, tile, loops, *slicing, part), kernel, cycles))
    return [*jobs, Job(tuple(calls), by_rows, private=private)]


class _Panels(NamedTuple):
    """How the tiles of a contraction meet the factor along their lanes, such as a layer's weight."""

    factor: Load | None
    number: int
    """The tiles that it is wide."""
    floats: int
    """Its size, if it has several panels and every slice of rows reads them all."""
    reuse: int
    """How often each of its values is used."""

    @staticmethod
    def of(kernel: Kernel, tile: RegisterTile, sliced: Axis | None) -> _Panels:
        factor = next((each for each in kernel.factors or () if tile.vector in each.offset.axes), None)
        if not factor or not tile.vector:
            return _Panels(None, 0, 0, 0)
        axes = factor.offset.axes
        number = ceiling(tile.vector.extent, tile.width) if tile.vector in kernel.axes else 1
        size = volume(axes) if number > 1 and sliced not in axes else 0
        return _Panels(factor, number, size, volume(set(kernel.axes) - axes))


def _shares_rows(kernel: Kernel, sliced: Axis, panels: _Panels, cycles: float) -> bool:
    """Whether threads take slices of the batch, which needs no barrier, rather than parts of the result."""
    if sliced is not kernel.batch_axis:
        return True
    most = CACHED_FLOATS
    if panels.number >= _FEWEST_SHARED_PANELS:
        most = min(most, max(_OWN_PANEL_FLOATS, _FETCHED_PER_ROW * sliced.extent))
    if panels.floats > most and panels.reuse < _LEAST_ROW_REUSE * sliced.extent:
        return False
    return sliced.extent >= FEWEST_SHARED_ROWS or cycles < _UNSHARED_CYCLES


def _loop_order(kernel: Kernel, tile: RegisterTile, sliced: Axis | None, panels: _Panels) -> tuple[Axis, ...]:
    """The rows outermost, unless it is better to finish with one panel of a large factor before the next."""
    loops = sorted(kernel.axes, key=lambda axis: axis is not sliced)
    streams = not sliced and len(kernel.stores) * volume(kernel.axes) > _STREAMED_FLOATS
    if panels.factor and panels.floats > (_SECOND_LEVEL_FLOATS if streams else _FIRST_LEVEL_FLOATS):
        # Outside even that go the axes that number separate products, such as Winograd's places.
        separate = frozenset.intersection(*(factor.offset.axes for factor in kernel.factors or ()))
        windows = frozenset().union(*(guard.axes for guard in kernel.guards))
        loops.sort(key=lambda axis: (axis not in separate - windows - {tile.row}, axis is not tile.vector))
    return tuple(loops)


def _part(loops: Sequence[Axis], tile: RegisterTile, sliced: Axis | None, prefer_first: bool) -> Axis | None:
    """The outermost axis with enough tiles to share out."""
    counts = {axis: ceiling(axis.extent, tile.step(axis)) for axis in loops if axis is not sliced}
    enough = [axis for axis, count in counts.items() if count >= (2 if prefer_first else _EVEN_PARTS)]
    return enough[0] if enough else max(counts, key=counts.__getitem__, default=None)


def _factors_to_pack(
    kernel: Kernel, tile: RegisterTile, panels: _Panels, shared: Axis | None, target: CpuTarget
) -> list[Load]:
    """The factors that are better read from a copy, in which each tile finds its values side by side.

    `shared` is the axis of rows, if threads take slices of it.
    """
    if not panels.factor or not tile.vector:
        return []
    is_large = panels.floats > (CACHED_FLOATS if shared else _OWN_PANEL_FLOATS)
    is_spread = is_large and panels.reuse >= _PACKED_READS * tile.rows
    is_strided = panels.factor.offset.stride(tile.vector) != 1
    wanted = [panels.factor] if (is_spread or is_strided) and can_pack(kernel, panels.factor) else []
    if not target.has_wide_vectors and kernel.precision == "float32" and tile.vector in kernel.axes:
        wanted += [each for each in kernel.factors or () if _stalls(each, tile, panels, shared, target.lanes)]
    bounds = set(loop_bounds(kernel, tile))
    return [each for each in dict.fromkeys(wanted) if is_block(each) and set(each.guards) <= bounds]


def _stalls(factor: Load, tile: RegisterTile, panels: _Panels, shared: Axis | None, lanes: int) -> bool:
    """Whether a tile of narrow vectors, which is soon done with each term, would wait for this factor."""
    assert tile.vector
    axes = factor.offset.axes - {shared}
    # Buffers hold whole chunks of the batch, but the last chunk of another sum may end past its buffer.
    if volume(axes) > _MOST_COPIED_FLOATS or any(axis.name == CHUNK for axis in axes):
        return False
    if factor is panels.factor:
        # Vectors straddle cache lines.
        is_aligned = all(
            stride % lanes == 0 for axis, stride in factor.offset.terms if axis is not tile.vector
        )
        return not is_aligned and panels.reuse >= _ALIGNED_READS * tile.rows
    if not tile.row or not is_transposed(factor, tile):
        return False
    # Each term is in another cache line.
    is_large = volume(axes) > 2 * _FIRST_LEVEL_FLOATS
    return is_large and tile.vector.extent >= _PACKED_READS * tile.width and tile.row.extent > 2 * tile.rows


def _panel(kernel: Kernel, operand: Operand, tile: RegisterTile, lanes: int) -> tuple[Axis, int]:
    """The axis along which a packed operand is contiguous, and for how many values."""
    if tile.vector and tile.vector in operand.places:
        is_parallel = tile.vector in kernel.axes
        return tile.vector, tile.width if is_parallel else round_up(tile.vector.extent, tile.width)
    if tile.row and not isinstance(operand.source, PairLoad):
        return tile.row, tile.rows
    *_, inner = operand.places
    # Lines that lie a multiple of 1 KiB apart would share a few sets of the cache.
    return inner, inner.extent + lanes * (inner.extent % 256 == 0)


def _row_slicing(kernel: Kernel, operand: Operand, slicing: Slicing) -> Slicing:
    """Pairs within a row are made by rows even for a sum over the batch, while their source is in cache."""
    if isinstance(operand.source, PairLoad) and not slicing.axis:
        return Slicing(next((axis for axis in kernel.reduce_axes if axis.name == BATCH_AXIS), None))
    return slicing


def _packing_call(packing: Packing, target: CpuTarget) -> Call:
    kernel, (sliced, rows_each) = packing.kernel, packing.slicing
    *outer, inner = (axis for axis in kernel.axes if axis is not sliced)
    rest = (inner, *outer) if packing.width < inner.extent else (*outer, inner)
    tile = packing_tile(packing, target.lanes)
    part = None if sliced else packing.own or _part(rest, tile, None, prefer_first=False)
    nest = Nest(kernel.abstract, tile, (*filter(None, [sliced]), *rest), sliced, rows_each, part)
    return _call(nest, kernel, kernel.points / target.lanes * _PACKING_CYCLES)


def _call(nest: Nest, kernel: Kernel, cycles: float) -> Call:
    """Only the code sees a rounded buffer as words. For memory and the order of jobs it is one buffer."""
    whole = {buffer: buffer.key for buffer in kernel.buffers if isinstance(buffer, Words)}
    arguments = substitute(kernel.buffers, whole)
    return Call(nest, kernel.substituted(whole) if whole else kernel, arguments, cycles)
