"""The routes. The event loop only moves bytes: threads parse and predict, so that /health always answers."""

import asyncio
import codecs
import json
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic_core
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

import trainer
from trainer.data import Notes
from trainer.errors import CellError, InputError
from trainer.model import Model
from trainer.serving import limits, openapi
from trainer.serving.answers import Answerer

_JSON = "application/json"
# A few, so that a slow request holds up no quick one, and few enough to bound the memory.
_THREADS = 4
# Proxies refuse an answer whose headers pass 4 KiB.
_NOTES_BYTES = 2000


def build_app(model: Model) -> FastAPI:
    answerer = Answerer(model)
    answerer.compile()
    app = FastAPI(title="trainer", version=trainer.__version__, redoc_url=None)
    requests = _Requests(answerer)
    routes = {"/predict": False, "/forecast": True} if answerer.is_series else {"/predict": False}
    for path, forecast in routes.items():
        app.add_api_route(path, requests.endpoint(forecast), methods=["POST"], name=path[1:])

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    # Put in afterwards, because FastAPI would drop or rename keys that it takes for its own.
    description = app.openapi()
    for path, forecast in routes.items():
        description["paths"][path]["post"].update(openapi.operation(answerer, forecast))
    return app


class _Requests:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="predict")
        self._waiting_bytes = 0

    def endpoint(self, forecast: bool) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def respond(request: Request) -> Response:
            body = bytearray()
            try:
                if refusal := await self._receive(request, body):
                    # The rest of the body is never read.
                    refusal.headers["Connection"] = "close"
                    return refusal
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._threads, self._answer, body, forecast)
            finally:
                self._waiting_bytes -= len(body)

        return respond

    async def _receive(self, request: Request, body: bytearray) -> Response | None:
        """Fills `body`, or refuses. What counts is the bytes that arrive, whatever the headers say."""
        too_large = f"A request may have at most {limits.BODY_BYTES:,} bytes. Send fewer rows at once."
        length = request.headers.get("content-length", "")
        if length.isdecimal() and float(length) > limits.BODY_BYTES:
            return _refusal(413, too_large)
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                async for chunk in request.stream():
                    if len(body) + len(chunk) > limits.BODY_BYTES:
                        return _refusal(413, too_large)
                    if self._waiting_bytes + len(chunk) > limits.WAITING_BYTES:
                        return _refusal(503, "Too many large requests are waiting. Try again shortly.")
                    self._waiting_bytes += len(chunk)
                    body += chunk
        except TimeoutError:
            return _refusal(408, f"The body did not arrive within {limits.BODY_SECONDS} seconds.")
        except ClientDisconnect:
            return _refusal(400, "The body was cut short.")
        return None

    def _answer(self, body: bytearray, forecast: bool) -> Response:
        try:
            # It refuses more than 200 levels of nesting, and text that is not Unicode.
            rows = pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8))
        except ValueError as error:
            return _refusal(400, f"The body cannot be read as JSON: {error}.")
        notes = Notes()
        try:
            answer = self._answerer.answer(rows, notes, forecast)
        except CellError as error:
            return _refusal(422, str(error), error.row, error.column)
        except InputError as error:
            return _refusal(422, str(error))
        headers = None if notes.is_empty() else {"Trainer-Notes": _header(notes)}
        return Response(pydantic_core.to_json(answer, fallback=str), headers=headers, media_type=_JSON)


def _refusal(status: int, detail: str, row: int | None = None, column: str | None = None) -> Response:
    return Response(json.dumps({"detail": detail, "row": row, "column": column}), status, media_type=_JSON)


def _header(notes: Notes) -> str:
    """As JSON in ASCII, which has no line break."""
    kept: list[str] = []
    for sentence in notes:
        if len(json.dumps([*kept, sentence])) > _NOTES_BYTES:
            return json.dumps([*kept, "..."])
        kept.append(sentence)
    return json.dumps(kept)
