"""What every input of a network does, from its stored array to the export."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol, Self

from trainer.data.preprocessing import Preprocessing, RawInput, Shape
from trainer.graph import Tensor
from trainer.layers.initializers import Initializer
from trainer.ports import Port


class Parameter(Protocol):
    """Makes a trainable table."""

    def __call__(self, name: str, shape: Shape, initializer: Initializer = ..., /) -> Tensor: ...


class Feature(ABC):
    """The behaviour of one named input. `Preprocessing` holds all that was fitted.

    Features with the same `array` are a group. They are stored side by side and encoded together, by a few
    wide operations, so that the graph does not grow with the number of columns.
    """

    array: str
    """The name of the stored array."""

    def __init__(self, name: str, preprocessing: Preprocessing) -> None:
        self.name = name
        self.preprocessing = preprocessing

    @classmethod
    @abstractmethod
    def raw_input(cls, group: Sequence[Self]) -> RawInput:
        """One row of the group's stored array."""

    @classmethod
    @abstractmethod
    def encode(cls, group: Sequence[Self], stored: Tensor, parameter: Parameter) -> list[Tensor]:
        """The group's parts of the network's input, from a batch of its array."""

    def mask(self, stored: Tensor) -> Tensor | None:
        """For a padded sequence that is an input by itself: (batch, steps), true from first to last."""
        return None

    def occupied(self, stored: Tensor) -> Tensor | None:
        """The places that are not padding, if `encode` can do without the others."""
        return self.mask(stored)

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """What this feature adds to the network's input, for one row."""

    @abstractmethod
    def port(self) -> Port:
        """Its input in an exported model."""

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        """What `predict` does to a file for the features of this class, and an exported model does not."""
        return []
