import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.layers.layer_cases import TOWER, named
from tests.layers.trials import apply, exact_backend, layer_specs
from trainer import graph
from trainer.config.loader import load_config
from trainer.data.preprocessing import Target
from trainer.errors import ConfigError
from trainer.layers import Network

THREE_CLASSES = Target("classes", ("species",), (), "int32", ("a", "b", "c"))
FLAT, SEQUENCE, IMAGE = (6,), (5, 6), (8, 8, 6)


def values(*shape):
    return Target("values", ("y",), shape)


def source(shape, dtype="float"):
    return graph.placeholder("x", (graph.BATCH, *shape), dtype)


def built(layers, shape, **settings):
    network = Network(layer_specs(layers), **settings)
    network.build(source(shape))
    return network


def faults(tmp_path, text, shape, **settings):
    """Each fault as "line:column: message". The first layer is on line 3."""
    path = tmp_path / "net.yaml"
    path.write_text("data: {arrays: {inputs: x.npy, targets: y.npy}}\nlayers:\n" + text)
    with pytest.raises(ConfigError) as caught:
        Network(load_config(path).layers, **settings).summary(shape and source(shape))
    return [f"{fault.place.line}:{fault.place.column}: {fault.message}" for fault in caught.value.faults]


def test_the_summary_names_and_counts_each_layer():
    layers = [
        {"linear": 6, "name": "linear_1"},
        named("tower", TOWER),
        named("twin", TOWER, share="tower"),
        "linear",
    ]
    lines = Network(layer_specs(layers), target=THREE_CLASSES).summary(source(FLAT))
    assert [(line.name, line.shape, line.parameters) for line in lines] == [
        ("linear_1", (6,), 42),
        *[("linear_2", (6,), 42), ("batch_norm_1", (6,), 12), ("tanh_1", (6,), 0)],
        *[("linear_3", (6,), 0), ("batch_norm_2", (6,), 0), ("tanh_2", (6,), 0)],
        ("linear_4", (3,), 21),
    ]


def test_without_data_the_summary_leaves_open_what_it_cannot_know():
    network = Network(layer_specs([{"linear": 4}, "linear", "log_softmax"]))
    assert [line.shape for line in network.summary(source(FLAT))] == [(4,), None, None]
    assert [line.shape for line in network.summary(None)] == [None] * 3


@pytest.mark.parametrize(
    "layers, shape, target, weight",
    [
        (["linear", "log_softmax"], FLAT, THREE_CLASSES, (6, 3)),
        ([{"sequential": ["linear"]}], SEQUENCE, values(5, 2), (6, 2)),
        (["linear", {"reshape": [4, 4, 2]}, "sigmoid"], FLAT, values(4, 4, 2), (6, 32)),
        (["convolution", "global_pool"], IMAGE, THREE_CLASSES, (3, 3, 6, 3)),
        (
            [{"transposed_convolution": {"stride": 2, "padding": "same"}}],
            IMAGE,
            values(16, 16, 3),
            (3, 3, 6, 3),
        ),
        ([{"convolution": {"kernel": 1}}, "pixel_shuffle"], IMAGE, values(16, 16, 3), (1, 1, 6, 12)),
    ],
)
def test_the_last_size_comes_from_the_target_and_is_written_back(layers, shape, target, weight):
    network = built(layers, shape, target=target)
    for each in (network, built(network.layers, shape)):
        assert each.trainable[0].shape == weight


def test_the_vocabulary_comes_from_the_data():
    network = Network(layer_specs([{"embedding": 4}]), vocabulary_size=9)
    assert network.build(source((5,), "int")).output.shape[1:] == (5, 4)
    assert network.layers[0].options.vocabulary_size == 9


def test_training_and_prediction_share_their_weights():
    network = built([TOWER], FLAT)
    before = [weight.variable for weight in network.weights.values()]
    forward = network.build(source(FLAT), graph.variable("step", (), "int"))
    assert {
        each for each in graph.ancestors([forward.output, *forward.updates]) if each.op == "variable"
    } == set(before)


