from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from trainer.backends import gpu
from trainer.backends.gpu.backend import GpuBackend, GpuProgram
from trainer.config.loader import read_config
from trainer.errors import DeviceError, TrainingError
from trainer.observer import Observer
from trainer.training.plan import make_plan

CONFIGS = Path(__file__).parents[3] / "configs"
DIGITS, PENGUINS = CONFIGS / "digits.yaml", CONFIGS / "penguins.yaml"
SHORT = {"training.epochs": 4}


@pytest.fixture(autouse=True)
def shared_devices(monkeypatch, workspace):
    monkeypatch.setattr(gpu, "choose", lambda name, number=0: gpu.Offer(name, lambda: open_device(name)))


def losses(run):
    return [record["train_loss"] for record in run.history]


@pytest.mark.thorough
@pytest.mark.parametrize("epochs", [2, pytest.param(20, marks=pytest.mark.slow_on_gpu)])
def test_digits_train_alike_on_wgpu_and_native(epochs):
    on_wgpu, on_native = (
        trainer.train(DIGITS, backend=name, overrides={"training.epochs": epochs})
        for name in ("wgpu", "native")
    )
    # Rounding differs, and training magnifies that. It may move one or two of the 360 test rows.
    assert_allclose(losses(on_wgpu)[:2], losses(on_native)[:2], rtol=0.02)
    scores = on_native.metrics["test"]
    assert scores["accuracy"] > 0.8
    assert on_wgpu.metrics["test"]["accuracy"] == pytest.approx(scores["accuracy"], abs=2.5 / scores["rows"])


@pytest.mark.parametrize("first, second", [("wgpu", "native"), ("native", "wgpu"), ("cuda", "wgpu")])
def test_a_run_resumes_on_another_backend(first, second):
    whole = trainer.train(PENGUINS, overrides=SHORT)
    trainer.train(PENGUINS, out="parts", backend=first, overrides={"training.epochs": 2})
    resumed = trainer.train(PENGUINS, out="parts", backend=second, overrides=SHORT, resume=True)
    assert_allclose(losses(resumed), losses(whole), rtol=1e-4)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_run_repeats_exactly(runtime):
    runs = [trainer.train(PENGUINS, backend=runtime, overrides=SHORT) for _ in range(2)]
    first, second = (trainer.load(run.model_path).weights for run in runs)
    for name, values in first.items():
        assert_array_equal(second[name], values)


@pytest.mark.parametrize("runtime", ["wgpu", pytest.param("cuda", marks=pytest.mark.slow_on_gpu)])
def test_averaged_weights_match_native(runtime):
    overrides = SHORT | {"training.average_epochs": 2}
    runs = [trainer.train(PENGUINS, backend=name, overrides=overrides) for name in (runtime, "native")]
    actual, expected = (trainer.load(run.model_path).weights for run in runs)
    for name, values in expected.items():
        assert_allclose(actual[name], values, rtol=1e-4, atol=1e-6)


def test_divergence_is_reported():
    with pytest.raises(TrainingError, match="diverged"):
        trainer.train(PENGUINS, backend="wgpu", overrides={"optimizer": {"sgd": {"learning_rate": 1e30}}})


def test_a_lost_device_keeps_the_last_checkpoint(monkeypatch):
    def lose_the_device(record):
        def fail(program, *inputs, **options):
            raise program.device.lost("the driver was reset")

        monkeypatch.setattr(GpuProgram, "run", fail)

    overrides = SHORT | {"training.checkpoint_seconds": 1e-9}
    with pytest.raises(DeviceError, match=r"(?s)stopped working: the driver was reset.*--resume"):
        trainer.train(PENGUINS, out="run", backend="wgpu", overrides=overrides, on_epoch=lose_the_device)
    resumed = trainer.train(PENGUINS, out="run", backend="native", overrides=SHORT, resume=True)
    assert_allclose(losses(resumed), losses(trainer.train(PENGUINS, overrides=SHORT)), rtol=1e-4)


@pytest.mark.thorough
def test_bfloat16_trains_on_cuda_tensor_cores_to_nearly_the_same_loss():
    overrides = {
        "training.epochs": 1,
        "training.batch_size": 600,
        "layers": ["flatten", {"linear": 32}, "relu", "linear"],
    }
    exact = trainer.train(DIGITS, overrides=overrides)
    rounded = trainer.train(DIGITS, backend="cuda", overrides=overrides | {"precision": "bfloat16"})
    assert 1e-6 < abs(losses(rounded)[0] / losses(exact)[0] - 1) < 2**-8


def launches(layers):
    step = make_plan(read_config(DIGITS, {"layers": layers}), Observer()).step
    return GpuBackend(open_device("wgpu")).compile(step.computation, step.batch_size).launches


def test_the_launches_of_an_mlp_step():
    assert launches(["flatten", {"linear": 128}, "relu", {"linear": 64}, "relu", "linear"]) == 3


def test_a_small_recurrent_layer_launches_no_more_for_a_longer_sequence():
    short, long = (launches([{"reshape": [steps, 64 // steps]}, {"lstm": 16}, "linear"]) for steps in (4, 16))
    assert long <= short + 3  # The sums over time may be split.
