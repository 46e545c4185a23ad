import ast
from typing import get_args

import numpy as np
import pytest

from tests.samples import ROOT
from trainer import graph
from trainer.backends.gpu.dialects import CUDA, WGSL
from trainer.backends.native import NativeBackend
from trainer.backends.native.arithmetic import OPERATIONS
from trainer.compiler.expressions import RoundedBuffer
from trainer.graph.ops import Op, ScalarOp


def test_every_code_generator_writes_every_scalar_op():
    # A cast depends on two types, so each generator writes it apart from its table.
    wanted = set(get_args(ScalarOp)) - {"cast"}
    assert set(OPERATIONS) == wanted
    assert wanted <= set(CUDA.operations) and wanted <= set(WGSL.operations)


def is_op(node):
    return isinstance(node, ast.Attribute) and node.attr == "op"


def words_held_against_ops(source):
    """mypy checks `op == "sum"`, but not each member of a tuple after `in`, nor the cases of a `match`."""
    tests = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare) and is_op(node.left):
            tests += node.comparators
        elif isinstance(node, ast.Match) and any(map(is_op, ast.walk(node.subject))):
            tests += [case.pattern for case in node.cases]
    constants = (node.value for test in tests for node in ast.walk(test) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def test_an_op_is_compared_only_with_ops():
    assert words_held_against_ops("match x.op:\n case 'a' | 'b': x.op in ('c', 'd')") == set("abcd")
    sources = (path.read_text() for path in (ROOT / "trainer").rglob("*.py"))
    words = set().union(*(words_held_against_ops(source) for source in sources if ".op" in source))
    assert "scan" in words and words <= set(get_args(Op))


@pytest.mark.parametrize("dtype, size", [("float", 60), ("int", 60), ("byte", 15), ("bool", 60)])
def test_a_tensor_knows_the_memory_that_it_takes(dtype, size):
    variable = graph.variable("x", (5, 3), dtype)
    assert variable.bytes() == NativeBackend().storage(variable).nbytes == size
    assert np.dtype(variable.storage.name).itemsize == variable.storage.itemsize
    assert graph.placeholder("x", (graph.BATCH, 3), dtype).bytes(rows=5) == size


def test_a_buffer_of_bfloat16_takes_two_bytes_a_value():
    assert RoundedBuffer(object(), "float", 3, True).bytes(rows=5) == 30
