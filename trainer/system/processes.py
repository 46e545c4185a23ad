"""Signals, child processes and the terminal."""

import errno
import io
import os
import shlex
import signal
import sys
from typing import Any

# Windows has no hang-up, and sends SIGBREAK for Ctrl-Break.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
# By POSIX's numbers, so that exit statuses are the same everywhere.
_HANG_UP, _BROKEN_PIPE = 1, 13


def stop_signals() -> list[int]:
    """Those that ask a process to end. nohup ignores SIGHUP, so that a run outlives its terminal."""
    numbers = [getattr(signal, name) for name in _STOP_SIGNALS if hasattr(signal, name)]
    return [each for each in numbers if each != _HANG_UP or signal.getsignal(each) != signal.SIG_IGN]


def closed_output_signal(error: OSError) -> int | None:
    """The signal that stands for a failed write, if the pipe or the terminal has closed."""
    if error.errno == errno.EPIPE or (sys.platform == "win32" and error.errno == errno.EINVAL):
        return _BROKEN_PIPE
    return _HANG_UP if error.errno == errno.EIO else None


def detached() -> dict[str, Any]:
    """The arguments of `Popen` for a child that the terminal's Ctrl-C does not reach."""
    import subprocess

    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    else:
        return {"start_new_session": True}


def shares_process_group(process: int) -> bool:
    if sys.platform == "win32":
        return False
    else:
        return os.getpgid(process) == os.getpgrp()


def use_utf8_output() -> None:
    """Windows gives a pipe or a file a code page that lacks most letters, and changes its line ends."""
    if sys.platform == "win32":
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")


def shell_word(path: os.PathLike[str]) -> str:
    """As it is typed in a command. cmd.exe knows no single quotes."""
    text = os.fspath(path)
    if sys.platform == "win32":
        plain = text.replace("\\", "/")
        return text if shlex.quote(plain) == plain else f'"{text}"'
    else:
        return shlex.quote(text)


def quieten_graphics_drivers() -> None:
    """Mesa complains on a server that has no desktop session."""
    if sys.platform == "linux":
        import tempfile

        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())
