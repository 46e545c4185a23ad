import textwrap

import numpy as np
import pytest

import trainer
from tests.samples import arrays_config, table_config, write_config


def faults_of(config, **options):
    with pytest.raises(trainer.InputError) as refusal:
        trainer.validate(config, **options)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"layers.2.output_size": 5}, ["(5)", "3 classes"]),
        ({"loss.cross_entropy.num_classes": 4}, ["num_classes is 4", "has 3"]),
        ({"layers": ["linear", "softmax", "cross_entropy"]}, ["Remove this softmax"]),
        ({"loss": "negative_log_likelihood"}, ["needs log_softmax"]),
        ({"loss": "cross_entropy", "data.target": "x"}, ["mean_squared_error"]),
        ({"data.path": "absent.csv"}, ["absent.csv"]),
        ({"layers": [{"linear": {"frozen": True}}]}, ["No layer has weights that training may change"]),
        ({"training.early_stopping.metric": "rmse"}, ["no rmse", "accuracy"]),
        ({"training.early_stopping": 3, "split.validation": 0}, ["needs validation rows"]),
        ({"training.start_from": "table.csv"}, ["not a trainer model"]),
        ({"training.epochs": 2**31 - 1}, ["steps"]),
        ({"optimizer": {"sgd": {"nesterov": True}}}, ["needs a momentum"]),
        (
            {"layers": [{"sequential": {"repeat": 50, "layers": [{"linear": 40_000}]}}, "linear"]},
            ["GiB of memory"],
        ),
    ],
)
def test_validate_and_train_refuse_alike_and_leave_no_folder(workspace, overrides, expected):
    config = table_config(workspace)
    message = faults_of(config, overrides=overrides)
    assert all(part in message for part in expected), message
    with pytest.raises(trainer.InputError) as refusal:
        trainer.train(config, overrides=overrides)
    assert str(refusal.value) == message
    assert not (workspace / "runs").exists()


def test_activations_too_large_for_memory_are_refused_from_the_plan(workspace):
    wide = [
        {"upsample": {"factor": 32}},
        {"upsample": {"factor": 32}},
        {"convolution": {"channels": 64, "kernel": 3}},
    ]
    layers = [*wide, {"convolution": {"channels": 1, "kernel": 3}}, "global_pool", "linear"]
    config = arrays_config(workspace, np.zeros((9000, 4, 4), np.uint8), np.arange(9000) % 2, layers=layers)
    assert "GiB of memory" in faults_of(config, overrides={"training.batch_size": 4096})


def test_faults_of_spelling_range_and_shape_come_in_one_pass(workspace):
    arrays_config(workspace, np.zeros((20, 6, 6), np.uint8), np.arange(20) % 2)
    text = """\
        data: {arrays: {inputs: inputs.npy, targets: targets.npy}}
        layers:
          - flatten
          - linear: {outputsize: 128}
            name: hidden
          - dropout: {probability: 2}
          - convolution: {channels: 4, kernel: 3}
          - wavelet
        training: {epochs: 0}
    """
    (workspace / "c.yaml").write_text(textwrap.dedent(text))
    faults = faults_of("c.yaml").splitlines()
    assert [fault.split(":")[1] for fault in faults] == ["4", "6", "7", "8", "9"]
    assert "gives (128). Add a reshape." in faults[2]


def test_a_missing_file_is_reported_beside_the_configs_own_faults(workspace):
    overrides = {"data.path": "absent.csv", "training.epoch": 3, "layers.0": "linear"}
    message = faults_of(table_config(workspace), overrides=overrides)
    assert all(part in message for part in ("absent.csv", "'epoch'", "needs 'output_size'"))


def test_no_data_opens_no_file_and_still_checks_the_rest(workspace):
    config = table_config(workspace)
    (workspace / "table.csv").unlink()
    assert [layer["kind"] for layer in trainer.validate(config, data=False)["layers"]] == [
        "linear",
        "relu",
        "linear",
    ]
    assert "log_softmax" in faults_of(config, data=False, overrides={"loss": "negative_log_likelihood"})


@pytest.mark.parametrize(
    "section", ["seed", "backend", "data", "split", "layers", "loss", "optimizer", "training"]
)
@pytest.mark.parametrize("value", ["nonsense", [], [[1]], {"x": 1}, {"table": 3}, -1], ids=repr)
@pytest.mark.parametrize("data", [True, False])
def test_nonsense_in_any_section_is_a_fault(workspace, section, value, data):
    with pytest.raises(trainer.ConfigError):
        trainer.validate(table_config(workspace) | {section: value}, data=data)


@pytest.mark.parametrize(
    ("target", "layers", "loss"),
    [
        ("kind", ["linear"], "cross_entropy"),
        ("kind", ["linear", "log_softmax"], "negative_log_likelihood"),
        ("shop", ["linear", "sigmoid"], "binary_cross_entropy"),
        ("price", ["linear"], "mean_squared_error"),
    ],
)
def test_a_loss_that_is_left_out_is_chosen_and_announced(workspace, command, target, layers, loss):
    write_config("c.yaml", table_config(workspace, target, layers=layers))
    assert f"it is {loss}." in command("validate", "c.yaml").stderr
