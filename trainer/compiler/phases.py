"""Ordering jobs into phases, each ended by a barrier among all threads.

Jobs that treat each row on its own need no barrier between them, if one worker takes a row through them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Protocol

from trainer.compiler.expressions import Buffer


class Job(Protocol):
    @property
    def reads(self) -> Set[Buffer]: ...

    @property
    def writes(self) -> Set[Buffer]: ...

    @property
    def by_rows(self) -> bool: ...


def phase_numbers(jobs: Sequence[Job], deferred: Set[Buffer] = frozenset()) -> list[int]:
    """Each job's phase. Within one, the jobs by rows keep their order, and all others are independent.

    The `deferred` buffers are written as late as they can be.
    """
    readers: defaultdict[Buffer, list[int]] = defaultdict(list)
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    waits: list[list[tuple[int, bool]]] = []
    for number, job in enumerate(jobs):
        earlier = [(other, buffer) for buffer in job.reads for other in writers[buffer]]
        earlier += [(other, buffer) for buffer in job.writes for other in readers[buffer]]
        waits.append(
            [
                (other, not (buffer.batched and job.by_rows and jobs[other].by_rows))
                for other, buffer in earlier
            ]
        )
        for buffer in job.reads:
            readers[buffer].append(number)
        for buffer in job.writes:
            writers[buffer].append(number)

    def earliest(first_by_rows: int) -> list[int]:
        numbers: list[int] = []
        for job, awaited in zip(jobs, waits, strict=True):
            numbers.append(
                max([first_by_rows * job.by_rows, *(numbers[other] + barrier for other, barrier in awaited)])
            )
        return numbers

    # Some inputs of the jobs by rows, such as the step's number, depend on no job by rows. That prologue goes
    # before all of them, since a barrier in their midst would send the rows through memory. Starting the jobs
    # by rows later than any real phase shows which jobs the prologue has: those that stay early.
    distant = earliest(len(jobs))
    prologue = [
        distant[other] + 1
        for job, awaited in zip(jobs, waits, strict=True)
        for other, _ in awaited
        if job.by_rows and distant[other] < len(jobs)
    ]
    numbers = earliest(max(prologue, default=0))

    # Work that writes as much as it reads waits until its result is needed, which then stays in cache.
    latest = [len(jobs) * 2] * len(jobs)
    for number in reversed(range(len(jobs))):
        job = jobs[number]
        read, written = (
            sum(buffer.size for buffer in side if buffer.batched) for side in (job.reads, job.writes)
        )
        waits_for_use = written >= max(read, 1) or not deferred.isdisjoint(job.writes)
        if job.by_rows and waits_for_use and latest[number] < len(jobs) * 2:
            numbers[number] = latest[number]
        for other, barrier in waits[number]:
            latest[other] = min(latest[other], numbers[number] - barrier)
    return numbers
