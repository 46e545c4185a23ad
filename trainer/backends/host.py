"""A program's inputs and outputs, as the host sees their buffers."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from trainer.backends.interface import Array
from trainer.compiler.values import StridedView
from trainer.graph import BATCH, NUMPY_TYPES, Tensor, concrete


class HostView:
    """Bytes of host memory, seen as a tensor."""

    def __init__(self, memory: Array, strided: StridedView, tensor: Tensor, capacity: int) -> None:
        storage = strided.buffer.storage
        strides = [stride * storage.itemsize for stride in strided.strides]
        self.array: Array = np.ndarray(
            concrete(tensor.shape, capacity), storage.name, memory.data, strides=strides
        )
        self.dtype = NUMPY_TYPES[tensor.dtype]
        self.before_batch = (slice(None),) * tensor.shape.index(BATCH) if BATCH in tensor.shape else None

    def _rows(self, rows: int) -> Array:
        return self.array if self.before_batch is None else self.array[(*self.before_batch, slice(rows))]

    def fill(self, values: ArrayLike, rows: int) -> None:
        view, array = self._rows(rows), np.asarray(values)
        if array.shape != view.shape:
            raise ValueError(f"an input of shape {view.shape} cannot take an array of shape {array.shape}")
        view[...] = array

    def copy(self, rows: int) -> Array:
        return self._rows(rows).astype(self.dtype, order="C")
