"""A folder that only this user can write to, so that code may be run from it."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple


class PrivateFolder(NamedTuple):
    """Reached by a descriptor where there is one, so that nobody can swap it once it has been checked."""

    descriptor: int | None
    prefix: str = ""

    def open(self, name: str, mode: Literal["rb", "ab"]) -> BinaryIO:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags, 0o600, dir_fd=self.descriptor)

        return open(self.prefix + name, mode, opener=opener)

    def names(self) -> list[str]:
        return os.listdir(self.prefix or self.descriptor)

    def stat(self, name: str) -> os.stat_result:
        return os.stat(self.prefix + name, dir_fd=self.descriptor)

    def touch(self, name: str) -> None:
        os.utime(self.prefix + name, dir_fd=self.descriptor)

    def replace(self, source: str, target: str) -> None:
        os.replace(
            self.prefix + source, self.prefix + target, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor
        )

    def remove(self, name: str) -> None:
        os.unlink(self.prefix + name, dir_fd=self.descriptor)


@contextlib.contextmanager
def private_folder(parent: Path, name: str) -> Iterator[PrivateFolder]:
    """Made if need be. Raises PermissionError if others may be able to write to it."""
    if sys.platform == "win32":
        # Python cannot read access lists, but Windows keeps other users out of a user's profile.
        path = (parent / name).resolve()
        if not path.is_relative_to(os.path.realpath(os.path.expanduser("~"))):
            raise PermissionError(f"{path} is not private")
        path.mkdir(parents=True, exist_ok=True)
        yield PrivateFolder(None, os.path.join(path, ""))
    else:
        path = parent / f"{name}-{os.geteuid()}"
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            path.mkdir(0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            status = os.fstat(descriptor)
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise PermissionError(f"{path} is not private")
            yield PrivateFolder(descriptor)
        finally:
            os.close(descriptor)
