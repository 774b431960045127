"""A handler's subscriptions. For blocking code the runtime keeps the events; for a coroutine they
are handed over from the loop and kept here."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from .._errors import Error
from .._event import Event
from .._limits import milliseconds
from . import _native, current

if TYPE_CHECKING:
    import asyncio

    from .loop import Loop

_KEPT_BYTES = 8 << 20
_EVENT_OVERHEAD = 200  # about what holding one costs besides its bytes

# The runtime only borrows a callback, so it is held here until its subscription ends.
_callbacks: dict[int, object] = {}


def _event(tag: str, encoded: bytes, missed: int) -> Event:
    return Event(tag, None if missed else _native.decode(encoded), missed)


class Events:
    def __init__(self, glob: str) -> None:
        self._number = _native.subscribe(glob, None)

    def next(self, timeout: float | None = None) -> Event:
        """Block for the next event or gap. Raises Error on a timeout or a cancel."""
        timeout_ms = milliseconds("timeout", timeout)
        return _event(*_native.next_event(current.live_request(), self._number, timeout_ms))

    def _close(self) -> None:
        _native.unsubscribe(self._number)


class AsyncEvents:
    def __init__(self, glob: str, loop: Loop | None) -> None:
        # Under a plain function's own asyncio.run, the runtime's loop stands still.
        self._blocking = Events(glob) if loop is None or not loop.resumed else None
        self._kept: deque[tuple[str, bytes, int]] = deque()
        self._kept_bytes = 0
        self._arrival: asyncio.Event | None = None
        if self._blocking is None:
            callback = self._keep
            self._number = _native.subscribe(glob, callback)
            _callbacks[self._number] = callback

    def _keep(self, tag: str, encoded: bytes, missed: int) -> None:
        if not missed and self._kept_bytes >= _KEPT_BYTES:
            tag, encoded, missed = "", b"", 1
        if missed and self._kept and self._kept[-1][2]:
            missed += self._take(self._kept.pop())[2]
        self._kept.append((tag, encoded, missed))
        self._kept_bytes += len(encoded) + _EVENT_OVERHEAD
        if self._arrival is not None:
            self._arrival.set()

    def _take(self, item: tuple[str, bytes, int]) -> tuple[str, bytes, int]:
        self._kept_bytes -= len(item[1]) + _EVENT_OVERHEAD
        return item

    async def _next(self) -> Event:
        import asyncio

        self._arrival = self._arrival or asyncio.Event()
        while not self._kept:
            self._arrival.clear()
            await self._arrival.wait()
        return _event(*self._take(self._kept.popleft()))

    async def next(self, timeout: float | None = None) -> Event:
        """Wait for the next event or gap. Raises Error on a timeout."""
        import asyncio

        if self._blocking is not None:
            return self._blocking.next(timeout)
        try:
            return await asyncio.wait_for(
                self._next(), milliseconds("timeout", timeout) / 1000 or None
            )
        except asyncio.TimeoutError:
            raise Error("timeout", f"no event came within {timeout} s", started=False) from None

    def _close(self) -> None:
        if self._blocking is not None:
            self._blocking._close()
        else:
            _native.unsubscribe(self._number)
            del _callbacks[self._number]
