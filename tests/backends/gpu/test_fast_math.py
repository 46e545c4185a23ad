"""Metal compiles with fast math, under which an operation on NaN or infinity may give anything."""

import copy
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.backends.gpu.devices_under_test import open_device
from tests.backends.test_native import assert_agrees
from tests.graph.primitive_cases import Case, pooled
from trainer.backends import check, gpu
from trainer.backends.gpu.backend import GpuBackend
from trainer.backends.gpu.dialects import WGSL
from trainer.graph import BATCH as B

ROOT = Path(__file__).parents[3]


def spoiled(template):
    """The operation, with 12345 for each operand that is not finite."""
    operands = (f"select({{{n}}}, 12345.0, (bitcast<u32>({{{n}}}) << 1u) >= 0xff000000u)" for n in range(2))
    return template.format(*operands)


@pytest.fixture
def device():
    names = [
        "negate",
        "add",
        "subtract",
        "multiply",
        "divide",
        "less",
        "less_equal",
        "equal",
        "exp",
        "log",
        "sqrt",
    ]
    operations = {f"{name} float": spoiled(WGSL.operations[name]) for name in [*names, "maximum", "minimum"]}
    device = copy.copy(open_device("wgpu"))
    device.dialect = dataclasses.replace(WGSL, operations=WGSL.operations | operations)
    return device


def test_maxima_need_no_infinity(device):
    assert_agrees(GpuBackend(device), Case("pool", [(B, 5, 7, 3)], lambda x: pooled(x, 4, 2, 1)), 4, 3)
    assert np.isfinite(check._maxima(GpuBackend(device))[1]).all()
    device.dialect = dataclasses.replace(device.dialect, has_infinity=True)
    assert (check._maxima(GpuBackend(device))[0] == 12345).all()


def test_missing_cells_meet_no_arithmetic(device, monkeypatch, workspace):
    monkeypatch.setattr(gpu, "choose", lambda name, number=0: gpu.Offer(name, lambda: device))
    run = trainer.train(ROOT / "configs/penguins.yaml", overrides={"training.epochs": 1})
    actual, expected = (
        trainer.load(run.model_path, backend=name).evaluate(ROOT / "data/penguins.csv")["loss"]
        for name in ("wgpu", "native")
    )
    assert_allclose(actual, expected, rtol=1e-5)
