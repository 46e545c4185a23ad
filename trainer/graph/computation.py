"""A whole graph: what goes in, what comes out and what changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trainer.graph.tensor import Tensor, labelled

Precision = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class Computation:
    """What a program does in one step. Outputs and updates all see the variables' old values."""

    inputs: Sequence[Tensor] = ()
    outputs: Sequence[Tensor] = ()
    updates: Mapping[Tensor, Tensor] = field(default_factory=dict)
    precision: Precision = "float32"
    """The coarsest type that a backend may round a contraction's operands to. Sums stay float32."""

    def __post_init__(self) -> None:
        for target, value in self.updates.items():
            if (target.op, target.shape, target.dtype) != ("variable", value.shape, value.dtype):
                raise ValueError(f"cannot assign {value} to {target}")

    def tensors(self) -> list[Tensor]:
        return ancestors([*self.inputs, *self.outputs, *self.updates, *self.updates.values()])

    def rewritten(self, rule: Callable[[Tensor], Tensor]) -> Computation:
        """Replace each tensor, inputs first, by what `rule` makes of it."""
        new: dict[Tensor, Tensor] = {}
        for tensor in self.tensors():
            with labelled(tensor.label):
                new[tensor] = rule(tensor.with_inputs([new[source] for source in tensor.inputs]))
        updates = {target: new[value] for target, value in self.updates.items()}
        return replace(self, outputs=[new[output] for output in self.outputs], updates=updates)


def ancestors(roots: Iterable[Tensor]) -> list[Tensor]:
    """The roots and all that they depend on, in order of creation, which puts inputs first."""
    found = set(roots)
    pending = list(found)
    while pending:
        for source in pending.pop().inputs:
            if source not in found:
                found.add(source)
                pending.append(source)
    return sorted(found, key=lambda tensor: tensor.serial)
