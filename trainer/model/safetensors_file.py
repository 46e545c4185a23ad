"""Reading safetensors files, which hold only numbers."""

import json
from pathlib import Path

import numpy as np

from trainer.backends.interface import Array

SUFFIX = ".safetensors"
# NumPy has no bfloat16, which is the upper half of a float32.
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def mapped_tensors(path: Path) -> dict[str, Array]:
    """The floating-point tensors, as views of the file for `as_float32`. A damaged file is a ValueError."""
    import safetensors

    try:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        # This checks the header against the file. The library's own arrays are copies, and lack bfloat16.
        safetensors.safe_open(path, "numpy")
    except (safetensors.SafetensorError, ValueError) as error:
        raise ValueError(f"it is cut short, or no safetensors file ({error})") from None
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name: data[start:][slice(*entry["data_offsets"])].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start].tobytes()).items()
        if name != "__metadata__" and entry["dtype"] in _TYPES
    }


def as_float32(values: Array) -> Array:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)
