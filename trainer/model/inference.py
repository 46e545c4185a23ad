"""The compiled programs that predict and score."""

import copy
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from trainer import graph
from trainer.backends import Backend, Program
from trainer.backends.interface import Array, Scratch
from trainer.data.preprocessing import Shape
from trainer.datasets.examples import Examples
from trainer.graph import BATCH, Computation
from trainer.graph.computation import Precision
from trainer.graph.ops import VIEWS
from trainer.layers import Network
from trainer.layers.masks import hidden
from trainer.model.buckets import Buckets, in_row_order
from trainer.model.definition import (
    Definition,
    batch_placeholder,
    cached_placeholders,
    network_input,
    reading_only,
)
from trainer.model.lengths import at_length, check_lengths
from trainer.model.rules import with_rules

# Each value of a layer becomes a named column, which takes as much memory as this many rows of it.
_LEAST_PIECE_ROWS = 64
_MAX_CAPACITY = 1024
_MAX_KEPT_LENGTHS = 64
# The largest tensor of a batch, unless one row alone is larger: 16 MiB of float32.
_MAX_BATCH_VALUES = 2**22
# Sequences are grouped by length among this many batches' rows at a time.
_GROUPED_BATCHES = 16
_MOST_REMEMBERED_BYTES = 16 << 20


class ScoredBatch(NamedTuple):
    """Examples `start` to `stop`: what `predict` gives, then each one's loss and its weight in a mean.

    With heads, the losses and weights have a column for each.
    """

    start: int
    stop: int
    output: Array
    estimates: Array
    losses: Array
    weights: Array


