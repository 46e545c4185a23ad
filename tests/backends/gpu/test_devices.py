import sys
from types import SimpleNamespace

import pytest

from tests.backends.gpu.devices_under_test import open_device
from trainer import graph
from trainer.backends import gpu, open_backend
from trainer.backends.check import TOLERANCE, difference_from_reference
from trainer.backends.gpu import Offer, Search
from trainer.backends.gpu.backend import GpuBackend, GpuProgram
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
    assert gpu.choose("wgpu") is SOFTWARE
    config = request.config.rootpath / "configs/penguins.yaml"
    result = command("train", config, "--backend", "gpu", status=2)
    assert "Install CUDA." in result.stderr and "Install Vulkan." in result.stderr


def test_missing_extras_are_named(monkeypatch):
    for module in ("cuda", "webgpu"):
        monkeypatch.delattr(gpu, module, raising=False)
        monkeypatch.setitem(sys.modules, f"{gpu.__name__}.{module}", None)
    with pytest.raises(InputError, match=r"(?s)\.\[cuda\].*\.\[gpu\]"):
        open_backend("gpu")


@pytest.mark.parametrize("behind", [0, 1])
def test_a_driver_older_than_the_compiler_is_known_before_any_work(monkeypatch, behind):
    pytest.importorskip("cuda.core")
    from trainer.backends.gpu import cuda

    cards = [
        SimpleNamespace(name=name, compute_capability=capability)
        for name, capability in (("Volta", (7, 0)), ("Hopper", (9, 0)))
    ]
    major = cuda.nvrtc.nvrtcVersion()[1] - behind
    monkeypatch.setattr(cuda.core, "Device", SimpleNamespace(get_all_devices=lambda: cards))
    monkeypatch.setattr(cuda.driver, "cuDriverGetVersion", lambda: (0, 1000 * major + 20))
    if behind:
        with pytest.raises(InputError, match=f"the driver runs CUDA {major},"):
            gpu.choose("cuda")
    else:
        assert gpu.choose("cuda").name == "Hopper"


def test_wgpu_works_with_the_limits_that_it_asks_of_real_hardware(monkeypatch):
    open_device("wgpu")
    monkeypatch.setattr(gpu.webgpu, "is_software", lambda adapter: False)
    adapter = gpu.webgpu.adapters()[0]
    device = gpu.webgpu.WgpuDevice(adapter)
    assert device.bindings == adapter.limits["max-storage-buffers-per-shader-stage"]
    assert difference_from_reference(GpuBackend(device)) <= TOLERANCE


def test_a_device_is_not_ignored_on_the_cpu():
    with pytest.raises(InputError, match="--backend gpu"):
        open_backend("native", device=0)


def test_devices_are_listed_and_checked(machine, command, monkeypatch):
    cuda, wgpu = open_device("cuda"), open_device("wgpu")
    machine([Offer("one card", lambda: cuda)], [Offer("another", lambda: wgpu)])
    listing = command("devices", "--check").stdout
    assert "--backend cuda --device 0   one card" in listing
    assert listing.count("ok: ") == 3
    monkeypatch.setattr(GpuProgram, "run", lambda *inputs, **options: [])
    assert command("devices", "--check", status=1).stdout.count("FAILED") == 2


@pytest.mark.parametrize(
    "failure, message", [("CUDAOutOfMemoryError", "ran out of memory"), ("CUDAError", "stopped working: 999")]
)
def test_cuda_failures_are_explained(monkeypatch, failure, message):
    device = open_device("cuda")
    from cuda.core._utils import cuda_utils

    class Failing:
        def set_current(self):
            raise getattr(cuda_utils, failure)("999")

    monkeypatch.setattr(device, "gpu", Failing())
    with pytest.raises(DeviceError, match=message):
        device.allocate(4)


def test_a_lost_wgpu_device_is_explained():
    open_device("wgpu")
    backend, count = open_backend("wgpu"), graph.variable("count")
    program = backend.compile(graph.Computation(updates={count: count + 1}))
    backend.device.device.destroy()
    with pytest.raises(DeviceError, match="stopped working"):
        program.run()
