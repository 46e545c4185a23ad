"""A contraction as matrix products, and the tile that an estimate of cycles finds quickest for them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from trainer.backends.gpu.code import THREADS
from trainer.backends.gpu.expressions import COPIED_WIDTH, vector_width
from trainer.backends.gpu.microkernels import TensorCoreTile, ThreadTile, Tile
from trainer.backends.gpu.target import PROCESSORS, GpuTarget, power_above
from trainer.compiler.expressions import Load, load
from trainer.compiler.index import Axis
from trainer.compiler.kernels import Kernel, volume
from trainer.compiler.memory import ceiling

# With fewer rows, columns or terms than this, too little is reused to pay for staging.
_NARROWEST = 8
# The operands' values that a thread holds in registers while it multiplies the terms before them.
_MOST_FETCHED = 40

# The estimate's constants, fitted to the times of 6,000 tiles on an H100. First, the values that a
# multiprocessor handles in a cycle: from memory by the width of a load, from a panel, as products, and as
# results.
_LOADED, _REREAD = {1: 4.5, 2: 8, 4: 10.5, COPIED_WIDTH: 22}, 130
_MULTIPLIED, _STORED, _EPILOGUE_WAITS, _COMBINED = {ThreadTile: 147, TensorCoreTile: 3600}, 12, 6, 6
# Then the cycles of a turn, of its wait for memory, of a workgroup's start and of one more launch.
_TURN, _FETCH_WAIT, _START, _LAUNCH = 40, 170, 90, 2800
# What the workgroups on a multiprocessor share: the registers of each thread's place, and workgroup memory.
_REGISTERS, _SHARED_WORDS = 256, 57_000


@dataclass(frozen=True)
class Operand:
    """One side of a contraction: its load, and the axes along which only it varies, which make its rows."""

    load: Load
    axes: tuple[Axis, ...]
    along_terms: bool
    """Whether its neighbouring terms, and not its neighbouring rows, lie side by side."""
    width: int
    """How many of those one instruction loads."""

    @property
    def is_copied(self) -> bool:
        """Whether it is bfloat16 already, and goes to its panel without passing through registers."""
        return self.width == COPIED_WIDTH


@dataclass(frozen=True)
class Sizes:
    """All that the choice of a tile depends on."""

    products: int
    rows: int
    columns: int
    terms: int
    along_terms: tuple[bool, bool]
    widths: tuple[int, int]
    epilogue: int
    """How many values are loaded and stored for each result."""

    def groups(self, tile: Tile) -> int:
        return self.products * ceiling(self.rows, tile.rows) * ceiling(self.columns, tile.columns)

    def fetched(self, tile: Tile) -> int:
        """The values that a thread holds in registers on their way to the panels."""
        sides = zip((tile.rows, tile.columns), self.widths, strict=True)
        return sum(rows for rows, width in sides if width != COPIED_WIDTH) * tile.depth // THREADS

    def stage_words(self, tile: Tile) -> int:
        return sum(map(tile.words, (tile.rows, tile.columns), self.along_terms))


@dataclass(frozen=True)
class Product:
    """One matrix product for each point of `common`, which both operands vary along."""

    common: tuple[Axis, ...]
    down: Operand
    across: Operand
    sizes: Sizes


def walks_terms(operand: Load, kernel: Kernel) -> bool:
    """Whether neighbouring terms of the reduction lie side by side in the operand."""
    return operand.offset.stride(kernel.reduce_axes[-1]) in (1, -1)


def as_product(kernel: Kernel) -> Product | None:
    """The kernel's matrix products, unless it is no contraction or too narrow to gain from tiles."""
    if not kernel.factors:
        return None
    left, right = kernel.factors
    common = tuple(axis for axis in kernel.axes if axis in left.offset.axes & right.offset.axes)
    free = [axis for axis in kernel.axes if axis not in common]
    if free and free[-1] not in right.offset.axes:
        # Neighbouring threads go across, and should store neighbouring values.
        left, right = right, left
    across = tuple(axis for axis in free if axis in right.offset.axes)
    down = tuple(axis for axis in free if axis not in across)
    extents = volume(down), volume(across), volume(kernel.reduce_axes)
    if min(extents) < _NARROWEST:
        return None

    # Padding guards both operands, but only the padded one can test it while it is staged.
    left_guards = [guard for guard in left.guards if guard.axes.isdisjoint(across)]
    right_guards = [guard for guard in right.guards if guard.axes.isdisjoint(down)]
    if {*left.guards, *right.guards} != {*left_guards, *right_guards}:
        return None
    operands = []
    for factor, guards, axes in ((left, left_guards, down), (right, right_guards, across)):
        staged = load(factor.buffer, factor.offset, guards)
        assert isinstance(staged, Load)
        along_terms = walks_terms(staged, kernel)
        width = vector_width(staged, (kernel.reduce_axes if along_terms else axes)[-1])
        operands.append(Operand(staged, axes, along_terms, width))
    first, second = operands
    epilogue = len(kernel.stores) + len(epilogue_loads(kernel, down))
    layouts = (first.along_terms, second.along_terms), (first.width, second.width)
    return Product(common, first, second, Sizes(volume(common), *extents, *layouts, epilogue))


