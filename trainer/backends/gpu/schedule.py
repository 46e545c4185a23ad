"""How a kernel's work is shared among threads. It depends on shapes alone, so a run repeats exactly."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trainer.backends.gpu.code import THREADS
from trainer.backends.gpu.expressions import axis_width, vector_width
from trainer.backends.gpu.target import MOST_ROW_TRIPS, MOST_TRIPS, PROCESSORS, GpuTarget, power_above
from trainer.backends.gpu.tiling import as_product, choose_chunks, walks_terms
from trainer.compiler.expressions import Load, Lookup
from trainer.compiler.index import Axis, Index, undecided
from trainer.compiler.kernels import BATCH_AXIS, Kernel, Repeat, kernels_of, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.splitting import split_reduction

# Memory is kept busy once each multiprocessor has this many workgroups.
_RESIDENT = 4
# The loads that a thread keeps in flight. A row's workgroup has the registers for twice as many.
_IN_FLIGHT = 16
# Neighbouring threads should read this many neighbouring values, or a cache line is fetched for little.
_SECTOR, _LINE = 8, 32
# A lane's terms: fewer do not pay for combining the lanes, and more than the second are split among
# workgroups.
_FEWEST_TERMS, _SPLIT_TRIPS = 4, 32
# A workgroup takes a row through a kernel where that waits for memory fewer times than a launch would cost.
_MOST_ROW_WAITS = 4
# Past these, tiles are better, since they read the weights less often and leave fewer threads idle.
_MOST_ROWS, _MOST_BATCH_POINTS, _MOST_ROW_POINTS, _MOST_LOOP_ROW_POINTS = 512, 1 << 22, 1 << 15, 1 << 17


@dataclass(frozen=True)
class Sharing:
    """`lanes` threads share the reductions of each point, and a thread takes `width` neighbours at a time."""

    width: int = 1
    lanes: int = 1
    along_terms: bool = False
    """Whether neighbours, in a thread and among threads, are terms and not points."""
    unroll: int = 1

    @property
    def outputs(self) -> int:
        """A workgroup's points."""
        return THREADS // self.lanes * (1 if self.along_terms else self.width)

    @property
    def pitch(self) -> int:
        """The words of a lane's totals in workgroup memory. It is odd, so neighbours use different banks."""
        return self.outputs | 1

    @property
    def terms_at_once(self) -> int:
        return self.lanes * (self.width if self.along_terms else 1)


def is_serial(kernel: Kernel) -> bool:
    """Whether it stores at each point of its reduce axes, in order, as a scatter does."""
    return bool(kernel.reduce_axes) and any(
        not (store.offset.axes | store.value.axes).isdisjoint(kernel.reduce_axes)
        for store in kernel.stores
        if not kernel.reductions
    )


