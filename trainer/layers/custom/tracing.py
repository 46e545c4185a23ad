"""The stand-ins that a user's function is called with, which record what it does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from trainer import graph
from trainer.graph import BATCH
from trainer.layers.custom.operations import (
    LARGEST,
    ROWS,
    Call,
    Sources,
    TraceError,
    apply,
    check_limits,
    count_of,
)

Operand: TypeAlias = "Tensor | ArrayLike"
Axes: TypeAlias = int | Sequence[int] | None

_OPEN_END = 2**31 - 1
_NO_VALUE = "a tensor has no value while its function is traced"
_NUMPY_OPERATORS = {
    np.add: "add",
    np.subtract: "subtract",
    np.multiply: "multiply",
    np.true_divide: "divide",
    np.power: "power",
    np.matmul: "matmul",
    np.less: "less",
    np.less_equal: "less_equal",
}


class Recorder:
    """Applies each call at once, so that a fault is raised at the user's own line."""

    def __init__(self, sources: Sources) -> None:
        self.calls: list[Call] = []
        self.results: list[graph.Tensor] = []
        self._sources = sources
        self._known: dict[Call, Tensor] = {}
        self._constants = 0

    def record(
        self,
        name: str,
        *operands: Operand,
        sizes: Iterable[int] = (),
        values: Iterable[float] = (),
        text: str = "",
    ) -> Tensor:
        inputs = tuple(self._lifted(each).index for each in operands)
        call = Call(name, inputs, tuple(map(_whole, sizes)), tuple(map(float, values)), text)
        if name == "uniform" or call not in self._known:
            self._constants += len(call.values)
            check_limits(count_of([*self.calls, call]), self._constants)
            self.results.append(apply(call, self.results, self._sources))
            self.calls.append(call)
            self._known[call] = Tensor(self, len(self.calls) - 1)
        return self._known[call]

    def _lifted(self, operand: Operand) -> Tensor:
        if isinstance(operand, Tensor):
            if operand.recorder is not self:
                raise TraceError("a tensor cannot be kept from one call of a function to the next")
            return operand
        # Not every backend can hold an infinite constant.
        array = np.asarray(operand, np.float64).clip(-LARGEST, LARGEST)
        check_limits(0, array.size)
        return self.record("constant", sizes=array.shape, values=array.ravel().tolist())


def _whole(size: Any) -> int:
    if abs(number := operator.index(size)) > _OPEN_END:
        raise TraceError(f"{number} is too large for a size or an index")
    return number


def call(name: str, *operands: Operand, sizes: Iterable[int] = (), text: str = "") -> Tensor:
    for each in operands:
        if isinstance(each, Tensor):
            return each.recorder.record(name, *operands, sizes=sizes, text=text)
    raise TraceError(f"ops.{name} needs a tensor. For plain numbers, use math or NumPy")


def _binary(name: str, is_swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, other: call(name, other, x) if is_swapped else call(name, x, other)


def _spread(arguments: Sequence[Any]) -> Sequence[Any]:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments


class Shape(Sequence[Any]):
    """Like a tuple. Each length that is read goes into the trace, which then holds only for that length."""

    def __init__(self, x: Tensor) -> None:
        self._x, self._sizes = x, x.recorder.results[x.index].shape

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, key: Any) -> Any:
        axis = range(len(self))[key]
        if isinstance(axis, range):
            return tuple(map(self.__getitem__, axis))
        if (size := self._sizes[axis]) is not BATCH:
            call("size", self._x, sizes=(axis, size))
        return size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(self._sizes)


