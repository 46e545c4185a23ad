"""Programs in the cache on disk, so that a later run of the same graph neither plans nor writes any code.

A program is found by its graph, the target and the source of this compiler. It is pickled, which is no
more of a risk than the machine code beside it. The graph's own tensors are stored as their positions.
"""

from __future__ import annotations

import dataclasses
import hashlib
import io
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import llvmlite

from trainer import cache, compiler, graph
from trainer.backends.native.target import CpuTarget
from trainer.compiler.index import IrNode
from trainer.graph import Computation, Tensor
from trainer.graph.tensor import ScanLoop


def _source_digest() -> str:
    """Empty where the package was installed without its source, as in a frozen application."""
    folders = [Path(path).parent for path in (graph.__file__, compiler.__file__, __file__)]
    source = b"".join(path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(source).hexdigest() if source else ""


# Read now, since the files may be upgraded while this process lasts.
_COMPILER = _source_digest()
# A smaller graph is planned about as soon as it is read.
FEWEST_TENSORS: float = 100


def stored_program(
    computation: Computation, capacity: int, threads: int, target: CpuTarget
) -> StoredProgram | None:
    """None if the program is not to be kept. One that exchanges sums calls a function of this process."""
    if not _COMPILER or not cache.is_on():
        return None
    tensors = computation.tensors()
    if len(tensors) < FEWEST_TENSORS or any(each.op == "all_reduce" for each in tensors):
        return None
    return StoredProgram(computation, tensors, (capacity, threads, target))


class StoredProgram:
    """The place of one program in the cache."""

    def __init__(self, computation: Computation, tensors: Sequence[Tensor], settings: object) -> None:
        self._tensors = tensors
        self._positions = {tensor: position for position, tensor in enumerate(self._tensors)}
        self._loops: dict[ScanLoop, int] = {}
        whole = [self._plain(getattr(computation, each.name)) for each in dataclasses.fields(computation)]
        parts = [self._described(tensor) for tensor in self._tensors]
        self._key = cache.key_of(_COMPILER, llvmlite.__version__, repr((whole, settings, parts)))

    def read(self) -> Any:
        """None if it is not there."""
        if (stored := cache.read(self._key)) is None:
            return None
        unpickler = pickle.Unpickler(io.BytesIO(stored))
        unpickler.persistent_load = self._tensors.__getitem__  # type: ignore[method-assign]
        return unpickler.load()

    def write(self, program: object) -> None:
        _Pickler(file := io.BytesIO(), self._positions).dump(program)
        cache.write(self._key, file.getvalue())

    def _described(self, tensor: Tensor) -> tuple[Any, ...]:
        args: Any = tensor.args
        if tensor.op == "constant":
            args = args[0].tobytes() if args[0].size == 1 else hashlib.sha256(args[0].tobytes()).digest()
        elif tensor.op == "identity":
            # The rule for its gradient.
            args = getattr(args[0], "__qualname__", "")
        elif args and isinstance(loop := args[0], ScanLoop):
            args = self._loops.setdefault(loop, len(self._loops)), args
        inputs = [self._positions[each] for each in tensor.inputs]
        return tensor.op, inputs, tensor.shape, tensor.dtype, args, tensor.label

    def _plain(self, field: Any) -> Any:
        if isinstance(field, Tensor):
            return self._positions[field]
        if isinstance(field, Mapping):
            field = list(field.items())
        return list(map(self._plain, field)) if isinstance(field, list | tuple) else field


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, positions: Mapping[Tensor, int]) -> None:
        super().__init__(file)
        self._positions = positions

    def persistent_id(self, value: object) -> int | None:
        return self._positions.get(value) if isinstance(value, Tensor) else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, IrNode):
            return type(value), tuple(getattr(value, name) for name in value.__match_args__)
        if isinstance(value, Tensor):
            # A constant that a rewrite made.
            return Tensor, (value.op, value.inputs, value.shape, value.dtype, value.args)
        return NotImplemented
