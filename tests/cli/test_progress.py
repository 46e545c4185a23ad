import sys

import pytest

from trainer.cli import progress


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_gets_a_bar_on_a_terminal_and_lines_elsewhere(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.console_observer() as observer:
        observer.progress("quick", 1, 2)
        observer.last_line -= 60
        observer.progress("[slow]", 1, 4)
        observer.note("done")
    shown = capsys.readouterr().err
    assert ("\x1b[" in shown) == is_terminal
    assert "quick" not in shown
    assert all(part in shown for part in ("[slow]", "25%", "done"))
