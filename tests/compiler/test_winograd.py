import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.graph.primitive_cases import CASES, SAME
from tests.layers.trials import layer_specs
from trainer import graph
from trainer.backends.native import NativeBackend
from trainer.backends.native.rewrites import rewrite
from trainer.backends.reference import ReferenceBackend
from trainer.compiler.winograd import Winograd
from trainer.config.loader import read_config
from trainer.graph import BATCH, Computation, Geometry
from trainer.layers import Network
from trainer.observer import Observer
from trainer.parallel.rewriting import shared_computation
from trainer.training.plan import make_plan

WIDE = {"convolution": {"channels": 32, "padding": "same"}}


def convolved(backend, image, kernel):
    x = graph.placeholder("x", (BATCH, *image.shape[1:]))
    y = graph.convolution(x, graph.constant(kernel), Geometry(padding=SAME))
    return backend.compile(Computation([x], [y]), len(image)).run(image, rows=len(image))[0]


def image_and_kernel():
    numbers = np.random.default_rng(0)
    return numbers.standard_normal((8, 16, 16, 32), np.float32), numbers.normal(0, 0.06, (3, 3, 32, 32))


def test_an_outlier_changes_no_output_whose_window_excludes_it():
    image, kernel = image_and_kernel()
    clean = convolved(NativeBackend(), image, kernel)
    image[:, 6, 6] = 1e6
    outside = np.ones((16, 16), bool)
    outside[5:8, 5:8] = False
    assert_array_equal(convolved(NativeBackend(), image, kernel)[:, outside], clean[:, outside])


def test_a_zero_sum_kernel_sees_through_a_large_offset():
    image, _ = image_and_kernel()
    image += 1e5
    kernel = np.zeros((3, 3, 32, 32))
    kernel[1, 0], kernel[1, 2] = -np.eye(32), np.eye(32)
    # The difference of two floats that are this close is exact.
    assert_array_equal(
        convolved(NativeBackend(), image, kernel)[:, :, 1:-1], image[:, :, 2:] - image[:, :, :-2]
    )


def direct_layers(computation):
    """The convolutions that are left as they were, by the names of their layers."""
    rewritten = computation.rewritten(Winograd(lambda sizes: True))
    return sorted({tensor.label.split()[0] for tensor in rewritten.tensors() if "convolution" in tensor.op})


@pytest.mark.parametrize(
    ("dtype", "before", "training", "is_safe"),
    [
        ("float", [], True, False),
        ("float", [{"linear": 4}, "relu", {"max_pool": 2}], True, False),
        ("float", ["batch_norm", "relu", {"max_pool": 2}, "dropout"], True, True),
        ("float", ["batch_norm"], False, False),
        ("float", [{"batch_norm": {"frozen": True}}], True, False),
        ("float", [{"residual": ["batch_norm"]}], True, False),
        ("float", ["layer_norm", {"linear": 4}, "gelu"], False, True),
        ("float", ["tanh"], False, True),
        ("float", [{"clipped_relu": 6}], False, True),
        ("float", [{"clipped_relu": 1e9}], False, False),
        ("float", [{"reshape": [64, 4]}, {"gru": {"hidden_size": 4, "return_sequence": True}}], False, True),
        (
            "float",
            [
                {"reshape": [64, 4]},
                {"rnn": {"hidden_size": 4, "return_sequence": True, "activation": "relu"}},
            ],
            False,
            False,
        ),
        ("byte", [{"linear": 4}, "batch_norm", "relu"], False, True),
        ("int", [{"embedding": {"vocabulary_size": 9, "output_size": 4}}], False, True),
    ],
)
def test_only_a_convolution_of_a_bounded_input_is_rewritten(dtype, before, training, is_safe):
    x = graph.placeholder("x", (BATCH, 8) if dtype == "int" else (BATCH, 8, 8, 4), dtype)
    network, step = Network(layer_specs([*before, WIDE])), graph.variable("step", (), "int")
    output = network.build(x if dtype == "int" else x.cast("float"), step if training else None).output
    computation = Computation([x], [output, *graph.gradients(output, network.trainable)])
    assert direct_layers(computation) == ([] if is_safe else ["convolution_1"])


@pytest.mark.parametrize(("dtype", "direct"), [("uint8", []), ("float32", ["convolution_1"])])
def test_stored_images_are_judged_by_their_type_also_among_ranks(tmp_path, dtype, direct):
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3)).astype(dtype)
    layers = [WIDE, "batch_norm", WIDE, "global_pool", "linear"]
    np.savez(path := tmp_path / "data.npz", x=images, y=np.arange(20) % 2)
    augment = {"flip": True, "shift": 2, "brightness": 0.2, "cutout": 2}
    arrays = {"inputs": f"{path}:x", "targets": f"{path}:y", "augment": augment}
    config = {"data": {"arrays": arrays}, "layers": layers}
    step = make_plan(read_config(config), Observer()).step.computation
    assert direct_layers(step) == direct
    assert direct_layers(shared_computation(step, 0, 2, graph.variable("rows", (), "int"), print)) == direct


@pytest.mark.parametrize("case", [case for case in CASES if len(case.shapes[-1]) == 4], ids=str)
def test_rewrites_keep_the_meaning_of_a_graph(case):
    computation, arrays = case.build(2)
    expected, *others = (
        ReferenceBackend(np.float64).compile(each).run(*arrays, rows=2)
        for each in (
            computation,
            computation.rewritten(Winograd(lambda _: True)),
            rewrite(computation, 2, 16),
        )
    )
    for results in others:
        for got, want in zip(results, expected, strict=True):
            # Float64, with transforms that magnify its rounding a few hundred times.
            assert_allclose(got, want, rtol=0, atol=1e-12 * np.abs(want).max())


def test_the_reference_snaps_a_blank_patch_to_zero_as_compiled_code_does():
    image, kernel = image_and_kernel()
    image[:, 5:, 5:] = 0
    x = graph.placeholder("x", (BATCH, *image.shape[1:]))
    y = graph.convolution(graph.bounded(x), graph.constant(kernel), Geometry())
    rewritten = Computation([x], [y]).rewritten(Winograd(lambda sizes: True))
    (result,) = ReferenceBackend().compile(rewritten).run(image, rows=8)
    assert not result[:, 5:, 5:].any()
    assert result[:, :5].all()
