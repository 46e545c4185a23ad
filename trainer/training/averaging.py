"""A running mean of the weights, which is steadier than the weights of any one step."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from trainer import graph
from trainer.backends import Backend, Program
from trainer.graph import Computation, Tensor
from trainer.graph.operations import copy
from trainer.layers import Network
from trainer.training.sparse import Rows


class WeightAverage:
    """The plain mean of the first `steps` steps, and then an exponential one that reaches as far back.

    `updates` joins the training step, and `state` belongs in a checkpoint. With no `steps`, both are empty.
    `lazy` has the rows and new values of the embeddings of which a step touches only some rows.
    """

    def __init__(
        self,
        network: Network,
        changes: Mapping[Tensor, Tensor],
        counter: Tensor,
        steps: float,
        lazy: Mapping[Tensor, tuple[Rows, Tensor]] | None = None,
    ):
        self._counter, self._steps = counter, steps
        changing = [weight.variable for weight in network.weights.values() if weight.variable in changes]
        self.variables = {
            weight: graph.weight_state(f"average.{weight.name}", weight)
            for weight in (changing if steps > 1 else ())
        }
        """The one with each weight's mean. Call `catch_up` before reading them."""
        share = 1 / graph.minimum(counter.cast("float") + 1, steps)
        self.updates: dict[Tensor, Tensor] = {}
        derived = {}
        for weight, mean in self.variables.items():
            if lazy and weight in lazy:
                derived[mean] = self._follow_rows(weight, *lazy[weight], 1 - share)
            else:
                self.updates[mean] = mean + (changes[weight] - mean) * share
        self.state = {variable.name: variable for variable in self.updates}
        self.derived = Computation(updates=derived)
        """Fills in the means of the lazy embeddings, which follow from the state."""
        self._programs: dict[Backend, Program] = {}

    def _follow_rows(self, weight: Tensor, rows: Rows, moved: Tensor, kept: Tensor) -> Tensor:
        """Add a lazy embedding's updates, and return its mean.

        While a row rests, the lag of its mean behind it only shrinks by known factors. So a row stores its
        lag and the step at which it had it, and its mean is what it would be if every step had updated it.
        """
        lag = graph.weight_state(f"average_lag.{weight.name}", weight)
        time = graph.variable(f"average_time.{weight.name}", (weight.size(0), 1), "int")
        before = rows.read(lag) * copy(self._kept_since(rows.read(time)))
        self.updates[lag] = rows.written(lag, (before - (moved - rows.read(weight))) * kept)
        self.updates[time] = rows.written(time, (self._counter + 1).broadcast((moved.size(0), 1)))
        return weight + lag * self._kept_since(time)

    def _kept_since(self, time: Tensor) -> Tensor:
        """The product of what each step from `time` until now has kept of the mean."""
        now, plain = self._counter, min(int(self._steps), 2**31 - 1)
        first, last = (graph.minimum(each, plain).cast("float") for each in (time, graph.maximum(now, 1)))
        later = (graph.maximum(now, plain) - graph.maximum(time, plain)).cast("float")
        return first / last * graph.exp(later * math.log1p(-1 / self._steps))

    def catch_up(self, backend: Backend) -> None:
        if self.derived.updates:
            if backend not in self._programs:
                self._programs[backend] = backend.compile(self.derived)
            self._programs[backend].run()

    def means(self, backend: Backend) -> Mapping[Tensor, Tensor]:
        """The variable with the mean of each weight that has one. None has before the first step."""
        self.catch_up(backend)
        return self.variables if self.variables and backend.read(self._counter) > 0 else {}

    @contextmanager
    def in_place(self, backend: Backend) -> Iterator[None]:
        """Let the network's weights hold their means during the block."""

        def swap() -> None:
            # One tensor at a time, so that there is never a copy of them all.
            for weight, mean in means.items():
                values = backend.read(weight)
                backend.write(weight, backend.view(mean))
                backend.write(mean, values)
                del values

        means = self.means(backend)
        swap()
        try:
            yield
        finally:
            swap()
