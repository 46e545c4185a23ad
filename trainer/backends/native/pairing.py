"""Contractions in bfloat16, for a micro-kernel that takes two terms of the sum in each lane.

One reduce axis is halved, and each factor becomes a pair of neighbours along it: 32 bits, which move like any
float. So tiles, guards and panels work as they do in float32. For `x @ w`, the pairs (x[i, 2k], x[i, 2k+1])
are read where they lie in the rounded copy of `x`, and the pairs (w[2k, j], w[2k+1, j]) are made by packing.
Where the second of a pair does not exist, as after an odd number of rows, it is zero in both factors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from trainer.backends.native.activations import reading_rounded_activations
from trainer.backends.native.packing import Operand, PairLoad
from trainer.backends.native.tiling import ROW_AXES, row_axes
from trainer.compiler import KernelPlan
from trainer.compiler.expressions import Buffer, Load, RoundedBuffer
from trainer.compiler.index import Atom, Axis, Guards, Index, flatten, substitute, undecided
from trainer.compiler.kernels import BATCH_AXIS, ROW_COUNT, TIME, Kernel, Repeat, kernels_of, volume
from trainer.compiler.memory import ceiling
from trainer.compiler.plan import map_kernels
from trainer.compiler.rounding import filled_by_host, reading, rounded_copy, storing_copies

# With fewer terms, a tile's time goes to its stores.
_LEAST_TERMS = 8
# With fewer multiply-adds, the product takes about as long as the calls that pack it.
_LEAST_POINTS = 1 << 17
# Packing one value takes as long as pairs save on this many multiply-adds.
_PACKING_COST = 8


class Words(Buffer):
    """A rounded buffer, which is the key, read two values at a time."""


class Paired(NamedTuple):
    kernel: Kernel
    """The contraction over pairs."""
    operands: Sequence[Operand]
    """Its factors that exist only once they are packed."""


def with_rounded_products(plan: KernelPlan) -> KernelPlan:
    """The plan with the contractions that gain marked as bfloat16, and reading rounded copies."""
    # Packing rounds these as it reads them, in each step, so no copy of a weight outlives the weight's value.
    unrounded = filled_by_host(plan).union(
        *(kernel.writes for step in plan.steps for kernel in kernels_of(step) if kernel.scatters)
    )
    copies: dict[Buffer, Buffer] = {}

    def rounded(repeats: int, kernel: Kernel) -> list[Kernel]:
        if not kernel.may_round:
            return [kernel]
        trial = kernel
        used: dict[Buffer, Buffer] = {}
        for side, factor in enumerate(kernel.factors or ()):
            if (buffer := factor.buffer) not in unrounded:
                used[buffer] = used.get(buffer) or copies.get(buffer) or rounded_copy(buffer)
                trial = reading(trial, side, used[buffer])
        if not _pays(trial, repeats):
            return [kernel]
        copies.update(used)
        return [replace(trial, precision="bfloat16")]

    steps = [
        new
        for step in plan.steps
        for new in map_kernels(
            [step], functools.partial(rounded, step.length if isinstance(step, Repeat) else 1)
        )
    ]
    steps, narrowed = reading_rounded_activations(steps, copies, unrounded)
    return replace(plan, steps=storing_copies(plan, steps, copies | narrowed))


def _pays(kernel: Kernel, repeats: int) -> bool:
    if kernel.points * repeats < _LEAST_POINTS or volume(kernel.reduce_axes) < _LEAST_TERMS:
        return False
    if not (paired := pair_up(kernel)):
        return False
    # A loop's weights are packed once, ahead of it.
    values = sum(
        2 * volume(each.places) / (1 if each.source.buffer.batched else repeats) for each in paired.operands
    )
    # A pair takes as long as one multiply-add, and one that is half empty saves nothing.
    saved = 2 * (kernel.points - paired.kernel.points)
    return values * _PACKING_COST < saved


def pair_up(kernel: Kernel) -> Paired | None:
    """The contraction over pairs along the axis that needs least work, if any can be halved."""
    if not kernel.factors or any(factor.dtype != "float" for factor in kernel.factors):
        return None
    # The lanes of a tile need an axis to lie along.
    if not any(store.offset.stride(axis) == 1 for store in kernel.stores for axis in kernel.axes):
        return None
    choices = [paired for axis in reversed(kernel.reduce_axes) if (paired := _along(kernel, axis))]

    def work(paired: Paired) -> int:
        return paired.kernel.points + _PACKING_COST * sum(volume(each.places) for each in paired.operands)

    return min(choices, key=work, default=None)


def _along(kernel: Kernel, axis: Axis) -> Paired | None:
    assert kernel.factors
    ends = [guard for guard in kernel.guards if axis in guard.axes]
    # A guard may end the axis early. Then a pair counts if its first does.
    if not all(_counts_rows(guard) and (guard.stride(axis) or 0) < 0 for guard in ends):
        return None
    if any((factor.offset.stride(axis) or 0) <= 0 for factor in kernel.factors):
        return None
    pairs = Axis(f"{axis.name} pairs", ceiling(axis.extent, 2))
    halved = kernel.reindexed([axis], [pairs], [Index.of(pairs) * 2])
    if not halved.factors or not halved.reduce_axes:
        return None
    if pairs.extent > halved.reduce_axes[-1].extent:
        # The longer loop goes innermost.
        halved = replace(
            halved, reduce_axes=(*(each for each in halved.reduce_axes if each is not pairs), pairs)
        )
    assert halved.factors
    replaced, operands = {}, []
    for whole, factor in zip(kernel.factors, halved.factors, strict=True):
        if not ends and axis.extent % 2 == 0 and (words := _in_place(whole, axis, factor)):
            replaced[factor] = words
        elif operand := _operand(whole, axis, pairs):
            source, places = operand
            replaced[factor] = stand_in = _stand_in(kernel, places, factor.guards)
            operands.append(Operand(stand_in, source, places))
        else:
            return None
    return Paired(halved.substituted(replaced), operands)


def _counts_rows(guard: Index) -> bool:
    return all(axis.name in ROW_AXES for axis in guard.axes)


def _in_place(whole: Load, axis: Axis, first: Load) -> Load | None:
    """The pairs that start at `first`, if they are aligned neighbours in a rounded buffer."""
    buffer, offset = first.buffer, first.offset
    numbers = [offset.constant, *(stride for _, stride in offset.terms)]
    if not isinstance(buffer, RoundedBuffer) or whole.offset.stride(axis) != 1 or math.gcd(*numbers) % 2:
        return None
    return Load(Words(buffer, "float", buffer.size // 2, buffer.batched), offset // 2, first.guards, "float")


def _operand(factor: Load, axis: Axis, pairs: Axis) -> tuple[PairLoad, dict[Axis, Index]] | None:
    """The block of pairs along `axis` that a factor reads.

    Windows overlap and reach into padding, so the axes that slide them become one, which passes over each of
    their places in the buffer once.
    """
    buffer, strides, sliding = factor.buffer, dict(factor.offset.terms), _sliding(factor, axis)
    window = Index.total((atom, strides[atom]) for atom in sliding)
    offset = factor.offset - window
    axes = [atom for atom in strides if isinstance(atom, Axis) and atom not in sliding and atom.name != TIME]
    places = {each: Index.of(each) for each in (pairs if each is axis else each for each in axes)}
    strides[pairs] = strides[axis]
    # Rows past the count are copied too, unless they would share a pair or lie outside the buffer.
    guards = [
        guard
        for guard in factor.guards
        if _counts_rows(guard)
        and all(each in axes or each.name == ROW_COUNT for each in guard.axes)
        and any(each is axis or each.name not in (BATCH_AXIS, ROW_COUNT) for each in guard.axes)
    ]
    if sliding:
        rows = row_axes(factor)
        if any(each in guard.axes for guard in guards for each in axes if each not in rows):
            return None
        low, high = (offset - Index.total((each, strides[each]) for each in rows)).bounds
        unit = math.gcd(*(strides[atom] for atom in sliding))
        first = max(window.bounds[0] // unit, ceiling(-low, unit))
        last = min(window.bounds[1] // unit, (buffer.size - 1 - high) // unit)
        place = Axis("place", max(1, last - first + 1))
        places[place], strides[place] = window // unit - first, unit
        offset += (Index.of(place) + first) * unit
    even, odd = ({axis: Index.of(pairs) * 2 + half} for half in range(2))
    offset, *first_guards = substitute([offset, *guards], even)
    second_guards = substitute([*guards, axis.extent - 1 - Index.of(axis)], odd)
    source = PairLoad(
        buffer, offset, undecided(first_guards), "float", strides[axis], undecided(second_guards)
    )
    ordered = {
        each: places[each] for each in sorted(places, key=lambda each: -abs(strides[each])) if each.extent > 1
    }
    return (source, ordered) if ordered else None


def _sliding(factor: Load, paired: Axis) -> set[Atom]:
    """The terms of the factor's offset that padding guards, that are divided, or that overlap another."""
    rows = row_axes(factor)
    terms = [(atom, abs(stride)) for atom, stride in factor.offset.terms if atom not in rows]
    guarded = set().union(*(guard.axes for guard in factor.guards if not _counts_rows(guard)))
    sliding: set[Atom] = set()
    for atom, stride in terms:
        if not isinstance(atom, Axis) or atom in guarded or factor.offset.stride(atom) is None:
            sliding.add(atom)
        for other, longer in terms:
            if other is not atom and stride <= longer <= stride * (atom.extent - 1):
                sliding |= {atom, other}
    # A loop's time picks the block, unless a guard ties it to another axis.
    time = {axis for axis in factor.offset.axes if axis.name == TIME} - guarded
    return sliding - time - {paired}


def _stand_in(kernel: Kernel, places: Mapping[Axis, Index], guards: Guards) -> Load:
    """A read of the block to choose the tile by. It is contiguous as the result is, or else as its source."""
    axes = sorted(places, key=lambda axis: kernel.stores[0].offset.stride(axis) == 1)
    offset = flatten([places[axis] for axis in axes], [axis.extent for axis in axes])
    return Load(Buffer(object(), "float", volume(places), False), offset, guards, "float")
