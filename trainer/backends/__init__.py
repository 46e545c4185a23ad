"""Backends run graphs. Each is imported only when it is opened."""

from __future__ import annotations

from trainer.backends.interface import Backend, Program
from trainer.errors import InputError

__all__ = ["Backend", "Program", "open_backend"]


def open_backend(name: str = "native", threads: int | None = None) -> Backend:
    """A backend with no variables yet. `threads` defaults to the cores that the process may use."""
    if name == "native":
        from trainer.backends.native import NativeBackend

        return NativeBackend(threads)
    if name == "reference":
        from trainer.backends.reference import ReferenceBackend

        return ReferenceBackend()
    raise InputError(f"There is no backend '{name}'.")
