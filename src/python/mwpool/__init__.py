"""Write handlers for an mwpool server, and call them.

The API is what `__all__` lists, here and in mwpool.testing.
"""

import importlib as _importlib
import typing as _typing

from ._app import App
from ._codec import Ext
from ._errors import Error
from ._event import Event
from ._handler import (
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
from ._resource import Resource

if _typing.TYPE_CHECKING:
    from ._client.asynchronous import AsyncClient, AsyncSubscription
    from ._client.blocking import Client, Subscription
    from ._client.jobs import AsyncJob, Job, JobStatus
else:
    # Loaded on first use: most workers need no client, and most clients no asyncio.
    _LAZY = {
        "AsyncClient": "._client.asynchronous",
        "AsyncJob": "._client.jobs",
        "AsyncSubscription": "._client.asynchronous",
        "Client": "._client.blocking",
        "Job": "._client.jobs",
        "JobStatus": "._client.jobs",
        "Subscription": "._client.blocking",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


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
