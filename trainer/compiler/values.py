"""The value of each primitive at an index, as an expression over materialized tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from trainer.compiler import expressions
from trainer.compiler.expressions import Buffer, Constant, Expression, Lookup, Position, Reduce, apply
from trainer.compiler.functions import expanded
from trainer.compiler.index import ZERO, Axis, Guards, Index, flatten, undecided, unflatten, within
from trainer.compiler.kernels import BATCH_AXIS, ROW_COUNT, TIME
from trainer.compiler.memory import ceiling
from trainer.graph import BATCH, Geometry, Shape, Size, Tensor, fixed_size
from trainer.graph.ops import CONTRACTIONS, ELEMENTWISE, Op, ReduceOp
from trainer.graph.tensor import ScanLoop

Indices = tuple[Index, ...]
# A term of a reduction at some point of the reduce axes, and the guards outside which it counts for nothing.
Term = Callable[[Indices], tuple[Expression, Guards]]

# Reductions up to this size, such as pooling windows, are unrolled and so fuse as elementwise work.
_UNROLLED_TERMS = 9


@dataclass(frozen=True)
class StridedView:
    """A tensor in a buffer. A value's offset is `start`, plus each of its indices times the axis's stride."""

    buffer: Buffer
    strides: tuple[int, ...]
    start: Index = ZERO

    def offset(self, indices: Sequence[Index]) -> Index:
        return Index.total([(self.start, 1), *zip(indices, self.strides, strict=True)])

    def at(self, first: Index) -> StridedView:
        """One slice along the first axis."""
        return StridedView(self.buffer, self.strides[1:], self.start + first * self.strides[0])


def time_index(loop: ScanLoop) -> Index:
    """The place along the time axis that the running step works on."""
    time = Index.of(Axis(TIME, loop.length))
    return loop.length - 1 - time if loop.reverse else time


class Values:
    """Builds the expressions of one kernel, and notes the reduce axes and guards that they need."""

    def __init__(self, views: Mapping[Tensor, StridedView], capacity: int) -> None:
        self.views = views
        self.capacity = capacity
        self.row_count = Index.of(Axis(ROW_COUNT, capacity + 1))
        self.reduce_axes: tuple[Axis, ...] = ()
        self.guards: Guards = ()
        self.known: dict[tuple[Tensor, Indices, Guards], Expression] = {}

    def new_axes(self, prefix: str, shape: Sequence[Size]) -> tuple[tuple[Axis, ...], Indices]:
        """Axes that cover a shape, the batch first, and an index for each size.

        Names depend on the order alone, so tensors of one shape get the same axes and can share a kernel.
        """
        names = (f"{prefix}{number}" for number in itertools.count())
        axes = [
            Axis(BATCH_AXIS, self.capacity) if size is BATCH else Axis(next(names) if size > 1 else "", size)
            for size in shape
        ]
        kept = sorted((axis for axis in axes if axis.extent > 1), key=lambda axis: axis.name != BATCH_AXIS)
        return tuple(kept), tuple(map(Index.of, axes))

    def enter_reduction(self, shape: Sequence[Size]) -> Indices:
        """Give the kernel reduce axes. One over the batch ends at the row count."""
        self.reduce_axes, indices = self.new_axes("r", shape)
        if BATCH in shape and self.capacity > 1:
            self.guards = (self.row_count - 1 - indices[shape.index(BATCH)],)
        return indices

    def value(self, tensor: Tensor, indices: Sequence[Index], guards: Guards = ()) -> Expression:
        """The tensor at `indices`, which are in range wherever the guards hold."""
        key = (tensor, tuple(indices), guards)
        if key not in self.known:
            if view := self.views.get(tensor):
                loaded = expressions.load(view.buffer, view.offset(indices), guards)
                self.known[key] = expressions.cast(loaded, "bool") if tensor.dtype == "bool" else loaded
            else:
                self.known[key] = self.definition(*key)
        return self.known[key]

    def definition(self, tensor: Tensor, indices: Indices, guards: Guards = ()) -> Expression:
        """The tensor computed from its inputs."""
        match tensor.op:
            case "constant":
                return Constant(tensor.args[0].item(), tensor.dtype)
            case "arange":
                return Position(indices[0])
            case "row_count":
                return Position(self.row_count)
            case op if op in ELEMENTWISE:
                operands = [self.value(source, indices, guards) for source in tensor.inputs]
                if op == "cast":
                    return expressions.cast(operands[0], tensor.dtype)
                return expanded(op, *operands)
            case "pad":
                axis, before, fill = tensor.args
                moved = indices[axis] - before
                inside = within(moved, tensor.inputs[0].size(axis))
                value = self.value(tensor.inputs[0], _put(indices, axis, moved), undecided(guards + inside))
                return expressions.guarded(inside, value, Constant(fill, value.dtype))
            case "take":
                axis, paired = tensor.args
                end = axis + tensor.inputs[1].ndim - paired
                chosen = self.value(tensor.inputs[1], indices[:paired] + indices[axis:end], guards)
                looked_up = Index.of(Lookup(chosen, tensor.inputs[0].size(axis)))
                return self.value(tensor.inputs[0], (*indices[:axis], looked_up, *indices[end:]), guards)
            case "sum" | "max":
                return self._reduction(tensor, indices)
            case "fold":
                return self._fold(tensor, indices, guards)
            case op if op in CONTRACTIONS:
                return self._contraction(tensor, indices)
        return self.value(tensor.inputs[0], _source_indices(tensor, indices), guards)

    def _reduce(
        self,
        op: ReduceOp,
        shape: Sequence[Size],
        term: Term,
        unrolled_terms: int = _UNROLLED_TERMS,
        may_round: bool = False,
    ) -> Expression:
        if (BATCH not in shape or self.capacity == 1) and fixed_size(shape) <= unrolled_terms:
            points = itertools.product(*(range(1 if size is BATCH else size) for size in shape))
            terms = (term(tuple(map(Index.of, point))) for point in points)
            masked = (
                expressions.guarded(inside, x, expressions.identity(op, x.dtype)) for x, inside in terms
            )
            return functools.reduce(lambda total, x: apply(op, total, x), masked)
        value, inside = term(self.enter_reduction(shape))
        self.guards = undecided(self.guards + inside)
        if not Reduce(op, value, value.dtype, may_round).factors or not _covered(self.guards, value):
            value = expressions.guarded(self.guards, value, expressions.identity(op, value.dtype))
        return Reduce(op, value, value.dtype, may_round)

    def _reduction(self, tensor: Tensor, indices: Indices) -> Expression:
        (source,), (reduced,) = tensor.inputs, tensor.args

        def term(inner: Indices) -> tuple[Expression, Guards]:
            outer, along = iter(indices), iter(inner)
            at = [next(along if axis in reduced else outer) for axis in range(source.ndim)]
            return self.value(source, at), ()

        op: ReduceOp = "add" if tensor.op == "sum" else "maximum"
        return self._reduce(op, [source.shape[axis] for axis in reduced], term)

    def _fold(self, tensor: Tensor, indices: Indices, guards: Guards) -> Expression:
        (windows,), (axis, stride) = tensor.inputs, tensor.args
        overlap = _Overlap(windows.size(axis), windows.size(axis + 1), stride, 1)

        def term(inner: Indices) -> tuple[Expression, Guards]:
            window, place, inside = overlap.source(indices[axis], inner[0])
            return self.value(windows, _put(indices, axis, window, place), undecided(guards + inside)), inside

        return self._reduce("add", [overlap.terms], term)

    def _contraction(self, tensor: Tensor, indices: Indices) -> Expression:
        shape, operand_indices = _CONTRACTIONS[tensor.op](tensor, indices)

        def term(inner: Indices) -> tuple[Expression, Guards]:
            *pair, inside = operand_indices(inner)
            # Guarding both operands zeroes the product even where the other one is stale or not finite.
            guards = undecided(self.guards + inside)
            zero = Constant(0, "float")
            left, right = (
                expressions.guarded(guards, self.value(source, at, guards), zero)
                for source, at in zip(tensor.inputs, pair, strict=True)
            )
            return left * right, inside

        return self._reduce(
            "add", shape, term, unrolled_terms=1, may_round=not any(map(_is_fixed, tensor.inputs))
        )


def _is_fixed(tensor: Tensor) -> bool:
    """A fixed matrix, as in resizing or a Fourier transform, is part of a formula that no training adapts."""
    while len(tensor.inputs) == 1:
        tensor = tensor.inputs[0]
    return tensor.op == "constant"


def _covered(guards: Guards, product: Expression) -> bool:
    return all(set(guards) <= set(factor.children) for factor in product.children)


def _put(indices: Indices, axis: int, *new: Index) -> Indices:
    return (*indices[:axis], *new, *indices[axis + 1 :])


def _source_indices(view: Tensor, indices: Indices) -> Sequence[Index]:
    """Where in its source a view's value lies."""
    source = view.inputs[0]
    match view.op, view.args:
        case "identity" | "bounded" | "copy", _:
            return indices
        case "reshape", _:
            return _reshaped(view.shape, source.shape, indices)
        case "permute", (order,):
            return [indices[order.index(axis)] for axis in range(view.ndim)]
        case "broadcast", _:
            trailing = indices[view.ndim - source.ndim :]
            return [ZERO if size == 1 else index for size, index in zip(source.shape, trailing, strict=True)]
        case "slice", (axis, start, step):
            return _put(indices, axis, indices[axis] * step + start)
        case "reverse", (axis,):
            return _put(indices, axis, view.size(axis) - 1 - indices[axis])
        case "window", (axis, stride):
            return (*indices[:axis], indices[axis] * stride + indices[axis + 1], *indices[axis + 2 :])
        case "step", (loop,):
            return (time_index(loop), *indices)
    raise ValueError(f"{view} cannot be compiled")


