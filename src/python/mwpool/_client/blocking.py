"""The blocking client. It has no loop and no thread, so it behaves the same anywhere."""

from __future__ import annotations

import contextlib
import math
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .. import _codec as codec
from .._errors import Error
from .._event import Event
from .._typed import Buffer
from .base import BaseClient, check_name, check_stream_owner, event_deadline, take_event
from .calls import Call
from .engine import Engine
from .events import Inbox
from .jobs import Job
from .streams import Reader
from .transport import socket_pair

_LONGEST_POLL = 3600.0
_FINALIZER_PATIENCE = 0.5


class _Waiter:
    def __init__(self, condition: Callable[[], bool]) -> None:
        self.condition = condition
        self.thread = threading.get_ident()
        self.wake: threading.Condition | None = None  # once it has had to sleep
        # What it waits for while it is the poller.
        self.watch: dict[int, int] = {}
        self.due = math.inf


class _Driver:
    """Shares an engine between threads. Of those that are blocked, one polls for all."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.pid = os.getpid()
        self._lock = threading.RLock()
        self._inside = False
        self._waiters: list[_Waiter] = []
        self._poller: _Waiter | None = None
        self._wake_receiver, self._wake_sender = socket_pair()
        engine.connection.before_close = self._wake_poller

    def run(self, work: Callable[..., Any], *args: Any) -> Any:
        """Do some work under the lock, then tell the other threads what has changed."""
        with self._lock:
            if self._inside:
                raise RuntimeError("a signal handler or finalizer cannot use a client in mid-call")
            try:
                self._inside = True
                result = work(*args)
                if self.engine.dropped:
                    self.engine.pump(read=False)
                return result
            finally:
                self._inside = False
                self._alert_others()

    def call(self, call: Call) -> None:
        self.run(self.engine.submit, call)
        self.finish(call)

    def finish(self, call: Call) -> None:
        """Send a queued call and wait until it ends, which it does by its own deadline."""
        try:
            self.run(self.engine.send)
            self.wait(lambda: call.outcome is not None, math.inf)
        except BaseException:
            self.run(self.engine.abandon, call)
            raise

    def drop(self, reader: Reader) -> None:
        """Close a stream, even from a finalizer. If this cannot be now, it is at the next I/O."""
        self.engine.dropped.append(reader)
        if self._lock.acquire(timeout=_FINALIZER_PATIENCE):
            try:
                if not self._inside:
                    self.run(self.engine.pump, False)
            finally:
                self._lock.release()

    def wait(self, condition: Callable[[], bool], deadline: float) -> None:
        """Do I/O, at least once, until the condition holds or the deadline passes."""
        waiter = _Waiter(condition)
        try:
            while (poller := self._take_turn(waiter, deadline)) is not None:
                events = poller.poll(
                    min(max(waiter.due - time.monotonic(), 0), _LONGEST_POLL) * 1e3
                )
                self.run(self._after_poll, waiter, events)
                if condition() or time.monotonic() >= deadline:
                    return
        finally:
            self.run(self._leave, waiter)

    def _take_turn(self, waiter: _Waiter, deadline: float) -> select.poll | None:
        """Sleep until it is this thread's turn to poll. None if there is no more need."""
        with self._lock:
            if waiter not in self._waiters:
                self._waiters.append(waiter)
            # A signal handler takes over from the poll that it has interrupted.
            while self._poller and self._poller.thread != waiter.thread:
                left = deadline - time.monotonic()
                if waiter.condition() or left <= 0:
                    return None
                waiter.wake = waiter.wake or threading.Condition(self._lock)
                waiter.wake.wait(min(left, _LONGEST_POLL))
            if waiter.condition():
                return None
            waiter.watch = self.engine.connection.watch()
            waiter.due = min(self.engine.due(), deadline)
            poller = select.poll()
            poller.register(self._wake_receiver, select.POLLIN)
            for fd, events in waiter.watch.items():
                poller.register(fd, events)
            self._poller = waiter
            return poller

    def _after_poll(self, waiter: _Waiter, events: list[tuple[int, int]]) -> None:
        if self._poller is waiter:
            self._poller = None
        if (self._wake_receiver.fileno(), select.POLLIN) in events:
            with contextlib.suppress(BlockingIOError):
                self._wake_receiver.recv(4096)
        self.engine.pump()

    def _leave(self, waiter: _Waiter) -> None:
        if waiter in self._waiters:
            self._waiters.remove(waiter)
        if self._poller is waiter:
            self._poller = None
        if self._poller is None:
            self._poller = next((w for w in self._waiters if w.thread == waiter.thread), None)
            self._wake_poller()

    def _wake_poller(self) -> None:
        if self._poller and self._poller.due > 0:
            self._poller.due = 0
            with contextlib.suppress(OSError):  # full, and so awake already
                self._wake_sender.send(b".", socket.MSG_NOSIGNAL)

    def _alert_others(self) -> None:
        poller, engine = self._poller, self.engine
        if poller and (
            poller.condition()
            or engine.due() < poller.due
            or engine.connection.watch() != poller.watch
        ):
            self._wake_poller()
        needs_poller = poller is None
        for waiter in self._waiters:
            if waiter.wake and (needs_poller or waiter.condition()):
                waiter.wake.notify()
                needs_poller = False

    def close(self) -> None:
        try:
            if last := self.run(self.engine.begin_close):
                self.finish(last)
        finally:
            self.run(self._release)

    def _release(self) -> None:
        self.engine.finish_close()
        self._wake_sender.close()
        self._wake_receiver.close()


