"""The values of a kernel's expressions at the points of one tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trainer.backends.native.arithmetic import ELEMENTS, OPERATIONS, cast, element_of, reinterpreted, unpacked
from trainer.backends.native.builder import Function, Value
from trainer.backends.native.microkernels import MicroKernel
from trainer.backends.native.packing import PairLoad
from trainer.backends.native.tiling import SHORT_STRIDES, RegisterTile, lane_groups, transposes
from trainer.compiler.expressions import (
    Apply,
    Buffer,
    Constant,
    Expression,
    Load,
    Lookup,
    Position,
    Predicate,
    RoundedBuffer,
)
from trainer.compiler.index import Atom, Axis, Guards, Index, IrNode, Quotient
from trainer.compiler.kernels import Store
from trainer.compiler.memory import ceiling, round_up

# Only AVX-512 has quick masked stores. On AMD's cores, one of AVX2 takes as long as a dozen plain ones.
_MOST_UNMASKED_LANES = 8


class TilePoint(NamedTuple):
    """One vector of a tile: how far it lies along the row axis and the vector axis."""

    row: int
    column: int


@dataclass
class _Sum:
    """An index in parts, so that the fixed ones end up in addressing modes."""

    scalar: Value
    constant: int
    stride: int
    """How much it grows from one lane to the next, besides `varying`."""
    varying: list[tuple[Value, int]]


class TileValues:
    """Evaluates expressions for the tile that starts at `counters`, each at most once.

    `tile` may be cut short at an edge, and starts at a multiple of `whole`. `rounding` makes bfloat16.
    """

    def __init__(
        self,
        code: Function,
        pointers: Mapping[Buffer, Value],
        counters: Mapping[Axis, Value],
        tile: RegisterTile,
        lanes: int,
        whole: RegisterTile,
        rounding: MicroKernel,
    ) -> None:
        self.code = code
        self.pointers = pointers
        self.counters = counters
        self.tile = tile
        self.lanes = lanes if tile.vector else 1
        self.whole = whole
        self.rounding = rounding
        self.known: dict[tuple[IrNode, int, int], Value] = {}

    def __iter__(self) -> Iterator[TilePoint]:
        columns = range(0, self.tile.width, self.lanes)
        return (TilePoint(row, column) for row in range(self.tile.rows) for column in columns)

    def key(self, node: IrNode, point: TilePoint) -> tuple[IrNode, int, int]:
        return node, point.row * (self.tile.row in node.axes), point.column * (self.tile.vector in node.axes)

    def evaluate(self, nodes: Sequence[IrNode], point: TilePoint) -> None:
        """Compute the nodes, which come children first."""
        for node in nodes:
            if isinstance(node, Expression) and (key := self.key(node, point)) not in self.known:
                self.known[key] = self._compute(node, point)

    def value(self, node: IrNode, point: TilePoint) -> Value:
        return self.known[self.key(node, point)]

    def tail(self, point: TilePoint) -> Value | None:
        """Which lanes lie inside the tile, unless all do."""
        return self._first_lanes(self.tile.width - point.column)

    def store(self, store: Store, point: TilePoint) -> None:
        pointer, lanes = self.address(store.buffer, store.offset, point)
        value = self.value(store.value, point)
        if isinstance(store.buffer, RoundedBuffer):
            value = self.rounding.rounded(value)
        value, tail = value.widened(lanes), self.tail(point) if lanes > 1 else None
        inside = self.tile.width - point.column
        # LLVM 22 can make a store of 32 bits out of a masked one to a single lane of 16.
        is_miscompiled = inside == 1 and value.element == "i16"
        if tail and pointer.lanes == 1 and (lanes <= _MOST_UNMASKED_LANES or is_miscompiled):
            value, tail = value.shuffle(value, range(inside)) if inside > 1 else value.lane(0), None
        self.code.store(pointer, value, tail)

    def index(self, index: Index, point: TilePoint, element: str = "i64") -> Value:
        parts = self._sum(index, point)
        scalar = (parts.scalar + parts.constant).convert("trunc", element)
        return self._lanes(parts, element) + scalar if parts.stride or parts.varying else scalar

    def address(self, buffer: Buffer, offset: Index, point: TilePoint) -> tuple[Value, int]:
        """A pointer, or a vector of them, and how many lanes it serves."""
        parts, element = self._sum(offset, point), element_of(buffer)
        pointer = self.pointers[buffer].advanced(element, parts.scalar).advanced(element, parts.constant)
        if parts.varying or parts.stride not in (0, 1):
            return pointer.advanced(
                element, self._lanes(parts, "i32" if buffer.size < 2**31 else "i64")
            ), self.lanes
        return pointer, self.lanes if parts.stride else 1

    def _first_lanes(self, count: int) -> Value | None:
        if count >= self.lanes:
            return None
        return self.code.vector([int(lane < count) for lane in range(self.lanes)], "i1")

    def _compute(self, node: Expression, point: TilePoint) -> Value:
        match node:
            case Apply("cast", (source,), dtype):
                return cast(self.value(source, point), ELEMENTS[dtype])
            case Apply(op, operands):
                return OPERATIONS[op](*(self.value(operand, point) for operand in operands))
            case PairLoad():
                return self._pairs(node, point)
            case Load():
                return unpacked(self._load(node, point))
            case Constant(number, dtype):
                return self.code.constant(number, ELEMENTS[dtype])
            case Position(index):
                return self.index(index, point, "i32")
            case Predicate(guards):
                return self._predicate(guards, point)
        raise ValueError(f"{node} has no value here")

    def _predicate(self, guards: Guards, point: TilePoint) -> Value:
        tests = [self.index(guard, point, "i32") >= 0 for guard in guards]
        result, *others = sorted(tests, key=lambda test: (test.lanes, test.depth))
        for test in others:
            result &= test
        return result

    def _load(self, load: Load, point: TilePoint) -> Value:
        element = element_of(load.buffer)
        if (
            not load.guards
            and 1 < self.tile.rows <= self.lanes
            and transposes(load.offset, self.tile, self.lanes)
        ):
            return self._transposed(load, point)
        match [term for term in load.offset.terms if self.tile.vector in term[0].axes]:
            case [(Lookup() as lookup, 1)] if lookup.extent <= 3 * self.lanes and not load.guards:
                return self._picked(load, lookup, point)
        if not load.guards and (groups := lane_groups(load.offset, self.tile.vector, self.lanes)):
            return self._repeated(load, *groups, point)
        if self.tile.vector and load.offset.stride(self.tile.vector) in SHORT_STRIDES and not load.guards:
            return self._deinterleaved(load, point)
        pointer, lanes = self.address(load.buffer, load.offset, point)
        mask = self._predicate(load.guards, point) if load.guards else None
        if lanes == 1 and mask and mask.lanes == 1:
            return mask.select(self.code.load(mask.select(pointer, self.pointers[load.buffer]), element), 0)
        if lanes == 1 and mask:
            pointer, lanes = pointer.advanced(element, self.code.constant(0, "i32", self.lanes)), self.lanes
        if lanes > 1 and (tail := self.tail(point)):
            mask = mask & tail if mask else tail
        return self.code.load(pointer, element, lanes, mask)

    def _picked(self, load: Load, lookup: Lookup, point: TilePoint) -> Value:
        """Picks from a short row by permuting it in registers, which is much quicker than a gather."""
        element, places = element_of(load.buffer), self._atom(lookup, point)
        start, _ = self.address(load.buffer, load.offset - Index.of(lookup), point)
        result = self.code.constant(0, element)
        for first in range(0, lookup.extent, self.lanes):
            mask = self._first_lanes(lookup.extent - first)
            picked = self.code.load(start.advanced(element, first), element, self.lanes, mask).picked(
                places & (self.lanes - 1)
            )
            result = (places >= first).select(picked, result) if first else picked
        return result

    def _deinterleaved(self, load: Load, point: TilePoint) -> Value:
        """Reads a few whole vectors and picks from them, which is much quicker than a gather."""
        element, parts = element_of(load.buffer), self._sum(load.offset, point)
        start = self.pointers[load.buffer].advanced(element, parts.scalar).advanced(element, parts.constant)
        picks = range(0, parts.stride * self.lanes, parts.stride)
        inside = picks[: self.tile.width - point.column]
        mask = self.code.vector([int(place in inside) for place in range(picks.stop)], "i1")
        whole = self.code.load(start, element, picks.stop, mask)
        return whole.shuffle(whole, picks)

    def _repeated(self, load: Load, group: Quotient, stride: int, point: TilePoint) -> Value:
        """Reads the groups that the lanes belong to, and repeats one value of each."""
        assert self.tile.vector
        element, rest = element_of(load.buffer), load.offset - Index.of(group) * stride
        parts, run = self._sum(rest, point), group.divisor
        moving = [factor for atom, factor in rest.terms if self._atom(atom, point).known is None]
        # Reading whole groups, where their start is known, lets the terms for one group share a load.
        is_whole = math.gcd(stride, load.buffer.size, *moving) == stride
        inside = parts.constant % stride if is_whole else 0
        count = ceiling(min(self.tile.width - point.column, self.lanes), run)
        length = count * stride if is_whole else (count - 1) * stride + 1
        first = parts.scalar + self.counters[self.tile.vector] // run * stride
        start = self.pointers[load.buffer].advanced(element, first)
        start = start.advanced(element, parts.constant - inside + point.column // run * stride)
        lanes = round_up(stride * self.lanes // run, self.lanes)
        mask = self.code.vector([int(lane < length) for lane in range(lanes)], "i1")
        whole = self.code.load(start, element, lanes, mask if length < lanes else None)
        return whole.shuffle(whole, [lane // run * stride + inside for lane in range(self.lanes)])

    def _transposed(self, load: Load, point: TilePoint) -> Value:
        """Reads the whole tile along its rows."""
        element = element_of(load.buffer)
        parts = self._sum(load.offset, TilePoint(0, 0))
        start = self.pointers[load.buffer].advanced(element, parts.scalar)
        pointers = (
            start.advanced(element, parts.constant + lane * parts.stride) for lane in range(self.tile.width)
        )
        lines = [
            self.code.load(each, element, self.lanes, self._first_lanes(self.tile.rows)) for each in pointers
        ]
        return self._turned(load, lines)[point.row]

    def _turned(self, load: Load, lines: list[Value]) -> list[Value]:
        """The tile's rows from its columns, by interleaving halves until the lanes run the other way."""
        half = self.lanes // 2
        block = lines + [self.code.constant(0, lines[0].element, self.lanes)] * (self.lanes - len(lines))
        halves = [
            [first + lane + side for lane in range(half) for side in (0, self.lanes)] for first in (0, half)
        ]
        for _ in range(half.bit_length()):
            block = [block[row].shuffle(block[row + half], picks) for row in range(half) for picks in halves]
        for row in range(self.tile.rows):
            self.known[self.key(load, TilePoint(row, 0))] = unpacked(block[row])
        return block

    def _pairs(self, pair: PairLoad, point: TilePoint) -> Value:
        tile = self.tile
        if pair.distance == 1 and tile.vector and pair.offset.stride(tile.vector) == 2:
            return self._neighbours(pair, point)
        if pair.distance == 1 and tile.row and tile.rows > 1 and pair.offset.stride(tile.row) == 2:
            flipped = RegisterTile(tile.row, tile.rows, tile.vector, tile.width)
            columns = TileValues(
                self.code, self.pointers, self.counters, flipped, self.lanes, self.whole, self.rounding
            )
            return self._turned(pair, [columns._neighbours(pair, each) for each in columns])[point.row]
        self.evaluate(pair.halves, point)
        first, second = (self.value(half, point).widened(self.lanes) for half in pair.halves)
        if isinstance(pair.buffer, RoundedBuffer):
            low = first.convert("bitcast", "i32").binary("lshr", 16)
            return low.binary("or", second.convert("bitcast", "i32")).convert("bitcast", "float")
        both = self.rounding.rounded(first.shuffle(second, range(2 * self.lanes)))
        return reinterpreted(both.shuffle(both, self._interleaving), "float")

    def _neighbours(self, pair: PairLoad, point: TilePoint) -> Value:
        """Pairs that lie side by side, along the lanes."""
        element, parts = element_of(pair.buffer), self._sum(pair.offset, point)
        start = self.pointers[pair.buffer].advanced(element, parts.scalar).advanced(element, parts.constant)
        mask = None
        if pair.guards or pair.second_guards or self.tail(point):
            inside = self.tail(point) or self.code.constant(1, "i1", self.lanes)
            first, second = (
                inside & self._predicate(half.guards, point) if half.guards else inside
                for half in pair.halves
            )
            mask = first.shuffle(second, self._interleaving)
        values = self.code.load(start, element, 2 * self.lanes, mask)
        return reinterpreted(values if element == "i16" else self.rounding.rounded(values), "float")

    @property
    def _interleaving(self) -> list[int]:
        return [lane + side for lane in range(self.lanes) for side in (0, self.lanes)]

    def _sum(self, index: Index, point: TilePoint) -> _Sum:
        parts = _Sum(self.code.constant(0, "i64"), index.constant, 0, [])
        scalars = []
        for atom, factor in index.terms:
            value = self._atom(atom, point)
            if atom is self.tile.row:
                parts.constant += factor * point.row
            elif atom is self.tile.vector:
                parts.constant += factor * point.column
                parts.stride = factor
            if value.known is not None:
                parts.constant += factor * int(value.known)
            elif value.lanes > 1:
                parts.varying.append((value, factor))
            else:
                scalars.append(value * factor)
        # Outer loops first, so that their part of the sum is computed out there.
        for number, term in enumerate(sorted(scalars, key=lambda term: term.depth)):
            parts.scalar = parts.scalar + term if number else term
        return parts

    def _atom(self, atom: Atom, point: TilePoint) -> Value:
        """An i64, or a vector of i32."""
        match atom:
            case Quotient(Index(((Axis() as axis, 1),), 0), divisor) if divisor % self.whole.step(axis) == 0:
                return self.counters[axis] // divisor
            case Quotient(index, divisor):
                return self.index(index, point, "i32" if self.tile.vector in index.axes else "i64") // divisor
            case Lookup(value, extent):
                clamped = self.value(value, point).at_least(0).at_most(min(extent, 2**31) - 1)
                return clamped.convert("zext", "i64") if clamped.lanes == 1 else clamped
        assert isinstance(atom, Axis)
        return self.counters[atom]

    def _lanes(self, parts: _Sum, element: str) -> Value:
        total = self.code.vector([lane * parts.stride for lane in range(self.lanes)], element)
        for value, factor in parts.varying:
            total += value.convert("sext", element) * factor
        return total
