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


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize(("seconds", "lines"), [(0.001, 11), (5.0, 300)])
def test_short_epochs_get_few_lines(monkeypatch, capsys, seconds, lines, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.console_observer() as observer:
        for epoch in range(1, 301):
            observer.epoch_ended({"epoch": epoch, "train_loss": 1.0, "seconds": seconds}, 300)
    assert capsys.readouterr().err.count("train_loss") == lines


def test_a_run_that_stops_early_shows_its_last_epoch(capsys):
    with progress.console_observer() as observer:
        for epoch in range(1, 18):
            observer.epoch_ended({"epoch": epoch, "train_loss": 1.0, "seconds": 0.001}, 300)
        observer.status("Stopped early.")
    assert [line[:13] for line in capsys.readouterr().err.splitlines()] == [
        "epoch   1/300",
        "epoch  17/300",
        "Stopped early",
    ]


@pytest.mark.parametrize(
    ("metrics", "shown"),
    [
        (["f1", "accuracy"], ["f1"]),
        (["iou", "dice", "accuracy"], ["iou"]),
        (["a.b.loss", "a.b.accuracy", "a.b.f1", "c.loss", "c.f1", "c.accuracy"], ["a.b.accuracy", "c.f1"]),
    ],
)
def test_an_epoch_shows_the_main_metric_of_each_target(capsys, metrics, shown):
    record = dict.fromkeys(["epoch", "train_loss", "validation_loss", *metrics, "seconds"], 1)
    with progress.console_observer() as observer:
        observer.epoch_ended(record, 1)
    assert capsys.readouterr().err.split()[2:-2:2] == ["train_loss", "validation_loss", *shown]
