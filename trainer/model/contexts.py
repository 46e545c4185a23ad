"""What a language model remembers of some texts that grow by a token at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from trainer import graph
from trainer.backends.interface import Array
from trainer.graph import BATCH, Computation, Tensor
from trainer.graph.loops import stacked, transitions
from trainer.layers import Network
from trainer.model.definition import network_input
from trainer.model.model import Model

# These mix steps only through a scan's state, or not at all. Any other layer gets a whole window.
_STEPWISE = frozenset(
    {"embedding", "linear", "lstm", "gru", "rnn", "layer_norm", "rms_norm", "l2_norm", "dropout", "drop_path"}
    | {"relu", "leaky_relu", "clipped_relu", "tanh", "sigmoid", "gelu", "silu", "hard_swish"}
    | {"softmax", "log_softmax", "add", "subtract", "multiply", "concat", "residual"}
)


class Context(ABC):
    """Starts as one empty text."""

    def __init__(self, model: Model, computation: Computation, most_texts: int) -> None:
        self._capacity = min(most_texts, model.inference.capacity)
        self._lock = model.inference.lock
        with self._lock:
            self._program = model.inference.backend.compile(computation, self._capacity)

    @abstractmethod
    def read(self, tokens: Array) -> Array:
        """Add (texts, steps) tokens. Returns the logits of each text's next token."""

    @abstractmethod
    def keep(self, texts: Array) -> None:
        """Go on with the texts of these indexes, which may repeat."""

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        batches = []
        for start in range(0, len(inputs[0]), self._capacity):
            batch = [each[start : start + self._capacity] for each in inputs]
            with self._lock:
                batches.append(self._program.run(*batch, rows=len(batch[0])))
        return batches[0] if len(batches) == 1 else list(map(np.concatenate, zip(*batches, strict=True)))


class CarriedState(Context):
    """A recurrent network, run for one step from its last state. Every token costs the same."""

    def __init__(self, model: Model, most_texts: int) -> None:
        network = Network(model.definition.layers)
        network.weights = model.network.weights
        token = graph.placeholder("input", (BATCH, 1), "int")
        logits = network.build(token).output[:, 0]
        scans = [each for each in graph.ancestors([logits]) if each.op == "scan"]
        new_states = [stacked(scan, update)[0] for scan in scans for _, update in transitions(scan)]
        carries = [carry for scan in scans for carry, _ in transitions(scan)]
        states = {each: graph.placeholder(f"state_{index}", each.shape) for index, each in enumerate(carries)}

        def unrolled(tensor: Tensor) -> Tensor:
            if tensor.op == "carry":
                return states[tensor]
            if tensor.op == "step":
                return tensor.inputs[0][0]
            return tensor.inputs[1][None] if tensor.op == "stacked" else tensor

        step = Computation([token, *states.values()], [logits, *new_states]).rewritten(unrolled)
        super().__init__(model, step, most_texts)
        self._states: list[Array] = [np.zeros(graph.concrete(each.shape, 1), np.float32) for each in states]

    def read(self, tokens: Array) -> Array:
        for step in range(tokens.shape[1]):
            logits, *self._states = self._run([tokens[:, step : step + 1], *self._states])
        return logits

    def keep(self, texts: Array) -> None:
        self._states = [state[texts] for state in self._states]


class SlidingWindow(Context):
    """Any causal network, run on the last tokens of each text: as many as it saw in training."""

    def __init__(self, model: Model, most_texts: int) -> None:
        preprocessing = model.definition.preprocessing
        raw, encoded = network_input(preprocessing, model.network)
        last = graph.placeholder("last", (BATCH,), "int")
        logits = graph.take(model.network.build(encoded).output, last, axis=1, paired=1)
        super().__init__(model, Computation([*raw.values(), last], [logits]), most_texts)
        (self._window,) = preprocessing.array_shape
        self._tokens: Array = np.zeros((1, 0), np.int32)

    def read(self, tokens: Array) -> Array:
        self._tokens = np.concatenate([self._tokens, tokens], axis=1)[:, -self._window :]
        texts, steps = self._tokens.shape
        filled = np.pad(self._tokens, ((0, 0), (0, self._window - steps)))
        return self._run([filled, np.full(texts, steps - 1)])[0]

    def keep(self, texts: Array) -> None:
        self._tokens = self._tokens[texts]


def open_context(model: Model, most_texts: int) -> Context:
    layers = model.network.summary(network_input(model.definition.preprocessing, model.network)[1])
    is_stepwise = all(layer.kind in _STEPWISE for layer in layers)
    return (CarriedState if is_stepwise else SlidingWindow)(model, most_texts)
