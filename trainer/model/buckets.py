"""Bucketing: the few lengths that padded batches are cut to, with a program for each.

The choice is counted from the graph and the rows' lengths, and never timed, so it is the same on every
machine and backend. Work is in floating-point operations, of which one core does about 2e11 a second.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.backends import open_backend
from trainer.backends.interface import Array, Program
from trainer.data.preprocessing import Preprocessing, Shape
from trainer.datasets import Examples
from trainer.errors import ConfigError
from trainer.features import features_of
from trainer.graph import BATCH, Computation, Tensor
from trainer.graph.ops import VIEWS
from trainer.layers import Network
from trainer.model.definition import batch_placeholder, cached_placeholders, network_input

# What a value costs outside a contraction, and what updating a parameter does.
_VALUE_WORK, _UPDATE_WORK = 8, 80
# A lookup along an axis too long for registers, and one in a table too large for the cache.
_LOOKUP_WORK, _DISTANT_LOOKUP_WORK = 60, 1000
_SHORT_AXIS, _CACHED_VALUES = 48, 1 << 18
# Compiling a program that predicts: a fixed part, and one for each tensor of its graph.
_PROGRAM_WORK, _TENSOR_WORK = 1e10, 2e8
# A training step beside a prediction, both to run and to compile.
_TRAINING_FACTOR = 3
# How often the rows are taken to be run. A config's epochs would not do, since a resumed run may raise them.
# Prediction is repeated too: by each epoch's validation, by later calls, and from the cache of compiled code.
_EPOCHS, _INFERENCE_PASSES = 8, 4
# Batches of like lengths are less random, which is only worth this fraction of the training's work.
_LEAST_SAVING = 0.15
_MOST_LENGTHS, _MOST_INFERENCE_LENGTHS = 8, 12
# Even one row is cut to its length where a full one takes half a millisecond.
_COSTLY_ROW_WORK, _SHORTEST_LONE_LENGTH = 1e8, 16
_COUNTED_VALUES = 1 << 20

Batches = Iterator[tuple[int, int, list[Array]]]


class Counts(NamedTuple):
    """A pass over one row: its contractions' operations, and the values and tensors that it computes."""

    arithmetic: int
    values: int
    tensors: int
    strides: list[int]
    lookup_work: int
    """Not part of `row_work`. It is most of what trees cost, and nothing beside a network's arithmetic."""

    @property
    def row_work(self) -> int:
        return self.arithmetic + _VALUE_WORK * self.values

    @property
    def compile_work(self) -> float:
        return _PROGRAM_WORK + _TENSOR_WORK * self.tensors


