"""The compiler's expressions as code, at one point of a kernel or at a vector of neighbouring points."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from trainer.backends.gpu.code import Code
from trainer.compiler.expressions import (
    Apply,
    Buffer,
    Constant,
    Load,
    Lookup,
    Position,
    Predicate,
    RoundedBuffer,
)
from trainer.compiler.index import Axis, Guards, Index, IrNode, Quotient
from trainer.compiler.kernels import BATCH_AXIS, ROW_COUNT, TIME, Store

# The bfloat16 values in the 16 bytes that one asynchronous copy moves.
COPIED_WIDTH = 8


class Point:
    """Evaluates expressions, each at most once, where the axes and reductions have the `known` values.

    The names that it makes live in the block that is open, so an inner block takes a point of its own.
    """

    def __init__(self, code: Code, known: Mapping[IrNode, str]) -> None:
        self.code = code
        self.known = dict(known)

    def inside(self, known: Mapping[IrNode, str]) -> Point:
        return Point(self.code, {**self.known, **known})

    def value(self, root: IrNode) -> str:
        # Walked without recursion, because a shuffle's expression is hundreds of nodes deep.
        pending = [root]
        while pending:
            node = pending.pop()
            if node in self.known:
                continue
            if missing := [child for child in _operands(node) if child not in self.known]:
                pending += [node, *reversed(missing)]
            else:
                self.known[node] = self._compute(node)
        return self.known[root]

    def conditions(self, guards: Guards) -> list[str]:
        return [f"{self.value(guard)} >= 0" for guard in guards]

    def load(self, load: Load, width: int, *conditions: str) -> list[str]:
        """A load's value and those after it in memory, or zeros unless its guards and the conditions hold."""
        conditions += tuple(self.conditions(load.guards))
        return self.code.read(
            load.buffer, load.dtype, self.offset(load.buffer, load.offset), width, *conditions
        )

    def offset(self, buffer: Buffer, offset: Index) -> str:
        if buffer.size * (self.code.capacity if buffer.batched else 1) < 2**31:
            return self.value(offset)
        return self._sum(offset, self.code.dialect.wide)

    def _sum(self, index: Index, template: str = "{}") -> str:
        terms = [
            template.format(self.value(atom)) + (f" * {factor}" if factor != 1 else "")
            for atom, factor in index.terms
        ]
        return " + ".join([*terms, str(index.constant)] if index.constant or not terms else terms)

    def _compute(self, node: IrNode) -> str:
        code, known = self.code, self.known
        match node:
            case Axis(name) if name in (ROW_COUNT, TIME):
                return {ROW_COUNT: "rows", TIME: "time"}[name]
            case Index(((atom, 1),), 0):
                return known[atom]
            case Index():
                return code.let("int", self._sum(node))
            case Quotient(index, divisor):
                return code.apply("quotient", known[index], divisor)
            case Lookup(value, extent):
                return code.let("int", f"min(max({known[value]}, 0), {min(extent, 2**31) - 1})")
            case Constant(number, dtype):
                return code.number(number, dtype)
            case Position(index):
                return known[index]
            case Predicate(guards):
                return code.let("bool", " && ".join(self.conditions(guards)))
            case Load():
                return self.load(node, 1)[0]
            case Apply("cast", (source,), dtype):
                return code.let(dtype, f"{code.dialect.types[dtype]}({known[source]})")
            case Apply(op, operands, dtype):
                return code.apply(op, *map(known.get, operands), dtype=operands[-1].dtype, result=dtype)
        raise ValueError(f"{node} has no value here")


class Vector:
    """Points at `width` neighbouring values of an axis, from a multiple of `width` on.

    They load and store with one wide instruction wherever their values are neighbours in memory too.
    """

    def __init__(self, first: Point, axis: Axis | None = None, width: int = 1) -> None:
        self.code = first.code
        self.axis = axis
        self.points = [first]
        if axis is not None and width > 1:
            common = {node: name for node, name in first.known.items() if axis not in node.axes}
            counters = (self.code.let("int", f"{first.known[axis]} + {step}") for step in range(1, width))
            self.points += [Point(self.code, {**common, axis: counter}) for counter in counters]

    def load(self, nodes: Iterable[IrNode], *conditions: str) -> None:
        """Start all the loads among the nodes, so that they wait for memory together."""
        first, width = self.points[0], len(self.points)
        for load in nodes:
            if not isinstance(load, Load) or load in first.known:
                continue
            if self.axis is None or self.axis not in load.axes:
                values = first.load(load, 1, *conditions) * width
            elif width <= vector_width(load, self.axis) <= 4:
                values = first.load(load, width, *conditions)
            else:
                values = [point.load(load, 1, *conditions)[0] for point in self.points]
            self.assign(load, values)

    def assign(self, node: IrNode, values: Sequence[str]) -> None:
        for point, value in zip(self.points, values, strict=True):
            point.known[node] = value

    def values(self, node: IrNode) -> list[str]:
        return [point.value(node) for point in self.points]

    def store(self, stores: Sequence[Store]) -> None:
        """Every value is computed before the first is stored, since an update may be in place."""
        ready: list[tuple[Buffer, str, list[str]]] = []
        for buffer, offset, value in stores:
            values = self.values(value)
            if self.axis is not None and _aligned(offset, self.axis, len(values)):
                ready.append((buffer, self.points[0].offset(buffer, offset), values))
            else:
                offsets = [point.offset(buffer, offset) for point in self.points]
                ready += [(buffer, at, [each]) for at, each in zip(offsets, values, strict=True)]
        for buffer, at, values in ready:
            self.code.write(buffer, buffer.dtype, at, values)


def axis_width(axis: Axis, widest: int = 4) -> int:
    """The widest vector that never passes the axis's end, which for the batch is known only in the run."""
    return 1 if axis.name == BATCH_AXIS else math.gcd(axis.extent, widest)


def vector_width(load: Load, axis: Axis) -> int:
    """How many neighbouring values along the axis one instruction can load."""
    widths = (
        (COPIED_WIDTH,)
        if isinstance(load.buffer, RoundedBuffer)
        else (4, 2)
        if load.buffer.dtype != "byte"
        else ()
    )
    for width in widths:
        # A guard must hold for all of a vector or for none of it.
        guards = (guard for guard in load.guards if axis in guard.axes)
        whole = all(_aligned(guard, axis, width) or _aligned(-1 - guard, axis, width) for guard in guards)
        if axis_width(axis, width) == width and whole and _aligned(load.offset, axis, width):
            return width
    return 1


def _aligned(index: Index, axis: Axis, width: int) -> bool:
    """Whether the index is the axis plus a multiple of `width`."""
    others = [index.constant, *(factor for atom, factor in index.terms if atom is not axis)]
    return index.stride(axis) == 1 and all(factor % width == 0 for factor in others)


def _operands(node: IrNode) -> Sequence[IrNode]:
    return (*node.offset.children, *node.guards) if isinstance(node, Load) else node.children