def test_names_within_a_repeat_mean_the_same_copy():
    block = [
        named("one", {"leaky_relu": 2}),
        named("two", {"leaky_relu": 3}),
        named("sum", "add", "one", "two"),
    ]
    layers = [
        named("block", {"sequential": {"repeat": 2, "layers": block}}),
        named("all", "concat", "input", "block"),
    ]
    assert_array_equal(apply(exact_backend(), layers, [[-1.0]]), [[-1, -64]])


def test_each_repeat_has_its_own_weights_and_residual_sum():
    layers = [
        {"residual": {"repeat": 2, "layers": [{"linear": {"output_size": 1, "bias": False}, "name": "gain"}]}}
    ]
    weights = {"gain.1.weight": [[2]], "gain.2.weight": [[4]]}
    assert apply(exact_backend(), layers, [[1.0]], weights=weights) == (1 + 2) * (1 + 4)


def test_a_shared_layer_takes_the_size_and_weights_of_its_original():
    layers = [named("gain", {"linear": 1}), {"linear": {}, "share": "gain"}]
    assert apply(exact_backend(), layers, [[1.0]], weights={"gain.weight": [[3]], "gain.bias": [1]}) == 13
    assert list(built(layers, (1,)).weights) == ["gain.weight", "gain.bias"]


def test_a_frozen_block_changes_neither_weights_nor_statistics():
    network = Network(layer_specs([{**TOWER, "frozen": True}, named("head", {"linear": 2})]))
    assert not network.build(source(FLAT), graph.variable("step", (), "int")).updates
    assert [variable.name for variable in network.trainable] == ["head.weight", "head.bias"]


def test_initial_values_depend_on_the_seed_and_the_name_alone():
    def drawn(layers, seed):
        return built(layers, FLAT, seed=seed).weights["head.weight"].initial_values()

    head = named("head", {"linear": 4})
    assert_array_equal(drawn([head], 1), drawn([{"linear": 6}, head], 1))
    assert not np.array_equal(drawn([head], 1), drawn([head], 2))


@pytest.mark.parametrize(
    "initializer, mean, variance, is_bounded",
    [
        (None, 0, 2 / (9 * 110), True),
        ("glorot_normal", 0, 2 / (9 * 110), False),
        ("he_uniform", 0, 2 / (9 * 30), True),
        ("he_normal", 0, 2 / (9 * 30), False),
        ({"normal": {"mean": 1, "deviation": 0.5}}, 1, 0.25, False),
        ({"uniform": {"low": 1, "high": 4}}, 2.5, 0.75, True),
        ({"constant": 0.5}, 0.5, 0, True),
    ],
)
def test_initializers(initializer, mean, variance, is_bounded):
    block = {"sequential": [{"convolution": {"channels": 80}}, "relu"]}
    network = built([{**block, "initializer": initializer, "bias_initializer": {"constant": 2}}], (4, 4, 30))
    weight, bias = (each.initial_values() for each in network.weights.values())
    assert weight.dtype == np.float32
    # About four standard errors of 21,600 draws.
    assert_allclose(weight.mean(), mean, atol=0.03 * variance**0.5)
    assert_allclose(weight.var(), variance, rtol=0.04)
    assert (abs(weight - mean).max() <= 1.0001 * (3 * variance) ** 0.5) == is_bounded
    assert_array_equal(bias, np.full(80, 2))


