"""A running mean of the weights, which is steadier than the weights of any one step."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from trainer import graph
from trainer.backends import Backend
from trainer.graph import Tensor
from trainer.layers import Network


class WeightAverage:
    """The plain mean of the first `steps` steps, and then an exponential one that reaches as far back.

    `updates` joins the training step, and `state` belongs in a checkpoint. With no `steps`, both are empty.
    """

    def __init__(self, network: Network, changes: Mapping[Tensor, Tensor], counter: Tensor, steps: float):
        self._counter = counter
        changing = [weight.variable for weight in network.weights.values() if weight.variable in changes]
        self.variables = {
            weight: graph.variable(f"average.{weight.name}", graph.concrete(weight.shape, 0))
            for weight in (changing if steps > 1 else ())
        }
        """The one with each weight's mean."""
        share = 1 / graph.minimum(counter.cast("float") + 1, steps)
        self.updates = {
            mean: mean + (changes[weight] - mean) * share for weight, mean in self.variables.items()
        }
        self.state = {mean.name: mean for mean in self.variables.values()}

    def means(self, backend: Backend) -> Mapping[Tensor, Tensor]:
        """The variable with the mean of each weight that has one. None has before the first step."""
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
