"""Which request the running code works for."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    import asyncio

# Set in a request's task, and so inherited by the tasks and callbacks that it starts.
owner: ContextVar[int] = ContextVar("mwpool.request", default=0)
# The requests that coroutines have in flight.
tasks: dict[int, asyncio.Task[None]] = {}


def request() -> int:
    """Its handle, or 0. The threads of a worker that runs a plain function work for that one."""
    return owner.get() or _native.running()


def live_request() -> int:
    """0 for a background task that has outlived the request that started it."""
    handle = request()
    return handle if handle and _native.info(handle) else 0
