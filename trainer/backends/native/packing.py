"""Copying a contraction's operand ahead of it, into the order in which its tiles read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainer.backends.native.tiling import RegisterTile
from trainer.compiler.expressions import Buffer, Expression, Load, load
from trainer.compiler.index import Axis, Guards, Index, IrNode, flatten, substitute, undecided
from trainer.compiler.kernels import BATCH_AXIS, Kernel, Store, volume
from trainer.compiler.memory import ceiling

# The most vectors that one step of a copy moves.
_WIDEST_COPY = 6


@dataclass(frozen=True, eq=False)
class PairLoad(Load):
    """Two values `distance` apart, each with its guards, as bfloat16 in the bits of one float."""

    distance: int
    second_guards: Guards

    @property
    def children(self) -> Sequence[IrNode]:
        return (*super().children, *self.second_guards)

    def rebuilt(self, children: Sequence[Any]) -> Expression:
        buffer, offset, *guards = children
        first, second = undecided(guards[: len(self.guards)]), undecided(guards[len(self.guards) :])
        return PairLoad(buffer, offset, first, "float", self.distance, second)

    @property
    def halves(self) -> tuple[Load, Load]:
        return (
            Load(self.buffer, self.offset, self.guards, "float"),
            Load(self.buffer, self.offset + self.distance, self.second_guards, "float"),
        )


class Slicing(NamedTuple):
    """The axis that covers a task's rows, if there is one, and the rows in one step along it."""

    axis: Axis | None = None
    rows_each: int = 1


@dataclass(frozen=True)
class Operand:
    """A factor of a contraction, as a block of values to copy."""

    factor: Load
    """What the contraction reads until then."""
    source: Load
    """The value at each point of the block."""
    places: Mapping[Axis, Index]
    """The block's axes, outermost first, and where on each the contraction reads."""

    @staticmethod
    def of(kernel: Kernel, factor: Load) -> Operand:
        """A factor that `is_block` accepts."""
        axes = [axis for axis in (*kernel.axes, *kernel.reduce_axes) if axis in factor.offset.axes]
        source = Load(factor.buffer, factor.offset, (), factor.dtype)
        return Operand(factor, source, {axis: Index.of(axis) for axis in axes})


class Packing(NamedTuple):
    kernel: Kernel
    """Fills the copy. Its last axis is the one along which the copy is contiguous."""
    width: int
    """The values along that axis that lie together."""
    slicing: Slicing
    own: Axis | None
    factor: Expression
    """The contraction's read of the copy."""


def packed(
    reader: Kernel, operand: Operand, inner: Axis, width: int, slicing: Slicing, own: Axis | None
) -> Packing:
    """A copy in panels `width` long on the `inner` axis, which a tile of the reader passes from start to end.

    With an `own` axis, each task makes only the part at its place on that axis, in memory of its thread.
    """
    if slicing.axis not in operand.places or slicing.axis is inner:
        slicing = Slicing()
    rows = slicing.axis if slicing.axis in reader.axes else None
    depths = {axis: depth for depth, axis in enumerate((*reader.axes, *reader.reduce_axes))}

    def depth(axis: Axis) -> int:
        return max((depths.get(each, 0) for each in operand.places[axis].axes), default=0)

    laid = sorted((axis for axis in operand.places if axis not in (inner, rows, own)), key=depth)
    column = Index.of(inner)
    offset = flatten([*laid, column % width], [*(axis.extent for axis in laid), width])
    size = volume(laid) * width
    if inner is not own:
        offset += column // width * size
        size *= ceiling(inner.extent, width)
    if rows:
        size = ceiling(size, slicing.rows_each)
        offset += Index.of(rows) * (size * slicing.rows_each)
    buffer = Buffer(object(), "float", size, rows is not None)
    outer = sorted(
        (axis for axis in operand.places if axis is not inner), key=lambda axis: axis is not slicing.axis
    )
    kernel = Kernel(
        (*outer, inner), (Store(buffer, offset, operand.source),), label=f"{reader.label} packing"
    )
    for axis in kernel.axes:
        if axis.name == BATCH_AXIS and axis is not slicing.axis:
            # The batch is summed over here, and a panel holds all its rows.
            every = Axis("every", axis.extent)
            kernel = kernel.reindexed([axis], [every], [Index.of(every)])
    (read,) = substitute([offset], operand.places)
    return Packing(kernel, width, slicing, own, load(buffer, read, operand.factor.guards))


def packing_tile(packing: Packing, lanes: int) -> RegisterTile:
    """Square where the source is contiguous along another axis, so that it is turned in registers."""
    *outer, inner = packing.kernel.axes
    (source,) = packing.kernel.loads
    step = 2 if isinstance(source, PairLoad) and source.distance == 1 else 1
    row = next((axis for axis in outer if source.offset.stride(axis) == step), None)
    if row and row not in (packing.slicing.axis, packing.own):
        return RegisterTile(inner, min(lanes, packing.width), row, lanes)
    return RegisterTile(inner, packing.width if packing.width <= _WIDEST_COPY * lanes else lanes)
