"""Turning a computation over a whole batch into one rank's part of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from trainer import graph
from trainer.backends.interface import Array
from trainer.graph import BATCH, Computation, Tensor, operations
from trainer.graph.ops import Op

AllReduce = Callable[[Array], None]

_SUMS: frozenset[Op] = frozenset({"sum", "contract", "convolution_weight_gradient", "scatter_add"})


def shared_computation(
    computation: Computation, rank: int, count: int, all_rows: Tensor, all_reduce: AllReduce
) -> Computation:
    """The computation for rows `rank`, `rank + count`, ... of a batch of `all_rows`.

    Every tensor with no batch axis keeps its value, and so is the same on all ranks.
    """

    def by_global_position(tensor: Tensor) -> Tensor:
        if tensor.op == "arange" and tensor.shape == (BATCH,):
            return tensor * count + rank
        if tensor.op == "row_count":
            return all_rows
        # An identity's other inputs serve only its gradient rule, and would look like dependences.
        return tensor.inputs[0] if tensor.op == "identity" else tensor

    return _with_all_reduces(computation.rewritten(by_global_position), all_reduce)


def _with_all_reduces(computation: Computation, all_reduce: AllReduce) -> Computation:
    """Build the graph again in stages, with one all-reduce between each stage and the next."""
    sources = _sources(computation.tensors())
    bucket_of = _buckets(sources)
    ready: dict[Tensor, int] = {}
    stages: defaultdict[int, list[Tensor]] = defaultdict(list)
    for tensor, needed in sources.items():
        stage = max((ready[source] for source in needed), default=0)
        stages[stage].append(tensor)
        ready[tensor] = bucket_of[tensor] + 1 if tensor in bucket_of else stage

    new: dict[Tensor, Tensor] = {}
    for stage in range(max(ready.values()) + 1):
        for tensor in stages[stage]:
            new[tensor] = tensor.with_inputs([new[source] for source in tensor.inputs])
        if members := [tensor for tensor, bucket in bucket_of.items() if bucket == stage]:
            with graph.labelled("sum across ranks"):
                new.update(
                    zip(members, _summed([new[tensor] for tensor in members], all_reduce), strict=True)
                )
    updates = {target: new[value] for target, value in computation.updates.items()}
    return replace(computation, outputs=[new[output] for output in computation.outputs], updates=updates)


def _sources(order: Sequence[Tensor]) -> dict[Tensor, Sequence[Tensor]]:
    """What each tensor needs, inputs first. A scan runs as a whole, so it needs all of its body."""
    return {
        tensor: [inner for inner in order if inner.loop is tensor.args[0]]
        if tensor.op == "scan"
        else tensor.inputs
        for tensor in order
    }


def _buckets(sources: Mapping[Tensor, Sequence[Tensor]]) -> dict[Tensor, int]:
    """For each sum over the batch, the latest all-reduce that can carry it. All gradients go in the last.

    Each all-reduce then feeds the next, which leaves a compiler no freedom to reorder them.
    """
    calls_after: defaultdict[Tensor, int] = defaultdict(int)
    for tensor in reversed(list(sources)):
        calls = calls_after[tensor] + _sums_rows(tensor)
        for source in sources[tensor]:
            calls_after[source] = max(calls_after[source], calls)
    sums = [tensor for tensor in sources if _sums_rows(tensor)]
    last = max((calls_after[tensor] for tensor in sums), default=0)
    return {tensor: last - calls_after[tensor] for tensor in sums}


def _sums_rows(tensor: Tensor) -> bool:
    if tensor.op == "scan" or BATCH in tensor.shape or all(BATCH not in each.shape for each in tensor.inputs):
        return False
    if tensor.op not in _SUMS or tensor.loop:
        raise ValueError(f"ranks can combine only sums over the batch that are outside scans, not {tensor}")
    return True


def _summed(parts: Sequence[Tensor], all_reduce: AllReduce) -> Iterator[Tensor]:
    total = operations.all_reduce(
        graph.concat([part.cast("float").reshape(-1) for part in parts], 0), all_reduce
    )
    start = 0
    for part in parts:
        size = graph.fixed_size(part.shape)
        yield total.slice(0, start, size).reshape(part.shape).cast(part.dtype)
        start += size
