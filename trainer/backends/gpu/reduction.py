"""Kernels that are not tiled: elementwise work, reductions that threads share, and scatters."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.backends.gpu.code import THREADS, Code
from trainer.backends.gpu.expressions import Point, Vector
from trainer.backends.gpu.schedule import Sharing, is_serial
from trainer.compiler.expressions import Reduce, identity
from trainer.compiler.index import Axis, Node
from trainer.compiler.kernels import BATCH_AXIS, Kernel, volume
from trainer.compiler.memory import ceiling

# The most lanes whose totals one thread combines. More take two rounds.
_LANES_AT_ONCE = 16


def extent_of(code: Code, axes: Sequence[Axis]) -> str:
    """How many points the axes have in this run."""
    by_rows = axes and axes[0].name == BATCH_AXIS
    return code.let("int", f"rows * {volume(axes[1:])}" if by_rows else str(volume(axes)))


def independent_nodes(kernel: Kernel) -> list[Node]:
    """What the stores need that can be had before the reductions are done."""
    return [node for node in kernel.outer_nodes if node.axes.isdisjoint(kernel.reduce_axes)]


def sum_of(
    code: Code, part: Reduce, array: str, offset: str, count: int, spacing: int, width: int
) -> list[str]:
    """Partial results in workgroup memory, combined in order."""
    totals = code.read(array, part.dtype, offset, width)
    for number in range(1, count):
        others = code.read(array, part.dtype, f"{offset} + {number * spacing}", width)
        totals = [code.apply(part.op, *pair, dtype=part.dtype) for pair in zip(totals, others, strict=True)]
    return totals


def emit_points(outside: Point, kernel: Kernel, sharing: Sharing, first: str, end: str) -> None:
    """A workgroup's points, from `first` on and short of `end`."""
    code = outside.code

    def points_at(output: str, width: int) -> tuple[Vector, list[str]]:
        flat = code.let("int", f"{first} + {output}")
        point = outside.inside(code.unflatten(flat, kernel.axes))
        return Vector(point, kernel.axes[-1] if kernel.axes else None, width), [f"{flat} < {end}"]

    if sharing.along_terms:
        output, lane = code.divide("thread", sharing.lanes)
    else:
        lane, place = code.divide("thread", THREADS // sharing.lanes)
        output = code.let("int", f"{place} * {sharing.width}")
    own, wanted = points_at(output, 1 if sharing.along_terms else sharing.width)
    if is_serial(kernel):
        with code.when(*wanted), code.loop(0, volume(kernel.reduce_axes)) as term:
            inner = own.points[0].inside(code.unflatten(term, kernel.reduce_axes))
            with code.when(*inner.conditions(kernel.guards)):
                Vector(inner).store(kernel.stores)
        return

    if sharing.lanes == 1:
        with code.when(*wanted):
            own.load(independent_nodes(kernel))
            totals = _start_totals(code, kernel, len(own.points))
            _add_terms(own.points[0], kernel, sharing, lane, totals)
            for part, values in totals.items():
                own.assign(part, values)
            own.store(kernel.stores)
        return

    # One thread for each point combines its lanes and stores it. What that needs is asked for first.
    result, storing = points_at("thread", 1)
    storing.append(f"thread < {sharing.outputs}")
    result.load(independent_nodes(kernel), *storing)
    totals = _start_totals(code, kernel, len(own.points))
    with code.when(*wanted):
        _add_terms(own.points[0], kernel, sharing, lane, totals)
    partials, lanes, pitch = _gather_lanes(code, sharing, lane, output, totals)
    with code.when(*storing):
        for part, (array, start) in partials.items():
            result.assign(part, sum_of(code, part, array, f"{start} + thread", lanes, pitch, 1))
        result.store(kernel.stores)


def _start_totals(code: Code, kernel: Kernel, count: int) -> dict[Reduce, list[str]]:
    starts = {
        part: code.number(identity(part.op, part.dtype).value, part.dtype) for part in kernel.reductions
    }
    return {part: [code.variable(part.dtype, start) for _ in range(count)] for part, start in starts.items()}


def _add_terms(
    point: Point, kernel: Kernel, sharing: Sharing, lane: str, totals: dict[Reduce, list[str]]
) -> None:
    """A lane's terms. The loop has no branch and a fixed length, so that unrolling overlaps its loads."""
    if not totals:
        return
    code, terms, step = point.code, volume(kernel.reduce_axes), sharing.terms_at_once
    with code.loop(0, terms, step, unroll=sharing.unroll) as turn:
        term = code.let("int", f"{turn} + {lane} * {step // sharing.lanes}")
        inner = point.inside(code.unflatten(term, kernel.reduce_axes))
        axes = kernel.reduce_axes if sharing.along_terms else kernel.axes
        vector = Vector(inner, axes[-1] if axes else None, sharing.width)
        counts = [f"{term} < {terms}"] * (terms % step > 0) + inner.conditions(kernel.guards)
        vector.load(kernel.inner_nodes, *counts)
        for part, names in totals.items():
            for number, value in enumerate(vector.values(part.term)):
                total = names[number % len(names)]
                combined = code.apply(part.op, total, value, dtype=part.dtype)
                if counts:
                    combined = code.apply(
                        "where", f"({' && '.join(counts)})", combined, total, dtype=part.dtype
                    )
                code.line(f"{total} = {combined};")


def _gather_lanes(
    code: Code, sharing: Sharing, lane: str, output: str, totals: dict[Reduce, list[str]]
) -> tuple[dict[Reduce, tuple[str, int]], int, int]:
    """Puts the totals in workgroup memory. Returns each reduction's place, the lanes and their pitch."""
    # An odd pitch sends neighbouring lanes to different banks.
    lanes, pitch = sharing.lanes, sharing.outputs | 1
    size = lanes * pitch
    partials = {
        part: (code.shared(part.dtype, (number + 1) * size), number * size)
        for number, part in enumerate(totals)
    }
    for part, (array, start) in partials.items():
        for step, total in enumerate(totals[part]):
            code.write(array, part.dtype, f"{start + step} + {lane} * {pitch} + {output}", [total])
    code.barrier()
    if lanes > _LANES_AT_ONCE:
        kept = min(_LANES_AT_ONCE, THREADS // sharing.outputs)
        own_lane, own_output = code.divide("thread", sharing.outputs)
        with code.when(f"{own_lane} < {kept}"):
            for part, (array, start) in partials.items():
                offset = code.let("int", f"{start} + {own_lane} * {pitch} + {own_output}")
                code.write(
                    array,
                    part.dtype,
                    offset,
                    sum_of(code, part, array, offset, ceiling(lanes, kept), kept * pitch, 1),
                )
        code.barrier()
        lanes = kept
    return partials, lanes, pitch