def _reshaped(shape: Shape, source: Shape, indices: Indices) -> list[Index]:
    """Regroups the smallest runs of axes that match, so that unrelated indices never mix."""
    # The batch matches only itself, so any size that is not 1 can stand in for it.
    pending = [
        (2 if size is BATCH else size, index) for size, index in zip(shape, indices, strict=True) if size != 1
    ]
    result: list[Index] = []
    taken: list[tuple[int, Index]] = []
    run: list[int] = []
    have = want = 1
    for size in source:
        run.append(2 if size is BATCH else size)
        want *= run[-1]
        while have < want:
            taken.append(pending.pop(0))
            have *= taken[-1][0]
        if have == want:
            result += unflatten(flatten([index for _, index in taken], [size for size, _ in taken]), run)
            taken, run = [], []
    return result


@dataclass(frozen=True)
class _Overlap:
    """Sliding windows seen from the other side: which of them cover a given position."""

    windows: int
    size: int
    stride: int
    dilation: int

    @property
    def terms(self) -> int:
        """How many windows to try. With no dilation, only every `stride`th place can meet a position."""
        return ceiling(self.size, self.stride) if self.dilation == 1 else self.size

    def source(self, position: Index, term: Index) -> tuple[Index, Index, Guards]:
        """A window, the place in it, and the guards under which that is the position."""
        if self.dilation == 1:
            window, place = position // self.stride - term, term * self.stride + position % self.stride
            meets = self.size - 1 - place
        else:
            start = position - term * self.dilation
            window, place, meets = start // self.stride, term, 0 - start % self.stride
        return window, place, undecided([meets, *within(window, self.windows)])


