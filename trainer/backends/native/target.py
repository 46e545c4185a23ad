"""The processor that code is made for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    processor: str
    features: str
    lanes: int
    """Floats in a vector."""
    registers: int
    """Vector registers."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")


@functools.cache
def host_target(vector_bits: int = 512) -> CpuTarget:
    """This machine, with vectors no wider than `vector_bits`."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not triple.startswith("x86"):
        return CpuTarget(triple, llvm.get_host_cpu_name(), features.flatten(), 4, 32)
    if vector_bits >= 512 and features.get("avx512dq"):
        return CpuTarget(triple, llvm.get_host_cpu_name(), features.flatten(), 16, 32)
    if vector_bits >= 256 and features.get("avx2") and features.get("fma"):
        return CpuTarget(triple, "x86-64-v3", "", 8, 16)
    return CpuTarget(triple, "x86-64", "", 4, 16)
