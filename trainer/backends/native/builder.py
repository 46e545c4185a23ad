"""A small typed layer that writes LLVM IR as text, which is several times quicker than llvmlite's builder.

Pure instructions are shared, and placed in the outermost loop that has their operands. So the code needs
no optimization passes before it becomes machine code.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

Operand: TypeAlias = "Value | float"

_SUFFIXES = {"float": "f32", "ptr": "p0"}
_AVX512_PERMUTATIONS = {"float": "sf", "i32": "si"}
_FLOAT_PREDICATES = {"<": "olt", "<=": "ole", "==": "oeq", "!=": "une"}
_INTEGER_PREDICATES = {"<": "slt", "<=": "sle", "==": "eq", "!=": "ne"}


def type_text(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@dataclass(slots=True, eq=False)
class Value:
    """A scalar or vector. Scalars and Python numbers are widened to match the other operand."""

    code: Function
    name: str
    element: str
    lanes: int = 1
    depth: int = 0
    known: float | None = None

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as it is spelt in an intrinsic's name."""
        return (f"v{self.lanes}" if self.lanes > 1 else "") + _SUFFIXES.get(self.element, self.element)

    def binary(self, op: str, other: Operand) -> Value:
        left, right = self.code.matched(self, other)
        return self.code.pure(f"{op} {left}, {right.name}", left.element, left.lanes, left, right)

    def _arithmetic(self, op: str, other: Operand, neutral: int) -> Value:
        if self.element == "float":
            return self.binary(f"f{op} contract", other)
        return self if other == neutral else self.binary(op, other)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", other, 1)

    def __truediv__(self, other: Operand) -> Value:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        """For integers that are not negative."""
        return self if other == 1 else self.binary("udiv", other)

    def __and__(self, other: Operand) -> Value:
        return self.binary("and", other)

    def compare(self, relation: str, other: Operand) -> Value:
        left, right = self.code.matched(self, other)
        if left.element == "float":
            test = f"fcmp {_FLOAT_PREDICATES[relation]}"
        else:
            test = f"icmp {_INTEGER_PREDICATES[relation]}"
        return self.code.pure(f"{test} {left}, {right.name}", "i1", left.lanes, left, right)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("<", other)

    def __gt__(self, other: Operand) -> Value:
        return self.code.matched(self, other)[1] < self

    def __ge__(self, other: Operand) -> Value:
        return self.code.matched(self, other)[1].compare("<=", self)

    def select(self, chosen: Value, otherwise: Operand) -> Value:
        chosen, otherwise = self.code.matched(chosen.widened(self.lanes), otherwise)
        text = f"select {self}, {chosen}, {otherwise}"
        return self.code.pure(text, chosen.element, chosen.lanes, self, chosen, otherwise)

    def at_least(self, bound: Operand) -> Value:
        """The larger of the two; a NaN stays."""
        value, bound = self.code.matched(self, bound)
        return (value < bound).select(bound, value)

    def at_most(self, bound: Operand) -> Value:
        value, bound = self.code.matched(self, bound)
        return (bound < value).select(bound, value)

    def convert(self, op: str, element: str) -> Value:
        if element == self.element:
            return self
        return self.code.pure(f"{op} {self} to {type_text(element, self.lanes)}", element, self.lanes, self)

    def widened(self, lanes: int) -> Value:
        if self.lanes >= lanes:
            return self
        if self.known is not None:
            return self.code.constant(self.known, self.element, lanes)
        text = f"insertelement {type_text(self.element, lanes)} poison, {self}, i32 0"
        first = self.code.pure(text, self.element, lanes, self)
        text = f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer"
        return self.code.pure(text, self.element, lanes, first)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        text = f"shufflevector {self}, {other}, {self.code.vector(picks, 'i32')}"
        return self.code.pure(text, self.element, len(picks), self, other)

    def lane(self, place: Value | int) -> Value:
        place = place if isinstance(place, Value) else self.code.constant(place, "i32")
        return self.code.pure(f"extractelement {self}, {place}", self.element, 1, self, place)

    def picked(self, places: Value) -> Value:
        """The lanes that `places` names. LLVM makes one permutation of this where the processor has it."""
        if self.lanes == places.lanes == 16 and (kind := _AVX512_PERMUTATIONS.get(self.element)):
            # Only AVX-512 has so many lanes, and LLVM takes long to find this instruction by itself.
            return self.code.intrinsic(f"x86.avx512.permvar.{kind}.512", self, self, places)
        result = Value(self.code, "poison", self.element, self.lanes)
        for lane in range(self.lanes):
            value = self.lane(places.lane(lane))
            text = f"insertelement {result}, {value}, i32 {lane}"
            result = self.code.pure(text, self.element, self.lanes, result, value)
        return result

    def advanced(self, element: str, count: Value | int) -> Value:
        """This pointer, `count` elements on."""
        if count == 0:
            return self
        count = count if isinstance(count, Value) else self.code.constant(count, "i64")
        return self.code.pure(f"getelementptr {element}, {self}, {count}", "ptr", count.lanes, self, count)


