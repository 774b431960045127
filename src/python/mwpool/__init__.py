"""Write handlers for an mwpool server, and call them.

The API is what `__all__` lists, here and in mwpool.testing.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from ._app import App
    from ._client.asynchronous import AsyncClient, AsyncStream, AsyncSubscription
    from ._client.blocking import Client, Stream, Subscription
    from ._client.jobs import AsyncJob, Job, JobStatus
    from ._codec import Ext
    from ._errors import Error
    from ._event import Event
    from ._executor.executor import ProcessPoolExecutor
    from ._handler import (
        HandlerError,
        Request,
        Throttled,
        acall,
        astream,
        call,
        config,
        describe,
        fire,
        options,
        progress,
        request,
        retire,
        stream,
        subscribe,
    )
    from ._resource import Resource
else:
    # Loaded on first use: a worker, a client and an executor each need little of the others.
    _MODULES = {
        "App": "._app",
        "AsyncClient": "._client.asynchronous",
        "AsyncJob": "._client.jobs",
        "AsyncStream": "._client.asynchronous",
        "AsyncSubscription": "._client.asynchronous",
        "Client": "._client.blocking",
        "Error": "._errors",
        "Event": "._event",
        "Ext": "._codec",
        "Job": "._client.jobs",
        "JobStatus": "._client.jobs",
        "ProcessPoolExecutor": "._executor.executor",
        "Resource": "._resource",
        "Stream": "._client.blocking",
        "Subscription": "._client.blocking",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(_MODULES.get(name, "._handler"), __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "App",
    "AsyncClient",
    "AsyncJob",
    "AsyncStream",
    "AsyncSubscription",
    "Client",
    "Error",
    "Event",
    "Ext",
    "HandlerError",
    "Job",
    "JobStatus",
    "ProcessPoolExecutor",
    "Request",
    "Resource",
    "Stream",
    "Subscription",
    "Throttled",
    "acall",
    "astream",
    "call",
    "config",
    "describe",
    "fire",
    "options",
    "progress",
    "request",
    "retire",
    "stream",
    "subscribe",
]
