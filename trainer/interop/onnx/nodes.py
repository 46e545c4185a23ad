"""A growing list of ONNX nodes, with a fresh name for each result."""

import copy
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trainer.backends.interface import Array
from trainer.graph import BATCH, Shape
from trainer.ports import ML_DOMAIN

# The oldest sets that have every operator used, so that older runtimes open the files too.
OPERATOR_SETS = {"": 18, ML_DOMAIN: 2}

Operand = str | Array | np.generic
"""The name of a value, or a constant."""


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def value_info(name: str, dtype: Any, shape: Shape) -> onnx.ValueInfoProto:
    sizes = ["batch" if size is BATCH else size for size in shape]
    return helper.make_tensor_value_info(name, element_type(dtype), sizes)


def integers(*values: int) -> Array:
    return np.array(values, np.int64)


class Nodes:
    """The nodes of one graph. No name in `reserved` is given to a result."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._taken = set(reserved)
        self._numbers = itertools.count(1)

    def nested(self) -> "Nodes":
        """The nodes of a loop's body, which shares names and constants with this graph."""
        inner = copy.copy(self)
        inner.nodes = []
        return inner

    def fresh(self, hint: str) -> str:
        """`hint` if no value has that name yet, and otherwise `hint` with a number."""
        name = hint
        while name in self._taken:
            name = f"{hint}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def constant(self, values: Array | np.generic, hint: str = "constant") -> str:
        name = self.fresh(hint)
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node with one result, and return that result's name."""
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        output = self.fresh(operator)
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=element_type(dtype))

    def output(self, value: str, name: str, dtype: Any, shape: Shape) -> onnx.ValueInfoProto:
        """Make `value` an output of the graph, under a name that is reserved or fresh."""
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        return value_info(name, dtype, shape)
