"""The one list of backends that tests run on. A test module names this one in `pytest_plugins`."""

import pytest

from tests.backends.gpu.devices_under_test import RUNTIMES, open_device
from trainer.backends import open_backend
from trainer.backends.gpu.backend import GpuBackend

COMPILED_BACKENDS = ["native", *RUNTIMES]


def open_for_test(name):
    return GpuBackend(open_device(name)) if name in RUNTIMES else open_backend(name)


@pytest.fixture(params=["reference", *COMPILED_BACKENDS])
def backend(request):
    """Each backend in turn, newly opened."""
    return open_for_test(request.param)


@pytest.fixture(params=COMPILED_BACKENDS)
def compiled_backend(request):
    """Each backend that is held against the reference."""
    return open_for_test(request.param)
