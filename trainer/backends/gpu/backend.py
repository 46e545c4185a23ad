"""The GPU backend: variables that stay on a device, and programs that are replayed there."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from trainer.backends.family import Family
from trainer.backends.gpu.device import Device, Dispatch, Region, Replay
from trainer.backends.gpu.generator import Stage, generate
from trainer.backends.gpu.rounding import with_rounded_operands
from trainer.backends.gpu.target import GpuTarget
from trainer.backends.host import HostView
from trainer.backends.interface import Array, Backend, Program, Scratch
from trainer.compiler import KernelPlan, Layout, memory_needed, plan_kernels
from trainer.compiler.expressions import Buffer
from trainer.compiler.kernels import Exchange, kernels_of, volume
from trainer.compiler.memory import Lifetimes, lifetimes, pack, round_up
from trainer.compiler.values import StridedView
from trainer.cores import allowed_cores
from trainer.errors import DeviceError
from trainer.graph import NUMPY_TYPES, Computation, Tensor, concrete

_ALIGNMENT = 256
# The rest of a device's room is for the programs that validate and predict, and for the driver.
_USABLE = 0.75
# A device has this many hardware queues by default, so more streams would only wait behind each other.
_MOST_SIBLINGS = 8

Generated = tuple[KernelPlan, list[Stage | Exchange]]


class GpuBackend(Backend):
    """A variable moves to the device with the first program that uses it.

    So a step's variables lie together in few pages, of which WebGPU lets a kernel see as few as eight.
    """

    has_own_memory = True

    def __init__(self, device: Device, advice: str = "") -> None:
        self.device = device
        self.advice = advice
        self.description = device.description
        self.waiting: dict[Tensor, Array] = {}
        self.regions: dict[Tensor, Region] = {}

    def compile(
        self, computation: Computation, capacity: int = 1, scratch: Scratch | None = None
    ) -> GpuProgram:
        return GpuProgram(self, computation, *self._generated(computation, capacity), capacity, scratch)

    def _generated(self, computation: Computation, capacity: int) -> Generated:
        plan = plan_kernels(computation, capacity, Layout())
        tensor_cores = self.device.has_tensor_cores and computation.precision == "bfloat16"
        return plan, generate_parts(plan, GpuTarget(self.device.dialect, tensor_cores), capacity)

    def siblings(self, count: int, bytes_each: int) -> list[Backend]:
        """A small network leaves most of a device idle. Each sibling takes a thread, which waits actively."""
        fitting = int(_USABLE * self.device.room(0)) // bytes_each
        devices = self.device.streams(min(count, fitting, allowed_cores(), _MOST_SIBLINGS))
        family = Family[Generated]()
        return [_Sibling(each, family) for each in devices] if len(devices) > 1 else [self]

    def write(self, variable: Tensor, values: ArrayLike) -> None:
        array = _zeros(variable)
        array[...] = values
        self.bind(variable, array)

    def bind(self, variable: Tensor, values: Array) -> None:
        if values.shape != variable.shape:
            raise ValueError(f"cannot bind an array of shape {values.shape} to {variable}")
        array = np.require(values, variable.storage.name, "C")
        if variable in self.regions:
            self.device.write(self.regions[variable], _bytes(array))
        else:
            self.waiting[variable] = array

    def write_rows(self, variable: Tensor, start: int, values: Array) -> None:
        region = self.regions[variable]
        data = _bytes(np.require(values, variable.storage.name, "C"))
        self.device.write(region, data, start * region.size // variable.size(0))

    def room_beside(self, computation: Computation, capacity: int) -> float:
        frozen = sum(
            values.nbytes for each, values in self.waiting.items() if each not in computation.updates
        )
        return _USABLE * self.device.room(memory_needed(computation, capacity) + frozen)

    def read(self, variable: Tensor) -> Array:
        array = _zeros(variable)
        if variable in self.regions:
            self.device.read(self.regions[variable], _bytes(array))
        else:
            array[...] = self.waiting.get(variable, 0)
        return array.astype(NUMPY_TYPES[variable.dtype], copy=False)

    def place(self, given: Mapping[Buffer, Tensor]) -> dict[Buffer, Region]:
        """The regions of a plan's variables and constants."""
        sizes = {tensor: buffer.bytes(1) for buffer, tensor in given.items() if tensor not in self.regions}
        offsets, total = {}, 0
        # The data goes last, so that it does not come between weights that one kernel updates.
        for tensor in sorted(sizes, key=sizes.__getitem__):
            offsets[tensor], total = total, total + round_up(sizes[tensor], _ALIGNMENT)
        self.regions |= self.device.reserve(offsets, sizes, total)
        for tensor in sizes:
            if tensor.op == "constant":
                self.write(tensor, tensor.args[0])
            elif tensor in self.waiting:
                self.bind(tensor, self.waiting.pop(tensor))
        return {buffer: self.regions[tensor] for buffer, tensor in given.items()}

    def reserve(
        self, sizes: Mapping[Buffer, int], spans: Lifetimes, scratch: Scratch | None = None
    ) -> dict[Buffer, Region]:
        """One arena, shared among buffers as their lifetimes allow."""
        offsets, total = pack(sizes, spans, _ALIGNMENT)
        return self.device.reserve(offsets, sizes, total, scratch)


