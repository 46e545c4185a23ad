"""ONNX's own cases for the operators that we have. `pytest -rP` prints each that is left out, and why."""

import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.layers.onnx_cases import OPERATORS, LeftOutError, require

onnx = pytest.importorskip("onnx")
pytest_plugins = ["tests.backends_under_test"]

# Every case of these is left out. All the others must run at least one.
WHOLLY_LEFT_OUT = {"Attention", "Momentum", "Adam", "Adagrad"}


@functools.cache
def single_node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [case for case in cases if len(case.model.graph.node) == 1 and "expanded" not in case.name]


def check(backend, case):
    (node,) = case.model.graph.node
    given, outputs = ([np.asarray(array) for array in arrays] for arrays in case.data_sets[0])
    require(given[0].dtype == np.float32, "values are float32")
    require(given[0].size, "no axis is empty")
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    attributes = {
        name: each.decode() if isinstance(each, bytes) else each for name, each in attributes.items()
    }
    remaining = iter(given)
    inputs = [next(remaining) if name else None for name in node.input]
    results = OPERATORS[node.op_type](backend, attributes, *inputs)
    results = results if isinstance(results, list) else [results]
    # Further outputs are by-products, such as a mask or the places of maxima.
    wanted = [result for result, name in zip(results, node.output, strict=False) if name]
    for result, expected in zip(wanted, outputs, strict=False):
        assert np.shape(result) == expected.shape, case.name
        assert_allclose(result, expected, rtol=case.rtol, atol=case.atol, err_msg=case.name)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.slow_on_gpu
@pytest.mark.thorough
def test_operator_cases(backend, operator):
    cases = [case for case in single_node_cases() if case.model.graph.node[0].op_type == operator]
    passed = 0
    for case in cases:
        try:
            check(backend, case)
            passed += 1
        except LeftOutError as reason:
            print(f"left out {case.name}: {reason}")
    print(f"{operator}: {passed} of {len(cases)} cases ran")
    assert bool(passed) == (operator not in WHOLLY_LEFT_OUT)
