"""What every backend offers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainer.errors import InputError
from trainer.graph import NUMPY_TYPES, Computation, Tensor, concrete

Array = NDArray[Any]


class Timing(NamedTuple):
    """The processor time that a kernel took in a profiled program, and the least that it could take."""

    label: str
    kernel: str
    seconds: float
    floor: float


class Program(ABC):
    """A compiled computation. One thread at a time may run it."""

    @abstractmethod
    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        """Run `steps` times on batches of `rows` rows, and return new arrays with the last step's outputs."""

    def profile(self) -> Callable[[], list[Timing]]:
        """Start timing each kernel. The result reports on the runs since, for an average step."""
        raise InputError("Only the native backend can be profiled.")


class Scratch:
    """Working memory for programs that never run at once. Compile the largest first, and all fit in its."""

    def __init__(self) -> None:
        self.size = -1
        self._memory: Any = None

    def at_least(self, size: int, allocate: Callable[[int], Any]) -> Any:
        if size > self.size:
            self._memory, self.size = allocate(size), size
        return self._memory


class Backend(ABC):
    """A device, and the memory of the variables that its programs share."""

    description: str
    """The backend and its device, in words for the user."""
    advice = ""
    """What the user should know of this choice, if anything."""
    has_own_memory = False
    """Whether every input and output of a program is a transfer."""

    @abstractmethod
    def compile(self, computation: Computation, capacity: int = 1, scratch: Scratch | None = None) -> Program:
        """Build a program for batches of up to `capacity` rows."""

    @abstractmethod
    def write(self, variable: Tensor, values: ArrayLike) -> None:
        """Copy values into a variable."""

    @abstractmethod
    def read(self, variable: Tensor) -> Array:
        """A copy of a variable's values."""

    def siblings(self, count: int, bytes_each: int) -> list[Backend]:
        """Up to `count` backends that divide this one's device, and may run at once.

        Each has variables of its own, and needs at most `bytes_each`. A computation is compiled once for all.
        """
        return [self]

    def view(self, variable: Tensor) -> Array:
        """A variable's values, perhaps strided and not a copy. Only to be read, and at once."""
        return self.read(variable)

    def fill(self, variable: Tensor, filler: Callable[[Array], None]) -> None:
        """Have `filler` write all of a variable's values to a contiguous array, in place if possible."""
        values: Array = np.empty(concrete(variable.shape, 0), NUMPY_TYPES[variable.dtype])
        filler(values)
        # A backend whose `bind` cannot replace values must override this.
        self.bind(variable, values)

    def write_rows(self, variable: Tensor, start: int, values: Array) -> None:
        """Copy values into a variable from row `start` on. A program may be running on its other rows."""
        raise TypeError("only a backend whose room is limited takes data in parts")

    def room_beside(self, computation: Computation, capacity: int) -> float:
        """The bytes of data that the device can hold beside a program. On the host, data is not copied."""
        return math.inf

    def bind(self, variable: Tensor, values: Array) -> None:
        """Give a variable that no program updates its values, without a copy where the device allows.

        Call this before compiling a program that reads the variable.
        """
        self.write(variable, values)
