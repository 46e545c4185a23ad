"""What sibling backends have in common: each computation is compiled once for them all."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from trainer.graph import Computation

Compiled = TypeVar("Compiled")


class Family(Generic[Compiled]):
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """For siblings that can only compile one at a time."""
        self._locks: dict[tuple[int, int], threading.Lock] = {}
        # By each computation's identity, which holding it keeps from reuse.
        self._compiled: dict[tuple[int, int], tuple[Computation, Compiled]] = {}

    def compiled(
        self, computation: Computation, capacity: int, build: Callable[[Computation, int], Compiled]
    ) -> Compiled:
        """Waits only for a sibling that is building the same."""
        key = id(computation), capacity
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._compiled:
                self._compiled[key] = computation, build(computation, capacity)
        return self._compiled[key][1]
