"""The asyncio loop that a worker's coroutines share. It never sleeps: the runtime's loop does, and
gives this one a turn when it has something to do.

Entering and leaving `run_forever` for each turn would cost more than most requests do. So the loop
counts as running from its first turn until it is paused, for code that must not find one running.
That leans on private attributes that asyncio has had since 3.7: a loop's `_ready`, `_scheduled`,
`_run_once`, `_thread_id`, `_debug`, `_closed`, selector, self-pipe and generator hooks; and a
handle's `_context`.
"""

from __future__ import annotations

import asyncio
import collections
import contextvars
import inspect
import selectors
import sys
import threading
import time
import types
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

from . import _native, chains, current, failures, logs, streams

_LONGEST_SLEEP = 86400.0
_DEADLINE_SLACK = 0.05  # a cancel that comes this near the deadline is taken for a timeout
# What a callback makes ready runs before another request may start, within both of these limits.
_FOLLOW_UP = 0.00025
_FOLLOW_UP_ROUNDS = 8


class _Selector(selectors.EpollSelector):
    # For the next call alone: whether the runtime, which watches our descriptor, has seen anything
    # on it. Code that runs the loop from inside a step, by nest_asyncio, has to poll for itself.
    readable: bool | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        readable, self.readable = self.readable, None
        if readable is None:
            return super().select(timeout)
        return super().select(0) if readable else []


class _Ready(collections.deque[Any]):
    """Every task step and callback leaves this queue just before it runs. So here the status page
    learns who holds the loop, and one that blocks it is the one blamed."""

    after_step: list[Callable[[], None]]

    def popleft(self) -> Any:
        if self.after_step:
            self.end_step()
        handle = collections.deque.popleft(self)
        _native.hold(handle._context.get(current.owner, 0))
        return handle

    def end_step(self) -> None:
        while self.after_step:
            self.after_step.pop()()


