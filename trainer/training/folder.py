"""The run folder: choosing it, locking it, and refusing to touch what is not ours."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainer.errors import InputError
from trainer.files import PARTIAL_PATTERN
from trainer.system import filesystem

CONFIG_HEADER = "# The config of this run, with every default filled in. Training it repeats the run.\n"
_REPLACEMENT = "replacement"
_FINISHED_REPLACEMENT = ".replacement.trainer-finished"


@dataclass(frozen=True)
class RunFolder:
    """A run that overwrites another trains in a folder inside it, and takes its place only once finished."""

    path: Path
    replaces: "RunFolder | None" = None

    @property
    def home(self) -> "RunFolder":
        """Where the run's files end up."""
        return self.replaces or self

    @property
    def replacement(self) -> "RunFolder":
        return RunFolder(self.path / _REPLACEMENT, self)

    @property
    def refit(self) -> "RunFolder":
        """Where training on all the history keeps its files, until the run has finished."""
        return RunFolder(self.path / ".refit")

    def remove_refit(self) -> None:
        if self.refit.path.exists():
            shutil.rmtree(self.refit.path)

    @property
    def model(self) -> Path:
        return self.path / "best.model"

    @property
    def checkpoint(self) -> Path:
        return self.path / "last.checkpoint"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def metrics(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def held_out(self) -> Path:
        return self.path / "held_out.csv"

    def holds_run(self) -> bool:
        # A config.yaml that we did not write is the user's own, and must never be replaced.
        if self.config.is_file():
            return self.config.read_bytes().startswith(CONFIG_HEADER.strip().encode())
        return self.checkpoint.is_file()

    def holds_weights(self) -> bool:
        return self.model.exists() or self.checkpoint.exists()

    def holds_other_files(self) -> bool:
        return any(
            not path.match(PARTIAL_PATTERN) and path.name != filesystem.LOCK_NAME
            for path in self.path.iterdir()
        )

    def remove_results(self) -> None:
        """Remove what only a finished run has."""
        self.metrics.unlink(missing_ok=True)
        self.report.unlink(missing_ok=True)
        self.held_out.unlink(missing_ok=True)

    def remove_run(self) -> None:
        """Remove the run's files, in an order that leaves a consistent run if it is cut short."""
        self.remove_results()
        self.remove_refit()
        for path in (self.model, self.history, self.checkpoint):
            path.unlink(missing_ok=True)

    def to_resume(self) -> "RunFolder":
        """The replacement if there is one, unless it diverged before it had a checkpoint."""
        new = self.replacement
        is_live = new.holds_run() and (new.checkpoint.exists() or not new.model.exists())
        return new if is_live else self

    def move_home(self) -> "RunFolder":
        """Put a finished replacement in the place of the run that it overwrites."""
        if self.replaces:
            self.replaces.remove_results()
            # The one step that decides. Whoever next claims the folder completes a move that is cut short.
            filesystem.replace(self.path, self.replaces.path / _FINISHED_REPLACEMENT)
            _complete_move(self.replaces)
        return self.home


def _complete_move(folder: RunFolder) -> None:
    source = folder.path / _FINISHED_REPLACEMENT
    if source.is_dir():
        for path in sorted(source.iterdir(), key=lambda path: path.name == folder.metrics.name):
            filesystem.replace(path, folder.path / path.name)
        source.rmdir()


def _numbered(name: str, number: int) -> Path:
    return Path("runs", name if number == 1 else f"{name}-{number}")


def _latest_number(name: str) -> int:
    matches = (
        re.fullmatch(rf"{re.escape(name)}(?:-([0-9]+))?", path.name) for path in Path("runs").glob("*")
    )
    return max((int(match[1] or 1) for match in matches if match), default=0)


def _default_path(name: str, resume: bool) -> Path:
    number = _latest_number(name)
    if resume and number:
        return _numbered(name, number)
    Path("runs").mkdir(exist_ok=True)
    while True:
        number += 1
        try:
            _numbered(name, number).mkdir()
        except FileExistsError:
            continue
        return _numbered(name, number)


def checkpoint_to_resume(out: Path | None, name: str) -> Path:
    folder = RunFolder(out or _numbered(name, _latest_number(name)))
    # This is asked before the folder is claimed, and so before a move that was cut short is completed.
    unmoved = RunFolder(folder.path / _FINISHED_REPLACEMENT).checkpoint
    return unmoved if unmoved.exists() else folder.to_resume().checkpoint


@contextmanager
def claim_folder(out: Path | None, name: str, *, resume: bool, overwrite: bool) -> Iterator[RunFolder]:
    """Create or open the folder of a run, and keep other runs out of it until the block ends."""
    try:
        path = out or _default_path(name, resume)
        path.mkdir(parents=True, exist_ok=True)
        lock = filesystem.lock_folder(path)
    except BlockingIOError:
        raise InputError(f"{path}: another run is writing to this folder.") from None
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{error.filename}: cannot hold the run: {reason}. Choose another --out.") from None
    with lock:
        folder = _folder_to_use(RunFolder(path), resume, overwrite)
        for partial in (*path.glob(PARTIAL_PATTERN), *folder.path.glob(PARTIAL_PATTERN)):
            partial.unlink(missing_ok=True)
        try:
            yield folder
        except Exception:
            if folder.replaces and not folder.holds_weights():
                # It failed with nothing to show, so the folder is left as it was found.
                folder.remove_run()
                folder.config.unlink(missing_ok=True)
                with suppress(OSError):
                    folder.path.rmdir()
            raise


def _folder_to_use(folder: RunFolder, resume: bool, overwrite: bool) -> RunFolder:
    if not os.access(folder.path, os.W_OK):
        raise InputError(f"{folder.path}: this folder is read-only. Choose another --out.")
    _complete_move(folder)
    if resume:
        folder = folder.to_resume()
    _check_use(folder, resume, overwrite)
    new = folder.replacement
    if not overwrite or not (folder.holds_weights() or new.holds_run()):
        return folder
    is_ours = (
        new.path.is_dir() and not new.path.is_symlink() and (new.holds_run() or not new.holds_other_files())
    )
    if os.path.lexists(new.path) and not is_ours:
        raise InputError(f"{new.path}: is in the way of the new run. Move it, or choose another --out.")
    new.path.mkdir(exist_ok=True)
    return new


def _check_use(folder: RunFolder, resume: bool, overwrite: bool) -> None:
    if not folder.holds_run():
        if folder.holds_other_files():
            raise InputError(f"{folder.path}: holds other files and no run. Choose a new or empty folder.")
    elif not resume and not overwrite:
        raise InputError(
            f"{folder.path}: holds a run. Pass --resume to continue it or --overwrite to replace it."
        )
    elif resume and folder.model.exists() and not folder.checkpoint.exists():
        raise InputError(f"{folder.path}: holds a model but no checkpoint. Pass --overwrite to replace it.")
