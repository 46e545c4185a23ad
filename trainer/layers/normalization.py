"""Normalization layers, with closed-form gradients."""

from collections.abc import Sequence

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.graph import BATCH, Tensor
from trainer.layers.initializers import ones, zeros
from trainer.layers.masks import filled, row_counts
from trainer.layers.scope import Scope


def batch_norm(config: specs.BatchNormConfig, x: Tensor, scope: Scope) -> Tensor:
    if scope.build.batch_size == 1 and graph.fixed_size(x.shape[:-1]) == 1 and not scope.node.frozen:
        raise scope.error("batch_norm has nothing to average in batches of one row. Use layer_norm.")
    scale, bias = _scale_and_bias(x, scope)
    running_mean = scope.statistic("running_mean", (x.size(-1),), zeros)
    running_variance = scope.statistic("running_variance", (x.size(-1),), ones)
    if not scope.training or scope.node.frozen:
        return (x - running_mean) * (scale / graph.sqrt(running_variance + config.epsilon)) + bias

    axes = range(x.ndim - 1)
    if scope.lengths is None:
        count = graph.row_count().cast("float") * graph.fixed_size(x.shape[:-1])
        mean, variance = _channel_moments(x)
    else:
        # This also stops the gradient below, which is not zero at padding.
        x = filled(x, scope.lengths)
        count = graph.maximum(row_counts(x, scope.lengths).sum(), 1)
        mean = x.sum(axes) / count
        variance = filled((x - mean) * (x - mean), scope.lengths).sum(axes) / count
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


def layer_norm(config: specs.LayerNormConfig, x: Tensor, scope: Scope) -> Tensor:
    if x.shape[-1] == 1:
        raise scope.needs("two or more values in the last axis", "One alone would always become zero.")
    scale, bias = _scale_and_bias(x, scope)
    centred = x - x.mean(-1, keepdims=True)
    inverse_deviation = 1 / graph.sqrt((centred * centred).mean(-1, keepdims=True) + config.epsilon)

    def gradient(upstream: Tensor, normalized: Tensor) -> Sequence[Tensor]:
        along_input = normalized * (upstream * normalized).mean(-1, keepdims=True)
        return [(upstream - upstream.mean(-1, keepdims=True) - along_input) * inverse_deviation]

    return graph.with_gradient(graph.bounded(centred * inverse_deviation), [x], gradient) * scale + bias


def group_norm(config: specs.GroupNormConfig, x: Tensor, scope: Scope) -> Tensor:
    channels, groups = x.size(-1), config.groups
    if channels % groups:
        raise scope.needs(f"channels that divide into {groups} groups")
    count = graph.fixed_size(x.shape) // groups
    if count == 1:
        raise scope.needs("two or more values in each group", "One alone would always become zero.")
    scale, bias = _scale_and_bias(x, scope)
    places = range(1, x.ndim - 1)
    x, lengths = filled(x, scope.lengths), scope.lengths
    counts = count if lengths is None else graph.maximum(row_counts(x, lengths), 1) * (channels // groups)
    fraction = 1 / (counts.reshape(BATCH, 1) if isinstance(counts, Tensor) else counts)

    # Sums over the places come first, since they run along whole vectors of channels whatever a group's size.
    def group_mean(channel_sums: Tensor) -> Tensor:
        means = channel_sums.reshape(BATCH, groups, -1).sum(-1) * fraction
        of_channel = graph.constant(np.arange(channels) // (channels // groups))
        return graph.take(means, of_channel, axis=1).reshape(channel_sums.shape)

    centred = filled(x - group_mean(x.sum(places, keepdims=True)), lengths)
    variance = group_mean((centred * centred).sum(places, keepdims=True))
    inverse_deviation = 1 / graph.sqrt(variance + config.epsilon)
    gain = scale * inverse_deviation

    def gradient(upstream: Tensor, result: Tensor) -> Sequence[Tensor]:
        of_bias = upstream.sum(places, keepdims=True)
        of_scale = (upstream * centred).sum(places, keepdims=True) * inverse_deviation
        along_input = group_mean(of_scale * scale) * inverse_deviation * inverse_deviation
        offset = group_mean(of_bias * scale) * inverse_deviation
        rows = range(x.ndim - 1)
        return upstream * gain - centred * along_input - offset, of_scale.sum(rows), of_bias.sum(rows)

    return graph.with_gradient(graph.bounded(centred * gain + bias), [x, scale, bias], gradient)


def rms_norm(config: specs.RmsNormConfig, x: Tensor, scope: Scope) -> Tensor:
    _require_direction(x, scope)
    inverse_size = 1 / graph.sqrt((x * x).mean(-1, keepdims=True) + config.epsilon)

    def gradient(upstream: Tensor, normalized: Tensor) -> Sequence[Tensor]:
        return [(upstream - normalized * (upstream * normalized).mean(-1, keepdims=True)) * inverse_size]

    normalized = graph.with_gradient(graph.bounded(x * inverse_size), [x], gradient)
    return normalized * scope.parameter("scale", (x.size(-1),), ones)


def l2_norm(config: specs.L2NormConfig, x: Tensor, scope: Scope) -> Tensor:
    _require_direction(x, scope)
    square = (x * x).sum(-1, keepdims=True)
    inverse_length = 1 / graph.maximum(graph.sqrt(square), config.epsilon)

    def gradient(upstream: Tensor, unit: Tensor) -> Sequence[Tensor]:
        along_input = graph.where(square > config.epsilon**2, (upstream * unit).sum(-1, keepdims=True), 0)
        return [(upstream - unit * along_input) * inverse_length]

    return graph.with_gradient(graph.bounded(x * inverse_length), [x], gradient)


def _require_direction(x: Tensor, scope: Scope) -> None:
    if x.shape[-1] == 1:
        raise scope.needs("two or more values in the last axis", "One alone would keep only its sign.")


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
