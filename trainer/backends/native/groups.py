"""Convolutions whose groups are narrower than a vector, such as depthwise ones.

Their vectors lie across several groups. They have few terms, so a tile runs along the image, and none of its
terms may test where it is.
"""

from __future__ import annotations

from dataclasses import replace

from trainer.backends.native.tiling import lane_groups
from trainer.compiler import KernelPlan
from trainer.compiler.expressions import Load
from trainer.compiler.index import Axis, Index
from trainer.compiler.kernels import Kernel
from trainer.compiler.memory import ceiling
from trainer.compiler.plan import map_kernels
from trainer.graph import Geometry, Tensor, contract, convolution
from trainer.graph.operations import copy


def with_vectors_across_groups(plan: KernelPlan, lanes: int) -> KernelPlan:
    """The plan with a group and its few channels as one axis, where the input can be read along that."""

    def joined(kernel: Kernel) -> list[Kernel]:
        if not kernel.factors or len(kernel.axes) < 2 or kernel.axes[-2] is kernel.batch_axis:
            return [kernel]
        groups, channels = kernel.axes[-2:]
        if channels.extent >= lanes or lanes % channels.extent:
            return [kernel]
        both = Axis(groups.name + channels.name, groups.extent * channels.extent)
        place = Index.of(both)
        wide = kernel.reindexed(
            [groups, channels], [both], [place // channels.extent, place % channels.extent]
        )
        others = [each for each in wide.accesses if each.offset.stride(both) not in (0, 1)]
        match others:
            case [Load(offset=offset) as factor] if factor in wide.inner_nodes:
                return [wide if lane_groups(offset, both, lanes) else kernel]
        return [kernel]

    return replace(plan, steps=map_kernels(plan.steps, joined))


def narrow_input_gradient(gradient: Tensor, lanes: int) -> Tensor:
    """As a convolution or a contraction, if its groups are narrow and its geometry allows."""
    (upstream, weight), geometry = gradient.inputs, gradient.args[0]
    kernel = weight.size(0), weight.size(1)
    reach = [(size - 1) * gap for size, gap in zip(kernel, geometry.dilation, strict=True)]
    down, across = (
        (most - before, most - after) for most, (before, after) in zip(reach, geometry.padding, strict=True)
    )
    if geometry.groups == 1 or weight.size(2) >= lanes or min(*down, *across) < 0:
        return gradient
    transposed = weight.reshape(*kernel, weight.size(2), geometry.groups, -1).permute(0, 1, 4, 3, 2)
    if geometry.stride == (1, 1):
        mirrored = transposed.reshape(*kernel, -1, gradient.size(3)).reverse(0).reverse(1)
        is_depthwise = weight.size(2) == 1 and weight.size(3) == geometry.groups
        return convolution(
            upstream, mirrored if is_depthwise else copy(mirrored), replace(geometry, padding=(down, across))
        )
    return _polyphase(gradient, transposed, geometry) if geometry.dilation == (1, 1) else gradient


def _polyphase(gradient: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """With a stride of 2, the even and the odd pixels are each an unstrided convolution by half the taps."""
    upstream = gradient.inputs[0]
    for axis in (1, 0):
        stride, (before, _), size = geometry.stride[axis], geometry.padding[axis], weight.size(axis)
        behind, ahead = (size - 1 - before) // stride, ceiling(before, stride)
        taps, first = behind + 1 + ahead, ahead * stride - before
        weight = weight.pad(axis, first, taps * stride - first - size)
        weight = weight.reshape(*weight.shape[:axis], taps, stride, *weight.shape[axis + 1 :]).reverse(axis)
        length = ceiling(gradient.size(axis + 1), stride) + taps - 1
        upstream = upstream.pad(axis + 1, behind, max(length - behind - upstream.size(axis + 1), 0))
        upstream = upstream.slice(axis + 1, 0, length)
    grouped = copy(upstream).reshape(*upstream.shape[:3], geometry.groups, -1)
    windows = grouped.window(2, weight.size(2)).window(1, weight.size(0))
    phases = contract("bytxugo,trusogi->byrxsgi", windows, copy(weight))
    whole = phases.reshape(phases.shape[0], -1, phases.size(3) * phases.size(4), gradient.size(3))
    return whole[:, : gradient.size(1), : gradient.size(2)]
