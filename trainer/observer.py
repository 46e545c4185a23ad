"""How the library tells its caller what is going on. It prints nothing itself."""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FrameType

from trainer.data.notes import WARNING_PREFIX, Notes
from trainer.errors import TrainerNote, TrainerWarning

# A warning that is raised as a `with` block ends passes through contextlib.
_NOT_THE_CALLER = (os.path.dirname(__file__) + os.sep, contextmanager.__code__.co_filename)


class Observer:
    """Does nothing. Override the methods for what you want to see."""

    summarize = False
    """Whether the counts of many columns come as one note."""
    stop_signal = 0
    """Set it to a signal's number to stop a run as that signal would, with a checkpoint."""

    def note(self, sentence: str) -> None:
        """Something that the user should know, such as a column left out."""

    def warn(self, sentence: str) -> None:
        """The result may be wrong unless the user acts."""
        self.note(WARNING_PREFIX + sentence)

    def status(self, sentence: str) -> None:
        """What is being done, such as the size of a run that starts."""
        self.note(sentence)

    def progress(self, what: str, done: int, total: int) -> None:
        """How far a long job is. Called many times a second; `total` is 0 where it is unknown."""

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        """An epoch's line of history.jsonl, and the most epochs that the run will have."""

    @contextmanager
    def notes(self) -> Iterator[Notes]:
        """Notes for a reader of data, passed on when the block ends and their counts are complete."""
        notes = Notes(self.progress)
        yield notes
        self.pass_on(notes)

    def pass_on(self, notes: Notes) -> None:
        for sentence in notes.sentences(summarize=self.summarize):
            self.note(sentence)
        # Last, where the notes cannot bury them.
        for sentence in notes.warnings:
            self.warn(sentence)


class WarningsObserver(Observer):
    """For a caller who gives no observer: notes and warnings go to Python's `warnings`."""

    summarize = True

    def note(self, sentence: str) -> None:
        _warn_caller(sentence, TrainerNote)

    def warn(self, sentence: str) -> None:
        _warn_caller(sentence, TrainerWarning)

    def status(self, sentence: str) -> None:
        pass


def _warn_caller(sentence: str, category: type[Warning]) -> None:
    """Python shows a warning once for each line that it blames, so that must be the caller's own."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
        frame, level = frame.f_back, level + 1
    warnings.warn(sentence, category, stacklevel=level)
