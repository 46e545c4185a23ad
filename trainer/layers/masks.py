"""Sequences of different lengths in one batch.

A feature says which steps are real. The network moves those to the front of each row, so between layers a
mask is only a length for each row, along the first axis after the batch. What lies past a row's length is
finite and means nothing: a layer that mixes steps must keep it out.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from trainer import graph
from trainer.graph import BATCH, Tensor
from trainer.graph.tensor import Operand

# Its exponential is zero. Not every backend can hold an infinite constant.
HIDDEN_SCORE = -1e30


@dataclass(frozen=True)
class Masked:
    """A network's input with padding. `mask` is (batch, steps), and true from a row's first step to its last.

    `values` may have another number of steps than `mask`, if `at_front` has moved the real ones already.
    """

    values: Tensor
    mask: Tensor


class Alignment:
    """Moves each row's real steps to the front, and results back to where those steps were."""

    def __init__(self, x: Masked) -> None:
        self.mask = x.mask
        self.steps = x.values.size(1)
        self.lengths = x.mask.cast("float").sum(1).cast("int")
        self._starts = _starts(x.mask)
        self.values = (
            shifted(x.values, self._starts, self.steps) if self.steps == x.mask.size(1) else x.values
        )

    def restored(self, y: Tensor) -> Tensor:
        """`y`, which has a value for each of `steps`, in the places of the input."""
        return shifted(y, 0 - self._starts, self.mask.size(1))


def _starts(mask: Tensor) -> Tensor:
    return graph.where(mask, graph.arange(mask.size(1)).cast("float"), mask.size(1)).min(1).cast("int")


def at_front(x: Tensor, mask: Tensor, steps: int) -> Tensor:
    """`x` with `steps` steps, from each row's first real one. No row may have more real ones."""
    return x if steps == x.size(1) else shifted(x, _starts(mask), steps)


def real_steps(lengths: Tensor, steps: int) -> Tensor:
    """The mask of these lengths, as (batch, steps)."""
    return graph.arange(steps) < lengths[:, None]


def hidden(x: Tensor, mask: Tensor | None, fill: Operand = 0) -> Tensor:
    """`x` with `fill` wherever the mask is false."""
    if mask is None:
        return x
    return graph.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), x, fill)


def filled(x: Tensor, lengths: Tensor | None, fill: Operand = 0) -> Tensor:
    """`x` with `fill` past each row's length."""
    return x if lengths is None else hidden(x, real_steps(lengths, x.size(1)), fill)


def shifted(x: Tensor, starts: Tensor, steps: int, stride: int = 1) -> Tensor:
    """`steps` steps of each row, from its own start. Beyond either end, the step at that end repeats."""
    return graph.take(x, starts[:, None] + graph.arange(steps) * stride, axis=1, paired=1)


def row_counts(x: Tensor, lengths: Tensor) -> Tensor:
    """How many real values a channel has in each row, as (batch, 1...) at the rank of `x`."""
    counts = lengths.cast("float") * graph.fixed_size(x.shape[2:-1])
    return counts.reshape(BATCH, *[1] * (x.ndim - 1))


def joined_lengths(inputs: Sequence[Tensor], lengths: Sequence[Tensor | None], y: Tensor) -> Tensor | None:
    """A step of a join is real where it is in every input that has the same steps."""
    known = [
        each for x, each in zip(inputs, lengths, strict=True) if each is not None and x.shape[1] == y.shape[1]
    ]
    return functools.reduce(graph.minimum, dict.fromkeys(known)) if known else None
