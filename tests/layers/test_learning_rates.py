import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.layers.layer_cases import named
from tests.layers.pytorch_twins import Twin, tensor, torch
from tests.layers.trials import Trial, assert_close, exact_backend
from tests.samples import arrays_config

LAYERS = [
    named("plain", {"linear": 4}),
    {
        "residual": [
            named("slow", {"linear": 4}),
            "tanh",
            named("nested", {"linear": 4}, learning_rate_factor=6),
        ],
        "learning_rate_factor": 0.5,
    },
    named("tied", {"linear": 4}),
    {"linear": {}, "share": "tied", "learning_rate_factor": 0.1},
    {"linear": {}, "share": "slow"},
    named("still", {"linear": 2}, learning_rate_factor=0),
]
FACTORS = {"plain": 1, "slow": 0.5, "nested": 3, "tied": 0.1, "still": 0}


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_factors_match_pytorchs_parameter_groups(name):
    trial = Trial("", LAYERS, (3,)).build()
    targets = [trial.upstream(batch) for batch in range(5)]
    options = {"weight_decay": 0.2} | ({"momentum": 0.5} if name in ("SGD", "RMSprop") else {})
    ours = {
        name.lower(): {"learning_rate": 0.01, **options},
        "clip_norm": 0.3,
        "schedule": {"exponential": 0.8},
    }
    actual = trial.train(exact_backend(), "mean_squared_error", ours, targets)

    twin = Twin(trial)
    groups = [
        {"params": each, "lr": 0.01 * FACTORS[key.split(".")[0]]} for key, each in twin.parameters.items()
    ]
    optimizer = getattr(torch.optim, name)(groups, **options)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    for batch, target in enumerate(targets):
        optimizer.zero_grad()
        (twin(tensor(trial.inputs(batch))) - tensor(target)).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters.values(), 0.3)
        optimizer.step()
        schedule.step()
    del actual["losses"]
    # Both sides run in float64.
    assert_close(actual, {f"weight {key}": each.detach().numpy() for key, each in twin.weights.items()}, 1e-9)


def test_a_run_applies_the_factor_and_its_model_keeps_it(workspace):
    inputs = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)

    def weights(factor, rate):
        layers = [{"linear": {"learning_rate_factor": factor}}]
        config = arrays_config(workspace, inputs, inputs.sum(1), layers=layers, optimizer={"sgd": rate})
        trainer.train(config | {"training": {"epochs": 2}}, out=workspace / f"run{factor}")
        model = trainer.load(workspace / f"run{factor}" / "best.model")
        assert model.definition.layers[0].learning_rate_factor == factor
        return model.weights["linear_1.weight"]

    assert_allclose(weights(4, 0.01), weights(1, 0.04), rtol=1e-6)
    assert_array_equal(
        weights(0, 0.01),
        Trial("", [{"linear": 1}], (3,)).build().network.weights["linear_1.weight"].initial_values(),
    )
