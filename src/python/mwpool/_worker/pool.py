"""The pool as a handler's code reaches it, behind the functions of _handler.py."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import TYPE_CHECKING, Any

from .._handler import Request
from .._resource import Resource
from . import _native, current, nested
from .events import AsyncEvents, Events
from .failures import Requeued

if TYPE_CHECKING:
    from .loop import Loop

Args = tuple[Any, ...]
Keywords = dict[str, Any]


class Pool:
    loop: Loop | None = None  # in a worker whose code has coroutines
    _lent_loop: Loop | None = None
    config_setting: Any = None
    cancelled = staticmethod(_native.cancelled)
    fire = staticmethod(_native.fire)
    retire = staticmethod(_native.retire)

    @contextlib.contextmanager
    def lending_loop(self, will_fork: bool) -> Iterator[None]:
        """Around the import of what may be an ASGI application, which can ask for its loop."""
        import asyncio

        from .loop import Loop

        loop = Loop()
        asyncio.set_event_loop(loop)
        yield
        if loop.is_closed():
            return
        self._lent_loop = loop
        if will_fork:
            loop.close_descriptors()
            _native.add_resource("asyncio selector", loop.open_descriptors, lambda: None, False)

    def open_loop(self) -> None:
        """The loop is the first of a worker's resources, and so the last to close."""
        from .loop import Loop

        self.loop = self._lent_loop or Loop()
        self.loop.attach()
        Resource._run = self.loop.run_until_complete

    def close_loop(self) -> None:
        if self.loop is not None:
            self.loop.finish()

    def request(self) -> Request:
        handle = current.request()
        info = _native.info(handle) if handle else None
        if info is None:
            raise RuntimeError("there is no request here: this code runs outside one, or after it")
        return Request(*info, _handle=handle)

    def config(self) -> Any:
        return copy.deepcopy(self.config_setting)

    def progress(self, data: Any) -> None:
        if handle := current.live_request():
            _native.progress(handle, data)

    def events(self, glob: str) -> Events:
        return Events(glob)

    def async_events(self, glob: str) -> AsyncEvents:
        return AsyncEvents(glob, self.loop)

    def describe(
        self,
        label: str | None,
        timeout_ms: int,
        idempotent: bool | None,
        error_reply: bytes | None,
        max_in_flight: int,
    ) -> None:
        handle = self.request()._handle
        if not _native.describe(handle, label, timeout_ms, idempotent, error_reply, max_in_flight):
            raise Requeued

    def call(self, method: str, args: Args, keywords: Keywords, timeout_ms: int) -> Any:
        return nested.result_of(
            _native.call(current.live_request(), method, args, keywords, timeout_ms)
        )

    async def acall(self, method: str, args: Args, keywords: Keywords, timeout_ms: int) -> Any:
        # Under a plain function's own asyncio.run, or a resource's opening, the runtime's loop
        # stands still and could never deliver the answer.
        if self.loop is None or not self.loop.resumed:
            return self.call(method, args, keywords, timeout_ms)
        future = self.loop.create_future()

        def answered(answer: tuple[bool, bytes]) -> None:
            if not future.done():
                future.set_result(answer)

        parent = current.live_request()
        number = _native.start_call(parent, method, args, keywords, timeout_ms, answered)
        try:
            return nested.result_of(await future)
        finally:
            if future.cancelled():
                _native.give_up(number)

    def stream(self, call: nested.Call) -> Generator[Any, None, None]:
        return nested.items(call)

    def astream(self, call: nested.Call) -> AsyncGenerator[Any, None]:
        return nested.items_async(call, self.loop)
