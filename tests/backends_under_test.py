"""The one list of backends that tests run on. A test module names this one in `pytest_plugins`."""

import pytest

from trainer.backends import open_backend

COMPILED_BACKENDS = ["native"]


@pytest.fixture(params=["reference", *COMPILED_BACKENDS])
def backend(request):
    """Each backend in turn, newly opened."""
    return open_backend(request.param)


@pytest.fixture(params=COMPILED_BACKENDS)
def compiled_backend(request):
    """Each backend that is held against the reference."""
    return open_backend(request.param)
