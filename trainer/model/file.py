"""The model file: one Cap'n Proto message that carries its own magic, version, checksum and size."""

import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import capnp
import numpy as np

from trainer.backends.interface import Array
from trainer.config import Spec, make_spec
from trainer.config.message import make_message, read_spec
from trainer.config.schema import message_type
from trainer.errors import ConfigError, ModelFileError, Place
from trainer.files import write_whole

MAGIC = b"\x89TRAINER"
FORMAT_VERSION = 1

_ROOT = "model.ModelFile"
# The root struct's first fields: magic, format version, checksum and size.
_HEADER = struct.Struct("<8sIIQ")
_CHECKSUM_OFFSET = 12
# The header follows the table of segments, which has at most 512 entries of four bytes.
_HEADER_SEARCH_BYTES = 4096
# Cap'n Proto holds less than 512 MiB in one Data value.
_CHUNK_BYTES = 256 * 2**20
_MAX_NESTING = 256


def pack_tensors(arrays: Mapping[str, Array]) -> list[dict[str, Any]]:
    """Plain values for a list of the schema's Tensor."""
    tensors = []
    for name, array in arrays.items():
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
        chunks = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
        tensors.append({"name": name, "shape": array.shape, "type": array.dtype.name, "chunks": chunks})
    return tensors


def unpack_tensors(tensors: Iterable[Spec]) -> dict[str, Array]:
    """Read-only arrays by name."""
    arrays = {}
    for tensor in tensors:
        values = np.frombuffer(b"".join(tensor.chunks), np.dtype(tensor.type).newbyteorder("<"))
        try:
            arrays[tensor.name] = values.reshape(tensor.shape)
        except ValueError:
            raise tensor.error(f"The values of '{tensor.name}' do not fill its shape.") from None
    return arrays


def write_file(path: Path, **contents: Any) -> None:
    """Write a ModelFile whose fields after the header are `contents`."""
    header = {
        "magic": int.from_bytes(MAGIC, "little"),
        "format_version": FORMAT_VERSION,
        "crc32": 0,
        "size": 0,
    }
    data = bytearray(make_message(_ROOT, header | contents).to_bytes())
    start = data.index(MAGIC)
    _HEADER.pack_into(data, start, MAGIC, FORMAT_VERSION, _checksum(data, start), len(data))
    write_whole(path, data)


def read_file(path: Path) -> Spec:
    """The ModelFile at `path`. Nothing is decoded until its header and checksum hold."""
    if os.path.isfile(inside := path / "best.model"):
        raise ModelFileError(f"{path}: is a run folder. Its model is {inside}.")
    try:
        with path.open("rb") as file:
            data = file.read(_HEADER_SEARCH_BYTES)
            if MAGIC in data:
                data += file.read()
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror}.") from None
    check_bytes(path, data)
    try:
        # The limit counts every access, and stops a small file from expanding through shared pointers.
        limits = {"traversal_limit_in_words": len(data), "nesting_limit": _MAX_NESTING}
        with message_type(_ROOT).from_bytes(data, **limits) as message:
            stored = read_spec(_ROOT, message, {(): Place(str(path))})
        # Walking it again checks every range, and fills in fields added since the file was written.
        return make_spec(_ROOT, stored, Place(str(path)))
    except (capnp.KjException, ConfigError, RecursionError, RuntimeError, UnicodeError, ValueError) as error:
        raise ModelFileError(f"{path}: has a valid checksum, but does not hold a valid model.") from error


def is_model_file(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC in file.read(_HEADER_SEARCH_BYTES)


def _checksum(data: bytes | bytearray, start: int) -> int:
    view = memoryview(data)
    return zlib.crc32(view[start + _HEADER.size :], zlib.crc32(view[: start + _CHECKSUM_OFFSET]))


def check_bytes(path: Path, data: bytes | bytearray) -> None:
    """Refuse the contents of a foreign, truncated, damaged or newer file, and say which it is."""
    start = data.find(MAGIC, 0, _HEADER_SEARCH_BYTES)
    if start < 0:
        raise ModelFileError(
            f"{path}: is not a trainer model file, or its first bytes are missing or damaged."
        )
    if len(data) < start + _HEADER.size:
        raise ModelFileError(f"{path}: is truncated: it ends inside its header.")
    _, version, checksum, size = _HEADER.unpack_from(data, start)
    intact = checksum == _checksum(data, start)
    if not intact and len(data) < size:
        raise ModelFileError(f"{path}: is truncated: it has {len(data):,} of its {size:,} bytes.")
    if not intact or len(data) != size:
        raise ModelFileError(f"{path}: is damaged: it does not match its checksum.")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path}: was written by a newer version of trainer (format {version}; "
            f"this one reads up to {FORMAT_VERSION}). Upgrade trainer."
        )
