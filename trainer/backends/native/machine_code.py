"""Turning functions into machine code, which lasts while a program uses it or it is recent."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite.binding as llvm

from trainer.backends.native.builder import Function
from trainer.backends.native.driver import emit_driver
from trainer.backends.native.emission import Nest, emit
from trainer.backends.native.target import CpuTarget

_BATCH = 6
# Enough kernels for the programs of a large network, so that a sweep over its settings compiles them once.
_KEPT = 256
_lock = threading.Lock()
_recent: OrderedDict[tuple[Nest | None, CpuTarget], MachineCode] = OrderedDict()


def target_machine(target: CpuTarget) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, 2, jit=True
    )


def module_of(
    functions: Iterable[Function], target: CpuTarget, context: llvm.ContextRef | None = None
) -> llvm.ModuleRef:
    """A module whose functions are named by their position."""
    text = "".join(code.text(f"f{number}") for number, code in enumerate(functions))
    module = llvm.parse_assembly(text, context)
    module.triple = target.triple
    return module


class _Library:
    """Functions that were compiled together, and are freed together."""

    def __init__(self, functions: Sequence[Function], target: CpuTarget) -> None:
        # LLVM's global context would keep every constant for ever.
        context = llvm.create_context()
        engine = llvm.create_mcjit_compiler(module_of(functions, target, context), target_machine(target))
        # At exit another thread may still be running the code.
        weakref.finalize(self, _free, engine, context).atexit = False
        engine.finalize_object()
        self.addresses = [engine.get_function_address(f"f{number}") for number in range(len(functions))]


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """In this order, which the collector would not keep to."""
    engine.close()
    context.close()


class MachineCode(NamedTuple):
    """Where a function starts. The address is good for as long as this is kept."""

    address: int
    library: _Library


def load_functions(functions: Sequence[Function], target: CpuTarget) -> list[MachineCode]:
    library = _Library(functions, target)
    return [MachineCode(address, library) for address in library.addresses]


def compiled(nests: Iterable[Nest | None], target: CpuTarget) -> list[MachineCode]:
    """The code of each nest, or for None that of the driver."""
    wanted = [(nest, target) for nest in nests]
    with _lock:
        if missing := [key for key in dict.fromkeys(wanted) if key not in _recent]:
            # LLVM compiles one batch, without the interpreter's lock, while Python writes the next.
            with ThreadPoolExecutor(1) as compiler:
                batches = []
                for first in range(0, len(missing), _BATCH):
                    nests = [nest for nest, _ in missing[first : first + _BATCH]]
                    functions = [emit(nest, target) if nest else emit_driver(target) for nest in nests]
                    batches.append(compiler.submit(load_functions, functions, target))
                codes = [code for batch in batches for code in batch.result()]
            _recent.update(zip(missing, codes, strict=True))
        codes = [_recent[key] for key in wanted]
        for key in wanted:
            _recent.move_to_end(key)
        while len(_recent) > _KEPT:
            _recent.popitem(last=False)
        return codes
