"""Activations and dropout: layers that keep the shape and have no weights."""

import math

from trainer import graph
from trainer.config import specs
from trainer.graph import BATCH, Shape, Tensor
from trainer.graph.operations import copy
from trainer.layers.masks import HIDDEN_SCORE, filled
from trainer.layers.scope import Scope


def relu(config: specs.ReluConfig, x: Tensor, scope: Scope) -> Tensor:
    return graph.maximum(x, 0)


def leaky_relu(config: specs.LeakyReluConfig, x: Tensor, scope: Scope) -> Tensor:
    return graph.where(x > 0, x, x * config.alpha)


def clipped_relu(config: specs.ClippedReluConfig, x: Tensor, scope: Scope) -> Tensor:
    return graph.clip(x, 0, config.ceiling)


def tanh(config: specs.TanhConfig, x: Tensor, scope: Scope) -> Tensor:
    return graph.tanh(x)


def sigmoid(config: specs.SigmoidConfig, x: Tensor, scope: Scope) -> Tensor:
    return graph.sigmoid(x * config.alpha)


def gelu(config: specs.GeluConfig, x: Tensor, scope: Scope) -> Tensor:
    probability = graph.erf(x * math.sqrt(0.5)) * 0.5 + 0.5

    def gradient(upstream: Tensor, result: Tensor) -> list[Tensor]:
        # The forward pass then keeps this one tensor in memory, and not both of those that it is made of.
        return [upstream * copy(probability + x * graph.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))]

    return graph.with_gradient(x * probability, [x], gradient)


def silu(config: specs.SiluConfig, x: Tensor, scope: Scope) -> Tensor:
    def gradient(upstream: Tensor, result: Tensor) -> list[Tensor]:
        # Computing the sigmoid again is quicker than keeping it in memory.
        gate = graph.sigmoid(x)
        return [upstream * (gate * (x * (1 - gate) + 1))]

    return graph.with_gradient(x * graph.sigmoid(x), [x], gradient)


def hard_swish(config: specs.HardSwishConfig, x: Tensor, scope: Scope) -> Tensor:
    return x * graph.clip(x + 3, 0, 6) * (1 / 6)


def softmax(config: specs.SoftmaxConfig, x: Tensor, scope: Scope) -> Tensor:
    return softmax_of(_with_choices(x, scope))


def log_softmax(config: specs.LogSoftmaxConfig, x: Tensor, scope: Scope) -> Tensor:
    shifted, _, excess = exponentials(_with_choices(x, scope))
    return graph.with_gradient(
        shifted - graph.log1p(excess),
        [x],
        lambda upstream, result: [upstream - graph.exp(result) * upstream.sum(-1, keepdims=True)],
    )


def dropout(config: specs.DropoutConfig, x: Tensor, scope: Scope) -> Tensor:
    return dropped(x, config.probability, scope)


def drop_path(config: specs.DropPathConfig, x: Tensor, scope: Scope) -> Tensor:
    return dropped(x, config.probability, scope, (BATCH, *[1] * (x.ndim - 1)))


def dropped(x: Tensor, probability: float, scope: Scope, mask_shape: Shape | None = None) -> Tensor:
    """In training, zero a share of the values and scale the others up. A smaller mask repeats to fit."""
    if not scope.training or not probability:
        return x
    is_kept = scope.uniform(mask_shape or x.shape) >= probability
    return graph.where(is_kept, x * (1 / (1 - probability)), 0)


def exponentials(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logits less their largest, the exponentials of those, and how far their sum exceeds one.

    The excess is summed apart from the one, which would round away the loss of a confident prediction.
    """
    shifted = logits - logits.max(-1, keepdims=True)
    powers, is_largest = graph.exp(shifted), graph.equal(shifted, 0)
    ties = is_largest.cast("float").sum(-1, keepdims=True) - 1
    return shifted, powers, graph.where(is_largest, 0, powers).sum(-1, keepdims=True) + ties


def softmax_of(logits: Tensor) -> Tensor:
    powers = graph.exp(logits - logits.max(-1, keepdims=True))
    return graph.with_gradient(
        powers * (1 / powers.sum(-1, keepdims=True)),
        [logits],
        lambda upstream, result: [result * (upstream - (upstream * result).sum(-1, keepdims=True))],
    )


def _with_choices(x: Tensor, scope: Scope) -> Tensor:
    """Over a single value a softmax is constant, and nothing before it could learn."""
    if x.shape[-1] == 1:
        raise scope.needs("two or more values in the last axis", "For one yes/no output, use sigmoid.")
    return filled(x, scope.lengths, HIDDEN_SCORE) if x.ndim == 2 else x
