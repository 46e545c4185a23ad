"""Merging kernels: elementwise work joins the kernel that feeds it, and like work shares one pass."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from trainer.compiler.expressions import Buffer
from trainer.compiler.index import Quotient, flatten, unflatten
from trainer.compiler.kernels import Kernel, PlanStep, volume

# Bounds on one kernel, which keep its values in registers and its compile time short.
_MOST_REDUCTIONS, _MOST_STORES = 4, 160


@dataclass(eq=False)
class _Group:
    """A step, and its place in the order that reads and writes impose."""

    number: int
    step: PlanStep
    before: set[_Group]
    after: set[_Group] = field(default_factory=set)
    level: int = 0

    def follow(self, earlier: set[_Group]) -> None:
        self.before |= earlier
        for group in earlier:
            group.after.add(self)
            self.level = max(self.level, group.level + 1)


def fuse(steps: Sequence[PlanStep], unordered: Collection[Buffer] = ()) -> list[PlanStep]:
    """Fewer steps with the same effect. Accesses to `unordered` buffers are known not to meet."""
    groups: list[_Group] = []
    readers: defaultdict[Buffer, set[_Group]] = defaultdict(set)
    writers: defaultdict[Buffer, set[_Group]] = defaultdict(set)
    scalars: set[_Group] = set()
    for step in steps:
        reads, writes = step.reads.difference(unordered), step.writes.difference(unordered)
        before = set().union(*(writers[buffer] for buffer in reads), *(readers[buffer] for buffer in writes))
        group = None
        if isinstance(step, Kernel) and len(step.stores) == 1 and _can_merge(step):
            shared = (readers[buffer] for buffer in step.reads if buffer.size > 1 or buffer.batched)
            siblings = set().union(*shared, scalars if not step.axes else ())
            group = _join(step, before, siblings, unordered)
        if group is None:
            groups.append(group := _Group(len(groups), step, set()))
            if isinstance(step, Kernel) and not step.axes and not step.reduce_axes:
                scalars.add(group)
        group.follow(before - {group})
        for buffer in step.reads:
            readers[buffer].add(group)
        for buffer in writes:
            writers[buffer].add(group)
    return [group.step for group in _ordered(groups)]


def _can_merge(kernel: Kernel) -> bool:
    return not (kernel.scatters or kernel.conditions)


def _join(
    kernel: Kernel, before: set[_Group], siblings: set[_Group], unordered: Collection[Buffer]
) -> _Group | None:
    """Merge the kernel into the best group that can take it, if there is one."""
    level = max((group.level for group in before), default=-1)
    for group in sorted(
        before | siblings, key=lambda group: (group not in before, -group.level, -group.number)
    ):
        host = group.step
        if not isinstance(host, Kernel) or not _can_merge(host) or volume(host.axes) != volume(kernel.axes):
            continue
        others = before - {group}
        # A group that others already wait for is never made later, which also rules out cycles.
        if any(other.level >= group.level for other in others) and (group.after or group not in before):
            continue
        if group not in before and (host.factors or (group.level > level + 1 and not kernel.reduce_axes)):
            continue
        merged = _merged(host, kernel, unordered)
        if merged:
            group.step = merged
            return group
    return None


def _merged(host: Kernel, guest: Kernel, unordered: Collection[Buffer]) -> Kernel | None:
    if len(host.stores) >= _MOST_STORES or host.batch_axis is not guest.batch_axis:
        return None
    if guest.axes != host.axes and (guest := _regrouped(guest, host)).axes != host.axes:
        return None
    if guest.reduce_axes:
        alike = (host.reduce_axes, host.guards) == (guest.reduce_axes, guest.guards)
        if not alike or guest.factors or len(host.reductions) >= _MOST_REDUCTIONS:
            return None

    # Each kernel may touch what the other writes only at the very point that is written.
    forwarded = {}
    for reader, writer in ((guest, host), (host, guest)):
        written = {(store.buffer, store.offset): store.value for store in writer.stores}
        for load in reader.loads:
            if load.buffer in writer.writes and load.buffer not in unordered:
                if load.guards or (load.buffer, load.offset) not in written or load in reader.inner_nodes:
                    return None
                if reader is guest:
                    forwarded[load] = written[load.buffer, load.offset]
    return replace(host, stores=host.stores + guest.substituted(forwarded).stores)


def _regrouped(guest: Kernel, host: Kernel) -> Kernel:
    """The guest over the host's axes, where a reshape lies between them and costs nothing."""
    old, new = ([axis for axis in kernel.axes if axis is not kernel.batch_axis] for kernel in (guest, host))
    flat = flatten(new, [axis.extent for axis in new])
    regrouped = guest.reindexed(old, new, unflatten(flat, [axis.extent for axis in old]))
    return guest if any(isinstance(node, Quotient) for node in regrouped.nodes) else regrouped


def _ordered(groups: Sequence[_Group]) -> Iterator[_Group]:
    """An order that respects every dependence, and otherwise the order of the graph."""
    waiting = [len(group.before) for group in groups]
    ready = [group.number for group in groups if not group.before]
    while ready:
        group = groups[heapq.heappop(ready)]
        yield group
        for later in group.after:
            waiting[later.number] -= 1
            if not waiting[later.number]:
                heapq.heappush(ready, later.number)
