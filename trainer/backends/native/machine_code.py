"""Turning functions into machine code, which lasts while a program uses it or it is recent."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite.binding as llvm

from trainer.backends.native.builder import Function
from trainer.backends.native.driver import emit_driver
from trainer.backends.native.emission import Nest, emit
from trainer.backends.native.target import Target

_BATCH = 6
# Enough kernels for the programs of a large network, so that a sweep over its settings compiles them once.
_KEPT = 256
_lock = threading.Lock()
_recent: OrderedDict[tuple[Nest | None, Target], Code] = OrderedDict()


def target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, 2, jit=True
    )


def module_of(functions: Iterable[Function], target: Target) -> llvm.ModuleRef:
    """A module whose functions are named by their position."""
    module = llvm.parse_assembly("".join(code.text(f"f{number}") for number, code in enumerate(functions)))
    module.triple = target.triple
    return module


class Code(NamedTuple):
    """Where a function starts, and the engine that owns it. Keep the engine for as long as the address."""

    address: int
    engine: llvm.ExecutionEngine


def load_functions(functions: Sequence[Function], target: Target) -> list[Code]:
    engine = llvm.create_mcjit_compiler(module_of(functions, target), target_machine(target))
    engine.finalize_object()
    return [Code(engine.get_function_address(f"f{number}"), engine) for number in range(len(functions))]


def compiled(nests: Iterable[Nest | None], target: Target) -> list[Code]:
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
