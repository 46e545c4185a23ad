"""Keeping the operands of products in memory as bfloat16, where the products would round them anyway.

No result changes, and the operands are half the bytes. The kernel that computes an operand stores the rounded
copy too. Whatever else reads it still gets float32, which is not stored if nothing does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trainer.compiler.expressions import Buffer, RoundedBuffer, load
from trainer.compiler.kernels import Exchange, Kernel, PlanStep
from trainer.compiler.plan import KernelPlan, map_kernels


def rounded_copy(buffer: Buffer) -> Buffer:
    return RoundedBuffer(object(), "float", buffer.size, buffer.batched)


def reading(kernel: Kernel, side: int, copy: Buffer) -> Kernel:
    """The product with one factor taken from its copy, unless the epilogue needs that very value."""
    assert kernel.factors
    factor = kernel.factors[side]
    if factor in kernel.outer_nodes:
        return kernel
    return kernel.substituted({factor: load(copy, factor.offset, factor.guards)})


def filled_by_host(plan: KernelPlan) -> set[Buffer]:
    """The buffers whose values may come from outside the kernels, and so have no kernel to store a copy."""
    exchanged = (step.buffer for step in plan.steps if isinstance(step, Exchange))
    return {*plan.given, *(view.buffer for view in plan.inputs), *exchanged}


def storing_copies(
    plan: KernelPlan, steps: Sequence[PlanStep], copies: Mapping[Buffer, Buffer]
) -> Sequence[PlanStep]:
    """The steps, which already read the copies, with each store to an original made to its copy as well."""
    needed = {*plan.given, *plan.lasting}.union(*(step.reads for step in steps))

    def with_copies(kernel: Kernel) -> list[Kernel]:
        stores = [store for store in kernel.stores if store.buffer in needed]
        stores += [
            store._replace(buffer=copies[store.buffer]) for store in kernel.stores if store.buffer in copies
        ]
        return [replace(kernel, stores=tuple(stores))]

    return map_kernels(steps, with_copies)
