"""The types that a graph computes in, and how their values lie in memory."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = Literal["float", "int", "byte", "bool"]

NUMPY_TYPES: Final[Mapping[DType, type]] = {
    "float": np.float32,
    "int": np.int32,
    "byte": np.uint8,
    "bool": np.bool_,
}
"""The types of the arrays that a program takes and gives."""


class StorageType(NamedTuple):
    """How one value lies in a backend's memory."""

    name: str
    itemsize: int


FLOAT32: Final = StorageType("float32", 4)
BFLOAT16: Final = StorageType("bfloat16", 2)
INT32: Final = StorageType("int32", 4)
UINT8: Final = StorageType("uint8", 1)

# A bool takes a whole int, since WGSL can store nothing smaller.
STORAGE_TYPES: Final[Mapping[DType, StorageType]] = {
    "float": FLOAT32,
    "int": INT32,
    "byte": UINT8,
    "bool": INT32,
}
