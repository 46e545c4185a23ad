"""Choosing each kernel's vector axis and register tile, from a rough count of cycles."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainer.backends.native.target import CpuTarget
from trainer.compiler.expressions import Apply, Load
from trainer.compiler.index import Axis, Guards, Index, IrNode, Quotient
from trainer.compiler.kernels import BATCH_AXIS, ROW_COUNT, TIME, Kernel, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.splitting import CHUNK, WITHIN
from trainer.graph.ops import ScalarOp

# Every tile along the batch divides this, so that the tallest one is a multiple of the others.
ROW_MULTIPLE = 16
ROW_AXES = {BATCH_AXIS, CHUNK, WITHIN, ROW_COUNT}
"""The names of the axes that can count rows."""
SHORT_STRIDES = (2, 4)
"""Those of the loads that are made of whole vectors and a shuffle."""
# Costs in issue slots, of which a cycle has two for arithmetic and two for memory.
_OPERATION_COSTS: dict[ScalarOp, int] = {
    "exp": 14,
    "log": 26,
    "divide": 6,
    "sqrt": 8,
    "quotient": 20,
    "remainder": 20,
}
_GATHER, _SCATTER, _TRANSPOSE, _GUARD = 48, 120, 10, 4
# Loading or storing a vector that is a whole cache line, and one that is part of a line.
_WIDE_ACCESS, _NARROW_ACCESS = 3, 2.4
# Vectors from many long rows at once defeat the prefetcher and the first-level cache.
_LONG_ROW, _DISTANT_ACCESS = 1024, 12
# So do rows this far apart, in a kernel that has no products to do meanwhile.
_DISTANT_ROWS = 256
# A scatter that adds to one place again waits for its own store, unless it has other rows to work on.
_STORE_LATENCY, _MOST_INTERLEAVED = 10, 4
# The most operations in the innermost loop of a reduction that is not a contraction.
_MOST_INNER_OPERATIONS = 96


@dataclass(frozen=True)
class RegisterTile:
    """The block of points that the innermost code handles at once: `rows` by `width`."""

    vector: Axis | None = None
    """The axis along the lanes: a parallel one, or the last reduce axis."""
    width: int = 1
    row: Axis | None = None
    rows: int = 1

    def step(self, axis: Axis | None) -> int:
        return self.width if axis is self.vector else self.rows if axis is self.row else 1


def choose_tile(kernel: Kernel, target: CpuTarget, row_price: float) -> tuple[RegisterTile, float]:
    """The cheapest tile, and its cost in cycles.

    The tallest tile along the batch sets the shortest slice for all kernels, so each row has a price.
    """
    choices = _cheapest_by_rows(kernel, target)
    return choices[min(choices, key=lambda rows: choices[rows][1] + rows * row_price)]


@functools.lru_cache(maxsize=512)
def _cheapest_by_rows(kernel: Kernel, target: CpuTarget) -> dict[int, tuple[RegisterTile, float]]:
    choices: dict[int, tuple[RegisterTile, float]] = {}
    for tile, cycles in _candidates(kernel, target):
        rows = tile.step(kernel.batch_axis) if kernel.batch_axis else 0
        if rows not in choices or cycles < choices[rows][1]:
            choices[rows] = tile, cycles
    return choices


def loop_bounds(kernel: Kernel, tile: RegisterTile) -> Guards:
    """The guards that hold or fail for a whole tile, and so can narrow the reduce loops."""

    def narrows(guard: Index) -> bool:
        linear = all(guard.stride(axis) is not None for axis in kernel.reduce_axes)
        return linear and tile.vector not in guard.axes and tile.row not in guard.axes

    return tuple(filter(narrows, kernel.guards)) if set(kernel.reduce_axes) - {tile.vector} else ()


def row_axes(factor: Load) -> list[Axis]:
    """The axes along which a factor moves from row to row of the batch."""
    buffer = factor.buffer
    return [
        atom
        for atom, stride in factor.offset.terms
        if buffer.batched and isinstance(atom, Axis) and atom.name in ROW_AXES and stride % buffer.size == 0
    ]


def is_block(operand: Load) -> bool:
    """Whether an operand is a plain block of its buffer, which can be copied ahead."""
    axes = operand.offset.axes
    size = operand.buffer.size * volume(row_axes(operand))
    return (
        all(isinstance(atom, Axis) and atom.name != TIME for atom, _ in operand.offset.terms)
        and volume(axes) <= size
        and operand.offset.bounds[0] >= 0
        and operand.offset.bounds[1] < size
    )


def can_pack(kernel: Kernel, operand: Load) -> bool:
    """Whether a tile may count on a copy of a factor. A chunk of a split sum is too short to turn one for."""
    is_whole = all(axis.name != CHUNK for axis in operand.offset.axes)
    return operand in (kernel.factors or ()) and is_whole and is_block(operand)


def is_transposed(factor: Load, tile: RegisterTile) -> bool:
    """Whether a tile's rows lie side by side in the factor that it broadcasts, as in a weight's gradient."""
    return tile.row is not None and factor.offset.stride(tile.row) == 1 and tile.vector not in factor.axes


def transposes(offset: Index, tile: RegisterTile, lanes: int) -> bool:
    """Whether a tile can read along its rows and turn the block in registers, and so avoid gathers."""
    if not tile.vector or not tile.row or tile.width > lanes:
        return False
    return offset.stride(tile.row) == 1 and offset.stride(tile.vector) not in (None, 0, 1)


def lane_groups(offset: Index, vector: Axis | None, lanes: int) -> tuple[Quotient, int] | None:
    """The quotient and its stride, if runs of lanes each read one value, and all of those lie close."""
    match [term for term in offset.terms if vector in term[0].axes]:
        case [(Quotient(Index(((Axis(), 1),), 0), run) as group, stride)]:
            return (group, stride) if lanes % run == 0 and 0 < stride <= 2 * run else None
    return None


def _candidates(kernel: Kernel, target: CpuTarget) -> Iterator[tuple[RegisterTile, float]]:
    offsets = [load.offset for load in kernel.loads] + [store.offset for store in kernel.stores]
    # A tile is skipped as a whole.
    tested = {axis for guard in kernel.conditions for axis in guard.axes}
    parallel = [axis for axis in kernel.axes if axis.name != CHUNK and axis not in tested]
    along = [*parallel, *(kernel.reduce_axes[-1:] if kernel.reductions else ())]
    vectors = [axis for axis in along if any(offset.stride(axis) == 1 for offset in offsets)]
    # Only float32 can be multiplied one value at a time.
    for vector in [*reversed(vectors), *[None] * (kernel.precision == "float32")]:
        rows = [axis for axis in reversed(parallel) if axis is not vector]
        for row in [None, *rows]:
            turns = any(transposes(offset, RegisterTile(vector, 1, row), target.lanes) for offset in offsets)
            interleaves = kernel.scatters and not turns and row is not kernel.batch_axis
            if kernel.reductions or not row or interleaves or (turns and not kernel.reduce_axes):
                estimate = _Estimate(kernel, RegisterTile(vector, 1, row), target)
                for tile in _sizes(kernel, vector, row, target):
                    yield tile, estimate.cycles(tile)


def _sizes(
    kernel: Kernel, vector: Axis | None, row: Axis | None, target: CpuTarget
) -> Iterator[RegisterTile]:
    lanes = target.lanes if vector else 1
    wide = vector and vector in kernel.axes and kernel.reductions
    counts = range(1, min(ceiling(vector.extent, lanes), 6) + 1) if vector and wide else [1]
    heights: Sequence[int] = [1]
    if row and kernel.scatters:
        heights = range(2, min(row.extent, _MOST_INTERLEAVED) + 1)
    elif row:
        heights = range(2, min(row.extent, 16) + 1) if kernel.reductions else [target.lanes]
        if kernel.precision == "bfloat16" and any(
            each.offset.stride(row) == 1 for each in kernel.factors or ()
        ):
            # At this speed it shows if a tile's values straddle two cache lines.
            heights = [height for height in heights if 16 % height == 0 or height == row.extent]
    operations = sum(operation_cost(node) for node in kernel.inner_nodes)
    slides = _slides(kernel, vector, row)
    for count in counts:
        for height in heights:
            tile = RegisterTile(vector, count * lanes, row, height)
            sums = count * height * len(kernel.reductions)
            held = count * height if slides else count
            fits = sums + held + 1 <= target.registers and (
                kernel.factors or count * height == 1 or count * height * operations <= _MOST_INNER_OPERATIONS
            )
            if fits and _suits_batch(kernel.batch_axis, tile):
                yield tile


def _slides(kernel: Kernel, vector: Axis | None, row: Axis | None) -> bool:
    """Whether one row's vectors wait in registers for other rows' taps, as in a depthwise filter."""
    if not kernel.factors or not vector or not row or kernel.reduce_axes[-1].extent > row.extent:
        return False
    return any({vector, row, kernel.reduce_axes[-1]} <= factor.offset.axes for factor in kernel.factors)


def _suits_batch(batch: Axis | None, tile: RegisterTile) -> bool:
    """A tile must fit in with the others, and leave a batch enough slices to share among threads."""
    return not batch or (
        ROW_MULTIPLE % tile.step(batch) == 0 and tile.step(batch) <= max(4, batch.extent // 4)
    )


def operation_cost(node: IrNode) -> int:
    return _OPERATION_COSTS.get(node.op, 1) if isinstance(node, Apply) else 0


class _Estimate:
    """The cost of a kernel for one choice of axes, as a function of the tile's size."""

    def __init__(self, kernel: Kernel, axes: RegisterTile, target: CpuTarget) -> None:
        self.kernel = kernel
        self.axes = axes
        self.lanes = target.lanes
        self.access = _WIDE_ACCESS if target.has_wide_vectors else _NARROW_ACCESS
        self.latency = target.microkernel(kernel.precision).latency
        self.narrowing = loop_bounds(kernel, axes)
        self.packing = 0.0
        self.inner = self._costs(kernel.inner_nodes, ())
        self.outer = self._costs(kernel.outer_nodes, [store.offset for store in kernel.stores])
        self.unskipped = 1.15 ** (len(kernel.guards) - len(self.narrowing))

    def _costs(self, nodes: Sequence[IrNode], stores: Sequence[Index]) -> list[list[float]]:
        """Arithmetic and memory slots, each split by whether the value varies along rows and vectors."""
        vector, row = self.axes.vector, self.axes.row
        arithmetic, memory = [0.0] * 4, [0.0] * 4
        fused = {reduction.term for reduction in self.kernel.reductions if reduction.factors}
        for node in nodes:
            kind = 2 * (row in node.axes) + (vector in node.axes)
            if isinstance(node, Load):
                axes = node.offset.axes.union(
                    *(guard.axes for guard in node.guards if guard not in self.narrowing)
                )
                memory[2 * (row in axes) + (vector in axes)] += self._load_cost(node)
            elif node not in fused:
                arithmetic[kind] += operation_cost(node)
        if not stores:
            arithmetic[3] += len(self.kernel.reductions)
        elif vector in self.kernel.reduce_axes:
            arithmetic[3] += 10 * len(self.kernel.reductions)
        for offset in stores:
            stride = offset.stride(vector) if vector else 0
            memory[3] += 2 if stride == 0 else self.access if stride == 1 else _SCATTER
        return [arithmetic, memory]

    def _load_cost(self, load: Load) -> float:
        vector = self.axes.vector
        guards = _GUARD * sum(guard not in self.narrowing for guard in load.guards)
        stride = load.offset.stride(vector) if vector else 0
        if stride == 1 and self._is_distant(load):
            return guards + _DISTANT_ACCESS
        if stride in (0, 1):
            return guards + (self.access if stride else 1)
        if not guards and lane_groups(load.offset, vector, self.lanes):
            return self.access
        if not guards and can_pack(self.kernel, load):
            self.packing += volume(load.offset.axes) / self.lanes * _TRANSPOSE
            return self.access
        if not guards and stride in SHORT_STRIDES:
            return stride * self.access
        turned = not self.kernel.reduce_axes and not guards and transposes(load.offset, self.axes, self.lanes)
        return guards + (_TRANSPOSE if turned else _GATHER)

    def _is_distant(self, load: Load) -> bool:
        """Whether the tile's rows read from places too far apart to be fetched together."""
        kernel, row = self.kernel, self.axes.row
        if not row or row not in load.offset.axes:
            return False
        if row is kernel.batch_axis and load.buffer.size > _LONG_ROW:
            return True
        is_streamed = not kernel.factors and self.axes.vector in kernel.axes
        return is_streamed and (load.offset.stride(row) or 0) >= _DISTANT_ROWS

    def cycles(self, tile: RegisterTile) -> float:
        kernel = self.kernel
        others = volume(axis for axis in kernel.axes if axis not in (tile.vector, tile.row))
        terms = volume(kernel.reduce_axes)
        widths = _pieces(tile.vector, tile.width)
        if tile.vector and tile.vector in kernel.reduce_axes:
            terms, widths = terms // tile.vector.extent * ceiling(tile.vector.extent, self.lanes), [(1, 1)]
        total = 0.0
        for rows, row_tiles in _pieces(tile.row, tile.rows):
            for width, column_tiles in widths:
                vectors = ceiling(width, self.lanes)
                outer = _time(self.outer, rows, vectors, _STORE_LATENCY if kernel.scatters else 0)
                inner = _time(self.inner, rows, vectors, self.latency) * self.unskipped * terms
                each = outer * terms if kernel.scatters else outer + (inner + 8 if kernel.reductions else 0)
                total += row_tiles * column_tiles * each
        # Larger tiles must earn the time that they take to compile.
        return total * others + self.packing + 4 * tile.rows * ceiling(tile.width, self.lanes)


def _pieces(axis: Axis | None, step: int) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover an axis, with how many there are of each."""
    if axis is None or axis.name == BATCH_AXIS:
        return [(step, ceiling(axis.extent, step) if axis else 1)]
    return [piece for piece in [(step, axis.extent // step), (axis.extent % step, 1)] if all(piece)]


def _time(costs: list[list[float]], rows: int, vectors: int, latency: int) -> float:
    arithmetic, memory = (
        (fixed + by_vector * vectors + by_row * rows + by_both * rows * vectors) / 2
        for fixed, by_vector, by_row, by_both in costs
    )
    return max(arithmetic, memory, latency) + 0.15 * min(arithmetic, memory) + 0.5
