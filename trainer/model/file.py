"""The model file: one Cap'n Proto message that carries its own magic, version, checksum and size.

Weights go straight between the file and the place that holds them, so neither direction needs a copy.
"""

import io
import itertools
import math
import mmap
import os
import shutil
import struct
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Final, NamedTuple

import capnp
import numpy as np

from trainer.backends.interface import Array
from trainer.config import make_spec, specs
from trainer.config.message import make_message, read_spec
from trainer.config.schema import message_type
from trainer.errors import ConfigError, ModelFileError, Place
from trainer.files import replacing
from trainer.model import wire
from trainer.model.tensors import LazyArray, Values
from trainer.system.filesystem import OPEN_FILES_CAN_BE_REPLACED

MAGIC = b"\x89TRAINER"
FORMAT_VERSION = 2

_ROOT: Final = "model.ModelFile"
# The root struct's first fields: magic, format version, checksum and size.
_HEADER = struct.Struct("<8sIIQ")
_CHECKSUM_OFFSET = 12
# The header follows the table of segments, which has at most 512 entries of four bytes.
_HEADER_SEARCH_BYTES = 4096
# Cap'n Proto holds less than 512 MiB in one Data value.
_CHUNK_BYTES = 256 * 2**20
_BLOCK_BYTES = 2**18
_MAX_NESTING = 256


def pack_tensor(name: str, array: Array) -> dict[str, Any]:
    """Plain values for a Tensor that is small enough to be part of the definition."""
    return _outline(name, array) | {"chunks": [b"".join(blocks) for _, blocks in _chunks(array)]}


def unpack_tensor(tensor: specs.Tensor) -> Array:
    values = np.frombuffer(b"".join(tensor.chunks), _stored_type(tensor.type))
    _check_size(tensor, values.nbytes)
    return values.reshape(tensor.shape)


def write_file(
    path: Path,
    definition: Mapping[str, Any],
    weights: Mapping[str, Values],
    checkpoint: Mapping[str, Any] | None = None,
) -> None:
    """Write a ModelFile. A checkpoint's `state` and `best_weights` hold values by name, as `weights` does."""
    head, values = _head(definition, weights, checkpoint)
    with replacing(path) as partial, partial.open("wb") as file:
        if file.seekable():
            _write(file, head, values)
        else:
            with tempfile.TemporaryFile() as spool:
                _write(spool, head, values)
                spool.seek(0)
                shutil.copyfileobj(spool, file)


def file_contents(definition: Mapping[str, Any], weights: Mapping[str, Values]) -> bytes:
    """What `write_file` would write."""
    _write(file := io.BytesIO(), *_head(definition, weights, None))
    return file.getvalue()


def _head(
    definition: Mapping[str, Any], weights: Mapping[str, Values], checkpoint: Mapping[str, Any] | None
) -> tuple[bytes, list[Values]]:
    """The message, and the tensors whose values follow it."""

    def outlines(tensors: Mapping[str, Values]) -> list[dict[str, Any]]:
        values.extend(tensors.values())
        return [_outline(name, each) for name, each in tensors.items()]

    values: list[Values] = []
    magic = int.from_bytes(MAGIC, "little")
    fields: dict[str, Any] = {"magic": magic, "format_version": FORMAT_VERSION, "crc32": 0, "size": 0}
    fields |= {"definition": definition, "weights": []}
    if checkpoint:
        fields["checkpoint"] = {**checkpoint, "state": [], "best_weights": []}
    # A blend has a thousand tensors, which need none of the checks that a config's values get.
    builder = make_message(_ROOT, fields)
    builder.weights = outlines(weights)
    if checkpoint:
        builder.checkpoint.state = outlines(checkpoint["state"])
        builder.checkpoint.bestWeights = outlines(checkpoint["best_weights"])
    message = wire.Message(bytearray(builder.to_bytes()))
    pointers = [chunk for chunks in _chunk_lists(message) for chunk in message.pointers(chunks)]
    return message.extended(pointers, [size for each in values for size in _chunk_sizes(each)]), values


def _write(file: IO[bytes], head: bytes, tensors: Iterable[Values]) -> None:
    start = head.index(MAGIC)
    checksum = _head_checksum(head, start)
    size = file.write(head)
    for tensor in tensors:
        for length, blocks in _chunks(np.asarray(tensor)):
            before, after = wire.framing(length)
            for part in itertools.chain([before], blocks, [after]):
                checksum = zlib.crc32(part, checksum)
                size += file.write(part)
    file.seek(start)
    file.write(_HEADER.pack(MAGIC, FORMAT_VERSION, checksum, size))


