"""A compiled program: its memory, the tables that the driver walks, and the threads that run it."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from trainer.backends.host import HostView
from trainer.backends.interface import Array, Program, Scratch, Timing
from trainer.backends.native.autotuner import ThreadAutotuner
from trainer.backends.native.driver import COUNTER_SPACING
from trainer.backends.native.jobs import Call, make_jobs
from trainer.backends.native.machine_code import MachineCode, compiled
from trainer.backends.native.phases import Phase, make_phases
from trainer.compiler import KernelPlan
from trainer.compiler.expressions import Buffer
from trainer.compiler.kernels import Exchange
from trainer.compiler.memory import Lifetimes, lifetimes, pack, round_up
from trainer.graph import NUMPY_TYPES, Computation

if TYPE_CHECKING:
    from trainer.backends.native import NativeBackend
    from trainer.backends.native.profile import Profiler

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3)
_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 6)
_YIELD = ctypes.CDLL(None).sched_yield
# A thread with less to do in each step than this would cost more in barriers than it saves.
_THREAD_CYCLES = 25_000
_CLOCKS_WORD = 6


class Compiled(NamedTuple):
    """All of a program but its memory. `code` has the driver's, then that of each call."""

    plan: KernelPlan
    cycles: float
    threads: int
    phases: Sequence[Phase]
    code: Sequence[MachineCode]


def compile_plan(backend: NativeBackend, plan: KernelPlan, capacity: int) -> Compiled:
    autotuner, threads, phases = schedule(backend, plan, capacity)
    nests = [call.nest for phase in phases for job in phase.jobs for call in job.calls]
    return Compiled(plan, autotuner.cycles, threads, phases, compiled([None, *nests], backend.target))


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
        plan, cycles, self.threads, self.phases, self.code = parts
        self.autotuner = ThreadAutotuner(cycles)
        self.memory = self._allocate(plan, scratch)
        self.inputs = [
            HostView(self.memory[0][view.buffer], view, x, capacity)
            for view, x in zip(plan.inputs, computation.inputs, strict=True)
        ]
        self.outputs = [
            HostView(self.memory[0][view.buffer], view, x, capacity)
            for view, x in zip(plan.outputs, computation.outputs, strict=True)
        ]
        self.calls: list[Call | None] = []
        self.callbacks: list[object] = []
        self.profiler: Profiler | None = None
        self.driver = _DRIVER(self.code[0].address)
        self.arrays = self._tabulate(code.address for code in self.code[1:])
        buffers = self.arrays[-1]
        header = [self.threads, len(self.phases), *(array.ctypes.data for array in self.arrays), 0]
        header += [buffers.shape[1], len(self.calls) + 1, ctypes.cast(_YIELD, ctypes.c_void_p).value or 0]
        self.tables = (ctypes.c_int64 * len(header))(*header)
        self.counters = ctypes.c_int64 * ((self.threads + 1) * COUNTER_SPACING)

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

    def _allocate(self, plan: KernelPlan, scratch: Scratch | None) -> list[dict[Buffer, Array]]:
        """Each thread's memory for each buffer."""
        common, private = _arenas(self.phases, plan, self.capacity)
        shared = self.backend.reserve(*common, scratch)
        shared.update({buffer: self.backend.storage(tensor) for buffer, tensor in plan.given.items()})
        return [shared | self.backend.reserve(*private) for _ in range(self.threads)]

    def _callback(self, exchange: Exchange) -> int:
        values: Array = self.memory[0][exchange.buffer].view(NUMPY_TYPES[exchange.buffer.dtype])
        self.callbacks.append(callback := _KERNEL(lambda *arguments: exchange.function(values)))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0

    def _tabulate(self, addresses: Iterator[int]) -> Sequence[Array]:
        """The task bounds, tasks, calls and buffers, as `emit_driver` describes them."""
        bounds, tasks = [0], []
        calls: list[list[int]] = []
        buffers: list[tuple[Buffer, int]] = []
        for phase in self.phases:
            spans = {}
            for job in phase.jobs:
                first = len(calls)
                for call in job.calls:
                    calls.append([next(addresses), 2 * len(buffers), 0, 0])
                    buffers += [(buffer, _row_bytes(buffer, phase)) for buffer in call.arguments]
                    self.calls.append(call)
                if job.exchange:
                    calls.append([self._callback(job.exchange), 0, 0, 0])
                    self.calls.append(None)
                calls[-1][2:] = len(calls) - first - 1, job.repeats
                spans[id(job)] = first, len(calls)
            for own in phase.tasks:
                tasks += [
                    (spans[id(jobs[0])][0], spans[id(jobs[-1])][1], *rows, *part, step)
                    for jobs, rows, part, step in own
                ]
                bounds.append(len(tasks))
        starts = [{buffer: array.ctypes.data for buffer, array in memory.items()} for memory in self.memory]
        words = [[word for buffer, size in buffers for word in (start[buffer], size)] for start in starts]
        return [np.array(table, np.int64) for table in (bounds, tasks, calls, words)]


def workspace_bytes(backend: NativeBackend, plan: KernelPlan, capacity: int, alignment: int) -> int:
    """What a program would allocate besides its variables."""
    _, threads, phases = schedule(backend, plan, capacity)
    common, private = (pack(*arena, alignment)[1] for arena in _arenas(phases, plan, capacity))
    constants = sum(buffer.bytes(1) for buffer, tensor in plan.given.items() if tensor.op == "constant")
    return common + threads * private + constants


def schedule(
    backend: NativeBackend, plan: KernelPlan, capacity: int
) -> tuple[ThreadAutotuner, int, Sequence[Phase]]:
    jobs = make_jobs(plan.steps, backend.target)
    autotuner = ThreadAutotuner(sum(job.cycles for job in jobs))
    threads = max(1, min(backend.threads, int(autotuner.cycles / _THREAD_CYCLES)))
    return autotuner, threads, make_phases(jobs, plan.lasting, capacity, threads)


def _arenas(
    phases: Sequence[Phase], plan: KernelPlan, capacity: int
) -> list[tuple[dict[Buffer, int], Lifetimes]]:
    """The sizes and lifetimes of the buffers that all threads share, then of those that each has."""
    private = {buffer: phase.slice_rows for phase in phases for buffer in phase.private}
    moments = [plan.lasting, *(phase.buffers for phase in phases), plan.lasting]
    spans = lifetimes(buffers.difference(private, plan.given) for buffers in moments)
    # A tile along the batch is never cut short, so buffers hold whole tiles.
    rows = round_up(capacity, max((job.row_multiple for phase in phases for job in phase.jobs), default=1))
    own_spans = lifetimes((job.reads | job.writes) & phase.private for phase in phases for job in phase.jobs)
    return [
        ({buffer: buffer.bytes(rows) for buffer in spans}, spans),
        ({buffer: buffer.bytes(rows) for buffer, rows in private.items()}, own_spans),
    ]


def _row_bytes(buffer: Buffer, phase: Phase) -> int:
    return buffer.bytes(1) if buffer.batched and buffer in phase.private else 0
