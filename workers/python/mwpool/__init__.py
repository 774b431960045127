"""Write handlers for an mwpool server, and call them."""

import importlib
from typing import TYPE_CHECKING

from .app import App
from .codec import Ext
from .errors import Error
from .event import Event
from .handler import (
    HandlerError,
    Request,
    Throttled,
    acall,
    call,
    config,
    describe,
    fire,
    options,
    progress,
    request,
    retire,
    subscribe,
)
from .resource import Resource

if TYPE_CHECKING:
    from .client import Client, Subscription
    from .client_async import AsyncClient, AsyncSubscription
    from .client_jobs import AsyncJob, Job, JobStatus
else:
    # Loaded on first use: most workers need no client, and most clients no asyncio.
    _LAZY = {
        "AsyncClient": ".client_async",
        "AsyncJob": ".client_jobs",
        "AsyncSubscription": ".client_async",
        "Client": ".client",
        "Job": ".client_jobs",
        "JobStatus": ".client_jobs",
        "Subscription": ".client",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)


__all__ = [
    "App",
    "AsyncClient",
    "AsyncJob",
    "AsyncSubscription",
    "Client",
    "Error",
    "Event",
    "Ext",
    "HandlerError",
    "Job",
    "JobStatus",
    "Request",
    "Resource",
    "Subscription",
    "Throttled",
    "acall",
    "call",
    "config",
    "describe",
    "fire",
    "options",
    "progress",
    "request",
    "retire",
    "subscribe",
]
