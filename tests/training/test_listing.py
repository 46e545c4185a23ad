import re
import sys

import llvmlite.binding as llvm
import pytest

import trainer
from tests.backends.gpu.devices_under_test import open_device
from tests.samples import ROOT
from trainer.backends.gpu.backend import GpuBackend
from trainer.config.loader import read_config
from trainer.observer import Observer
from trainer.training.plan import make_plan

PENGUINS = ROOT / "configs/penguins.yaml"


def test_the_command_prints_what_the_function_returns_and_writes_nothing(command, workspace):
    printed = command("ir", PENGUINS, "--stage", "kernels", "--set", "training.batch_size=7").stdout
    assert printed == trainer.ir(PENGUINS, "kernels", overrides={"training.batch_size": 7})
    assert "# linear_1\nfor batch < 7, p0 < 64:" in printed
    assert list(workspace.iterdir()) == []


def test_the_program_that_predicts_has_outputs_and_no_updates():
    training, predicting = trainer.ir(PENGUINS), trainer.ir(PENGUINS, predict=True)
    assert "\nupdate linear_1.weight = %" in training and "# linear_1 gradient" in training
    assert "\noutput %" in predicting and "update" not in predicting and "gradient" not in predicting


def test_the_llvm_ir_is_a_valid_module_whatever_a_layer_is_called():
    text = trainer.ir(PENGUINS, "llvm", overrides={"layers.0.name": "first\nlayer"})
    llvm.parse_assembly(text).verify()
    assert "; first layer\ndefine void @kernel" in text


@pytest.mark.parametrize("stage, entry", [("cuda", "__global__ void"), ("wgsl", "fn main(")])
def test_gpu_code_needs_no_device_or_library(monkeypatch, stage, entry):
    for name in ("cuda", "wgpu", "trainer.backends.gpu.cuda", "trainer.backends.gpu.webgpu"):
        monkeypatch.setitem(sys.modules, name, None)
    text = trainer.ir(PENGUINS, stage, overrides={"backend": "gpu"})
    assert text.count(entry) == len(set(re.findall(r"^//   (kernel\d+)", text, re.MULTILINE))) > 1


def test_the_printed_kernels_are_those_that_wgpu_runs():
    step = make_plan(read_config(PENGUINS), Observer()).step
    program = GpuBackend(open_device("wgpu")).compile(step.computation, step.batch_size)
    text = trainer.ir(PENGUINS, "wgsl")
    assert text.count("//   kernel") == program.launches
    assert all(launch.source.body in text for stage in program.stages for launch in stage.launches)


def test_an_unknown_stage_lists_the_stages():
    with pytest.raises(trainer.InputError, match="The stages are graph, kernels, llvm, wgsl, cuda"):
        trainer.ir(PENGUINS, "ptx")


@pytest.mark.parametrize("stage", ["graph", "kernels", "cuda"])
def test_a_layers_name_stays_printable_and_on_its_line(stage):
    odd, plain = (
        trainer.ir(PENGUINS, stage, overrides={"layers.0.name": name}) for name in ("a\n\x1bb", "a b")
    )
    assert odd == plain
    text = trainer.ir(PENGUINS, stage, predict=True, overrides={"layers.2.name": "a\\"})
    assert not re.search(r"^(#|//) .*\\$", text, re.MULTILINE)
