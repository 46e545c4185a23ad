"""Outputs of frozen layers, computed once for each row and then stored beside the data.

A tensor is *fixed* if it depends only on its own row of the stored data and on frozen weights. The last fixed
layers before the trained ones are cached, and the step and the scoring read them like any other array.
Every choice here is counted from the graph, so a resumed run makes it again and gets the same bits.
"""

import dataclasses
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from trainer import graph
from trainer.backends.interface import Array, Backend, Program, Scratch
from trainer.config import specs
from trainer.data.preprocessing import Preprocessing, Shape
from trainer.data.readers.array_files import allocate
from trainer.datasets import Dataset, Examples
from trainer.datasets.examples import CACHED
from trainer.features import features_of
from trainer.graph import BATCH, Computation, Tensor
from trainer.graph.computation import Precision, ancestors
from trainer.layers import Network
from trainer.layers.augmentation import augment
from trainer.model.buckets import Buckets, counts_of
from trainer.model.definition import Definition, batch_placeholder, network_input, reading_only
from trainer.model.inference import capacity_of
from trainer.model.lengths import at_length

MAX_CACHE_BYTES = 2 << 30
# Reading a cached value from memory takes as long as this many operations.
_READING_WORK = 100
# One pass over the training rows must cost this much, for some tens of them to repay one more program.
_LEAST_EPOCH_WORK = 3e8


def layers_to_cache(config: specs.Config, network: Network, dataset: Dataset) -> dict[str, Tensor]:
    """Each layer that pays to cache and fits the limit, with its output in a graph of training."""
    frozen = {weight.variable for weight in network.weights.values() if weight.frozen}
    # The windows of a running text, whose targets are not stored, are new in each epoch.
    if not frozen or "targets" not in dataset.train.arrays:
        return {}
    preprocessing, counter = dataset.preprocessing, graph.variable("step", (), "int")
    features = features_of(preprocessing)
    raw = {each.name: batch_placeholder(each) for each in (*features.raw_inputs, preprocessing.raw_target)}
    raw = augment(raw, config.data, graph.random_key(counter), preprocessing)
    forward = network.build(features.encode(raw, network.parameter), counter)
    fixed = _fixed(ancestors([forward.output]), frozen - set(forward.updates))
    # Of the layers that pass one tensor on, the first.
    names = {output: name for name, output in reversed([*forward.outputs.items()])}

    def pays(output: Tensor) -> bool:
        if output.dtype != "float" or frozen.isdisjoint(ancestors([output])):
            return False
        work = counts_of(Computation(outputs=[output])).row_work
        return work >= _READING_WORK * _values([output]) and work * len(dataset.train) >= _LEAST_EPOCH_WORK

    last = _first_met([forward.output], fixed & set(names))
    chosen = sorted(_narrowest(last, names, pays), key=lambda each: (_values([each]), each.serial))
    while sum(cache_bytes(dataset, chosen)) > MAX_CACHE_BYTES:
        chosen.pop()
    return {names[output]: output for output in chosen}


def _fixed(order: Sequence[Tensor], frozen: Container[Tensor]) -> set[Tensor]:
    fixed: set[Tensor] = set()
    for tensor in order:
        if tensor.op == "variable":
            is_fixed = tensor in frozen
        elif tensor.op == "row_count" or (tensor.op == "arange" and BATCH in tensor.shape):
            is_fixed = False
        else:
            # As a batch's mean does. A scan has no shape of its own.
            mixes_rows = BATCH not in tensor.shape and any(BATCH in each.shape for each in tensor.inputs)
            is_fixed = fixed.issuperset(tensor.inputs) and (tensor.op == "scan" or not mixes_rows)
        if is_fixed:
            fixed.add(tensor)
    return fixed


def _first_met(roots: Iterable[Tensor], stops: Container[Tensor]) -> set[Tensor]:
    """Those of `stops` that the roots depend on, other than through another of them."""
    seen, pending = set(roots), list(roots)
    while pending:
        if (tensor := pending.pop()) not in stops:
            pending += (sources := set(tensor.inputs) - seen)
            seen |= sources
    return {tensor for tensor in seen if tensor in stops}


def _narrowest(last: set[Tensor], outputs: Iterable[Tensor], pays: Callable[[Tensor], bool]) -> set[Tensor]:
    """`last`, or what they read where a layer without weights only widens it, as by joining columns."""
    layers = set(outputs)
    stops = layers | {each for each in ancestors(last) if each.is_weight}
    reads: dict[Tensor, set[Tensor]] = {}
    pending = list(last)
    while pending:
        if (output := pending.pop()) not in reads:
            reads[output] = _first_met(output.inputs, stops)
            pending += reads[output] if reads[output] <= layers else ()
    best: dict[Tensor, set[Tensor]] = {}
    for output in sorted(reads, key=lambda each: each.serial):
        earlier = set().union(*map(best.__getitem__, reads[output])) if reads[output] <= layers else set()
        is_wider = bool(earlier) and _values(earlier) < _values([output])
        best[output] = earlier if is_wider or not pays(output) else {output}
    return set().union(*map(best.__getitem__, last))


