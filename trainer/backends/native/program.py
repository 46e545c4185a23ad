"""A compiled program: its memory, the tables that the driver walks, and the threads that run it."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trainer.backends.host import HostView
from trainer.backends.interface import Array, Program, Scratch, Timing
from trainer.backends.native.autotuner import ThreadAutotuner
from trainer.backends.native.driver import COUNTER_SPACING
from trainer.backends.native.jobs import Call, make_jobs
from trainer.backends.native.machine_code import MachineCode, compiled, from_cache
from trainer.backends.native.phases import Phase, make_phases
from trainer.backends.native.stored import stored_program
from trainer.backends.native.tables import Tables, tabulate
from trainer.compiler import KernelPlan
from trainer.compiler.expressions import Buffer
from trainer.compiler.kernels import Exchange
from trainer.graph import NUMPY_TYPES, Computation
from trainer.system.resources import yield_address

if TYPE_CHECKING:
    from trainer.backends.native import NativeBackend
    from trainer.backends.native.profile import Profiler

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 6)
_YIELD = yield_address()
# A thread with less to do in each step than this would cost more in barriers than it saves.
_THREAD_CYCLES = 25_000
_CLOCKS_WORD = 6


class Compiled(NamedTuple):
    """All of a program but its memory. `code` has the driver's, then that of each call."""

    tables: Tables
    code: Sequence[MachineCode]
    phases: Sequence[Phase] | None
    """None for a program from the cache."""


def compile_program(backend: NativeBackend, computation: Computation, capacity: int) -> Compiled:
    place = stored_program(computation, capacity, backend.threads, backend.target)
    if place and (stored := place.read()) and (code := from_cache(stored[1], backend.target)):
        return Compiled(stored[0], code, None)
    tables, phases = _planned(backend, computation, capacity)
    nests = [call.nest for phase in phases for job in phase.jobs for call in job.calls]
    code = compiled([None, *nests], backend.target)
    if place:
        place.write((tables, [each.key for each in code]))
    return Compiled(tables, code, phases)


def tables_of(backend: NativeBackend, computation: Computation, capacity: int) -> Tables:
    """Compiles nothing."""
    place = stored_program(computation, capacity, backend.threads, backend.target)
    tables: Tables = ((place and place.read()) or _planned(backend, computation, capacity))[0]
    return tables


def _planned(
    backend: NativeBackend, computation: Computation, capacity: int
) -> tuple[Tables, Sequence[Phase]]:
    plan = backend.plan(computation, capacity)
    autotuner, threads, phases = schedule(backend, plan, capacity)
    return tabulate(plan, phases, capacity, autotuner.cycles, threads), phases


