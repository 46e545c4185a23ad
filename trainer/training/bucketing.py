"""Training on batches of like lengths, each with the shortest program that it fits."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from trainer import graph
from trainer.backends.interface import Array, Backend, Program, Timing
from trainer.graph import Tensor
from trainer.layers.losses import RowLosses


class Grouping:
    """Rearranges an epoch's random order, and adds no randomness of its own."""

    def __init__(self, lengths: Sequence[int], rows: Array, row_lengths: Array, batch_size: int) -> None:
        self.lengths = tuple(lengths)
        self._batch_size = batch_size
        self._buckets = np.zeros(rows.max() + 1, np.uint8)
        self._buckets[rows] = len(lengths) - 1 - np.searchsorted(self.lengths[::-1], row_lengths)

    def regrouped(self, order: Array) -> tuple[Array, Array]:
        """The new order, and each batch's index into `lengths`.

        A bucket's rows are batched as they come, and those left over join the next longer bucket. A batch
        takes the turn of its middle row, which spreads each length evenly. A short last batch stays as it is.
        """
        size = self._batch_size
        whole = len(order) // size * size
        batches = np.argsort(~self._buckets[order[:whole]], kind="stable").reshape(-1, size)
        turns = np.argsort(batches[:, size // 2])
        order = np.concatenate([order[batches[turns].reshape(-1)], order[whole:]])
        return order, np.minimum.reduceat(self._buckets[order], np.arange(0, len(order), size))


class ByLength(Program):
    """The step, as one program for each of a grouping's lengths."""

    def __init__(
        self, programs: Sequence[Program], grouping: Grouping, backend: Backend, counter: Tensor
    ) -> None:
        self._programs = programs
        self._grouping = grouping
        self._backend = backend
        self._counter = counter
        self._turns: list[int] = []
        self._rows_run = [0] * len(programs)

    def regrouping(self, shuffle: Program, order: Tensor) -> Program:
        """What starts an epoch, in place of `shuffle` alone."""

        def start_epoch() -> None:
            shuffle.run()
            regrouped, turns = self._grouping.regrouped(self._backend.read(order))
            self._backend.write(order, regrouped)
            self._turns = turns.tolist()

        return OnHost(start_epoch)

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        done = int(self._backend.read(self._counter)) % len(self._turns)
        for index, alike in itertools.groupby(self._turns[done : done + steps]):
            count = len(list(alike))
            self._programs[index].run(rows=rows, steps=count)
            self._rows_run[index] += rows * count
        return []

    def profile(self) -> Callable[[], list[Timing]]:
        reports = [program.profile() for program in self._programs]
        self._rows_run = [0] * len(reports)

        def report() -> list[Timing]:
            fractions = [rows / max(sum(self._rows_run), 1) for rows in self._rows_run]
            return [
                each._replace(seconds=each.seconds * fraction, floor=each.floor * fraction)
                for timings, fraction in zip(reports, fractions, strict=True)
                if fraction
                for each in timings()
            ]

        return report


class OnHost(Program):
    """A function in the place of a program."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        self._function()
        return []


class SteadyMean:
    """Divides a batch's loss by the weight of an average batch, over about the last epoch.

    Rows of like lengths often have like weights: as many steps, or one class. Dividing by the batch's own
    weight would cancel them. `updates` joins the training step, and its variables belong in a checkpoint.
    """

    def __init__(self, counter: Tensor, steps_per_epoch: int) -> None:
        self._counter = counter
        self._steps_per_epoch = steps_per_epoch
        self.updates: dict[Tensor, Tensor] = {}

    def mean(self, losses: RowLosses) -> Tensor:
        if losses.weights is None:
            return losses.mean()
        rows, before = graph.row_count().cast("float"), graph.variable(f"row_weight.{len(self.updates)}")
        steps = graph.minimum(self._counter.cast("float") + 1, self._steps_per_epoch)
        usual = self.updates[before] = before + (losses.total_weight() / rows - before) / steps
        return losses.total() * (1 / graph.maximum(usual * rows, 1e-30))
