"""The activations that are kept in 16 bits though they are no operands of products.

Each is a factor of a product's sum, or a multiple of one. Rounding errs in proportion to a value's size, so
it would drown a small spread around a large mean, as raw data may have. No mean is subtracted from a rounded
value unless its inputs were centred. Whatever reads it still computes in float32.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Literal

from trainer.backends.native.target import CACHED_FLOATS
from trainer.compiler.expressions import (
    Apply,
    Buffer,
    Constant,
    Expression,
    Load,
    Reduce,
    RoundedBuffer,
    load,
)
from trainer.compiler.index import Axis, IrNode
from trainer.compiler.kernels import BATCH_AXIS, Kernel, PlanStep, kernels_of, volume
from trainer.compiler.plan import map_kernels
from trainer.compiler.rounding import rounded_copy

# A gate only passes or scales a product's sum, and a statistic is a channel's sum over the batch.
_Use = Literal["gate", "statistic", "other", "exact"]


def reading_rounded_activations(
    steps: Sequence[PlanStep], copies: Mapping[Buffer, Buffer], unrounded: Set[Buffer]
) -> tuple[list[PlanStep], dict[Buffer, Buffer]]:
    """The steps with those activations read from rounded copies, and those copies, some new."""
    kernels = [kernel for step in steps for kernel in kernels_of(step)]
    chosen = _rounded_activations(kernels, _normalized_with_no_offset(kernels, copies)) - unrounded
    ordered = sorted(chosen, key=lambda buffer: buffer.sort_key)
    own = {buffer: copies.get(buffer) or rounded_copy(buffer) for buffer in ordered}

    def reading(kernel: Kernel) -> list[Kernel]:
        loads = (each for each in kernel.loads if each.buffer in own)
        swaps = {each: load(own[each.buffer], each.offset, each.guards) for each in loads}
        return [kernel.substituted(swaps) if swaps else kernel]

    return map_kernels(steps, reading), own


def _normalized_with_no_offset(kernels: Sequence[Kernel], copies: Mapping[Buffer, Buffer]) -> set[Buffer]:
    """Those that a batch normalization or its gradient centres, and that are made of centred values alone."""
    originals = {copy: buffer for buffer, copy in copies.items()}
    summarized: defaultdict[Buffer, set[Buffer]] = defaultdict(set)
    is_centred: dict[Buffer, bool] = {}
    found = set()
    for kernel in kernels:
        reads = {originals.get(read.buffer, read.buffer) for read, use in _uses(kernel) if use != "gate"}
        rows = {buffer for buffer in reads if buffer.batched}
        # A kernel centres what it reads along with that very tensor's statistics.
        known = set().union(*(summarized[buffer] for buffer in reads - rows))
        found |= {buffer for buffer in rows & known if is_centred.get(buffer)}
        # One that reads nothing fills a border.
        has_no_offset = all(map(is_centred.get, rows - known)) if rows else not kernel.reads
        for buffer in kernel.writes:
            if buffer.batched:
                is_centred[buffer] = is_centred.get(buffer, True) and has_no_offset
            else:
                summarized[buffer] |= rows | known
    return found


def _rounded_activations(kernels: Sequence[Kernel], centred: Set[Buffer]) -> set[Buffer]:
    """Those that are only gates, such as GELU's slope, and large products that wait for a statistic.

    The latter are written and read again after they have left the cache. They are `centred` or only summed.
    """
    uses: defaultdict[Buffer, set[_Use]] = defaultdict(set)
    products: dict[Buffer, bool] = {}
    for kernel in kernels:
        for read, use in _uses(kernel):
            uses[read.buffer].add(use)
        is_large = kernel.may_round and volume(kernel.axes) > 2 * CACHED_FLOATS
        for buffer, _, value in kernel.stores:
            products[buffer] = products.get(buffer, True) and is_large and _is_multiple_of_sum(value)
    return {
        buffer
        for buffer, own in uses.items()
        if buffer.batched and buffer.dtype == "float" and not isinstance(buffer, RoundedBuffer)
        if own == {"gate"}
        or (products.get(buffer) and "exact" not in own and (buffer in centred or own == {"statistic"}))
    }


def _uses(kernel: Kernel) -> Iterator[tuple[Load, _Use]]:
    yield from ((store.value, "other") for store in kernel.stores if isinstance(store.value, Load))
    for user in kernel.nodes:
        yield from ((each, _use(kernel, user, each)) for each in user.children if isinstance(each, Load))


def _use(kernel: Kernel, user: IrNode, read: Load) -> _Use:
    # Values of 16 bits are slow to gather, and to broadcast in a product.
    if read in (kernel.factors or ()) or not all(isinstance(atom, Axis) for atom, _ in read.offset.terms):
        return "exact"
    match user:
        case Apply("equal"):
            # A maximum's gradient looks for the very value.
            return "exact"
        case Apply("less", (Constant(0), _)):
            return "gate"
        case Apply("multiply", factors) if kernel.precision == "bfloat16":
            if read.axes.issuperset(kernel.axes) and any(map(_is_multiple_of_sum, factors)):
                return "gate"
    sums_rows = any(axis.name == BATCH_AXIS for axis in kernel.reduce_axes)
    return "statistic" if sums_rows and kernel.axes and read in kernel.inner_nodes else "other"


def _is_multiple_of_sum(value: Expression) -> bool:
    match value:
        case Apply("multiply", factors):
            return any(map(_is_multiple_of_sum, factors))
        case Apply("where", (_, chosen, Constant(0))):
            return _is_multiple_of_sum(chosen)
    return isinstance(value, Reduce)
