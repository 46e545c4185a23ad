"""Serving a model over HTTP. FastAPI and uvicorn are imported only when they are used."""

import importlib.util
import socket
from typing import TYPE_CHECKING

from trainer.errors import InputError
from trainer.model import Model, load
from trainer.model.model import FilePath
from trainer.observer import Observer

if TYPE_CHECKING:
    from fastapi import FastAPI

_BACKLOG = 2048
_SHUTDOWN_SECONDS = 10


def create_app(model: Model | FilePath) -> "FastAPI":
    """The ASGI application of a model, with its programs compiled."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise InputError("Serving needs the `serve` extra. In a clone, run: pip install '.[serve]'")
    from trainer.serving.app import build_app

    return build_app(model if isinstance(model, Model) else load(model))


def serve(
    model: Model | FilePath, *, host: str = "127.0.0.1", port: int = 8000, observer: Observer | None = None
) -> None:
    """Answer requests until Ctrl-C or SIGTERM. Port 0 takes a free one, which `observer.status` is told."""
    app = create_app(model)
    import uvicorn

    # Unlike httptools, h11 limits the size of a request's headers.
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with _listener(host, port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        (observer or Observer()).status(f"Serving at {url}, with a description at {url}/docs")
        uvicorn.Server(config).run([listener])


def _listener(host: str, port: int) -> socket.socket:
    """Opened here, because uvicorn would end the process if it failed."""
    if not host or not 0 <= port <= 65535:
        raise InputError("Serving needs a host such as 127.0.0.1, and a port from 0 to 65535.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on port {port} of {host}: {reason}. Choose another --port or --host."
        ) from None
    # Connections inherit it. Otherwise each answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
