"""What the readers tell the user: notes on the data, and progress."""

from collections.abc import Callable, Iterator, Sequence
from typing import SupportsInt

# Called with what is being done, how much of it is done, and the total.
Progress = Callable[[str, int, int], None]


class Notes:
    """Collects sentences about the data. Counts add up over the batches of a stream."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._counts: dict[str, int | None] = {}
        self._progress = progress

    def add(self, sentence: str) -> None:
        self._counts[sentence] = None

    def count(self, what: str, count: SupportsInt) -> None:
        """Notes `what: count`, unless the count is 0."""
        if count:
            self._counts[what] = (self._counts.get(what) or 0) + int(count)

    def progress(self, what: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(what, done, total)

    def __iter__(self) -> Iterator[str]:
        for what, count in self._counts.items():
            yield what if count is None else f"{what}: {count:,}."


def listed(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, quoted."""
    shown = ", ".join(repr(name[:60]) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
