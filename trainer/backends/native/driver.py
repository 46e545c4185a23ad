"""The loop that every thread runs in native code: claim tasks, call their kernels, wait for the phase.

A phase ends when its tasks are done, not when every thread has arrived. So a thread that starts late, or
loses its core to another process, holds nobody up: the others take its tasks.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trainer.backends.native.builder import Function, Value
from trainer.backends.native.target import CpuTarget

# Words between the counters that threads share, so that each has a pair of cache lines to itself.
COUNTER_SPACING = 16
# A call is (function, offset of its buffers, calls to jump back, repeats, first time).
# A task is (first call, end call, first row, end row, first of part, end of part, rows in a slice).
CALL_WORDS, TASK_WORDS = 5, 7
# Checks of the barrier, some tens of microseconds' worth, before a thread offers its core to others.
_SPINS = 1000
_TICKET_BITS = 24


def emit_driver(target: CpuTarget) -> Function:
    """A function of (tables, counters, thread, row count, steps).

    `tables` holds: the counts of threads and phases; the addresses of the task bounds (for each phase and
    thread), the tasks, the calls, the buffers and the clock totals (or zero); the words of buffers for each
    thread; the clocks for each thread (one a call, then one for the whole run); and the address of a
    function that yields the core.
    `counters` starts as zeros: the tasks done, then each thread's ticket.
    """
    return _Driver(target).code


class _Driver:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.code = code = Function("ptr", "ptr", "i64", "i64", "i64")
        tables, self.counters, self.thread, self.row_count, steps = code.parameters
        self.threads, phases, *addresses, buffer_words, clock_count, yields = self._words(tables, 10)
        self.bounds, self.tasks, self.calls, buffers, self.clocks = (
            x.convert("inttoptr", "ptr") for x in addresses
        )
        self.buffers = buffers.advanced("i64", self.thread * buffer_words)
        self.timed = addresses[-1] > 0
        self.clocks = self.clocks.advanced("i64", self.thread * clock_count)
        self.yields = yields.convert("inttoptr", "ptr")

        def step(number: Value, state: list[Value]) -> list[Value]:
            return code.loop(
                0,
                phases,
                1,
                lambda phase, due: [self._phase(phase, number * phases + phase + 1, *due)],
                state,
            )

        with self._denormals_flushed(), self._clocked(clock_count - 1):
            code.loop(0, steps, 1, step, [code.constant(0, "i64")])

    def _words(self, pointer: Value, count: int) -> list[Value]:
        return [self.code.load(pointer.advanced("i64", word), "i64") for word in range(count)]

    def _cell(self, initial: Value | int) -> Value:
        cell = self.code.stack("i64")
        self.code.store(cell, initial if isinstance(initial, Value) else self.code.constant(initial, "i64"))
        return cell

    def _add(self, cell: Value, amount: Value | int) -> Value:
        total = self.code.load(cell, "i64") + amount
        self.code.store(cell, total)
        return total

    def _acquire(self, pointer: Value) -> Value:
        return self.code.effect(f"load atomic i64, {pointer} acquire, align 8", "i64")

    def _phase(self, phase: Value, serial: Value, due: Value) -> Value:
        """Returns how many tasks are done once this phase is."""
        code = self.code
        bounds = self.bounds.advanced("i64", phase * self.threads)
        due = due + code.load(bounds.advanced("i64", self.threads), "i64") - code.load(bounds, "i64")

        def serve(turn: Value) -> None:
            with code.when((turn < 1).binary("or", self._acquire(self.counters) < due)):
                self._serve((self.thread + turn).binary("urem", self.threads.at_least(1)), bounds, serial)

        code.each(0, self.threads, 1, serve)
        spins = self._cell(0)

        def wait() -> Value:
            finished = self._acquire(self.counters) >= due
            with code.when(finished.binary("xor", 1)):
                code.do(
                    "call void @llvm.x86.sse2.pause()"
                    if self.target.is_x86
                    else "call void @llvm.aarch64.hint(i32 1)"
                )
                with code.when(self._add(spins, 1) > _SPINS):
                    code.effect(f"call i32 {self.yields.name}()", "i32")
            return finished

        code.until(wait)
        return due

    def _serve(self, owner: Value, bounds: Value, serial: Value) -> None:
        """Run what is left of one thread's tasks. Its ticket holds a phase's serial and the tasks claimed."""
        code = self.code
        first, end = self._words(bounds.advanced("i64", owner), 2)
        ticket = self.counters.advanced("i64", (owner + 1) * COUNTER_SPACING)
        opening = serial.binary("shl", _TICKET_BITS)
        done = self._cell(0)

        def claim() -> Value:
            seen = self._acquire(ticket)
            current = seen.at_least(opening)
            task = first + (current - opening)
            with code.when(task < end):
                swap = code.effect(f"cmpxchg {ticket}, {seen}, {current + 1} acq_rel acquire", "{i64, i1}")
                with code.when(code.effect(f"extractvalue {swap}, 1", "i1")):
                    self._run(self.tasks.advanced("i64", task * TASK_WORDS))
                    self._add(done, 1)
            return task >= end

        code.until(claim)
        count = code.load(done, "i64")
        with code.when(count > 0):
            code.effect(f"atomicrmw add {self.counters}, {count} acq_rel", "i64")

    def _run(self, task: Value) -> None:
        code = self.code
        first, end, first_row, end_row, *part, rows = self._words(task, TASK_WORDS)
        code.each(
            first_row,
            end_row.at_most(self.row_count),
            rows,
            lambda row: self._slice(first, end, [row, (row + rows).at_most(end_row), *part]),
        )

    def _slice(self, first: Value, end: Value, ranges: list[Value]) -> None:
        code = self.code
        position, time = self._cell(first), self._cell(0)

        def call() -> Value:
            number, now = code.load(position, "i64"), code.load(time, "i64")
            function, offset, back, repeats, first_time = self._words(
                self.calls.advanced("i64", number * CALL_WORDS), CALL_WORDS
            )
            arguments = [self.buffers.advanced("i64", offset), *ranges, self.row_count, first_time + now]
            with self._clocked(number):
                code.do(
                    f"call void {function.convert('inttoptr', 'ptr').name}({', '.join(map(str, arguments))})"
                )
            again = now + 1 < repeats
            code.store(time, again.select(now + 1, (repeats < 1).select(now, 0)))
            following = again.select(number - back, number + 1)
            code.store(position, following)
            return following >= end

        code.until(call)

    @contextmanager
    def _clocked(self, clock: Value) -> Iterator[None]:
        counter = "readcyclecounter" if self.target.is_x86 else "readsteadycounter"

        def add_time(sign: int) -> None:
            with self.code.when(self.timed):
                now = self.code.effect(f"call i64 @llvm.{counter}()", "i64")
                self._add(self.clocks.advanced("i64", clock), now * sign)

        add_time(-1)
        yield
        add_time(1)

    @contextmanager
    def _denormals_flushed(self) -> Iterator[None]:
        """Denormals take many times longer, and decaying averages drift into them."""
        code = self.code
        if self.target.is_x86:
            saved, flushing = code.stack("i32"), code.stack("i32")
            code.do(f"call void @llvm.x86.sse.stmxcsr({saved})")
            code.store(flushing, code.load(saved, "i32").binary("or", 0x8040))
            code.do(f"call void @llvm.x86.sse.ldmxcsr({flushing})")
            yield
            code.do(f"call void @llvm.x86.sse.ldmxcsr({saved})")
        else:
            saved = code.effect("call i64 @llvm.aarch64.get.fpcr()", "i64")
            code.do(f"call void @llvm.aarch64.set.fpcr({saved.binary('or', 1 << 24)})")
            yield
            code.do(f"call void @llvm.aarch64.set.fpcr({saved})")
