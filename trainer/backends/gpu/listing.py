"""A program's CUDA C or WGSL, to be read. This needs no GPU and neither runtime's library."""

from __future__ import annotations

from trainer.backends.gpu.backend import generate_parts
from trainer.backends.gpu.code import THREADS, Source
from trainer.backends.gpu.dialects import CUDA, WGSL
from trainer.backends.gpu.generator import Stage
from trainer.backends.gpu.modules import cuda_module, wgsl_module
from trainer.backends.gpu.target import GpuTarget
from trainer.compiler import Layout, plan_kernels
from trainer.compiler.printing import label_text
from trainer.graph import Computation


def cuda_listing(computation: Computation, capacity: int) -> str:
    """The launches as comments, and one module with their kernels, for a card that has tensor cores."""
    launches, sources = _launches(computation, capacity, GpuTarget(CUDA, computation.precision == "bfloat16"))
    return f"{launches}\n{cuda_module(sources)}\n"


def wgsl_listing(computation: Computation, capacity: int) -> str:
    """The launches as comments, and a shader for each kernel, as if all its buffers lay in one page."""
    launches, sources = _launches(computation, capacity, GpuTarget(WGSL))
    shaders = [
        f"// kernel{number}\n{wgsl_module(source, ((0,),) * len(source.buffers), page_words=0)}\n"
        for number, source in enumerate(sources)
    ]
    return "\n".join([launches, *shaders])


def _launches(computation: Computation, capacity: int, target: GpuTarget) -> tuple[str, list[Source]]:
    """A line for each launch, and the distinct sources in the order of their numbers."""
    numbers: dict[Source, int] = {}
    lines = [f"// Launches in order. A workgroup has {THREADS} threads.\n"]
    for part in generate_parts(plan_kernels(computation, capacity, Layout()), target, capacity):
        for launch in part.launches if isinstance(part, Stage) else ():
            number = numbers.setdefault(launch.source, len(numbers))
            loop = f", in a loop of {part.length}" if isinstance(part, Stage) and part.length > 1 else ""
            groups = f"{launch.groups} workgroup{'s' * (launch.groups > 1)}"
            lines.append(f"//   kernel{number}, {groups}{loop}: {label_text(launch.label)}\n")
    return "".join(lines), list(numbers)
