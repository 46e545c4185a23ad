"""From a graph to a list of fused kernels. A backend's limits arrive as data."""

from trainer.compiler.lowering import Layout
from trainer.compiler.plan import KernelPlan, memory_needed, plan_kernels

__all__ = ["KernelPlan", "Layout", "memory_needed", "plan_kernels"]
