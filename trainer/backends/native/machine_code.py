"""Turning functions into machine code, each at most once in a process."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from trainer.backends.native.builder import Function
from trainer.backends.native.driver import emit_driver
from trainer.backends.native.emission import Nest, emit
from trainer.backends.native.target import Target

_BATCH = 6
_lock = threading.Lock()
_addresses: dict[tuple[Nest | None, Target], int] = {}
# An engine owns its code, which programs go on calling by address.
_engines: list[llvm.ExecutionEngine] = []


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


def load_functions(functions: Sequence[Function], target: Target) -> list[int]:
    """Compile the functions, and return where each starts."""
    _engines.append(
        engine := llvm.create_mcjit_compiler(module_of(functions, target), target_machine(target))
    )
    engine.finalize_object()
    return [engine.get_function_address(f"f{number}") for number in range(len(functions))]


def addresses(nests: Iterable[Nest | None], target: Target) -> list[int]:
    """Where the code of each nest, or for None the driver, starts."""
    wanted = [(nest, target) for nest in nests]
    with _lock:
        if missing := [key for key in dict.fromkeys(wanted) if key not in _addresses]:
            # LLVM compiles one batch, without the interpreter's lock, while Python writes the next.
            with ThreadPoolExecutor(1) as compiler:
                batches = []
                for first in range(0, len(missing), _BATCH):
                    nests = [nest for nest, _ in missing[first : first + _BATCH]]
                    functions = [emit(nest, target) if nest else emit_driver(target) for nest in nests]
                    batches.append(compiler.submit(load_functions, functions, target))
                starts = [address for batch in batches for address in batch.result()]
            _addresses.update(zip(missing, starts, strict=True))
        return [_addresses[key] for key in wanted]
