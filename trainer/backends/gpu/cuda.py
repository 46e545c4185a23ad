"""The CUDA runtime: kernels compiled by NVRTC, and a step captured once and replayed as a graph."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from cuda import core
from cuda.bindings import driver, nvrtc

from trainer import cache
from trainer.backends.gpu.code import THREADS, Source
from trainer.backends.gpu.device import Device, Dispatch, Region, Replay
from trainer.backends.gpu.dialects import CUDA
from trainer.backends.gpu.modules import cuda_module
from trainer.backends.interface import Array

# Modules compile side by side, and each has a fixed cost.
_KERNELS_PER_MODULE = 4
# NVRTC 13 compiles for Turing and later. An older card is left to wgpu.
_OLDEST = (7, 5)
_AMPERE = (8, 0)
# Starting a graph costs as much as several small kernels, so a graph holds steps up to this many launches.
_GRAPH_LAUNCHES = 64
# Exact division and roots branch, which keeps them from overlapping. These are within two ulps.
_OPTIONS = {"std": "c++17", "ftz": True, "prec_div": False, "prec_sqrt": False, "ptxas_options": "-v"}


class MismatchError(RuntimeError):
    """There is a GPU, and another install would put it to use."""


def gpus() -> Sequence[Any]:
    """NVIDIA's devices. Raises RuntimeError, with the reason, where the driver or NVRTC cannot be used."""
    try:
        found: Sequence[Any] = core.Device.get_all_devices()
    except core.CUDAError as error:
        raise RuntimeError(str(error)) from error
    # An older driver lists its devices all the same, and fails only when it is given the first kernel.
    supported, needed = driver.cuDriverGetVersion()[1] // 1000, nvrtc.nvrtcVersion()[1]
    if found and supported < needed:
        raise MismatchError(
            f"The NVIDIA driver runs CUDA {supported}, and the installed compiler needs {needed}. "
            "For a CUDA 12 driver, run in a clone and a new environment: pip install . 'cuda-core[cu12]'"
        )
    return [gpu for gpu in found if gpu.compute_capability >= _OLDEST]


class CudaDevice(Device):
    dialect = CUDA
    page_bytes = 1 << 62

    def __init__(self, gpu: Any, kernels: dict[Source, Any] | None = None) -> None:
        self.gpu = gpu
        self.description = f"cuda ({gpu.name})"
        self.has_tensor_cores = gpu.compute_capability >= _AMPERE
        self.kernels: dict[Source, Any] = {} if kernels is None else kernels
        with self.current():
            # Every call waits for its own work. So a second stream lets one thread copy while another
            # computes.
            self.stream, self.copying = gpu.create_stream(), gpu.create_stream()

    def streams(self, count: int) -> list[Device]:
        return [CudaDevice(self.gpu, self.kernels) for _ in range(count)]

    def room(self, taken: int) -> int:
        with self.current():
            free, _ = self._checked(*driver.cuMemGetInfo())
        return int(free) - taken

    def allocate(self, size: int) -> Any:
        with self.current():
            page = self.gpu.allocate(size, stream=self.stream)
            page.fill(0, stream=self.stream)
            self.stream.sync()
        return page

    def upload(self, page: Any, start: int, data: Array) -> None:
        self._copy(int(page.handle) + start, data.ctypes.data, len(data))

    def download(self, page: Any, start: int, data: Array) -> None:
        self._copy(data.ctypes.data, int(page.handle) + start, len(data))

    def record(self, dispatches: Sequence[Dispatch]) -> Replay:
        with self.current():
            self._compile([each.source for each in dispatches])
        return _Replay(self, dispatches) if dispatches else lambda rows, steps: None

    def _copy(self, target: int, source: int, size: int) -> None:
        """Addresses are unified, so the driver knows which side is the host's."""
        with self.current():
            origin = core.Buffer.from_handle(source, size)
            core.Buffer.from_handle(target, size).copy_from(origin, stream=self.copying)
            self.copying.sync()

    def _compile(self, sources: Sequence[Source]) -> None:
        new = [source for source in dict.fromkeys(sources) if source not in self.kernels]
        modules = [
            new[start : start + _KERNELS_PER_MODULE] for start in range(0, len(new), _KERNELS_PER_MODULE)
        ]
        build = functools.partial(compile_module, arch=self.gpu.arch)
        with ThreadPoolExecutor() as pool:
            for module, built in zip(modules, pool.map(build, modules), strict=True):
                self.kernels |= {
                    source: self._kernel(built, number, source) for number, source in enumerate(module)
                }

    def _kernel(self, module: Any, number: int, source: Source) -> Any:
        kernel = module.get_kernel(f"kernel{number}")
        if source.shared_bytes > 4 * CUDA.shared_words:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._checked(
                *driver.cuKernelSetAttribute(limit, source.shared_bytes, kernel.handle, self.gpu.device_id)
            )
        return kernel

    def _checked(self, status: Any, *results: Any) -> Sequence[Any]:
        """The results of a call that cuda-core does not wrap."""
        if status != driver.CUresult.CUDA_SUCCESS:
            raise self.lost(status.name)
        return results

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """The current device belongs to a thread, and a model may predict from any."""
        try:
            self.gpu.set_current()
            yield
        except core.CUDAError as error:
            raise (self.out_of_memory() if isinstance(error, MemoryError) else self.lost(error)) from error


