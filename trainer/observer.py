"""How the library tells its caller what is going on. It prints nothing itself."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from trainer.data.notes import Notes


class Observer:
    """Does nothing. Override the methods for what you want to see."""

    def note(self, sentence: str) -> None:
        """Something that the user should know, such as a column left out or a loss chosen."""

    def progress(self, what: str, done: int, total: int) -> None:
        """How far a long job is. Called many times a second; `total` is 0 where it is unknown."""

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        """An epoch's line of history.jsonl, and the most epochs that the run will have."""

    @contextmanager
    def notes(self) -> Iterator[Notes]:
        """Notes for a reader of data, passed on when the block ends and their counts are complete."""
        notes = Notes(self.progress)
        yield notes
        for sentence in notes:
            self.note(sentence)
