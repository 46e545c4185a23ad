"""One register-tiled contraction, which serves matmul, convolution and the gradients of both."""

from __future__ import annotations

from trainer.backends.gpu.code import Code, Point
from trainer.backends.gpu.schedule import SIDE, THREADS, Operand, Tiling, walks_terms
from trainer.compiler.kernels import BATCH_AXIS, Kernel, volume


class _Panel:
    """An operand's part of a tile, `depth` terms at a time, on its way through workgroup memory.

    A thread multiplies every sixteenth row, so that neighbouring threads store neighbouring results. The
    panel keeps those rows side by side in runs of four, so that one wide instruction reads a run.
    """

    def __init__(self, outside: Point, name: str, kernel: Kernel, operand: Operand, depth: int, tile: str):
        self.code = code = outside.code
        self.kernel = kernel
        self.operand = operand
        self.run = min(4, operand.each)
        # Padded, so that threads that stage one row's terms write to different memory banks.
        self.pitch = operand.tile + 4
        self.array = code.shared(name, "float", depth * self.pitch)
        self.first = code.let("int", f"{tile} * {operand.tile}")
        by_rows = operand.axes[0].name == BATCH_AXIS
        self.end = code.let(
            "int", f"rows * {volume(operand.axes[1:])}" if by_rows else str(volume(operand.axes))
        )

        # Neighbouring threads fetch whichever way the operand is contiguous.
        along_terms = walks_terms(operand.load, kernel)
        slow, fast = code.divide("thread", depth if along_terms else operand.tile)
        self.fetches: list[tuple[Point, str, str, str]] = []
        for start in range(0, depth * operand.tile, THREADS):
            moved = code.let("int", f"{slow} + {start // (depth if along_terms else operand.tile)}")
            row, term = (moved, fast) if along_terms else (fast, moved)
            flat = code.let("int", f"{self.first} + {row}")
            slot = code.let("int", f"{term} * {self.pitch} + {self._slot(row)}")
            self.fetches.append((outside.inside(code.unflatten(flat, operand.axes)), flat, term, slot))

    def fetch(self, start: str) -> list[str]:
        """This thread's share of the terms from `start` on. Past an edge they are zero."""
        values, terms = [], volume(self.kernel.reduce_axes)
        for point, flat, term, _ in self.fetches:
            position = self.code.let("int", f"{start} + {term}")
            inner = point.inside(self.code.unflatten(position, self.kernel.reduce_axes))
            values.append(inner.load(self.operand.load, f"{flat} < {self.end}", f"{position} < {terms}"))
        return values

    def stage(self, values: list[str]) -> None:
        for (*_, slot), value in zip(self.fetches, values, strict=True):
            self.code.line(f"{self.array}[{slot}] = {value};")

    def read(self, term: str, place: str) -> list[str]:
        """The values of one term in the rows of the thread at `place` along this side."""
        start = f"{term} * {self.pitch} + {place} * {self.run}"
        offsets = (row // self.run * self.run * SIDE + row % self.run for row in range(self.operand.each))
        return [self.code.let("float", f"{self.array}[{start} + {offset}]") for offset in offsets]

    def _slot(self, row: str) -> str:
        turn, place = self.code.divide(row, SIDE)
        run, within = self.code.divide(turn, self.run)
        return f"({run} * {SIDE} + {place}) * {self.run} + {within}"


def emit_contraction(code: Code, kernel: Kernel, tiling: Tiling) -> None:
    rest, across_tile = code.divide("group", tiling.across.tiles)
    common, down_tile = code.divide(rest, tiling.down.tiles)
    outside = Point(code, code.unflatten(common, tiling.common))
    down = _Panel(outside, "down", kernel, tiling.down, tiling.depth, down_tile)
    across = _Panel(outside, "across", kernel, tiling.across, tiling.depth, across_tile)
    thread_row, thread_column = code.divide("thread", SIDE)

    with code.when(f"group < {tiling.groups}", *(f"{side.first} < {side.end}" for side in (down, across))):
        totals = [
            [code.variable("float", "0") for _ in range(tiling.across.each)] for _ in range(tiling.down.each)
        ]
        # Each turn multiplies the terms that the last one staged, while its own are still being fetched.
        with code.loop(0, volume(kernel.reduce_axes) + tiling.depth, tiling.depth) as start:
            fetched = down.fetch(start), across.fetch(start)
            with code.when(f"{start} > 0"), code.loop(0, tiling.depth, unroll=True) as term:
                lefts, rights = down.read(term, thread_row), across.read(term, thread_column)
                for left, row_totals in zip(lefts, totals, strict=True):
                    for right, total in zip(rights, row_totals, strict=True):
                        code.line(f"{total} += {left} * {right};")
            code.barrier()
            down.stage(fetched[0])
            across.stage(fetched[1])
            code.barrier()

        results = code.array("float", [total for row_totals in totals for total in row_totals])
        with code.loop(0, tiling.down.each * tiling.across.each, unroll=True) as number:
            row_turn, column_turn = code.divide(number, tiling.across.each)
            row = code.let("int", f"{down.first} + {row_turn} * {SIDE} + {thread_row}")
            column = code.let("int", f"{across.first} + {column_turn} * {SIDE} + {thread_column}")
            with code.when(f"{row} < {down.end}", f"{column} < {across.end}"):
                known = code.unflatten(row, tiling.down.axes) | code.unflatten(column, tiling.across.axes)
                known[kernel.reductions[0]] = code.let("float", f"{results}[{number}]")
                outside.inside(known).store(kernel.stores)
