"""What the readers tell the user: notes and warnings on the data, and progress."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import SupportsInt

# Called with what is being done, how much of it is done, and the total.
Progress = Callable[[str, int, int], None]

WARNING_PREFIX = "Warning: "
_COLUMNS_IN_SUMMARY = 3


class Notes:
    """Collects sentences about the data. Counts add up over the batches of a stream.

    A note says what was done. A warning says that the result may be wrong unless the user acts.
    """

    def __init__(self, progress: Progress | None = None) -> None:
        # By sentence: nothing, a count, or a count for each column.
        self._notes: dict[str, int | dict[str, int] | None] = {}
        self.warnings: list[str] = []
        self._progress = progress

    def add(self, sentence: str) -> None:
        self._notes[sentence] = None

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    def count(self, what: str, count: SupportsInt, column: str | None = None) -> None:
        """Notes `what: count`, unless the count is 0. With a `column`, `what` has a {} for its name."""
        if not count:
            return
        so_far = self._notes.get(what)
        if column is None:
            self._notes[what] = int(count) + (so_far if isinstance(so_far, int) else 0)
        elif isinstance(so_far, dict):
            so_far[column] = so_far.get(column, 0) + int(count)
        else:
            self._notes[what] = {column: int(count)}

    def include(self, other: "Notes") -> None:
        """Take over notes on something that these have none on."""
        self._notes |= copy.deepcopy(other._notes)
        self.warnings += [each for each in other.warnings if each not in self.warnings]

    def forget(self, what: str) -> None:
        self._notes.pop(what, None)

    def is_empty(self) -> bool:
        return not (self._notes or self.warnings)

    def progress(self, what: str, done: int, total: int) -> None:
        if self._progress:
            self._progress(what, done, total)

    def sentences(self, *, summarize: bool = False) -> Iterator[str]:
        """The notes without the warnings. A summary has one line for all the columns of one count."""
        for what, count in self._notes.items():
            if count is None:
                yield what
            elif isinstance(count, int):
                yield f"{what}: {count:,}."
            elif summarize and len(count) > 1:
                yield _summary(what, Counter(count))
            else:
                for column, each in count.items():
                    yield what.format(f"'{column}'") + f": {each:,}."

    def __iter__(self) -> Iterator[str]:
        """The warnings, then every note."""
        yield from (WARNING_PREFIX + sentence for sentence in self.warnings)
        yield from self.sentences()


def _summary(what: str, counts: Counter[str]) -> str:
    most = ", ".join(f"{count:,} in '{column}'" for column, count in counts.most_common(_COLUMNS_IN_SUMMARY))
    more = ", ..." * (len(counts) > _COLUMNS_IN_SUMMARY)
    return what.format(f"{len(counts):,} columns") + f": {counts.total():,} ({most}{more})."


def listed(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, quoted."""
    shown = ", ".join(repr(name[:60]) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def note_missing(name: str, count: SupportsInt, notes: Notes) -> None:
    notes.count("Missing values in {}, filled in from the training rows", count, name)


def note_out_of_range(name: str, count: SupportsInt, notes: Notes) -> None:
    notes.count("Values of {} well outside the range of the training rows", count, name)
