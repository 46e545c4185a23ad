"""One kernel as a function: loops over tiles, a reduction held in registers, then the stores."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from trainer.backends.native.arithmetic import ELEMENTS, OPERATIONS
from trainer.backends.native.builder import Function, Value
from trainer.backends.native.points import TilePoint, TileValues
from trainer.backends.native.prefetching import (
    emit_prefetches,
    emit_row_prefetches,
    fetched_during_sum,
    term_prefetches,
    tile_prefetches,
)
from trainer.backends.native.target import CpuTarget
from trainer.backends.native.tiling import RegisterTile, loop_bounds
from trainer.compiler.expressions import Apply, Load, Predicate, Reduce, identity, load, predicate
from trainer.compiler.index import Axis, Guards, Index, walk
from trainer.compiler.kernels import ROW_COUNT, TIME, Kernel

Counters = Mapping[Axis, Value]
Sums = list[Value]
# What runs at each point of the reduce axes.
Body = Callable[[Counters, RegisterTile, Sums], Sums]

# An innermost reduce loop is unrolled if that makes at most this many products.
_UNROLLED_PRODUCTS = 100


@dataclass(frozen=True)
class Nest:
    """A kernel, with every decision that its code depends on."""

    kernel: Kernel
    tile: RegisterTile
    loops: tuple[Axis, ...]
    """The parallel axes, outermost first."""
    sliced: Axis | None = None
    """The axis that covers a task's rows, `rows_each` of them at a time."""
    rows_each: int = 1
    part: Axis | None = None
    """Another axis of which a task covers only a range."""


def emit(nest: Nest, target: CpuTarget) -> Function:
    """A function of (buffers, first row, end row, first of part, end of part, row count, time).

    `buffers` holds an address and a row size for each buffer. The size is zero unless the buffer holds
    only the task's own rows.
    """
    return _Emitter(nest, target).code


def _assuming(kernel: Kernel, guards: Guards) -> Kernel:
    """The kernel without its tests of guards that the loops make true."""
    for kind in (Predicate, Load):
        nodes = kernel.nodes if kernel.scatters else kernel.inner_nodes
        replaced = {}
        for node in nodes:
            if (
                isinstance(node, Predicate | Load)
                and isinstance(node, kind)
                and set(node.guards) & set(guards)
            ):
                others = [guard for guard in node.guards if guard not in guards]
                replaced[node] = (
                    load(node.buffer, node.offset, others) if isinstance(node, Load) else predicate(others)
                )
        kernel = kernel.substituted(replaced) if replaced else kernel
    return kernel


