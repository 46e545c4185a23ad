"""What a GPU runtime offers: pages of memory, and the replay of a list of launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trainer.backends.gpu.code import Source
from trainer.backends.gpu.dialects import Dialect
from trainer.backends.interface import Array, Scratch
from trainer.errors import DeviceError

Replay = Callable[[int, int], None]
"""Runs on some rows for some steps, and returns when they are done."""


@dataclass(frozen=True)
class Region:
    """Bytes of device memory. They begin at `start` in the first page, and go on through the others."""

    pages: tuple[Any, ...]
    start: int
    size: int


class Dispatch(NamedTuple):
    """A launch on its memory, at one time of its loop."""

    source: Source
    regions: tuple[Region, ...]
    groups: int
    work: int
    time: int


class Device(ABC):
    """An open GPU."""

    description: str
    dialect: Dialect
    page_bytes: int
    """The largest piece of memory that a kernel can address as one."""
    has_tensor_cores = False
    """Whether it has `mma.sync` for bfloat16."""

    @abstractmethod
    def room(self, taken: int) -> int:
        """About how many bytes of data it can hold once another `taken` bytes are in use."""

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """A page of zeros."""

    @abstractmethod
    def upload(self, page: Any, start: int, data: Array) -> None:
        """Copy bytes into a page."""

    @abstractmethod
    def download(self, page: Any, start: int, data: Array) -> None:
        """Fill an array of bytes from a page."""

    @abstractmethod
    def record(self, dispatches: Sequence[Dispatch]) -> Replay:
        """Compile the launches. The host may read and write memory between the replays of two records."""

    def streams(self, count: int) -> list[Device]:
        """Up to `count` handles on this device, whose work may overlap. They share compiled kernels."""
        return [self]

    def reserve(
        self, offsets: Mapping[Any, int], sizes: Mapping[Any, int], total: int, scratch: Scratch | None = None
    ) -> dict[Any, Region]:
        """Regions at some offsets in `total` bytes, which are new unless `scratch` has them."""
        step = self.page_bytes

        def allocate(size: int) -> tuple[Any, ...]:
            return tuple(self.allocate(min(step, size - start)) for start in range(0, size, step))

        pages = (scratch or Scratch()).at_least(total, allocate)
        return {
            key: Region(
                pages[offset // step : (offset + sizes[key] - 1) // step + 1], offset % step, sizes[key]
            )
            for key, offset in offsets.items()
        }

    def write(self, region: Region, data: Array, offset: int = 0) -> None:
        for page, start, part in self._parts(region, data, offset):
            self.upload(page, start, part)

    def read(self, region: Region, data: Array) -> None:
        for page, start, part in self._parts(region, data, 0):
            self.download(page, start, part)

    def out_of_memory(self) -> DeviceError:
        return DeviceError(
            f"{self.description} ran out of memory. It holds the weights and one batch's work: "
            "try a smaller training.batch_size, close other programs that use it, or use --backend native."
        )

    def lost(self, reason: object) -> DeviceError:
        return DeviceError(f"{self.description} stopped working: {reason}")

    def _parts(self, region: Region, data: Array, offset: int) -> Iterator[tuple[Any, int, Array]]:
        skipped, start = divmod(region.start + offset, self.page_bytes)
        for page in region.pages[skipped:]:
            if len(data):
                yield page, start, data[: self.page_bytes - start]
            data, start = data[self.page_bytes - start :], 0
