"""Layers over (steps, channels) or (height, width, channels): convolution, pooling and enlarging."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainer import graph
from trainer.config import Spec
from trainer.errors import Fault
from trainer.graph import BATCH, Tensor
from trainer.layers.initializers import glorot_uniform, zeros
from trainer.layers.scope import Scope, shown

Margins = list[tuple[int, int]]

# Not minus infinity, which not every backend can hold as a constant.
_LOWEST = float(np.finfo(np.float32).min)


def convolution(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    kernel, stride, dilation = (
        _per_axis(config, name, x, scope) for name in ("kernel", "stride", "dilation")
    )
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    margins = _margins(config, x, reach, stride, scope)
    if x.size(-1) % config.groups:
        raise scope.needs(f"channels that divide into {config.groups} groups")
    weight = scope.parameter(
        "weight", (*kernel, x.size(-1) // config.groups, config.channels), glorot_uniform
    )
    if x.ndim == 3:
        geometry = graph.Geometry((1, stride[0]), ((0, 0), margins[0]), (1, dilation[0]), config.groups)
        y = graph.convolution(x[:, None], weight[None], geometry)[:, 0]
    else:
        padding = (margins[0], margins[1])
        geometry = graph.Geometry((stride[0], stride[1]), padding, (dilation[0], dilation[1]), config.groups)
        y = graph.convolution(x, weight, geometry)
    return y + scope.parameter("bias", (config.channels,), zeros) if config.bias else y


def check_convolution(config: Spec) -> Iterator[Fault]:
    if config.channels and config.channels % config.groups:
        yield config.fault(f"{config.channels} channels do not divide into {config.groups} groups.", "groups")


def max_pool(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    windows = _windows(config, x, _LOWEST, scope)
    return windows.max(range(2, windows.ndim - 1, 2))


def average_pool(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    windows = _windows(config, x, 0, scope)
    within = range(2, windows.ndim - 1, 2)
    if config.padding.kind != "same" and not any(config.padding.options or ()):
        return windows.mean(within)
    present = _windows(config, graph.full((1, *x.shape[1:-1], 1), 1), 0, scope)
    return windows.sum(within) * (1 / present.sum(within))


def global_pool(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    if x.ndim < 3:
        raise scope.needs("an axis to reduce before the channels", "Remove it, or add a reshape.")
    reduce = {"average": x.mean, "max": x.max, "sum": x.sum, "min": x.min}[config.mode]
    return reduce(range(1, x.ndim - 1))


def upsample(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    for axis, factor in enumerate(_per_axis(config, "factor", x, scope), start=1):
        before, size, after = x.shape[:axis], x.size(axis), x.shape[axis + 1 :]
        spread = (*before, size, 1, *after)
        y = x.reshape(spread).broadcast((*before, size, factor, *after))
        if config.mode == "linear":
            # How far each new pixel's centre lies from the old one's, toward one neighbour or the other.
            offsets = ((np.arange(factor) + 0.5) / factor - 0.5).reshape(factor, *[1] * len(after))
            y = y * graph.constant(1 - abs(offsets))
            for side in (-1, 1):
                neighbours = graph.take(x, graph.arange(size) + side, axis).reshape(spread)
                y = y + neighbours * graph.constant(np.maximum(side * offsets, 0))
        x = y.reshape(*before, size * factor, *after)
    return x


def pixel_shuffle(config: Spec, x: Tensor, scope: Scope) -> Tensor:
    factor = config.factor
    if x.ndim != 4 or x.size(3) % factor**2:
        raise scope.needs(f"(height, width, channels) with a multiple of {factor**2} channels")
    height, width = x.size(1), x.size(2)
    squares = x.reshape(BATCH, height, width, -1, factor, factor).permute(0, 1, 4, 2, 5, 3)
    return squares.reshape(BATCH, height * factor, width * factor, -1)


def _per_axis(config: Spec, name: str, x: Tensor, scope: Scope) -> tuple[int, ...]:
    """An option that holds one number, or one for each axis between the batch and the channels."""
    values: tuple[int, ...] = getattr(config, name)
    if x.ndim not in (3, 4) or len(values) > x.ndim - 2:
        wanted = "(height, width, channels)" + (f" for two numbers in {name}" if len(values) > 1 else "")
        raise scope.needs(wanted, "Add a reshape.")
    return values * ((x.ndim - 2) // len(values))


def _margins(config: Spec, x: Tensor, reach: Sequence[int], stride: Sequence[int], scope: Scope) -> Margins:
    """The padding before and after each axis, checked to leave room for a window of `reach`."""
    sizes = graph.concrete(x.shape[1:-1], 0)
    listed = config.padding.options or (0,)
    if config.padding.kind == "same":
        totals = [
            max((size - 1) // step * step + extent - size, 0)
            for size, extent, step in zip(sizes, reach, stride, strict=True)
        ]
        margins = [(total // 2, total - total // 2) for total in totals]
    elif len(listed) in (1, len(sizes)):
        margins = [(each, each) for each in listed * (len(sizes) // len(listed))]
    elif len(listed) == 2 * len(sizes):
        margins = list(zip(listed[::2], listed[1::2], strict=True))
    else:
        counts = "1 or 2" if len(sizes) == 1 else "1, 2 or 4"
        raise config.error(
            f"padding for {shown(x.shape)} takes {counts} numbers, not {len(listed)}.", "padding"
        )
    least = [max(extent - sum(margin), 1) for extent, margin in zip(reach, margins, strict=True)]
    if any(size < needed for size, needed in zip(sizes, least, strict=True)):
        wanted = f"a size of at least {' by '.join(map(str, least))}"
        raise scope.needs(wanted, "Use a smaller kernel, add padding, or shrink less before it.")
    return margins


def _windows(config: Spec, x: Tensor, fill: float, scope: Scope) -> Tensor:
    """A view in which each spatial axis has become two: the window, and the place within it."""
    kernel = _per_axis(config, "kernel", x, scope)
    stride = _per_axis(config, "stride", x, scope) if config.stride else kernel
    margins = _margins(config, x, kernel, stride, scope)
    for axis in reversed(range(len(kernel))):
        if max(margins[axis]) >= kernel[axis]:
            raise config.error(
                "padding must be smaller than the kernel, or a window would be empty.", "padding"
            )
        x = x.pad(axis + 1, *margins[axis], fill).window(axis + 1, kernel[axis], stride[axis])
    return x
