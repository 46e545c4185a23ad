"""From kernels to launches. A small step is mostly their fixed cost, so a launch takes all that it can.

Small kernels that treat each row on its own run one after another in a workgroup for each row, whole
recurrent loops included. Small kernels that do not depend on each other run side by side, each in its own
workgroups.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trainer.backends.gpu.code import Code, Source
from trainer.backends.gpu.contraction import emit_contraction
from trainer.backends.gpu.reduction import Points, extent_of
from trainer.backends.gpu.rows import emit_row
from trainer.backends.gpu.schedule import choose_sharing, divided, row_trips
from trainer.backends.gpu.segments import Segmented, emit_segments, with_segments
from trainer.backends.gpu.target import MOST_ROW_TRIPS, PROCESSORS, GpuTarget
from trainer.backends.gpu.tiling import as_product, choose_tile
from trainer.compiler.expressions import Buffer
from trainer.compiler.kernels import Exchange, Kernel, PlanStep, Repeat, kernels_of, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.phases import phase_numbers
from trainer.compiler.plan import map_kernels

# A task with no more workgroups than this leaves the device room for others.
_SMALL_GROUPS = 4 * PROCESSORS
# A point or term that goes to memory costs about as much as this many of a tile.
_POINT_WORK = 16
# CUDA passes a kernel 4 KiB of arguments.
_MOST_BUFFERS = 400
# Beside this much memory a launch costs nothing, and WebGPU lets one reach only a few pages.
_MOST_SHARED_BYTES = 256 << 20


@dataclass(frozen=True)
class Launch:
    """A source, run by `groups` workgroups on some buffers."""

    source: Source
    buffers: tuple[Buffer, ...]
    groups: int
    work: int
    """About how long it takes, counted in the multiply-adds of a tile."""
    label: str


@dataclass(frozen=True)
class Stage:
    """Launches that run in order for each time from zero up to `length`."""

    launches: tuple[Launch, ...]
    length: int = 1

    @property
    def buffers(self) -> set[Buffer]:
        return {buffer for launch in self.launches for buffer in launch.buffers}


@dataclass(frozen=True)
class _Job:
    """A step, and the loop iterations that it takes a row's workgroup if it is run by rows."""

    step: Kernel | Repeat
    trips: int | None = None

    @property
    def reads(self) -> set[Buffer]:
        return self.step.reads

    @property
    def writes(self) -> set[Buffer]:
        return self.step.writes

    @property
    def by_rows(self) -> bool:
        return self.trips is not None


@dataclass(frozen=True)
class _Task:
    """A part of a launch. `emit` writes the work of the workgroup with a given number."""

    steps: Sequence[Kernel | Repeat]
    groups: int
    emit: Callable[[Code, str], None]
    is_light: bool = False
    """Whether it needs so few registers that it slows nothing that shares its launch."""


def generate(steps: Sequence[PlanStep], target: GpuTarget, capacity: int) -> Iterator[Stage | Exchange]:
    for _, stretch in itertools.groupby(steps, lambda step: isinstance(step, Exchange)):
        jobs: list[_Job] = []
        for step in with_segments(list(stretch)):
            if isinstance(step, Exchange):
                yield step
            elif isinstance(step, Segmented):
                jobs.append(_Job(step))
            elif trips := row_trips(step):
                jobs.append(_Job(step, trips))
            else:
                parts = map_kernels([step], functools.partial(divided, target=target))
                jobs += [_Job(part) for part in parts if not isinstance(part, Exchange)]
        yield from _stages(jobs, target, capacity)


def _stages(jobs: Sequence[_Job], target: GpuTarget, capacity: int) -> Iterator[Stage]:
    phases: defaultdict[int, list[_Job]] = defaultdict(list)
    for job, number in zip(jobs, phase_numbers(jobs), strict=True):
        phases[number].append(job)
    for _, phase in sorted(phases.items()):
        chains = [
            _Task(chain, capacity, functools.partial(emit_row, steps=chain))
            for chain in _chains([job for job in phase if job.by_rows])
        ]
        others = [job.step for job in phase if not job.by_rows]
        tasks = chains[-1:] + [_task(step, target) for step in others if isinstance(step, Kernel | Segmented)]
        for together in [*([chain] for chain in chains[:-1]), *_side_by_side(tasks, capacity)]:
            yield Stage((_launch(together, Code(target.dialect, capacity)),))
        for loop in (step for step in others if type(step) is Repeat):
            body = _stages([_Job(kernel) for kernel in loop.kernels], target, capacity)
            yield Stage(tuple(launch for stage in body for launch in stage.launches), loop.length)


