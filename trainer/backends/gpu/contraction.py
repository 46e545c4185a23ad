"""One tiled contraction, which serves matmul, convolution and the gradients of both.

A workgroup stages a few terms of both operands in its memory, and a micro-kernel multiplies them while the
next terms are on their way. The sums then pass through that memory too, so that the fused bias, activation or
optimizer update loads and stores whole lines, whichever sums a thread held.
"""

from __future__ import annotations

from trainer.backends.gpu.code import THREADS, Code
from trainer.backends.gpu.expressions import Point, Vector, axis_width
from trainer.backends.gpu.microkernels import PADDING, Panel, Tile, Totals
from trainer.backends.gpu.reduction import extent_of, independent_nodes, sum_of
from trainer.backends.gpu.tiling import Operand, Product
from trainer.compiler.kernels import BATCH_AXIS, Kernel, volume
from trainer.compiler.memory import ceiling

# The loads that a thread keeps in flight while it stores its results.
_EPILOGUE_LOADS = 4


class _Side:
    """An operand's rows of a tile. Each thread fetches them four neighbouring values at a time."""

    def __init__(self, outside: Point, kernel: Kernel, operand: Operand, tile: Tile, rows: int, number: str):
        self.code = code = outside.code
        self.outside = outside
        self.reduce_axes = kernel.reduce_axes
        self.operand = operand
        self.tile = tile
        self.rows = rows
        self.first = code.let("int", f"{number} * {rows}")
        self.end = extent_of(code, operand.axes)
        self.is_ragged = operand.axes[0].name == BATCH_AXIS or volume(operand.axes) % rows > 0

        # Neighbouring threads fetch whichever way the operand is contiguous.
        lines, length = (rows, tile.depth) if operand.along_terms else (tile.depth, rows)
        line, vector = code.divide("thread", length // 4)
        place, at_once = code.let("int", f"{vector} * 4"), THREADS * 4 // length
        self.is_fetching = [f"{line} < {lines}"] * (lines < at_once)
        own_lines = [code.let("int", f"{line} + {start}") for start in range(0, lines, at_once)]
        self.places = [(each, place) if operand.along_terms else (place, each) for each in own_lines]

    def before_end(self, row: str) -> list[str]:
        return [f"{row} < {self.end}"] * self.is_ragged

    def fetch(self, start: str) -> list[list[str]]:
        """This thread's share of the terms from `start` on. Past an edge they are zero."""
        code, operand, terms = self.code, self.operand, volume(self.reduce_axes)
        fetched: list[list[str]] = []
        for own_row, own_term in self.places:
            fetched.append([])
            for step in range(0, 4, operand.width):
                row = code.let("int", f"{self.first} + {own_row} + {0 if operand.along_terms else step}")
                term = code.let("int", f"{start} + {own_term} + {step if operand.along_terms else 0}")
                point = self.outside.inside(
                    code.unflatten(row, operand.axes) | code.unflatten(term, self.reduce_axes)
                )
                conditions = [*self.is_fetching, *self.before_end(row), f"{term} < {terms}"]
                fetched[-1] += point.load(operand.load, operand.width, *conditions)
        return fetched

    def panel(self, array: str, start: str) -> Panel:
        return Panel(array, start, self.rows, self.operand.along_terms)

    def stage(self, panel: Panel, fetched: list[list[str]]) -> None:
        with self.code.when(*self.is_fetching):
            for (row, term), values in zip(self.places, fetched, strict=True):
                self.tile.stage(self.code, panel, row, term, values)


def emit_contraction(code: Code, group: str, kernel: Kernel, product: Product, tile: Tile) -> None:
    sizes = product.sizes
    rest, across_tile = code.divide(group, ceiling(sizes.columns, tile.columns))
    common, down_tile = code.divide(rest, ceiling(sizes.rows, tile.rows))
    outside = Point(code, code.unflatten(common, product.common))
    down = _Side(outside, kernel, product.down, tile, tile.rows, down_tile)
    across = _Side(outside, kernel, product.across, tile, tile.columns, across_tile)
    stage_words = sizes.stage_words(tile)
    array = code.shared(tile.dtype, tile.stages * stage_words)

    def panels(turn: str) -> tuple[Panel, Panel]:
        start = code.let("int", f"(({turn}) & {tile.stages - 1}) * {stage_words}")
        second = f"{start} + {tile.words(tile.rows, product.down.along_terms)}"
        return down.panel(array, start), across.panel(array, second)

    with code.when(*(f"{side.first} < {side.end}" for side in (down, across))):
        totals, turns = tile.start(code), ceiling(sizes.terms, tile.depth)
        # Each turn multiplies the terms that the last one staged, while its own are still being fetched.
        with code.loop(0, turns + 1) as turn:
            start = code.let("int", f"{turn} * {tile.depth}")
            fetched = down.fetch(start), across.fetch(start)
            with code.when(f"{turn} > 0"):
                tile.multiply(code, totals, *panels(f"{turn} - 1"))
            if tile.stages == 1:
                code.barrier()
            with code.when(f"{turn} < {turns}"):
                for side, panel, values in zip((down, across), panels(turn), fetched, strict=True):
                    side.stage(panel, values)
            code.barrier()
        _emit_epilogue(kernel, tile, totals, down, across)


def _emit_epilogue(kernel: Kernel, tile: Tile, totals: Totals, down: _Side, across: _Side) -> None:
    """The tile's stores, in bands of as many rows as workgroup memory holds."""
    code, pitch, band_rows = down.code, tile.columns + PADDING, tile.rows
    while tile.slices * band_rows * pitch > code.dialect.shared_words * 3 // 4:
        band_rows //= 2
    array = code.shared("float", tile.slices * band_rows * pitch)
    axis, results = across.operand.axes[-1], band_rows * tile.columns
    width = min(axis_width(axis), ceiling(results, THREADS))
    trips, loads = ceiling(results, THREADS * width), independent_nodes(kernel)
    varying = sum(not load.axes.isdisjoint(down.operand.axes) for load in kernel.loads if load in loads)
    together = min(trips, _EPILOGUE_LOADS if varying == 1 else _EPILOGUE_LOADS // 2) if varying else 1

    with code.loop(0, tile.rows, band_rows) as band:
        for (lower, right), values in totals.vectors.items():
            row = code.let("int", f"{totals.row} + {lower} - {band}")
            with code.when(*[f"{row} >= 0", f"{row} < {band_rows}"] * (band_rows < tile.rows)):
                line = f"({totals.slice} * {band_rows} + {row}) * {pitch}"
                code.write(array, "float", f"{line} + {totals.column} + {right}", values)
        code.barrier()
        with code.loop(0, trips, together) as trip:
            started = []
            for step in range(together):
                flat = code.let("int", f"(({trip} + {step}) * {THREADS} + thread) * {width}")
                own_row, own_column = code.divide(flat, tile.columns)
                row = code.let("int", f"{down.first} + {band} + {own_row}")
                column = code.let("int", f"{across.first} + {own_column}")
                wanted = (
                    [f"{flat} < {results}"] * (results < THREADS)
                    + down.before_end(row)
                    + across.before_end(column)
                )
                known = code.unflatten(row, down.operand.axes) | code.unflatten(column, across.operand.axes)
                vector = Vector(down.outside.inside(known), axis, width)
                vector.load(loads, *wanted)
                started.append((vector, wanted, f"{own_row} * {pitch} + {own_column}"))
            for vector, wanted, offset in started:
                with code.when(*wanted):
                    part = kernel.reductions[0]
                    vector.assign(
                        part, sum_of(code, part, array, offset, tile.slices, band_rows * pitch, width)
                    )
                    vector.store(kernel.stores)
        if band_rows < tile.rows:
            code.barrier()
