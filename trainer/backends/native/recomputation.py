"""Computing a large, cheap result again where it is needed, which beats sending it through memory twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from trainer.backends.native.jobs import CACHED_FLOATS, Job
from trainer.backends.native.tiling import operation_cost
from trainer.compiler.expressions import Buffer

_MOST_OPERATIONS = 8


def with_recomputation(
    jobs: Sequence[Job], numbers: Sequence[int], lasting: Collection[Buffer], capacity: int
) -> list[Job]:
    """The jobs, with cheap ones repeated in later phases that read their inputs anyway."""
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    read_in: defaultdict[int, set[Buffer]] = defaultdict(set)
    for position, job in enumerate(jobs):
        read_in[numbers[position]] |= job.reads if job.by_rows else set()
        for buffer in job.writes:
            writers[buffer].append(position)

    def is_worthwhile(buffer: Buffer, reader: int) -> bool:
        if not buffer.batched or buffer in lasting or buffer.size * capacity < 2 * CACHED_FLOATS:
            return False
        sources = set().union(*(jobs[writer].reads for writer in writers[buffer]))
        return (
            all(_is_cheap(jobs[writer]) and numbers[writer] < numbers[reader] for writer in writers[buffer])
            and all(source in read_in[numbers[reader]] for source in sources if source.batched)
            and not any(
                writers[buffer][0] < other <= reader for source in sources for other in writers[source]
            )
        )

    result: list[Job] = []
    twins: defaultdict[int, dict[Buffer, Buffer]] = defaultdict(dict)
    for position, job in enumerate(jobs):
        renamed = twins[numbers[position]] if job.by_rows else {}
        for buffer in sorted(job.reads.difference(renamed), key=lambda buffer: buffer.sort_key):
            if job.by_rows and is_worthwhile(buffer, position):
                renamed[buffer] = buffer.twin(object())
                result += [_over(jobs[writer], {buffer: renamed[buffer]}) for writer in writers[buffer]]
        result.append(job if job.reads.isdisjoint(renamed) else _over(job, renamed))
    return result


def _is_cheap(job: Job) -> bool:
    if not job.by_rows or len(job.calls) > 1 or len(job.writes) > 1 or job.repeats > 1:
        return False
    kernel = job.calls[0].kernel
    return not kernel.reduce_axes and sum(map(operation_cost, kernel.nodes)) <= _MOST_OPERATIONS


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
