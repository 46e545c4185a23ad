"""Layers over (steps, channels) or (height, width, channels): convolution, pooling and enlarging."""

from collections.abc import Iterator, Sequence

import numpy as np

from trainer import graph
from trainer.config import Spec, specs
from trainer.errors import Fault
from trainer.graph import BATCH, Tensor
from trainer.layers.initializers import glorot_uniform, zeros
from trainer.layers.masks import filled, hidden, row_counts, shifted
from trainer.layers.scope import Scope, shown

Margins = list[tuple[int, int]]
_Convolution = specs.ConvolutionConfig | specs.TransposedConvolutionConfig
_Pool = specs.MaxPoolConfig | specs.AveragePoolConfig

# Not minus infinity, which not every backend can hold as a constant.
_LOWEST = float(np.finfo(np.float32).min)


def convolution(config: specs.ConvolutionConfig, x: Tensor, scope: Scope) -> Tensor:
    kernel, stride, dilation = (
        _per_axis(config, name, x, scope) for name in ("kernel", "stride", "dilation")
    )
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    margins = _margins(config, x, reach, stride, scope)
    assert config.channels, "The network has filled this in."
    if x.size(-1) % config.groups:
        raise scope.needs(f"channels that divide into {config.groups} groups")
    weight = scope.parameter(
        "weight", (*kernel, x.size(-1) // config.groups, config.channels), glorot_uniform
    )
    if (lengths := scope.lengths) is not None:
        scope.lengths = _window_counts(config, lengths, reach[0], stride[0], margins[0])
        x, margins[0] = _without_padding(config, x, lengths, reach[0], stride[0], margins[0], 0)
    geometry = _geometry(stride, margins, dilation, config.groups)
    if x.ndim == 3:
        y = graph.convolution(x[:, None], weight[None], geometry)[:, 0]
    else:
        y = graph.convolution(x, weight, geometry)
    return y + scope.parameter("bias", (config.channels,), zeros) if config.bias else y


def transposed_convolution(config: specs.TransposedConvolutionConfig, x: Tensor, scope: Scope) -> Tensor:
    kernel, stride, dilation, extra = (
        _per_axis(config, name, x, scope) for name in ("kernel", "stride", "dilation", "output_padding")
    )
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    sizes = [size * step for size, step in zip(graph.concrete(x.shape[1:-1], 0), stride, strict=True)]
    margins = _padding(config, x, sizes, reach, stride)
    if config.padding.kind != "same":
        sizes = [
            size - step + extent - sum(margin) + added
            for size, step, extent, margin, added in zip(sizes, stride, reach, margins, extra, strict=True)
        ]
    if min(sizes) < 1:
        raise config.error(f"This padding cuts away the whole output for {shown(x.shape)}.", "padding")
    assert config.channels, "The network has filled this in."
    groups = config.groups
    if x.size(-1) % groups:
        raise scope.needs(f"channels that divide into {groups} groups")
    weight = scope.parameter("weight", (*kernel, x.size(-1) // groups, config.channels), glorot_uniform)
    # Stored as inputs by outputs like any kernel, so that initializers see the right fans. The convolution
    # that this layer transposes has them the other way round within each group.
    grouped = weight.reshape(-1, x.size(-1) // groups, groups, config.channels // groups)
    swapped = grouped.permute(0, 3, 2, 1).reshape(*kernel, config.channels // groups, x.size(-1))
    geometry = _geometry(stride, margins, dilation, groups)
    if (lengths := scope.lengths) is not None:
        x = filled(x, lengths)
        grown = sizes[0] - (x.size(1) - lengths) * stride[0]
        scope.lengths = graph.where(lengths > 0, graph.maximum(grown, 1), 0)
    if x.ndim == 3:
        y = graph.transposed_convolution(x[:, None], swapped[None], geometry, (1, *sizes))[:, 0]
    else:
        y = graph.transposed_convolution(x, swapped, geometry, sizes)
    return y + scope.parameter("bias", (config.channels,), zeros) if config.bias else y


def check_convolution(config: _Convolution) -> Iterator[Fault]:
    if config.channels and config.channels % config.groups:
        yield config.fault(f"{config.channels} channels do not divide into {config.groups} groups.", "groups")


def check_transposed_convolution(config: specs.TransposedConvolutionConfig) -> Iterator[Fault]:
    yield from check_convolution(config)
    if config.padding.kind == "same" and any(config.output_padding):
        message = "`padding: same` already sets the output's size. Remove output_padding."
        yield config.fault(message, "output_padding")
    elif any(config.output_padding[axis] >= config.stride[axis] for axis in (0, -1)):
        yield config.fault("output_padding must be smaller than the stride.", "output_padding")


def max_pool(config: specs.MaxPoolConfig, x: Tensor, scope: Scope) -> Tensor:
    windows, scope.lengths = _windows(config, x, _LOWEST, scope)
    # A window of nothing but padding would overflow the next layer.
    return filled(windows.max(range(2, windows.ndim - 1, 2)), scope.lengths)


def average_pool(config: specs.AveragePoolConfig, x: Tensor, scope: Scope) -> Tensor:
    windows, lengths = _windows(config, x, 0, scope)
    within = range(2, windows.ndim - 1, 2)
    if lengths is not None:
        present, scope.lengths = _windows(config, graph.full((*x.shape[:-1], 1), 1), 0, scope)
        return windows.sum(within) * (1 / graph.maximum(present.sum(within), 1))
    if config.padding.kind != "same" and not any(config.padding.options or ()):
        return windows.mean(within)
    present, _ = _windows(config, graph.full((1, *x.shape[1:-1], 1), 1), 0, scope)
    return windows.sum(within) * (1 / present.sum(within))


def global_pool(config: specs.GlobalPoolConfig, x: Tensor, scope: Scope) -> Tensor:
    if x.ndim < 3:
        raise scope.needs("an axis to reduce before the channels", "Remove it, or add a reshape.")
    places, lengths, scope.lengths = range(1, x.ndim - 1), scope.lengths, None
    x = filled(x, lengths, {"max": _LOWEST, "min": -_LOWEST}.get(config.mode, 0))
    if lengths is not None and config.mode == "average":
        return x.sum(places) * (1 / graph.maximum(row_counts(x, lengths).reshape(BATCH, 1), 1))
    y = {"average": x.mean, "max": x.max, "sum": x.sum, "min": x.min}[config.mode](places)
    return y if lengths is None else hidden(y, lengths > 0)


def upsample(config: specs.UpsampleConfig, x: Tensor, scope: Scope) -> Tensor:
    for axis, factor in enumerate(_per_axis(config, "factor", x, scope), start=1):
        if axis == 1 and (lengths := scope.lengths) is not None:
            scope.lengths = lengths * factor
            if config.mode == "linear":
                # Past a row's end, its last step is its own neighbour.
                x = filled(x, lengths, shifted(x, lengths - 1, 1))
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


def pixel_shuffle(config: specs.PixelShuffleConfig, x: Tensor, scope: Scope) -> Tensor:
    factor = config.factor
    if x.ndim != 4 or x.size(3) % factor**2:
        raise scope.needs(f"(height, width, channels) with a multiple of {factor**2} channels")
    height, width = x.size(1), x.size(2)
    if scope.lengths is not None:
        scope.lengths *= factor
    squares = x.reshape(BATCH, height, width, -1, factor, factor).permute(0, 1, 4, 2, 5, 3)
    return squares.reshape(BATCH, height * factor, width * factor, -1)


def _per_axis(config: Spec, name: str, x: Tensor, scope: Scope) -> tuple[int, ...]:
    """An option that holds one number, or one for each axis between the batch and the channels."""
    values: tuple[int, ...] = getattr(config, name)
    if x.ndim not in (3, 4) or len(values) > x.ndim - 2:
        wanted = "(height, width, channels)" + (f" for two numbers in {name}" if len(values) > 1 else "")
        raise scope.needs(wanted, "Add a reshape.")
    return values * ((x.ndim - 2) // len(values))


def _geometry(
    stride: Sequence[int], margins: Margins, dilation: Sequence[int], groups: int
) -> graph.Geometry:
    """Steps count as an image of one row."""
    if len(stride) == 1:
        return graph.Geometry((1, stride[0]), ((0, 0), margins[0]), (1, dilation[0]), groups)
    return graph.Geometry(
        (stride[0], stride[1]), (margins[0], margins[1]), (dilation[0], dilation[1]), groups
    )


def _padding(
    config: _Convolution | _Pool, x: Tensor, sizes: Sequence[int], reach: Sequence[int], stride: Sequence[int]
) -> Margins:
    """The padding before and after each axis, for windows of `reach` that move over `sizes`."""
    listed = config.padding.options or (0,)
    if config.padding.kind == "same":
        totals = [
            max((size - 1) // step * step + extent - size, 0)
            for size, extent, step in zip(sizes, reach, stride, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    if len(listed) in (1, len(sizes)):
        return [(each, each) for each in listed * (len(sizes) // len(listed))]
    if len(listed) == 2 * len(sizes):
        return list(zip(listed[::2], listed[1::2], strict=True))
    counts = "1 or 2" if len(sizes) == 1 else "1, 2 or 4"
    raise config.error(f"padding for {shown(x.shape)} takes {counts} numbers, not {len(listed)}.", "padding")


def _margins(
    config: _Convolution | _Pool, x: Tensor, reach: Sequence[int], stride: Sequence[int], scope: Scope
) -> Margins:
    """The padding of `x`, checked to leave room for a window of `reach`."""
    sizes = graph.concrete(x.shape[1:-1], 0)
    margins = _padding(config, x, sizes, reach, stride)
    least = [max(extent - sum(margin), 1) for extent, margin in zip(reach, margins, strict=True)]
    if any(size < needed for size, needed in zip(sizes, least, strict=True)):
        wanted = f"a size of at least {' by '.join(map(str, least))}"
        raise scope.needs(wanted, "Use a smaller kernel, add padding, or shrink less before it.")
    return margins


def _window_counts(
    config: _Convolution | _Pool, lengths: Tensor, reach: int, stride: int, margin: tuple[int, int]
) -> Tensor:
    """How many windows each row has on its own. One that is shorter than a window still gets one."""
    if config.padding.kind == "same":
        return lengths if stride == 1 else (lengths + (stride - 1)) // stride
    return graph.where(lengths > 0, graph.maximum(lengths + (sum(margin) - reach), 0) // stride + 1, 0)


def _without_padding(
    config: _Convolution | _Pool,
    x: Tensor,
    lengths: Tensor,
    reach: int,
    stride: int,
    margin: tuple[int, int],
    fill: float,
) -> tuple[Tensor, tuple[int, int]]:
    """`x` with `fill` round each row's real steps, and the margin that its steps still need."""
    x = filled(x, lengths, fill)
    if config.padding.kind != "same" or stride == 1:
        return x, margin
    # With a stride, what `same` puts before a row depends on that row's length.
    before = graph.maximum(reach - 1 - (lengths + (stride - 1)) % stride, 0) // 2
    return shifted(x.pad(1, 1, 1, fill), 1 - before, x.size(1) + sum(margin)), (0, 0)


def _windows(config: _Pool, x: Tensor, fill: float, scope: Scope) -> tuple[Tensor, Tensor | None]:
    """A view in which each spatial axis has become two, the window and the place in it, and its lengths."""
    kernel = _per_axis(config, "kernel", x, scope)
    stride = _per_axis(config, "stride", x, scope) if config.stride else kernel
    margins = _margins(config, x, kernel, stride, scope)
    if any(max(margin) >= size for margin, size in zip(margins, kernel, strict=True)):
        raise config.error("padding must be smaller than the kernel, or a window would be empty.", "padding")
    counts = None
    if scope.lengths is not None:
        counts = _window_counts(config, scope.lengths, kernel[0], stride[0], margins[0])
        x, margins[0] = _without_padding(config, x, scope.lengths, kernel[0], stride[0], margins[0], fill)
    for axis in reversed(range(len(kernel))):
        x = x.pad(axis + 1, *margins[axis], fill).window(axis + 1, kernel[axis], stride[axis])
    return x, counts
