"""Write handlers for an mwpool server, and call them."""

from .app import App
from .codec import Ext
from .errors import Error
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
)
from .resource import Resource

__all__ = [
    "App",
    "Error",
    "Ext",
    "HandlerError",
    "Request",
    "Resource",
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
]
