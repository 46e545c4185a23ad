import numpy as np
import pytest
from numpy.testing import assert_allclose

from trainer import graph
from trainer.config import make_spec
from trainer.config.schema import find_struct
from trainer.training.optimizers import Optimizer, optimizer_faults

pytest_plugins = ["tests.backends_under_test"]

# Our options, PyTorch's class, and its options. The bare names check that the defaults agree.
CASES = [
    ("sgd", "SGD", {}),
    ({"sgd": {"learning_rate": 0.1, "momentum": 0.9}}, "SGD", {"lr": 0.1, "momentum": 0.9}),
    (
        {"sgd": {"learning_rate": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}},
        "SGD",
        {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
    ),
    ({"sgd": 0.1, "l1_decay": 0.3}, "SGD", {"lr": 0.1}),
    ({"sgd": 0.1, "clip_value": 0.5}, "SGD", {"lr": 0.1}),
    ({"sgd": 0.1, "clip_norm": 2}, "SGD", {"lr": 0.1}),
    ({"sgd": 0.1, "clip_norm": 1000}, "SGD", {"lr": 0.1}),
    ("adam", "Adam", {}),
    (
        {"adam": {"learning_rate": 0.1, "beta1": 0, "beta2": 0.9, "epsilon": 0.1, "weight_decay": 0.2}},
        "Adam",
        {"lr": 0.1, "betas": (0.0, 0.9), "eps": 0.1, "weight_decay": 0.2},
    ),
    ("adamw", "AdamW", {}),
    (
        {
            "adamw": {"learning_rate": 0.1, "weight_decay": 0.3},
            "clip_norm": 1,
            "clip_value": 1,
            "l1_decay": 0.01,
        },
        "AdamW",
        {"lr": 0.1, "weight_decay": 0.3},
    ),
    ("rmsprop", "RMSprop", {}),
    (
        {"rmsprop": {"alpha": 0.9, "momentum": 0.5, "epsilon": 0.1, "weight_decay": 0.1}},
        "RMSprop",
        {"alpha": 0.9, "momentum": 0.5, "eps": 0.1, "weight_decay": 0.1},
    ),
    ("adagrad", "Adagrad", {}),
    ({"adagrad": {"epsilon": 0.1, "weight_decay": 0.1}}, "Adagrad", {"eps": 0.1, "weight_decay": 0.1}),
]
SHAPES = [(5, 19), (3,)]


def test_every_optimizer_has_a_case():
    kinds = {make_spec("optimizers.Optimizer", ours).kind for ours, _, _ in CASES}
    # PyTorch has no boosting, which test_boosting.py holds against NumPy.
    assert kinds | {"boosting"} == set(find_struct("optimizers.Optimizer").kinds)


@pytest.mark.parametrize("ours, theirs, options", CASES, ids=[str(case[0]) for case in CASES])
def test_ten_steps_match_pytorch(backend, ours, theirs, options):
    torch = pytest.importorskip("torch")
    spec, random = make_spec("optimizers.Optimizer", ours), np.random.default_rng(0)
    start = [random.standard_normal(shape, np.float32) * 0.1 for shape in SHAPES]
    variables = [graph.variable(f"weight_{index}", shape) for index, shape in enumerate(SHAPES)]
    goals = [graph.placeholder(f"goal_{index}", shape) for index, shape in enumerate(SHAPES)]
    step = graph.variable("step", (), "int")

    def objective(weights, goals):
        return sum(
            ((weight - goal) * (weight - goal)).sum() for weight, goal in zip(weights, goals, strict=True)
        )

    updates = Optimizer(spec, objective(variables, goals), variables, step).updates
    program = backend.compile(graph.Computation(goals, [], {**updates, step: step + 1}))
    for variable, values in zip(variables, start, strict=True):
        backend.write(variable, values)
    parameters = [torch.tensor(values, dtype=torch.float64, requires_grad=True) for values in start]
    twin = getattr(torch.optim, theirs)(parameters, **options)
    for _ in range(10):
        arrays = [random.standard_normal(shape, np.float32) for shape in SHAPES]
        program.run(*arrays)
        twin.zero_grad()
        objective(parameters, map(torch.tensor, arrays)).backward()
        if spec.clip_value:
            torch.nn.utils.clip_grad_value_(parameters, spec.clip_value)
        if spec.clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters, spec.clip_norm)
        (spec.l1_decay * sum(parameter.abs().sum() for parameter in parameters)).backward()
        twin.step()
    for variable, parameter, values in zip(variables, parameters, start, strict=True):
        moved = parameter.detach().numpy() - values
        # Ten roundings of a float32 weight, and the rounding of each step.
        assert_allclose(backend.read(variable) - values, moved, atol=1e-7 + 3e-6 * abs(moved).max())


def test_state_names_every_variable_that_a_checkpoint_needs():
    weight, step = graph.variable("weight", (3,)), graph.variable("step", (), "int")
    spec = make_spec("optimizers.Optimizer", {"adam": {}, "schedule": "reduce_on_plateau"})
    optimizer = Optimizer(spec, (weight * weight).sum(), [weight], step)
    used = {
        tensor for tensor in graph.Computation(updates=optimizer.updates).tensors() if tensor.op == "variable"
    }
    assert used - {weight, step} <= set(optimizer.state.values())


def test_the_schedule_sets_the_size_of_each_step(backend):
    weight, step = graph.variable("weight"), graph.variable("step", (), "int")
    spec = make_spec("optimizers.Optimizer", {"sgd": 1, "schedule": {"exponential": 0.5}})
    updates = Optimizer(spec, -weight, [weight], step, steps_per_epoch=2, epochs=3).updates
    backend.compile(graph.Computation(updates={**updates, step: step + 1})).run(steps=6)
    assert_allclose(backend.read(weight), 2 * (1 + 0.5 + 0.25), rtol=1e-6)


def test_nesterov_needs_momentum():
    (fault,) = optimizer_faults(make_spec("optimizers.Optimizer", {"sgd": {"nesterov": True}}))
    assert "momentum" in fault.message
