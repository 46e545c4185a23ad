"""Kernels that are not tiled: elementwise work, reductions that threads share, and scatters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from trainer.backends.gpu.code import THREADS, Code
from trainer.backends.gpu.expressions import Point, Vector
from trainer.backends.gpu.schedule import Sharing, is_serial
from trainer.compiler.expressions import Load, Reduce, identity
from trainer.compiler.index import Axis, IrNode
from trainer.compiler.kernels import BATCH_AXIS, Kernel, volume
from trainer.compiler.memory import ceiling

# The most lanes whose totals one thread combines. More take two rounds.
_LANES_AT_ONCE = 16


def extent_of(code: Code, axes: Sequence[Axis]) -> str:
    """How many points the axes have in this run."""
    by_rows = axes and axes[0].name == BATCH_AXIS
    return code.let("int", f"rows * {volume(axes[1:])}" if by_rows else str(volume(axes)))


def independent_nodes(kernel: Kernel) -> list[IrNode]:
    """What the stores need that can be had before the reductions are done."""
    return [node for node in kernel.outer_nodes if node.axes.isdisjoint(kernel.reduce_axes)]


def sum_of(
    code: Code, part: Reduce, array: str, offset: str, count: int, spacing: int, width: int
) -> list[str]:
    """Partial results in workgroup memory, combined in order."""
    totals = code.read(array, part.dtype, offset, width)
    for number in range(1, count):
        others = code.read(array, part.dtype, f"{offset} + {number * spacing}", width)
        totals = [code.apply(part.op, *pair, dtype=part.dtype) for pair in zip(totals, others, strict=True)]
    return totals


class Points:
    """A workgroup's points of a kernel, from `first` on and short of `end`."""

    def __init__(self, code: Code, kernel: Kernel, sharing: Sharing, first: str, end: str) -> None:
        self.code = code
        self.kernel = kernel
        self.sharing = sharing
        self.first = first
        self.end = end
        if sharing.along_terms:
            self.output, self.lane = code.divide("thread", sharing.lanes)
        else:
            self.lane, place = code.divide("thread", THREADS // sharing.lanes)
            self.output = code.let("int", f"{place} * {sharing.width}")
        self.held: dict[Load, str] = {}

    def hold(self, load: Load) -> None:
        """Load all of this thread's values of an operand of the reductions now, for every `emit` to use."""
        code, sharing = self.code, self.sharing
        turns = ceiling(volume(self.kernel.reduce_axes), sharing.terms_at_once)
        array = code.array(load.dtype, turns * sharing.width)
        own, wanted = self._own({})
        with self._terms(own.points[0], turns) as (turn, vector, counts):
            vector.load([load], *wanted, *counts)
            for step, value in enumerate(vector.values(load)):
                code.line(f"{array}[{turn} * {sharing.width} + {step}] = {value};")
        self.held[load] = array

    def fetch(
        self, loads: Sequence[Load], known: Mapping[IrNode, str], *conditions: str
    ) -> dict[Load, list[str]]:
        """The values of some loads that this thread's stores need, for a later `emit`."""
        vector, wanted = self._storing(known)
        vector.load(loads, *wanted, *conditions)
        return {load: vector.values(load) for load in loads}

    def emit(self, known: Mapping[IrNode, str], fetched: Mapping[Load, list[str]] | None = None) -> None:
        code, kernel, sharing = self.code, self.kernel, self.sharing
        own, wanted = self._own(known)
        if is_serial(kernel):
            with code.when(*wanted), code.loop(0, volume(kernel.reduce_axes)) as term:
                inner = own.points[0].inside(code.unflatten(term, kernel.reduce_axes))
                with code.when(*inner.conditions(kernel.guards)):
                    Vector(inner).store(kernel.stores)
            return

        totals = {}
        for part in kernel.reductions:
            start = code.number(identity(part.op, part.dtype).value, part.dtype)
            totals[part] = [code.variable(part.dtype, start) for _ in own.points]
        result, storing = self._storing(known)
        for load, values in (fetched or {}).items():
            result.assign(load, values)
        if sharing.lanes == 1:
            with code.when(*storing), code.when(*result.points[0].conditions(kernel.conditions)):
                result.load(independent_nodes(kernel))
                if totals:
                    self._add_terms(own.points[0], totals)
                for part, values in totals.items():
                    result.assign(part, values)
                result.store(kernel.stores)
            return

        # What the stores need is asked for first, and arrives while the terms are added.
        result.load(independent_nodes(kernel), *storing)
        with code.when(*wanted):
            self._add_terms(own.points[0], totals)
        partials, lanes, pitch = _gather_lanes(code, sharing, self.lane, self.output, totals)
        with code.when(*storing):
            for part, (array, first) in partials.items():
                result.assign(part, sum_of(code, part, array, f"{first} + thread", lanes, pitch, 1))
            result.store(kernel.stores)

    def _own(self, known: Mapping[IrNode, str]) -> tuple[Vector, list[str]]:
        """The points whose terms this thread adds."""
        return self._at(known, self.output, 1 if self.sharing.along_terms else self.sharing.width)

    def _storing(self, known: Mapping[IrNode, str]) -> tuple[Vector, list[str]]:
        """The points that this thread stores. Where lanes share them, one thread takes each."""
        if self.sharing.lanes == 1:
            return self._own(known)
        vector, wanted = self._at(known, "thread", 1)
        return vector, [*wanted, f"thread < {self.sharing.outputs}"]

    def _at(self, known: Mapping[IrNode, str], output: str, width: int) -> tuple[Vector, list[str]]:
        """Points of the workgroup, and the conditions under which it has them."""
        axes, flat = self.kernel.axes, self.code.let("int", f"{self.first} + {output}")
        point = Point(self.code, {**known, **self.code.unflatten(flat, axes)})
        return Vector(point, axes[-1] if axes else None, width), [f"{flat} < {self.end}"]

    @contextlib.contextmanager
    def _terms(self, point: Point, unroll: int) -> Iterator[tuple[str, Vector, list[str]]]:
        """A loop over the lane's terms: its counter, their vector, and the conditions under which they count.

        It has no branch and a fixed length, so that unrolling overlaps its loads.
        """
        code, kernel, sharing = self.code, self.kernel, self.sharing
        terms, step = volume(kernel.reduce_axes), sharing.terms_at_once
        with code.loop(0, ceiling(terms, step), unroll=unroll) as turn:
            term = code.let("int", f"{turn} * {step} + {self.lane} * {step // sharing.lanes}")
            inner = point.inside(code.unflatten(term, kernel.reduce_axes))
            axes = kernel.reduce_axes if sharing.along_terms else kernel.axes
            vector = Vector(inner, axes[-1] if axes else None, sharing.width)
            yield turn, vector, [f"{term} < {terms}"] * (terms % step > 0) + inner.conditions(kernel.guards)

    def _add_terms(self, point: Point, totals: Mapping[Reduce, list[str]]) -> None:
        code, width = self.code, self.sharing.width
        unroll = volume(self.kernel.reduce_axes) if self.held else self.sharing.unroll
        with self._terms(point, unroll) as (turn, vector, counts):
            for load, array in self.held.items():
                vector.assign(load, [f"{array}[{turn} * {width} + {step}]" for step in range(width)])
            vector.load(self.kernel.inner_nodes, *counts)
            for part, names in totals.items():
                for number, value in enumerate(vector.values(part.term)):
                    total = names[number % len(names)]
                    combined = code.apply(part.op, total, value, dtype=part.dtype)
                    if counts:
                        condition = f"({' && '.join(counts)})"
                        combined = code.apply("where", condition, combined, total, dtype=part.dtype)
                    code.line(f"{total} = {combined};")


def _gather_lanes(
    code: Code, sharing: Sharing, lane: str, output: str, totals: dict[Reduce, list[str]]
) -> tuple[dict[Reduce, tuple[str, int]], int, int]:
    """Puts the totals in workgroup memory. Returns each reduction's place, the lanes and their pitch."""
    lanes, pitch = sharing.lanes, sharing.pitch
    size = lanes * pitch
    partials = {
        part: (code.shared(part.dtype, (number + 1) * size), number * size)
        for number, part in enumerate(totals)
    }
    for part, (array, start) in partials.items():
        for step, total in enumerate(totals[part]):
            code.write(array, part.dtype, f"{start + step} + {lane} * {pitch} + {output}", [total])
    code.barrier()
    if lanes > _LANES_AT_ONCE:
        kept = min(_LANES_AT_ONCE, THREADS // sharing.outputs)
        own_lane, own_output = code.divide("thread", sharing.outputs)
        with code.when(f"{own_lane} < {kept}"):
            for part, (array, start) in partials.items():
                offset = code.let("int", f"{start} + {own_lane} * {pitch} + {own_output}")
                code.write(
                    array,
                    part.dtype,
                    offset,
                    sum_of(code, part, array, offset, ceiling(lanes, kept), kept * pitch, 1),
                )
        code.barrier()
        lanes = kept
    return partials, lanes, pitch
