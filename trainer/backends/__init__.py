"""Backends run graphs. Each is imported only when it is opened."""

from __future__ import annotations

from trainer.backends.interface import Backend, Program

__all__ = ["Backend", "Program", "open_backend"]


def open_backend(name: str = "native", threads: int | None = None) -> Backend:
    """A backend with no variables yet. `threads` defaults to the cores that the process may use."""
    from trainer.backends.reference import ReferenceBackend

    return ReferenceBackend()
