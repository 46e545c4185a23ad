"""The wgpu runtime: WGSL on Vulkan, Metal and DirectX 12."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu

from trainer.backends.gpu.code import Source
from trainer.backends.gpu.device import Device, Dispatch, Region, Replay
from trainer.backends.gpu.dialects import WGSL
from trainer.backends.gpu.modules import wgsl_module
from trainer.backends.interface import Array
from trainer.compiler.memory import round_up
from trainer.errors import DeviceError
from trainer.system.processes import quieten_graphics_drivers

# What WebGPU promises of every device.
_PORTABLE = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-storage-size": 16 << 10,
}
_UNIFORM_SPACING = 256
# A dimension of the grid holds at most 65,535 workgroups.
_GRID_WIDTH = 32_768
# The device starts on one submission while the host encodes the next.
_SUBMITTED_LAUNCHES = 256
# A desktop resets a GPU whose submission takes two seconds. This is a tenth of a second on a slow integrated
# one.
_SUBMITTED_WORK = 1 << 32
_ASSUMED_ROOM = 2 << 30
_UPLOAD_BYTES = 32 << 20
_KINDS = ["DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU"]


class _Command(NamedTuple):
    pipeline: Any
    bind_group: Any
    clock_offset: int
    groups: int
    work: int


@functools.cache
def adapters() -> list[Any]:
    """The fastest kinds first. OpenGL repeats the same devices with weaker compute support."""
    quieten_graphics_drivers()
    found = [each for each in wgpu.gpu.enumerate_adapters_sync() if each.info["backend_type"] != "OpenGL"]
    ranks = {kind: rank for rank, kind in enumerate(_KINDS)}
    return sorted(found, key=lambda each: ranks.get(each.info["adapter_type"], ranks["Unknown"]))


def is_software(adapter: Any) -> bool:
    return bool(adapter.info["adapter_type"] == "CPU")


def describe(adapter: Any) -> str:
    software = ", a software driver on the CPU" if is_software(adapter) else ""
    return f"{adapter.info['device']} through {adapter.info['backend_type']}{software}"


def open_adapter(number: int) -> WgpuDevice:
    return WgpuDevice(adapters()[number])


class WgpuDevice(Device):
    dialect = WGSL

    def __init__(self, adapter: Any) -> None:
        self.description = f"wgpu ({describe(adapter)})"
        limits = dict(_PORTABLE)
        if not is_software(adapter):
            # Only the room for data grows on real hardware. Kernels are the same everywhere.
            limits |= {name: adapter.limits[name] for name in limits if "buffer" in name}
        self.bindings = limits["max-storage-buffers-per-shader-stage"]
        largest = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 30)
        self.page_bytes = 1 << (largest.bit_length() - 1)
        with self._reporting():
            self.device = adapter.request_device_sync(required_limits=limits)
        self.pipelines: dict[str, tuple[Any, Any]] = {}

    def room(self, taken: int) -> int:
        # WebGPU does not tell a device's memory. Half of a kernel's pages are left for the rest of its
        # operands.
        return min(self.bindings // 2 * self.page_bytes, _ASSUMED_ROOM)

    def allocate(self, size: int) -> Any:
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        with self._reporting():
            return self.device.create_buffer(size=size, usage=usage)

    def upload(self, page: Any, start: int, data: Array) -> None:
        with self._reporting():
            for done in range(0, len(data), _UPLOAD_BYTES):
                part = data[done : done + _UPLOAD_BYTES]
                # Copies move whole words, and a region is followed by padding.
                words = np.pad(part, (0, -len(part) % 4)) if len(part) % 4 else part
                self.device.queue.write_buffer(page, start + done, words)
                if len(part) == _UPLOAD_BYTES:
                    # Waiting frees the staging copy, so a large data set is not held twice.
                    self.device.queue.read_buffer(page, 0, 4)

    def download(self, page: Any, start: int, data: Array) -> None:
        with self._reporting():
            words = self.device.queue.read_buffer(page, start, round_up(len(data), 4))
        data[:] = np.frombuffer(words, np.uint8, len(data))

    def record(self, dispatches: Sequence[Dispatch]) -> Replay:
        pieces = [(each, first, groups) for each in dispatches for first, groups in _pieces(each)]
        # A uniform entry holds the row count, a time, and the number of a piece's first workgroup.
        clocks = dict.fromkeys([(0, 0), *((each.time, first) for each, first, _ in pieces)])
        offsets = {clock: number * _UNIFORM_SPACING for number, clock in enumerate(clocks)}
        entries = np.zeros((len(clocks), _UNIFORM_SPACING // 4), np.int32)
        entries[:, 1:3] = list(clocks)
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        with self._reporting():
            clock = self.device.create_buffer(size=entries.nbytes, usage=usage)
            bind = functools.cache(functools.partial(self._bind, clock))
            commands = [
                _Command(
                    *bind(each.source, each.regions),
                    offsets[each.time, first],
                    groups,
                    each.work * groups // each.groups,
                )
                for each, first, groups in pieces
            ]

        def replay(rows: int, steps: int) -> None:
            with self._reporting():
                if entries[0, 0] != rows:
                    entries[:, 0] = rows
                    self.device.queue.write_buffer(clock, 0, entries)
                for submission in _submissions(command for _ in range(steps) for command in commands):
                    self._submit(submission)
                # Reading waits for all that was submitted.
                self.device.queue.read_buffer(clock, 0, 4)

        return replay

    def _submit(self, commands: Sequence[_Command]) -> None:
        # Encoded anew each time, because submitting a command buffer twice aborts the process.
        encoder = self.device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for command in commands:
            compute.set_pipeline(command.pipeline)
            compute.set_bind_group(0, command.bind_group, [command.clock_offset])
            compute.dispatch_workgroups(command.groups)
        compute.end()
        self.device.queue.submit([encoder.finish()])

    def _bind(self, clock: Any, source: Source, used: Sequence[Region]) -> tuple[Any, Any]:
        """A launch's pipeline and bind group."""
        pages = list(dict.fromkeys(page for region in used for page in region.pages))
        # A shader counts bytes from their region's start, but words from the start of its first page.
        values = (
            max(region.size if dtype == "byte" else 0, (region.start + region.size) // 4)
            for (dtype, _), region in zip(source.buffers, used, strict=True)
        )
        if len(pages) > self.bindings or max(values) > 2**32:
            raise DeviceError(
                f"{self.description} lets a kernel reach {self.bindings} blocks of {self.page_bytes >> 20} "
                "MiB, and 2^32 values of one array. This network needs more: try a smaller "
                "training.batch_size, or --backend cuda or native."
            )
        bindings = tuple(tuple(map(pages.index, region.pages)) for region in used)
        pipeline, layout = self._pipeline(wgsl_module(source, bindings, self.page_bytes // 4), len(pages))
        starts = np.zeros(round_up(len(used), 4), np.uint32)
        starts[: len(used)] = [region.start // 4 for region in used]
        table = self.device.create_buffer_with_data(data=starts, usage=wgpu.BufferUsage.UNIFORM)
        resources = [{"buffer": clock, "size": 16}, *({"buffer": buffer} for buffer in (table, *pages))]
        entries = [{"binding": number, "resource": each} for number, each in enumerate(resources)]
        return pipeline, self.device.create_bind_group(layout=layout, entries=entries)

    def _pipeline(self, module: str, pages: int) -> tuple[Any, Any]:
        if module not in self.pipelines:
            kinds = [{"type": "uniform", "has_dynamic_offset": True}, {"type": "uniform"}]
            entries = [
                {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": kind}
                for number, kind in enumerate([*kinds, *[{"type": "storage"}] * pages])
            ]
            layout = self.device.create_bind_group_layout(entries=entries)
            pipeline = self.device.create_compute_pipeline(
                layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": self.device.create_shader_module(code=module), "entry_point": "main"},
            )
            self.pipelines[module] = pipeline, layout
        return self.pipelines[module]

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (wgpu.GPUError, RuntimeError) as error:
            # wgpu reports some failed allocations as failed validations.
            if isinstance(error, MemoryError) or "not enough memory" in str(error).lower():
                raise self.out_of_memory() from error
            raise self.lost(" ".join(str(error).split())) from error


def _pieces(dispatch: Dispatch) -> list[tuple[int, int]]:
    """The first workgroup and the length of each part of a launch that fits a grid and a submission."""
    length = min(_GRID_WIDTH, max(1, dispatch.groups * _SUBMITTED_WORK // max(dispatch.work, 1)))
    return [(first, min(length, dispatch.groups - first)) for first in range(0, dispatch.groups, length)]


def _submissions(commands: Iterable[_Command]) -> Iterator[list[_Command]]:
    submission: list[_Command] = []
    work = 0
    for command in commands:
        if submission and (work + command.work > _SUBMITTED_WORK or len(submission) == _SUBMITTED_LAUNCHES):
            yield submission
            submission, work = [], 0
        submission.append(command)
        work += command.work
    yield submission
