"""Batch and layer normalization, with closed-form gradients."""

from collections.abc import Sequence

from trainer import graph
from trainer.config import Spec
from trainer.graph import Tensor
from trainer.layers.initializers import ones, zeros
from trainer.layers.scope import Scope


def batch_norm(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    if scope.build.batch_size == 1 and graph.fixed_size(x.shape[:-1]) == 1 and not scope.node.frozen:
        raise scope.error("batch_norm has nothing to average in batches of one row. Use layer_norm.")
    scale, bias = _scale_and_bias(x, scope)
    running_mean = scope.statistic("running_mean", (x.size(-1),), zeros)
    running_variance = scope.statistic("running_variance", (x.size(-1),), ones)
    if not scope.training or scope.node.frozen:
        return (x - running_mean) * (scale / graph.sqrt(running_variance + config.epsilon)) + bias

    axes = range(x.ndim - 1)
    count = graph.row_count().cast("float") * graph.fixed_size(x.shape[:-1])
    mean, variance = _channel_moments(x)
    # A lone value says nothing about the spread, so it leaves the statistics as they are.
    least = scope.build.least_momentum
    momentum = graph.where(
        count > 1, config.momentum if least is None else graph.maximum(least, config.momentum), 0.0
    )
    unbiased = variance * (count / graph.maximum(count - 1, 1))
    for running, seen in ((running_mean, mean), (running_variance, unbiased)):
        latest = scope.build.updates.get(running, running)
        scope.build.updates[running] = latest + (seen - latest) * momentum

    inverse_deviation = 1 / graph.sqrt(variance + config.epsilon)
    gain = scale * inverse_deviation
    centred = x - mean

    def gradient(upstream: Tensor, result: Tensor) -> Sequence[Tensor]:
        of_bias = upstream.sum(axes)
        of_scale = (upstream * centred).sum(axes) * inverse_deviation
        along_input = centred * (of_scale * inverse_deviation / count)
        return (upstream - of_bias / count - along_input) * gain, of_scale, of_bias

    return graph.with_gradient(graph.bounded(centred * gain + bias), [x, scale, bias], gradient)


def layer_norm(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    if x.shape[-1] == 1:
        raise scope.needs("two or more values in the last axis", "One alone would always become zero.")
    scale, bias = _scale_and_bias(x, scope)
    centred = x - x.mean(-1, keepdims=True)
    inverse_deviation = 1 / graph.sqrt((centred * centred).mean(-1, keepdims=True) + config.epsilon)

    def gradient(upstream: Tensor, normalized: Tensor) -> Sequence[Tensor]:
        along_input = normalized * (upstream * normalized).mean(-1, keepdims=True)
        return [(upstream - upstream.mean(-1, keepdims=True) - along_input) * inverse_deviation]

    return graph.with_gradient(graph.bounded(centred * inverse_deviation), [x], gradient) * scale + bias


def _scale_and_bias(x: Tensor, scope: Scope) -> tuple[Tensor, Tensor]:
    return scope.parameter("scale", (x.size(-1),), ones), scope.parameter("bias", (x.size(-1),), zeros)


def _channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance in one full pass. A rough mean comes off first, or the squares would cancel."""
    axes = range(x.ndim - 1)
    sample = x
    for axis in axes[1:]:
        if x.size(axis) > 2:
            sample = sample.slice(axis, x.size(axis) // 4, 2, x.size(axis) // 2)
    rough_mean = sample.mean(axes)
    shifted = x - rough_mean
    remainder = shifted.mean(axes)
    return rough_mean + remainder, graph.maximum((shifted * shifted).mean(axes) - remainder * remainder, 0)
