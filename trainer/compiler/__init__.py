"""From a graph to a planned list of kernels."""

from trainer.graph import Computation, concrete


def memory_needed(computation: Computation, capacity: int) -> int:
    """The bytes that a program takes, its variables included."""
    import math

    return sum(4 * math.prod(concrete(t.shape, capacity)) for t in computation.tensors() if t.op == "variable")