class Inference:
    """Runs a network, whose weights are in `backend`, over any number of rows and from any thread.

    The capacity follows from the network alone, so validation, evaluation and prediction share their
    kernels and give the same bits, and no number of rows causes a compilation. Sequences that are padded
    to another length get programs of their own, in which the layers see `steps` steps. So do short
    sequences, where there are enough to repay the compilation, and their last bits may then differ.
    With `cached`, it scores examples that hold the outputs of those layers, in those shapes.
    """

    def __init__(
        self,
        definition: Definition,
        network: Network,
        backend: Backend,
        steps: int | None = None,
        cached: Mapping[str, Shape] | None = None,
        precision: Precision = "float32",
    ) -> None:
        preprocessing = definition.preprocessing
        self.target = preprocessing.target
        raw, encoded = network_input(preprocessing, network, steps)
        given = cached_placeholders(cached or {})
        forward = network.build(encoded, cached=given)
        output, mask = forward.output, forward.mask
        objective = definition.objective
        results = [hidden(each, mask) for each in objective.outputs(raw, output)]
        if definition.rule_weights:
            results = [with_rules(results[0], preprocessing, raw, definition.rule_weights, definition.width)]
        self.predicting = Computation(list(raw.values()), results)
        raw = raw | {"targets": batch_placeholder(preprocessing.raw_target)}
        losses = objective.losses(raw, output, mask)
        weights = graph.full((BATCH,), 1) if losses.weights is None else losses.weights
        self.scoring = Computation(list(raw.values()), [*results, losses.values, weights])
        if given:
            inputs = [*given.values(), *raw.values()]
            self.predicting, self.scoring = (
                reading_only(inputs, results),
                reading_only(inputs, self.scoring.outputs),
            )
        self.precision = precision
        self.predicting, self.scoring = (
            dataclasses.replace(each, precision=precision) for each in (self.predicting, self.scoring)
        )
        self.capacity = capacity_of(self.predicting)
        self._definition, self._network, self._steps, self._cached = definition, network, steps, cached or {}
        self._layer_output = functools.partial(network.layer_output, encoded)
        self._at_length = functools.partial(at_length, definition, network)
        self._shape = preprocessing.array_shape
        self._variants: dict[object, Inference] = {}
        self._attach(backend)

    def _attach(self, backend: Backend) -> None:
        """Start with nothing compiled."""
        self.backend = backend
        self.lock = threading.Lock()
        self._buckets = Buckets(self._definition.preprocessing, self._network, self._steps, self._cached)
        self.scratch = Scratch()
        """The working memory of its programs, which run one at a time."""
        self._remembered: dict[int, tuple[Examples, list[ScoredBatch]]] = {}
        self._programs: dict[tuple[bool, int], Program] = {}
        self._layer_programs: dict[str, tuple[Computation, Program]] = {}
        self._other_lengths: dict[Shape, tuple[Inference, int]] = {}
        self._after_cache: dict[tuple[tuple[str, Shape], ...], Inference] = {}
        self._shorter: dict[int, Inference] = {}

    def on(self, backend: Backend) -> "Inference":
        """The same graphs over another backend's weights, so that siblings compile them once."""
        other = copy.copy(self)
        other._attach(backend)
        return other

    def _variant(self, steps: int | None, cached: Mapping[str, Shape]) -> "Inference":
        """Its graphs are those that every copy made by `on` gets."""
        if (key := (steps, *cached.items())) not in self._variants:
            built = Inference(self._definition, self._network, self.backend, steps, cached, self.precision)
            self._variants.setdefault(key, built)
        return self._variants[key].on(self.backend)

    def scorer_of(self, examples: Examples) -> "Inference":
        """The one for the examples' padded length, which starts from any outputs that they have cached."""
        if examples.preprocessing.array_shape != self._shape:
            return self._at_length_of(examples).scorer_of(examples)
        if self._cached or not (shapes := examples.cached_shapes):
            return self
        with self.lock:
            if (key := tuple(shapes.items())) not in self._after_cache:
                self._after_cache[key] = self._variant(self._steps, shapes)
                self._after_cache[key].lock = self.lock
            return self._after_cache[key]

    def _at_length_of(self, examples: Examples) -> "Inference":
        """For sequences that are padded to another length than in training."""
        shape = examples.preprocessing.array_shape
        with self.lock:
            if shape not in self._other_lengths:
                if len(self._other_lengths) == _MAX_KEPT_LENGTHS:
                    del self._other_lengths[next(iter(self._other_lengths))]
                definition, network, steps = self._at_length(examples.preprocessing)
                other = Inference(definition, network, self.backend, steps, precision=self.precision)
                other.lock = self.lock
                self._other_lengths[shape] = other, steps
            other, steps = self._other_lengths[shape]
        check_lengths(examples, steps)
        return other

    def _cut_to(self, steps: int) -> "Inference":
        """For rows with at most `steps` real steps."""
        if steps == self._buckets.width:
            return self
        with self.lock:
            if steps not in self._shorter:
                shorter = self._shorter[steps] = self._variant(steps, self._cached)
                shorter.lock, shorter.scratch = self.lock, self.scratch
                # No more steps in a batch than at the full length, so that it fits in the same memory.
                shorter.capacity = min(shorter.capacity, self.capacity * self._buckets.width // steps)
            return self._shorter[steps]

    def program(self, scoring: bool, capacity: int) -> Program:
        if (scoring, capacity) not in self._programs:
            computation = self.scoring if scoring else self.predicting
            self._programs[scoring, capacity] = self.backend.compile(computation, capacity, self.scratch)
        return self._programs[scoring, capacity]

    def predict(self, examples: Examples) -> tuple[Array, Array]:
        """The last layer's output, and the probabilities or values in the user's units."""
        if examples.preprocessing.array_shape != self._shape:
            return self._at_length_of(examples).predict(examples)
        if len(examples) == 1:
            lengths = self._buckets.for_inference(examples) if self._buckets.has_costly_rows else None
            cut = self if lengths is None else self._cut_to(lengths.item())
            with self.lock:
                results = cut.program(False, 1).run(*examples.inputs())
        else:
            shapes = (graph.concrete(each.shape, len(examples)) for each in self.predicting.outputs)
            results = [np.empty(shape, np.float32) for shape in shapes]
            for start, stop, parts in self._batches(lambda each: each._batch_program(False), examples):
                for result, part in zip(results, parts, strict=True):
                    result[start:stop] = part
        return results[0], self.target.to_user_units(results[-1])

    def layer_program(self, name: str) -> tuple[Computation, Program]:
        """The network as far as one layer. Raises InputError if none has that name."""
        with self.lock:
            if name not in self._layer_programs:
                computation = dataclasses.replace(self.predicting, outputs=[self._layer_output(name)])
                program = self.backend.compile(computation, self.capacity, self.scratch)
                self._layer_programs[name] = computation, program
            return self._layer_programs[name]

    def layer_outputs(self, name: str, examples: Examples) -> Iterator[tuple[int, Array]]:
        """Each piece's first example, and what the layer gives. All at once could fill the memory."""
        if examples.preprocessing.array_shape != self._shape:
            yield from self._at_length_of(examples).layer_outputs(name, examples)
            return
        computation, _ = self.layer_program(name)
        if not len(examples):
            yield 0, np.empty(graph.concrete(computation.outputs[0].shape, 0), np.float32)
        batches = self._batches(lambda each: each.layer_program(name), examples, name)
        while piece := list(itertools.islice(batches, max(_LEAST_PIECE_ROWS // self.capacity, 1))):
            yield piece[0][0], np.concatenate([output for _, _, (output,) in piece])

    def prepare_to_score(self, examples: Examples) -> None:
        """Compile the programs that the examples will take."""
        scorer = self.scorer_of(examples)
        lengths = scorer._buckets.for_inference(examples)
        for cut in [scorer] if lengths is None else map(scorer._cut_to, np.unique(lengths)[::-1].tolist()):
            cut._batch_program(True)

    def remember(self, examples: Examples) -> None:
        """Let the network score these very examples only once, if they are few. The weights must be final."""
        row_bytes = sum(each.bytes() for each in self.scorer_of(examples).scoring.outputs)
        if len(examples) * row_bytes <= _MOST_REMEMBERED_BYTES:
            self._remembered.setdefault(id(examples), (examples, []))

    def score(self, examples: Examples) -> Iterator[ScoredBatch]:
        _, kept = self._remembered.get(id(examples), (None, None))
        if kept:
            yield from kept
            return
        batches = []
        for batch in self.scorer_of(examples)._score(examples):
            batches += [batch] * (kept is not None)
            yield batch
        if kept is not None:
            kept[:] = batches

    def _score(self, examples: Examples) -> Iterator[ScoredBatch]:
        for start, stop, (*results, losses, weights) in self._batches(
            lambda each: each._batch_program(True), examples
        ):
            yield ScoredBatch(
                start, stop, results[0], self.target.to_user_units(results[-1]), losses, weights
            )

    def _batch_program(self, scoring: bool) -> tuple[Computation, Program]:
        with self.lock:
            return self.scoring if scoring else self.predicting, self.program(scoring, self.capacity)

    def _batches(
        self,
        compiled: "Callable[[Inference], tuple[Computation, Program]]",
        examples: Examples,
        layer: str | None = None,
    ) -> Iterator[tuple[int, int, list[Array]]]:
        """The results of consecutive examples. `compiled` picks the program, for any length."""
        lengths = self._buckets.for_inference(examples, layer)
        if lengths is None:
            yield from self._run(*compiled(self), examples)
            return

        def run(steps: int, rows: Examples) -> Iterator[tuple[int, int, list[Array]]]:
            cut = self._cut_to(steps)
            return cut._run(*compiled(cut), rows)

        outputs = (self.layer_program(layer)[0] if layer else self.predicting).outputs
        values = max(graph.fixed_size(each.shape) for each in outputs)
        fullest = self._cut_to(int(lengths.min())).capacity
        window = min(_GROUPED_BATCHES * fullest, max(_MAX_BATCH_VALUES // values, self.capacity))
        yield from in_row_order(run, examples, lengths, window)

    def _run(
        self, computation: Computation, program: Program, examples: Examples
    ) -> Iterator[tuple[int, int, list[Array]]]:
        for start in range(0, len(examples), self.capacity):
            stop = min(start + self.capacity, len(examples))
            inputs = [examples.take(each.name, start, stop) for each in computation.inputs]
            with self.lock:
                parts = program.run(*inputs, rows=stop - start)
            yield start, stop, parts


def capacity_of(computation: Computation, values: int = _MAX_BATCH_VALUES, most: int | None = None) -> int:
    batched = (each for each in computation.tensors() if BATCH in each.shape and each.op not in VIEWS)
    rows = values // max(graph.fixed_size(each.shape) for each in batched)
    return min(1 << max(rows.bit_length() - 1, 0), most or _MAX_CAPACITY)
