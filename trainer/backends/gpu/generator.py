"""The kernel generator: points, reductions and scatters, tiled contractions, and whole loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainer.backends.gpu.code import Code, Point, Source
from trainer.backends.gpu.contraction import emit_contraction
from trainer.backends.gpu.dialects import Dialect
from trainer.backends.gpu.schedule import (
    THREADS,
    Sharing,
    choose_sharing,
    choose_tiling,
    divided,
    is_serial,
    runs_by_rows,
)
from trainer.compiler.expressions import Buffer, identity
from trainer.compiler.index import Axis, Node
from trainer.compiler.kernels import BATCH_AXIS, TIME, Exchange, Kernel, Repeat, Step, kernels_of, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.plan import map_kernels


@dataclass(frozen=True)
class Launch:
    """A source, run by `groups` workgroups on some buffers."""

    source: Source
    buffers: tuple[Buffer, ...]
    groups: int


@dataclass(frozen=True)
class Stage:
    """Launches that run in order for each time from zero up to `length`."""

    launches: tuple[Launch, ...]
    length: int = 1

    @property
    def buffers(self) -> set[Buffer]:
        return {buffer for launch in self.launches for buffer in launch.buffers}


def generate(steps: Sequence[Step], dialect: Dialect, capacity: int) -> Iterator[Stage | Exchange]:
    for step in steps:
        if isinstance(step, Exchange):
            yield step
        elif isinstance(step, Repeat) and runs_by_rows(step):
            yield Stage((_loop_launch(step, Code(dialect, capacity)),))
        else:
            for part in map_kernels([step], divided):
                launches = tuple(_kernel_launch(each, Code(dialect, capacity)) for each in kernels_of(part))
                yield Stage(launches, part.length if isinstance(part, Repeat) else 1)


def _kernel_launch(kernel: Kernel, code: Code) -> Launch:
    if tiling := choose_tiling(kernel):
        emit_contraction(code, kernel, tiling)
        return Launch(code.source(THREADS), tuple(code.buffers), tiling.groups)
    sharing = choose_sharing(kernel)
    by_rows = kernel.axes and kernel.axes[0].name == BATCH_AXIS
    end = code.let("int", f"rows * {volume(kernel.axes[1:])}" if by_rows else str(volume(kernel.axes)))
    first = code.let("int", f"group * {sharing.outputs}")
    with code.when(f"{first} < {end}"):
        _emit_points(Point(code, {}), kernel, sharing, first, end)
    groups = ceiling(volume(kernel.axes), sharing.outputs)
    return Launch(code.source(sharing.threads), tuple(code.buffers), groups)


def _loop_launch(loop: Repeat, code: Code) -> Launch:
    """Rows never meet, so a barrier within the workgroup does the work of a launch."""
    with code.when("group < rows"), code.loop(0, loop.length) as time:
        for kernel in loop.kernels:
            sharing, points = choose_sharing(kernel, in_one_group=True), volume(kernel.axes[1:])
            end = code.let("int", f"(group + 1) * {points}")
            with code.loop(f"group * {points}", end, sharing.outputs) as first:
                _emit_points(Point(code, {Axis(TIME, loop.length): time}), kernel, sharing, first, end)
                code.line(code.dialect.memory_barrier)
    return Launch(code.source(THREADS), tuple(code.buffers), code.capacity)


def _emit_points(outside: Point, kernel: Kernel, sharing: Sharing, first: str, end: str) -> None:
    """A workgroup's points, from `first` on and short of `end`."""
    code = outside.code
    if sharing.lanes_adjacent:
        output, lane = code.divide("thread", sharing.lanes)
    else:
        lane, output = code.divide("thread", sharing.outputs)
    flat = code.let("int", f"{first} + {output}")
    point, wanted = outside.inside(code.unflatten(flat, kernel.axes)), f"{flat} < {end}"

    if is_serial(kernel):
        with code.when(wanted), code.loop(0, volume(kernel.reduce_axes)) as term:
            inner = point.inside(code.unflatten(term, kernel.reduce_axes))
            with code.when(*inner.conditions(kernel.guards)):
                inner.store(kernel.stores)
        return

    totals: dict[Node, str] = {
        part: code.variable(part.dtype, code.number(identity(part.op, part.dtype).value, part.dtype))
        for part in kernel.reductions
    }
    if totals:
        with code.when(wanted), code.loop(lane, volume(kernel.reduce_axes), sharing.lanes) as term:
            inner = point.inside(code.unflatten(term, kernel.reduce_axes))
            with code.when(*inner.conditions(kernel.guards)):
                for part in kernel.reductions:
                    total = code.apply(part.op, totals[part], inner.value(part.term), dtype=part.dtype)
                    code.line(f"{totals[part]} = {total};")
    if sharing.lanes > 1:
        _combine_lanes(code, kernel, sharing, lane, totals)
        wanted += f" && {lane} == 0"
    with code.when(wanted):
        point.inside(totals).store(kernel.stores)


def _combine_lanes(code: Code, kernel: Kernel, sharing: Sharing, lane: str, totals: dict[Node, str]) -> None:
    """Leaves each point's results in its first lane, by halving the lanes in a fixed order."""
    spacing = 1 if sharing.lanes_adjacent else sharing.outputs
    partials = {
        part: code.shared(f"{part.dtype}_partials{number}", part.dtype, THREADS)
        for number, part in enumerate(kernel.reductions)
    }
    with code.loop(1, sharing.lanes.bit_length(), unroll=True) as level:
        half = code.apply("shift_right", sharing.lanes, level)
        # Each lane hands its totals over once, so a slot that is being read is never written.
        with code.when(f"{lane} >= {half}", f"{lane} < 2 * {half}"):
            for part, array in partials.items():
                code.line(f"{array}[thread] = {totals[part]};")
        code.barrier()
        with code.when(f"{lane} < {half}"):
            for part, array in partials.items():
                other = code.let(part.dtype, f"{array}[thread + {half} * {spacing}]")
                code.line(f"{totals[part]} = {code.apply(part.op, totals[part], other, dtype=part.dtype)};")
