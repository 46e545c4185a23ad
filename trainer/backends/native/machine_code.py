"""Turning functions into machine code, which lasts while a program uses it or it is recent.

Object files are also kept on disk. LLVM takes a millisecond to set up for each, so one holds several
functions. A function's entry is the key of its object file, in which it is named after its own key.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from trainer import cache
from trainer.backends.native.builder import Function
from trainer.backends.native.driver import emit_driver
from trainer.backends.native.emission import Nest, emit
from trainer.backends.native.target import CpuTarget

# LLVM starts on this much text while Python writes more.
_BATCH_CHARACTERS = 60_000
# Enough kernels for the programs of a large network, so that a sweep over its settings compiles them once.
_KEPT = 256
_HEAVY_POINTS = 1 << 25
_lock = threading.Lock()
_recent: OrderedDict[tuple[Nest | None, CpuTarget], MachineCode] = OrderedDict()


def target_machine(target: CpuTarget, level: int = 2) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, level, jit=True
    )


# Each has tables for its processor, which it builds when it is first used.
_shared_machine = functools.cache(target_machine)


def module_of(
    texts: Iterable[str], target: CpuTarget, context: llvm.ContextRef | None = None
) -> llvm.ModuleRef:
    return llvm.parse_assembly("".join([f'target triple = "{target.triple}"\n', *texts]), context)


def _object_file(texts: Iterable[str], target: CpuTarget, is_light: bool) -> bytes:
    # LLVM's global context would keep every constant for ever.
    with llvm.create_context() as context, module_of(texts, target, context) as module:
        # The option holds for the whole process, in which other libraries may use LLVM too.
        llvm.set_option("", f"-disable-lsr={int(is_light)}")
        try:
            return bytes(_shared_machine(target).emit_object(module))
        finally:
            llvm.set_option("", "-disable-lsr=0")


class _Library:
    """Functions that were compiled together, and are freed together."""

    def __init__(self, object_file: bytes, target: CpuTarget) -> None:
        context = llvm.create_context()
        # An engine must have a module and a machine of its own, though it is to compile nothing.
        self.engine = llvm.create_mcjit_compiler(module_of((), target, context), target_machine(target, 0))
        # At exit another thread may still be running the code.
        weakref.finalize(self, _free, self.engine, context).atexit = False
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self.engine.finalize_object()

    def code(self, key: str) -> MachineCode:
        return MachineCode(self.engine.get_function_address(_symbol(key)), self, key)


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """In this order, which the collector would not keep to."""
    engine.close()
    context.close()


class MachineCode(NamedTuple):
    """Where a function starts. The address is good for as long as this is kept."""

    address: int
    library: _Library
    key: str
    """In the cache on disk."""


def load_functions(
    functions: Iterable[Function], target: CpuTarget, is_light: bool = False
) -> list[MachineCode]:
    """LLVM compiles one batch, without the interpreter's lock, while Python writes the next."""
    compiler_and_target = repr((llvm.llvm_version_info, llvmlite.__version__, target, is_light))
    keys: list[str] = []
    codes: dict[str, MachineCode] = {}
    stored: dict[bytes, _Library] = {}
    batch: dict[str, str] = {}
    with ThreadPoolExecutor(1) as compiler:
        batches = []
        for function in functions:
            key = cache.key_of(compiler_and_target, function.text(""))
            if code := _loaded(key, stored, target):
                codes[key] = code
            else:
                batch[key] = function.text(_symbol(key))
            keys.append(key)
            if sum(map(len, batch.values())) >= _BATCH_CHARACTERS:
                batches.append(compiler.submit(_compile, batch, target, is_light))
                batch = {}
        if batch:
            batches.append(compiler.submit(_compile, batch, target, is_light))
        for each in batches:
            codes |= each.result()
    return [codes[key] for key in keys]


def _symbol(key: str) -> str:
    return f"f{key}"


def from_cache(keys: Sequence[str], target: CpuTarget) -> list[MachineCode] | None:
    """None unless they are all there."""
    codes, libraries = {}, dict[bytes, _Library]()
    for key in dict.fromkeys(keys):
        if not (code := _loaded(key, libraries, target)):
            return None
        codes[key] = code
    return [codes[key] for key in keys]


def _loaded(key: str, libraries: dict[bytes, _Library], target: CpuTarget) -> MachineCode | None:
    """`libraries` has the object files that are already loaded, by their keys."""
    if not (whole := cache.read(key)):
        return None
    if whole not in libraries:
        if not (object_file := cache.read(whole.decode())):
            return None
        libraries[whole] = _Library(object_file, target)
    return libraries[whole].code(key)


def _compile(texts: Mapping[str, str], target: CpuTarget, is_light: bool) -> dict[str, MachineCode]:
    object_file, whole = _object_file(texts.values(), target, is_light), cache.key_of(*texts)
    cache.write(whole, object_file)
    for key in texts:
        cache.write(key, whole.encode())
    library = _Library(object_file, target)
    return {key: library.code(key) for key in texts}


def _is_light(nest: Nest | None, target: CpuTarget) -> bool:
    """Whether to do without loop strength reduction, which takes a quarter of LLVM's time.

    It changes only how addresses are computed, which hardly shows in a small kernel of AVX-512's vectors.
    """
    return target.has_wide_vectors and (nest is None or nest.kernel.points < _HEAVY_POINTS)


def compiled(nests: Iterable[Nest | None], target: CpuTarget) -> list[MachineCode]:
    """The code of each nest, or for None that of the driver."""
    wanted = [(nest, target) for nest in nests]
    with _lock:
        missing = [key for key in dict.fromkeys(wanted) if key not in _recent]
        for is_light in (True, False):
            if own := [key for key in missing if _is_light(*key) == is_light]:
                functions = (emit(nest, target) if nest else emit_driver(target) for nest, _ in own)
                _recent.update(zip(own, load_functions(functions, target, is_light), strict=True))
        codes = [_recent[key] for key in wanted]
        for key in wanted:
            _recent.move_to_end(key)
        while len(_recent) > _KEPT:
            _recent.popitem(last=False)
        return codes
