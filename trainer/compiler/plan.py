"""The compiler's stages, in order."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from trainer.compiler.attention import in_query_blocks
from trainer.compiler.expressions import Buffer
from trainer.compiler.fusion import fuse
from trainer.compiler.kernels import Kernel, PlanStep, Repeat, kernels_of, simplify_axes
from trainer.compiler.lowering import Layout, Lowering
from trainer.compiler.memory import lifetimes, pack
from trainer.compiler.values import StridedView
from trainer.graph import Computation, Tensor


@dataclass(frozen=True)
class KernelPlan:
    """A computation as kernels over buffers."""

    steps: Sequence[PlanStep]
    inputs: Sequence[StridedView]
    outputs: Sequence[StridedView]
    given: dict[Buffer, Tensor]
    """The buffers of variables and constants."""

    @property
    def lasting(self) -> set[Buffer]:
        """The buffers that the host fills or reads in each run, whose memory is never shared."""
        return {view.buffer for view in (*self.inputs, *self.outputs)}


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many small objects that all stay in use, which Python would search again and again."""
    # Only the thread that finds it on turns it off, or one could do so just after another had restored it.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def plan_kernels(computation: Computation, capacity: int, layout: Layout) -> KernelPlan:
    lowering = Lowering(in_query_blocks(computation), capacity, layout)
    views = lowering.views
    given = {view.buffer: tensor for tensor, view in views.items() if tensor.op in ("variable", "constant")}
    steps = fuse(lowering.steps)
    needed = {*given, *(view.buffer for view in lowering.outputs)}.union(*(step.reads for step in steps))

    def finished(kernel: Kernel) -> list[Kernel]:
        stores = tuple(store for store in kernel.stores if store.buffer in needed)
        if not stores:
            return []
        return [simplify_axes(kernel if stores == kernel.stores else replace(kernel, stores=stores))]

    inputs = [views[tensor] for tensor in computation.inputs]
    return KernelPlan(map_kernels(steps, finished), inputs, lowering.outputs, given)


def map_kernels(steps: Iterable[PlanStep], rule: Callable[[Kernel], Iterable[Kernel]]) -> list[PlanStep]:
    """The steps with each kernel, in a loop or not, replaced by those that `rule` makes of it."""
    result: list[PlanStep] = []
    for step in steps:
        kernels = [new for kernel in kernels_of(step) for new in rule(kernel)]
        if isinstance(step, Repeat):
            result.append(Repeat(step.length, tuple(kernels)))
        else:
            result += kernels if isinstance(step, Kernel) else [step]
    return result


def memory_needed(computation: Computation, capacity: int) -> int:
    """About how many bytes a program takes, less the variables that it only reads. Allocates nothing."""
    plan = plan_kernels(computation, capacity, Layout())
    spans = lifetimes((step.reads | step.writes).difference(plan.given) for step in plan.steps)
    _, arena = pack({buffer: buffer.bytes(capacity) for buffer in spans}, spans, alignment=64)
    kept = [buffer for buffer, tensor in plan.given.items() if tensor in computation.updates]
    return arena + sum(buffer.bytes(capacity) for buffer in kept)
