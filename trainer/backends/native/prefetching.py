"""Which of a kernel's accesses are fetched ahead of their use, and how far.

A processor's own prefetcher follows neither the rows of a tile nor long strides. Nor does it run far enough
ahead of a loop with much arithmetic, which then waits for memory and computes in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trainer.backends.native.points import TilePoint, TileValues
from trainer.backends.native.tiling import RegisterTile, is_transposed
from trainer.compiler.expressions import Buffer, Load
from trainer.compiler.index import Axis, Index
from trainer.compiler.kernels import Kernel, Store, volume
from trainer.compiler.memory import round_up

_LINE_BYTES = 64
# Tensors of fewer values than these are expected to be in the first-level cache, and in the core's own.
_DISTANT, _UNCACHED = 1 << 15, 1 << 17
# These hide main memory's latency: values ahead in a stream, and terms ahead in a contraction.
_VALUES_AHEAD, _TERMS_AHEAD = 2048, 48
# With more accesses than this, as in Winograd's transforms, the prefetches would queue for the cache.
_MOST_STREAMS = 8


class Prefetch(NamedTuple):
    buffer: Buffer
    offset: Index


def fetched_during_sum(kernel: Kernel, tile: RegisterTile) -> list[Load]:
    """The large operands of a contraction's epilogue, if its sum is long enough to hide the wait for them."""
    if not kernel.factors or not tile.vector or tile.vector not in kernel.axes:
        return []
    return [
        node
        for node in kernel.outer_nodes
        if isinstance(node, Load)
        and volume(kernel.reduce_axes) >= 4 * tile.rows
        and all(isinstance(atom, Axis) for atom, _ in node.offset.terms)
        and tile.row in node.axes
        and node.offset.stride(tile.vector) == 1
        and node.offset.bounds[1] > _DISTANT
    ]


def emit_row_prefetches(operand: Load, points: TileValues) -> None:
    """One for each cache line of the tile's first row, which may start anywhere in a line."""
    tile, step = points.tile, _LINE_BYTES // operand.buffer.storage.itemsize
    is_aligned = (
        tile.row and (operand.offset.stride(tile.row) or 0) % step == 0 and points.whole.width % step == 0
    )
    for column in [*range(0, tile.width, step), *([] if is_aligned else [tile.width - 1])]:
        points.code.prefetch(points.address(operand.buffer, operand.offset, TilePoint(0, column))[0])


def tile_prefetches(kernel: Kernel, loops: Sequence[Axis], tile: RegisterTile) -> list[Prefetch]:
    """Those for what a tile loads and stores outside its reduction. `loops` has the innermost last."""
    if kernel.scatters or tile.vector not in kernel.axes:
        return []
    loads = [node for node in kernel.outer_nodes if isinstance(node, Load)]
    fetched = {load.buffer for load in fetched_during_sum(kernel, tile)}
    accesses: list[Load | Store] = [*loads, *kernel.stores]
    return _streams([each for each in accesses if each.buffer not in fetched], loops, tile)


def _streams(accesses: Sequence[Load | Store], loops: Sequence[Axis], tile: RegisterTile) -> list[Prefetch]:
    """For the accesses of whole vectors, the same place in a later tile."""
    places = dict.fromkeys(
        Prefetch(each.buffer, each.offset)
        for each in accesses
        if tile.vector and each.offset.stride(tile.vector) == 1 and each.offset.bounds[1] >= _UNCACHED
    )
    if len(places) > _MOST_STREAMS:
        return []
    return [Prefetch(buffer, offset + _distance(offset, loops, tile)) for buffer, offset in places]


def _distance(offset: Index, loops: Sequence[Axis], tile: RegisterTile) -> int:
    """Whole steps of the innermost loop that leaves the row, unless the row itself is long enough."""
    for axis in reversed(loops):
        stride = (offset.stride(axis) or 0) * tile.step(axis)
        if axis is tile.vector:
            if axis.extent >= 2 * _VALUES_AHEAD:
                break
        elif stride > 0:
            return round_up(_VALUES_AHEAD, stride)
    return _VALUES_AHEAD


def term_prefetches(kernel: Kernel, loops: Sequence[Axis], tile: RegisterTile) -> list[Prefetch]:
    """Those for each term of a reduction."""
    if not kernel.factors:
        loads = [node for node in kernel.inner_nodes if isinstance(node, Load)]
        return _streams(loads, [*loops, *kernel.reduce_axes], tile)
    # A transposed operand takes each term from another cache line.
    axis = kernel.reduce_axes[-1]
    return [
        Prefetch(factor.buffer, factor.offset + stride * _TERMS_AHEAD)
        for factor in kernel.factors
        if is_transposed(factor, tile)
        if (stride := factor.offset.stride(axis) or 0) * factor.buffer.storage.itemsize >= 4 * _LINE_BYTES
        if axis.extent >= _TERMS_AHEAD and factor.offset.bounds[1] >= _UNCACHED
    ]


def emit_prefetches(prefetches: Sequence[Prefetch], points: TileValues, point: TilePoint) -> None:
    """One for each cache line of a tile, given each of its points in turn."""
    row, last = points.tile.row, points.tile.rows - 1
    for buffer, offset in prefetches:
        if points.tile.vector in offset.axes:
            starts_line = point.column * buffer.storage.itemsize % _LINE_BYTES == 0
            wanted = starts_line and (row in offset.axes or not point.row)
        else:
            wanted = not point.column and point.row in (0, last)
        if wanted:
            points.code.prefetch(points.address(buffer, offset, point)[0])
