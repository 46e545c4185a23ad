import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.gpu.devices_under_test import open_device
from tests.backends.test_native import assert_agrees
from tests.graph.primitive_cases import CASES
from trainer.backends.gpu.backend import GpuBackend

GUARD = 256


class GuardedBackend(GpuBackend):
    """Gives every buffer memory of its own, full of NaN, between guard bytes."""

    def reserve(self, sizes, spans):
        offsets, total = {}, GUARD
        for buffer, size in sizes.items():
            offsets[buffer], total = total, total + size + -size % 4 + GUARD
        regions = self.device.reserve(offsets | {None: 0}, sizes | {None: total}, total)
        self.arena, self.guards = regions.pop(None), np.ones(total, bool)
        self.device.write(self.arena, np.full(total, 0xFF, np.uint8))
        for buffer, offset in offsets.items():
            self.guards[offset : offset + sizes[buffer]] = False
        return regions

    def assert_guards_intact(self):
        self.device.read(self.arena, memory := np.zeros(self.arena.size, np.uint8))
        assert_array_equal(memory[self.guards], 0xFF)


@pytest.fixture(params=["wgpu", "cuda"])
def backend(request):
    return GuardedBackend(open_device(request.param))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_primitives_match_the_reference_and_stay_in_their_buffers(backend, case):
    assert_agrees(backend, case, capacity=37, rows=21)
    backend.assert_guards_intact()
