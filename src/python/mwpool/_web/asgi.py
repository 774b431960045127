"""Serve an ASGI 3 application on the worker's asyncio loop."""

from __future__ import annotations

import asyncio
import sys
from typing import Any

from .. import _handler
from .._worker import _native, current
from .._worker.contexts import Contexts
from .._worker.loop import Loop
from . import stuck
from .exchange import Application, Exchange, in_flight
from .lifespan import Lifespan
from .websocket import WebSocket

# Of close_timeout, for cancelled requests to end in. The lifespan's shutdown needs the rest.
_LEAVING_SHARE = 0.25


def declare(app: Application) -> None:
    site = _Site(app)
    # Django's cache clients are lent by a search, which open WebSockets would make long.
    Contexts.caches_module = ""
    _native.add_resource("asyncio loop", site.open_loop, site.close_loop, False)
    _native.add_resource("ASGI lifespan", site.start_up, site.shut_down, False)
    _native.add_asgi(app, site.state, Exchange, WebSocket, Exchange.run, _notice_change, _part)


class _Site:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._pool: Any = _handler._pool
        self.state: dict[str, Any] = {}

    def open_loop(self) -> None:
        self._pool.open_loop()
        self._loop: Loop = self._pool.loop
        Exchange.loop = self._loop
        _set_current(self._loop)
        self._root = asyncio.Task(_stand_as_root(), loop=self._loop)

    def close_loop(self) -> None:
        self._loop.finish(stuck.abandoned_requests())

    def start_up(self) -> None:
        self._lifespan = Lifespan(self._loop, self._app, self.state)
        self._lifespan.start_up()

    def shut_down(self) -> None:
        """Any request that is left has been told that it is overdue."""
        if requests := set(current.tasks.values()):
            limit = _native.setting("close_timeout_ns") / 1e9 * _LEAVING_SHARE
            self._loop.run_until_complete(asyncio.wait(requests, timeout=limit))
        self._lifespan.shut_down()


async def _stand_as_root() -> None:
    """anyio keeps its threads for as long as the task that run_until_complete was given, which it
    knows by a callback. With no such task, each `def` view would start a thread."""
    task: Any = asyncio.current_task()
    stops_loop = vars(asyncio.base_events)["_run_until_complete_cb"]
    task.add_done_callback(stops_loop)
    try:
        await asyncio.Event().wait()
    finally:
        task.remove_done_callback(stops_loop)


def _set_current(loop: Loop) -> None:
    """Many applications install uvloop's policy, under which another loop has no subprocesses."""
    if "uvloop" in sys.modules and sys.version_info < (3, 14):
        asyncio.set_event_loop_policy(None)
    asyncio.set_event_loop(loop)


def _notice_change(request: int) -> None:
    if exchange := in_flight.get(request):
        exchange.notice_change()


def _part() -> None:
    WebSocket.is_parting = True
    for exchange in list(in_flight.values()):
        exchange.part()
    _end_event_streams()


def _end_event_streams() -> None:
    """sse-starlette ends its streams when uvicorn is told to exit, which it learns by a patch."""
    status: Any = getattr(sys.modules.get("sse_starlette.sse"), "AppStatus", None)
    if status is not None and getattr(status, "enable_automatic_graceful_drain", True):
        status.should_exit = True
        if event := getattr(status, "should_exit_event", None):  # before its version 3
            event.set()