class StoredCheckpoint(NamedTuple):
    config: specs.Config
    data_fingerprint: str
    state: dict[str, Values]
    best_weights: dict[str, Values]
    history: str
    epoch_seconds: float
    lengths: tuple[int, ...]


def steps_taken(state: Mapping[str, Values], prefix: str = "") -> int:
    """By all the networks of a checkpoint whose names start with `prefix`."""
    counters = (name for name in state if name.startswith(prefix) and name.rpartition("/")[2] == "step")
    return sum(int(np.asarray(state[name])) for name in counters)


class StoredModel(NamedTuple):
    """Tensors go by name, and are read from the file when they are asked for."""

    format_version: int
    definition: specs.Definition
    weights: dict[str, Values]
    checkpoint: StoredCheckpoint | None


def read_file(path: Path) -> StoredModel:
    """The ModelFile at `path`. Nothing is decoded until its header and checksum hold."""
    if os.path.isfile(inside := path / "best.model"):
        raise ModelFileError(f"{path}: is a run folder. Its model is {inside}.")
    try:
        source = _Source(path, path.open("rb"))
        check_contents(path, source.file)
        # Private, so that it can be edited. The pages of the tensors are never touched.
        data = mmap.mmap(source.file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror}.") from None
    return _read(source, data)


def read_contents(contents: bytes, name: str) -> StoredModel:
    """As `read_file`, for a file's bytes. Messages call them `name`."""
    source = _Source(Path(name), io.BytesIO(contents))
    check_contents(source.path, source.file)
    return _read(source, bytearray(contents))


def _read(source: "_Source", data: mmap.mmap | bytearray) -> StoredModel:
    path = source.path
    try:
        extents = iter(_detach_chunks(wire.Message(data)))
        stored = _decode(path, data)
    except (capnp.KjException, ConfigError, RecursionError, RuntimeError, UnicodeError, ValueError) as error:
        raise ModelFileError(f"{path}: has a valid checksum, but does not hold a valid model.") from error

    def arrays(tensors: Iterable[specs.Tensor]) -> dict[str, Values]:
        found = {tensor.name: _StoredArray(source, tensor, next(extents)) for tensor in tensors}
        return {name: each if each.shape else np.asarray(each) for name, each in found.items()}

    weights, checkpoint = arrays(stored.weights), None
    if saved := stored.checkpoint:
        state, best = arrays(saved.state), arrays(saved.best_weights)
        checkpoint = StoredCheckpoint(
            saved.config,
            saved.data_fingerprint,
            state,
            best,
            saved.history,
            saved.epoch_seconds,
            saved.lengths,
        )
    return StoredModel(stored.format_version, stored.definition, weights, checkpoint)


def _decode(path: Path, data: mmap.mmap | bytearray) -> specs.ModelFile:
    # The limit counts every access, and stops a small file from expanding through shared pointers.
    limits = {"traversal_limit_in_words": len(data), "nesting_limit": _MAX_NESTING}
    with message_type(_ROOT).from_bytes(memoryview(data), **limits) as message:
        stored = read_spec(_ROOT, message, {(): Place(str(path))})
    # Walking it again checks every range, and fills in fields added since the file was written.
    return make_spec(_ROOT, stored, Place(str(path)))


class _Source:
    """A file that stays open while its tensors are wanted, so that a run may replace it meanwhile.

    A pipe is copied, and so is a file where holding it open would keep it from being replaced.
    """

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self.file = path, file
        weakref.finalize(self, self.file.close)
        if not (self.file.seekable() and OPEN_FILES_CAN_BE_REPLACED):
            with self.file as original:
                self.file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self.file.close)
                self.file.write(head := original.read(_HEADER_SEARCH_BYTES))
                if MAGIC in head:
                    shutil.copyfileobj(original, self.file)
            self.file.seek(0)

    def read_into(self, extents: Iterable[wire.Extent], destination: Array) -> None:
        rest = destination.reshape(-1).view(np.uint8).data
        for start, size in extents:
            self.file.seek(start)
            if self.file.readinto(rest[:size]) != size:  # type: ignore[attr-defined]
                raise ModelFileError(f"{self.path}: was cut short while it was read.")
            rest = rest[size:]


class _StoredArray(LazyArray):
    def __init__(self, source: _Source, tensor: specs.Tensor, extents: Sequence[wire.Extent]) -> None:
        _check_size(tensor, sum(extent.size for extent in extents))
        shape, dtype = tensor.shape, _stored_type(tensor.type)

        def fetch() -> Array:
            source.read_into(extents, values := np.empty(shape, dtype))
            return values

        super().__init__(shape, dtype, fetch)
        self._source, self._extents = source, extents

    def copy_to(self, destination: Array) -> None:
        if (destination.shape, destination.dtype) == (
            self.shape,
            self.dtype,
        ) and destination.flags.c_contiguous:
            self._source.read_into(self._extents, destination)
        else:
            super().copy_to(destination)


