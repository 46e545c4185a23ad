"""Ctrl-C, SIGTERM and SIGHUP, put off until the loop is at a point where it can save."""

import signal
import threading
from types import FrameType
from typing import Any

from trainer.errors import Interrupted
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.system.processes import stop_signals


class DeferredSignals:
    """Inside this context a signal is only noted, and `check` raises it. A second Ctrl-C raises at once."""

    def __init__(self, ranks: Ranks, observer: Observer) -> None:
        self._observer = observer
        self._ranks = ranks
        self._received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            self._handlers = {each: signal.signal(each, self._note) for each in stop_signals()}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number

    def check(self) -> None:
        """A signal to any rank stops them all."""
        if number := self._ranks.highest(self._received or self._observer.stop_signal):
            raise Interrupted(number)
