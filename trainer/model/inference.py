"""The compiled programs that predict and score."""

import threading
from collections.abc import Callable

import numpy as np

from trainer import graph
from trainer.backends import Backend, Program
from trainer.backends.interface import Array
from trainer.data.examples import Examples
from trainer.graph import BATCH, Computation
from trainer.graph.tensor import VIEWS
from trainer.layers import Network, probabilities, row_losses
from trainer.layers.encodings import decode_output, encode_targets
from trainer.model.definition import Definition, batch_placeholder, network_input

_MAX_CAPACITY = 1024
# The largest tensor of a batch, unless one row alone is larger: 16 MiB of float32.
_MAX_BATCH_VALUES = 2**22


class Inference:
    """Runs a network, whose weights are in `backend`, over any number of rows and from any thread.

    The capacity follows from the network alone, so validation, evaluation and prediction share their
    kernels and give the same bits, and no length of input causes a compilation.
    """

    def __init__(self, definition: Definition, network: Network, backend: Backend) -> None:
        preprocessing = definition.preprocessing
        self.backend = backend
        self.target = preprocessing.target
        raw, encoded = network_input(preprocessing, network)
        output = network.build(encoded).output
        if self.target.kind == "values":
            results = [decode_output(preprocessing, raw, output)]
        else:
            results = [output, probabilities(definition.loss, output)]
        self.predicting = Computation(list(raw.values()), results)
        raw = raw | {"targets": batch_placeholder(preprocessing.raw_target)}
        losses = row_losses(definition.loss, output, encode_targets(preprocessing, raw))
        weights = graph.full((BATCH,), 1) if losses.weights is None else losses.weights
        self.scoring = Computation(list(raw.values()), [*results, losses.values, weights])
        self.capacity = _capacity(self.predicting)
        self._programs: dict[tuple[bool, int], Program] = {}
        self._lock = threading.Lock()

    def program(self, scoring: bool, capacity: int) -> Program:
        if (scoring, capacity) not in self._programs:
            computation = self.scoring if scoring else self.predicting
            self._programs[scoring, capacity] = self.backend.compile(computation, capacity)
        return self._programs[scoring, capacity]

    def predict(self, examples: Examples) -> tuple[Array, Array]:
        """The last layer's output, and the probabilities or values in the user's units."""
        if len(examples) == 1:
            with self._lock:
                results = self.program(False, 1).run(*examples.inputs())
        else:
            results = self._run(False, examples, lambda done: None)
        return results[0], self.target.to_user_units(results[-1])

    def score(self, examples: Examples, progress: Callable[[int], None]) -> tuple[Array, Array, Array, Array]:
        """The same as `predict`, then each row's loss and its weight in a mean."""
        *results, losses, weights = self._run(True, examples, progress)
        return results[0], self.target.to_user_units(results[-1]), losses, weights

    def _run(self, scoring: bool, examples: Examples, progress: Callable[[int], None]) -> list[Array]:
        computation, rows = self.scoring if scoring else self.predicting, len(examples)
        results = [np.empty(graph.concrete(each.shape, rows), np.float32) for each in computation.outputs]
        for start in range(0, rows, self.capacity):
            stop = min(start + self.capacity, rows)
            inputs = [examples.take(each.name, start, stop) for each in computation.inputs]
            with self._lock:
                parts = self.program(scoring, self.capacity).run(*inputs, rows=stop - start)
            for result, part in zip(results, parts, strict=True):
                result[start:stop] = part
            progress(stop)
        return results


def _capacity(computation: Computation) -> int:
    batched = (each for each in computation.tensors() if BATCH in each.shape and each.op not in VIEWS)
    rows = _MAX_BATCH_VALUES // max(graph.fixed_size(each.shape) for each in batched)
    return min(1 << max(rows.bit_length() - 1, 0), _MAX_CAPACITY)
