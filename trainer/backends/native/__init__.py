"""The CPU backend: each program is compiled to vector code for this machine, and run on its cores."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from trainer.backends.family import Family
from trainer.backends.interface import Array, Backend, Scratch
from trainer.backends.native.groups import with_vectors_across_groups
from trainer.backends.native.pairing import with_rounded_products
from trainer.backends.native.program import Compiled, NativeProgram, compile_program, tables_of
from trainer.backends.native.rewrites import rewrite
from trainer.backends.native.target import CpuTarget, host_target
from trainer.compiler import KernelPlan, Layout, plan_kernels
from trainer.compiler.expressions import Buffer
from trainer.compiler.memory import Lifetimes, pack
from trainer.compiler.plan import collector_paused
from trainer.cores import allowed_cores
from trainer.errors import InputError
from trainer.graph import NUMPY_TYPES, Computation, Tensor, concrete

_CACHE_LINE = 64
_LAYOUT = Layout(alignment=16, avoided_multiple=256)

Arena = tuple[Mapping[Buffer, int], Lifetimes]
"""The bytes of some buffers, and when each is in use."""


class NativeBackend(Backend):
    def __init__(self, threads: int | None = None, target: CpuTarget | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}.")
        self.threads = threads or allowed_cores()
        self.target = target or host_target()
        plural = "s" if self.threads > 1 else ""
        self.description = f"native ({32 * self.target.lanes}-bit vectors, {self.threads} thread{plural})"
        self.helpers = ThreadPoolExecutor(max(1, self.threads - 1), "trainer")
        self.variables: dict[Tensor, Array] = {}

    @collector_paused()
    def compile(
        self, computation: Computation, capacity: int = 1, scratch: Scratch | None = None
    ) -> NativeProgram:
        return NativeProgram(self, computation, self._compiled(computation, capacity), capacity, scratch)

    def _compiled(self, computation: Computation, capacity: int) -> Compiled:
        return compile_program(self, computation, capacity)

    def siblings(self, count: int, bytes_each: int) -> list[Backend]:
        if (count := min(count, self.threads)) == 1:
            return [self]
        family = Family[Compiled]()
        return [_Sibling(self.threads // count, self.target, family) for _ in range(count)]

    @collector_paused()
    def workspace_bytes(self, computation: Computation, capacity: int) -> int:
        """What `compile` would allocate besides the variables. Allocates nothing."""
        return tables_of(self, computation, capacity).workspace_bytes(_CACHE_LINE)

    def plan(self, computation: Computation, capacity: int) -> KernelPlan:
        depth = self.target.microkernel(computation.precision).depth
        plan = plan_kernels(rewrite(computation, capacity, self.target.lanes, depth), capacity, _LAYOUT)
        plan = with_vectors_across_groups(plan, self.target.lanes)
        return with_rounded_products(plan) if depth > 1 else plan

    def write(self, variable: Tensor, values: ArrayLike) -> None:
        self.storage(variable)[...] = values

    def bind(self, variable: Tensor, values: Array) -> None:
        if variable in self.variables or values.shape != variable.shape:
            raise ValueError(f"cannot bind an array of shape {values.shape} to {variable}")
        if _LAYOUT.shape_in_memory(variable) == variable.shape:
            self.variables[variable] = np.require(values, NUMPY_TYPES[variable.dtype], ["C", "A"])
        else:
            self.write(variable, values)

    def read(self, variable: Tensor) -> Array:
        return np.array(self.storage(variable))

    def view(self, variable: Tensor) -> Array:
        return self.storage(variable)

    def fill(self, variable: Tensor, filler: Callable[[Array], None]) -> None:
        array = self.storage(variable)
        if array.flags.c_contiguous:
            filler(array)
            return
        # The rows are filled side by side, and then moved apart from the last one back.
        filler(dense := as_strided(array, strides=(array[0].nbytes, array.itemsize)))
        for row in reversed(range(len(array))):
            array[row] = dense[row]

    def storage(self, tensor: Tensor) -> Array:
        """The memory of a variable, whose rows may be padded, or new memory with a constant's values."""
        if tensor in self.variables:
            return self.variables[tensor]
        shape, stored = concrete(_LAYOUT.shape_in_memory(tensor), 0), tensor.storage
        array = self.allocate(math.prod(shape) * stored.itemsize).view(stored.name).reshape(shape)
        if shape != tensor.shape:
            array = array[:, : tensor.size(1)]
        if tensor.op == "constant":
            array[...] = tensor.args[0]
        else:
            self.variables[tensor] = array
        return array

    def reserve(
        self, common: Arena, private: Arena, threads: int, scratch: Scratch | None = None
    ) -> list[dict[Buffer, Array]]:
        """Each thread's buffers, in one block of memory that they share as their lifetimes allow."""
        (shared, start), (own, length) = (pack(*each, _CACHE_LINE) for each in (common, private))
        block = (scratch or Scratch()).at_least(start + threads * length, self.allocate)
        buffers = {buffer: block[offset:][: common[0][buffer]] for buffer, offset in shared.items()}
        return [
            buffers | {buffer: part[offset:][: private[0][buffer]] for buffer, offset in own.items()}
            for part in (block[start + thread * length :] for thread in range(threads))
        ]

    def allocate(self, size: int) -> Array:
        """Zeroed bytes on cache lines of their own."""
        memory = np.zeros(size + 2 * _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        return memory[start : start + size]


class _Sibling(NativeBackend):
    def __init__(self, threads: int, target: CpuTarget, family: Family[Compiled]) -> None:
        super().__init__(threads, target)
        self._family = family

    def _compiled(self, computation: Computation, capacity: int) -> Compiled:
        return self._family.compiled(computation, capacity, super()._compiled)