def _chunk_lists(message: wire.Message) -> Iterator[int | None]:
    """The pointer to each tensor's chunks: the weights, then a checkpoint's state and best weights."""

    def field(pointers: range, struct_name: str, name: str) -> int | None:
        index = message_type(f"model.{struct_name}").schema.fields[name].proto.slot.offset
        return pointers[index] if index < len(pointers) else None

    root = message.root()
    checkpoint = message.struct(field(root, "ModelFile", "checkpoint"))
    lists = [field(checkpoint, "Checkpoint", name) for name in ("state", "bestWeights")]
    for pointer in (field(root, "ModelFile", "weights"), *lists):
        yield from (field(tensor, "Tensor", "chunks") for tensor in message.structs(pointer))


def _detach_chunks(message: wire.Message) -> list[list[wire.Extent]]:
    """Where each tensor's values lie. The message is left without them, so that pycapnp copies none."""
    extents, room = [], len(message.data)
    for chunks in list(_chunk_lists(message)):
        extents.append([message.extent(chunk) for chunk in message.pointers(chunks)])
        room -= sum(8 + extent.size for extent in extents[-1])
        if chunks is None or room < 0:
            raise ValueError("a tensor without bytes of its own")
        message.empty(chunks)
    return extents


def _outline(name: str, values: Values) -> dict[str, Any]:
    """A Tensor whose chunks are all still empty."""
    chunks = [b""] * len(_chunk_sizes(values))
    return {"name": name, "shape": list(map(int, values.shape)), "type": values.dtype.name, "chunks": chunks}


def _chunk_sizes(values: Values) -> list[int]:
    size = math.prod(values.shape) * values.dtype.itemsize
    return [min(_CHUNK_BYTES, size - start) for start in range(0, size, _CHUNK_BYTES)]


def _chunks(array: Array) -> Iterator[tuple[int, Iterator[bytes]]]:
    """Each chunk's length and bytes. Those come in blocks, since a backend may pad its rows."""
    for number, length in enumerate(_chunk_sizes(array)):
        yield length, _blocks(array, number * _CHUNK_BYTES, length)


def _blocks(array: Array, start: int, length: int) -> Iterator[bytes]:
    blocks: Any = np.nditer(
        array,
        ["external_loop", "buffered", "ranged"],
        op_dtypes=[_stored_type(array.dtype.name)],
        order="C",
        buffersize=_BLOCK_BYTES // array.itemsize,
    )
    first, skipped = divmod(start, array.itemsize)
    blocks.iterrange = first, math.ceil((start + length) / array.itemsize)
    for block in blocks:
        yield (part := block.tobytes()[skipped : skipped + length])
        skipped, length = 0, length - len(part)


def _stored_type(name: str) -> np.dtype[Any]:
    return np.dtype(name).newbyteorder("<")


def _check_size(tensor: specs.Tensor, size: int) -> None:
    if size != math.prod(tensor.shape) * np.dtype(tensor.type).itemsize:
        raise tensor.error(f"The values of '{tensor.name}' do not fill its shape.")


def is_model_file(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC in file.read(_HEADER_SEARCH_BYTES)


def _head_checksum(head: bytes, start: int) -> int:
    view = memoryview(head)
    return zlib.crc32(view[start + _HEADER.size :], zlib.crc32(view[: start + _CHECKSUM_OFFSET]))


def check_contents(path: Path, file: IO[bytes]) -> None:
    """Refuse the contents of a foreign, truncated, damaged or newer file, and say which it is."""
    head = file.read(_HEADER_SEARCH_BYTES + _HEADER.size)
    start = head.find(MAGIC, 0, _HEADER_SEARCH_BYTES)
    if start < 0:
        raise ModelFileError(
            f"{path}: is not a trainer model file, or its first bytes are missing or damaged."
        )
    if len(head) < start + _HEADER.size:
        raise ModelFileError(f"{path}: is truncated: it ends inside its header.")
    _, version, checksum, size = _HEADER.unpack_from(head, start)
    found = _head_checksum(head, start)
    while block := file.read(_BLOCK_BYTES):
        found = zlib.crc32(block, found)
    intact, length = checksum == found, file.tell()
    if not intact and length < size:
        raise ModelFileError(f"{path}: is truncated: it has {length:,} of its {size:,} bytes.")
    if not intact or length != size:
        raise ModelFileError(f"{path}: is damaged: it does not match its checksum.")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path}: was written by a newer version of trainer (format {version}; "
            f"this one reads up to {FORMAT_VERSION}). Upgrade trainer."
        )
