import numpy as np
import pytest

from tests.layers.layer_cases import LAYER_CASES, convolution
from tests.layers.loss_cases import LOSS_CASES, ROWS
from tests.layers.pytorch_twins import LAYERS, Twin, mean_loss, tensor, torch
from tests.layers.trials import Trial, apply_loss, assert_close, exact_backend
from tests.rounding import assert_agrees
from trainer.config import make_spec

pytest_plugins = ["tests.backends_under_test"]

# Both sides run in float64.
EXACT = 1e-9
SGD = {"sgd": {"learning_rate": 0.05, "momentum": 0.9}}


def draws_masks(case):
    """PyTorch draws other dropout masks, so these cases are compared with dropout off."""
    return "dropout" in case.label or "drop_path" in case.label


def train_twin(trial, loss, make_optimizer, targets, training=True):
    twin, losses = Twin(trial), []
    optimizer = make_optimizer(twin.parameters.values())
    for batch, target in enumerate(targets):
        optimizer.zero_grad()
        output = twin(tensor(trial.inputs(batch)), training)
        mean = mean_loss(make_spec("losses.Loss", loss), output, tensor(target))
        mean.backward()
        optimizer.step()
        losses.append(mean.item())
    weights = {f"weight {name}": values.detach().numpy() for name, values in twin.weights.items()}
    return {"losses": np.array(losses), **weights}


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)


@pytest.mark.parametrize("case", LAYER_CASES, ids=str)
def test_layer_values_and_gradients(case):
    for training in {False, not draws_masks(case)}:
        twin = Twin(case.build(training))
        x = tensor(case.inputs())
        sources = twin.parameters | ({} if case.vocabulary else {"x": x.requires_grad_()})
        output = twin(x, training)
        gradients = torch.autograd.grad(output, list(sources.values()), tensor(case.upstream()))
        expected = {
            "output": output.detach(),
            **{
                f"statistic {variable.name}": twin.weights[variable.name] for variable in case.forward.updates
            },
            **{f"gradient {name}": gradient for name, gradient in zip(sources, gradients, strict=True)},
        }
        arrays = {name: each.numpy() for name, each in expected.items()}
        assert_agrees(arrays, case.run, tolerance=EXACT, precision=np.float64)


@pytest.mark.parametrize("case", LAYER_CASES, ids=str)
@pytest.mark.thorough
def test_ten_steps_through_a_layer(case):
    training = not draws_masks(case)
    if not case.build().network.trainable:
        # A linear layer gives it something to train: before it, unless it reads the data by name.
        linear = {"linear": case.shape[-1]}
        layers = [*case.layers, linear] if "input" in str(case.layers) else [linear, *case.layers]
        case = Trial(case.label, layers, case.shape)
    case.build(training)
    targets = [case.upstream(batch) for batch in range(10)]
    actual = case.train(exact_backend(), "huber", SGD, targets)
    assert_close(actual, train_twin(case, "huber", sgd, targets, training), EXACT)


@pytest.mark.parametrize("case", LOSS_CASES, ids=str)
def test_loss_values_and_gradients(case):
    x, target, weights = case.arrays()
    output = source = tensor(x).requires_grad_()
    for kind in case.layers:
        output = LAYERS[kind](make_spec("layers.Layer", kind).options, {}, output)
    row_weights = None if weights is None else tensor(weights)
    mean = mean_loss(make_spec("losses.Loss", case.loss), output, tensor(target), row_weights)
    mean.backward()
    actual = apply_loss(exact_backend(), case.loss, x, target, weights, case.layers)
    del actual["rows"]
    assert_close(actual, {"mean": mean.detach().numpy(), "gradient": source.grad.numpy()}, EXACT)


@pytest.mark.parametrize("case", LOSS_CASES, ids=str)
def test_ten_steps_under_a_loss(case):
    trial = Trial("", [{"linear": case.shape[-1]}, *case.layers], case.shape, rows=ROWS).build()
    targets = [case.arrays(batch)[1] for batch in range(10)]
    actual = trial.train(exact_backend(), case.loss, SGD, targets)
    assert_close(actual, train_twin(trial, case.loss, sgd, targets), EXACT)


DENSE = [{"linear": 33}, "relu", {"linear": 17}, "tanh", {"linear": 5}]
CONVOLUTIONAL = [
    *(convolution(9, bias=False), "batch_norm", "relu", {"max_pool": 2}),
    *({"convolution": {"channels": 18}}, "relu", {"average_pool": 2}, "flatten", {"linear": 5}),
]


@pytest.mark.parametrize(
    "layers, shape", [(DENSE, (21,)), (CONVOLUTIONAL, (13, 12, 3))], ids=["dense", "conv"]
)
@pytest.mark.slow_on_gpu
def test_ten_whole_steps(backend, layers, shape):
    trial = Trial("", [*layers, "log_softmax"], shape, rows=19).build()
    targets = np.random.default_rng(0).integers(5, size=(10, 19), dtype=np.int32)
    actual = trial.train(backend, "negative_log_likelihood", "adam", targets)
    expected = train_twin(trial, "negative_log_likelihood", torch.optim.Adam, targets)
    # Float32 against float64. The weights move by up to 0.01 in all, a thousand times this.
    assert_close(actual, expected, tolerance=1e-5)
