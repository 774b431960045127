"""One HTTP request of an ASGI application: its task, its `receive` and its `send`.

Those two are real coroutine functions, since libraries make tasks of them, inspect them, and call
them on one thread to await them on another. On the usual path neither suspends.
"""

from __future__ import annotations

import asyncio
import io
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, ClassVar

from .._worker import _native, current, failures, logs
from .._worker.loop import Loop
from .._worker.streams import SLICE
from . import stuck

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_CALLER_LEFT, _OVERDUE = 1, 2  # enum mw_ending
_READ_BYTES = 256 * 1024
_START, _BODY = "http.response.start", "http.response.body"
_UNCHECKED = -1
_NO_HEAD = (0, b"")
_WITHOUT_BODY = (204, 304)
# Django stops a view only when it hears of a disconnect, and a cancel would get ahead of that.
_NOTICE = 0.02

# Those that have outlived their first step, by request.
in_flight: dict[int, Exchange] = {}


class Exchange:
    loop: ClassVar[Loop]

    def __init__(self, request: int, body: bytes | None, is_head: bool) -> None:
        self._request = request
        self._is_head = is_head
        self._task: asyncio.Task[None] | None = None  # once its first step is over
        self._body = body
        self._file: io.FileIO | None = None  # what is left of a large body
        self._head = _NO_HEAD  # its status and fields, while it is held back
        self._owed = _UNCHECKED  # the bytes that Content-Length has yet to be given
        self._expected: str | None = _START  # None after the last body
        self._is_complete = False  # that has been passed on too
        self._is_gone = False  # nothing more reaches the client
        self._is_overdue = False
        self._is_ended = False
        self._lingers = False
        self._listeners = 0  # in `receive`
        self._change: asyncio.Event | None = None
        self._writing: asyncio.Lock | None = None

    def read_from(self, path: str) -> bool:
        """False if the request has been ended: the gateway removes a body whose client has left."""
        try:
            self._file = io.FileIO(path)
        except FileNotFoundError:
            self._end_wrongly("the file with the request's body has gone")
        return self._file is not None

    async def run(self, app: Application, scope: Message) -> None:
        current.owner.set(self._request)
        try:
            await app(scope, self.receive, self.send)
        except BaseException as error:
            self._end_raised(error)
        else:
            if self._is_complete:
                _native.asgi_end(self._request)
            else:
                self._end_incomplete()
        finally:
            self._is_ended = True
            if self._file is not None:
                self._file.close()
            if self._task is not None:
                del in_flight[self._request], current.tasks[self._request]
                self._task = None
                self._wake()

    def go_on(self, task: asyncio.Task[None]) -> None:
        """Its first step was not its last."""
        self._task = task
        in_flight[self._request] = self
        _native.asgi_watch(self._request)
        self._end_step()

    def notice_change(self) -> None:
        """There is room, or an item, or the request has been cancelled."""
        ending = _native.asgi_ending(self._request)
        if ending == _OVERDUE and not self._is_overdue:
            self._is_overdue = True
            stuck.overdue(self._request, self.loop.tasks_of, self._let_go)
        elif not self._is_overdue:
            self._is_gone |= ending == _CALLER_LEFT
            self._wake()

    def part(self) -> None:
        """The worker is to close. A reply is left to finish."""

    async def receive(self) -> Message:
        if not (self._is_complete or self._is_ended):
            if self._body is not None:
                body, self._body = self._body, None
                return {"type": "http.request", "body": body, "more_body": False}
            if self._file is not None:
                await self._share_loop()
            if self._file is not None and not self._file.closed:
                return self._read(self._file)
            while not (self._is_gone or self._is_complete or self._is_ended):
                await self._listen()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind != self._expected:
            self._refuse(kind)
        elif self._expected is _START:
            self._start(message["status"], message.get("headers", ()))
        else:
            body = message.get("body", b"")
            is_last = not message.get("more_body", False)
            if type(body) is not bytes:
                body = as_bytes(body, "A response's body")
            if self._owed != _UNCHECKED and not (is_last and self._owed == len(body)):
                self._count(len(body), is_last)
            if is_last:
                self._expected = None
            if not (is_last and self._writing is None and self._complete(body)):
                await self._stream(body, is_last)

    def _refuse(self, kind: object) -> None:
        if self._is_gone:
            return
        if self._expected is not None:
            raise RuntimeError(f"Expected ASGI message {self._expected!r}, but got {kind!r}.")
        raise RuntimeError(
            f"Unexpected ASGI message {kind!r} sent, after response already completed."
        )

    def _has_started(self) -> bool:
        return self._expected is not _START

    def _read(self, file: io.FileIO) -> Message:
        body = file.read(_READ_BYTES)
        has_more = len(body) == _READ_BYTES
        if not has_more:
            self._file = None
            file.close()
        return {"type": "http.request", "body": body, "more_body": has_more}

    def _start(self, status: int, headers: Any) -> None:
        if not (isinstance(status, int) and 200 <= status <= 599):
            raise RuntimeError(f"Invalid HTTP status code {status!r} in response.")
        fields, length = _native.asgi_fields(headers)
        self._head, self._expected = (status, fields), _BODY
        if not self._is_head and status not in _WITHOUT_BODY:
            self._owed = length
        if self._task is not None:
            self.loop.call_after_step(self._end_step)

    def _count(self, size: int, is_last: bool) -> None:
        if size > self._owed or (is_last and size < self._owed):
            if not self._is_gone:
                how = "longer" if size > self._owed else "shorter"
                raise RuntimeError(f"Response content {how} than Content-Length")
        else:
            self._owed -= size

    def _complete(self, body: bytes) -> bool:
        """False if that is too much for one piece."""
        if not self._is_ended and not _native.asgi_finish(self._request, self._head, body):
            return False
        self._head, self._is_complete = _NO_HEAD, True
        if self._task is not None:
            self.loop.call_after_step(self._end_step)
        if self._change is not None:
            self._wake()
        return True

    async def _stream(self, body: bytes, is_last: bool) -> None:
        if self._writing is None:
            self._writing = asyncio.Lock()
        async with self._writing:
            if is_last and self._complete(body):
                return
            await self._write(body)
            if is_last:
                self._head = _NO_HEAD
                self._complete(b"")
        if not is_last:
            await self._share_loop()

    async def _write(self, body: bytes) -> None:
        sent = 0
        try:
            while (sent < len(body) or self._head is not _NO_HEAD) and await self._has_room():
                sent = self._send_part(body, sent)
        except asyncio.CancelledError:
            self._is_gone |= sent > 0  # what followed half a body would pass for its rest
            self._owed = _UNCHECKED
            raise

    def _send_part(self, body: bytes, start: int) -> int:
        head, self._head = self._head, _NO_HEAD
        end = _native.asgi_send_part(self._request, head, body, start)
        self._is_gone |= end < 0
        self._linger()
        return end

    async def _has_room(self) -> bool:
        """False once there will never be any."""
        while not (self._is_gone or self._is_ended):
            has_room = _native.asgi_await_room(self._request)
            if has_room is not False:
                return bool(has_room)
            await self._wait()
        return False

    async def _share_loop(self) -> None:
        """Code that awaits only us would otherwise keep other requests, and any disconnect, out."""
        if self._is_gone or monotonic() > self.loop.busy_since + SLICE:
            await asyncio.sleep(0)

    def _end_step(self) -> None:
        if self._is_ended:
            return
        if self._head is not _NO_HEAD and not self._is_gone:
            self._send_part(b"", 0)
        if self._is_complete:
            self._linger()

    def _linger(self) -> None:
        if not self._lingers:
            self._lingers = True
            _native.asgi_linger(self._request)

    async def _listen(self) -> None:
        self._listeners += 1
        try:
            await self._wait()
        finally:
            self._listeners -= 1

    async def _wait(self) -> None:
        if self._change is None:
            self._change = asyncio.Event()
        await self._change.wait()

    def _wake(self) -> None:
        if self._change is not None:
            self._change.set()
            self._change.clear()

    def _let_go(self) -> None:
        self._is_gone = True
        self._wake()
        if self._task is not None:
            self.loop.call_later(_NOTICE if self._listeners else 0, self._task.cancel)

    def _end_raised(self, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError) and _native.cancelled(self._request):
            self._end_unheard()
        else:
            _native.raised(self._request, error)

    def _end_incomplete(self) -> None:
        step = "completing" if self._has_started() else "starting"
        self._end_wrongly(f"the application returned without {step} its response")

    def _end_wrongly(self, why: str) -> None:
        if _native.cancelled(self._request):
            self._end_unheard()
            return
        failures.ending(self._request)
        if info := _native.info(self._request):
            logs.write(self._request, logs.ERROR, f"{info[5].get('http')}: {why}")
            _native.fail(self._request, "handler", logs.c_text(why), b"no_answer")

    def _end_unheard(self) -> None:
        failures.ending(self._request)
        if _native.info(self._request):
            _native.fail(self._request, "cancelled", b"the request was cancelled")


def as_bytes(value: Any, what: str) -> bytes:
    if not isinstance(value, (bytes, bytearray, memoryview)):
        raise TypeError(f"{what} must be bytes, not {type(value).__name__}")
    return bytes(value)
