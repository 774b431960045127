"""The asyncio client. It runs on the loop of whoever uses it, and starts no task."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import select
import time
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from .. import _codec as codec
from .._errors import Error
from .._event import Event
from .._typed import Buffer
from .base import BaseClient, check_name, check_stream_owner, event_deadline, take_event
from .calls import Call
from .engine import Engine
from .events import Inbox
from .jobs import AsyncJob
from .streams import Reader

# Calls made in one turn of the loop are written together, but no more than so many wait for that.
_BATCH = 256


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done() and not future.get_loop().is_closed():
        future.set_result(None)


class _Driver:
    """Lets an asyncio loop drive an engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.pid = os.getpid()
        self._loop = asyncio.get_running_loop()
        self._watched: dict[int, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._send_is_due = False
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        engine.connection.before_close = self._unwatch

    def adopt_loop(self) -> _Driver:
        """Move to the running loop if the last one is closed, as between two asyncio.run."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            if not self._loop.is_closed():
                raise RuntimeError("this AsyncClient belongs to another event loop")
            self._loop, self._watched, self._waiters = loop, {}, {}
            self._timer, self._timer_due, self._send_is_due = None, math.inf, False
            self._pump()
        return self

    def send_soon(self) -> None:
        if len(self.engine.calls.queued) % _BATCH == _BATCH - 1:
            self.engine.send()
        if not self._send_is_due and not self._loop.is_closed():
            self._send_is_due = True
            self._loop.call_soon(self._send)

    async def finish(self, call: Call) -> None:
        """Send a queued call and wait until it ends, which it does by its own deadline."""
        future = self._loop.create_future()
        call.on_end = lambda _: _resolve(future)
        self.send_soon()
        try:
            await future
        except asyncio.CancelledError:
            self.engine.calls.abandon(call)
            self.send_soon()
            raise

    async def wait(self, condition: Callable[[], bool], deadline: float) -> None:
        while not condition():
            future = self._loop.create_future()
            timer = self._loop.call_later(deadline - time.monotonic(), _resolve, future)
            self._waiters[future] = condition
            try:
                await future
            finally:
                timer.cancel()
                self._waiters.pop(future, None)
            if time.monotonic() >= deadline:
                return

    def ack(self, reader: Reader) -> None:
        self._step(lambda: self.engine.ack(reader))

    async def await_item(self, reader: Reader) -> None:
        reader.await_item(self.engine.calls)
        self._set_timer()
        await self.wait(reader.can_take, math.inf)  # the call ends by its own deadline

    def drop(self, reader: Reader) -> None:
        """Close a stream from a finalizer, which may run anywhere."""
        self.engine.dropped.append(reader)
        with contextlib.suppress(RuntimeError):  # the loop is closed, so the next one does it
            self._loop.call_soon_threadsafe(self._pump)

    async def close(self) -> None:
        try:
            if last := self.engine.begin_close():
                await self.finish(last)
        finally:
            self.engine.finish_close()
            self._alert_waiters()
            if self._timer:
                self._timer.cancel()

    def _send(self) -> None:
        self._send_is_due = False
        self._step(self.engine.send)

    def _pump(self) -> None:
        self._step(self.engine.pump)

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._pump()

    def _step(self, work: Callable[[], None]) -> None:
        if self.pid != os.getpid():
            return
        try:
            work()
        finally:
            self._alert_waiters()
            self._watch()
            self._set_timer()

    def _alert_waiters(self) -> None:
        for future, condition in self._waiters.items():
            if condition():
                _resolve(future)

    def _set_timer(self) -> None:
        """The timer is only ever brought forward, so a busy client hardly touches it."""
        due = self.engine.due()
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(due - time.monotonic(), self._on_timer)
            self._timer_due = due

    def _watch(self) -> None:
        wanted = self.engine.connection.watch()
        if wanted == self._watched:
            return
        self._unwatch()
        self._watched = wanted
        for fd, events in wanted.items():
            self._loop.add_reader(fd, self._pump)
            if events & select.POLLOUT:
                self._loop.add_writer(fd, self._pump)

    def _unwatch(self) -> None:
        for fd in self._watched:
            self._loop.remove_reader(fd)
            self._loop.remove_writer(fd)
        self._watched = {}


class AsyncSubscription:
    """Events that match a glob. Await it, or enter it, to wait until the server has taken it."""

    def __init__(self, driver: _Driver, inbox: Inbox, timeout: float) -> None:
        self._driver = driver
        self._inbox = inbox
        self._timeout = timeout

    async def next(self, timeout: float | None = None) -> Event:
        """The next event or gap. Raises `timeout` if none comes in time."""
        if self._driver.pid != os.getpid():
            raise Error("not_found", "the subscription was made before a fork", False)
        driver = self._driver.adopt_loop()
        await driver.wait(self._inbox.has_event, event_deadline(timeout, self._timeout))
        return take_event(driver.engine, self._inbox)()

    async def __aiter__(self) -> AsyncIterator[Event]:
        """Ends when the subscription or its client is closed."""
        while True:
            try:
                yield await self.next()
            except Error as error:
                if self._inbox.ended:
                    return
                if error.code != "timeout" or self._inbox.refusal:
                    raise

    async def close(self) -> None:
        if self._driver.pid == os.getpid() and not self._inbox.ended:
            self._driver.adopt_loop().engine.inboxes.remove(self._inbox)
            self._driver.send_soon()

    async def __aenter__(self) -> AsyncSubscription:
        try:
            await self._driver.wait(self._inbox.is_settled, time.monotonic() + self._timeout)
            if not self._inbox.active:
                raise self._driver.engine.inboxes.silence(self._inbox)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, AsyncSubscription]:
        return self.__aenter__().__await__()


class AsyncStream:
    """A method's items, as it makes them. Closing it or dropping it cancels the request."""

    def __init__(self, driver: _Driver, reader: Reader) -> None:
        self._driver = driver
        self._reader = reader
        self._decode = driver.engine.settings.decode

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Any:
        """Raises Error after the last item, if the request has failed."""
        driver, reader = self._driver, self._reader
        try:
            if reader.owes_ack():
                check_stream_owner(driver.pid)
                driver.adopt_loop().ack(reader)
                await asyncio.sleep(0)  # or a stream that is never behind would keep the loop
            if (item := reader.take() or await self._wait()) is not None:
                return codec.unpack(item, self._decode)
        except (asyncio.CancelledError, Exception):
            if reader.outcome is None and driver.pid == os.getpid():
                driver.engine.calls.abandon(reader)
                driver.send_soon()
            raise
        raise StopAsyncIteration

    async def _wait(self) -> Buffer | None:
        reader = self._reader
        while reader.outcome is None:
            check_stream_owner(self._driver.pid)
            await self._driver.adopt_loop().await_item(reader)
            if item := reader.take():
                return item
        return reader.take() or reader.finish()

    def __del__(self) -> None:
        if self._reader.outcome is None and self._driver.pid == os.getpid():
            self._driver.drop(self._reader)

    async def aclose(self) -> None:
        if self._driver.pid == os.getpid():
            self._reader.close(self._driver.adopt_loop().engine.calls)
            self._driver.send_soon()

    close = aclose

    async def __aenter__(self) -> AsyncStream:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class AsyncClient(BaseClient[_Driver]):
    """Calls a pool from asyncio, on one loop at a time. Cancelling a task cancels its call."""

    _make_driver = _Driver

    def _driver(self) -> _Driver:
        return self._handle.driver().adopt_loop()

    async def call(self, method: str, /, *args: Any, **keywords: Any) -> Any:
        """The method's result. Raises Error if the answer is one."""
        driver = self._driver()
        call = driver.engine.submit(self._prepare(method, args, keywords))
        await driver.finish(call)
        return call.result(self._decode)

    def stream(self, method: str, /, *args: Any, **keywords: Any) -> AsyncStream:
        """The method's items, for `async for`. The client's timeout bounds the wait for each; one
        given to `options` bounds the whole stream instead."""
        driver, reader = self._driver(), self._prepare_stream(method, args, keywords)
        driver.engine.submit(reader)
        driver.send_soon()
        return AsyncStream(driver, reader)

    async def submit(self, method: str, /, *args: Any, **keywords: Any) -> AsyncJob:
        """Store a job, to be run when there is room. Returns once it is on the server's disk."""
        return self.job(await self.call("job.submit", *self._submission(method, args, keywords)))

    def job(self, job_id: str) -> AsyncJob:
        """A handle on a job that was submitted earlier. Does no I/O."""
        return AsyncJob(self, job_id)

    async def notify(self, method: str, /, *args: Any, **keywords: Any) -> None:
        """Have a method run, with no answer and no waiting."""
        self._send(self._prepare(method, args, keywords, answered=False))

    async def fire(self, tag: str, data: Any = None) -> None:
        """Fire an event, with no waiting."""
        self._send(self._prepare_fire(tag, data))

    def _send(self, call: Call) -> None:
        driver = self._driver()
        driver.engine.submit(call)
        driver.send_soon()

    async def flush(self) -> None:
        """Wait until the server has read all that was sent. Raises if some may have been lost."""
        driver = self._driver()
        call = driver.engine.begin_flush(self._timeout)
        await driver.finish(call)
        driver.engine.finish_flush(call)

    def subscribe(self, glob: str = "*") -> AsyncSubscription:
        """Use it with `async with`, or await it. Reconnecting renews the subscription."""
        driver = self._driver()
        inbox = driver.engine.subscribe(check_name("a glob", glob))
        driver.send_soon()
        return AsyncSubscription(driver, inbox, self._timeout)

    async def close(self) -> None:
        """End pending calls with `cancelled`. Takes at most a second."""
        if driver := self._handle.close():
            await driver.adopt_loop().close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
