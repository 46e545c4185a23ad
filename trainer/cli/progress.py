"""Messages and progress on standard error: a bar on a terminal, plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from trainer.formatting import number
from trainer.observer import Observer

if TYPE_CHECKING:
    from rich.progress import Progress

_SHOWN = ("train_loss", "validation_loss", "accuracy", "rmse")


class _Lines(Observer):
    """A line for each note and epoch, and one now and then during a long silence."""

    SILENCE_SECONDS = 10.0

    def __init__(self) -> None:
        self.last_line = time.monotonic()

    def note(self, sentence: str) -> None:
        self.last_line = time.monotonic()
        click.echo(sentence, err=True)

    def progress(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self.last_line > self.SILENCE_SECONDS:
            self.note(f"{what}: {done / total:.0%}" if total else f"{what}: {done:,}")

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        scores = "  ".join(
            f"{name} {number(record[name])}" for name in _SHOWN if record.get(name) is not None
        )
        self.note(
            f"epoch {record['epoch']:>{len(str(epochs))}}/{epochs}  {scores}  {record['seconds']:.2f} s"
        )

    def close(self) -> None:
        pass


class _Bar(_Lines):
    """The same lines above a bar, which appears (and loads rich) only for work long enough to watch."""

    SILENCE_SECONDS = 0.3

    def __init__(self) -> None:
        super().__init__()
        self.bar: Progress | None = None
        self.what = ""
        self.epochs_are_short = False

    def note(self, sentence: str) -> None:
        self.close()
        super().note(sentence)

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        """Short epochs share one bar and about ten lines, or they would scroll the notes out of sight."""
        epoch = int(record["epoch"] or 0)
        self.epochs_are_short = (record["seconds"] or 0) < self.SILENCE_SECONDS
        if self.epochs_are_short and 1 < epoch < epochs and epoch % math.ceil(epochs / 10):
            self._draw("epochs", epoch, epochs)
        else:
            super().epoch_ended(record, epochs)

    def progress(self, what: str, done: int, total: int) -> None:
        if not self.epochs_are_short or what == "scoring":
            self._draw(what, done, total)

    def _draw(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self.last_line < self.SILENCE_SECONDS:
            return
        if self.bar is None or what != self.what:
            self.close()
            self.bar, self.what = _start_bar(what), what
        self.bar.update(self.bar.task_ids[0], completed=done, total=total or None)

    def close(self) -> None:
        if self.bar:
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
def console_observer(bars: bool = True) -> Iterator[Observer]:
    observer = _Bar() if bars and sys.stderr.isatty() else _Lines()
    try:
        yield observer
    finally:
        observer.close()
