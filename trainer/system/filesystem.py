"""Locking, syncing, renaming and mapping files, and naming them in a config."""

import contextlib
import errno
import mmap
import os
import sys
import time
from pathlib import Path

# On Windows a file can be neither replaced nor deleted while any program has it open.
OPEN_FILES_CAN_BE_REPLACED = sys.platform != "win32"
# Windows cannot lock a folder itself, so this file in it is locked.
LOCK_NAME = ".trainer-lock"
_PATIENCE_SECONDS, _PAUSE_SECONDS = 5, 0.05


def lock_folder(path: Path) -> contextlib.ExitStack:
    """Held until the result is closed or the process dies. Raises BlockingIOError if another holds it."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            import filelock

            try:
                stack.enter_context(filelock.FileLock(path / LOCK_NAME, timeout=0, thread_local=False))
            except filelock.Timeout:
                raise BlockingIOError from None
        else:
            import fcntl

            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return stack.pop_all()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    # Windows syncs only what is open for writing, which a folder cannot be.
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some shared and network file systems cannot sync a folder.
        if error.errno != errno.EINVAL or not path.is_dir():
            raise
    finally:
        os.close(descriptor)


def replace(source: Path, target: Path) -> None:
    """Rename. On Windows this waits for a reader, such as a virus scanner, to close either file."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if OPEN_FILES_CAN_BE_REPLACED:
                raise
            if time.monotonic() > deadline:
                raise PermissionError(error.errno, "another program has it open", str(target)) from error
        time.sleep(_PAUSE_SECONDS)


def reserve(descriptor: int, size: int) -> None:
    """Take the disk space for a file that is to be mapped. Windows does so as it maps it. macOS cannot."""
    if sys.platform == "linux":
        os.posix_fallocate(descriptor, 0, size)


def release_pages(mapping: mmap.mmap) -> None:
    """They stop counting as the process's memory, and come back if they are read."""
    if sys.platform != "win32":
        mapping.madvise(mmap.MADV_DONTNEED)


def portable_path(path: str, folder: Path) -> str:
    """The way from a folder, with slashes, which every system reads. No way leads to another drive."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:
        return Path(path).as_posix()
