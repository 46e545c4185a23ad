"""Saying why the process dies, when a mapped file is cut short while it is read.

Reading past a mapped file's new end raises SIGBUS, and the read can neither go on nor become an exception.
A handler of Python's `signal` module would never get to run, so this one is installed through libc.
"""

import ctypes
import functools
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from trainer.errors import DataError

_stamps: dict[str, tuple[int, ...]] = {}
# Holds a struct sigaction, which is smaller on every system.
_earlier_action = ctypes.create_string_buffer(512)
_reporting = threading.Lock()


def stamp(path: str) -> tuple[int, ...]:
    """Changes when the file is written to. Empty if it is gone, since a mapping outlives its file's name."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def watch(path: Path) -> None:
    """For a file that is about to be mapped."""
    name = os.path.abspath(path)
    # The latest file comes last, and is the first suspect.
    _stamps.pop(name, None)
    _stamps[name] = stamp(name)
    _install()


@functools.cache
def _install() -> Any:
    # Windows lets nobody cut short a file that is mapped.
    if sys.platform != "win32":
        library = ctypes.CDLL(None)
        library.sigaction(signal.SIGBUS, None, _earlier_action)
        library.signal(signal.SIGBUS, _handle)
        return library


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _handle(number: int) -> None:
    # Every thread of a step may arrive here.
    with _reporting:
        for name, earlier in reversed(list(_stamps.items())):
            if stamp(name) not in (earlier, ()):
                message = (
                    f"{name} was changed while it was being read, so nothing more is saved. To continue a "
                    "run from its last checkpoint, put the contents back and pass --resume.\n"
                )
                os.write(2, os.fsencode(message))
                os._exit(DataError.exit_status)
        _install().sigaction(number, _earlier_action, None)
        signal.raise_signal(number)
