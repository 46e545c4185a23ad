"""A backend whose programs share each batch among ranks, so that callers see only whole batches."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from trainer import graph
from trainer.backends import Backend, Program
from trainer.backends.interface import Array, Scratch, Timing
from trainer.graph import BATCH, Computation, Tensor
from trainer.parallel.rewriting import shared_computation


class SharedBackend(Backend):
    """Rank r computes rows r, r + count, ... of each batch. Every rank holds all the variables."""

    def __init__(self, local: Backend, rank: int, count: int, all_reduce: Callable[[Array], None]) -> None:
        self.local = local
        self.rank = rank
        self.count = count
        self.all_reduce = all_reduce
        self.description = f"{local.description} on each of {count} ranks"
        self.advice = local.advice

    def compile(self, computation: Computation, capacity: int = 1, scratch: Scratch | None = None) -> Program:
        if not any(BATCH in tensor.shape for tensor in computation.tensors()):
            return self.local.compile(computation, capacity, scratch)
        return _SharedProgram(self, computation, capacity, scratch)

    def write(self, variable: Tensor, values: ArrayLike) -> None:
        self.local.write(variable, values)

    def read(self, variable: Tensor) -> Array:
        return self.local.read(variable)

    def view(self, variable: Tensor) -> Array:
        return self.local.view(variable)

    def fill(self, variable: Tensor, filler: Callable[[Array], None]) -> None:
        self.local.fill(variable, filler)

    def write_rows(self, variable: Tensor, start: int, values: Array) -> None:
        self.local.write_rows(variable, start, values)

    def room_beside(self, computation: Computation, capacity: int) -> float:
        # Ranks may share a device.
        return self.local.room_beside(computation, -(-capacity // self.count)) / self.count

    def bind(self, variable: Tensor, values: Array) -> None:
        self.local.bind(variable, values)


class _SharedProgram(Program):
    """A program cannot run with no rows, so a rank left without any runs one and contributes zeros."""

    def __init__(
        self, backend: SharedBackend, computation: Computation, capacity: int, scratch: Scratch | None
    ) -> None:
        self.backend = backend
        self.computation = computation
        self.rows = 0
        self.all_rows = graph.variable("all_rows", (), "int")
        shared = shared_computation(computation, backend.rank, backend.count, self.all_rows, self._all_reduce)
        self.local = backend.local.compile(shared, -(-capacity // backend.count), scratch)

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        if rows != self.rows:
            self.rows = rows
            self.backend.write(self.all_rows, rows)
        own = np.arange(self.backend.rank, rows, self.backend.count)
        if not len(own):
            own = np.array([0])
        shares = [
            np.take(values, own, tensor.shape.index(BATCH)) if BATCH in tensor.shape else values
            for tensor, values in zip(self.computation.inputs, inputs, strict=True)
        ]
        outputs = self.local.run(*shares, rows=len(own), steps=steps)
        return [
            self._all_rows_of(tensor, values, own) if BATCH in tensor.shape else values
            for tensor, values in zip(self.computation.outputs, outputs, strict=True)
        ]

    def profile(self) -> Callable[[], list[Timing]]:
        return self.local.profile()

    def _all_rows_of(self, tensor: Tensor, share: Array, own: Array) -> Array:
        whole = np.zeros(graph.concrete(tensor.shape, self.rows), share.dtype)
        whole.swapaxes(0, tensor.shape.index(BATCH))[own] = share.swapaxes(0, tensor.shape.index(BATCH))
        self._all_reduce(whole.reshape(-1))
        return whole

    def _all_reduce(self, values: Array) -> None:
        if self.backend.rank >= self.rows:
            values[...] = 0
        self.backend.all_reduce(values)
