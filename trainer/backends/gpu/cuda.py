"""The CUDA runtime: kernels compiled by NVRTC, and a step captured once and replayed as a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda import core
from cuda.bindings import driver, nvrtc
from cuda.core._utils.cuda_utils import CUDAError

from trainer.backends.gpu.code import Source
from trainer.backends.gpu.device import Device, Region, Replay
from trainer.backends.gpu.dialects import CUDA
from trainer.backends.gpu.generator import Stage
from trainer.backends.interface import Array
from trainer.compiler.expressions import Buffer

# Modules compile side by side, and each has a fixed cost.
_KERNELS_PER_MODULE = 16
# NVRTC 13 compiles for Turing and later. An older card is left to wgpu.
_OLDEST = (7, 5)


def gpus() -> Sequence[Any]:
    """NVIDIA's devices. Raises RuntimeError, with the reason, where the driver or NVRTC cannot be used."""
    try:
        found: Sequence[Any] = core.Device.get_all_devices()
    except CUDAError as error:
        raise RuntimeError(str(error)) from error
    # An older driver lists its devices all the same, and fails only when it is given the first kernel.
    supported, needed = driver.cuDriverGetVersion()[1] // 1000, nvrtc.nvrtcVersion()[1]
    if supported < needed:
        raise RuntimeError(
            f"the driver runs CUDA {supported}, and the installed compiler needs {needed}. "
            "For a CUDA 12 driver, run in a clone and a new environment: pip install . 'cuda-core[cu12]'"
        )
    return [gpu for gpu in found if gpu.compute_capability >= _OLDEST]


class CudaDevice(Device):
    dialect = CUDA
    page_bytes = 1 << 62

    def __init__(self, gpu: Any) -> None:
        self.gpu = gpu
        self.description = f"cuda ({gpu.name})"
        self.kernels: dict[Source, Any] = {}
        with self._current():
            self.stream = gpu.create_stream()

    def allocate(self, size: int) -> Any:
        with self._current():
            page = self.gpu.allocate(size, stream=self.stream)
            page.fill(0, stream=self.stream)
        return page

    def upload(self, page: Any, start: int, data: Array) -> None:
        self._copy(int(page.handle) + start, data.ctypes.data, len(data))

    def download(self, page: Any, start: int, data: Array) -> None:
        self._copy(data.ctypes.data, int(page.handle) + start, len(data))

    def record(self, stages: Sequence[Stage], regions: Mapping[Buffer, Region]) -> Replay:
        if not stages:
            return lambda rows, steps: None
        # The row count lies in memory, so that one graph serves the short last batch too.
        row_count = self.allocate(4)
        with self._current():
            self._compile([launch.source for stage in stages for launch in stage.launches])
            builder = self.gpu.create_graph_builder().begin_building()
            for stage in stages:
                for time in range(stage.length):
                    for launch in stage.launches:
                        config = core.LaunchConfig(grid=launch.groups, block=launch.source.threads)
                        # A Python int is passed as a pointer, and a NumPy scalar by its own type.
                        pointers = [_address(regions[buffer]) for buffer in launch.buffers]
                        core.launch(
                            builder, config, self.kernels[launch.source], row_count, np.int32(time), *pointers
                        )
            graph = builder.end_building().complete()
        return _Graph(self, graph, row_count, regions)

    def launch(self, graph: Any, steps: int) -> None:
        with self._current():
            for _ in range(steps):
                graph.launch(self.stream)
            self.stream.sync()

    def _copy(self, target: int, source: int, size: int) -> None:
        """Addresses are unified, so the driver knows which side is the host's."""
        with self._current():
            origin = core.Buffer.from_handle(source, size)
            core.Buffer.from_handle(target, size).copy_from(origin, stream=self.stream)
            self.stream.sync()

    def _compile(self, sources: Sequence[Source]) -> None:
        new = [source for source in dict.fromkeys(sources) if source not in self.kernels]
        modules = [
            new[start : start + _KERNELS_PER_MODULE] for start in range(0, len(new), _KERNELS_PER_MODULE)
        ]
        options = core.ProgramOptions(arch=f"sm_{self.gpu.arch}", std="c++17", ftz=True)

        def build(module: Sequence[Source]) -> Any:
            text = "\n".join(_function(f"kernel{number}", source) for number, source in enumerate(module))
            return core.Program(text, "c++", options).compile("cubin")

        with ThreadPoolExecutor() as pool:
            for module, built in zip(modules, pool.map(build, modules), strict=True):
                self.kernels |= {
                    source: built.get_kernel(f"kernel{number}") for number, source in enumerate(module)
                }

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """The current device belongs to a thread, and a model may predict from any."""
        try:
            self.gpu.set_current()
            yield
        except CUDAError as error:
            raise (self.out_of_memory() if isinstance(error, MemoryError) else self.lost(error)) from error


class _Graph:
    """A captured step. It holds bare addresses, so this keeps their memory alive."""

    def __init__(self, device: CudaDevice, graph: Any, row_count: Any, regions: Mapping[Buffer, Region]):
        self.device = device
        self.graph = graph
        self.row_count = row_count
        self.regions = regions
        self.rows = 0

    def __call__(self, rows: int, steps: int) -> None:
        if rows != self.rows:
            self.device.upload(self.row_count, 0, np.array([rows], np.int32).view(np.uint8))
            self.rows = rows
        self.device.launch(self.graph, steps)


def _address(region: Region) -> int:
    return int(region.pages[0].handle) + region.start


def _function(name: str, source: Source) -> str:
    parameters = ["const int* __restrict__ row_count", "const int time"]
    for number, (dtype, written) in enumerate(source.buffers):
        # Threads see each other's stores across a barrier, which `__restrict__` would deny.
        pointer = f"{CUDA.types[dtype]}*" if written else f"const {CUDA.types[dtype]}* __restrict__"
        parameters.append(f"{pointer} buffer{number}")
    lines = [
        f'extern "C" __global__ void __launch_bounds__({source.threads}) {name}({", ".join(parameters)}) {{',
        *(
            f"  __shared__ __align__(16) {CUDA.types[dtype]} {array}[{length}];"
            for array, dtype, length in source.shared
        ),
        "  const int group = blockIdx.x, thread = threadIdx.x, rows = *row_count;",
        source.body,
        "}",
    ]
    return "\n".join(lines)
