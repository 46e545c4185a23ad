"""A stand-in for the parts of cuda-core that need a driver, so that the real runtime runs with no GPU.

Every module is compiled by the real NVRTC, and then again by g++ to be run. Every call is first bound to the
signature of the cuda-core function that it stands in for.
"""

import ctypes
import functools
import inspect
import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda import core
from cuda.core import graph

HERE = Path(__file__).parent
FOLDER = tempfile.TemporaryDirectory()
NUMBERS = itertools.count()


def stands_for(real):
    def decorate(function):
        @functools.wraps(function)
        def checked(*arguments, **options):
            inspect.signature(real).bind(*arguments, **options)
            return function(*arguments, **options)

        return checked

    return decorate


def start_compiler(text, *options):
    """Returns a function that waits for the library and loads it."""
    path = Path(FOLDER.name, f"{next(NUMBERS)}.cpp")
    path.write_text(text)
    library = path.with_suffix(".so")
    process = subprocess.Popen(
        ["g++", "-shared", "-fPIC", "-nostdlib", "-pipe", *options, path, "-o", library]
    )

    def load(mode=ctypes.RTLD_LOCAL):
        assert process.wait() == 0
        return ctypes.CDLL(str(library), mode)

    return load


@functools.cache
def fibers():
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    return start_compiler(
        (HERE / "fibers.cpp").read_text(), "-fno-exceptions", "-O2", HERE / "tensor_cores.cpp"
    )(ctypes.RTLD_GLOBAL)


class Program:
    def __init__(self, code, code_type, options):
        self.code = code
        self.real = core.Program(code, code_type, options)

    @stands_for(core.Program.compile)
    def compile(self, target_type, logs=None):
        entries = "".join(f"\nENTRY({name})" for name in re.findall(r"\b(kernel\d+)\(", self.code))
        load = start_compiler(self.code + entries, "-include", HERE / "cuda_on_cpu.h", "-fno-exceptions")
        assert self.real.compile(target_type, logs=logs).code.startswith(b"\x7fELF")
        return ObjectCode(load())


class ObjectCode:
    def __init__(self, library):
        self.library = library

    @stands_for(core.ObjectCode.get_kernel)
    def get_kernel(self, name):
        return self.library[f"enter_{name}"]


class Buffer:
    def __init__(self, handle, size, memory=None):
        self.handle, self.size, self.memory = handle, size, memory

    @staticmethod
    @stands_for(core.Buffer.from_handle)
    def from_handle(ptr, size):
        return Buffer(ptr, size)

    @stands_for(core.Buffer.fill)
    def fill(self, value, *, stream):
        ctypes.memset(self.handle, value, self.size)

    @stands_for(core.Buffer.copy_from)
    def copy_from(self, src, *, stream):
        assert src.size == self.size
        ctypes.memmove(self.handle, src.handle, self.size)


class Graph:
    def __init__(self, launches):
        self.launches = launches

    @stands_for(graph.Graph.launch)
    def launch(self, stream):
        for launch in self.launches:
            assert fibers().run_grid(*launch) == 0, "threads disagreed about a barrier"


class GraphBuilder:
    def __init__(self):
        self.launches, self.is_building = [], False

    @stands_for(graph.GraphBuilder.begin_building)
    def begin_building(self):
        self.is_building = True
        return self

    @stands_for(graph.GraphBuilder.end_building)
    def end_building(self):
        self.is_building = False
        return self

    @stands_for(graph.GraphBuilder.complete)
    def complete(self):
        assert not self.is_building
        return Graph(self.launches)


class Stream:
    @stands_for(core.Stream.sync)
    def sync(self):
        """Emulated work is done by the time it is launched."""


class Device:
    name, arch, compute_capability = "emulated on the CPU", "80", (8, 0)

    @stands_for(core.Device.set_current)
    def set_current(self):
        fibers()

    @stands_for(core.Device.create_stream)
    def create_stream(self):
        return Stream()

    @stands_for(core.Device.create_graph_builder)
    def create_graph_builder(self):
        return GraphBuilder()

    @stands_for(core.Device.allocate)
    def allocate(self, size, *, stream):
        memory = np.full(size, 0xFF, np.uint8)
        return Buffer(memory.ctypes.data, size, memory)


@stands_for(core.launch)
def launch(stream, config, kernel, *arguments):
    assert stream.is_building
    words = [each.handle if isinstance(each, Buffer) else int(each) for each in arguments]
    stream.launches.append((kernel, (ctypes.c_long * len(words))(*words), config.grid[0], config.block[0]))


CORE = SimpleNamespace(
    Buffer=Buffer,
    Device=core.Device,
    LaunchConfig=core.LaunchConfig,
    Program=Program,
    ProgramOptions=core.ProgramOptions,
    launch=launch,
)
