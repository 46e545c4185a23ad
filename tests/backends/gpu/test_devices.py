import contextlib
import ctypes
import gc
import re
import signal
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.gpu.devices_under_test import open_device, open_doomed_adapter, stand_in_driver
from trainer import graph
from trainer.backends import check as checks
from trainer.backends import gpu, open_backend
from trainer.backends.check import TOLERANCE, differences_from_reference
from trainer.backends.gpu import Offer, Search
from trainer.backends.gpu.backend import GpuBackend, GpuProgram
from trainer.backends.gpu.dialects import WGSL
from trainer.backends.gpu.isolation import IsolatedDevice
from trainer.errors import DeviceError, InputError

SOFTWARE = Offer("llvmpipe", None, software=True)


@pytest.fixture
def machine(monkeypatch):
    """Makes the machine seem to have some devices."""

    def install(cuda=(), wgpu=()):
        monkeypatch.setattr(gpu, "find_cuda", lambda: Search(list(cuda), "Install CUDA."))
        monkeypatch.setattr(gpu, "find_wgpu", lambda: Search(list(wgpu), "Install Vulkan."))

    return install


def test_gpu_prefers_cuda_and_then_real_hardware(machine):
    machine([Offer("first", None), Offer("second", None)], [Offer("other", None)])
    assert [gpu.choose("gpu", number).name for number in (0, 1)] == ["first", "second"]
    with pytest.raises(InputError, match="no device 2: 0 is first; 1 is second"):
        gpu.choose("gpu", 2)
    machine(wgpu=[Offer("other", None), SOFTWARE])
    assert gpu.choose("gpu").name == "other"


def test_only_wgpu_by_name_takes_a_software_driver(machine, command, request):
    machine(wgpu=[SOFTWARE])
    assert gpu.choose("wgpu") == SOFTWARE
    config = request.config.rootpath / "configs/penguins.yaml"
    result = command("train", config, "--backend", "gpu", status=2)
    assert "Install CUDA." in result.stderr and "Install Vulkan." in result.stderr


