"""The little of ONNX that features and tasks need to export themselves. It does not import `onnx`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from trainer.graph import Shape

ML_DOMAIN = "ai.onnx.ml"


@dataclass(frozen=True)
class Port:
    """One input or output of an exported model. The type is NumPy's name for it."""

    name: str
    dtype: str
    shape: Shape
    meaning: str
    tokenizer: Mapping[str, Any] | None = field(default=None, repr=False)
    """For token ids: all that a caller needs to make them from a text, as JSON values."""


class NodeWriter(Protocol):
    """Adds nodes to an ONNX graph. A value goes by its name, and a NumPy operand is a constant."""

    def add(
        self, operator: str, *operands: str | np.ndarray[Any, Any] | np.generic, **attributes: Any
    ) -> str:
        """Add a node with one result, and return that result's name."""

    def cast(self, value: str, dtype: Any) -> str: ...

    def fresh(self, hint: str) -> str:
        """A name that no value has yet."""