class _Emitter:
    def __init__(self, nest: Nest, target: CpuTarget) -> None:
        self.nest = nest
        self.lanes = target.lanes
        # Unrolled terms keep what they share in registers, and spill unless some are left beside the sums.
        self.most_unrolled_sums = target.registers - (0 if target.has_wide_vectors else 5)
        self.microkernel = target.microkernel(nest.kernel.precision)
        self.rounding = target.microkernel("bfloat16")
        self.bounds = loop_bounds(nest.kernel, nest.tile)
        self.kernel = _assuming(nest.kernel, self.bounds)
        self.outer_prefetches = tile_prefetches(self.kernel, nest.loops, nest.tile)
        self.inner_prefetches = term_prefetches(self.kernel, nest.loops, nest.tile)
        self.code = code = Function("ptr", *["i64"] * 6)
        table, first_row, end_row, first, end, row_count, time = code.parameters
        self.pointers = {}
        for buffer in nest.kernel.buffers:
            number = buffer.key
            assert isinstance(number, int)
            pointer = code.load(table.advanced("i64", 2 * number), "ptr")
            if buffer.batched:
                pointer = pointer.advanced(
                    "i8", code.load(table.advanced("i64", 2 * number + 1), "i64") * first_row * -1
                )
            self.pointers[buffer] = pointer
        end_row = (end_row.at_most(row_count) + (nest.rows_each - 1)) // nest.rows_each
        self.ranges = {nest.part: (first, end), nest.sliced: (first_row // nest.rows_each, end_row)}
        given = {ROW_COUNT: row_count, TIME: time}
        axes = [node for node in nest.kernel.nodes if isinstance(node, Axis)]
        self._parallel(nest.loops, {axis: given[axis.name] for axis in axes if axis.name in given}, nest.tile)

    def _points(self, counters: Counters, tile: RegisterTile) -> TileValues:
        # A load must wait for a masked store to reach the cache, but takes an unmasked one's value at once.
        is_narrow = self.kernel.scatters and tile.width in (2, 4, 8)
        lanes = min(tile.width, self.lanes) if is_narrow else self.lanes
        return TileValues(self.code, self.pointers, counters, tile, lanes, self.nest.tile, self.rounding)

    def _parallel(self, loops: Sequence[Axis], counters: Counters, tile: RegisterTile) -> None:
        if not loops:
            self._tile(counters, tile)
            return
        axis, step = loops[0], tile.step(loops[0])

        def whole(counter: Value) -> None:
            self._parallel(loops[1:], {**counters, axis: counter}, tile)

        def remainder() -> None:
            smaller = replace(tile, width=left) if axis is tile.vector else replace(tile, rows=left)
            self._parallel(
                loops[1:], {**counters, axis: self.code.constant(axis.extent - left, "i64")}, smaller
            )

        left = 0 if axis is self.nest.sliced else axis.extent % step
        if axis in self.ranges:
            first, end = self.ranges[axis]
            if axis is self.nest.sliced:
                # The row count bounds it, so programs of other capacities can have the same code.
                self.code.each(first, end, step, whole)
            elif left < axis.extent:
                self.code.each(first, end.at_most(axis.extent - left), step, whole)
            if left:
                with self.code.when(end >= axis.extent):
                    remainder()
        else:
            self.code.each(0, axis.extent - left, step, whole)
            if left:
                remainder()

    def _tile(self, counters: Counters, tile: RegisterTile) -> None:
        kernel = self.kernel
        if kernel.scatters:
            self._reduce(kernel.reduce_axes, counters, tile, [], self._scatter)
            return
        if kernel.conditions:
            points = self._points(counters, RegisterTile())
            points.evaluate(walk(kernel.conditions), TilePoint(0, 0))
            margins = [points.index(guard, TilePoint(0, 0)) for guard in kernel.conditions]
            with self.code.when(functools.reduce(Value.at_most, margins) >= 0):
                self._stores(counters, tile, [])
            return
        sums = []
        if kernel.reductions:
            starts = [identity(part.op, part.dtype) for part in kernel.reductions]
            points = self._points(counters, tile)
            sums = [
                self.code.constant(x.value, ELEMENTS[x.dtype], points.lanes) for _ in points for x in starts
            ]
            sums = self._reduce(kernel.reduce_axes, counters, tile, sums, self._accumulate)
            if tile.vector in kernel.reduce_axes:
                sums = list(map(self._across_lanes, sums, kernel.reductions * tile.rows))
                tile = RegisterTile(row=tile.row, rows=tile.rows)
        if sums and tile.rows > 2 and sum(isinstance(node, Apply) for node in kernel.outer_nodes) > 3:
            self._stores_by_row(counters, tile, sums)
        else:
            self._stores(counters, tile, sums)

    def _scatter(self, counters: Counters, tile: RegisterTile, sums: Sums) -> Sums:
        self._stores(counters, tile, sums)
        return sums

    def _stores(self, counters: Counters, tile: RegisterTile, sums: Sums) -> None:
        points, remaining = self._points(counters, tile), iter(sums)
        for point in points:
            for reduction in self.kernel.reductions:
                points.known[points.key(reduction, point)] = next(remaining)
            points.evaluate(self.kernel.outer_nodes, point)
            emit_prefetches(self.outer_prefetches, points, point)
            for store in self.kernel.stores:
                points.store(store, point)

    def _stores_by_row(self, counters: Counters, tile: RegisterTile, sums: Sums) -> None:
        """A long epilogue is a loop over the tile's rows, which is as quick and compiles much sooner."""
        assert tile.row
        axis, per_row, lanes = tile.row, len(sums) // tile.rows, sums[0].lanes
        spilled = self.code.stack("float", len(sums) * lanes)
        for number, value in enumerate(sums):
            self.code.store(spilled.advanced("float", number * lanes), value)

        def one_row(row: Value) -> None:
            start = spilled.advanced("float", row * (per_row * lanes))
            own = [
                self.code.load(start.advanced("float", n * lanes), sums[n].element, lanes)
                for n in range(per_row)
            ]
            self._stores({**counters, axis: counters[axis] + row}, replace(tile, rows=1), own)

        self.code.each(0, tile.rows, 1, one_row)

    def _reduce(
        self, axes: Sequence[Axis], counters: Counters, tile: RegisterTile, sums: Sums, body: Body
    ) -> Sums:
        if not axes:
            return body(counters, tile, sums)
        axis, step = axes[0], tile.step(axes[0])

        def inner(counter: Value, sums: Sums) -> Sums:
            return self._reduce(axes[1:], {**counters, axis: counter}, tile, sums, body)

        left = axis.extent % step
        start, stop = self._range(axes, counters, axis.extent - left)
        fixed = isinstance(start, int) and isinstance(stop, int)
        is_short = (
            axis.extent // step * len(sums) <= _UNROLLED_PRODUCTS and len(sums) <= self.most_unrolled_sums
        )
        if fixed and len(axes) == 1 and self.kernel.factors and is_short:
            for counter in range(0, axis.extent - left, step):
                sums = inner(self.code.constant(counter, "i64"), sums)
        elif axes == self.kernel.reduce_axes and (distant := fetched_during_sum(self.kernel, tile)):
            # These are fetched a row at a time between stretches of the sum, which hide the wait.
            def stretch(row: Value, sums: Sums) -> Sums:
                assert tile.row
                points = self._points({**counters, tile.row: counters[tile.row] + row}, tile)
                for operand in distant:
                    emit_row_prefetches(operand, points)
                first, end = (each * axis.extent // tile.rows for each in (row, row + 1))
                return self.code.loop(first.at_least(start), end.at_most(stop), 1, inner, sums)

            sums = self.code.loop(0, tile.rows, 1, stretch, sums)
        else:
            sums = self.code.loop(start, stop, step, inner, sums)
        if left:
            last = self.code.constant(axis.extent - left, "i64")
            sums = body({**counters, axis: last}, replace(tile, width=left), sums)
        return sums

    def _range(self, axes: Sequence[Axis], counters: Counters, end: int) -> tuple[Value | int, Value | int]:
        """Where the first of the remaining reduce axes passes the guards that it is the last to enter."""
        axis = axes[0]
        starts, stops = [], []
        points = self._points(counters, RegisterTile())
        for guard in self.bounds:
            entered = [other for other in self.kernel.reduce_axes if other in guard.axes]
            if (entered[-1] if entered else self.kernel.reduce_axes[0]) is not axis:
                continue
            factor = guard.stride(axis) or 0
            rest = points.index(guard - Index.of(axis) * factor, TilePoint(0, 0))
            if factor > 0:
                starts.append((rest * -1 + (factor - 1)).at_least(0) // factor)
            elif factor < 0:
                stops.append((rest - factor).at_least(0) // -factor)
            else:
                stops.append((rest >= 0).select(self.code.constant(end, "i64"), 0))
        start = functools.reduce(Value.at_least, starts) if starts else 0
        return start, functools.reduce(Value.at_most, stops).at_most(end) if stops else end

    def _accumulate(self, counters: Counters, tile: RegisterTile, sums: Sums) -> Sums:
        points, previous, updated = self._points(counters, tile), iter(sums), []
        factors = self.kernel.factors
        for point in points:
            # The last is the term, which for a contraction is the micro-kernel's work.
            points.evaluate(self.kernel.inner_nodes[: -1 if factors else None], point)
            emit_prefetches(self.inner_prefetches, points, point)
            tail = points.tail(point) if tile.vector in self.kernel.reduce_axes else None
            for reduction in self.kernel.reductions:
                total = next(previous)
                if factors:
                    left, right = (points.value(factor, point) for factor in factors)
                    combined = self.microkernel.accumulate(total, left, right)
                else:
                    combined = OPERATIONS[reduction.op](points.value(reduction.term, point), total)
                updated.append(tail.select(combined, total) if tail else combined)
        return updated

    def _across_lanes(self, vector: Value, reduction: Reduce) -> Value:
        while (half := vector.lanes // 2) > 1:
            low, high = (vector.shuffle(vector, range(first, first + half)) for first in (0, half))
            vector = OPERATIONS[reduction.op](low, high)
        return OPERATIONS[reduction.op](vector.lane(0), vector.lane(1))
