"""What Jupyter shows: a run's progress, and its report."""

import html
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from trainer.formatting import epoch_in_words
from trainer.observer import Observer, WarningsObserver

# Each update is a message to the browser.
_UPDATE_SECONDS = 0.2
_STATUS_LINES = 8


class _Progress(WarningsObserver):
    """One output that changes in place: the latest messages, the last epoch and a bar."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._epoch = ""
        self._bar: tuple[str, int, int] | None = None
        self._output: Any = None
        self._shown_at = time.monotonic()

    def status(self, sentence: str) -> None:
        self._lines = [*self._lines, sentence][-_STATUS_LINES:]
        self._show()

    def progress(self, what: str, done: int, total: int) -> None:
        self._bar = what, done, total
        self._show_if_due()

    def epoch_ended(self, record: Mapping[str, float | None], epochs: int) -> None:
        self._epoch = epoch_in_words(record, epochs)
        self.progress("epochs", int(record["epoch"] or 0), epochs)

    def close(self) -> None:
        self._bar = None
        if self._output:
            self._show()

    def _show_if_due(self) -> None:
        if time.monotonic() - self._shown_at >= _UPDATE_SECONDS:
            self._show()

    def _show(self) -> None:
        text = "\n".join(filter(None, [*self._lines, self._epoch]))
        # Jupyter would typeset whatever stands between two dollar signs, except in a pre.
        markup = f"<pre>{html.escape(text)}</pre>"
        if self._bar:
            what, done, total = self._bar
            amount = f' value="{done}" max="{total}"' if total else ""
            markup += f"<pre><progress{amount}></progress> {html.escape(what)}</pre>"
        bundle = {"text/plain": text, "text/html": markup}
        if self._output:
            self._output.update(bundle, raw=True)
        else:
            self._output = sys.modules["IPython.display"].display(bundle, raw=True, display_id=True)
        self._shown_at = time.monotonic()


@contextmanager
def watching(observer: Observer | None) -> Iterator[Observer]:
    """The caller's observer or, with none, one that shows progress in a notebook and nowhere else."""
    # A kernel has imported IPython already, and a terminal's IPython has no kernel.
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    if observer or getattr(shell, "kernel", None) is None:
        yield observer or WarningsObserver()
        return
    progress = _Progress()
    try:
        yield progress
    finally:
        progress.close()


def framed(page: str) -> str:
    """A page in a frame that runs no scripts, and shares neither styles nor origin with the notebook."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe title="Training report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'
