"""Backends run graphs. Each is imported only when it is opened."""

from __future__ import annotations

from trainer.backends.interface import Backend, Program
from trainer.errors import InputError

__all__ = ["Backend", "Program", "open_backend"]


def open_backend(name: str = "native", threads: int | None = None, device: int = 0) -> Backend:
    """A backend with no variables yet.

    `threads` defaults to the cores that the process may use, and `device` numbers the backend's GPUs.
    """
    if name in ("gpu", "cuda", "wgpu"):
        from trainer.backends.gpu import open_gpu

        return open_gpu(name, device)
    if name == "native":
        from trainer.backends.native import NativeBackend

        return NativeBackend(threads)
    if name == "reference":
        from trainer.backends.reference import ReferenceBackend

        return ReferenceBackend()
    raise InputError(f"There is no backend '{name}'.")