def epilogue_loads(kernel: Kernel, down: Collection[Axis]) -> list[Load]:
    """The loads after the sum that differ from row to row, and so are not in a cache."""
    return [node for node in kernel.outer_nodes if isinstance(node, Load) and not node.axes.isdisjoint(down)]


@functools.lru_cache(maxsize=1024)
def choose_tile(sizes: Sizes, target: GpuTarget) -> Tile:
    return min(tiles(sizes, target), key=lambda tile: cycles(sizes, tile))


def choose_chunks(sizes: Sizes, most: int, target: GpuTarget) -> int:
    """Into how many chunks to split the sums, so that few results still make enough workgroups."""

    def cost(chunks: int) -> float:
        if chunks == 1:
            return cycles(sizes, choose_tile(sizes, target))
        part = replace(
            sizes, products=sizes.products * chunks, terms=ceiling(sizes.terms, chunks), epilogue=1
        )
        results = sizes.products * sizes.rows * sizes.columns / PROCESSORS
        combining = _LAUNCH + results * (chunks / _COMBINED + sizes.epilogue / _STORED)
        return cycles(part, choose_tile(part, target)) + combining

    most = min(most, sizes.terms // 32, 8 * PROCESSORS // sizes.groups(choose_tile(sizes, target)) * 8)
    return min((1 << power for power in range(max(most, 1).bit_length())), key=cost)


def tiles(sizes: Sizes, target: GpuTarget) -> Iterator[Tile]:
    """The tiles that fit a thread's registers and a workgroup's memory, and are not mostly empty."""
    kind = TensorCoreTile if target.tensor_cores else ThreadTile
    threads, side, least_depth = kind.unit
    lengths = (16, 32, 64, 128, 256)
    downs, acrosses = (
        [n for n in lengths if n <= power_above(max(size, 16))] for size in (sizes.rows, sizes.columns)
    )
    for rows, columns, totals in itertools.product(downs, acrosses, kind.totals_allowed):
        slices = totals * THREADS // (rows * columns)
        if not 1 <= slices <= min(16, THREADS // threads) or totals * threads < side * side:
            continue
        least = max(8, least_depth * slices)
        for depth, stages in itertools.product((8, *lengths), (2, 3, 4) if target.tensor_cores else (1,)):
            tile = kind(rows, columns, depth, slices, stages)
            fetched = sizes.fetched(tile)
            if (
                least <= depth <= max(least, power_above(sizes.terms))
                and (stages <= 2 or (not fetched and stages <= ceiling(sizes.terms, depth)))
                and fetched <= (_MOST_FETCHED if totals <= 64 else 0)
                and stages * sizes.stage_words(tile) <= target.shared_words
            ):
                yield tile


def cycles(sizes: Sizes, tile: Tile) -> float:
    """Workgroups on one multiprocessor take turns at its units, and those that fit wait together."""
    down, across = tile.grid
    sides = zip((tile.rows, tile.columns), sizes.widths, strict=True)
    loading = sum(rows / _LOADED[width] for rows, width in sides)
    rereading = (tile.rows * across + tile.columns * down) / _REREAD
    turns, results = ceiling(sizes.terms, tile.depth), tile.rows * tile.columns
    turn = (loading + rereading + results / _MULTIPLIED[type(tile)]) * tile.depth + _TURN
    busy = turns * turn + results * (tile.slices + sizes.epilogue) / _STORED + _START
    waiting = turns / max(tile.stages - 1, 1) * _FETCH_WAIT + sizes.epilogue * results / _EPILOGUE_WAITS

    registers = 1.3 * tile.totals + 1.1 * sizes.fetched(tile) + 30
    resident = max(
        1, int(min(_REGISTERS / registers, _SHARED_WORDS / (tile.stages * sizes.stage_words(tile))))
    )
    groups = ceiling(sizes.groups(tile), PROCESSORS)
    return groups * busy + ceiling(groups, resident) * waiting
