"""The GPU devices that tests run on: real ones where present, and otherwise their stand-ins on the CPU."""

import functools

import pytest

from trainer.backends import gpu

RUNTIMES = ["wgpu", "cuda"]


@functools.cache
def open_device(runtime):
    """One device for all tests, so that they share compiled kernels."""
    pytest.importorskip({"wgpu": "wgpu", "cuda": "cuda.core"}[runtime])
    offers = (gpu.find_wgpu() if runtime == "wgpu" else gpu.find_cuda()).offers
    if offers:
        return offers[0].open()
    if runtime == "wgpu":
        pytest.skip("wgpu has no adapter. Install mesa-vulkan-drivers and libvulkan1.")
    from tests.backends.gpu import emulated_cuda

    gpu.cuda.core = emulated_cuda.CORE
    return gpu.cuda.CudaDevice(emulated_cuda.Device())
