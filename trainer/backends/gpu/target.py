"""What kernels are written for. It holds nothing of one card's size, so a run repeats exactly on another."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trainer.backends.gpu.dialects import Dialect
from trainer.compiler.kernels import Kernel

# Schedules are made for a GPU with this many multiprocessors.
PROCESSORS = 128
# Mesa's software driver silently ends a thread after 65,535 loop iterations in all. Staying well below
# that also bounds the rounding error of a sum.
MOST_TRIPS = 16_384
# The same for all the kernels and loops that a row's workgroup runs in one launch.
MOST_ROW_TRIPS = 3 * MOST_TRIPS


@dataclass(frozen=True)
class GpuTarget:
    dialect: Dialect
    tensor_cores: bool = False
    """Whether tiled contractions round their operands to bfloat16, and multiply them with `mma.sync`."""

    @property
    def shared_words(self) -> int:
        """Every GPU with those tensor cores gives a workgroup 99 KiB if it is asked to."""
        return 99 << 8 if self.tensor_cores else self.dialect.shared_words

    def for_kernel(self, kernel: Kernel) -> GpuTarget:
        return self if kernel.may_round else replace(self, tensor_cores=False)


def power_above(count: int) -> int:
    """The least power of two that is not below `count`."""
    return 1 << (count - 1).bit_length()
