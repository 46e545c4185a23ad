"""Writing the body of a kernel, statement by statement.

A body can use four ints: `group` and `thread` number its workgroup and its place in that, `rows` is the
row count, and `time` is the step of the loop that it is in.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from trainer.backends.gpu.dialects import Dialect
from trainer.compiler.expressions import Buffer, RoundedBuffer
from trainer.compiler.index import Axis, IrNode
from trainer.graph import DType
from trainer.graph.dtypes import STORAGE_TYPES
from trainer.graph.ops import ScalarOp

# The most threads in a workgroup that every device allows.
THREADS = 256

Memory = Buffer | str
"""A buffer, or the name of an array in workgroup memory."""


@dataclass(frozen=True)
class Source:
    """A kernel's body over numbered buffers. Layers of one shape have equal sources, and share code."""

    body: str
    buffers: tuple[tuple[str, bool], ...]
    """Each buffer's type, and whether it is written."""
    shared: tuple[tuple[str, DType, int], ...]
    """The name, type and length of each array in workgroup memory. One is in use at a time."""
    takes_all_registers: bool
    """Whether a workgroup may take so many that no other fits beside it, as it may if there are few."""

    @property
    def shared_bytes(self) -> int:
        return max((STORAGE_TYPES[dtype].itemsize * length for _, dtype, length in self.shared), default=0)


