"""The sites of mwpool-stress's scenario `web`: one application, as WSGI and as ASGI.

The runner writes this file into its folder. A request for /VERB/SERIAL/TIMES is answered with its
serial and a colon, and then its body TIMES times. Each run is first recorded in the witness.
"""

from __future__ import annotations

import asyncio
import ctypes
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

FOR_EVER = 3600

_module = ctypes.PyDLL(os.environ["MWPOOL_STRESS_MODULE"])
_module.stress_site_run.argtypes = (ctypes.c_uint64, ctypes.c_bool)
_module.stress_site_harm.argtypes = (ctypes.c_bool,)


class Request:
    def __init__(self, path: str, *, shares_worker: bool, shares_thread: bool) -> None:
        _, self.verb, serial, times = path.split("/")
        self.times, self.label = int(times), f"{serial}:".encode()
        self.is_stream = self.verb.startswith("stream")
        self.shares_thread = shares_thread
        _module.stress_site_run(int(serial), shares_worker or self.verb.endswith("crash"))

    def parts(self, body: bytes) -> list[bytes]:
        return [self.label, *[body] * self.times]

    def misbehave(self) -> None:
        """A thread that hangs must cost the worker's other requests nothing."""
        if self.verb.endswith("crash"):
            _module.stress_site_harm(True)
            ctypes.string_at(0)
        if self.verb.endswith(("hang", "await")):
            _module.stress_site_harm(self.shares_thread)
            time.sleep(FOR_EVER)


def _stream(request: Request, body: bytes) -> Iterator[bytes]:
    yield from request.parts(body)
    request.misbehave()


def wsgi(environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
    has_threads = environ["wsgi.multithread"]
    request = Request(environ["PATH_INFO"], shares_worker=has_threads, shares_thread=False)
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    if request.is_stream:
        start_response("200 OK", [])
        return _stream(request, body)
    request.misbehave()
    if request.verb == "pause":
        time.sleep(0.005)
    reply = b"".join(request.parts(body))
    start_response("200 OK", [("Content-Length", str(len(reply)))])
    return [reply]


async def asgi(
    scope: dict[str, Any],
    receive: Callable[[], Awaitable[dict[str, Any]]],
    send: Callable[[dict[str, Any]], Awaitable[None]],
) -> None:
    if scope["type"] != "http":
        return
    request = Request(scope["path"], shares_worker=True, shares_thread=True)
    events = [await receive()]
    while events[-1].get("more_body"):
        events.append(await receive())
    parts = request.parts(b"".join(event.get("body", b"") for event in events))
    if request.verb in ("pause", "await"):
        await asyncio.sleep(0.005 if request.verb == "pause" else FOR_EVER)
    if not request.is_stream:
        request.misbehave()
    await send({"type": "http.response.start", "status": 200})
    while request.is_stream and parts:
        await send({"type": "http.response.body", "body": parts.pop(0), "more_body": True})
    request.misbehave()
    await send({"type": "http.response.body", "body": b"".join(parts)})
