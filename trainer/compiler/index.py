"""Index arithmetic: sums of multiples of loop axes, which is all that a view of a tensor needs."""

from __future__ import annotations

import functools
import itertools
import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


class Interning(type):
    """Equal nodes are one object, so comparing is cheap and common subexpressions are shared."""

    table: ClassVar[dict[tuple[Any, ...], weakref.ref[Any]]] = {}
    serials = itertools.count()
    # The collector may forget a node in the middle of making another.
    lock = threading.RLock()

    def __call__(cls: type[T], *fields: Any) -> T:
        # Compiling spends much of its time here, hence the bare dictionary and no call of __init__.
        key, table = (cls, *fields), Interning.table
        with Interning.lock:
            known = table.get(key)
            node: Any = known() if known else None
            if node is None:
                node = object.__new__(cls)
                state = node.__dict__
                state.update(zip(node.__match_args__, fields, strict=True), serial=next(Interning.serials))
                axes = frozenset([node] if cls is Axis else ())
                for child in node.children:
                    axes = child.axes if axes <= child.axes else axes | child.axes
                state["axes"] = axes
                table[key] = weakref.ref(node, functools.partial(Interning.forget, key))
        return node  # type: ignore[no-any-return]

    @staticmethod
    def forget(key: tuple[Any, ...], dead: weakref.ref[Any]) -> None:
        with Interning.lock:
            # Another thread may have made the node again since it died.
            if Interning.table.get(key) is dead:
                del Interning.table[key]


class IrNode(metaclass=Interning):
    """A part of a kernel's expressions."""

    __match_args__: ClassVar[tuple[str, ...]]
    serial: int
    """When the node was first made, perhaps for an earlier program. Sort by `sort_key` instead."""
    axes: frozenset[Axis]
    """The axes that the value varies along."""

    @functools.cached_property
    def sort_key(self) -> tuple[Any, ...]:
        """Orders nodes by what they are, so that a program depends on nothing compiled before it.

        It is a flat list of all that lies under the node, since nested keys would overflow Python's stack.
        """
        positions = {node: position for position, node in enumerate(walk([self]))}
        return tuple((type(node).__name__, _numbered(node.identity, positions)) for node in positions)

    @property
    def identity(self) -> tuple[Any, ...]:
        """What tells the node from others of its class."""
        return tuple(getattr(self, name) for name in self.__match_args__)

    @property
    def children(self) -> Sequence[IrNode]:
        return ()

    def rebuilt(self, children: Sequence[Any]) -> IrNode:
        """The same node over other children, simplified."""
        return self


def _numbered(field: Any, positions: Mapping[IrNode, int]) -> Any:
    if isinstance(field, tuple):
        return tuple(_numbered(part, positions) for part in field)
    return positions[field] if isinstance(field, IrNode) else field


class Atom(IrNode):
    """A whole number from zero up to `extent`."""

    extent: int


@dataclass(frozen=True, eq=False)
class Axis(Atom):
    """A loop counter."""

    name: str
    extent: int


@dataclass(frozen=True, eq=False)
class Quotient(Atom):
    """An index that is not negative, divided and rounded down."""

    index: Index
    divisor: int
    extent: int

    @property
    def children(self) -> Sequence[IrNode]:
        return (self.index,)

    def rebuilt(self, children: Sequence[Index]) -> Index:
        return children[0] // self.divisor


