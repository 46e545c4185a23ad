"""Scans: a step that is built once and run along a time axis.

Inside a scan, `carry` is the state that enters a step and `step` is one time slice of a sequence. The
`scan` tensor ties each carry to its next value, and `stacked` shows any inner tensor at all times.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trainer.graph.tensor import ScanLoop, Tensor

Body = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]


def scan(
    body: Body, initial: Sequence[Tensor], sequences: Sequence[Tensor], reverse: bool = False
) -> list[Tensor]:
    """Run `state = body(state, slices)` along axis 0 of the sequences; scans do not nest.

    Returns each part of the state after every step, with time as axis 0 in the sequences' order. The body
    may use outer tensors, and what in it does not change with time is computed once.
    """
    loop = ScanLoop(sequences[0].size(0), reverse)
    carries = [carry(loop, start) for start in initial]
    updates = body(carries, [step(loop, sequence) for sequence in sequences])
    closed = close(loop, carries, updates)
    return [stacked(closed, update) for update in updates]


def carry(loop: ScanLoop, initial: Tensor) -> Tensor:
    return Tensor("carry", (initial,), initial.shape, initial.dtype, (loop,))


def step(loop: ScanLoop, sequence: Tensor) -> Tensor:
    if sequence.shape[0] != loop.length:
        raise ValueError(f"{sequence} does not have {loop.length} steps")
    return Tensor("step", (sequence,), sequence.shape[1:], sequence.dtype, (loop,))


def close(loop: ScanLoop, carries: Sequence[Tensor], updates: Sequence[Tensor]) -> Tensor:
    if [(state.shape, state.dtype) for state in carries] != [(new.shape, new.dtype) for new in updates]:
        raise ValueError(f"a step must keep the state's shapes, but turns {carries} into {updates}")
    return Tensor("scan", (*carries, *updates), (), "float", (loop,))


def stacked(closed: Tensor, inner: Tensor) -> Tensor:
    return Tensor("stacked", (closed, inner), (closed.args[0].length, *inner.shape), inner.dtype)


def transitions(closed: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each carry of a scan, with its next value."""
    count = len(closed.inputs) // 2
    return list(zip(closed.inputs[:count], closed.inputs[count:], strict=True))
