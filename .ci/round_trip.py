"""Draft, train, stop, resume and predict through the commands, on whichever system runs them.

    python .ci/round_trip.py FOLDER [--like FOLDER] [--python COMMAND...]

`--like` names the folder of a round trip on another system, whose results these must match.
"""

import argparse
import csv
import io
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# No Windows code page has all of these letters, and many paths have a space.
LABELS = {"Adelie": "Adélie", "Chinstrap": "ヒゲ", "Gentoo": "Папуанский"}
TABLE, PLACE = "données/penguins.csv", "Zoë 试验"
CONFIG = f"""
data: {{table: {{path: {TABLE}, target: species}}}}
layers: [{{linear: 64}}, relu, {{dropout: 0.1}}, linear]
optimizer: {{adam: {{learning_rate: 1e-3}}}}
training: {{epochs: 20, batch_size: 32}}
"""
# Emulation takes minutes over a whole draft, so its layers are narrowed and its training is shortened.
SMALLER = {r"\b128\b": "16", r"\bepochs: \d+": "epochs: 5", r"folds: \d+": "folds: 2"}
# Vectors of another width sum in another order. Training carries the differences on, and predicting does not.
TRAINED_TOLERANCE, PREDICTED_TOLERANCE = 1e-3, 1e-5
PATIENCE_SECONDS = 300
ON_WINDOWS = sys.platform == "win32"


class Commands:
    def __init__(self, python: list[str], folder: Path) -> None:
        self.python, self.folder = python, folder

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        print("trainer", *map(ascii, arguments), flush=True)
        process = subprocess.Popen(
            [*self.python, "-m", "trainer", *arguments],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP if ON_WINDOWS else 0,
        )
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.daemon = True
        watchdog.start()
        return process

    def run(self, *arguments: str, status: int = 0) -> str:
        return finish(self.start(*arguments), status)


def finish(process: subprocess.Popen[bytes], status: int) -> str:
    """What it printed, or its messages if it was meant to fail."""
    output, messages = (each.decode() for each in process.communicate())
    assert process.returncode == status, f"Exit status {process.returncode}:\n{output}\n{messages}"
    return messages if status else output


def history(run: Path) -> list[list[float]]:
    epochs = map(json.loads, (run / "history.jsonl").read_bytes().splitlines())
    return [[each["train_loss"], each["validation_loss"]] for each in epochs]


def probabilities(text: str) -> list[list[float]]:
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["predicted_species", *(f"probability_{label}" for label in sorted(LABELS.values()))]
    return [[float(cell) for cell in row[1:]] for row in rows]


def assert_close(name: str, found: list[list[float]], wanted: list[list[float]], tolerance: float) -> None:
    worst = max(math.dist(*rows) for rows in zip(found, wanted, strict=True))
    print(f"  {name}: differs by {worst:.0e}")
    assert worst <= tolerance


def stop_and_resume(commands: Commands) -> None:
    endless = ["train", "network.yaml", "--out", "stopped", "--set", "training.epochs=1000000"]
    process = commands.start(*endless)
    try:
        assert any(line.startswith(b"epoch") for line in process.stderr)
        assert "another run is writing" in commands.run(*endless, "--resume", status=2)
        # Windows can send only Ctrl-Break to one child. Wine turns SIGINT into Ctrl-C.
        process.send_signal(signal.CTRL_BREAK_EVENT if ON_WINDOWS else signal.SIGINT)
        assert "saved a checkpoint" in finish(
            process, 128 + (signal.SIGBREAK if ON_WINDOWS else signal.SIGINT)
        )
    finally:
        process.kill()
    longer = [
        "train",
        "network.yaml",
        "--set",
        f"training.epochs={len(history(commands.folder / 'stopped')) + 5}",
    ]
    commands.run(*longer, "--out", "stopped", "--resume")
    resumed = history(commands.folder / "stopped")
    commands.run(*longer, "--out", "stopped", "--overwrite")
    assert_close(f"{len(resumed)} epochs, resumed or not", resumed, history(commands.folder / "stopped"), 0)


def round_trip(commands: Commands, like: Path | None) -> None:
    folder = commands.folder
    text = (ROOT / "data/penguins.csv").read_text("utf-8")
    for old, new in LABELS.items():
        text = text.replace(old, new)
    (folder / TABLE).parent.mkdir(parents=True)
    (folder / TABLE).write_text(text, "utf-8", newline="\r\n")
    (folder / "network.yaml").write_text(CONFIG, "utf-8")

    assert "ok: differs from the reference" in commands.run("devices", "--check")
    commands.run("train", "network.yaml")
    stop_and_resume(commands)
    commands.run("init", TABLE, "--target", "species", "-o", "drafted.yaml")
    draft = (folder / "drafted.yaml").read_bytes().decode()
    for pattern, smaller in SMALLER.items():
        draft = re.sub(pattern, smaller, draft)
    (folder / "drafted.yaml").write_bytes(draft.encode())
    commands.run("train", "drafted.yaml")
    printed = commands.run("predict", "runs/drafted/best.model", TABLE)
    (folder / "printed.csv").write_bytes(printed.encode())
    rows = zip(printed.splitlines()[1:], csv.DictReader(io.StringIO(text)), strict=True)
    right = [line.startswith(row["species"]) for line, row in rows]
    assert "\r" not in printed and sum(right) > 0.95 * len(right)
    assert any(
        (folder / "runs/drafted/report.html").read_bytes().count(each.encode()) for each in LABELS.values()
    )
    if like:
        assert (folder / "drafted.yaml").read_bytes() == (like / "drafted.yaml").read_bytes()
        losses = history(folder / "runs/network"), history(like / "runs/network")
        assert_close("a network's losses", *losses, TRAINED_TOLERANCE)
        theirs = probabilities((like / "printed.csv").read_text("utf-8"))
        assert_close("the draft's predictions", probabilities(printed), theirs, TRAINED_TOLERANCE)
        model = os.path.relpath(like / "runs/drafted/best.model", folder)
        commands.run("predict", model, TABLE, "-o", "theirs.csv")
        ours = probabilities((folder / "theirs.csv").read_text("utf-8"))
        assert_close("predictions with the other system's model", ours, theirs, PREDICTED_TOLERANCE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--like", type=Path)
    parser.add_argument("--python", nargs=argparse.REMAINDER, default=[sys.executable])
    options = parser.parse_args()
    # A shell has its background jobs ignore Ctrl-C, which the commands would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    round_trip(Commands(options.python, options.folder / PLACE), options.like and options.like / PLACE)
