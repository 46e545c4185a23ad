"""Keeping the operands of large tensor-core products in memory as bfloat16.

They then go from memory to a workgroup's panels without passing through registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from trainer.backends.gpu.schedule import is_serial, row_trips
from trainer.backends.gpu.tiling import as_product
from trainer.compiler import KernelPlan
from trainer.compiler.expressions import Buffer, load
from trainer.compiler.index import Axis, Index
from trainer.compiler.kernels import BATCH_AXIS, Kernel, PlanStep, Store, kernels_of
from trainer.compiler.rounding import filled_by_host, reading, rounded_copy, storing_copies

# A product with fewer multiply-adds takes about as long as one more store or launch.
_LEAST_POINTS = 1 << 27


def with_rounded_operands(plan: KernelPlan, capacity: int) -> Sequence[PlanStep]:
    # These are filled by the host, or bit by bit, so a kernel of their own rounds them.
    filled_elsewhere = filled_by_host(plan)
    for step in plan.steps:
        if any(map(is_serial, kernels_of(step))):
            filled_elsewhere |= step.writes

    copies: dict[Buffer, Buffer] = {}
    steps: list[PlanStep] = []
    for step in plan.steps:
        if (
            isinstance(step, Kernel)
            and step.may_round
            and step.points >= _LEAST_POINTS
            and not row_trips(step)
        ):
            for side, factor in enumerate(step.factors or ()):
                buffer = factor.buffer
                copy = copies.get(buffer) or rounded_copy(buffer)
                if (rounded := _reading(step, side, copy)) is not step:
                    if buffer in filled_elsewhere and buffer not in copies:
                        steps.append(_rounding(buffer, copy, capacity, step.label))
                    copies[buffer], step = copy, rounded
        steps.append(step)
    stored = {buffer: copy for buffer, copy in copies.items() if buffer not in filled_elsewhere}
    return storing_copies(plan, steps, stored)


def _reading(kernel: Kernel, side: int, copy: Buffer) -> Kernel:
    """The product with one factor taken from its copy, if that can be fetched in whole vectors."""
    rounded = reading(kernel, side, copy)
    product = as_product(rounded)
    is_whole = product and any(
        each.load.buffer is copy and each.is_copied for each in (product.down, product.across)
    )
    return rounded if is_whole else kernel


def _rounding(buffer: Buffer, copy: Buffer, capacity: int, label: str) -> Kernel:
    batch, value = Axis(BATCH_AXIS, capacity if buffer.batched else 1), Axis("p0", buffer.size)
    offset = Index.total([(batch, buffer.size), (value, 1)])
    axes = tuple(axis for axis in (batch, value) if axis.extent > 1)
    return Kernel(axes, (Store(copy, offset, load(buffer, offset)),), label=label)