class _Replay:
    """A step, captured as graphs. They hold bare addresses, so this keeps their memory alive."""

    def __init__(self, device: CudaDevice, dispatches: Sequence[Dispatch]):
        self.device = device
        self.launches = list(dispatches)
        # The row count lies in memory, so that one graph serves the short last batch too.
        self.row_count, self.rows = device.allocate(4), 0
        self.graphs: dict[int, Any] = {}

    def __call__(self, rows: int, steps: int) -> None:
        if rows != self.rows:
            self.device.upload(self.row_count, 0, np.array([rows], np.int32).view(np.uint8))
            self.rows = rows
        together = max(1, _GRAPH_LAUNCHES // len(self.launches))
        with self.device.current():
            for length in [together] * (steps // together) + [1] * (steps % together):
                if length not in self.graphs:
                    self.graphs[length] = self._capture(length)
                self.graphs[length].launch(self.device.stream)
            self.device.stream.sync()

    def _capture(self, steps: int) -> Any:
        device = self.device
        builder = device.gpu.create_graph_builder().begin_building()
        for launch in self.launches * steps:
            config = core.LaunchConfig(
                grid=launch.groups, block=THREADS, shmem_size=launch.source.shared_bytes
            )
            # A Python int is passed as a pointer, and a NumPy scalar by its own type.
            pointers = map(_address, launch.regions)
            core.launch(
                builder,
                config,
                device.kernels[launch.source],
                self.row_count,
                np.int32(launch.time),
                *pointers,
            )
        return builder.end_building().complete()


def compile_module(sources: Sequence[Source], arch: str) -> Any:
    """Machine code for `sm_<arch>`, in which the sources are `kernel0`, `kernel1` and so on."""
    key = cache.key_of(f"NVRTC {nvrtc.nvrtcVersion()[1:]} {_OPTIONS}", arch, cuda_module(sources))
    if not (cubin := cache.read(key)):
        cache.write(key, cubin := build_cubin(sources, arch)[0])
    return core.ObjectCode.from_cubin(cubin)


def build_cubin(sources: Sequence[Source], arch: str) -> tuple[bytes, str]:
    """With the report of each kernel's use of registers and memory. Needs no driver."""
    # From 12.9 on, NVRTC keeps a cache of its own wherever there is a driver, and a hit in it has no report.
    options = core.ProgramOptions(arch=f"sm_{arch}", no_cache=nvrtc.nvrtcVersion()[1:] >= (12, 9), **_OPTIONS)
    module = core.Program(cuda_module(sources), "c++", options).compile("cubin", logs=(log := io.StringIO()))
    # The compiler would rather spill a few registers than let one workgroup fewer fit on a multiprocessor.
    spilling = re.findall(r"properties for kernel(\d+)\n.*, [1-9]\d* bytes spill stores", log.getvalue())
    freed = [
        replace(each, takes_all_registers=True) if str(n) in spilling else each
        for n, each in enumerate(sources)
    ]
    return build_cubin(freed, arch) if freed != list(sources) else (bytes(module.code), log.getvalue())


def _address(region: Region) -> int:
    return int(region.pages[0].handle) + region.start
