"""Layers that read one text or image column alone. Shuffling the column only shuffles their outputs."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from trainer.data.preprocessing import Shape
from trainer.datasets.examples import CACHED, Examples
from trainer.features import features_of
from trainer.graph import Tensor
from trainer.graph.computation import ancestors
from trainer.model.definition import network_input
from trainer.model.model import Model


class Branch(NamedTuple):
    """The stored array that a layer's output follows from, and a row's shape."""

    array: str
    shape: Shape


def find_branches(model: Model, cached: Collection[str]) -> dict[str, Branch]:
    """By layer. A column's are the last that give a vector for each row, or any that are `cached`."""
    preprocessing = model.definition.preprocessing
    features = features_of(preprocessing)
    if not features.named:
        return {}
    raw, encoded = network_input(preprocessing, model.network)
    forward = model.network.build(encoded)
    reads: dict[Tensor, frozenset[str]] = {tensor: frozenset([name]) for name, tensor in raw.items()}
    for tensor in (order := ancestors([forward.output])):
        reads.setdefault(tensor, frozenset().union(*(reads[each] for each in tensor.inputs)))
    arrays = {frozenset([array]): array for array in features.named}
    # A loss reads past a final sigmoid or softmax, so the network's own outputs stay in the graph.
    ends = {forward.output, *(forward.output.inputs if forward.output.op == "concat" else ())}
    vectors = {
        output: name
        for name, output in reversed([*forward.outputs.items()])
        if name not in features.input_names and reads.get(output) in arrays
        if len(output.shape) == 2 and output.dtype == "float" and output not in ends
    }
    covered = {reads[output] for output, name in vectors.items() if name in cached}
    stops = {output for output, name in vectors.items() if name in cached or reads[output] not in covered}
    needed = {forward.output}
    for tensor in reversed(order):
        if tensor in needed and tensor not in stops:
            needed.update(tensor.inputs)
    return {
        vectors[each]: Branch(arrays[reads[each]], (each.size(1),))
        for each in order
        if each in needed and each in stops
    }


def with_branches(model: Model, examples: Examples, branches: Mapping[str, Branch]) -> Examples:
    """With those layers' outputs, and no others. The examples must be all their stored rows, in order."""
    raw = {name: array for name, array in examples.arrays.items() if not name.startswith(CACHED)}
    outputs = {}
    for name in branches:
        if (values := examples.arrays.get(CACHED + name)) is None:
            pieces = model.inference.layer_outputs(name, dataclasses.replace(examples, arrays=raw))
            values = np.concatenate([piece for _, piece in pieces])
        outputs[CACHED + name] = values
    return dataclasses.replace(examples, arrays=raw | outputs)