def _chains(jobs: Sequence[_Job]) -> list[list[Kernel | Repeat]]:
    """The jobs in order, in as few runs as a launch's limits allow."""
    chains: list[list[Kernel | Repeat]] = []
    trips = 0
    for job in jobs:
        trips += job.trips or 0
        if not chains or trips > MOST_ROW_TRIPS or len(_buffers([*chains[-1], job.step])) > _MOST_BUFFERS:
            chains.append([])
            trips = job.trips or 0
        chains[-1].append(job.step)
    return chains


def _side_by_side(tasks: Sequence[_Task], capacity: int) -> list[list[_Task]]:
    """Independent tasks in launches. A large task shares one only with those that cannot slow it."""
    small = [task for task in tasks if task.groups <= _SMALL_GROUPS]
    large = [task for task in tasks if task.groups > _SMALL_GROUPS]
    teams = [[task] for task in large if not task.is_light]
    teams += filter(None, [[task for task in large if task.is_light]])
    if teams and all(task.is_light for task in small):
        teams[-1] += small
    else:
        teams.append(small)
    launches: list[list[_Task]] = []
    for team in teams:
        launches.append([])
        for task in team:
            used = _buffers([step for each in (*launches[-1], task) for step in each.steps])
            if len(used) > _MOST_BUFFERS or sum(each.bytes(capacity) for each in used) > _MOST_SHARED_BYTES:
                launches.append([])
            launches[-1].append(task)
    # The first workgroups start first, so those that take longest lead.
    return [sorted(each, key=lambda task: -_work(task.steps) / task.groups) for each in launches if each]


def _launch(tasks: Sequence[_Task], code: Code) -> Launch:
    first = 0
    for task in tasks:
        with code.when(f"group >= {first}", f"group < {first + task.groups}"):
            task.emit(code, code.let("int", f"group - {first}"))
        first += task.groups
    steps = [step for task in tasks for step in task.steps]
    label = ", ".join(dict.fromkeys(kernel.label for step in steps for kernel in kernels_of(step)))
    return Launch(
        code.source(takes_all_registers=first <= 2 * PROCESSORS),
        tuple(code.buffers),
        first,
        _work(steps),
        label,
    )


def _task(kernel: Kernel | Segmented, target: GpuTarget) -> _Task:
    if isinstance(kernel, Segmented):
        return _Task([kernel], kernel.groups, functools.partial(emit_segments, step=kernel), is_light=True)
    if product := as_product(kernel):
        tile = choose_tile(product.sizes, target.for_kernel(kernel))
        emit = functools.partial(emit_contraction, kernel=kernel, product=product, tile=tile)
        return _Task([kernel], product.sizes.groups(tile), emit)
    sharing = choose_sharing(kernel)

    def emit_group(code: Code, group: str) -> None:
        first, end = code.let("int", f"{group} * {sharing.outputs}"), extent_of(code, kernel.axes)
        with code.when(f"{first} < {end}"):
            Points(code, kernel, sharing, first, end).emit({})

    return _Task([kernel], ceiling(volume(kernel.axes), sharing.outputs), emit_group, is_light=True)


def _work(steps: Sequence[Kernel | Repeat]) -> int:
    return sum(
        (step.length if isinstance(step, Repeat) else 1)
        * (kernel.points if as_product(kernel) else kernel.points * _POINT_WORK)
        for step in steps
        for kernel in kernels_of(step)
    )


def _buffers(steps: Sequence[Kernel | Repeat]) -> set[Buffer]:
    return set().union(*(step.reads | step.writes for step in steps))
