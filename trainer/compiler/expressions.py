"""The values that kernels compute: loads from buffers, and arithmetic on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.compiler.index import Atom, Guards, Index, Interning, IrNode, undecided
from trainer.graph import DType, Tensor
from trainer.graph.dtypes import BFLOAT16, STORAGE_TYPES, StorageType
from trainer.graph.ops import COMPARISONS, ReduceOp, ScalarOp

# Where each reduction starts.
IDENTITIES: dict[ReduceOp, float] = {"add": 0.0, "maximum": -math.inf}


@dataclass(frozen=True, eq=False)
class Buffer(IrNode):
    """A flat piece of memory. A batched one holds `size` values for each row."""

    key: object
    """Tells buffers apart: the graph tensor that it holds, an argument's number, or a new `object()`."""
    dtype: DType
    size: int
    batched: bool

    @property
    def identity(self) -> tuple[Any, ...]:
        if isinstance(self.key, int):
            return 0, self.key
        # Only a buffer with a new key cannot be left over from an earlier program.
        return (1, self.key.serial) if isinstance(self.key, Tensor) else (2, self.serial)

    @property
    def storage(self) -> StorageType:
        return STORAGE_TYPES[self.dtype]

    def bytes(self, rows: int) -> int:
        return self.size * (rows if self.batched else 1) * self.storage.itemsize

    def twin(self, key: object) -> Buffer:
        """Another buffer of the same kind and size."""
        return type(self)(key, self.dtype, self.size, self.batched)


class RoundedBuffer(Buffer):
    """Floats that are stored as bfloat16."""

    @property
    def storage(self) -> StorageType:
        return BFLOAT16


class Expression(IrNode):
    """A float, int or bool."""

    dtype: DType

    def __add__(self, other: Expression | float) -> Expression:
        return apply("add", self, other)

    def __sub__(self, other: Expression | float) -> Expression:
        return apply("subtract", self, other)

    def __mul__(self, other: Expression | float) -> Expression:
        return apply("multiply", self, other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return apply("divide", self, other)


class _Canonical(Interning):
    """Python finds 0, 0.0, -0.0 and False equal, so whichever was interned first would stand for all."""

    def __call__(cls, value: float, dtype: DType) -> Any:
        number = value + 0.0 if dtype == "float" else bool(value) if dtype == "bool" else int(value)
        return super().__call__(number, dtype)


@dataclass(frozen=True, eq=False)
class Constant(Expression, metaclass=_Canonical):
    value: float
    dtype: DType


@dataclass(frozen=True, eq=False)
class Position(Expression):
    """An index as an int."""

    index: Index
    dtype = "int"

    @property
    def children(self) -> Sequence[IrNode]:
        return (self.index,)

    def rebuilt(self, children: Sequence[Index]) -> Expression:
        return Position(children[0])


@dataclass(frozen=True, eq=False)
class Predicate(Expression):
    """Whether all the guards hold."""

    guards: Guards
    dtype = "bool"

    @property
    def children(self) -> Sequence[IrNode]:
        return self.guards

    def rebuilt(self, children: Sequence[Index]) -> Expression:
        return predicate(children)


@dataclass(frozen=True, eq=False)
class Load(Expression):
    """A value in a buffer; a byte loads as an int. Where a guard fails it is zero, and nothing is read."""

    buffer: Buffer
    offset: Index
    guards: Guards
    dtype: DType

    @property
    def children(self) -> Sequence[IrNode]:
        return (self.buffer, self.offset, *self.guards)

    def rebuilt(self, children: Sequence[Any]) -> Expression:
        return load(children[0], children[1], children[2:])


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """A scalar op on other expressions."""

    op: ScalarOp
    operands: tuple[Expression, ...]
    dtype: DType

    @property
    def children(self) -> Sequence[IrNode]:
        return self.operands

    def rebuilt(self, children: Sequence[Expression]) -> Expression:
        return cast(children[0], self.dtype) if self.op == "cast" else apply(self.op, *children)


@dataclass(frozen=True, eq=False)
class Reduce(Expression):
    """`term` combined by "add" or "maximum" over all of the kernel's reduce axes."""

    op: ReduceOp
    term: Expression
    dtype: DType
    may_round: bool
    """Whether `precision` covers it. A backend may then round the two factors of its terms."""

    @property
    def children(self) -> Sequence[IrNode]:
        return (self.term,)

    def rebuilt(self, children: Sequence[Expression]) -> Expression:
        return Reduce(self.op, children[0], self.dtype, self.may_round)

    @property
    def factors(self) -> tuple[Load, Load] | None:
        """The two loads of a sum of products."""
        match self.op, self.term:
            case "add", Apply("multiply", (Load() as left, Load() as right)):
                return left, right
        return None


@dataclass(frozen=True, eq=False)
class Lookup(Atom):
    """An int as an index, clamped so that bad data cannot reach outside a buffer."""

    value: Expression
    extent: int

    @property
    def children(self) -> Sequence[IrNode]:
        return (self.value,)

    def rebuilt(self, children: Sequence[Expression]) -> IrNode:
        return Lookup(children[0], self.extent)


def identity(op: ReduceOp, dtype: DType) -> Constant:
    return Constant(IDENTITIES[op] if dtype == "float" else int(max(IDENTITIES[op], -(2**31))), dtype)


def predicate(guards: Sequence[Index]) -> Expression:
    if any(guard.bounds[1] < 0 for guard in guards):
        return Constant(False, "bool")
    return Predicate(open_guards) if (open_guards := undecided(guards)) else Constant(True, "bool")


def load(buffer: Buffer, offset: Index, guards: Sequence[Index] = ()) -> Expression:
    dtype: DType = "float" if buffer.dtype == "float" else "int"
    if any(guard.bounds[1] < 0 for guard in guards):
        return Constant(0, dtype)
    return Load(buffer, offset, undecided(guards), dtype)


def guarded(guards: Sequence[Index], value: Expression, otherwise: Expression) -> Expression:
    """`value` where the guards hold."""
    zero = isinstance(otherwise, Constant) and otherwise.value == 0
    if zero and isinstance(value, Load) and set(undecided(guards)) <= set(value.guards):
        return value
    return apply("where", predicate(guards), value, otherwise)


def cast(value: Expression, dtype: DType) -> Expression:
    if value.dtype == dtype:
        return value
    if dtype == "bool":
        return apply("less", Constant(0, value.dtype), value)
    return Apply("cast", (value,), dtype)


def apply(op: ScalarOp, first: Expression, *others: Expression | float) -> Expression:
    """Apply a primitive, folding what is trivial. Plain numbers are floats."""
    operands = (
        first,
        *(item if isinstance(item, Expression) else Constant(item, "float") for item in others),
    )
    match op, operands:
        case "where", (Constant(condition), chosen, otherwise):
            return chosen if condition else otherwise
        case ("multiply", (Constant(1), same) | (same, Constant(1))) | (
            "add",
            (Constant(0), same) | (same, Constant(0)),
        ):
            return same
        case "negate", (Apply("negate", (same,)),):
            return same
    return Apply(op, operands, "bool" if op in COMPARISONS or op == "is_nan" else operands[-1].dtype)
