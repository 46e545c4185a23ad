"""Kernels that meet only within short segments of a row, as those of a softmax or a layer normalization do.

One workgroup takes a few segments through all of them, so what they pass on is still in its cache.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trainer.backends.gpu.code import Code
from trainer.backends.gpu.reduction import Points, extent_of
from trainer.backends.gpu.schedule import choose_sharing, is_serial, row_trips
from trainer.backends.gpu.tiling import as_product
from trainer.compiler.index import flatten
from trainer.compiler.kernels import BATCH_AXIS, Kernel, PlanStep, Repeat, volume
from trainer.compiler.memory import ceiling

_MOST_KERNELS = 8
# A workgroup makes few passes over its segments, and they stay in its cache.
_LONGEST = 2048


@dataclass(frozen=True)
class Segmented(Repeat):
    """Kernels that run once, in order. The first is a reduction with one point for each segment."""

    @property
    def per_group(self) -> int:
        return choose_sharing(self.kernels[0]).outputs

    @property
    def groups(self) -> int:
        return ceiling(volume(self.kernels[0].axes), self.per_group)


def with_segments(steps: Sequence[PlanStep]) -> Iterator[PlanStep]:
    start = 0
    while start < len(steps):
        run: list[Kernel] = []
        for step in steps[start : start + _MOST_KERNELS]:
            if not isinstance(step, Kernel) or not _is_plain(step) or not _stay_in_segments([*run, step]):
                break
            run.append(step)
        yield Segmented(1, tuple(run)) if len(run) > 1 else steps[start]
        start += max(len(run), 1)


def emit_segments(code: Code, group: str, step: Segmented) -> None:
    segments = volume(step.kernels[0].axes)
    with code.when(f"{group} * {step.per_group} < {extent_of(code, step.kernels[0].axes)}"):
        for kernel in step.kernels:
            sharing, each = choose_sharing(kernel), volume(kernel.axes) // segments
            if not kernel.reductions:
                sharing = replace(sharing, width=math.gcd(sharing.width, each))
            points = step.per_group * each
            end = code.let("int", f"min(({group} + 1) * {points}, {extent_of(code, kernel.axes)})")
            with code.loop(0, points, sharing.outputs, unroll=1 if kernel.reductions else 4) as done:
                Points(code, kernel, sharing, code.let("int", f"{group} * {points} + {done}"), end).emit({})
                if kernel.reductions:
                    code.barrier()
            code.line(code.dialect.memory_barrier)


def _is_plain(kernel: Kernel) -> bool:
    """Whether it is large, has rows, and is elementwise or a reduction over neighbouring values."""
    if len(kernel.axes) < 2 or kernel.axes[0].name != BATCH_AXIS or is_serial(kernel) or row_trips(kernel):
        return False
    return not kernel.reductions or (not as_product(kernel) and choose_sharing(kernel).along_terms)


def _stay_in_segments(kernels: Sequence[Kernel]) -> bool:
    """Whether each segment reaches only its own part of whatever the kernels write."""
    segments, capacity = volume(kernels[0].axes), kernels[0].axes[0].extent
    written = set().union(*(kernel.writes for kernel in kernels))
    for kernel in kernels:
        volumes = list(itertools.accumulate((axis.extent for axis in kernel.axes), operator.mul))
        if not kernels[0].reductions or segments not in volumes or kernel.points > segments * _LONGEST:
            return False
        if kernel.reductions and volume(kernel.axes) != segments:
            return False
        outer = kernel.axes[: volumes.index(segments) + 1]
        segment = flatten(outer, [axis.extent for axis in outer])
        for access in (each for each in kernel.accesses if each.buffer in written):
            length, rest = divmod(access.buffer.size * capacity, segments)
            within = access.offset - segment * length
            if rest or not access.buffer.batched or within.bounds[0] < 0 or within.bounds[1] >= length:
                return False
    return True
