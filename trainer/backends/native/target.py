"""The processor that code is made for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from trainer.backends.native.microkernels import MicroKernel, PairedDot
from trainer.errors import InputError
from trainer.graph.computation import Precision

_LIMIT_VARIABLE = "TRAINER_VECTOR_BITS"
# Floats that a core can keep close at hand while other data streams past.
CACHED_FLOATS = 96 * 1024


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    processor: str
    features: str
    lanes: int
    """Floats in a vector."""
    registers: int
    """Vector registers."""
    microkernels: tuple[MicroKernel, ...] = (MicroKernel(),)
    """The first multiplies float32."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def has_wide_vectors(self) -> bool:
        """Whether a vector is a whole cache line, as with AVX-512."""
        return self.lanes >= 16

    def microkernel(self, precision: Precision) -> MicroKernel:
        """The one for factors of that precision, or else the one for float32."""
        return next((each for each in self.microkernels if each.precision == precision), self.microkernels[0])


def host_target(vector_bits: int | None = None) -> CpuTarget:
    """This machine, with vectors no wider than `vector_bits`, or than the environment allows."""
    if vector_bits is None:
        limit = os.environ.get(_LIMIT_VARIABLE) or "512"
        if limit not in ("128", "256", "512"):
            raise InputError(f"{_LIMIT_VARIABLE} must be 128, 256 or 512, not {limit!r}.")
        vector_bits = int(limit)
    return _host_target(vector_bits)


@functools.cache
def _host_target(vector_bits: int) -> CpuTarget:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not triple.startswith("x86"):
        return CpuTarget(triple, llvm.get_host_cpu_name(), features.flatten(), 4, 32)
    if vector_bits >= 512 and features.get("avx512dq"):
        # It gains only on AMD's cores, which alone have SSE4a. On Intel's it is slower than float32.
        dots = [PairedDot()] if features.get("avx512bf16") and features.get("sse4a") else []
        return CpuTarget(triple, llvm.get_host_cpu_name(), features.flatten(), 16, 32, (MicroKernel(), *dots))
    if vector_bits >= 256 and features.get("avx2") and features.get("fma"):
        return CpuTarget(triple, "x86-64-v3", "", 8, 16)
    return CpuTarget(triple, "x86-64", "", 4, 16)