class _Sibling(GpuBackend):
    def __init__(self, device: Device, family: Family[Generated]) -> None:
        super().__init__(device)
        self._family = family

    def compile(
        self, computation: Computation, capacity: int = 1, scratch: Scratch | None = None
    ) -> GpuProgram:
        with self._family.lock:
            return super().compile(computation, capacity, scratch)

    def _generated(self, computation: Computation, capacity: int) -> Generated:
        return self._family.compiled(computation, capacity, super()._generated)


class GpuProgram(Program):
    def __init__(
        self,
        backend: GpuBackend,
        computation: Computation,
        plan: KernelPlan,
        parts: Sequence[Stage | Exchange],
        capacity: int,
        scratch: Scratch | None,
    ) -> None:
        self.device = backend.device
        self.capacity = capacity
        self.stages = [part for part in parts if isinstance(part, Stage)]
        used = (part.buffers if isinstance(part, Stage) else part.reads for part in parts)
        moments = [plan.lasting, *used, plan.lasting]
        spans = lifetimes(buffers.difference(plan.given) for buffers in moments)
        regions = backend.place(plan.given)
        regions |= backend.reserve({buffer: buffer.bytes(capacity) for buffer in spans}, spans, scratch)
        self.replay = _record(self.device, parts, regions)

        def ports(views: Iterable[StridedView], tensors: Iterable[Tensor]) -> list[_Port]:
            pairs = zip(views, tensors, strict=True)
            return [_Port(regions[view.buffer], view, tensor, capacity) for view, tensor in pairs]

        self.inputs = ports(plan.inputs, computation.inputs)
        self.outputs = ports(plan.outputs, computation.outputs)

    @property
    def launches(self) -> int:
        """How many kernels a step launches."""
        return sum(stage.length * len(stage.launches) for stage in self.stages)

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        if not 0 < rows <= self.capacity:
            raise ValueError(f"a program for up to {self.capacity} rows cannot run {rows}")
        for port, values in zip(self.inputs, inputs, strict=True):
            port.view.fill(values, rows)
            self.device.write(port.region, port.used(rows))
        self.replay(rows, steps)
        for port in self.outputs:
            self.device.read(port.region, port.used(rows))
        return [port.view.copy(rows) for port in self.outputs]


def generate_parts(plan: KernelPlan, target: GpuTarget, capacity: int) -> list[Stage | Exchange]:
    """A program's launches, and the host's work between them. Needs no device."""
    for kernel in (kernel for step in plan.steps for kernel in kernels_of(step)):
        if max(volume(kernel.axes), volume(kernel.reduce_axes)) >= 2**31 - 2**24:
            raise DeviceError(
                f"{kernel.label or 'A layer'} has too many values for a GPU kernel, which counts to "
                "2^31. Try a smaller training.batch_size."
            )
    steps = with_rounded_operands(plan, capacity) if target.tensor_cores else plan.steps
    return list(generate(steps, target, capacity))


def _record(device: Device, parts: Sequence[Stage | Exchange], regions: Mapping[Buffer, Region]) -> Replay:
    """One replay of a whole step or, where the host has work within it, of the stretches in turn."""
    if not any(isinstance(part, Exchange) for part in parts):
        return device.record(
            [each for part in parts if isinstance(part, Stage) for each in _dispatches(part, regions)]
        )
    stretches: list[Replay] = [
        functools.partial(_exchange, device, first, regions[first.buffer])
        if isinstance(first, Exchange)
        else _record(device, [first, *others], regions)
        for _, (first, *others) in itertools.groupby(parts, lambda part: isinstance(part, Stage) or id(part))
    ]

    def replay(rows: int, steps: int) -> None:
        for _ in range(steps):
            for stretch in stretches:
                stretch(rows, 1)

    return replay


def _dispatches(stage: Stage, regions: Mapping[Buffer, Region]) -> list[Dispatch]:
    placed = [(launch, tuple(regions[buffer] for buffer in launch.buffers)) for launch in stage.launches]
    return [
        Dispatch(launch.source, used, launch.groups, launch.work, time)
        for time in range(stage.length)
        for launch, used in placed
    ]


def _exchange(device: Device, exchange: Exchange, region: Region, rows: int, steps: int) -> None:
    memory = np.empty(region.size, np.uint8)
    device.read(region, memory)
    exchange.function(memory.view(NUMPY_TYPES[exchange.buffer.dtype]))
    device.write(region, memory)


class _Port:
    """An input or output: its region, and the host's copy of that."""

    def __init__(self, region: Region, strided: StridedView, tensor: Tensor, capacity: int) -> None:
        self.region = region
        self.buffer = strided.buffer
        self.memory = np.zeros(region.size, np.uint8)
        self.view = HostView(self.memory, strided, tensor, capacity)

    def used(self, rows: int) -> Array:
        return self.memory[: self.buffer.bytes(rows)]


def _zeros(tensor: Tensor) -> Array:
    return np.zeros(concrete(tensor.shape, 0), tensor.storage.name)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