class Tensor:
    """Floats, with the batch as axis 0 and channels last. Operators and indexing work as NumPy's do."""

    def __init__(self, recorder: Recorder, index: int) -> None:
        self.recorder, self.index = recorder, index

    @property
    def shape(self) -> Shape:
        return Shape(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __and__, __or__ = _binary("and"), _binary("or")

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return call("equal", self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Tensor:
        return call("negate", self)

    def __invert__(self) -> Tensor:
        return call("not", self)

    def __abs__(self) -> Tensor:
        return call("absolute", self)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced("min", axis, keepdims)

    def _reduced(self, name: str, axis: Axes, keepdims: bool) -> Tensor:
        axes = range(self.ndim) if axis is None else _spread([axis])
        return call(name, self, sizes=(keepdims, *axes))

    def reshape(self, *sizes: Any) -> Tensor:
        """The first size is `x.shape[0]`, and one may be -1."""
        return call("reshape", self, sizes=(ROWS if size is BATCH else size for size in _spread(sizes)))

    def transpose(self, *axes: Any) -> Tensor:
        """The axes in a new order."""
        return call("transpose", self, sizes=_spread(axes))

    def __getitem__(self, key: Any) -> Tensor:
        parts = key if isinstance(key, tuple) else (key,)
        result, axis = self, 0
        for part in parts:
            if part is Ellipsis:
                axis += self.ndim - sum(each is not None and each is not Ellipsis for each in parts)
            elif part is None:
                result, axis = call("expand", result, sizes=[axis]), axis + 1
            elif isinstance(part, int | np.integer):
                result = call("select", result, sizes=(axis, int(part)))
            elif not isinstance(part, slice) or (part.step is not None and part.step < 1):
                raise TraceError("an index is a number, a slice with a positive step, None or `...`")
            else:
                if part != slice(None):
                    stop = _OPEN_END if part.stop is None else part.stop
                    result = call("slice", result, sizes=(axis, part.start or 0, stop, part.step or 1))
                axis += 1
        return result

    def __repr__(self) -> str:
        return f"<Tensor {self.shape}>"

    def __bool__(self) -> NoReturn:
        raise TraceError(f"{_NO_VALUE}, so `if`, `and`, `or` and max() cannot test one. Use ops.where")

    def __float__(self) -> NoReturn:
        raise TraceError(f"{_NO_VALUE}, so it is no number for Python or math. Use those of trainer.ops")

    __int__ = __index__ = __float__

    def __iter__(self) -> NoReturn:
        raise TraceError(f"{_NO_VALUE}, so nothing can loop over it. Use x.sum(axis) or x[:, i]")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError("a tensor cannot be changed. Make another with ops.where or ops.concat")

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TraceError(f"{_NO_VALUE}, so NumPy cannot compute with it. Use the functions of trainer.ops")

    __array_function__ = __array__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Tensor:
        """An array to the left of an operator comes here too."""
        if ufunc not in _NUMPY_OPERATORS or method != "__call__" or keywords:
            self.__array__()
        return call(_NUMPY_OPERATORS[ufunc], *operands)


class Scope:
    """What a function can ask for besides its inputs, if it has an argument called `scope`."""

    def __init__(self, recorder: Recorder, training: bool) -> None:
        self._recorder = recorder
        self.training = training
        """Whether this graph is for training. The function is traced once for each answer."""

    def parameter(self, name: str, shape: int | Sequence[int] = (), initial: float | None = None) -> Tensor:
        """A learned tensor. Without `initial`, a matrix starts as Glorot's, and anything smaller as zeros."""
        if BATCH in (sizes := _spread([shape])):
            raise TraceError("a parameter has no batch axis. Take its shape from x.shape[1:] or x.shape[-1]")
        values = () if initial is None else (initial,)
        return self._recorder.record("parameter", sizes=sizes, values=values, text=name)

    def uniform(self, like: Tensor) -> Tensor:
        """Random numbers in [0, 1) in the shape of `like`, new at each training step."""
        return call("uniform", like)

    def normal(self, like: Tensor) -> Tensor:
        """The same from a standard normal distribution, by Box and Muller's method."""
        radius = call("sqrt", abs(call("log", 1 - self.uniform(like)) * 2))
        return radius * call("cos", self.uniform(like) * (2 * np.pi))

    def mask(self, x: Tensor) -> Tensor:
        """For one of the function's inputs: 1 at real steps and 0 at padding, with 1 for its channels."""
        source = self._recorder.calls[x.index]
        if source.name != "input":
            raise TraceError("scope.mask takes one of the function's own arguments")
        return self._recorder.record("mask", sizes=source.sizes[:1])
