"""Backends run graphs. Each is imported only when it is opened."""

from __future__ import annotations

from trainer.backends.interface import Backend, Program
from trainer.errors import InputError

__all__ = ["GPU_BACKENDS", "Backend", "Program", "check_backend", "open_backend"]

GPU_BACKENDS = ("gpu", "cuda", "wgpu")


def check_backend(name: str) -> None:
    """Raise if this machine has no device for the backend. Takes up none."""
    if name in GPU_BACKENDS:
        from trainer.backends.gpu import choose

        choose(name)


def open_backend(name: str = "native", threads: int | None = None, device: int | None = None) -> Backend:
    """A backend with no variables yet.

    `threads` defaults to the cores that the process may use, and `device` numbers the backend's GPUs.
    """
    if name in GPU_BACKENDS:
        from trainer.backends.gpu import open_gpu

        return open_gpu(name, device or 0)
    if device is not None:
        raise InputError(f"--device chooses a GPU, but the backend is '{name}'. Add --backend gpu.")
    if name == "native":
        from trainer.backends.native import NativeBackend

        return NativeBackend(threads)
    if name == "reference":
        from trainer.backends.reference import ReferenceBackend

        return ReferenceBackend()
    raise InputError(f"There is no backend '{name}'.")
