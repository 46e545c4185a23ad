"""The cores and the memory that this process has."""

import contextlib
import ctypes
import os
import re
import sys
from typing import NamedTuple

from trainer.system import cgroups


class Memory(NamedTuple):
    """In bytes. `resident` leaves out mapped files on Linux, which drops them when it needs the room."""

    machine: int
    resident: int


class Ulimit(NamedTuple):
    option: str
    size: int
    used: int


def affinity() -> set[int]:
    """The cores that this process may run on."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    elif sys.platform == "win32":
        import psutil

        return set(psutil.Process().cpu_affinity())
    else:
        return set(range(os.cpu_count() or 1))


def yield_address() -> int:
    """Of a C function with no arguments, which offers the caller's core to other threads."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def memory() -> Memory:
    if sys.platform == "linux":
        return Memory(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _used("RssAnon"))
    else:
        import psutil

        return Memory(psutil.virtual_memory().total, psutil.Process().memory_info().rss)


def ulimits() -> list[Ulimit]:
    """Those on address space and on data that are set. Only Linux holds mapped memory to them."""
    if sys.platform == "linux":
        import resource

        kinds = ((resource.RLIMIT_AS, "-v", "VmSize"), (resource.RLIMIT_DATA, "-d", "VmData"))
        return [
            Ulimit(option, size, _used(counter))
            for kind, option, counter in kinds
            if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
        ]
    else:
        return []


def _used(counter: str) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(rf"{counter}:\s*(\d+) kB".encode(), (cgroups.PROCESS / "status").read_bytes()):
            return 1024 * int(found[1])
    return 0