class Code:
    """A body being written."""

    def __init__(self, dialect: Dialect, capacity: int) -> None:
        self.dialect = dialect
        self.capacity = capacity
        self.buffers: dict[Buffer, int] = {}
        self.mirrors: dict[Buffer, tuple[int, int]] = {}
        """The start and length of a ring in workgroup memory that repeats a buffer's latest values."""
        self._written: set[Buffer] = set()
        self._shared: dict[str, tuple[DType, int]] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = itertools.count()

    def source(self, takes_all_registers: bool) -> Source:
        buffers = tuple(
            ("bfloat16" if isinstance(buffer, RoundedBuffer) else buffer.dtype, buffer in self._written)
            for buffer in self.buffers
        )
        shared = tuple((name, *layout) for name, layout in self._shared.items())
        return Source("\n".join(self._lines), buffers, shared, takes_all_registers)

    def line(self, text: str) -> None:
        if text:
            self._lines.append("  " * self._depth + text)

    def let(self, dtype: DType, value: str) -> str:
        return self._declare(self.dialect.constant, dtype, value=value)

    def variable(self, dtype: DType, value: str) -> str:
        return self._declare(self.dialect.variable, dtype, value=value)

    def array(self, dtype: DType, length: int) -> str:
        """An array of the thread's own, which stays in registers if the loops that index it are unrolled."""
        return self._declare(self.dialect.array, dtype, length=length)

    def shared(self, dtype: DType, length: int) -> str:
        """The kernel's one array of this type in workgroup memory, made at least that long."""
        name = f"shared_{dtype}s"
        self._shared[name] = dtype, max(length, self._shared.get(name, (dtype, 0))[1])
        return name

    def apply(
        self,
        op: ScalarOp | Literal["from_bits"],
        *operands: object,
        dtype: DType = "int",
        result: DType | None = None,
    ) -> str:
        """A primitive on operands of type `dtype`."""
        template = self.dialect.operations.get(f"{op} {dtype}") or self.dialect.operations[op]
        return self.let(result or dtype, template.format(*operands))

    def divide(self, value: str, divisor: int) -> tuple[str, str]:
        """The quotient and remainder of an int that is not negative."""
        if divisor == 1:
            return value, "0"
        quotient = self.apply("quotient", value, divisor)
        return quotient, self.let("int", f"{value} - {quotient} * {divisor}")

    def unflatten(self, flat: str, axes: Sequence[Axis]) -> dict[IrNode, str]:
        """The counters of the axes at a point that counts through all of them."""
        counters: dict[IrNode, str] = {}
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
        if not self.dialect.has_infinity:
            rounded = np.clip(rounded, -np.finfo(np.float32).max, np.finfo(np.float32).max)
        if np.isfinite(rounded):
            return self.let(dtype, f"{float(rounded)!r}f")
        # Neither language has a literal for infinity or NaN.
        return self.apply("from_bits", self.number(int(rounded.view(np.int32)), "int"), result="float")

    def read(self, memory: Memory, dtype: DType, offset: str, width: int, *conditions: str) -> list[str]:
        """Neighbouring values from an offset that `width` divides, or zeros unless the conditions hold."""
        if isinstance(memory, Buffer) and memory in self.mirrors:
            memory, offset = self.in_mirror(memory, offset)
        if conditions:
            results = [self.variable(dtype, "0") for _ in range(width)]
            with self.when(*conditions):
                for result, value in zip(results, self.read(memory, dtype, offset, width), strict=True):
                    self.line(f"{result} = {value};")
            return results
        if width == 1 or not self.dialect.vector_load:
            return [self.let(dtype, self._element(memory, dtype, at)) for at in _offsets(offset, width)]
        first = self._element(memory, dtype, offset)
        vector = self._declare(self.dialect.vector_load, dtype, width=width, first=first)
        return [f"{vector}.{component}" for component in "xyzw"[:width]]

    def write(self, memory: Memory, dtype: DType, offset: str, values: Sequence[str]) -> None:
        """Neighbouring values, to an offset that their number divides."""
        if isinstance(memory, Buffer):
            self._written.add(memory)
            if memory in self.mirrors:
                ring, place = self.in_mirror(memory, offset)
                self.write(ring, dtype, place, values)
        if isinstance(memory, RoundedBuffer):
            self.line(f"store_bfloat16({self.address(memory, offset)}, {', '.join(values)});")
            return
        if len(values) > 1 and self.dialect.vector_store:
            first = self._element(memory, dtype, offset)
            self._declare(
                self.dialect.vector_store, dtype, width=len(values), first=first, values=", ".join(values)
            )
            return
        for at, value in zip(_offsets(offset, len(values)), values, strict=True):
            if isinstance(memory, Buffer):
                self.line(self.dialect.store.format(buffer=self._number_of(memory), offset=at, value=value))
            else:
                self.line(f"{memory}[{at}] = {value};")

    def address(self, buffer: Buffer, offset: str) -> str:
        return "&" + self.dialect.load.format(buffer=self._number_of(buffer), offset=offset)

    def in_mirror(self, buffer: Buffer, offset: str) -> tuple[str, str]:
        start, length = self.mirrors[buffer]
        return self.shared("float", start + length), f"{start} + (({offset}) & {length - 1})"

    def barrier(self) -> None:
        self.line(self.dialect.barrier)

    @contextlib.contextmanager
    def when(self, *conditions: str) -> Iterator[None]:
        with self._block(f"if ({' && '.join(conditions)})") if conditions else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def loop(self, start: object, end: object, step: int = 1, unroll: int = 1) -> Iterator[str]:
        counter = f"turn{next(self._numbers)}"
        first = self.dialect.variable.format(name=counter, type=self.dialect.types["int"], value=start)
        self.line(self.dialect.unroll.format(unroll))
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

    def _element(self, memory: Memory, dtype: DType, offset: str) -> str:
        if isinstance(memory, str):
            return f"{memory}[{offset}]"
        if isinstance(memory, RoundedBuffer):
            return f"load_bfloat16({self.address(memory, offset)})"
        type_name = self.dialect.types[dtype]
        return self.dialect.load.format(buffer=self._number_of(memory), offset=offset, type=type_name)

    def _number_of(self, buffer: Buffer) -> int:
        return self.buffers.setdefault(buffer, len(self.buffers))


def _offsets(first: str, count: int) -> list[str]:
    return [first, *(f"{first} + {step}" for step in range(1, count))]


def _int_literal(value: int) -> str:
    wrapped = (value + 2**31) % 2**32 - 2**31
    return str(wrapped) if wrapped > -(2**31) else "-2147483647 - 1"
