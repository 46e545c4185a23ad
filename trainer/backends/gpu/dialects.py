"""All that differs between the body of a kernel in WGSL and in CUDA C, as templates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Dialect:
    types: Mapping[str, str]
    constant: str
    variable: str
    array: str
    unroll: str
    """Asks that the next loop be unrolled so many times."""
    barrier: str
    memory_barrier: str
    """A barrier that also shows a workgroup its own stores to buffers."""
    load: str
    store: str
    wide: str
    """An int as a term of an offset past 2^31."""
    operations: Mapping[str, str]
    """By the primitive's name, or by that and the type of its last operand."""
    has_infinity: bool
    """Where a compiler may assume that there is none, the largest float stands in for it."""
    shared_words: int
    """How much workgroup memory every device has."""
    vector_load: str = ""
    vector_store: str = ""


_COMMON = {
    "negate": "-{0}",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "xor bool": "{0} != {1}",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
}

# Metal's fast math assumes that no float is NaN, so only its bits tell. `max` and `min` would hide one.
_WGSL_IS_NAN = "(bitcast<u32>({0}) & 0x7fffffffu) > 0x7f800000u"

WGSL = Dialect(
    types={"float": "f32", "int": "i32", "bool": "bool"},
    constant="let {name}: {type} = {value};",
    variable="var {name}: {type} = {value};",
    array="var {name}: array<{type}, {length}>;",
    unroll="",
    barrier="workgroupBarrier();",
    memory_barrier="storageBarrier(); workgroupBarrier();",
    # Memory holds words, so that a missing value's bits reach their test through no operation on floats.
    load="bitcast<{type}>(load{buffer}({offset}))",
    store="store{buffer}({offset}, bitcast<u32>({value}));",
    has_infinity=False,
    shared_words=4 << 10,
    wide="{}",  # Ints wrap, and an offset is read as unsigned.
    operations={
        **_COMMON,
        "exp": "exp({0})",
        "log": "log({0})",
        "sqrt": "sqrt({0})",
        "is_nan": _WGSL_IS_NAN,
        "maximum float": f"select(max({{0}}, {{1}}), {{0}}, {_WGSL_IS_NAN})",
        "minimum float": f"select(min({{0}}, {{1}}), {{0}}, {_WGSL_IS_NAN})",
        "where": "select({2}, {1}, {0})",
        "shift_right": "i32(u32({0}) >> u32({1}))",
        "quotient": "i32(u32({0}) / u32({1}))",
        "remainder": "i32(u32({0}) % u32({1}))",
        "from_bits": "bitcast<f32>({0})",
    },
)

CUDA = Dialect(
    types={"float": "float", "int": "int", "bool": "bool", "byte": "unsigned char", "bfloat16": "short"},
    constant="const {type} {name} = {value};",
    variable="{type} {name} = {value};",
    array="{type} {name}[{length}];",
    unroll="#pragma unroll {}",
    barrier="__syncthreads();",
    memory_barrier="__syncthreads();",
    load="buffer{buffer}[{offset}]",
    store="buffer{buffer}[{offset}] = {value};",
    vector_load="const {type}{width} {name} = *(const {type}{width}*)&{first};",
    vector_store="*({type}{width}*)&{first} = {type}{width}{{{values}}};",
    has_infinity=True,
    shared_words=12 << 10,
    wide="(long long){}",
    operations={
        **_COMMON,
        # Hashes rely on wrapping, which C defines only for unsigned ints.
        "add int": "int(unsigned({0}) + unsigned({1}))",
        "subtract int": "int(unsigned({0}) - unsigned({1}))",
        "multiply int": "int(unsigned({0}) * unsigned({1}))",
        "exp": "expf({0})",
        "log": "logf({0})",
        "sqrt": "sqrtf({0})",
        "is_nan": "{0} != {0}",
        "maximum float": "{0} < {1} ? {1} : {0}",
        "minimum float": "{0} > {1} ? {1} : {0}",
        "where": "{0} ? {1} : {2}",
        "shift_right": "int(unsigned({0}) >> {1})",
        "quotient": "int(unsigned({0}) / unsigned(max({1}, 1)))",
        "remainder": "int(unsigned({0}) % unsigned(max({1}, 1)))",
        "from_bits": "__int_as_float({0})",
    },
)
