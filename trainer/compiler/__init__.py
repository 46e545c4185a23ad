"""From a graph to a list of fused kernels. A backend's limits arrive as data."""

from trainer.compiler.lowering import Layout
from trainer.compiler.plan import Plan, make_plan, memory_needed

__all__ = ["Layout", "Plan", "make_plan", "memory_needed"]