# The layers, the input's shape, and how the one fault begins.
FAULTS = [
    (
        "- linear: {output_size: 128, name: hidden}\n- convolution: {channels: 2}",
        FLAT,
        "4:3: convolution needs (height, width, channels), but 'hidden' gives (128). Add a reshape.",
    ),
    (
        "- convolution: {channels: 2, kernel: [3, 3]}",
        SEQUENCE,
        "3:3: convolution needs (height, width, channels)",
    ),
    ("- convolution: {channels: 2, kernel: 9}", IMAGE, "3:3: convolution needs a size of at least 9 by 9"),
    ("- convolution: {channels: 4, groups: 4}", IMAGE, "3:3: convolution needs channels that divide into 4"),
    ("- convolution: {channels: 4, groups: 3}", None, "3:30: 4 channels do not divide into 3 groups"),
    (
        "- convolution: {channels: 4, padding: [1, 2, 3]}",
        IMAGE,
        "3:30: padding for (8, 8, 6) takes 1, 2 or 4",
    ),
    ("- max_pool: {kernel: 2, padding: 2}", IMAGE, "3:25: padding must be smaller than the kernel"),
    ("- transposed_convolution: 2", FLAT, "3:3: transposed_convolution needs (height, width, channels)"),
    ("- transposed_convolution: {padding: 5, channels: 2}", IMAGE, "3:28: This padding cuts away the whole"),
    ("- transposed_convolution: {output_padding: 1}", None, "3:28: output_padding must be smaller than"),
    ("- transposed_convolution: {output_padding: 1, padding: same}", None, "3:28: `padding: same` already"),
    (
        "- transposed_convolution: {channels: 4, groups: 4}",
        IMAGE,
        "3:3: transposed_convolution needs channels",
    ),
    ("- slice: {start: 6}", FLAT, "3:3: slice needs something to keep from 6 to the end of axis -1"),
    ("- slice: {stop: 2, start: 2}", None, "3:11: stop must come after start"),
    ("- slice: {axis: 1}", FLAT, "3:3: slice needs an input with an axis 1"),
    ("- group_norm: 4", IMAGE, "3:3: group_norm needs channels that divide into 4 groups"),
    ("- group_norm: 6", FLAT, "3:3: group_norm needs two or more values in each group"),
    ("- linear: 1\n- rms_norm", FLAT, "4:3: rms_norm needs two or more values"),
    ("- linear: 1\n- l2_norm", FLAT, "4:3: l2_norm needs two or more values"),
    ("- subtract: {inputs: [input, input, input]}", FLAT, "3:14: subtract needs two layers by name"),
    ("- global_pool", FLAT, "3:3: global_pool needs an axis to reduce"),
    ("- pixel_shuffle", IMAGE, "3:3: pixel_shuffle needs (height, width, channels) with a multiple of 4"),
    ("- reshape: [4, 2]", FLAT, "3:3: reshape needs 8 values for (4, 2), but the data gives (6)"),
    ("- reshape: [4, -1]", FLAT, "3:3: reshape needs a multiple of 4 values"),
    ("- reshape: {shape: [-1, -1]}", None, "3:13: Each size in shape must be at least 1"),
    ("- permute: {axes: [2, 1]}", None, "3:13: axes must hold each of 0 to 1 once"),
    ("- permute: [1, 0]", IMAGE, "3:3: permute needs 2 axes"),
    ("- lstm: 4\n- lstm: 4", SEQUENCE, "4:3: lstm needs (steps, features), but 'lstm_1' gives (4)"),
    ("- attention: 4", SEQUENCE, "3:3: attention needs features that divide among 4 heads"),
    ("- relu\n- embedding: 4", FLAT, "4:3: embedding needs whole-number tokens"),
    ("- linear: 1\n- softmax", FLAT, "4:3: softmax needs two or more values"),
    ("- linear: 1\n- layer_norm", FLAT, "4:3: layer_norm needs two or more values"),
    ("- linear\n- linear", None, "3:3: linear needs 'output_size'"),
    ("- linear: 1e9", FLAT, "3:3: linear needs more memory"),
    ("- relu: {initializer: he_normal}", FLAT, "3:3: relu has no weights to initialize"),
    ("- residual: {learning_rate_factor: 2, layers: [relu]}", FLAT, "3:14: residual has no weights to learn"),
    (
        "- sequential: {learning_rate_factor: 2, repeat: 2, layers: [relu]}\n- linear: 6",
        FLAT,
        "3:16: sequential has no weights to learn",
    ),
    ("- relu: {learning_rate_factor: 2}", FLAT, "3:10: relu has no weights to learn"),
    (
        "- linear: {output_size: 6, name: a, learning_rate_factor: 2}\n"
        "- linear: {share: a, learning_rate_factor: 3}",
        FLAT,
        "4:12: 'a' has a learning_rate_factor of 2, but 3 here",
    ),
    ("- linear: {initializer: {uniform: {low: 1}}}", None, "3:36: low is 1, which is above high"),
    ("- residual: [linear: 5]", FLAT, "3:3: residual needs its layers to keep the shape"),
    ("- residual: {projection: true, layers: [flatten]}", IMAGE, "3:3: residual needs its layers to keep"),
    (
        "- sequential: {repeat: 9, layers: [max_pool]}",
        IMAGE,
        "3:36: max_pool needs a size of at least 2 by 2",
    ),
    (
        "- sequential: {repeat: 999, layers: [sequential: {repeat: 999, layers: [relu]}]}",
        None,
        "3:3: A network can",
    ),
    (
        "- relu: {name: first}\n- tanh: {inputs: [frist]}",
        None,
        "4:19: No layer is called 'frist'. Did you mean",
    ),
    (
        "- relu: {name: a, inputs: [b]}\n- tanh: {name: b, inputs: [a]}",
        FLAT,
        "3:28: 'b' does not come before",
    ),
    ("- relu: {name: a, inputs: [a]}", FLAT, "3:28: 'a' does not come before"),
    ("- relu: {name: a}\n- tanh: {inputs: input}", None, "3:3: Nothing reads 'a'"),
    ("- relu: {name: a}\n- tanh: {name: a}", None, "4:10: The layer on line 3 is already called 'a'"),
    ("- relu: {name: input}", None, "3:10: 'input' is the name of the data"),
    ("- relu: {name: a.b}", None, "3:10: A layer's name cannot be empty or hold a dot"),
    ("- relu\n- add", FLAT, "4:3: add needs two or more layers"),
    ("- relu: {inputs: [input, input]}", FLAT, "3:10: relu takes one input"),
    ("- reshape: [6, 1]\n- add: {inputs: [input, reshape_1]}", FLAT, "4:3: add needs inputs of one shape"),
    ("- flatten\n- concat: {inputs: [input, flatten_1]}", IMAGE, "4:3: concat needs shapes that differ only"),
    ("- concat: {axis: 1, inputs: [input, input]}", FLAT, "3:3: concat needs inputs with an axis 1"),
    ("- linear: {share: nobody}\n- linear: 2", FLAT, "3:12: No layer is called 'nobody'"),
    (
        "- relu: {name: a}\n- linear: {output_size: 2, share: a}",
        FLAT,
        "4:28: linear cannot share the weights",
    ),
    (
        "- linear: {output_size: 2, name: a}\n- linear: {share: a}",
        FLAT,
        "4:12: This weight is (2, 2), but that",
    ),
]


