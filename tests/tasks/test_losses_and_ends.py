import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.class_weight import compute_class_weight

from tests.layers.trials import layer_specs
from trainer.config import make_spec
from trainer.data.preprocessing import Target
from trainer.layers import ending_faults, ends_in_activation, input_embedding
from trainer.tasks import target_need, task_of

TWO = Target("classes", ("y",), (), "int32", ("no", "yes"))
THREE = Target("classes", ("y",), (), "int32", ("a", "b", "c"))
FLAGS = Target("yes_no", ("a", "b"), (2,))
VALUES = Target("values", ("y",), (1,))


def loss_faults(loss, layers, target):
    return [*ending_faults(loss, layers), *(task_of(target).loss_faults(loss) if target else ())]


def loss(values):
    return make_spec("losses.Loss", values)


@pytest.mark.parametrize(
    "ending, target, expected",
    [
        ([], THREE, "cross_entropy"),
        ([{"sequential": ["log_softmax"]}], THREE, "negative_log_likelihood"),
        (["sigmoid"], TWO, "binary_cross_entropy"),
        (["sigmoid"], FLAGS, "binary_cross_entropy"),
        (["sigmoid"], VALUES, "mean_squared_error"),
    ],
)
def test_the_default_loss_suits_the_target_and_the_last_layer(ending, target, expected):
    layers = layer_specs(["linear", *ending])
    assert task_of(target).default_loss(layers).kind == expected
    assert not loss_faults(task_of(target).default_loss(layers), layers, target)


@pytest.mark.parametrize(
    "given, ending, target, expected",
    [
        ("cross_entropy", ["softmax"], None, "Remove this softmax"),
        ("negative_log_likelihood", [], None, "needs log_softmax as the last layer. Add it"),
        ("negative_log_likelihood", ["softmax"], None, "Replace this softmax"),
        ("binary_cross_entropy", ["tanh"], None, "needs sigmoid as the last layer"),
        ({"cross_entropy": {"num_classes": 4}}, [], THREE, "num_classes is 4, but the data has 3"),
        ({"cross_entropy": {"class_weights": [1, 2]}}, [], THREE, "3 classes. Their order is: a, b, c"),
        ({"binary_cross_entropy": {"class_weights": [1, 2, 3]}}, ["sigmoid"], FLAGS, "needs a pair"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused_with_the_fix(given, ending, target, expected):
    (fault,) = loss_faults(loss(given), layer_specs(["linear", *ending]), target)
    assert expected in fault.message


def test_what_the_ends_of_a_network_ask_of_the_data():
    plain, bounded = layer_specs(["linear"]), layer_specs([{"embedding": 4}, "linear", "sigmoid", "flatten"])
    assert (input_embedding(plain), input_embedding(bounded).output_size) == (None, 4)
    assert (ends_in_activation(plain), ends_in_activation(bounded)) == (False, True)
    assert ends_in_activation(layer_specs(["linear", "hard_swish", {"slice": {"stop": 1}}]))
    assert [target_need(given, plain) for given in (None, loss("huber"))] == ["infer", "values"]
    assert target_need(None, layer_specs(["log_softmax"])) == "classes"


def test_balanced_class_weights_match_scikit_learn():
    labels = np.array([0, 0, 0, 0, 1, 2, 2])
    options = (
        task_of(THREE).complete_loss(loss({"cross_entropy": {"class_weights": "balanced"}}), labels).options
    )
    assert options.num_classes == 3
    assert_allclose(
        options.class_weights.options, compute_class_weight("balanced", classes=np.arange(3), y=labels)
    )


def test_each_yes_no_target_is_balanced_on_its_own_even_if_it_never_occurs():
    flags = np.array([[1, 0], [0, 0], [0, 0], [0, 0]], np.float32)
    completed = task_of(FLAGS).complete_loss(
        loss({"binary_cross_entropy": {"class_weights": "balanced"}}), flags
    )
    assert_allclose(completed.options.class_weights.options, [2 / 3, 2, 1, 1])
    assert loss(completed.plain()) == completed
