"""Computing a large, cheap result again where it is needed, which beats sending it through memory twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from trainer.backends.native.jobs import Job
from trainer.backends.native.target import CACHED_FLOATS
from trainer.backends.native.tiling import operation_cost
from trainer.compiler.expressions import Buffer
from trainer.compiler.phases import phase_numbers

# The operations that a trip through the shared cache is worth, and one through main memory. The larger a
# buffer, the likelier it is to take the second.
_CACHE_TRIP, _MEMORY_TRIP = 8, 32
# A source that is this many times smaller than the result, such as a gate for each channel, is free to read.
_NEGLIGIBLE = 8


def with_recomputation(
    jobs: Sequence[Job], lasting: Collection[Buffer], capacity: int
) -> list[tuple[Job, int]]:
    """The jobs and their phases, with cheap ones repeated in later phases that read their inputs anyway."""
    numbers = phase_numbers(jobs)
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    read_in: defaultdict[int, set[Buffer]] = defaultdict(set)
    for position, job in enumerate(jobs):
        read_in[numbers[position]] |= job.reads if job.by_rows else set()
        for buffer in job.writes:
            writers[buffer].append(position)

    def is_worthwhile(buffer: Buffer, reader: int, depth: int = 0) -> bool:
        caches = buffer.size * capacity / (2 * CACHED_FLOATS)
        if not buffer.batched or buffer in lasting or caches < 1 or depth > 1:
            return False
        most = min(_CACHE_TRIP * caches, _MEMORY_TRIP)
        if not all(
            _is_cheap(jobs[each], most) and numbers[each] < numbers[reader] for each in writers[buffer]
        ):
            return False
        sources = set().union(*(jobs[writer].reads for writer in writers[buffer]))
        large = {source for source in sources if source.batched and source.size * _NEGLIGIBLE > buffer.size}
        return all(
            is_worthwhile(source, reader, depth + 1) for source in large - read_in[numbers[reader]]
        ) and not any(writers[buffer][0] < other <= reader for source in sources for other in writers[source])

    result: list[Job] = []
    twins: defaultdict[int, dict[Buffer, Buffer]] = defaultdict(dict)

    def append(job: Job, reader: int, written: Mapping[Buffer, Buffer]) -> None:
        renamed = twins[numbers[reader]] if job.by_rows else {}
        for buffer in sorted(job.reads.difference(renamed), key=lambda buffer: buffer.sort_key):
            if job.by_rows and buffer not in renamed and is_worthwhile(buffer, reader):
                twin = buffer.twin(object())
                for writer in writers[buffer]:
                    append(jobs[writer], reader, {buffer: twin})
                renamed[buffer] = twin
        result.append(_over(job, {**renamed, **written}) if written or job.reads & renamed.keys() else job)

    for position, job in enumerate(jobs):
        append(job, position, {})
    deferred = {twin for renamed in twins.values() for twin in renamed.values()}
    return list(zip(result, phase_numbers(result, deferred) if deferred else numbers, strict=True))


def _is_cheap(job: Job, most_operations: float) -> bool:
    if not job.by_rows or len(job.calls) > 1 or len(job.writes) > 1 or job.repeats > 1:
        return False
    kernel = job.calls[0].kernel
    return not kernel.reduce_axes and sum(map(operation_cost, kernel.nodes)) <= most_operations


def _over(job: Job, renamed: Mapping[Buffer, Buffer]) -> Job:
    calls = (
        replace(
            call,
            kernel=call.kernel.substituted(renamed),
            arguments=[renamed.get(buffer, buffer) for buffer in call.arguments],
        )
        for call in job.calls
    )
    return replace(job, calls=tuple(calls))
