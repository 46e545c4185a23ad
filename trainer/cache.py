"""Bytes that are dear to make again, such as machine code, kept between runs in the user's cache folder.

An entry is a file, named by its key, that starts with a checksum. It appears by a rename, so runs that share
the folder need no lock. No failure is an error: what cannot be read is a miss, and what cannot be written is
made again next time.
"""

import contextlib
import hashlib
import os
import re
import secrets
from pathlib import Path

from trainer.system.private_folder import PrivateFolder, private_folder

VARIABLE = "TRAINER_CACHE"
MOST_BYTES = 256 << 20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# An entry, or one that a run was killed while writing.
_OURS = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{8})?")
# It grows by a byte for each block written, so that no run has to list the folder to know when to trim it.
_TALLY = "written"


def key_of(*parts: str) -> str:
    """The parts must hold all that the bytes depend on: the source, the compiler's version and the target."""
    return hashlib.sha256("".join(f"{len(part)}:{part}" for part in parts).encode()).hexdigest()


def is_on() -> bool:
    """Not for `off` or any other relative path, which would run code from whatever folder a run starts in."""
    chosen = os.environ.get(VARIABLE)
    return not chosen or os.path.isabs(os.path.expanduser(chosen))


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError), _folder() as folder:
        with folder.open(key, "rb") as file:
            stored = file.read()
        contents = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(key, contents):
            with contextlib.suppress(OSError):
                folder.touch(key)
            return contents
    return None


def write(key: str, contents: bytes) -> None:
    if len(contents) > _slack():
        return
    with contextlib.suppress(OSError), _folder() as folder:
        partial, stored = f"{key}.{secrets.token_hex(4)}", _checksum(key, contents) + contents
        if _append(folder, _TALLY, bytes(_blocks(len(stored)))) * _BLOCK_BYTES > _slack():
            _trim(folder)
        try:
            _append(folder, partial, stored)
            folder.replace(partial, key)
        except OSError:
            folder.remove(partial)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _slack() -> int:
    """How much is written between one trimming and the next."""
    return MOST_BYTES // 8


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


def _append(folder: PrivateFolder, name: str, contents: bytes) -> int:
    """Returns the file's new size."""
    with folder.open(name, "ab") as file:
        file.write(contents)
        file.flush()
        return file.tell()


def _trim(folder: PrivateFolder) -> None:
    """Delete the entries that were used longest ago, until there is room for all until the next time."""
    entries = []
    for name in filter(_OURS.fullmatch, folder.names()):
        with contextlib.suppress(OSError):
            status = folder.stat(name)
            entries.append((status.st_mtime_ns, _blocks(status.st_size) * _BLOCK_BYTES, name))
    # The entry that is about to be written is in no tally.
    room = MOST_BYTES - 2 * _slack()
    for _, size, name in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):
                folder.remove(name)
    with contextlib.suppress(FileNotFoundError):
        folder.remove(_TALLY)


def _folder() -> contextlib.AbstractContextManager[PrivateFolder]:
    """Whoever can write here can run code as this user."""
    if not is_on():
        raise FileNotFoundError("the cache is off")
    chosen = os.environ.get(VARIABLE) or _default_folder()
    # A folder of our own, since the one that was named may be shared or hold other files.
    return private_folder(Path(os.path.expanduser(chosen)), "code")


def _default_folder() -> str:
    import platformdirs

    # For a user with no home, platformdirs raises or, in older versions, gives a relative path.
    with contextlib.suppress(RuntimeError):
        if os.path.isabs(folder := platformdirs.user_cache_dir("trainer", appauthor=False)):
            return folder
    raise FileNotFoundError("the user has no cache folder")
