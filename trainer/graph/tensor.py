"""Tensors: the immutable nodes of a graph, with their operators and views."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from trainer.graph.dtypes import NUMPY_TYPES, STORAGE_TYPES, DType, StorageType
from trainer.graph.ops import COMPARISONS, ElementwiseOp, Op


class Batch(enum.Enum):
    """The one size that is known only when a program runs."""

    BATCH = "batch"

    def __repr__(self) -> str:
        return "batch"


BATCH: Final = Batch.BATCH
Size: TypeAlias = int | Batch
Shape: TypeAlias = tuple[Size, ...]
Operand: TypeAlias = "Tensor | float"
Axes: TypeAlias = int | Sequence[int] | None

_serials = itertools.count()
_label = contextvars.ContextVar("label", default="")


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Credit the tensors made inside to a layer or stage, for profiles."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


@dataclass(frozen=True, eq=False)
class ScanLoop:
    """The time axis of one scan. Tensors that change along it carry it as `Tensor.loop`."""

    length: int
    reverse: bool
    accumulates: bool = False
    """Whether the states are sums that nothing reads before the last step, and so need no history."""


class Tensor:
    """The result of one primitive. `args` holds the primitive's fixed settings."""

    __slots__ = ("args", "dtype", "inputs", "label", "loop", "op", "serial", "shape")
    __array_ufunc__ = None  # Makes NumPy scalars defer to the reflected operators below.

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        shape: Sequence[Size],
        dtype: DType,
        args: tuple[Any, ...] = (),
    ) -> None:
        self.op: Op = op
        self.inputs = tuple(inputs)
        self.shape: Shape = tuple(size if size is BATCH else int(size) for size in shape)
        self.dtype: DType = dtype
        self.args = args
        self.serial = next(_serials)
        self.label = _label.get()
        self.loop: ScanLoop | None = None
        if op in ("carry", "step"):
            self.loop = args[0]
        elif op not in ("scan", "stacked"):
            self.loop = next((source.loop for source in inputs if source.loop), None)

    def __repr__(self) -> str:
        return f"<{self.name if self.op == 'variable' else self.op} {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until its program runs; use graph.where")

    @property
    def name(self) -> str:
        """The name of a variable or placeholder."""
        return str(self.args[0])

    @property
    def is_weight(self) -> bool:
        return self.op == "variable" and "weight" in self.args[1:]

    @property
    def lies_as_weight(self) -> bool:
        """Whether a backend may arrange it in memory as suits a weight."""
        return self.is_weight or (self.op == "variable" and "weight state" in self.args[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def storage(self) -> StorageType:
        return STORAGE_TYPES[self.dtype]

    def bytes(self, rows: int = 1) -> int:
        """The size of the tensor's values in its storage type, in a run of `rows` rows."""
        return math.prod(concrete(self.shape, rows)) * self.storage.itemsize

    def size(self, axis: int) -> int:
        """The length of an axis that is not the batch."""
        size = self.shape[axis]
        if size is BATCH:
            raise ValueError(f"axis {axis} of {self} is the batch, which has no fixed size")
        return size

    def with_inputs(self, inputs: Sequence[Tensor]) -> Tensor:
        """The same primitive over other inputs of the same shapes."""
        if all(new is old for new, old in zip(inputs, self.inputs, strict=True)):
            return self
        with labelled(self.label):
            return Tensor(self.op, inputs, self.shape, self.dtype, self.args)

    def __add__(self, other: Operand) -> Tensor:
        return elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is_one(other) else elementwise("multiply", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is_one(other) else elementwise("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise("divide", other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        """The quotient of whole numbers that are not negative."""
        return elementwise("quotient", self, other)

    def __mod__(self, other: Operand) -> Tensor:
        """The remainder of whole numbers that are not negative."""
        return elementwise("remainder", self, other)

    def __neg__(self) -> Tensor:
        return elementwise("negate", self)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise("less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise("less", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise("less_equal", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return elementwise("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise("or", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return elementwise("xor", self, other)

    def __invert__(self) -> Tensor:
        return self ^ True

    def __rshift__(self, other: Operand) -> Tensor:
        """A shift that fills with zeros."""
        return elementwise("shift_right", self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        """A matrix on the right acts on the last axis; otherwise the leading axes pair up."""
        leading = "abcdefgh"[: self.ndim - 1]
        shared = leading[:-1] if other.ndim > 2 else ""
        return contract(f"{leading}k,{shared}kn->{leading}n", self, other)

    def __getitem__(self, key: Any) -> Tensor:
        """NumPy's basic indexing: numbers, slices with a positive step, None and an ellipsis."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if Ellipsis not in parts:
            parts.append(Ellipsis)
        position = parts.index(Ellipsis)
        named = sum(part is not None for part in parts) - 1
        parts[position : position + 1] = [slice(None)] * (self.ndim - named)
        result, axis = self, 0
        shape: list[Size] = []
        for part in parts:
            if part is None:
                shape.append(1)
                continue
            if part != slice(None):
                chosen = range(self.size(axis))[part]
                kept = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
                result = result.slice(axis, kept.start, len(kept), kept.step)
            if isinstance(part, slice):
                shape.append(result.shape[axis])
            axis += 1
        return result.reshape(shape)

    def cast(self, dtype: DType) -> Tensor:
        """Convert; floats round toward zero. Bytes are only stored, so nothing converts to them."""
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return ~elementwise("equal", self, 0)
        return Tensor("cast", (self,), self.shape, dtype)

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("sum", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """The largest value. Ties share its gradient equally."""
        return self._reduce("max", axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return -(-self).max(axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.sum(axes, keepdims) * (1 / self.count(axes))

    def count(self, axes: Axes = None) -> Tensor | float:
        """How many values a reduction covers: a tensor if the batch is among its axes."""
        sizes = [self.shape[axis] for axis in self._axes(axes)]
        fixed = float(fixed_size(sizes))
        return row_count().cast("float") * fixed if BATCH in sizes else fixed

    def _axes(self, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.ndim))
        listed = [axes] if isinstance(axes, int) else axes
        return tuple(sorted(range(self.ndim)[axis] for axis in listed))

    def _reduce(self, op: Literal["sum", "max"], axes: Axes, keepdims: bool) -> Tensor:
        reduced = self._axes(axes)
        shape = [size for axis, size in enumerate(self.shape) if axis not in reduced]
        if all(self.shape[axis] == 1 for axis in reduced):
            return self if keepdims else self.reshape(shape)
        result = Tensor(op, (self,), shape, self.dtype, (reduced,))
        return result.reshape(kept_shape(self.shape, reduced)) if keepdims else result

    def reshape(self, *sizes: Size | Sequence[Size]) -> Tensor:
        """Regroup the axes; one size may be -1. The batch stays an axis of its own."""
        shape = _flatten(sizes)
        if -1 in shape:
            shape[shape.index(-1)] = fixed_size(self.shape) // -fixed_size(shape)
        if tuple(shape) == self.shape:
            return self
        if fixed_size(shape) != fixed_size(self.shape) or _before_batch(shape) != _before_batch(self.shape):
            raise ValueError(f"cannot reshape {self.shape} to {tuple(shape)}")
        source = self.inputs[0] if self.op == "reshape" else self
        return source if source.shape == tuple(shape) else Tensor("reshape", (source,), shape, self.dtype)

    def permute(self, *axes: int | Sequence[int]) -> Tensor:
        order = tuple(range(self.ndim)[axis] for axis in _flatten(axes))
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{order} is no order of the axes of {self.shape}")
        if order == tuple(range(self.ndim)):
            return self
        return Tensor("permute", (self,), [self.shape[axis] for axis in order], self.dtype, (order,))

    def broadcast(self, shape: Sequence[Size]) -> Tensor:
        """Repeat along new leading axes and axes of length one."""
        if tuple(shape) == self.shape:
            return self
        if _broadcast_shape([self.shape, tuple(shape)]) != tuple(shape):
            raise ValueError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        return Tensor("broadcast", (self,), shape, self.dtype)

    def slice(self, axis: int, start: int, length: int, step: int = 1) -> Tensor:
        axis = range(self.ndim)[axis]
        if min(length, step) < 1 or start < 0 or start + (length - 1) * step >= self.size(axis):
            raise ValueError(f"no {length} values from {start} in steps of {step} in axis {axis} of {self}")
        if length == self.shape[axis]:
            return self
        return Tensor("slice", (self,), resized(self.shape, axis, length), self.dtype, (axis, start, step))

    def reverse(self, axis: int) -> Tensor:
        self.size(axis)
        return Tensor("reverse", (self,), self.shape, self.dtype, (range(self.ndim)[axis],))

    def pad(self, axis: int, before: int, after: int, fill: float = 0) -> Tensor:
        if not before and not after:
            return self
        axis = range(self.ndim)[axis]
        shape = resized(self.shape, axis, before + self.size(axis) + after)
        return Tensor("pad", (self,), shape, self.dtype, (axis, before, fill))

    def window(self, axis: int, size: int, stride: int = 1) -> Tensor:
        """Sliding windows: the axis becomes two, (window, place within the window)."""
        axis = range(self.ndim)[axis]
        if size > self.size(axis):
            raise ValueError(f"a window of {size} does not fit axis {axis} of {self}")
        shape = resized(self.shape, axis, (self.size(axis) - size) // stride + 1, size)
        return Tensor("window", (self,), shape, self.dtype, (axis, stride))


def constant(value: ArrayLike, dtype: DType | None = None) -> Tensor:
    """A value fixed at compile time. Whole numbers wrap to 32 bits."""
    array = np.asarray(value)
    kinds: dict[str, DType] = {"f": "float", "b": "bool"}
    dtype = dtype or kinds.get(array.dtype.kind, "int")
    # Floats keep their precision here, for the reference backend's float64 mode.
    stored: Any = array.astype(np.float64 if dtype == "float" else NUMPY_TYPES[dtype])
    return Tensor("constant", (), array.shape, dtype, (stored,))


def row_count() -> Tensor:
    """The length of the batch axis in this run."""
    return Tensor("row_count", (), (), "int")


def elementwise(op: ElementwiseOp, *operands: Operand) -> Tensor:
    """Apply an elementwise primitive, broadcasting as NumPy does. Numbers take the tensors' type."""
    condition = [operand for operand in operands[:1] if op == "where" and isinstance(operand, Tensor)]
    values = operands[len(condition) :]
    dtypes = {value.dtype for value in values if isinstance(value, Tensor)}
    if len(dtypes) > 1 or "byte" in dtypes:
        raise TypeError(f"{op} of {values} needs a cast")
    dtype = dtypes.pop() if dtypes else "float"
    if dtype != "float" and (op == "divide" or any(isinstance(value, float) for value in values)):
        raise TypeError(f"{op} of {values} needs a cast to float")
    tensors = condition + [value if isinstance(value, Tensor) else constant(value, dtype) for value in values]
    shape = _broadcast_shape([tensor.shape for tensor in tensors])
    inputs = [tensor.broadcast(shape) for tensor in tensors]
    return Tensor(op, inputs, shape, "bool" if op in COMPARISONS else dtype)


def contract(equation: str, left: Tensor, right: Tensor) -> Tensor:
    """A sum of products, written as for `einsum`. Each letter stands in at least two of the three parts."""
    left_labels, right_labels, labels = equation.replace("->", ",").split(",")
    sizes: dict[str, Size] = {}
    for label, size in zip(left_labels + right_labels, left.shape + right.shape, strict=True):
        if sizes.setdefault(label, size) != size or equation.count(label) < 2:
            raise ValueError(f"{equation} does not fit {left.shape} and {right.shape}")
    shape = [sizes[label] for label in labels]
    return Tensor("contract", (left, right), shape, "float", (left_labels, right_labels, labels))


def fixed_size(shape: Iterable[Size]) -> int:
    """The number of values, for each row if the shape has the batch axis."""
    return math.prod(size for size in shape if size is not BATCH)


def concrete(shape: Iterable[Size], rows: int) -> tuple[int, ...]:
    """The shape of a tensor in a run of `rows` rows."""
    return tuple(rows if size is BATCH else size for size in shape)


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def kept_shape(shape: Shape, reduced: Sequence[int]) -> Shape:
    """The shape with each reduced axis kept at length one."""
    return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))


def _is_one(operand: Operand) -> bool:
    return not isinstance(operand, Tensor) and operand == 1


def _flatten(parts: Sequence[Any]) -> list[Any]:
    return list(parts[0] if len(parts) == 1 and isinstance(parts[0], Sequence) else parts)


def _before_batch(shape: Sequence[Size]) -> int | None:
    return fixed_size(shape[: shape.index(BATCH)]) if BATCH in shape else None


def _broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    result: list[Size] = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        longer = set(sizes) - {1}
        if len(longer) > 1:
            raise ValueError(f"cannot broadcast {' with '.join(map(str, shapes))}")
        result.append(longer.pop() if longer else 1)
    if result.count(BATCH) > 1:
        raise ValueError(f"broadcasting {' with '.join(map(str, shapes))} gives two batch axes")
    return tuple(result[::-1])
