"""One tiled contraction, which serves matmul, convolution and the gradients of both.

A workgroup stages a few terms of both operands in its memory, and a micro-kernel multiplies them while the
next terms are on their way. The sums then pass through that memory too, so that the fused bias, activation or
optimizer update loads and stores whole lines, whichever sums a thread held.
"""

from __future__ import annotations

from trainer.backends.gpu.code import THREADS, Code
from trainer.backends.gpu.expressions import Point, Vector, axis_width
from trainer.backends.gpu.microkernels import PADDING, Panel, TensorCoreTile, Tile, Totals
from trainer.backends.gpu.reduction import extent_of, independent_nodes, sum_of
from trainer.backends.gpu.tiling import Operand, Product, epilogue_loads
from trainer.compiler.kernels import BATCH_AXIS, Kernel, volume
from trainer.compiler.memory import ceiling

# The loads that a thread keeps in flight while it stores its results.
_EPILOGUE_LOADS = 4


class _Side:
    """An operand's rows of a tile. Each thread fetches them several neighbouring values at a time."""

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
        self.vector = max(4, operand.width)
        line, vector = code.divide("thread", length // self.vector)
        place, at_once = code.let("int", f"{vector} * {self.vector}"), THREADS * self.vector // length
        self.is_fetching = [f"{line} < {lines}"] * (lines < at_once)
        own_lines = [code.let("int", f"{line} + {start}") for start in range(0, lines, at_once)]
        self.places = [(each, place) if operand.along_terms else (place, each) for each in own_lines]

    def before_end(self, row: str) -> list[str]:
        return [f"{row} < {self.end}"] * self.is_ragged

    def panel(self, array: str, start: str) -> Panel:
        return Panel(array, start, self.rows, self.operand.along_terms)

    def fetch(self, start: str, panel: Panel) -> list[list[str]]:
        """Ask for this thread's share of the terms from `start` on. Past an edge they are zero.

        Returns the values that are still to be staged.
        """
        operand = self.operand
        if operand.is_copied:
            self._copy(start, panel)
            return []
        fetched: list[list[str]] = []
        for place in self.places:
            fetched.append([])
            for step in range(0, self.vector, operand.width):
                point, conditions = self._point(start, *place, step)
                fetched[-1] += point.load(operand.load, operand.width, *self.is_fetching, *conditions)
        return fetched

    def stage(self, panel: Panel, fetched: list[list[str]]) -> None:
        with self.code.when(*self.is_fetching):
            for (row, term), values in zip(self.places, fetched, strict=False):
                self.tile.stage(self.code, panel, row, term, values)

    def _copy(self, start: str, panel: Panel) -> None:
        assert isinstance(self.tile, TensorCoreTile)
        code, load = self.code, self.operand.load
        # A convolution's windows overlap, so only it finds values again in the multiprocessor's own cache.
        is_reused = volume(load.offset.axes) > load.buffer.size * (
            code.capacity if load.buffer.batched else 1
        )
        function = "start_cached_copy" if is_reused else "start_copy"
        with code.when(*self.is_fetching, f"{start} < {volume(self.reduce_axes)}"):
            for row, term in self.places:
                point, conditions = self._point(start, row, term, 0)
                is_read = code.let("bool", " && ".join(conditions + point.conditions(load.guards)))
                source = code.address(
                    load.buffer, f"{is_read} ? {point.offset(load.buffer, load.offset)} : 0"
                )
                code.line(
                    f"{function}(&{panel.array}[{self.tile.offset(panel, row, term)}], {source}, {is_read});"
                )

    def _point(self, start: str, own_row: str, own_term: str, step: int) -> tuple[Point, list[str]]:
        """The place of a value in the operand, and the conditions under which there is one."""
        code, operand = self.code, self.operand
        row = code.let("int", f"{self.first} + {own_row} + {0 if operand.along_terms else step}")
        term = code.let("int", f"{start} + {own_term} + {step if operand.along_terms else 0}")
        point = self.outside.inside(
            code.unflatten(row, operand.axes) | code.unflatten(term, self.reduce_axes)
        )
        return point, [*self.before_end(row), f"{term} < {volume(self.reduce_axes)}"]


def emit_contraction(code: Code, group: str, kernel: Kernel, product: Product, tile: Tile) -> None:
    sizes = product.sizes
    rest, across_tile = code.divide(group, ceiling(sizes.columns, tile.columns))
    common, down_tile = code.divide(rest, ceiling(sizes.rows, tile.rows))
    outside = Point(code, code.unflatten(common, product.common))
    sides = down, across = (
        _Side(outside, kernel, product.down, tile, tile.rows, down_tile),
        _Side(outside, kernel, product.across, tile, tile.columns, across_tile),
    )
    stage_words = sizes.stage_words(tile)
    array = code.shared(tile.dtype, tile.stages * stage_words)

    def panels(turn: str) -> tuple[Panel, Panel]:
        start = code.let("int", f"{code.divide(turn, tile.stages)[1]} * {stage_words}")
        second = f"{start} + {tile.words(tile.rows, product.down.along_terms)}"
        return down.panel(array, start), across.panel(array, second)

    with code.when(*(f"{side.first} < {side.end}" for side in sides)):
        totals, turns, lag = tile.start(code), ceiling(sizes.terms, tile.depth), max(tile.stages - 1, 1)
        # Each turn multiplies the terms that an earlier one staged, while its own are still being fetched.
        with code.loop(0, turns + lag) as turn:
            start, filled = code.let("int", f"{turn} * {tile.depth}"), panels(turn)
            fetched = [side.fetch(start, panel) for side, panel in zip(sides, filled, strict=True)]
            with code.when(f"{turn} >= {lag}"):
                tile.multiply(code, totals, *panels(code.let("int", f"{turn} - {lag}")))
            if tile.stages == 1:
                code.barrier()
            with code.when(f"{turn} < {turns}"):
                for side, panel, values in zip(sides, filled, fetched, strict=True):
                    side.stage(panel, values)
            if any(side.operand.is_copied for side in sides):
                code.line(f"await_copies<{lag - 1}>();")
            code.barrier()
        room = max(tile.stages * stage_words, code.dialect.shared_words * 3 // 4)
        _emit_epilogue(kernel, tile, totals, down, across, room)


def _emit_epilogue(kernel: Kernel, tile: Tile, totals: Totals, down: _Side, across: _Side, room: int) -> None:
    """The tile's stores, in bands of as many rows as fit in `room` words of workgroup memory."""
    code, pitch, band_rows = down.code, tile.columns + PADDING, tile.rows
    while tile.slices * band_rows * pitch > room:
        band_rows //= 2
    array = code.shared("float", tile.slices * band_rows * pitch)
    axis, results = across.operand.axes[-1], band_rows * tile.columns
    width = min(axis_width(axis), ceiling(results, THREADS))
    trips, loads = ceiling(results, THREADS * width), independent_nodes(kernel)
    varying = len(epilogue_loads(kernel, down.operand.axes))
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
