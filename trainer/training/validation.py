"""Validation on a device with memory of its own. The rows stay there, and only sums come back.

A small network's validation would otherwise spend its time in transfers, several for each batch.
"""

from collections.abc import Callable

import numpy as np

from trainer import graph
from trainer.backends import Backend, Program
from trainer.datasets import Examples
from trainer.graph import BATCH, Computation, Tensor
from trainer.model.definition import Definition
from trainer.model.inference import Inference, capacity_of
from trainer.model.scoring import deciding_as
from trainer.tasks.sums import Sums, sums_of
from trainer.training.history import Record
from trainer.training.step import Step

# More rows than this keep a device busy for far longer than their transfers take.
_MOST_BYTES = 64 << 20
# Few batches, since each is a round trip, and yet no tensor over 32 MiB.
_MOST_BATCH_VALUES = 2**23


class ValidationGraph:
    """The sums of a batch of up to `most_rows` rows that lie in variables, under the averaged weights."""

    def __init__(self, scoring: Computation, step: Step, sums: Sums, most_rows: int, is_full: bool) -> None:
        self.is_full, self.ranks, self.average = is_full, is_full and sums.ranks, step.average
        self.stored = {
            each.name: graph.variable(
                f"validation.{each.name}", graph.concrete(each.shape, most_rows), each.dtype
            )
            for each in scoring.inputs
        }
        start = graph.placeholder("start", (), "int")
        rows = start + graph.arange(BATCH)

        def resident(tensor: Tensor) -> Tensor:
            if tensor.op == "placeholder":
                return graph.take(self.stored[tensor.name], rows)
            return step.average.variables.get(tensor, tensor)

        *_, estimates, losses, weights = scoring.rewritten(resident).outputs
        terms = sums.terms(estimates, graph.take(self.stored["targets"], rows))
        self.shape = len(terms), terms[0].size(1)
        totals = graph.concat([(losses * weights)[:, None], weights[:, None], *terms], 1).sum(0)
        self.computation = Computation([start], [totals, *[estimates] * self.ranks])
        self.capacity = capacity_of(scoring, _MOST_BATCH_VALUES, most_rows)


def validation_graph(
    definition: Definition,
    inference: Inference,
    step: Step,
    examples: Examples,
    most_rows: int,
    is_full: bool,
) -> ValidationGraph | None:
    """None where the host is to score. Unless `is_full`, an epoch's only metric is the task's main one."""
    preprocessing = examples.preprocessing
    if not inference.backend.has_own_memory or not len(examples) or step.lengths or step.computes_validation:
        return None
    if preprocessing.target.heads or preprocessing.kind == "series":
        return None
    scoring = inference.scorer_of(examples).scoring
    if most_rows * sum(each.bytes() for each in scoring.inputs) > _MOST_BYTES:
        return None
    sums = sums_of(deciding_as(definition, examples.task), examples.targets(), "")
    return ValidationGraph(scoring, step, sums, most_rows, is_full) if sums else None


class DeviceValidation:
    """Gives an epoch's scores for the examples that were last loaded."""

    def __init__(self, built: ValidationGraph, backend: Backend, positive: str) -> None:
        self._graph, self._backend, self._positive = built, backend, positive
        self._program: Program = backend.compile(built.computation, built.capacity)

    def load(self, examples: Examples, on_host: Callable[[], Record]) -> "DeviceValidation":
        """`on_host` scores the same examples in float64, for an epoch in which a sum is not finite."""
        self._on_host = on_host
        for name, variable in self._graph.stored.items():
            values = examples.take(name)
            self._backend.write(variable, np.resize(values, (variable.size(0), *values.shape[1:])))
        sums = sums_of(examples.task, examples.targets(), self._positive)
        assert sums
        self._sums, self._count, self._names = sums, len(examples), examples.task.metric_names
        return self

    def __call__(self) -> Record:
        self._graph.average.catch_up(self._backend)
        capacity = self._graph.capacity
        batches = [
            self._program.run(start, rows=min(capacity, self._count - start))
            for start in range(0, self._count, capacity)
        ]
        totals = np.array([batch[0] for batch in batches], np.float64).sum(axis=0)
        if not np.isfinite(totals).all():
            # One far row's squared error can overflow float32 though the loss is sound.
            return self._on_host()
        estimates = np.concatenate([batch[1] for batch in batches]) if self._graph.ranks else None
        metrics = self._sums.metrics(totals[2:].reshape(self._graph.shape), estimates)
        names = self._names if self._graph.is_full else self._names[:1]
        return {"validation_loss": float(totals[0] / max(totals[1], 1e-30))} | {
            name: metrics[name] for name in names
        }