@dataclass(frozen=True, eq=False)
class Index(IrNode):
    """A sum of multiples of atoms, plus a constant."""

    terms: tuple[tuple[Atom, int], ...]
    constant: int

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Atom):
            return Index(((value, 1),) if value.extent > 1 else (), 0)
        return value if isinstance(value, Index) else Index((), value)

    @staticmethod
    def total(parts: Iterable[tuple[Index | Atom, int]], constant: int = 0) -> Index:
        """The sum of the parts, each times its factor."""
        terms: dict[Atom, int] = {}
        for part, factor in parts:
            index = part if isinstance(part, Index) else Index.of(part)
            constant += index.constant * factor
            for atom, coefficient in index.terms:
                terms[atom] = terms.get(atom, 0) + coefficient * factor
        kept = sorted((term for term in terms.items() if term[1]), key=lambda term: term[0].sort_key)
        return Index(tuple(kept), constant)

    @property
    def children(self) -> Sequence[IrNode]:
        return [atom for atom, _ in self.terms]

    def rebuilt(self, children: Sequence[Index | Atom]) -> Index:
        return Index.total(zip(children, (factor for _, factor in self.terms), strict=True), self.constant)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return Index.total([(self, 1), (other, 1)])

    def __sub__(self, other: Index | int) -> Index:
        return Index.total([(self, 1), (Index.of(other), -1)])

    def __rsub__(self, other: int) -> Index:
        return Index.total([(self, -1)], other)

    def __mul__(self, factor: int) -> Index:
        return Index.total([(self, factor)])

    def __mod__(self, divisor: int) -> Index:
        # Written through the quotient, so that splitting an index and joining it again cancels out.
        return self - self // divisor * divisor

    def __floordiv__(self, divisor: int) -> Index:
        whole = Index.total(
            [(atom, factor // divisor) for atom, factor in self.terms], self.constant // divisor
        )
        rest = self - whole * divisor
        if rest.bounds[1] < divisor:
            return whole
        for _, factor in rest.terms:
            common = math.gcd(factor, divisor)
            if common > 1 and not (coarse := rest // common).has_quotient:
                return whole + coarse // (divisor // common)
        return whole + Index.of(Quotient(rest, divisor, rest.bounds[1] // divisor + 1))

    @property
    def has_quotient(self) -> bool:
        return any(isinstance(atom, Quotient) for atom, _ in self.terms)

    @functools.cached_property
    def bounds(self) -> tuple[int, int]:
        """Values that the index stays between."""
        reaches = [(atom.extent - 1) * factor for atom, factor in self.terms]
        low = self.constant + sum(min(reach, 0) for reach in reaches)
        high = self.constant + sum(max(reach, 0) for reach in reaches)
        for atom, factor in self.terms:
            if isinstance(atom, Quotient) and factor % atom.divisor == 0:
                # divisor * quotient is the index less a remainder, which is tighter where the index cancels.
                times = factor // atom.divisor
                others = Index.total([(self, 1), (atom, -factor), (atom.index, times)]).bounds
                slack = -times * (atom.divisor - 1)
                return max(low, others[0] + min(slack, 0)), min(high, others[1] + max(slack, 0))
        return low, high

    def stride(self, axis: Axis) -> int | None:
        """How far one step along the axis moves the index; None if that varies."""
        stride = 0
        for atom, factor in self.terms:
            if atom is axis:
                stride = factor
            elif axis in atom.axes:
                return None
        return stride


# Each guard is an index that must not be negative.
Guards = tuple[Index, ...]
ZERO = Index((), 0)


def undecided(guards: Iterable[Index]) -> Guards:
    """The guards that might fail."""
    return tuple(sorted({guard for guard in guards if guard.bounds[0] < 0}, key=lambda guard: guard.sort_key))


def within(index: Index, length: int) -> Guards:
    return undecided([index, length - 1 - index])


def contiguous_strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def flatten(indices: Sequence[Index | Atom], sizes: Sequence[int]) -> Index:
    return Index.total(zip(indices, contiguous_strides(sizes), strict=True))


def unflatten(flat: Index, sizes: Sequence[int]) -> list[Index]:
    quotients = [flat // stride for stride in contiguous_strides(sizes)]
    outer = [ZERO, *quotients]
    return [inner - before * size for inner, before, size in zip(quotients, outer, sizes, strict=False)]


def walk(roots: Iterable[IrNode], stop: type[IrNode] | tuple[()] = ()) -> list[IrNode]:
    """Every node under the roots, children first, not looking inside nodes of the type `stop`."""
    order: list[IrNode] = []
    seen: set[IrNode] = set()
    path: list[tuple[IrNode | None, Iterator[IrNode]]] = [(None, iter(roots))]
    while path:
        parent, children = path[-1]
        for node in children:
            if node not in seen:
                seen.add(node)
                path.append((node, iter(() if isinstance(node, stop) else node.children)))
                break
        else:
            path.pop()
            if parent is not None:
                order.append(parent)
    return order


def substitute(
    roots: Sequence[IrNode], replacements: Mapping[Any, Any], order: Sequence[IrNode] = ()
) -> list[Any]:
    """The roots with some nodes replaced, an axis possibly by an index. `order` is their walk, if at hand."""
    new: dict[IrNode, Any] = dict(replacements)
    changed = new.keys()
    for node in order or walk(roots):
        if not changed.isdisjoint(children := node.children) and node not in new:
            new[node] = node.rebuilt([new.get(child, child) for child in children])
    return [new.get(root, root) for root in roots]
