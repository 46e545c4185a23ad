"""Recurrent layers, with PyTorch's formulas and order of gates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.graph import BATCH, Tensor
from trainer.layers.activations import dropped
from trainer.layers.dense import require_sequence
from trainer.layers.initializers import Array, Initializer, Sizes, glorot_uniform, uniform, zeros
from trainer.layers.masks import real_steps
from trainer.layers.scope import Scope


@dataclass(frozen=True)
class Cell:
    """One kind of step. It takes the state and the projections of the input and of the hidden state."""

    step: Callable[[Sequence[Tensor], Tensor, Tensor], Sequence[Tensor]]
    gates: int
    states: int = 1
    input_bias: Initializer = zeros
    sums_projections: bool = True
    """Whether the step only adds the two projections, so that both biases can stay outside the loop."""


def _lstm_step(state: Sequence[Tensor], from_input: Tensor, from_hidden: Tensor) -> Sequence[Tensor]:
    admit, forget, candidate, emit = graph.split(from_input + from_hidden, 4)
    memory = graph.sigmoid(forget) * state[1] + graph.sigmoid(admit) * graph.tanh(candidate)
    return graph.sigmoid(emit) * graph.tanh(memory), memory


def _gru_step(state: Sequence[Tensor], from_input: Tensor, from_hidden: Tensor) -> Sequence[Tensor]:
    seen, recalled = graph.split(from_input, 3), graph.split(from_hidden, 3)
    reset = graph.sigmoid(seen[0] + recalled[0])
    keep = graph.sigmoid(seen[1] + recalled[1])
    candidate = graph.tanh(seen[2] + reset * recalled[2])
    return [candidate + keep * (state[0] - candidate)]


def _tanh_step(state: Sequence[Tensor], from_input: Tensor, from_hidden: Tensor) -> Sequence[Tensor]:
    return [graph.tanh(from_input + from_hidden)]


def _relu_step(state: Sequence[Tensor], from_input: Tensor, from_hidden: Tensor) -> Sequence[Tensor]:
    return [graph.maximum(from_input + from_hidden, 0)]


def _open_forget_gate(shape: Sizes, random: "np.random.Generator") -> Array:
    """A bias of one on the forget gate lets early gradients reach far back."""
    return np.array([0, 1, 0, 0], np.float32).repeat(shape[0] // 4)


_CELLS = {
    "lstm": Cell(_lstm_step, gates=4, states=2, input_bias=_open_forget_gate),
    "gru": Cell(_gru_step, gates=3, sums_projections=False),
    "tanh": Cell(_tanh_step, gates=1),
    "relu": Cell(_relu_step, gates=1),
}


def recurrent(
    config: specs.LstmConfig | specs.GruConfig | specs.RnnConfig, x: Tensor, scope: Scope
) -> Tensor:
    require_sequence(x, scope)
    cell = _CELLS[config.activation if isinstance(config, specs.RnnConfig) else scope.node.kind]
    directions = ["forward", "backward"] if config.bidirectional else ["forward"]
    for level in range(1, config.num_layers + 1):
        if level > 1:
            x = dropped(x, config.dropout, scope)
        histories = [_sweep(cell, x, config.hidden_size, direction, level, scope) for direction in directions]
        x = graph.concat(histories, -1).permute(1, 0, 2)
    if config.return_sequence:
        return x
    scope.lengths = None
    return graph.concat([history[end] for history, end in zip(histories, (-1, 0), strict=False)], -1)


def _sweep(cell: Cell, x: Tensor, size: int, direction: str, level: int, scope: Scope) -> Tensor:
    """The hidden state after each step, as (steps, batch, size)."""
    prefix, width, limit = f"{direction}_{level}_", cell.gates * size, size**-0.5
    input_weight = scope.parameter(f"{prefix}input_weight", (x.size(-1), width), glorot_uniform)
    hidden_weight = scope.parameter(f"{prefix}hidden_weight", (size, width), uniform(-limit, limit))
    input_bias = scope.parameter(f"{prefix}input_bias", (width,), cell.input_bias)
    hidden_bias = scope.parameter(f"{prefix}hidden_bias", (width,), zeros)

    def body(state: Sequence[Tensor], slices: Sequence[Tensor]) -> Sequence[Tensor]:
        from_hidden = state[0] @ hidden_weight
        new = cell.step(state, slices[0], from_hidden if cell.sums_projections else from_hidden + hidden_bias)
        if scope.lengths is None:
            return new
        # Padding leaves the state as it is: the last real one going forward, and zeros going backward.
        return [graph.where(slices[1] > 0, after, before) for after, before in zip(new, state, strict=True)]

    bias = input_bias + hidden_bias if cell.sums_projections else input_bias
    sequences = [x.permute(1, 0, 2) @ input_weight + bias]
    if scope.lengths is not None:
        sequences.append(real_steps(scope.lengths, x.size(1)).cast("float").permute(1, 0)[..., None])
    start = [graph.full((BATCH, size), 0) for _ in range(cell.states)]
    return graph.scan(body, start, sequences, reverse=direction == "backward")[0]
