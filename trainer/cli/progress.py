"""Messages and progress on standard error: a bar on a terminal, plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from trainer.cli.options import abandon_messages
from trainer.data.notes import WARNING_PREFIX
from trainer.formatting import epoch_in_words
from trainer.observer import Observer

if TYPE_CHECKING:
    from rich.progress import Progress

_SHORT_EPOCH_SECONDS = 0.3


class _Lines(Observer):
    """A line for each note and long epoch, and one now and then during a long silence."""

    SILENCE_SECONDS = 10.0

    def __init__(self, summarize: bool) -> None:
        self.summarize = summarize
        self.last_line = time.monotonic()
        self.epochs_are_short = False
        self.skipped_epoch = ""

    def note(self, sentence: str) -> None:
        # A run that stops early still shows its last epoch.
        self.close()
        self._write(sentence)

    def warn(self, sentence: str) -> None:
        self.note(click.style(WARNING_PREFIX + sentence, fg="yellow", bold=True))

    def progress(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self.last_line > self.SILENCE_SECONDS:
            self._write(
                self.skipped_epoch or (f"{what}: {done / total:.0%}" if total else f"{what}: {done:,}")
            )

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        """Short epochs share about ten lines, or they would scroll the notes out of sight."""
        epoch, seconds = int(record["epoch"] or 0), record["seconds"] or 0
        line = epoch_in_words(record, epochs)
        self.epochs_are_short = seconds < _SHORT_EPOCH_SECONDS
        if self.epochs_are_short and 1 < epoch < epochs and epoch % math.ceil(epochs / 10):
            self.skipped_epoch = line
        else:
            self._write(line)

    def _write(self, line: str) -> None:
        self.last_line, self.skipped_epoch = time.monotonic(), ""
        with self._output():
            click.echo(line, err=True)

    @contextmanager
    def _output(self) -> Iterator[None]:
        """A closed pipe or terminal stops a run at its next pause, where it can save."""
        try:
            yield
        except OSError as error:
            self.stop_signal = abandon_messages(error)

    def close(self) -> None:
        if self.skipped_epoch:
            self._write(self.skipped_epoch)


class _Bar(_Lines):
    """The same lines above a bar, which appears (and loads rich) only for work long enough to watch."""

    SILENCE_SECONDS = 0.3

    def __init__(self, summarize: bool) -> None:
        super().__init__(summarize)
        self.bar: Progress | None = None
        self.what = ""

    def _write(self, line: str) -> None:
        self._remove_bar()
        super()._write(line)

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        super().epoch_ended(record, epochs)
        if self.skipped_epoch:
            self._draw("epochs", int(record["epoch"] or 0), epochs)

    def progress(self, what: str, done: int, total: int) -> None:
        if not self.epochs_are_short or what == "scoring":
            self._draw(what, done, total)

    def _draw(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self.last_line < self.SILENCE_SECONDS:
            return
        if self.bar is None or what != self.what:
            self._remove_bar()
            with self._output():
                self.bar, self.what = _start_bar(what), what
        if self.bar:
            self.bar.update(self.bar.task_ids[0], completed=done, total=total or None)

    def close(self) -> None:
        self._remove_bar()
        super().close()

    def _remove_bar(self) -> None:
        if self.bar:
            with self._output():
                self.bar.stop()
            self.bar = None


def _start_bar(what: str) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(what, total=None)
    bar.start()
    return bar


@contextmanager
def console_observer(bars: bool = True, *, summarize: bool = True) -> Iterator[Observer]:
    observer = _Bar(summarize) if bars and sys.stderr.isatty() else _Lines(summarize)
    try:
        yield observer
    finally:
        observer.close()