class Subscription:
    """Events that match a glob. Iterate over it, or take them one at a time with `next`."""

    def __init__(self, driver: _Driver, inbox: Inbox, timeout: float) -> None:
        self._driver = driver
        self._inbox = inbox
        self._timeout = timeout

    def next(self, timeout: float | None = None) -> Event:
        """The next event or gap. Raises `timeout` if none comes in time."""
        driver = self._driver
        if driver.pid != os.getpid():
            raise Error("not_found", "the subscription was made before a fork", False)
        driver.wait(self._inbox.has_event, event_deadline(timeout, self._timeout))
        event: Event = driver.run(take_event, driver.engine, self._inbox)()
        return event

    def __iter__(self) -> Iterator[Event]:
        """Ends when the subscription or its client is closed."""
        while True:
            try:
                yield self.next()
            except Error as error:
                if self._inbox.ended:
                    return
                if error.code != "timeout" or self._inbox.refusal:
                    raise

    def close(self) -> None:
        driver = self._driver
        if driver.pid == os.getpid():
            driver.run(driver.engine.inboxes.remove, self._inbox)
            driver.run(driver.engine.send)

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream:
    """A method's items, as it makes them. Closing it or dropping it cancels the request."""

    def __init__(self, driver: _Driver, reader: Reader) -> None:
        self._driver = driver
        self._reader = reader
        self._decode = driver.engine.settings.decode

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        """Raises Error after the last item, if the request has failed."""
        driver, reader = self._driver, self._reader
        try:
            if reader.owes_ack():
                check_stream_owner(driver.pid)
                driver.run(driver.engine.ack, reader)
            if (item := reader.take() or self._wait()) is not None:
                return codec.unpack(item, self._decode)
        except BaseException:
            if reader.outcome is None and driver.pid == os.getpid():
                driver.run(driver.engine.abandon, reader)
            raise
        raise StopIteration

    def _wait(self) -> Buffer | None:
        driver, reader = self._driver, self._reader
        while reader.outcome is None:
            check_stream_owner(driver.pid)
            driver.run(reader.await_item, driver.engine.calls)
            driver.wait(reader.can_take, math.inf)  # the call ends by its own deadline
            if item := reader.take():
                return item
        return reader.take() or reader.finish()

    def close(self) -> None:
        self._reader.finished = True
        if self._reader.outcome is None and self._driver.pid == os.getpid():
            self._driver.drop(self._reader)
        self._reader.items.clear()

    __del__ = close

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client(BaseClient[_Driver]):
    """Calls a pool, and blocks for each answer. Any thread or forked child may use it."""

    _make_driver = _Driver

    def call(self, method: str, /, *args: Any, **keywords: Any) -> Any:
        """The method's result. Raises Error if the answer is one."""
        call = self._prepare(method, args, keywords)
        self._handle.driver().call(call)
        return call.result(self._decode)

    def stream(self, method: str, /, *args: Any, **keywords: Any) -> Stream:
        """Iterate over the method's items. The client's timeout bounds the wait for each; one
        given to `options` bounds the whole stream instead."""
        driver, reader = self._handle.driver(), self._prepare_stream(method, args, keywords)
        driver.run(driver.engine.submit, reader)
        stream = Stream(driver, reader)
        driver.run(driver.engine.send)
        return stream

    def submit(self, method: str, /, *args: Any, **keywords: Any) -> Job:
        """Store a job, to be run when there is room. Returns once it is on the server's disk."""
        return self.job(self.call("job.submit", *self._submission(method, args, keywords)))

    def job(self, job_id: str) -> Job:
        """A handle on a job that was submitted earlier. Does no I/O."""
        return Job(self, job_id)

    def notify(self, method: str, /, *args: Any, **keywords: Any) -> None:
        """Have a method run, with no answer and no waiting."""
        self._send(self._prepare(method, args, keywords, answered=False))

    def fire(self, tag: str, data: Any = None) -> None:
        """Fire an event, with no waiting."""
        self._send(self._prepare_fire(tag, data))

    def _send(self, call: Call) -> None:
        driver = self._handle.driver()
        driver.run(driver.engine.submit, call)
        driver.run(driver.engine.send)

    def flush(self) -> None:
        """Wait until the server has read all that was sent. Raises if some may have been lost."""
        driver = self._handle.driver()
        call = driver.run(driver.engine.begin_flush, self._timeout)
        driver.finish(call)
        driver.run(driver.engine.finish_flush, call)

    def subscribe(self, glob: str = "*") -> Subscription:
        """Returns once the server has taken the subscription. Reconnecting renews it."""
        driver = self._handle.driver()
        inbox = driver.run(driver.engine.subscribe, check_name("a glob", glob))
        subscription = Subscription(driver, inbox, self._timeout)
        try:
            driver.wait(inbox.is_settled, time.monotonic() + self._timeout)
            if not inbox.active:
                raise driver.engine.inboxes.silence(inbox)
        except BaseException:
            subscription.close()
            raise
        return subscription

    def close(self) -> None:
        """End pending calls with `cancelled`. Takes at most a second."""
        if driver := self._handle.close():
            driver.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
