"""What each kernel took, beside the least that this machine could do it in."""

from __future__ import annotations

import ctypes
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trainer.backends.interface import Timing
from trainer.backends.native.builder import Function, Value
from trainer.backends.native.machine_code import load_functions
from trainer.backends.native.target import CACHED_FLOATS, CpuTarget
from trainer.compiler.index import Axis
from trainer.compiler.kernels import Kernel, volume
from trainer.graph import Computation
from trainer.graph.dtypes import FLOAT32


@dataclass(frozen=True)
class Rates:
    """What one core does in a second, at best."""

    operations: float
    floats_moved: float


@functools.cache
def peak_rates(target: CpuTarget) -> Rates:
    """Measured: independent multiply-adds in registers, and a copy within the core's cache."""
    chains, rounds = 12, 1_000_000
    code = Function("ptr")
    pointers = [code.parameters[0].advanced("float", chain * target.lanes) for chain in range(chains)]
    start = [code.load(pointer, "float", target.lanes) for pointer in pointers]

    def multiply_add(counter: Value, values: list[Value]) -> list[Value]:
        return [value * 0.5 + 1 for value in values]

    for pointer, value in zip(pointers, code.loop(0, rounds, 1, multiply_add, start), strict=True):
        code.store(pointer, value)
    (loaded,) = load_functions([code], target)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(loaded.address)
    source, copy = np.ones((2, CACHED_FLOATS // 2), np.float32)
    spinning, copying = math.inf, math.inf
    for _ in range(20):
        started = time.perf_counter()
        spin(copy.ctypes.data)
        between = time.perf_counter()
        for _ in range(20):
            copy[...] = source
        spinning, copying = min(spinning, between - started), min(copying, time.perf_counter() - between)
    return Rates(2 * chains * target.lanes * rounds / spinning, 2 * 20 * source.size / copying)


class Profiler:
    """Holds the clocks that the driver adds to: for each thread, one a call and one for the whole run."""

    def __init__(
        self,
        computation: Computation,
        calls: Sequence[tuple[Kernel | None, int]],
        threads: int,
        target: CpuTarget,
    ) -> None:
        """`calls` has each call's kernel, or None for an exchange, and how often a step makes it."""
        self.calls = calls
        labels = dict.fromkeys(tensor.label for tensor in computation.tensors())
        self.places = {label: place for place, label in enumerate(labels)}
        self.target = target
        self.clocks = np.zeros((threads, len(calls) + 1), np.int64)
        self.seconds = self.steps = 0.0

    def record(self, steps: float, seconds: float) -> None:
        self.steps += steps
        self.seconds += seconds

    def report(self) -> list[Timing]:
        """In the network's order, which is not the step's: that packs all weights first, for example."""
        if not self.steps:
            return []
        # The first thread is in every run from start to end, which gives the length of a tick.
        *spent, total = (self.clocks.sum(0) / self.clocks[0, -1] * self.seconds / self.steps).tolist()
        rates = peak_rates(self.target)
        timings = [
            _timing(kernel, seconds, runs, rates) if kernel else Timing("exchange", "sum", seconds, 0)
            for (kernel, runs), seconds in zip(self.calls, spent, strict=True)
        ]
        timings.sort(key=lambda each: self.places.get(each.label.removesuffix(" packing"), len(self.places)))
        return [*timings, Timing("waiting", "barriers", total - sum(spent), 0)]


def _timing(kernel: Kernel, seconds: float, runs: float, rates: Rates) -> Timing:
    """`seconds` is the time that all threads together spent in `runs` runs of the kernel."""
    offsets = {(load.buffer, load.offset) for load in kernel.loads}
    axes = {*kernel.axes, *kernel.reduce_axes}
    moved = sum(
        min(volume(offset.axes & axes), buffer.bytes(volume(axes)) // FLOAT32.itemsize)
        for buffer, offset in offsets
    )
    floor = (moved + len(kernel.stores) * volume(kernel.axes)) / rates.floats_moved
    kind = "scatter" if kernel.scatters else "reduction" if kernel.reductions else "elementwise"
    if kernel.factors:
        kind, floor = "contraction", 2 * kernel.points / rates.operations
    shape = " over ".join(_sizes(extents) for extents in (kernel.axes, kernel.reduce_axes) if extents)
    shape += " pairs" * (kernel.precision == "bfloat16")
    return Timing(kernel.label, f"{kind} {shape}".strip(), seconds, floor * runs)


def _sizes(axes: Sequence[Axis]) -> str:
    return "x".join(str(axis.extent) for axis in axes)