class NativeProgram(Program):
    def __init__(
        self,
        backend: NativeBackend,
        computation: Computation,
        parts: Compiled,
        capacity: int,
        scratch: Scratch | None,
    ) -> None:
        self.backend = backend
        self.computation = computation
        self.capacity = capacity
        tables, self.code, self._phases = parts
        self.threads = tables.threads
        self.autotuner = ThreadAutotuner(tables.cycles)
        self.memory = self._allocate(tables, scratch)
        self.inputs = [
            HostView(self.memory[0][view.buffer], view, x, capacity)
            for view, x in zip(tables.inputs, computation.inputs, strict=True)
        ]
        self.outputs = [
            HostView(self.memory[0][view.buffer], view, x, capacity)
            for view, x in zip(tables.outputs, computation.outputs, strict=True)
        ]
        self.callbacks: list[object] = []
        self.profiler: Profiler | None = None
        self.driver = _DRIVER(self.code[0].address)
        self.arrays = self._with_addresses(tables)
        buffers = self.arrays[-1]
        header = [self.threads, tables.phase_count, *(array.ctypes.data for array in self.arrays), 0]
        header += [buffers.shape[1], len(tables.calls) + 1, _YIELD]
        self.tables = (ctypes.c_int64 * len(header))(*header)
        self.counters = ctypes.c_int64 * ((self.threads + 1) * COUNTER_SPACING)

    @functools.cached_property
    def phases(self) -> Sequence[Phase]:
        return self._phases or _planned(self.backend, self.computation, self.capacity)[1]

    @property
    def calls(self) -> list[Call | None]:
        """None stands for an exchange."""
        return [call for phase in self.phases for job in phase.jobs for call in job.calls or (None,)]

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        if not 0 < rows <= self.capacity:
            raise ValueError(f"a program for up to {self.capacity} rows cannot run {rows}")
        for view, values in zip(self.inputs, inputs, strict=True):
            view.fill(values, rows)
        counters = self.counters()
        helped = self.threads > 1 and self.autotuner.wants_helpers(steps)
        started = time.perf_counter()
        for thread in range(1, self.threads if helped else 1):
            # A helper may wake after the run is over. It then finds every task claimed.
            self.backend.helpers.submit(self._work, counters, thread, rows, steps)
        self._work(counters, 0, rows, steps)
        seconds = time.perf_counter() - started
        self.autotuner.record(helped, steps, seconds)
        if self.profiler:
            self.profiler.record(steps * rows / self.capacity, seconds)
        return [view.copy(rows) for view in self.outputs]

    def profile(self) -> Callable[[], list[Timing]]:
        from trainer.backends.native.profile import Profiler

        repeats = [job.repeats for phase in self.phases for job in phase.jobs for _ in job.calls or [None]]
        kernels = [call.kernel if call else None for call in self.calls]
        calls = list(zip(kernels, repeats, strict=True))
        self.profiler = Profiler(self.computation, calls, self.threads, self.backend.target)
        self.tables[_CLOCKS_WORD] = self.profiler.clocks.ctypes.data
        return self.profiler.report

    def _work(self, counters: ctypes.Array[ctypes.c_int64], thread: int, rows: int, steps: int) -> None:
        self.driver(self.tables, counters, thread, rows, steps)

    def _allocate(self, tables: Tables, scratch: Scratch | None) -> list[dict[Buffer, Array]]:
        """Each thread's memory for each buffer."""
        given = {buffer: self.backend.storage(tensor) for buffer, tensor in tables.given.items()}
        common, private = tables.arenas
        return [own | given for own in self.backend.reserve(common, private, self.threads, scratch)]

    def _callback(self, exchange: Exchange) -> int:
        values: Array = self.memory[0][exchange.buffer].view(NUMPY_TYPES[exchange.buffer.dtype])
        self.callbacks.append(callback := _KERNEL(lambda *arguments: exchange.function(values)))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0

    def _with_addresses(self, tables: Tables) -> Sequence[Array]:
        """The task bounds, tasks, calls and buffers, as `emit_driver` describes them."""
        addresses, exchanges = (code.address for code in self.code[1:]), tables.exchanges
        calls = [
            [self._callback(exchanges[number]) if number in exchanges else next(addresses), *call]
            for number, call in enumerate(tables.calls)
        ]
        starts = [{buffer: array.ctypes.data for buffer, array in memory.items()} for memory in self.memory]
        words = [
            [word for buffer, size in tables.arguments for word in (start[buffer], size)] for start in starts
        ]
        return [np.array(table, np.int64) for table in (tables.bounds, tables.tasks, calls, words)]


def schedule(
    backend: NativeBackend, plan: KernelPlan, capacity: int
) -> tuple[ThreadAutotuner, int, Sequence[Phase]]:
    jobs = make_jobs(plan.steps, backend.target)
    autotuner = ThreadAutotuner(sum(job.cycles for job in jobs))
    threads = max(1, min(backend.threads, int(autotuner.cycles / _THREAD_CYCLES)))
    return autotuner, threads, make_phases(jobs, plan.lasting, capacity, threads)
