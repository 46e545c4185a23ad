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
        self._means = {
            weight: graph.variable(f"average.{weight.name}", graph.concrete(weight.shape, 0))
            for weight in (changing if steps > 1 else ())
        }
        share = 1 / graph.minimum(counter.cast("float") + 1, steps)
        self.updates = {mean: mean + (changes[weight] - mean) * share for weight, mean in self._means.items()}
        self.state = {mean.name: mean for mean in self._means.values()}

    @contextmanager
    def in_place(self, backend: Backend) -> Iterator[None]:
        """Let the network's weights hold their means during the block."""
        has_begun = bool(self._means) and backend.read(self._counter) > 0
        latest = {weight: backend.read(weight) for weight in self._means if has_begun}
        try:
            for weight in latest:
                backend.write(weight, backend.read(self._means[weight]))
            yield
        finally:
            for weight, values in latest.items():
                backend.write(weight, values)
