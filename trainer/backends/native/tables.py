"""A program as plain tables, which hold no kernel and no address, and so can be kept for a later run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainer.backends.native.phases import Phase
from trainer.compiler import KernelPlan
from trainer.compiler.expressions import Buffer
from trainer.compiler.kernels import Exchange
from trainer.compiler.memory import Lifetimes, lifetimes, pack, round_up
from trainer.compiler.values import StridedView
from trainer.graph import Tensor


class Tables(NamedTuple):
    """`bounds`, `tasks` and `calls` are those of `emit_driver`, but that a call lacks its function."""

    cycles: float
    threads: int
    phase_count: int
    bounds: Sequence[int]
    tasks: Sequence[Sequence[int]]
    calls: Sequence[Sequence[int]]
    arguments: Sequence[tuple[Buffer, int]]
    """The buffers of one call after another, with their row sizes."""
    exchanges: Mapping[int, Exchange]
    """By the number of the call."""
    arenas: Sequence[tuple[dict[Buffer, int], Lifetimes]]
    given: Mapping[Buffer, Tensor]
    inputs: Sequence[StridedView]
    outputs: Sequence[StridedView]

    def workspace_bytes(self, alignment: int) -> int:
        """What the program would allocate besides its variables."""
        common, private = (pack(*arena, alignment)[1] for arena in self.arenas)
        constants = sum(buffer.bytes(1) for buffer, tensor in self.given.items() if tensor.op == "constant")
        return common + self.threads * private + constants


def tabulate(plan: KernelPlan, phases: Sequence[Phase], capacity: int, cycles: float, threads: int) -> Tables:
    bounds, tasks, exchanges = [0], [], {}
    calls: list[list[int]] = []
    buffers: list[tuple[Buffer, int]] = []
    for phase in phases:
        spans = {}
        for job in phase.jobs:
            first = len(calls)
            for call in job.calls:
                calls.append([2 * len(buffers), 0, 0, job.time])
                buffers += [(buffer, _row_bytes(buffer, phase)) for buffer in call.arguments]
            if job.exchange:
                exchanges[len(calls)] = job.exchange
                calls.append([0, 0, 0, 0])
            calls[-1][1:3] = len(calls) - first - 1, job.repeats
            spans[id(job)] = first, len(calls)
        for own in phase.tasks:
            tasks += [
                (spans[id(jobs[0])][0], spans[id(jobs[-1])][1], *rows, *part, step)
                for jobs, rows, part, step in own
            ]
            bounds.append(len(tasks))
    memory = _arenas(phases, plan, capacity), plan.given, plan.inputs, plan.outputs
    return Tables(cycles, threads, len(phases), bounds, tasks, calls, buffers, exchanges, *memory)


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
