"""A program's LLVM IR, to be read."""

from __future__ import annotations

from collections import defaultdict

from trainer.backends.native import NativeBackend
from trainer.backends.native.emission import Nest, emit
from trainer.backends.native.program import schedule
from trainer.compiler.printing import label_text
from trainer.graph import Computation


def llvm_listing(backend: NativeBackend, computation: Computation, capacity: int) -> str:
    """One module with each distinct kernel's function, under the layers that call it."""
    _, _, phases = schedule(backend, backend.plan(computation, capacity), capacity)
    labels: defaultdict[Nest, dict[str, None]] = defaultdict(dict)
    for call in (call for phase in phases for job in phase.jobs for call in job.calls):
        labels[call.nest][label_text(call.kernel.label)] = None
    functions = [
        f"; {', '.join(names)}\n{emit(nest, backend.target).text(f'kernel{number}')}"
        for number, (nest, names) in enumerate(labels.items())
    ]
    return "\n".join([f'target triple = "{backend.target.triple}"\n', *functions])
