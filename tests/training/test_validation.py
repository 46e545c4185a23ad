"""Validation on a device, against the host's scorers on the same device's predictions."""

import numpy as np
import pytest

import trainer
from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from tests.backends_under_test import open_for_test
from tests.samples import outcome, read_history, table_columns, table_config, write_table
from trainer.backends.gpu import backend as gpu_backend
from trainer.backends.gpu.backend import GpuBackend
from trainer.backends.native import NativeBackend
from trainer.parallel import Ranks
from trainer.training import validation
from trainer.training.ensemble import members
from trainer.training.validation import DeviceValidation

SLOW = [pytest.mark.thorough, pytest.mark.slow_on_gpu]
CASES = {
    "classes": ({"target": "kind"}, {}),
    "first is positive": ({"target": "shop"}, {"positive": "north"}),
    "sigmoid": ({"target": "shop"}, {"positive": "north", "layers": ["linear", "sigmoid"]}),
    "weighted": (
        {"target": "kind", "weights": "share"},
        {"loss": {"cross_entropy": {"class_weights": [1, 2, 5]}}},
    ),
    "large values": ({"target": "far"}, {}),
    "two values": ({"target": ["price", "y"]}, {}),
    "averaged": ({"target": "price"}, {"training": {"epochs": 2, "batch_size": 16, "average_epochs": 2}}),
    "folds": ({"target": "kind"}, {"split": {"folds": 3, "test": 0.175}}),
}


def config_of(folder, case):
    table, sections = CASES[case]
    config = table_config(folder, **{"training": {"epochs": 2, "batch_size": 16}, **sections})
    columns = table_columns(121)
    columns |= {"share": 1 + np.arange(121) % 4, "far": 1e12 + columns["price"]}
    config["data"]["table"] = {"path": str(write_table(folder / "table.csv", columns)), **table}
    return config


@pytest.mark.parametrize("runtime", [RUNTIMES[0], pytest.param(RUNTIMES[1], marks=SLOW)])
@pytest.mark.parametrize(
    "case", [pytest.param(each, marks=[pytest.mark.thorough] * (each != "classes")) for each in CASES]
)
def test_the_devices_sums_give_the_hosts_scores(workspace, monkeypatch, case, runtime):
    monkeypatch.setattr(Ranks, "open_backend", lambda *_: open_for_test(runtime))
    # Several batches, and a short last one.
    monkeypatch.setattr(validation, "_MOST_BATCH_VALUES", 200)
    calls, call = [], DeviceValidation.__call__
    monkeypatch.setattr(DeviceValidation, "__call__", lambda self: calls.append(1) or call(self))
    config = config_of(workspace, case)
    on_device = read_history(trainer.train(config, out="device").folder)
    assert len(calls) == len(on_device)
    monkeypatch.setattr(GpuBackend, "has_own_memory", False)
    on_host = read_history(trainer.train(config, out="host").folder)
    assert len(calls) == len(on_device)
    assert [list(record) for record in on_device] == [list(record) for record in on_host]
    assert on_device == [pytest.approx(record, rel=1e-5) for record in on_host]


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_a_members_shortcut_gives_the_scorers_loss_and_main_metric(workspace, monkeypatch, case):
    config = config_of(workspace, case) | {"split": {"folds": 2}}
    short = read_history(trainer.train(config, out="short").folder)
    monkeypatch.setattr(members, "needs_all_metrics", lambda plan: True)
    full = read_history(trainer.train(config, out="full").folder)
    assert len(short[0]) < len(full[0])
    assert short == [pytest.approx({name: record[name] for name in short[0]}) for record in full]


@pytest.mark.parametrize("sums_on_device", [False, True])
@pytest.mark.parametrize("split", [{"validation": 0.4}, {"folds": 2}])
def test_an_epochs_scores_use_a_given_threshold(workspace, monkeypatch, split, sums_on_device):
    monkeypatch.setattr(NativeBackend, "has_own_memory", sums_on_device)
    config = table_config(workspace, "shop", split=split, threshold=1e-6, training={"epochs": 2})
    shops = np.where(np.arange(120) % 4, "north", "south")
    write_table(workspace / "table.csv", table_columns() | {"shop": shops})
    config["split"]["test"] = 0
    # Every row is then called south.
    assert {record["accuracy"] for record in trainer.train(config, out="run").history} == {0.25}


@pytest.mark.parametrize("sections", [{}, {"members": {"only": {}}}])
def test_an_error_whose_square_overflows_float32_is_no_divergence(workspace, monkeypatch, sections):
    monkeypatch.setattr(NativeBackend, "has_own_memory", True)
    config = table_config(workspace, "price", split={"test": 0}, loss="mean_absolute_error", **sections)
    held_out = table_columns(25, seed=1)
    held_out["price"][0] = 1e22
    config["data"]["table"]["validation_path"] = str(write_table(workspace / "held_out.csv", held_out))
    assert trainer.train(config, out="run").history[-1]["rmse"] == pytest.approx(1e22 / 5)


@pytest.mark.thorough
def test_folds_side_by_side_on_cuda_give_the_same_bits(workspace, monkeypatch):
    monkeypatch.setattr(Ranks, "open_backend", lambda *_: open_for_test("cuda"))
    config, lanes, siblings = config_of(workspace, "folds"), [], GpuBackend.siblings
    monkeypatch.setattr(GpuBackend, "siblings", lambda *given: lanes.append(siblings(*given)) or lanes[-1])
    for cores in (1, 3):
        monkeypatch.setattr(gpu_backend, "allowed_cores", lambda cores=cores: cores)
        trainer.train(config, out=f"run{cores}")
    assert list(map(len, lanes)) == [1, 3]
    assert len({id(each.device.stream) for each in lanes[1]}) == 3
    assert outcome("run1") == outcome("run3")


def test_no_more_folds_run_on_cuda_than_its_memory_holds(monkeypatch):
    monkeypatch.setattr(gpu_backend, "allowed_cores", lambda: 16)
    backend = GpuBackend(device := open_device("cuda"))
    monkeypatch.setattr(device, "room", lambda taken: 4000)
    assert [len(backend.siblings(5, size)) for size in (1, 1000, 5000)] == [5, 3, 1]
