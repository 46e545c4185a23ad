"""Layers that rearrange one input or join several."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence

from trainer import graph
from trainer.config import specs
from trainer.errors import Fault
from trainer.graph import BATCH, Tensor
from trainer.layers.dense import affine
from trainer.layers.masks import filled, shifted
from trainer.layers.scope import Scope, shown


def flatten(config: specs.FlattenConfig, x: Tensor, scope: Scope) -> Tensor:
    return _regrouped(x, (-1,), scope)


def reshape(config: specs.ReshapeConfig, x: Tensor, scope: Scope) -> Tensor:
    size, wanted = graph.fixed_size(x.shape), math.prod(config.shape)
    if size % wanted if wanted < 0 else size != wanted:
        count = f"a multiple of {-wanted}" if wanted < 0 else wanted
        raise scope.needs(f"{count} values for {shown(config.shape)}", f"That is {size} values.")
    return _regrouped(x, config.shape, scope)


def _regrouped(x: Tensor, shape: Sequence[int], scope: Scope) -> Tensor:
    """Real values stay at the front of a row. A new step is real if any of its values is."""
    y, lengths = x.reshape(BATCH, *shape), scope.lengths
    if lengths is None:
        return y
    old, new = graph.fixed_size(x.shape[2:]), graph.fixed_size(y.shape[2:])
    if old != new:
        scope.lengths = None if x.size(1) == 1 else (lengths * old + (new - 1)) // new
    return filled(x, lengths).reshape(y.shape) if old % new or scope.lengths is None else y


def check_reshape(config: specs.ReshapeConfig) -> Iterator[Fault]:
    if 0 in config.shape or config.shape.count(-1) > 1:
        yield config.fault("Each size in shape must be at least 1, except that one may be -1.", "shape")


def permute(config: specs.PermuteConfig, x: Tensor, scope: Scope) -> Tensor:
    if len(config.axes) != x.ndim - 1:
        raise scope.needs(f"{len(config.axes)} axes")
    if scope.lengths is not None and config.axes[0]:
        raise scope.cannot_mask("moves the steps of padded sequences to another axis")
    return x.permute(0, *(axis + 1 for axis in config.axes))


def check_permute(config: specs.PermuteConfig) -> Iterator[Fault]:
    if sorted(config.axes) != list(range(len(config.axes))):
        message = f"axes must hold each of 0 to {len(config.axes) - 1} once. The batch is not counted."
        yield config.fault(message, "axes")


def slice_axis(config: specs.SliceConfig, x: Tensor, scope: Scope) -> Tensor:
    axis = _axis(config.axis, x, "an input", scope)
    kept = range(x.size(axis))[config.start : config.stop : config.step]
    if not kept:
        span = f"{config.start} to {'the end' if config.stop is None else config.stop}"
        raise scope.needs(f"something to keep from {span} of axis {config.axis}", "Places count from 0.")
    if axis == 1 and scope.lengths is not None:
        return _slice_steps(config, x, scope.lengths, len(kept), scope)
    if kept.step == 1 or len(kept) == 1:
        return x.slice(axis, kept.start, len(kept))
    if axis < x.ndim - 1:
        return x.slice(axis, kept.start, len(kept), kept.step)
    # A strided view of the channels would keep the neighbouring layers' kernels from using vectors.
    return graph.take(x, graph.arange(len(kept)) * kept.step + kept.start, axis)


def _slice_steps(config: specs.SliceConfig, x: Tensor, lengths: Tensor, most: int, scope: Scope) -> Tensor:
    """Places count within each row's real steps, so that -1 is its last real one."""

    def place(index: int) -> Tensor:
        return graph.maximum(lengths + index, 0) if index < 0 else graph.minimum(lengths, index)

    start, stop = place(config.start), lengths if config.stop is None else place(config.stop)
    scope.lengths = graph.minimum(graph.maximum(stop - start + (config.step - 1), 0) // config.step, most)
    return shifted(x, start, most, config.step)


def check_slice(config: specs.SliceConfig) -> Iterator[Fault]:
    stop = config.stop
    if stop is not None and (stop == 0 or (stop <= config.start and (stop < 0) == (config.start < 0))):
        yield config.fault("stop must come after start. Leave it out to keep everything to the end.", "stop")


def add(config: specs.AddConfig, inputs: Sequence[Tensor], scope: Scope) -> Tensor:
    return functools.reduce(operator.add, _aligned(inputs, scope))


def subtract(config: specs.SubtractConfig, inputs: Sequence[Tensor], scope: Scope) -> Tensor:
    first, second = _aligned(inputs, scope)
    return first - second


def multiply(config: specs.MultiplyConfig, inputs: Sequence[Tensor], scope: Scope) -> Tensor:
    return functools.reduce(operator.mul, _aligned(inputs, scope))


def concat(config: specs.ConcatConfig, inputs: Sequence[Tensor], scope: Scope) -> Tensor:
    axis = _axis(config.axis, inputs[0], "inputs", scope)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}) > 1:
        raise scope.needs("shapes that differ only in the joined axis")
    if axis == 1 and any(lengths is not None for lengths in scope.input_lengths):
        raise scope.cannot_mask("joins padded sequences end to end")
    return graph.concat(inputs, axis)


def residual(config: specs.ResidualConfig, inputs: Sequence[Tensor], scope: Scope) -> Tensor:
    """The sum that ends one copy of a residual block."""
    shortcut, y = inputs
    if shortcut.shape == y.shape:
        return y + shortcut
    if config.projection and shortcut.ndim == y.ndim:
        for axis in range(1, y.ndim - 1):
            stride = math.ceil(shortcut.size(axis) / y.size(axis))
            shortcut = shortcut.slice(axis, 0, math.ceil(shortcut.size(axis) / stride), stride)
        if shortcut.shape[:-1] == y.shape[:-1]:
            return y + affine(shortcut, y.size(-1), scope, "projection_", bias=False)
    fix = "Pad with `same`" + ("." if config.projection else ", or set projection: true.")
    raise scope.needs("its layers to keep the shape", fix)


def _axis(axis: int, x: Tensor, subject: str, scope: Scope) -> int:
    """The tensor's axis for one that a config counts without the batch."""
    rank = x.ndim - 1
    if not -rank <= axis < rank:
        raise scope.needs(f"{subject} with an axis {axis}", "Axes count from 0, without the batch.")
    return axis % rank + 1


def _aligned(inputs: Sequence[Tensor], scope: Scope) -> list[Tensor]:
    """The inputs at one rank. Each must fit the largest, so that no two widen each other by mistake."""
    rank = max(x.ndim for x in inputs)
    if any(
        x.ndim < rank and lengths is not None for x, lengths in zip(inputs, scope.input_lengths, strict=True)
    ):
        raise scope.cannot_mask("would line up the steps of padded sequences with a later axis")
    aligned = [x.reshape(BATCH, *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs]
    largest = max((x.shape for x in aligned), key=graph.fixed_size)
    if any(size not in (1, full) for x in aligned for size, full in zip(x.shape, largest, strict=True)):
        raise scope.needs("inputs of one shape")
    return aligned
