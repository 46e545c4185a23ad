"""How many threads are worth starting."""

import os


def usable_cores() -> int:
    """The number of cores that this process is allowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
