"""One row of the batch, taken through kernels and loops by one workgroup.

Rows never meet, so a barrier within the workgroup does the work of a launch. A loop's step is then mostly
waiting for memory, so its weights stay in registers and its state in workgroup memory, as far as they fit,
and its inputs are loaded a step ahead.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from trainer.backends.gpu.code import THREADS, Code
from trainer.backends.gpu.reduction import Points, independent_nodes
from trainer.backends.gpu.schedule import choose_sharing
from trainer.backends.gpu.target import power_above
from trainer.compiler.expressions import Buffer, Load, Lookup
from trainer.compiler.index import ZERO, Axis, Index, IrNode, substitute, walk
from trainer.compiler.kernels import TIME, Kernel, Repeat, volume
from trainer.compiler.memory import ceiling, round_up

# The registers that a thread can spare for weights.
_MOST_HELD = 128


def emit_row(code: Code, row: str, steps: Sequence[Kernel | Repeat]) -> None:
    for step in steps:
        with code.when(f"{row} < rows"):
            if isinstance(step, Repeat):
                _emit_loop(code, row, step)
            else:
                _emit_passes(code, row, step, {})


def _points(code: Code, row: str, kernel: Kernel, done: str) -> Points:
    points = volume(kernel.axes[1:])
    first, end = code.let("int", f"{row} * {points} + {done}"), code.let("int", f"({row} + 1) * {points}")
    return Points(code, kernel, choose_sharing(kernel, in_one_group=True), first, end)


def _emit_passes(code: Code, row: str, kernel: Kernel, known: dict[IrNode, str]) -> None:
    with code.loop(0, volume(kernel.axes[1:]), choose_sharing(kernel, in_one_group=True).outputs) as done:
        _points(code, row, kernel, done).emit(known)
        code.line(code.dialect.memory_barrier)


def _emit_loop(code: Code, row: str, loop: Repeat) -> None:
    time, spare = Axis(TIME, loop.length), _MOST_HELD
    # Of the kernels that take one pass: their points, and what their stores need at the coming step.
    whole: dict[Kernel, Points] = {}
    ahead: dict[Kernel, dict[Load, list[str]]] = {}
    for kernel in loop.kernels:
        sharing = choose_sharing(kernel, in_one_group=True)
        if volume(kernel.axes[1:]) > sharing.outputs:
            continue
        whole[kernel] = points = _points(code, row, kernel, "0")
        size = ceiling(volume(kernel.reduce_axes), sharing.terms_at_once) * sharing.width
        weights = [each for each in _given(kernel.factors or (), loop) if time not in each.axes]
        if weights and size <= spare:
            points.hold(weights[0])
            spare -= size
        first = points.fetch(_given(independent_nodes(kernel), loop), {time: code.let("int", "0")})
        ahead[kernel] = {load: [code.variable(load.dtype, each) for each in first[load]] for load in first}

    _start_mirrors(code, row, loop, time)
    with code.loop(0, loop.length) as now:
        later = code.let("int", f"{now} + 1")
        coming = {
            kernel: whole[kernel].fetch(
                [load for load in loads if time in load.axes], {time: later}, f"{later} < {loop.length}"
            )
            for kernel, loads in ahead.items()
        }
        for kernel in loop.kernels:
            if kernel in whole:
                whole[kernel].emit({time: now}, ahead[kernel])
                code.line(code.dialect.memory_barrier)
            else:
                _emit_passes(code, row, kernel, {time: now})
        for kernel, loads in coming.items():
            for load, values in loads.items():
                for variable, value in zip(ahead[kernel][load], values, strict=True):
                    code.line(f"{variable} = {value};")
    code.mirrors.clear()


def _given(nodes: Iterable[IrNode], loop: Repeat) -> list[Load]:
    """The loads among the nodes whose places and values the loop does not change."""
    loads = (node for node in nodes if isinstance(node, Load) and node.buffer not in loop.writes)
    return [load for load in loads if not any(isinstance(node, Lookup) for node in walk([load]))]


def _start_mirrors(code: Code, row: str, loop: Repeat, time: Axis) -> None:
    """Give each buffer that the loop writes and reads a ring, filled with what its first step can reach."""
    # The rings follow the room in which reductions combine their lanes.
    start = max(
        round_up(sharing.lanes * sharing.pitch * len(kernel.reductions), 4)
        for kernel in loop.kernels
        for sharing in [choose_sharing(kernel, in_one_group=True)]
    )
    if any(part.dtype != "float" for kernel in loop.kernels for part in kernel.reductions):
        return
    written = dict.fromkeys(store.buffer for kernel in loop.kernels for store in kernel.stores)
    for buffer in written:
        if buffer.dtype != "float" or buffer not in loop.reads or not (window := _window(buffer, loop, time)):
            continue
        length = max(power_above(len(window)), 4)
        if start + length <= code.dialect.shared_words:
            with code.loop("thread", len(window), THREADS) as place:
                offset = code.let("int", f"{row} * {buffer.size} + {window.start} + {place}")
                values = code.read(buffer, "float", offset, 1)
                code.mirrors[buffer] = start, length
                ring, place = code.in_mirror(buffer, offset)
                code.write(ring, "float", place, values)
            start += length
    code.barrier()


def _window(buffer: Buffer, loop: Repeat, time: Axis) -> range | None:
    """The offsets in a row that the first step reaches, if those of every step move along together."""
    offsets = [each.offset for kernel in loop.kernels for each in kernel.accesses if each.buffer is buffer]
    batch = loop.kernels[0].axes[0]
    strides = {(offset.stride(time), offset.stride(batch)) for offset in offsets}
    if (
        len(strides) > 1
        or None in (moves := strides.pop())
        or moves[1] != buffer.size
        or buffer.size * batch.extent >= 2**31
    ):
        return None
    first: list[Index] = substitute(offsets, {time: ZERO, batch: ZERO})
    return range(
        max(min(each.bounds[0] for each in first), 0),
        min(max(each.bounds[1] for each in first) + 1, buffer.size),
    )
