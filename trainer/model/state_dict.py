"""Each weight's name and layout in PyTorch, for reading and writing its state dicts.

Besides the order of a weight's axes, that of a flat layer's features may differ. PyTorch's maps have their
channels first and ours have them last, so a 2 by 2 map of channels a and b flattens to aaaabbbb there and to
abababab here. The weights that read such features, or make them for a reshape, are reordered to match.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trainer import graph
from trainer.backends.interface import Array
from trainer.config import specs
from trainer.data.preprocessing import Preprocessing, Shape
from trainer.layers import Network
from trainer.layers.wiring import Node
from trainer.model.definition import network_input

_CONVOLUTIONS = ("convolution", "transposed_convolution")
_SPATIAL = (*_CONVOLUTIONS, "max_pool", "average_pool", "upsample", "pixel_shuffle")
_RECURRENT = ("lstm", "gru", "rnn")
# The features that these give do not follow the order of those that they read.
_MIXING = ("linear", "embedding", "attention", *_RECURRENT, "permute", "reshape", "flatten", "global_pool")
TORCH_NAMES = {
    "scale": "weight",
    "running_variance": "running_var",
    "input_weight": "in_proj_weight",
    "input_bias": "in_proj_bias",
    "output_weight": "out_proj.weight",
    "output_bias": "out_proj.bias",
    "projection_weight": "projection.weight",
}


@dataclass(frozen=True)
class TorchTensor:
    """One of our weights in PyTorch: reordered, split into `view`, with its `axes` moved, in `shape`."""

    name: str
    """Within its module."""
    own_shape: Shape
    view: Shape
    axes: Sequence[int]
    shape: Shape
    orders: Mapping[int, Array] = field(default_factory=dict)
    """For some of our axes, PyTorch's index of each of our features."""

    def to_torch(self, values: Array) -> Array:
        for axis, order in self.orders.items():
            values = values.take(np.argsort(order), axis)
        return np.ascontiguousarray(values.reshape(self.view).transpose(self.axes).reshape(self.shape))

    def from_torch(self, values: Array) -> Array:
        moved = values.reshape([self.view[axis] for axis in self.axes])
        values = moved.transpose(np.argsort(self.axes)).reshape(self.own_shape)
        for axis, order in self.orders.items():
            values = values.take(order, axis)
        return values


def torch_axes(rank: int) -> list[int]:
    """Our axes of a matrix or a kernel in PyTorch's order: the outputs, the inputs, then any of space."""
    return [rank - 1, rank - 2, *range(rank - 2)]


def torch_modules(preprocessing: Preprocessing, network: Network) -> dict[str, dict[str, TorchTensor]]:
    """For each layer with weights of its own, in running order, those weights by their full names."""
    outputs = network.build(network_input(preprocessing, network)[1]).outputs
    shapes = {name: graph.concrete(output.shape[1:], 0) for name, output in outputs.items()}
    nodes, orders = {node.name: node for node in network.nodes}, _feature_orders(network.nodes, shapes)
    modules: dict[str, dict[str, TorchTensor]] = {}
    for full_name, weight in network.weights.items():
        layer, _, name = full_name.rpartition(".")
        shape = graph.concrete(weight.variable.shape, 0)
        modules.setdefault(layer, {})[full_name] = (
            _torch_tensor(nodes[layer], name, shape, len(shapes[layer]), orders)
            if layer in nodes
            else TorchTensor(name, shape, shape, range(len(shape)), shape)
        )
    return modules


def _torch_tensor(node: Node, name: str, shape: Shape, rank: int, orders: Mapping[str, Array]) -> TorchTensor:
    """`rank` is that of the layer's output for one row."""
    torch_name, view, axes = TORCH_NAMES.get(name, name), shape, [*range(len(shape))]
    if found := re.fullmatch(r"(forward|backward)_(\d+)_(input|hidden)_(weight|bias)", name):
        direction, level, source, role = found.groups()
        torch_name = f"{role}_{source[0]}h_l{int(level) - 1}" + "_reverse" * (direction == "backward")
    is_matrix = len(shape) == 2 and node.kind in ("linear", "attention", "residual", *_RECURRENT)
    if is_matrix or (node.kind in _CONVOLUTIONS and name == "weight"):
        axes = torch_axes(len(shape))
    torch_shape = tuple(shape[axis] for axis in axes)
    if isinstance(node.spec, specs.TransposedConvolutionLayer) and name == "weight":
        (*kernel, inputs, outputs), groups = shape, node.spec.options.groups
        view, count = (*kernel, inputs, groups, outputs // groups), len(kernel)
        axes = [count + 1, count, count + 2, *range(count)]
        torch_shape = (inputs * groups, outputs // groups, *kernel)
    elif node.kind == "residual" and rank == 3:
        # The projection of an image is a convolution there.
        torch_shape += (1, 1)
    sources = {0: node.inputs[0], 1: node.name} if is_matrix else {0: node.name} if len(shape) == 1 else {}
    own_orders = {axis: orders[source] for axis, source in sources.items() if source in orders}
    return TorchTensor(torch_name, shape, view, axes, torch_shape, own_orders)


def _feature_orders(nodes: Sequence[Node], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """PyTorch's index of each feature, for the flat outputs where that is not our own."""
    by_name = {node.name: node for node in nodes}
    orders: dict[str, Array] = {}

    def impose(name: str, order: Array) -> None:
        """On a flat output, if a linear layer makes it, which can do so in any order."""
        chain = [name]
        while (maker := by_name.get(chain[-1])) and maker.kind not in _MIXING and len(maker.inputs) == 1:
            chain.append(maker.inputs[0])
        if maker and maker.kind == "linear":
            orders.update(dict.fromkeys(chain, order))

    read_as_maps: set[str] = set()
    for node in reversed(nodes):
        if node.kind in _SPATIAL or (node.name in read_as_maps and node.kind not in _MIXING):
            read_as_maps.update(node.inputs)
        elif node.name in read_as_maps and node.kind == "reshape" and len(shapes[node.inputs[0]]) == 1:
            impose(node.inputs[0], _flattened(shapes[node.name]))

    maps = {name for name, shape in shapes.items() if name not in by_name and len(shape) == 3}
    for node in nodes:
        shape, source = shapes[node.name], node.inputs[0]
        if len(shape) > 1:
            if node.kind in _SPATIAL or (node.kind not in _MIXING and maps.intersection(node.inputs)):
                maps.add(node.name)
        elif node.kind in ("flatten", "reshape") and source in maps:
            orders[node.name] = _flattened(shapes[source])
        elif node.kind == "concat":
            parts = [orders.get(each, np.arange(shapes[each][0])) for each in node.inputs]
            starts = np.cumsum([0, *map(len, parts)])
            orders[node.name] = np.concatenate([part + at for part, at in zip(parts, starts, strict=False)])
        elif node.kind != "linear":
            alike = [each for each in node.inputs if shapes[each] == shape]
            if known := [orders[each] for each in alike if each in orders]:
                orders[node.name] = known[0]
                # The terms of a sum must line up.
                for name in alike:
                    impose(name, known[0])
    return orders


def _flattened(shape: Shape) -> Array:
    channels_first = np.arange(math.prod(shape)).reshape(shape[-1], *shape[:-1])
    return np.moveaxis(channels_first, 0, -1).reshape(-1)
