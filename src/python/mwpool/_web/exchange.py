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
from . import clogs, stuck

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_CALLER_LEFT, _OVERDUE = 1, 2  # enum mw_ending
_READ_BYTES = 256 * 1024
# Django stops a view only when it hears of a disconnect, and a cancel would get ahead of that.
_NOTICE = 0.02

# Those that have outlived their first step, by request.
in_flight: dict[int, Exchange] = {}


class Exchange(_native.ExchangeBase):
    loop: ClassVar[Loop]

    # Most requests change none of these, and so do not pay for having them.
    _task: asyncio.Task[None] | None = None  # once its first step is over
    _file: io.FileIO | None = None  # what is left of a large body
    _is_cut = False
    _is_overdue = False
    _lingers = False
    _listeners = 0  # in `receive`
    _change: asyncio.Event | None = None
    _writing: asyncio.Lock

    def read_from(self, path: bytes) -> bool:
        """False if the request has been ended: the gateway removes a body whose client has left."""
        try:
            self._file, self._is_watched = io.FileIO(path), True
        except FileNotFoundError:
            self._end_wrongly("the file with the request's body has gone")
        return self._file is not None

    async def run(self, request: int, app: Application, scope: Message) -> None:
        current.owner.set(request)
        try:
            await app(scope, self.receive, self.send)
        except BaseException as error:
            self._is_ended = True
            self._end_raised(error)
        else:
            if not self._end_if_complete():
                self._is_ended = True
                self._end_incomplete()
        finally:
            if self._is_watched:
                self._clear_up()

    def go_on(self, task: asyncio.Task[None]) -> None:
        """Its first step was not its last."""
        self._task = task
        in_flight[self._request] = self
        self._watch()
        self._end_step()
        self.loop.follow_up()

    def notice_change(self) -> None:
        """There is room, or an item, or the request has been cancelled."""
        ending = self._ending()
        if ending == _OVERDUE and not self._is_overdue:
            self._is_overdue = True
            stuck.overdue(self._request, self.loop.tasks_of, self._let_go, self._may_idle())
            clogs.check_pools(self.loop)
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
        left = self._take(message)
        if left is None:
            return
        if isinstance(left, bytes):
            await self._stream(left, self._has_last_body)
        else:
            self._note_progress()

    def _may_idle(self) -> bool:
        """Whether it is no fault of its code to be waiting for something when its time is up."""
        return False

    def _read(self, file: io.FileIO) -> Message:
        body = file.read(_READ_BYTES)
        has_more = len(body) == _READ_BYTES
        if not has_more:
            self._file = None
            file.close()
        return {"type": "http.request", "body": body, "more_body": has_more}

    def _note_progress(self) -> None:
        if self._task is not None:
            self.loop.call_after_step(self._end_step)
        if self._is_complete:
            self._wake()

    async def _stream(self, body: bytes, is_last: bool) -> None:
        if not self._is_streaming:
            self._is_streaming, self._writing = True, asyncio.Lock()
        try:
            async with self._writing:
                if self._is_cut and not self._is_gone:
                    raise RuntimeError("An earlier body was cancelled when it was half sent.")
                if not (is_last and self._complete(body)):
                    await self._write(body)
                    if is_last:
                        self._complete(b"")
        except asyncio.CancelledError:
            self._bytes_owed = -1  # this body was counted
            raise
        if is_last:
            self._note_progress()
        else:
            await self._share_loop()

    async def _write(self, body: bytes) -> None:
        sent = 0
        while (sent < len(body) or self._held_status) and await self._has_room():
            sent = self._put(body, sent)
            self._is_cut = sent < len(body)

    def _put(self, body: bytes, start: int) -> int:
        end = self._send_part(body, start)
        self._linger_once()
        return end

    async def _has_room(self) -> bool:
        """False once there will never be any."""
        while not (self._is_gone or self._is_ended):
            if self._ask_for_room():
                return True
            if not self._is_gone:
                await self._wait()
        return False

    async def _share_loop(self) -> None:
        """Code that awaits only us would otherwise keep other requests, and any disconnect, out."""
        if self._is_gone or monotonic() > self.loop.busy_since + SLICE:
            await asyncio.sleep(0)

    def _end_step(self) -> None:
        if self._is_ended:
            return
        if self._held_status and not self._is_gone:
            self._put(b"", 0)
        if self._is_complete:
            self._linger_once()

    def _linger_once(self) -> None:
        if not self._lingers:
            self._lingers = True
            self._linger()

    async def _listen(self) -> None:
        self._listeners += 1
        try:
            await self._wait()
        finally:
            self._listeners -= 1

    async def _wait(self) -> None:
        if self._change is None:
            self._change, self._is_watched = asyncio.Event(), True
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

    def _clear_up(self) -> None:
        if self._file is not None:
            self._file.close()
        if self._task is not None:
            del in_flight[self._request], current.tasks[self._request]
            self._task = None
        self._wake()

    def _end_raised(self, error: BaseException) -> None:
        if isinstance(error, asyncio.CancelledError) and _native.cancelled(self._request):
            self._end_unheard()
        else:
            _native.raised(self._request, error)

    def _end_incomplete(self) -> None:
        step = "completing" if self._has_started else "starting"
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
