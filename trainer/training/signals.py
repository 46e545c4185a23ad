"""Ctrl-C and SIGTERM, put off until the loop is at a point where it can save."""

import signal
import threading
from types import FrameType
from typing import Any

from trainer.errors import Interrupted
from trainer.parallel import Ranks


class DeferredSignals:
    """Inside this context a signal is only noted, and `check` raises it. A second Ctrl-C raises at once."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                each: signal.signal(each, self._note) for each in (signal.SIGINT, signal.SIGTERM)
            }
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
        if number := self._ranks.highest(self._received):
            raise Interrupted(number)
