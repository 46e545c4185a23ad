"""A device that is driven from a process of its own.

wgpu's library aborts its process when a device is lost during a submission, and no caller can catch that.
Here only the helper process dies, so the loss is an ordinary error, and a notebook or a server lives on.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import IO, Any

import numpy as np

from trainer.backends.gpu.device import Device, Dispatch, Replay
from trainer.backends.interface import Array
from trainer.errors import DeviceError
from trainer.system.processes import detached, stop_signals

_TRANSFER_BYTES = 32 << 20
_DYING_SECONDS = 5
# In the helper: the device, its pages and its replays.
_objects: dict[int, Any] = {}


class _Handle:
    """Stands for an object in the helper, and arrives there as that object."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self.number,)


def _look_up(number: int) -> Any:
    return _objects[number]


class IsolatedDevice(Device):
    def __init__(self, opener: Callable[[], Device]) -> None:
        self.description = "The GPU"
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.helper = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            **detached(),
        )
        self.owner = os.getpid()
        weakref.finalize(self, _end, self.helper, self.log, self.owner)
        self.turn = threading.Lock()
        self.numbers = itertools.count()
        self.released: deque[int] = deque()
        self.device = self._keep(opener)
        self.description, self.dialect, self.page_bytes = (
            self._call(getattr, self.device, name) for name in ("description", "dialect", "page_bytes")
        )

    def room(self, taken: int) -> int:
        return int(self._call(_method, self.device, "room", taken))

    def allocate(self, size: int) -> Any:
        return self._keep(_method, self.device, "allocate", size)

    def upload(self, page: Any, start: int, data: Array) -> None:
        for done in range(0, len(data), _TRANSFER_BYTES):
            part = np.asarray(data[done : done + _TRANSFER_BYTES])
            self._call(_method, self.device, "upload", page, start + done, part)

    def download(self, page: Any, start: int, data: Array) -> None:
        for done in range(0, len(data), _TRANSFER_BYTES):
            part = data[done : done + _TRANSFER_BYTES]
            part[:] = self._call(_downloaded, self.device, page, start + done, len(part))

    def record(self, dispatches: Sequence[Dispatch]) -> Replay:
        replay = self._keep(_method, self.device, "record", dispatches)
        return functools.partial(self._call, _method, replay, "__call__")

    def _keep(self, function: Callable[..., object], *arguments: object) -> _Handle:
        """Calls a function in the helper, which keeps the result for as long as its handle lives."""
        handle = _Handle(next(self.numbers))
        self._call(_store, handle.number, function, *arguments)
        weakref.finalize(handle, self.released.append, handle.number)
        return handle

    def _call(self, function: Callable[..., object], *arguments: object) -> Any:
        if os.getpid() != self.owner:
            raise DeviceError(
                f"{self.description} cannot be used after a fork. Load the model in the new process."
            )
        reply: Future[Any] = Future()

        def exchange() -> None:
            with self.turn:
                try:
                    reply.set_result(self._exchange(function, arguments))
                except Exception as error:
                    reply.set_exception(error)

        # In a thread of its own, so that Ctrl-C neither parts a reply from its request nor waits for it.
        threading.Thread(target=exchange, daemon=True).start()
        return reply.result()

    def _exchange(self, function: Callable[..., object], arguments: Sequence[object]) -> Any:
        assert self.helper.stdin and self.helper.stdout
        released = [self.released.popleft() for _ in range(len(self.released))]
        try:
            pickle.dump((released, function, arguments), self.helper.stdin, pickle.HIGHEST_PROTOCOL)
            self.helper.stdin.flush()
            result = pickle.load(self.helper.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise self.lost(self._last_words()) from None
        if isinstance(result, DeviceError):
            raise result
        return result

    def _last_words(self) -> str:
        """A panic's message without its backtrace, or else the last line that the helper wrote."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.helper.wait(_DYING_SECONDS)
        self.helper.kill()
        status = self.helper.wait()
        self.log.seek(0)
        text = self.log.read().decode(errors="replace").strip()
        panic = re.search(r"panicked at [^\n]*\n(.*?)\n(note:|stack backtrace:|thread ')", text, re.DOTALL)
        words = panic[1] if panic else text.rpartition("\n")[2]
        return " ".join(words.split()) or f"its process ended with status {status}."


def _end(helper: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:
        return
    helper.kill()
    with contextlib.suppress(OSError), log, helper:
        pass


def serve() -> None:
    """The helper's whole life, which ends with the requests."""
    # A scheduler signals every process of a job, and the run needs its device to save a checkpoint.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    # Drivers print, which must not be taken for a reply.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        released, function, arguments = pickle.load(sys.stdin.buffer)
        for number in released:
            del _objects[number]
        try:
            result = function(*arguments)
        except DeviceError as error:
            result = error
        pickle.dump(result, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _store(number: int, function: Callable[..., object], *arguments: object) -> None:
    _objects[number] = function(*arguments)


def _method(owner: object, name: str, *arguments: object) -> Any:
    return getattr(owner, name)(*arguments)


def _downloaded(device: Device, page: Any, start: int, size: int) -> Array:
    data = np.empty(size, np.uint8)
    device.download(page, start, data)
    return data
