"""The elementwise primitives as instructions, on scalars and vectors alike."""

from __future__ import annotations

import math
from collections.abc import Callable

from trainer.backends.native.builder import Value, type_text
from trainer.compiler.expressions import Buffer, RoundedBuffer
from trainer.compiler.functions import polynomial
from trainer.graph.ops import ScalarOp

ELEMENTS = {"float": "float", "int": "i32", "byte": "i8", "bool": "i1"}


def element_of(buffer: Buffer) -> str:
    """The type of a buffer's values in memory. That of bfloat16 is its bits."""
    return "i16" if isinstance(buffer, RoundedBuffer) else ELEMENTS[buffer.dtype]


def unpacked(loaded: Value) -> Value:
    """In every expression a byte is an int with no sign, and a bfloat16 is the upper half of a float."""
    if loaded.element == "i16":
        return loaded.convert("zext", "i32").binary("shl", 16).convert("bitcast", "float")
    return loaded.convert("zext", "i32") if loaded.element == "i8" else loaded


def reinterpreted(vector: Value, element: str) -> Value:
    """The same bits as lanes of another width, of 16 or 32 bits."""
    before, after = (16 if each in ("i16", "bfloat") else 32 for each in (vector.element, element))
    lanes = vector.lanes * before // after
    return vector.code.pure(f"bitcast {vector} to {type_text(element, lanes)}", element, lanes, vector)


# ln 2 in two parts, the first so short that its multiples are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH


def _exp(x: Value) -> Value:
    """2^n times a fitted polynomial of the rest. At the clamps 2^n is 0 and infinity."""
    x = x.at_least(-88.0).at_most(89.0)
    # Adding 1.5 * 2^23 rounds to a whole number, which is left in the low bits with the exponent's bias.
    shift = 1.5 * 2**23 + 127
    shifted = x * (1 / math.log(2)) + shift
    power = shifted - shift
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    scale = shifted.convert("bitcast", "i32").binary("shl", 23).convert("bitcast", "float")
    return (
        polynomial(rest, [1, 1, 0.500000006, 0.1666654, 0.0416663183, 0.00836643018, 0.00139426654]) * scale
    )


def _log(x: Value) -> Value:
    """n ln 2 plus the series of 2 atanh((m - 1) / (m + 1)), for x = m 2^n with m near 1."""
    bits = x.convert("bitcast", "i32")
    power = (bits - 0x3F3504F3).binary("ashr", 23)  # The bits of the square root of one half.
    near_one = (bits - power.binary("shl", 23)).convert("bitcast", "float")
    ratio = (near_one - 1) / (near_one + 1)
    series = ratio * polynomial(ratio * ratio, [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = (x < math.inf).select(power.convert("sitofp", "float") * math.log(2) + series, x)
    outside = (x < 0).select(x.code.constant(math.nan, "float"), -math.inf)
    return x.compare("<=", 0).select(outside, result)


def cast(x: Value, element: str) -> Value:
    if x.element == "i1":
        return x.convert("uitofp" if element == "float" else "zext", element)
    if element == "float":
        return x.convert("sitofp", element)
    # Freezing pins down the conversion of a NaN in a stale row, so that clamping it as an index holds.
    converted = x.convert("fptosi", element)
    return x.code.pure(f"freeze {converted}", element, x.lanes, converted)


OPERATIONS: dict[ScalarOp, Callable[..., Value]] = {
    "negate": lambda x: x.code.pure(f"fneg {x}", "float", x.lanes, x) if x.element == "float" else x * -1,
    "exp": _exp,
    "log": _log,
    "sqrt": lambda x: x.code.intrinsic(f"sqrt.{x.suffix}", x, x),
    "is_nan": lambda x: x.compare("!=", x),
    "add": Value.__add__,
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "divide": Value.__truediv__,
    "maximum": Value.at_least,
    "minimum": Value.at_most,
    "where": Value.select,
    "less": Value.__lt__,
    "less_equal": lambda left, right: left.compare("<=", right),
    "equal": lambda left, right: left.compare("==", right),
    "and": Value.__and__,
    "or": lambda left, right: left.binary("or", right),
    "xor": lambda left, right: left.binary("xor", right),
    "shift_right": lambda x, bits: x.binary("lshr", bits),
    # A stale row may hold a divisor of zero, which would stop the process.
    "quotient": lambda x, divisor: x // divisor.at_least(1),
    "remainder": lambda x, divisor: x.binary("urem", divisor.at_least(1)),
}
