"""Writing files so that they appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trainer.errors import InputError, TrainerError
from trainer.system import filesystem

PARTIAL_PATTERN = ".*.trainer-partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write to. It is synced and renamed if the block succeeds."""
    try:
        if path.exists() and not path.is_file():
            # Renaming would replace a pipe or a device instead of writing to it.
            yield path
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.trainer-partial")
        try:
            partial.touch()
            if target.exists():
                shutil.copymode(target, partial)
            yield partial
            filesystem.sync(partial)
            filesystem.replace(partial, target)
            filesystem.sync(target.parent)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TrainerError(f"{path}: cannot be written: {error.strerror or error}.") from error


def write_whole(path: Path, contents: bytes | bytearray | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def refuse_input_as_output(output: Path, inputs: Iterable[object]) -> None:
    """Inputs that are no paths are passed over."""
    for path in inputs:
        if isinstance(path, str | os.PathLike) and output.is_file():
            # An array may be named as file.npz:key.
            for candidate in (Path(path), Path(str(path).rpartition(":")[0])):
                if candidate.exists() and output.samefile(candidate):
                    raise InputError(f"{output}: is an input of this command. Choose another output file.")