def _values(tensors: Iterable[Tensor]) -> int:
    return sum(graph.fixed_size(each.shape) for each in tensors)


def _sharing_arrays(dataset: Dataset) -> list[list[Examples]]:
    """The splits that have rows, grouped by their stored arrays."""
    groups: dict[int, list[Examples]] = {}
    for examples in filter(len, (dataset.train, dataset.validation, dataset.test)):
        groups.setdefault(id(examples.arrays), []).append(examples)
    return list(groups.values())


def cache_bytes(dataset: Dataset, outputs: Iterable[Tensor]) -> list[int]:
    """The size of each array of the cache."""
    counts = [len(next(iter(group[0].arrays.values()))) for group in _sharing_arrays(dataset)]
    return [count * output.bytes() for output in outputs for count in counts]


def with_stand_ins(examples: Examples, layers: Mapping[str, Tensor]) -> Examples:
    """With arrays of the cache's shapes that take no memory, for planning."""
    count = len(examples.arrays["targets"])
    shapes = {name: graph.concrete(output.shape, count) for name, output in layers.items()}
    return _with_cache(
        examples, {name: np.broadcast_to(np.float32(0), each) for name, each in shapes.items()}
    )


def _with_cache(examples: Examples, cache: Mapping[str, Array]) -> Examples:
    cached = {CACHED + name: values for name, values in cache.items()}
    return dataclasses.replace(examples, arrays={**examples.arrays, **cached})


def with_cache(
    dataset: Dataset,
    definition: Definition,
    network: Network,
    layers: Sequence[str],
    backend: Backend,
    precision: Precision,
    progress: Callable[[int, int], None],
) -> Dataset:
    """The data set with those layers' outputs for every row. `backend` holds the frozen weights."""
    splits = {name: getattr(dataset, name) for name in ("train", "validation", "test")}
    total, done = sum(map(len, splits.values())), 0
    runners: dict[Shape, _Runner] = {}
    for group in _sharing_arrays(dataset):
        examples = dataclasses.replace(group[0], rows=np.concatenate([each.rows for each in group]))
        if (shape := examples.preprocessing.array_shape) not in runners:
            own, steps = network, None
            if shape != dataset.preprocessing.array_shape:
                _, own, steps = at_length(definition, network, examples.preprocessing)
            runners[shape] = _Runner(examples.preprocessing, own, steps, layers, backend, precision)
        cache = runners[shape].empty_cache(len(examples.arrays["targets"]))
        for count in runners[shape].fill(cache, examples):
            progress(done := done + count, total)
        arrays = _with_cache(examples, cache).arrays
        for name, split in splits.items():
            if split.arrays is examples.arrays:
                splits[name] = dataclasses.replace(split, arrays=arrays)
    return dataclasses.replace(dataset, **splits)


class _Runner:
    """The network as far as the cached layers, with a program for each length of sequence."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        network: Network,
        steps: int | None,
        layers: Sequence[str],
        backend: Backend,
        precision: Precision,
    ) -> None:
        self._preprocessing, self._network, self._steps = preprocessing, network, steps
        self._layers, self._backend, self._precision = layers, backend, precision
        self._buckets = Buckets(preprocessing, network, steps)
        self._scratch = Scratch()
        self._programs: dict[int, tuple[Computation, Program, int]] = {}

    def _computation(self, steps: int | None) -> Computation:
        raw, encoded = network_input(self._preprocessing, self._network, steps)
        outputs = self._network.build(encoded).outputs
        computation = reading_only(list(raw.values()), [outputs[name] for name in self._layers])
        return dataclasses.replace(computation, precision=self._precision)

    def empty_cache(self, rows: int) -> dict[str, Array]:
        shapes = (graph.concrete(each.shape, rows) for each in self._computation(self._steps).outputs)
        return {name: allocate(shape, "float32") for name, shape in zip(self._layers, shapes, strict=True)}

    def fill(self, cache: Mapping[str, Array], examples: Examples) -> Iterator[int]:
        """Yields the number of rows in each batch."""
        lengths = self._buckets.for_inference(examples)
        if lengths is None:
            lengths = np.full(len(examples), self._buckets.width)
        for steps in np.unique(lengths)[::-1].tolist():
            if steps not in self._programs:
                computation = self._computation(self._steps if steps == self._buckets.width else steps)
                capacity = capacity_of(computation)
                program = self._backend.compile(computation, capacity, self._scratch)
                self._programs[steps] = computation, program, capacity
            computation, program, capacity = self._programs[steps]
            alike = dataclasses.replace(examples, rows=examples.rows[lengths == steps])
            for start in range(0, len(alike), capacity):
                rows = alike.rows[start : start + capacity]
                inputs = [alike.take(each.name, start, start + capacity) for each in computation.inputs]
                for array, part in zip(cache.values(), program.run(*inputs, rows=len(rows)), strict=True):
                    if part.shape[1:] != array.shape[1:]:
                        # What lies past a row's length means nothing, but must be finite.
                        array[rows] = 0
                    array[(slice(None), *map(slice, part.shape[1:]))][rows] = part
                yield len(rows)
