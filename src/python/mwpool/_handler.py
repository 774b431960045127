"""What a handler can ask of its pool.

Outside a pool, as in a unit test, there is a stand-in request, calls are answered `unavailable`,
and the rest does nothing.
"""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Generator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._errors import Error
from ._limits import count, http_status, milliseconds

if TYPE_CHECKING:
    from ._worker.events import AsyncEvents, Events
    from ._worker.pool import Pool

_pool: Pool | None = None  # set by the template


class HandlerError(Exception):
    """Raise it to answer with a `handler` error of your own `type`, and `data` for programs.

    `status`, from 400 to 599, is what a caller over HTTP gets in place of 500.
    """

    __module__ = "mwpool"
    status: int | None = None  # a subclass may give its own here

    def __init__(
        self, type: str, message: str = "", data: Any = None, *, status: int | None = None
    ) -> None:
        super().__init__(type, message, data)
        self.type = type
        self.message = message
        self.data = data
        if status is not None:
            self.status = http_status(status)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else str(self.type)


class Throttled(Exception):
    """Raise it when this attempt had no effect: the pool slows the method down and tries again."""

    __module__ = "mwpool"


@dataclass(frozen=True)
class Request:
    """The request that a handler is serving."""

    id: str = ""
    method: str = ""
    attempt: int = 1
    waited: float = 0.0  # seconds from its arrival to this start
    deadline: float = math.inf  # on the clock of time.monotonic()
    meta: Mapping[str, str] = field(default_factory=dict)
    job: str | None = None  # None for a direct call
    _handle: int = field(default=0, repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the answer any more. Any thread may ask."""
        return _pool is not None and _pool.cancelled(self._handle)


def request() -> Request:
    """The request that this code is serving. Raises RuntimeError in a pool if there is none."""
    return Request() if _pool is None else _pool.request()


def config() -> Any:
    """The pool's `config` setting, or None."""
    return None if _pool is None else _pool.config()


def progress(data: Any = None) -> None:
    """Say that the request is getting on, which restarts its stall_timeout."""
    if _pool is not None:
        _pool.progress(data)


def retire() -> None:
    """Have this worker replaced once its requests are answered."""
    if _pool is not None:
        _pool.retire()


def fire(tag: str, data: Any = None) -> bool:
    """Publish an event, without ever blocking. False if it was dropped for want of room."""
    return _pool is not None and _pool.fire(tag, data)


class Subscribing:
    """A subscription that lasts for one `with` or `async with` block."""

    def __init__(self, glob: str) -> None:
        self._glob = glob
        self._entered: list[Events | AsyncEvents] = []

    def __enter__(self) -> Events:
        events = _pool_for("event.subscribe").events(self._glob)
        self._entered.append(events)
        return events

    def __exit__(self, *_: object) -> None:
        self._entered.pop()._close()

    async def __aenter__(self) -> AsyncEvents:
        events = _pool_for("event.subscribe").async_events(self._glob)
        self._entered.append(events)
        return events

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def subscribe(glob: str) -> Subscribing:
    """Receive the events that match, from the start of the block on, through its `next`."""
    return Subscribing(glob)


def describe(
    *,
    label: str | None = None,
    timeout: float | None = None,
    idempotent: bool | None = None,
    error_reply: bytes | None = None,
    max_in_flight: int | None = None,
) -> None:
    """Say what kind of work this request turned out to be. It holds even if the worker then dies.

    With `max_in_flight`, call it before any effect: if the label is at that limit, this does not
    return, and the request goes back to the queue.
    """
    timeout_ms = milliseconds("timeout", timeout)
    limit = count("max_in_flight", max_in_flight)
    if limit and not label:
        raise ValueError("max_in_flight is the limit of a label, so it needs one")
    if _pool is not None:
        idempotent = None if idempotent is None else bool(idempotent)
        _pool.describe(label, timeout_ms, idempotent, error_reply, limit)


class Options:
    """Calls with a timeout of their own, within what is left of the request's."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout_ms = milliseconds("timeout", timeout)

    def call(self, method: str, /, *args: Any, **keywords: Any) -> Any:
        """As mwpool.call."""
        return _pool_for(method).call(method, args, keywords, self._timeout_ms)

    async def acall(self, method: str, /, *args: Any, **keywords: Any) -> Any:
        """As mwpool.acall."""
        return await _pool_for(method).acall(method, args, keywords, self._timeout_ms)

    def stream(self, method: str, /, *args: Any, **keywords: Any) -> Generator[Any, None, None]:
        """As mwpool.stream. The timeout is for the whole stream."""
        return _pool_for(method).stream((method, args, keywords, self._timeout_ms))

    def astream(self, method: str, /, *args: Any, **keywords: Any) -> AsyncGenerator[Any, None]:
        """As mwpool.astream."""
        return _pool_for(method).astream((method, args, keywords, self._timeout_ms))


def options(*, timeout: float | None = None) -> Options:
    """Options for a nested call: mwpool.options(timeout=2).call("user.get", 7)."""
    return Options(timeout)


def call(method: str, /, *args: Any, **keywords: Any) -> Any:
    """Call another method and block for its result. Raises mwpool.Error.

    The call inherits this request's deadline, cancellation and meta.
    """
    return Options(None).call(method, *args, **keywords)


async def acall(method: str, /, *args: Any, **keywords: Any) -> Any:
    """Like call, but the worker's other coroutines go on meanwhile."""
    return await Options(None).acall(method, *args, **keywords)


def stream(method: str, /, *args: Any, **keywords: Any) -> Generator[Any, None, None]:
    """Iterate over another method's items, blocking for each. Raises mwpool.Error if it fails.

    The call starts with the loop, and leaving the loop cancels it. It inherits this request's
    cancellation and meta.
    """
    return Options(None).stream(method, *args, **keywords)


def astream(method: str, /, *args: Any, **keywords: Any) -> AsyncGenerator[Any, None]:
    """Like stream, for `async for`: the worker's other coroutines go on meanwhile."""
    return Options(None).astream(method, *args, **keywords)


def _pool_for(method: str) -> Pool:
    if _pool is None:
        message = f'cannot call "{method}": this code is not running in a pool; use a mwpool.Client'
        raise Error("unavailable", message, started=False)
    return _pool