class Buckets:
    """Chooses lengths for a network, whose rows have at most `steps` real steps if that is given.

    The layers that are `cached` with these shapes cost nothing, nor does what only they read.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        network: Network,
        steps: int | None = None,
        cached: Mapping[str, Shape] | None = None,
    ) -> None:
        self._cached = cached
        self._preprocessing = preprocessing
        self._network = network
        features = features_of(preprocessing)
        self._raw = {each.name: batch_placeholder(each) for each in features.raw_inputs}
        self._occupied = features.padded(self._raw)
        self.width = steps or max((each.size(1) for each in self._occupied.values()), default=0)
        """The full length, or 0 if nothing is padded."""
        self._passes: dict[int, Counts | None] = {}

    def row_lengths(self, examples: Examples) -> Array:
        """The real steps of each example's longest sequence."""
        program, rows = self._counter
        lengths = np.empty(len(examples), np.int32)
        for start in range(0, len(examples), rows):
            arrays = [examples.take(name, start, start + rows) for name in self._occupied]
            (lengths[start : start + rows],) = program.run(*arrays, rows=len(arrays[0]))
        return lengths

    def usual_length(self, examples: Examples) -> int | None:
        """About the mean length that the examples are run at, or None for the full one."""
        if not self.width:
            return None
        candidates = np.array(_round_lengths(self.width))
        steps = int(candidates[np.searchsorted(candidates, self.row_lengths(examples).mean())])
        return steps if self._pass_at(steps) else None

    @functools.cached_property
    def _counter(self) -> tuple[Program, int]:
        """The program behind `row_lengths`, and its capacity."""
        counts = [each.cast("float").sum(1) for each in self._occupied.values()]
        inputs = [self._raw[name] for name in self._occupied]
        rows = max(_COUNTED_VALUES // max(graph.fixed_size(each.shape) for each in inputs), 1)
        longest = Computation(inputs, [functools.reduce(graph.maximum, counts)])
        return open_backend("reference").compile(longest, rows), rows

    def for_training(self, examples: Examples, batch_size: int) -> tuple[int, ...]:
        """Longest first. Empty if batches are best left as they are stored."""
        weights = self._network.weights.values()
        # A batch of like lengths may be one of like classes, whose statistics are not those of the data.
        most = 1 if any(weight.is_statistic for weight in weights) else _MOST_LENGTHS
        if not self._may_pay(len(examples) * _EPOCHS):
            return ()
        lengths, saved = self._choose(self.row_lengths(examples), _EPOCHS, batch_size, most)
        update = _UPDATE_WORK * sum(graph.fixed_size(each.shape) for each in self._network.trainable)
        work = len(examples) * (self._full.row_work + update / batch_size / _TRAINING_FACTOR)
        return lengths if saved >= _LEAST_SAVING * work else ()

    def for_inference(self, examples: Examples, layer: str | None = None) -> Array | None:
        """The length to run each example at, or None for the full one. `layer` is the output, if given."""
        are_many = len(examples) > 1 and self._may_pay(len(examples) * _INFERENCE_PASSES)
        if not (are_many or (self.has_costly_rows and len(examples))):
            return None
        own = self.row_lengths(examples)
        lengths = (
            self._choose(own, _INFERENCE_PASSES, 1, _MOST_INFERENCE_LENGTHS)[0]
            if are_many
            else self._one(own)
        )
        if not lengths or (layer and not self._keeps_shape(layer, lengths)):
            return None
        rising = np.array(lengths[::-1])
        chosen: Array = rising[np.searchsorted(rising, own)]
        return chosen

    @functools.cached_property
    def has_costly_rows(self) -> bool:
        return bool(self.width) and self._full.row_work > _COSTLY_ROW_WORK

    def _one(self, own: Array) -> tuple[int, ...]:
        """A power of two for all of a few rows, so that any number of calls compile only a few programs."""
        steps = max(1 << max(int(own.max()) - 1, 0).bit_length(), _SHORTEST_LONE_LENGTH)
        return (steps,) if steps < self.width and self._pass_at(steps) else ()

    def _may_pay(self, rows: int) -> bool:
        return bool(self.width) and rows * self._full.row_work > self._full.compile_work

    def _keeps_shape(self, layer: str, lengths: Sequence[int]) -> bool:
        inputs = (
            network_input(self._preprocessing, self._network, each)[1] for each in (self.width, *lengths)
        )
        return len({self._network.layer_output(each, layer).shape for each in inputs}) == 1

    def _choose(self, own: Array, passes: int, batch_size: int, most: int) -> tuple[tuple[int, ...], float]:
        """The lengths, longest first, and the forward work that they save in one pass over the rows."""
        # A power of two suits whatever halves the steps.
        probe = 1 << max(self.width.bit_length() - 2, 0)
        if probe == self.width or (shorter := self._pass_at(probe)) is None:
            return (), 0
        step_work = (self._full.row_work - shorter.row_work) / (self.width - probe)
        price = self._full.compile_work / max(step_work * passes, 1)
        candidates = _round_lengths(self.width)
        while True:
            lengths, steps = cheapest_lengths(own, candidates, batch_size, price, most)
            if not (unfit := [each for each in lengths if self._pass_at(each) is None]):
                return () if lengths == (self.width,) else lengths, (
                    len(own) * self.width - steps
                ) * step_work
            candidates = [each for each in candidates if each not in unfit]

    @functools.cached_property
    def _full(self) -> Counts:
        return self._count(self.width)

    def _pass_at(self, steps: int) -> Counts | None:
        """None if the network is not the same at that length."""
        if steps not in self._passes:
            try:
                found = self._full if steps == self.width else self._count(steps)
                # A residual block infers its projection's stride from shapes, which can mislead when short.
                self._passes[steps] = found if found.strides == self._full.strides else None
            except ConfigError:
                self._passes[steps] = None
        return self._passes[steps]

    def _count(self, steps: int) -> Counts:
        return forward_counts(self._preprocessing, self._network, steps, self._cached)


def forward_counts(
    preprocessing: Preprocessing,
    network: Network,
    steps: int | None = None,
    cached: Mapping[str, Shape] | None = None,
) -> Counts:
    raw, encoded = network_input(preprocessing, network, steps)
    output = network.build(encoded, cached=cached_placeholders(cached or {})).output
    return counts_of(Computation(list(raw.values()), [output]))


def counts_of(computation: Computation) -> Counts:
    from trainer.compiler.arithmetic import arithmetic

    tensors = computation.tensors()
    computed = [each for each in tensors if each.op not in VIEWS and each.inputs]
    values = sum(_row_values(each) for each in computed if BATCH in each.shape)
    strides = [each.args[-1] for each in tensors if each.op == "slice" and each.args[-1] > 1]
    lookups = sum(_lookup_work(each) for each in computed if each.op == "take" and BATCH in each.shape)
    return Counts(arithmetic(computation, 1), values, len(computed), strides, lookups)


def _lookup_work(take: Tensor) -> int:
    table, indices = take.inputs
    if table.size(take.args[0]) <= _SHORT_AXIS:
        return 0
    is_distant = graph.fixed_size(table.shape) > _CACHED_VALUES
    return _row_values(indices) * (_DISTANT_LOOKUP_WORK if is_distant else _LOOKUP_WORK)


def _row_values(tensor: Tensor) -> int:
    return graph.fixed_size(tensor.shape) * (tensor.loop.length if tensor.loop else 1)


def _round_lengths(width: int) -> list[int]:
    """4, 6... 16, 20... 32, 40... and `width`: few, so that other rows can reuse their programs."""
    lengths = {factor << shift for shift in range(1, width.bit_length()) for factor in range(2, 8)}
    return [*sorted(each for each in lengths if each < width), width]


def cheapest_lengths(
    own: Array, candidates: Sequence[int], batch_size: int, price: float, most: int
) -> tuple[tuple[int, ...], int]:
    """Up to `most` of the rising candidates, longest first, and the steps of all rows when padded to them.

    Dynamic programming finds the fewest steps, counting each length as `price` more. Rows that do not fill
    a batch go to the next length.
    """
    ordered = np.sort(own)
    top = int(np.searchsorted(candidates, ordered[-1]))
    lengths = candidates[: top + 1]
    fitting = (np.searchsorted(ordered, lengths, "right") // batch_size * batch_size).tolist()
    fitting[top] = len(own)
    # For each length: the steps of the rows that fit it, and the lengths that they are padded to.
    best: list[tuple[int, tuple[int, ...]]] = [
        (rows * each, (each,)) for rows, each in zip(fitting, lengths, strict=True)
    ]
    for _ in range(most - 1):
        for last in range(top, 0, -1):
            longer = (
                (steps + (fitting[last] - rows) * lengths[last], (lengths[last], *chosen))
                for rows, (steps, chosen) in zip(fitting, best[:last], strict=False)
            )
            best[last] = min(best[last], *longer, key=lambda way: way[0] + price * len(way[1]))
    return best[top][1], best[top][0]


def in_row_order(
    run: Callable[[int, Examples], Batches], examples: Examples, lengths: Array, window: int
) -> Batches:
    """The results of each `window` examples, of which those with equal `lengths` are run together."""
    for start in range(0, len(examples), window):
        rows, own = examples.rows[start : start + window], lengths[start : start + window]
        results: list[Array] = []
        for steps in np.unique(own)[::-1].tolist():
            places = np.flatnonzero(own == steps)
            for first, stop, parts in run(steps, dataclasses.replace(examples, rows=rows[places])):
                results = results or [np.empty((len(rows), *part.shape[1:]), part.dtype) for part in parts]
                for result, part in zip(results, parts, strict=True):
                    result[places[first:stop]] = part
        yield start, start + len(rows), results
