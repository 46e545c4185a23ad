"""The GPU devices that tests run on: real ones where present, and otherwise their stand-ins on the CPU."""

import ctypes
import functools
import itertools

import pytest

from trainer.backends import gpu

RUNTIMES = ["wgpu", "cuda"]


@functools.cache
def stand_in_driver():
    """The stand-in for NVIDIA's driver, which is installed on a machine that has no real one."""
    pytest.importorskip("cuda.core")
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        from tests.backends.gpu.emulated_cuda import install_driver

        return install_driver()
    return None


@functools.cache
def open_device(runtime):
    """One device for all tests, so that they share compiled kernels. It is driven from this process."""
    if runtime == "cuda":
        stand_in_driver()
        return gpu.choose("cuda").open()
    webgpu = pytest.importorskip("trainer.backends.gpu.webgpu")
    if not webgpu.adapters():
        pytest.skip("wgpu has no adapter. Install mesa-vulkan-drivers and libvulkan1.")
    return webgpu.open_adapter(0)


def open_doomed_adapter():
    """A wgpu device that is lost after its 200th submission has been encoded."""
    from trainer.backends.gpu import webgpu

    opened, submissions = webgpu.open_adapter(0), itertools.count()
    submit = opened.device.queue.submit

    def submit_until_lost(buffers):
        if next(submissions) == 200:
            opened.device.destroy()
        submit(buffers)

    opened.device.queue.submit = submit_until_lost
    return opened
