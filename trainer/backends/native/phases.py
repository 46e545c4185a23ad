"""Arranging jobs into phases of independent tasks. A barrier ends each phase.

Jobs that treat each row on its own need no barrier between them. A task takes one slice of the batch
through all of them, so what they pass on stays in that core's cache.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trainer.backends.native.jobs import Job, floats
from trainer.backends.native.recomputation import with_recomputation
from trainer.backends.native.target import CACHED_FLOATS
from trainer.compiler.expressions import Buffer
from trainer.compiler.memory import ceiling, round_up

# Work below this many cycles is not worth a task of its own.
_TASK_CYCLES = 6_000
# A product stalls on a weight that is not in cache, while rows stream. That makes it this many times dearer.
_WEIGHT_COST = 8


class ThreadTask(NamedTuple):
    jobs: Sequence[Job]
    rows: tuple[int, int]
    part: tuple[int, int]
    slice_rows: int


@dataclass
class Phase:
    by_rows: list[Job] = field(default_factory=list)
    others: list[Job] = field(default_factory=list)
    slice_rows: int = 0
    private: set[Buffer] = field(default_factory=set)
    """Buffers that live within one task. Each thread has its own, a slice long."""
    tasks: list[list[ThreadTask]] = field(default_factory=list)
    """Each thread's own tasks, which others take over when they have run out."""

    @property
    def jobs(self) -> list[Job]:
        return self.by_rows + self.others

    @property
    def buffers(self) -> set[Buffer]:
        return set().union(*(job.reads | job.writes for job in self.jobs))


def make_phases(jobs: Sequence[Job], lasting: Collection[Buffer], capacity: int, threads: int) -> list[Phase]:
    numbered: defaultdict[int, Phase] = defaultdict(Phase)
    for job, number in with_recomputation(jobs, lasting, capacity):
        (numbered[number].by_rows if job.by_rows else numbered[number].others).append(job)
    phases = [numbered[number] for number in sorted(numbered)]
    appearances = Counter(buffer for phase in phases for buffer in phase.buffers)
    for phase in phases:
        written = set().union(*(job.writes for job in phase.by_rows)).difference(lasting)
        phase.private = {buffer for buffer in written if buffer.batched and appearances[buffer] == 1}
        phase.private.update(job.private for job in phase.others if job.private)
        _share_out(phase, capacity, threads)
    return phases


def _share_out(phase: Phase, capacity: int, threads: int) -> None:
    phase.tasks = [[] for _ in range(threads)]
    loads = [0.0] * threads

    def deal(tasks: Sequence[ThreadTask], cycles: float) -> None:
        # A job's tasks go to the same threads in every phase, where their data is still cached.
        first = loads.index(min(loads)) if len(tasks) == 1 else 0
        for number, task in enumerate(tasks):
            thread = first + number * threads // len(tasks)
            phase.tasks[thread].append(task)
            loads[thread] += cycles / len(tasks)

    if phase.by_rows:
        phase.slice_rows, rows = _slice_and_task_rows(phase.by_rows, capacity, threads)
        tasks = [
            ThreadTask(phase.by_rows, (first, first + rows), (0, 0), phase.slice_rows)
            for first in range(0, capacity, rows)
        ]
        deal(tasks, sum(job.cycles for job in phase.by_rows))
    for job in sorted(phase.others, key=lambda job: -job.cycles):
        deal(_parts(job, capacity, threads), job.cycles)


def _slice_and_task_rows(jobs: Sequence[Job], capacity: int, threads: int) -> tuple[int, int]:
    """As many rows as stay in cache, but few enough that every thread gets some."""
    multiple = max(job.row_multiple for job in jobs)
    row_floats = [floats(buffer for buffer in job.reads | job.writes if buffer.batched) for job in jobs]
    wanted = ceiling(capacity * max(row_floats), CACHED_FLOATS // 2)
    factors = (factor for job in jobs for call in job.calls for factor in call.kernel.factors or ())
    weights = floats({factor.buffer for factor in factors if not factor.buffer.batched})
    if weights > 2 * CACHED_FLOATS:
        # Each slice fetches these anew. Threads still get two each, to even out a short batch.
        wanted = min(wanted, max(capacity * sum(row_floats) // (_WEIGHT_COST * weights), 2 * threads - 1))
    slices = max(1, min(threads, int(sum(job.cycles for job in jobs) / _TASK_CYCLES)))
    slices *= ceiling(wanted, slices) or 1
    rows = round_up(ceiling(capacity, slices), multiple)
    task_rows = round_up(rows, max(job.task_multiple for job in jobs))
    return rows, task_rows


def _parts(job: Job, capacity: int, threads: int) -> list[ThreadTask]:
    nest = job.calls[-1].nest if job.calls else None
    if nest is None or nest.part is None:
        return [ThreadTask([job], (0, capacity), (0, 0), capacity)]
    step = nest.tile.step(nest.part)
    tiles = ceiling(nest.part.extent, step)
    wanted = min(4 * threads, int(job.cycles / _TASK_CYCLES))
    count = (
        tiles
        if job.private
        else max(1, min(tiles, wanted - wanted % threads if wanted > threads else wanted))
    )
    edges = [tiles * number // count * step for number in range(count + 1)]
    rows = capacity
    if nest.sliced and count < 3 * threads <= wanted:
        # Too few parts to share evenly, so the rows are cut as well.
        rows = round_up(ceiling(capacity, threads // math.gcd(count, threads)), job.row_multiple)
    firsts = range(0, capacity, rows)
    return [
        ThreadTask([job], (first, first + rows), part, rows)
        for part in itertools.pairwise(edges)
        for first in firsts
    ]
