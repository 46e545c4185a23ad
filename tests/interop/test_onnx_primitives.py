"""Each primitive and each layer in ONNX Runtime, against the reference backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.graph.primitive_cases import CASES, Case
from tests.layers.layer_cases import LAYER_CASES
from trainer import TrainerError, graph
from trainer.backends.reference import ReferenceBackend
from trainer.graph import BATCH, NUMPY_TYPES

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from trainer.interop.onnx.nodes import OPERATOR_SETS, Nodes, value_info  # noqa: E402
from trainer.interop.onnx.primitives import Translation  # noqa: E402

RANDOM = ("random", "shuffle")
PAIRED = Case(
    "take by row from a later axis",
    [(BATCH, 4, 5, 3)],
    lambda x: graph.take(
        x, graph.arange(BATCH)[:, None, None] + graph.constant([[0, 2, 9]] * 2), 2, paired=1
    ),
)


def assert_exports(inputs, output, arrays, rows, weights):
    names = {tensor: tensor.name for tensor in inputs}
    nodes = Nodes([*names.values(), "result"])
    (value,) = Translation(nodes, names, nodes.constant(np.array([rows])), weights).translate([output])
    outputs = [nodes.output(value, "result", np.float32, output.shape)]
    declared = [value_info(tensor.name, NUMPY_TYPES[tensor.dtype], tensor.shape) for tensor in inputs]
    model = onnx.helper.make_model_gen_version(
        onnx.helper.make_graph(nodes.nodes, "case", declared, outputs, nodes.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPERATOR_SETS[""])],
    )
    onnx.checker.check_model(model, full_check=True)
    arrays = [np.asarray(array, NUMPY_TYPES[each.dtype]) for each, array in zip(inputs, arrays, strict=True)]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (actual,) = session.run(None, dict(zip(names.values(), arrays, strict=True)))

    backend, computation = ReferenceBackend(np.float64), graph.Computation(inputs, [output])
    for tensor in computation.tensors():
        if tensor.op == "variable":
            backend.write(tensor, weights[tensor.name])
    (expected,) = backend.compile(computation, rows).run(*arrays, rows=rows)
    assert actual.shape == expected.shape
    # Rounding follows the largest values about, even where a sum cancels to zero.
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("case", [PAIRED, *(case for case in CASES if case.name not in RANDOM)], ids=str)
def test_each_primitive(case):
    computation, arrays = case.build(rows=3)
    assert_exports(computation.inputs[:-1], computation.outputs[0], arrays[:-1], 3, {})


@pytest.mark.parametrize("trial", LAYER_CASES, ids=str)
def test_each_layer(trial):
    trial.build(training=False)
    assert_exports([trial.x], trial.forward.output, [trial.inputs()], trial.rows, trial.start())


def test_what_only_training_uses_is_refused_by_name():
    with graph.labelled("noise"):
        noise = graph.uniform(graph.random_key(1, 2), (3,))
    with pytest.raises(TrainerError, match="'noise' uses shift_right"):
        assert_exports([], noise, [], 1, {})
