"""How a kernel's work is shared among threads. It depends on shapes alone, so a run repeats exactly."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trainer.compiler.expressions import Load, Lookup, load
from trainer.compiler.index import Axis, Index, undecided
from trainer.compiler.kernels import BATCH_AXIS, Kernel, Repeat, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.splitting import split_reduction

# The most threads in a workgroup that every device allows. A contraction's are a square.
THREADS, SIDE = 256, 16
# About how many workgroups keep a large GPU busy.
_BUSY_GROUPS = 128
# Mesa's software driver silently ends a thread after 65,535 loop iterations in all. Staying well below
# that also bounds the rounding error of a sum, and keeps a launch short for a display's watchdog.
_MOST_TRIPS = 16_384
# A loop whose step costs a row more than this is better served by tiles, which read the weights less often.
_MOST_ROW_POINTS = 1 << 17


@dataclass(frozen=True)
class Sharing:
    """A workgroup takes `outputs` points, and `lanes` threads share the reductions of each."""

    outputs: int
    lanes: int = 1
    lanes_adjacent: bool = False
    """Whether neighbouring threads take neighbouring terms, and not neighbouring points."""

    @property
    def threads(self) -> int:
        return self.outputs * self.lanes


@dataclass(frozen=True)
class Operand:
    """One side of a contraction: its load, the axes along which only it varies, and its part of a tile."""

    load: Load
    axes: tuple[Axis, ...]
    each: int
    """How many of its rows a thread multiplies."""

    @property
    def tile(self) -> int:
        return SIDE * self.each

    @property
    def tiles(self) -> int:
        return ceiling(volume(self.axes), self.tile)


@dataclass(frozen=True)
class Tiling:
    """A contraction as one matrix product for each point of `common`, which both operands vary along."""

    common: tuple[Axis, ...]
    down: Operand
    across: Operand
    terms: int

    @property
    def depth(self) -> int:
        """The terms staged at a time. Each turn waits for memory, but both panels must fit in 16 KiB."""
        size = self.down.each + self.across.each
        return 8 if size > 12 else 32 if size <= 4 and self.terms >= 256 else 16

    @property
    def groups(self) -> int:
        return volume(self.common) * self.down.tiles * self.across.tiles


def is_serial(kernel: Kernel) -> bool:
    """Whether it stores at each point of its reduce axes, in order, as a scatter does."""
    return bool(kernel.reduce_axes) and any(
        not (store.offset.axes | store.value.axes).isdisjoint(kernel.reduce_axes)
        for store in kernel.stores
        if not kernel.reductions
    )


def choose_tiling(kernel: Kernel) -> Tiling | None:
    """The tiles of a contraction, unless it is too narrow to gain from staging its operands."""
    if not kernel.factors or volume(kernel.reduce_axes) < 8:
        return None
    left, right = kernel.factors
    common = tuple(axis for axis in kernel.axes if axis in left.offset.axes & right.offset.axes)
    free = [axis for axis in kernel.axes if axis not in common]
    if free and free[-1] not in right.offset.axes:
        # Neighbouring threads go across, and should store neighbouring values.
        left, right = right, left
    across = tuple(axis for axis in free if axis in right.offset.axes)
    down = tuple(axis for axis in free if axis not in across)
    if min(volume(down), volume(across)) < 8:
        return None

    # Padding guards both operands, but only the padded one can test it while it is staged.
    guards = {*left.guards, *right.guards}
    left_guards = [guard for guard in left.guards if guard.axes.isdisjoint(across)]
    right_guards = [guard for guard in right.guards if guard.axes.isdisjoint(down)]
    if guards != {*left_guards, *right_guards}:
        return None
    operands = []
    for factor, kept, axes in ((left, left_guards, down), (right, right_guards, across)):
        staged = load(factor.buffer, factor.offset, kept)
        assert isinstance(staged, Load)
        operands.append(Operand(staged, axes, min(8, _power_above(ceiling(volume(axes), SIDE)))))

    # Large tiles load least, but there must be enough of them, counting those that a split sum gives.
    tiling = Tiling(common, operands[0], operands[1], volume(kernel.reduce_axes))
    chunks = ceiling(tiling.terms, 1024)
    while tiling.groups * chunks < _BUSY_GROUPS and max(tiling.down.each, tiling.across.each) > 2:
        if tiling.down.each >= tiling.across.each:
            tiling = replace(tiling, down=replace(tiling.down, each=tiling.down.each // 2))
        else:
            tiling = replace(tiling, across=replace(tiling.across, each=tiling.across.each // 2))
    # A few narrow tiles, as in a last layer, would take their terms in turn while most of the device waits.
    narrow = min(tiling.down.each, tiling.across.each) == 1 and tiling.groups * chunks < _BUSY_GROUPS // 8
    return None if narrow and tiling.terms >= 64 else tiling


def choose_sharing(kernel: Kernel, in_one_group: bool = False) -> Sharing:
    """Threads for any kernel, or for one row of it that a whole workgroup takes."""
    points = volume(kernel.axes[1:] if in_one_group else kernel.axes)
    lanes, adjacent = 1, False
    if kernel.reductions:
        terms = volume(kernel.reduce_axes)
        loads = [node for node in kernel.inner_nodes if isinstance(node, Load)]
        largest = max(loads, key=lambda each: volume(each.offset.axes), default=None)
        if in_one_group:
            largest = max(loads, key=lambda each: volume(each.offset.axes - {kernel.axes[0]}), default=None)
        adjacent = largest is not None and walks_terms(largest, kernel)
        wanted = _power_above(ceiling(THREADS * (1 if in_one_group else _BUSY_GROUPS), points))
        # Either way, at least eight neighbouring threads read neighbouring values.
        lanes = max(wanted, 8) if adjacent else min(wanted, THREADS // min(SIDE, _power_above(points)))
        lanes = min(lanes, THREADS, _power_above(ceiling(terms, 8)))
    outputs = THREADS // lanes
    return Sharing(outputs if in_one_group else min(outputs, _power_above(points)), lanes, adjacent)


def walks_terms(operand: Load, kernel: Kernel) -> bool:
    """Whether neighbouring terms of the reduction lie side by side in the operand."""
    return operand.offset.stride(kernel.reduce_axes[-1]) in (1, -1)


def runs_by_rows(loop: Repeat) -> bool:
    """Whether one launch can run the loop, with a workgroup taking each row through every step."""
    trips = 0
    for kernel in loop.kernels:
        if not kernel.axes or kernel.axes[0].name != BATCH_AXIS or is_serial(kernel):
            return False
        sharing, points = choose_sharing(kernel, in_one_group=True), volume(kernel.axes[1:])
        terms = volume(kernel.reduce_axes)
        if points * terms > _MOST_ROW_POINTS:
            return False
        trips += ceiling(points, sharing.outputs) * (
            ceiling(terms, sharing.lanes) + sharing.lanes.bit_length() + 3
        )
    return loop.length * (trips + len(loop.kernels) + 1) <= 3 * _MOST_TRIPS


def divided(kernel: Kernel, busy: bool = False) -> list[Kernel]:
    """Kernels with the same effect, in which no thread loops for long while others have nothing to do.

    If the device is known to be `busy`, only a sum that is too long for one thread is split.
    """
    if is_serial(kernel):
        return [_with_owners(piece) for piece in _pieces(kernel)]
    if not kernel.reductions:
        return [kernel]
    terms = volume(kernel.reduce_axes)
    if tiling := choose_tiling(kernel):
        groups, shortest, longest = tiling.groups, 256, _MOST_TRIPS // 2
    else:
        sharing = choose_sharing(kernel)
        groups = ceiling(volume(kernel.axes), sharing.outputs)
        shortest, longest = 32 * sharing.lanes, 1024 * sharing.lanes
    if terms <= longest and (busy or groups >= _BUSY_GROUPS or terms < 4 * shortest):
        return [kernel]

    axis = kernel.reduce_axes[0]
    chunk = min(longest, max(shortest, terms * groups // (2 * _BUSY_GROUPS)))
    length = min(max(1, chunk * axis.extent // terms), ceiling(axis.extent, 2))
    partial, rest = split_reduction(kernel, axis, length)
    # A name of its own, since the partial sums may be split again along the next axis.
    chunks = Axis(f"chunk{len(partial.axes)}", partial.axes[0].extent)
    partial = partial.reindexed(partial.axes[:1], [chunks], [Index.of(chunks)])
    return [*divided(partial, busy=length > 1), *divided(rest)]


def _pieces(scatter: Kernel) -> list[Kernel]:
    """A long scatter as short ones, to be run in order."""
    if volume(scatter.reduce_axes) <= _MOST_TRIPS:
        return [scatter]
    axis = scatter.reduce_axes[0]
    halves = []
    for start, end in ((0, axis.extent // 2), (axis.extent // 2, axis.extent)):
        half = Axis("piece", end - start)
        halves += _pieces(scatter.reindexed([axis], [half], [Index.of(half) + start]))
    return halves


def _with_owners(scatter: Kernel) -> Kernel:
    """A scatter whose destinations are dealt out to threads. Each keeps its order, so none needs atomics."""
    chosen = next((atom for atom, _ in scatter.stores[0].offset.terms if isinstance(atom, Lookup)), None)
    count = min(chosen.extent, THREADS * _BUSY_GROUPS // volume(scatter.axes), THREADS) if chosen else 1
    if chosen is None or count < 2 or volume(scatter.reduce_axes) < 64:
        return scatter
    owner = Axis("owner", count)
    distance = Index.of(chosen) % count - Index.of(owner)
    guards = scatter.guards + undecided([distance, 0 - distance])
    return replace(scatter, axes=(owner, *scatter.axes), guards=guards)


def _power_above(count: int) -> int:
    """The least power of two that is not below `count`."""
    return 1 << (count - 1).bit_length()
