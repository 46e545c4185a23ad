"""Puts a stand-in driver under the real cuda-core, so that the whole CUDA runtime runs with no GPU.

Every module is compiled by the real NVRTC. The driver cannot run its machine code, so it is also given a
library that g++ builds from the same source.
"""

import ctypes
import functools
import itertools
import subprocess
import tempfile
from pathlib import Path

from trainer.backends.gpu import cuda

HERE = Path(__file__).parent
FOLDER = tempfile.TemporaryDirectory()
NUMBERS = itertools.count()
COMPILER = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions"]


@functools.cache
def install_driver():
    path = Path(FOLDER.name, "libcuda.so.1")
    sources = [HERE / name for name in ("driver.cpp", "fibers.cpp", "tensor_cores.cpp")]
    options = ["-O2", f"-Wl,-soname,{path.name},--no-as-needed", "-lm"]
    subprocess.run([*COMPILER, *sources, *options, "-o", path], check=True)
    driver = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    cuda.compile_module = functools.partial(compile_twice, driver, cuda.compile_module)
    return driver


def compile_twice(driver, compile_module, sources, arch):
    path = Path(FOLDER.name, f"{next(NUMBERS)}.cpp")
    path.write_text(cuda.cuda_module(sources) + "".join(f"\nENTRY(kernel{n})" for n in range(len(sources))))
    library = path.with_suffix(".so")
    options = ["-nostdlib", "-Wl,-Bsymbolic", "-include", HERE / "cuda_on_cpu.h"]
    with subprocess.Popen([*COMPILER, *options, path, "-o", library]) as compiler:
        module = compile_module(sources, arch)
    assert compiler.returncode == 0
    driver.register_module(module.code, ctypes.c_long(len(module.code)), bytes(library))
    return module
