"""The instructions that add a contraction's products to a vector of float32 sums."""

from __future__ import annotations

from dataclasses import dataclass

from trainer.backends.native.arithmetic import reinterpreted
from trainer.backends.native.builder import Value
from trainer.graph.computation import Precision


@dataclass(frozen=True)
class MicroKernel:
    """The fused multiply-add, which every target has."""

    precision: Precision = "float32"
    """The type of the factors."""
    depth: int = 1
    """The terms that one lane adds. Their factors are packed into the lane's 32 bits, the first lowest."""
    latency: int = 4
    """The cycles until a sum can be added to again."""

    def accumulate(self, total: Value, left: Value, right: Value) -> Value:
        return left * right + total

    def rounded(self, value: Value) -> Value:
        """Floats as they are stored for factors."""
        return value


@dataclass(frozen=True)
class PairedDot(MicroKernel):
    """`vdpbf16ps` of AVX-512, which adds two products of bfloat16 in each lane."""

    precision: Precision = "bfloat16"
    depth: int = 2
    latency: int = 6

    def accumulate(self, total: Value, left: Value, right: Value) -> Value:
        factors = (reinterpreted(factor.widened(total.lanes), "bfloat") for factor in (left, right))
        return total.code.intrinsic("x86.avx512bf16.dpbf16ps.512", total, total, *factors)

    def rounded(self, value: Value) -> Value:
        return value.convert("fptrunc", "bfloat").convert("bitcast", "i16")
