"""What training asks of the processes that share a run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from trainer.backends import Backend, open_backend
from trainer.backends.interface import Array
from trainer.config import specs
from trainer.graph import Computation

Result = TypeVar("Result")


class Ranks:
    """A process on its own. With several, every rank must make the same calls in the same order."""

    rank = 0
    count = 1
    count_on_host = 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def share(self, computation: Computation, capacity: int) -> tuple[Computation, int]:
        """What this rank compiles for a computation over whole batches, and for how many rows."""
        return computation, capacity

    def together(self) -> AbstractContextManager[None]:
        """A block that no rank leaves by an exception while others go on or wait for it."""
        return nullcontext()

    def highest(self, value: int) -> int:
        """The largest of the ranks' values. It settles whatever depends on a clock or a signal."""
        return value

    def broadcast_result(self, work: Callable[[], Result]) -> Result:
        """The leader does the work, which must run no shared program. All get its result or its error."""
        return work()

    def broadcast(self, values: Array) -> None:
        """Replace a contiguous array's values by the leader's."""

    def check_same(self, config: specs.Config, data_fingerprint: str) -> None:
        """Refuse to go on unless every rank holds this config and data."""

    def open_backend(self, name: str, threads: int | None, device: int | None) -> Backend:
        """A backend whose programs take whole batches, and compute this rank's share of them."""
        return open_backend(name, threads, device)
