"""What every backend offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import ArrayLike, NDArray

from trainer.graph import Computation, Tensor

Array = NDArray[Any]


class Program(ABC):
    """A compiled computation. One thread at a time may run it."""

    @abstractmethod
    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        """Run `steps` times on batches of `rows` rows, and return new arrays with the last step's outputs."""


class Backend(ABC):
    """A device, and the memory of the variables that its programs share."""

    description: str
    """The backend and its device, in words for the user."""

    @abstractmethod
    def compile(self, computation: Computation, capacity: int = 1) -> Program:
        """Build a program for batches of up to `capacity` rows."""

    @abstractmethod
    def write(self, variable: Tensor, values: ArrayLike) -> None:
        """Copy values into a variable."""

    @abstractmethod
    def read(self, variable: Tensor) -> Array:
        """A copy of a variable's values."""

    def bind(self, variable: Tensor, values: Array) -> None:
        """Give a variable that no program updates its values, without a copy where the device allows.

        Call this before compiling a program that reads the variable.
        """
        self.write(variable, values)