# A contraction's reduce sizes, and for a point of them the indices of both operands with their guards.
_Contraction = tuple[Sequence[Size], Callable[[Indices], tuple[Sequence[Index], Sequence[Index], Guards]]]


def _contract(tensor: Tensor, indices: Indices) -> _Contraction:
    left, right, labels = tensor.args
    summed = {
        label: size for label, size in zip(left, tensor.inputs[0].shape, strict=True) if label not in labels
    }

    def operands(inner: Indices) -> tuple[Sequence[Index], Sequence[Index], Guards]:
        at = dict(zip([*labels, *summed], indices + inner, strict=True))
        return [at[label] for label in left], [at[label] for label in right], ()

    return list(summed.values()), operands


def _seen(
    x: Tensor, weight: Tensor, geometry: Geometry, output: Indices, tap: Indices
) -> tuple[Indices, Guards]:
    """The input value that one weight meets on the way to one output."""
    spatial = [
        output[axis + 1] * geometry.stride[axis]
        + tap[axis] * geometry.dilation[axis]
        - geometry.padding[axis][0]
        for axis in range(2)
    ]
    channel = output[3] // (weight.size(3) // geometry.groups) * weight.size(2) + tap[2]
    return (output[0], *spatial, channel), within(spatial[0], x.size(1)) + within(spatial[1], x.size(2))


def _convolution(tensor: Tensor, indices: Indices) -> _Contraction:
    x, weight = tensor.inputs

    def operands(tap: Indices) -> tuple[Indices, Indices, Guards]:
        seen, inside = _seen(x, weight, tensor.args[0], indices, tap)
        return seen, (*tap, indices[3]), inside

    return weight.shape[:3], operands


def _weight_gradient(tensor: Tensor, indices: Indices) -> _Contraction:
    x, upstream = tensor.inputs

    def operands(pixel: Indices) -> tuple[Indices, Indices, Guards]:
        seen, inside = _seen(x, tensor, tensor.args[0], (*pixel, indices[3]), indices)
        return seen, (*pixel, indices[3]), inside

    return upstream.shape[:3], operands


def _input_gradient(tensor: Tensor, indices: Indices) -> _Contraction:
    (upstream, weight), geometry = tensor.inputs, tensor.args[0]
    overlaps = [
        _Overlap(upstream.size(axis + 1), weight.size(axis), geometry.stride[axis], geometry.dilation[axis])
        for axis in range(2)
    ]
    per_group = weight.size(3) // geometry.groups

    def operands(inner: Indices) -> tuple[Indices, Indices, Guards]:
        (row, down, inside), (column, across, also) = (
            overlaps[axis].source(indices[axis + 1] + geometry.padding[axis][0], inner[axis])
            for axis in range(2)
        )
        output = indices[3] // weight.size(2) * per_group + inner[2]
        return (
            (indices[0], row, column, output),
            (down, across, indices[3] % weight.size(2), output),
            inside + also,
        )

    return (overlaps[0].terms, overlaps[1].terms, per_group), operands


_CONTRACTIONS: dict[Op, Callable[[Tensor, Indices], _Contraction]] = {
    "contract": _contract,
    "convolution": _convolution,
    "convolution_weight_gradient": _weight_gradient,
    "convolution_input_gradient": _input_gradient,
}