@pytest.fixture
def unimported(monkeypatch):
    for module in ("cuda", "webgpu"):
        monkeypatch.delattr(gpu, module, raising=False)
        monkeypatch.delitem(sys.modules, f"{gpu.__name__}.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "wgpu", None)


def test_missing_extras_are_named(monkeypatch, unimported):
    monkeypatch.setitem(sys.modules, "cuda", None)
    with pytest.raises(InputError, match=r"(?s)\.\[cuda\].*\.\[gpu\]") as refusal:
        open_backend("gpu")
    assert "cannot be imported" not in str(refusal.value)


def test_an_import_error_of_cuda_core_is_shown(monkeypatch, unimported):
    class Broken(types.ModuleType):
        @property
        def core(self):
            raise ImportError("cuda.bindings 12.x or 13.x must be installed")

    monkeypatch.setitem(sys.modules, "cuda", Broken("cuda"))
    with pytest.raises(InputError, match=r"cannot be imported: cuda\.bindings 12\.x or 13\.x must be"):
        open_backend("cuda")


@pytest.fixture
def driver_setting():
    """Sets a variable of the stand-in driver for one test."""
    if not (driver := stand_in_driver()):
        pytest.skip("A real driver cannot be made to fail.")
    open_device("cuda")
    with contextlib.ExitStack() as undoing:

        def set_to(name, value):
            variable = ctypes.c_long.in_dll(driver, name)
            undoing.callback(setattr, variable, "value", variable.value)
            variable.value = value

        yield set_to


def test_a_cuda_12_driver_gets_its_advice_even_where_wgpu_steps_in(
    monkeypatch, driver_setting, command, request
):
    driver_setting("driver_version", 12080)
    with pytest.raises(InputError, match=r"driver runs CUDA 12,.*cuda-core\[cu12\]"):
        gpu.choose("cuda")
    monkeypatch.setattr(gpu, "find_wgpu", lambda: Search([Offer("card", lambda: open_device("wgpu"))]))
    config = request.config.rootpath / "configs/penguins.yaml"
    result = command("train", config, "--backend", "gpu", "--set", "training.epochs=1")
    assert "Backend: wgpu" in result.stderr and "cuda-core[cu12]" in result.stderr


def test_a_card_before_turing_is_left_to_wgpu(driver_setting):
    # In a thread of its own, since cuda-core remembers each thread's devices.
    driver_setting("compute_major", 7)
    with ThreadPoolExecutor(1) as thread:
        assert "compute capability 7.5" in thread.submit(gpu.find_cuda).result().advice


def test_wgpu_works_with_the_limits_that_it_asks_of_real_hardware(monkeypatch):
    open_device("wgpu")
    monkeypatch.setattr(gpu.webgpu, "is_software", lambda adapter: False)
    adapter = gpu.webgpu.adapters()[0]
    device = gpu.webgpu.WgpuDevice(adapter)
    assert device.bindings == adapter.limits["max-storage-buffers-per-shader-stage"]
    monkeypatch.setattr(checks, "_CHECKS", {"bytes": checks._CHECKS["bytes"]})
    assert differences_from_reference(GpuBackend(device)) == {"bytes": 0}


def test_a_device_is_not_ignored_on_the_cpu():
    with pytest.raises(InputError, match="--backend gpu"):
        open_backend("native", device=0)


@pytest.mark.thorough
def test_devices_are_listed_and_checked(machine, command, monkeypatch):
    cuda, wgpu = open_device("cuda"), open_device("wgpu")
    machine([Offer("one card", lambda: cuda)], [Offer("another", lambda: wgpu)])
    listing = command("devices", "--check").stdout
    assert "--backend cuda --device 0   one card" in listing
    assert listing.count("ok: ") == 3
    monkeypatch.setattr(checks, "_CHECKS", {"bytes": checks._CHECKS["bytes"]})
    monkeypatch.setattr(GpuProgram, "run", lambda *inputs, **options: [np.nan])
    assert len(re.findall("FAILED: .*wrong: bytes", command("devices", "--check", status=1).stdout)) == 2


@pytest.mark.parametrize(
    "operation, check",
    [
        ("exp", "exp, log and square root"),
        ("log", "exp, log and square root"),
        ("sqrt", "exp, log and square root"),
        ("is_nan", "missing values"),
    ],
)
def test_the_check_finds_a_wrong_operation(monkeypatch, operation, check):
    monkeypatch.setitem(
        WGSL.operations,
        operation,
        "false" if operation == "is_nan" else "1.001 * " + WGSL.operations[operation],
    )
    monkeypatch.setattr(checks, "_CHECKS", {check: checks._CHECKS[check]})
    assert differences_from_reference(GpuBackend(open_device("wgpu")))[check] > TOLERANCE


def counting(backend):
    count = graph.variable("count")
    return backend.compile(graph.Computation(updates={count: count + 1}))


def test_cuda_failures_are_explained(driver_setting):
    program = counting(GpuBackend(open_device("cuda")))
    driver_setting("launch_error", 719)
    with pytest.raises(DeviceError, match="stopped working"):
        program.run()
    with pytest.raises(DeviceError, match="ran out of memory"):
        program.device.allocate(1 << 40)


def test_a_wgpu_device_that_is_lost_between_submissions_is_explained():
    open_device("wgpu")
    program = counting(GpuBackend(gpu.webgpu.open_adapter(0)))
    program.device.device.destroy()
    with pytest.raises(DeviceError, match="stopped working"):
        program.run()


def test_a_wgpu_device_that_is_lost_in_a_submission_leaves_a_run_to_resume(machine, command, request, capfd):
    open_device("wgpu")
    machine(wgpu=[Offer("card", lambda: IsolatedDevice(open_doomed_adapter))])
    config = request.config.rootpath / "configs/penguins.yaml"
    options = ["--out", "run", "--set", "training.checkpoint_seconds=1e-9"]
    message = command("train", config, "--backend", "wgpu", *options, status=1).stderr
    assert re.search(r"(?s)stopped working: Error in wgpuQueueSubmit.*--resume", message)
    assert "backtrace" not in message + capfd.readouterr().err
    assert "Resuming" in command("train", config, "--out", "run", "--resume").stderr


def test_the_helper_of_a_wgpu_device_frees_its_pages_and_ends_with_it():
    open_device("wgpu")
    backend = open_backend("wgpu")
    values, data = graph.variable("values", (1000,)), np.arange(1000)
    backend.write(values, data)
    backend.compile(graph.Computation(updates={values: values + 1})).run(steps=3)
    backend.device.helper.send_signal(signal.SIGTERM)
    assert_array_equal(backend.read(values), data + 3)
    backend.device.allocate(4)
    assert len(backend.device.released) == 1
    helper = backend.device.helper
    del backend
    gc.collect()
    assert helper.poll() is not None


def test_wgpu_bounds_the_work_of_a_submission(monkeypatch):
    device, submitted = open_device("wgpu"), []
    monkeypatch.setattr(gpu.webgpu, "_SUBMITTED_WORK", 100_000)
    submit = device._submit
    monkeypatch.setattr(device, "_submit", lambda commands: (submitted.append(commands), submit(commands)))
    x, values = graph.placeholder("x", (graph.BATCH, 40)), np.arange(28_000).reshape(700, 40)
    (doubled,) = GpuBackend(device).compile(graph.Computation([x], [x * 2]), 700).run(values, rows=700)
    assert_array_equal(doubled, values * 2)
    assert len(submitted) > 3
    assert all(sum(command.work for command in commands) <= 100_000 for commands in submitted)


def test_a_cubin_is_compiled_once_for_each_kind_of_card(workspace, monkeypatch):
    open_device("cuda")
    from trainer.backends.gpu import cuda

    monkeypatch.setenv("TRAINER_CACHE", str(workspace))
    built, build = [], cuda.build_cubin
    monkeypatch.setattr(cuda, "build_cubin", lambda *given: built.append(given[1]) or build(*given))
    x = graph.placeholder("x", (3,))
    for _ in range(2):
        device = gpu.choose("cuda").open()
        program = GpuBackend(device).compile(graph.Computation([x], [x * 2]))
        assert program.run([1, 2, 3])[0].tolist() == [2, 4, 6]
    cuda.compile_module(list(device.kernels), "75")
    assert built == [device.gpu.arch, "75"]