@dataclass
class _Scope:
    label: str
    lines: list[str] = field(default_factory=list)
    shared: dict[str, Value] = field(default_factory=dict)


class Function:
    """One function that returns nothing."""

    def __init__(self, *parameters: str) -> None:
        self.parameters = [Value(self, f"%p{number}", kind) for number, kind in enumerate(parameters)]
        self.scopes = [_Scope("entry")]
        self.count = 0

    def text(self, name: str) -> str:
        header = f"define void @{name}({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([header, "entry:", *self.scopes[0].lines, "ret void", "}", ""])

    def _name(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def _fresh(self, element: str, lanes: int) -> Value:
        return Value(self, self._name("%v"), element, lanes, len(self.scopes) - 1)

    def constant(self, number: float, element: str, lanes: int = 1) -> Value:
        if element == "float":
            rounded = struct.unpack(
                "f", struct.pack("f", number if abs(number) < 3.4028235e38 else number * 1e300)
            )
            text = "0x" + struct.pack(">d", *rounded).hex()
        else:
            text = str(int(number))
        return Value(self, text if lanes == 1 else f"splat ({element} {text})", element, lanes, 0, number)

    def vector(self, numbers: Sequence[int], element: str) -> Value:
        return Value(
            self, f"<{', '.join(f'{element} {number}' for number in numbers)}>", element, len(numbers)
        )

    def matched(self, left: Value, right: Operand) -> tuple[Value, Value]:
        if not isinstance(right, Value):
            right = self.constant(right, left.element)
        return left.widened(right.lanes), right.widened(left.lanes)

    def pure(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        """An instruction that cannot fault and has no effect."""
        depth = max([operand.depth for operand in operands], default=0)
        scope = self.scopes[depth]
        if text not in scope.shared:
            scope.shared[text] = value = Value(self, self._name("%v"), element, lanes, depth)
            scope.lines.append(f"{value.name} = {text}")
        return scope.shared[text]

    def intrinsic(self, name: str, like: Value, *operands: Value) -> Value:
        text = f"call {like.type} @llvm.{name}({', '.join(map(str, operands))})"
        return self.pure(text, like.element, like.lanes, *operands)

    def effect(self, text: str, element: str, lanes: int = 1) -> Value:
        """An instruction that stays where it is written."""
        value = self._fresh(element, lanes)
        self.do(f"{value.name} = {text}")
        return value

    def do(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def stack(self, element: str, count: int = 1) -> Value:
        """Memory that lasts until the function returns."""
        value = Value(self, self._name("%v"), "ptr")
        self.scopes[0].lines.insert(0, f"{value.name} = alloca {element}, i32 {count}, align 64")
        return value

    def load(self, pointer: Value, element: str, lanes: int = 1, mask: Value | None = None) -> Value:
        """From one pointer or a vector of them. Lanes outside the mask are zero, and are not read."""
        like = Value(self, "zeroinitializer", element, lanes)
        if mask is None and pointer.lanes == 1:
            return self.effect(f"load {like.type}, {pointer}, align 1", element, lanes)
        name = f"llvm.masked.{'gather' if pointer.lanes > 1 else 'load'}.{like.suffix}.{pointer.suffix}"
        mask = (mask or self.constant(1, "i1")).widened(lanes)
        return self.effect(f"call {like.type} @{name}({pointer}, i32 1, {mask}, {like})", element, lanes)

    def store(self, pointer: Value, value: Value, mask: Value | None = None) -> None:
        if mask is None and pointer.lanes == 1:
            self.do(f"store {value}, {pointer}, align 1")
            return
        name = f"llvm.masked.{'scatter' if pointer.lanes > 1 else 'store'}.{value.suffix}.{pointer.suffix}"
        mask = (mask or self.constant(1, "i1")).widened(value.lanes)
        self.do(f"call void @{name}({value}, {pointer}, i32 1, {mask})")

    def prefetch(self, pointer: Value) -> None:
        self.do(f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 3, i32 1)")

    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        body: Callable[[Value, list[Value]], Sequence[Value]],
        state: Sequence[Value] = (),
    ) -> list[Value]:
        """`state = body(counter, state)` for each counter in `range(start, stop, step)`."""
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and stop - start <= step
        ):
            return list(body(self.constant(start, "i64"), list(state)) if start < stop else state)
        first = start if isinstance(start, Value) else self.constant(start, "i64")
        enters = first < stop
        top, after = self._name("loop"), self._name("after")
        self.scopes.append(inner := _Scope(top))
        counter, *current = (self._fresh(value.element, value.lanes) for value in (first, *state))
        updated = body(counter, current)
        following = counter + step
        again = following < stop
        self.scopes.pop()

        outer = self.scopes[-1]
        results = [self._fresh(value.element, value.lanes) for value in state]

        def merges(values: Sequence[Value], before: Sequence[Value], later: Sequence[Value]) -> list[str]:
            return [
                f"{value.name} = phi {value.type} [{old.name}, %{outer.label}], [{new.name}, %{inner.label}]"
                for value, old, new in zip(values, before, later, strict=True)
            ]

        outer.lines += [f"br {enters}, label %{top}, label %{after}", f"{top}:"]
        outer.lines += [*merges([counter, *current], [first, *state], [following, *updated]), *inner.lines]
        outer.lines += [
            f"br {again}, label %{top}, label %{after}",
            f"{after}:",
            *merges(results, state, updated),
        ]
        outer.label = after
        return results

    def each(
        self, start: Value | int, stop: Value | int, step: Value | int, body: Callable[[Value], None]
    ) -> None:
        """A loop with no state."""

        def stateless(counter: Value, state: list[Value]) -> list[Value]:
            body(counter)
            return state

        self.loop(start, stop, step, stateless)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        top, after = self._name("then"), self._name("after")
        self.scopes.append(inner := _Scope(top))
        yield
        self.scopes.pop()
        outer = self.scopes[-1]
        outer.lines += [f"br {condition}, label %{top}, label %{after}", f"{top}:", *inner.lines]
        outer.lines += [f"br label %{after}", f"{after}:"]
        outer.label = after

    def until(self, body: Callable[[], Value]) -> None:
        """Run the body once, and again until it returns true."""
        top, after = self._name("again"), self._name("after")
        self.scopes.append(inner := _Scope(top))
        finished = body()
        self.scopes.pop()
        outer = self.scopes[-1]
        outer.lines += [f"br label %{top}", f"{top}:", *inner.lines]
        outer.lines += [f"br {finished}, label %{after}, label %{top}", f"{after}:"]
        outer.label = after
