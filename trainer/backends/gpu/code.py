"""Writing the body of a kernel: statements, and the values of the compiler's expressions.

A body can use four ints: `group` and `thread` number its workgroup and its place in that, `rows` is the
row count, and `time` is the step of the loop that it is in.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.backends.gpu.dialects import Dialect
from trainer.compiler.expressions import Apply, Buffer, Constant, Holds, Load, Lookup, Position
from trainer.compiler.index import Axis, Guards, Index, Node, Quotient
from trainer.compiler.kernels import ROW_COUNT, TIME, Store
from trainer.graph import DType


@dataclass(frozen=True)
class Source:
    """A kernel's body over numbered buffers. Layers of one shape have equal sources, and share code."""

    body: str
    threads: int
    buffers: tuple[tuple[DType, bool], ...]
    """Each buffer's type, and whether it is written."""
    shared: tuple[tuple[str, DType, int], ...]
    """The name, type and length of each array in workgroup memory."""


class Code:
    """A body being written."""

    def __init__(self, dialect: Dialect, capacity: int) -> None:
        self.dialect = dialect
        self.capacity = capacity
        self.buffers: dict[Buffer, int] = {}
        self._written: set[Buffer] = set()
        self._shared: dict[str, tuple[DType, int]] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = itertools.count()

    def source(self, threads: int) -> Source:
        buffers = tuple((buffer.dtype, buffer in self._written) for buffer in self.buffers)
        shared = tuple((name, *layout) for name, layout in self._shared.items())
        return Source("\n".join(self._lines), threads, buffers, shared)

    def line(self, text: str) -> None:
        if text:
            self._lines.append("  " * self._depth + text)

    def let(self, dtype: DType, value: str) -> str:
        return self._declare(self.dialect.constant, dtype, value=value)

    def variable(self, dtype: DType, value: str) -> str:
        return self._declare(self.dialect.variable, dtype, value=value)

    def array(self, dtype: DType, values: Sequence[str]) -> str:
        return self._declare(self.dialect.array, dtype, length=len(values), values=", ".join(values))

    def shared(self, name: str, dtype: DType, length: int) -> str:
        self._shared[name] = dtype, length
        return name

    def apply(self, op: str, *operands: object, dtype: DType = "int", result: DType | None = None) -> str:
        """A primitive on operands of type `dtype`."""
        template = self.dialect.operations.get(f"{op} {dtype}") or self.dialect.operations[op]
        return self.let(result or dtype, template.format(*operands))

    def divide(self, value: str, divisor: int) -> tuple[str, str]:
        """The quotient and remainder of an int that is not negative."""
        if divisor == 1:
            return value, "0"
        quotient = self.apply("quotient", value, divisor)
        return quotient, self.let("int", f"{value} - {quotient} * {divisor}")

    def unflatten(self, flat: str, axes: Sequence[Axis]) -> dict[Node, str]:
        """The counters of the axes at a point that counts through all of them."""
        counters: dict[Node, str] = {}
        for axis in reversed(axes[1:]):
            flat, counters[axis] = self.divide(flat, axis.extent)
        return counters | dict.fromkeys(axes[:1], flat)

    def number(self, value: float, dtype: DType) -> str:
        """A named constant. WGSL refuses arithmetic on bare literals that overflows or divides by zero."""
        if dtype == "bool":
            return self.let(dtype, "true" if value else "false")
        if dtype != "float":
            return self.let("int", _int_literal(int(value)))
        with np.errstate(over="ignore"):
            rounded = np.float32(value)
        if np.isfinite(rounded):
            return self.let(dtype, f"{float(rounded)!r}f")
        # Neither language has a literal for infinity.
        return self.apply("from_bits", self.number(int(rounded.view(np.int32)), "int"), result="float")

    def load(self, buffer: Buffer, offset: str) -> str:
        return self.dialect.load.format(buffer=self._number_of(buffer), offset=offset)

    def store(self, buffer: Buffer, offset: str, value: str) -> None:
        self._written.add(buffer)
        self.line(self.dialect.store.format(buffer=self._number_of(buffer), offset=offset, value=value))

    def barrier(self) -> None:
        self.line(self.dialect.barrier)

    @contextlib.contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        with self._block(f"if ({' && '.join(conditions)})") if conditions else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def loop(self, start: object, end: object, step: int = 1, unroll: bool = False) -> Iterator[str]:
        counter = f"turn{next(self._numbers)}"
        first = self.dialect.variable.format(name=counter, type=self.dialect.types["int"], value=start)
        self.line(self.dialect.unroll if unroll else "")
        with self._block(f"for ({first} {counter} < {end}; {counter} += {step})"):
            yield counter

    @contextlib.contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def _declare(self, template: str, dtype: DType, **fields: object) -> str:
        name = f"v{next(self._numbers)}"
        self.line(template.format(name=name, type=self.dialect.types[dtype], **fields))
        return name

    def _number_of(self, buffer: Buffer) -> int:
        return self.buffers.setdefault(buffer, len(self.buffers))


class Point:
    """Evaluates expressions, each at most once, where the axes and reductions have the `known` values.

    The names that it makes live in the block that is open, so an inner block takes a point of its own.
    """

    def __init__(self, code: Code, known: Mapping[Node, str]) -> None:
        self.code = code
        self.known = dict(known)

    def inside(self, known: Mapping[Node, str]) -> Point:
        return Point(self.code, {**self.known, **known})

    def value(self, root: Node) -> str:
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

    def load(self, load: Load, *conditions: str) -> str:
        """A load's value, which is zero unless its guards and the conditions hold."""
        conditions += tuple(self.conditions(load.guards))
        read = self.code.load(load.buffer, self._offset(load.buffer, load.offset))
        if not conditions:
            return self.code.let(load.dtype, read)
        result = self.code.variable(load.dtype, "0")
        with self.code.when(*conditions):
            self.code.line(f"{result} = {read};")
        return result

    def store(self, stores: Iterable[Store]) -> None:
        """Every value is computed before the first is stored, since an update may be in place."""
        ready = [
            (store.buffer, self._offset(store.buffer, store.offset), self.value(store.value))
            for store in stores
        ]
        for parts in ready:
            self.code.store(*parts)

    def _offset(self, buffer: Buffer, offset: Index) -> str:
        if buffer.size * (self.code.capacity if buffer.batched else 1) < 2**31:
            return self.value(offset)
        return self._sum(offset, self.code.dialect.wide)

    def _sum(self, index: Index, template: str = "{}") -> str:
        terms = [
            template.format(self.value(atom)) + (f" * {factor}" if factor != 1 else "")
            for atom, factor in index.terms
        ]
        return " + ".join([*terms, str(index.constant)] if index.constant or not terms else terms)

    def _compute(self, node: Node) -> str:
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
            case Holds(guards):
                return code.let("bool", " && ".join(self.conditions(guards)))
            case Load():
                return self.load(node)
            case Apply("cast", (source,), dtype):
                return code.let(dtype, f"{code.dialect.types[dtype]}({known[source]})")
            case Apply(op, operands, dtype):
                return code.apply(op, *map(known.get, operands), dtype=operands[-1].dtype, result=dtype)
        raise ValueError(f"{node} has no value here")


def _operands(node: Node) -> Sequence[Node]:
    return (*node.offset.children, *node.guards) if isinstance(node, Load) else node.children


def _int_literal(value: int) -> str:
    wrapped = (value + 2**31) % 2**32 - 2**31
    return str(wrapped) if wrapped > -(2**31) else "-2147483647 - 1"
