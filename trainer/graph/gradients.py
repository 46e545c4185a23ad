"""Reverse-mode differentiation. Gradients that nobody asks for are built too, and never compiled."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trainer.graph import loops
from trainer.graph.computation import ancestors
from trainer.graph.derivatives import DERIVATIVES
from trainer.graph.operations import concat, full
from trainer.graph.ops import COMPARISONS, VIEWS, Op
from trainer.graph.tensor import ScanLoop, Tensor, contract, labelled

Contributions = defaultdict[Tensor, list[Tensor]]

# What a reverse scan computes again; everything else it reads from the forward scan's history.
_RECOMPUTED: frozenset[Op] = VIEWS | COMPARISONS | {"negate", "add", "subtract", "multiply", "cast"}


def gradients(result: Tensor, sources: Sequence[Tensor], upstream: Tensor | None = None) -> list[Tensor]:
    """The gradient of `sum(result * upstream)` for each source; zeros where there is no dependence."""
    order = ancestors([result])
    found: Contributions = defaultdict(list)
    found[result].append(full(result.shape, 1) if upstream is None else upstream)
    histories: defaultdict[Tensor, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for tensor in reversed(order):
        with labelled(f"{tensor.label} gradient".strip()):
            if tensor in histories:
                body = [inner for inner in order if inner.loop is tensor.args[0]]
                for source, gradient in _ReverseScan(tensor, body, histories[tensor]).contributions():
                    found[source].append(gradient)
            elif tensor.op == "stacked" and tensor in found:
                closed, inner = tensor.inputs
                histories[closed].append((inner, _total(tensor, found)))
            elif tensor.loop is None:
                _propagate(tensor, found)
    return [_total(source, found) for source in sources]


def _propagate(tensor: Tensor, found: Contributions) -> None:
    if tensor not in found or not any(source.dtype == "float" for source in tensor.inputs):
        return
    derived = DERIVATIVES[tensor.op](_total(tensor, found), tensor, *tensor.inputs)
    for source, gradient in zip(tensor.inputs, derived, strict=False):
        if gradient is not None and source.dtype == "float":
            found[source].append(gradient.broadcast(source.shape))


def _total(tensor: Tensor, found: Contributions) -> Tensor:
    parts = found.get(tensor) or [full(tensor.shape, 0)]
    total = _joined(parts) if len(parts) > 1 else None
    found[tensor] = [functools.reduce(operator.add, parts) if total is None else total]
    return found[tensor][0]


def _joined(parts: Sequence[Tensor]) -> Tensor | None:
    """The gradients of slices that tile an axis, as one concatenation."""
    if any(part.op != "pad" or part.args[0] != parts[0].args[0] for part in parts):
        return None
    axis, end, pieces = parts[0].args[0], 0, []
    for part in sorted(parts, key=lambda padded: padded.args[1]):
        if part.args[1] != end:
            return None
        pieces.append(part.inputs[0])
        end += pieces[-1].size(axis)
    return concat(pieces, axis) if end == parts[0].shape[axis] else None


class _ReverseScan:
    """The gradient of a scan: derived inside the forward loop, then moved to one that runs the other way."""

    def __init__(self, closed: Tensor, body: list[Tensor], seeds: list[tuple[Tensor, Tensor]]) -> None:
        self.closed = closed
        self.forward: ScanLoop = closed.args[0]
        self.backward = ScanLoop(self.forward.length, not self.forward.reverse)
        self.body = body
        self.moved: dict[Tensor, Tensor] = {}
        self.found: Contributions = defaultdict(list)
        for inner, gradient in seeds:
            self.found[inner].append(loops.step(self.forward, gradient))

    def contributions(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Gradients for the tensors outside the scan."""
        states = [pair for pair in loops.transitions(self.closed) if pair[0].dtype == "float"]
        carries = [loops.carry(self.forward, full(state.shape, 0)) for state, _ in states]
        for (_, update), gradient in zip(states, carries, strict=True):
            self.found[update].append(gradient)
        for inner in reversed(self.body):
            if inner.op not in ("carry", "step"):
                _propagate(inner, self.found)

        updates = [self._move(_total(state, self.found)) for state, _ in states]
        slices = [inner for inner in self.body if inner.op == "step" and inner in self.found]
        per_step = [self._move(_total(inner, self.found)) for inner in slices]
        shared = [(outer, part) for outer, parts in self.found.items() if not outer.loop for part in parts]
        # Everything in a loop is made before the tensor that closes it.
        for _, part in shared:
            for operand in self._operands(part):
                if operand.serial > self.closed.serial:
                    self._move(operand)
        reverse = loops.close(self.backward, [self._move(state) for state in carries], updates)

        for (state, _), update in zip(states, updates, strict=True):
            yield state.inputs[0], loops.stacked(reverse, update)[-1 if self.forward.reverse else 0]
        for inner, gradient in zip(slices, per_step, strict=True):
            yield inner.inputs[0], loops.stacked(reverse, gradient)
        for outer, part in shared:
            yield outer, self._sum_over_time(part, reverse)

    def _operands(self, part: Tensor) -> Sequence[Tensor]:
        return part.inputs if part.op == "contract" else (part,)

    def _sum_over_time(self, part: Tensor, reverse: Tensor) -> Tensor:
        """A weight's gradient leaves the loop as one large contraction."""
        histories = [
            loops.stacked(self.closed, operand)
            if operand.serial < self.closed.serial
            else loops.stacked(reverse, self._move(operand))
            for operand in self._operands(part)
        ]
        if part.op != "contract":
            return histories[0].sum(0)
        left, right, labels = part.args
        return contract(f"T{left},T{right}->{labels}", *histories)

    def _move(self, tensor: Tensor) -> Tensor:
        if tensor.loop is not self.forward:
            return tensor
        if tensor not in self.moved:
            original = tensor.serial < self.closed.serial
            if tensor.op == "step":
                moved = loops.step(self.backward, tensor.inputs[0])
            elif original and (tensor.op not in _RECOMPUTED or tensor in self.closed.inputs):
                moved = loops.step(self.backward, loops.stacked(self.closed, tensor))
            elif tensor.op == "carry":
                moved = loops.carry(self.backward, tensor.inputs[0])
            else:
                moved = tensor.with_inputs([self._move(source) for source in tensor.inputs])
            self.moved[tensor] = moved
        return self.moved[tensor]