class Loop(asyncio.SelectorEventLoop):
    """Until it is attached, it is an ordinary loop."""

    _ready: _Ready
    _scheduled: list[asyncio.TimerHandle]
    _run_once: Callable[[], None]
    _make_self_pipe: Callable[[], None]
    _close_self_pipe: Callable[[], None]
    _asyncgen_firstiter_hook: Callable[[Any], None]
    _asyncgen_finalizer_hook: Callable[[Any], None]
    _thread_id: int | None
    _debug: bool
    _closed: bool
    _first_step: tuple[Callable[[], object], contextvars.Context] | None

    def __init__(self) -> None:
        self.resumed = False  # the runtime's loop is giving this one its turns
        self.busy_since = 0.0  # when it last got the thread from there
        self._launching: object = None  # the coroutine whose task is being made
        self._selector = _Selector()
        super().__init__(self._selector)
        self._requests = current.tasks
        self._owners: weakref.WeakKeyDictionary[asyncio.Task[Any], int]
        self._owners = weakref.WeakKeyDictionary()

    def attach(self) -> None:
        self._ready = _Ready(self._ready)
        self._ready.after_step = []
        _native.attach_loop(
            self._selector.fileno(),
            self._requests,
            self.turn,
            self.start,
            self.launch,
            self.cancel,
            self.pause,
        )

    def close_descriptors(self) -> None:
        """Before forks, whose processes would take each other's wake-ups."""
        self._close_self_pipe()
        self._selector.close()

    def open_descriptors(self) -> None:
        self._selector = _Selector()
        self._make_self_pipe()

    def call_soon(  # type: ignore[override]
        self, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.Handle | None:
        if self._launching is not None:
            # A finalizer may run while a task is made, and schedule something else.
            task = getattr(callback, "__self__", None)
            if isinstance(task, asyncio.Task) and task.get_coro() is self._launching:
                self._first_step = callback, context
                return None
        if self._debug or self._closed:
            return super().call_soon(callback, *args, context=context)
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_after_step(self, callback: Callable[[], None]) -> None:
        """Before any other step, callback or request, each of which might block."""
        self._ready.after_step.append(callback)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        self._owners[task] = current.owner.get()
        return task

    def stop(self) -> None:
        if not self.resumed:
            super().stop()

    def pause(self) -> None:
        if self.resumed:
            self.resumed, self._thread_id = False, None
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*self._other_hooks)

    def turn(self, readable: bool) -> int:
        """Run what is due. Returns the nanoseconds until more is, or -1 if nothing waits."""
        if readable or self._delay() == 0:
            if not self.resumed:
                self._resume()
            self._run(readable)
        return self._delay()

    def start(self, request: int, result: Any) -> None:
        """Take the first step now, so that no other request starts here if that one blocks."""
        if type(result) is not types.CoroutineType and not inspect.isawaitable(result):
            if not streams.is_stream(result):
                _native.answer(request, result)  # a decorator has answered for the coroutine
                return
            result = streams.send_all(request, result)
        if self.launch(request, self._serve(request, result)) is not None:
            self.follow_up()

    def launch(self, request: int, serving: Coroutine[Any, Any, None]) -> asyncio.Task[None] | None:
        """Make the request's task, and take its first step. None if that was its last; otherwise
        it is in `current.tasks`, until it takes itself out."""
        if not self.resumed:
            self._resume()
        self._launching = serving
        try:
            task = asyncio.Task(serving, loop=self, name="request")
        finally:
            self._launching = None
        (step, context), self._first_step = self._first_step, None  # type: ignore[misc]
        context.run(step)
        if task.done():
            return None
        self._requests[request] = task
        return task

    def follow_up(self) -> None:
        """Run what a first step has made ready, such as the task to which it left its work."""
        try:
            if self._ready:
                self._run(False)
        except BaseException as error:  # such as a callback's SystemExit; the request goes on
            failures.uncaught(error)

    def cancel(self, request: int) -> None:
        task, info = self._requests.get(request), _native.info(request)
        if task is None or info is None:
            return
        if time.monotonic() > info[4] - _DEADLINE_SLACK and not streams.is_held(request):
            where = "\n".join(chains.describe(each) for each in self.tasks_of(request))
            logs.write(request, logs.WARNING, f"{info[1]} timed out while awaiting\n{where}")
        task.cancel()

    def report(self) -> str:
        """Where each request's coroutines are waiting, the cancelled requests first."""
        return chains.report(*self._sort_tasks(self._requests))

    def finish(self, spared_requests: Iterable[int] = ()) -> None:
        """Cancel the other tasks that are left, and close. The supervisor keeps the deadline."""
        try:
            spared = set().union(*self._sort_tasks(spared_requests)[0].values())
            if tasks := asyncio.all_tasks(self) - spared:
                for task in tasks:
                    task.cancel()
                self.run_until_complete(asyncio.wait(tasks))
            if not spared:  # or some of the generators are still in use
                self.run_until_complete(self.shutdown_asyncgens())
        finally:
            self.close()

    def tasks_of(self, request: int) -> list[asyncio.Task[Any]]:
        return self._sort_tasks([request])[0][request]

    def _sort_tasks(
        self, requests: Iterable[int]
    ) -> tuple[dict[int, list[asyncio.Task[Any]]], list[asyncio.Task[Any]]]:
        """Each request's own task and then those that it has started; and all that others have."""
        by_request = {request: [self._requests[request]] for request in requests}
        others: list[asyncio.Task[Any]] = []
        for task, owner in self._owners.items():
            if not task.done():
                by_request.get(owner, others).append(task)
        return by_request, others

    def _run(self, readable: bool) -> None:
        self._selector.readable, self.busy_since = readable, time.monotonic()
        try:
            self._run_once()
            for _ in range(_FOLLOW_UP_ROUNDS):
                if not self._ready or time.monotonic() > self.busy_since + _FOLLOW_UP:
                    break
                self._selector.readable = False
                self._run_once()
        finally:
            self._ready.end_step()
            _native.hold(0)

    def _delay(self) -> int:
        if self._ready:
            return 0
        if not self._scheduled:
            return -1
        first = self._scheduled[0]
        if first.cancelled():  # a turn drops it, so that it cannot wake an idle worker
            return 0
        return int(max(0.0, min(first.when() - self.time(), _LONGEST_SLEEP)) * 1e9)

    def _resume(self) -> None:
        self.resumed, self._thread_id = True, threading.get_ident()
        self._other_hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook)
        asyncio._set_running_loop(self)

    async def _serve(self, request: int, awaitable: Awaitable[Any]) -> None:
        try:
            current.owner.set(request)
            result = await awaitable
            if streams.is_stream(result):
                await streams.send_all(request, result)
                result = None
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and _native.cancelled(request):
                failures.ending(request)
                if _native.info(request):  # or an item that could not be sent has ended it
                    _native.fail(request, "cancelled", b"the handler's task was cancelled")
            else:
                _native.raised(request, error)
        else:
            _native.answer(request, result)
        finally:
            self._requests.pop(request, None)