@pytest.mark.parametrize("text, shape, expected", FAULTS, ids=[expected for _, _, expected in FAULTS])
def test_a_fault_is_reported_at_its_place(tmp_path, text, shape, expected):
    (fault,) = faults(tmp_path, text, shape)
    assert fault.startswith(expected)


def test_all_faults_come_in_one_pass(tmp_path):
    text = """\
    - max_pool
    - linear
    - permute: [1, 1]
    - add: {inputs: [permute_1, nothing]}
    - lstm: {hidden_size: 2, inputs: input}
    - linear
    """
    assert [fault.split(":")[0] for fault in faults(tmp_path, text, FLAT)] == ["3", "4", "5", "6", "7"]


@pytest.mark.parametrize(
    "text, shape, expected",
    [
        ("- linear: 5\n- log_softmax", FLAT, "3:3: The network gives (5), but the target has 3 classes"),
        (
            "- linear",
            IMAGE,
            "3:3: The network gives (8, 8, 3), but the target has 3 classes and needs (3). Add a fl",
        ),
        (
            "- lstm: 4",
            SEQUENCE,
            "3:3: The network gives (4), but the target has 3 classes and needs (3). End with",
        ),
    ],
)
def test_an_output_that_does_not_fit_the_target_is_refused(tmp_path, text, shape, expected):
    (fault,) = faults(tmp_path, text, shape, target=THREE_CLASSES)
    assert fault.startswith(expected)


def test_batch_norm_refuses_batches_of_one_value(tmp_path):
    assert "batches of one row" in faults(tmp_path, "- batch_norm", FLAT, batch_size=1)[0]