def choose_sharing(kernel: Kernel, in_one_group: bool = False) -> Sharing:
    """Threads for any kernel, or for one row of it that a whole workgroup takes."""
    axes = kernel.axes[1:] if in_one_group else kernel.axes
    points, threads = volume(axes), THREADS * (1 if in_one_group else PROCESSORS)
    if not kernel.reductions:
        plain = (
            axes and not is_serial(kernel) and all(axes[-1] not in each.axes for each in kernel.conditions)
        )
        return Sharing(min(axis_width(axes[-1]), power_above(ceiling(points, threads))) if plain else 1)

    loads = [node for node in kernel.inner_nodes if isinstance(node, Load)]
    counted = {*axes, *kernel.reduce_axes}
    largest = max(loads, key=lambda load: volume(load.offset.axes & counted), default=None)
    along_terms = largest is not None and walks_terms(largest, kernel)
    walked = kernel.reduce_axes if along_terms else axes
    width = 1
    if largest and walked and not any(walked[-1] in guard.axes for guard in kernel.guards):
        # With many reductions, the lanes' totals would not fit in workgroup memory.
        width = min(vector_width(largest, walked[-1]), 4 if len(kernel.reductions) <= 2 else 2)

    terms, threads = volume(kernel.reduce_axes), threads * (1 if in_one_group else _RESIDENT)
    if along_terms:
        lanes = max(power_above(ceiling(threads, points)), (_SECTOR if in_one_group else _LINE) // width)
    else:
        neighbours = ceiling(min(2 * _SECTOR, power_above(points)), width)
        lanes = min(ceiling(threads, power_above(points // width)), THREADS // neighbours)
    lanes = min(power_above(lanes), THREADS, power_above(ceiling(terms, _FEWEST_TERMS)))
    if not along_terms and lanes > 1:
        # A workgroup has a thread for each of its points.
        width = min(width, lanes)
    in_flight = _IN_FLIGHT * (2 if in_one_group else 1)
    return Sharing(width, lanes, along_terms, ceiling(in_flight, max(len(loads), 1)))


def row_trips(step: Kernel | Repeat) -> int | None:
    """The loop iterations that a workgroup takes for one row of a step, if that is how to run it."""
    trips, is_loop = 1, isinstance(step, Repeat)
    for kernel in kernels_of(step):
        if not kernel.axes or kernel.axes[0].name != BATCH_AXIS or is_serial(kernel):
            return None
        sharing, rows = choose_sharing(kernel, in_one_group=True), kernel.axes[0].extent
        passes = ceiling(volume(kernel.axes[1:]), sharing.outputs)
        turns = ceiling(volume(kernel.reduce_axes), sharing.terms_at_once)
        if is_loop:
            fits = kernel.points <= rows * _MOST_LOOP_ROW_POINTS
        else:
            waits = passes * (1 + turns // sharing.unroll)
            is_small = rows <= _MOST_ROWS and kernel.points <= min(
                rows * _MOST_ROW_POINTS, _MOST_BATCH_POINTS
            )
            fits = is_small and waits <= _MOST_ROW_WAITS
        if not fits:
            return None
        trips += passes * (turns + 2) + 1
    trips *= step.length if isinstance(step, Repeat) else 1
    return trips if trips <= MOST_ROW_TRIPS else None


def divided(kernel: Kernel, target: GpuTarget, busy: bool = False) -> list[Kernel]:
    """Kernels with the same effect, in which no thread loops for long while others have nothing to do.

    If the device is known to be `busy`, only a sum that is too long for one thread is split.
    """
    if is_serial(kernel):
        return [_with_owners(piece) for piece in _pieces(kernel)]
    if not kernel.reductions:
        return [kernel]
    terms, axis = volume(kernel.reduce_axes), kernel.reduce_axes[0]
    if product := as_product(kernel):
        chunks = 1 if busy else choose_chunks(product.sizes, axis.extent, target.for_kernel(kernel))
        longest = MOST_TRIPS // 2
    else:
        sharing = choose_sharing(kernel)
        trips, groups = ceiling(terms, sharing.terms_at_once), ceiling(volume(kernel.axes), sharing.outputs)
        is_short = busy or trips <= _SPLIT_TRIPS
        chunks = 1 if is_short else min(_RESIDENT * PROCESSORS // groups, trips // _FEWEST_TERMS)
        longest = 1024 * sharing.terms_at_once
    chunks = max(chunks, ceiling(terms, longest))
    if chunks == 1:
        return [kernel]

    length = ceiling(axis.extent, chunks)
    if axis is kernel.reduce_axes[-1] and length > _LINE:
        # Chunks of whole lines keep vectors aligned.
        length = min(length + -length % _LINE, axis.extent - 1)
    partial, rest = split_reduction(kernel, axis, length)
    # A name of its own, since the partial sums may be split again along the next axis.
    counter = Axis(f"chunk{len(partial.axes)}", partial.axes[0].extent)
    partial = partial.reindexed(partial.axes[:1], [counter], [Index.of(counter)])
    return [*divided(partial, target, busy=length > 1), *divided(rest, target)]


def _pieces(scatter: Kernel) -> list[Kernel]:
    """A long scatter as short ones, to be run in order."""
    if volume(scatter.reduce_axes) <= MOST_TRIPS:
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
    count = min(chosen.extent, THREADS * PROCESSORS // volume(scatter.axes), THREADS) if chosen else 1
    if chosen is None or count < 2 or volume(scatter.reduce_axes) < 64:
        return scatter
    owner = Axis("owner", count)
    distance = Index.of(chosen) % count - Index.of(owner)
    guards = scatter.guards + undecided([distance, 0 - distance])
    return replace(scatter, axes=(owner, *scatter.axes), guards=guards)
