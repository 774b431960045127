"""The asyncio loop that a worker's coroutines share. It never sleeps: the runtime's loop does, and
gives this one a turn when it has something to do.

Entering and leaving `run_forever` for each turn would cost more than most requests do. So the loop
counts as running from its first turn until it is paused, for code that must not find one running.
That leans on private attributes that asyncio has had since 3.7: a loop's `_ready`, `_scheduled`,
`_run_once`, `_thread_id` and generator hooks; and a handle's `_context`, `_cancelled` and `_run`.
"""

from __future__ import annotations

import asyncio
import collections
import inspect
import selectors
import sys
import threading
import time
import types
import weakref
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from . import _native, chains, current, failures, logs, streams

_LONGEST_SLEEP = 86400.0
_DEADLINE_SLACK = 0.05  # a cancel that comes this near the deadline is taken for a timeout


class _Selector(selectors.EpollSelector):
    # In a turn: whether the runtime, which watches our descriptor, has seen anything on it.
    readable: bool | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self.readable is None:
            return super().select(timeout)
        return super().select(0) if self.readable else []


class _Ready(collections.deque[Any]):
    """Every task step and callback leaves this queue just before it runs. So here the status page
    learns who holds the loop, and one that blocks it is the one blamed."""

    def popleft(self) -> Any:
        handle = collections.deque.popleft(self)
        _native.hold(handle._context.get(current.owner, 0))
        return handle


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield


class Loop(asyncio.SelectorEventLoop):
    _scheduled: list[asyncio.TimerHandle]
    _run_once: Callable[[], None]
    _asyncgen_firstiter_hook: Callable[[Any], None]
    _asyncgen_finalizer_hook: Callable[[Any], None]
    _thread_id: int | None
    resumed = False  # the runtime's loop is giving this one its turns

    def __init__(self) -> None:
        self._epoll = _Selector()
        super().__init__(self._epoll)
        self._ready = _Ready()
        self._requests = current.tasks
        self._owners: weakref.WeakKeyDictionary[asyncio.Task[Any], int]
        self._owners = weakref.WeakKeyDictionary()
        _native.attach_loop(
            self._epoll.fileno(), self._requests, self.turn, self.start, self.cancel, self.pause
        )

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        self._owners[task] = current.owner.get()
        return task

    def stop(self) -> None:
        if not self.resumed:
            super().stop()

    def pause(self) -> None:
        if self.resumed:
            self.resumed, self._thread_id, self._epoll.readable = False, None, None
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*self._other_hooks)

    def turn(self, readable: bool) -> int:
        """Run what is due. Returns the nanoseconds until more is, or -1 if nothing waits."""
        if readable or self._delay() == 0:
            if not self.resumed:
                self._resume()
            self._epoll.readable = readable
            try:
                self._run_once()
            finally:
                _native.hold(0)
        return self._delay()

    def start(self, request: int, result: Any) -> None:
        """Take the first step now, so that no other request starts here if that one blocks."""
        if type(result) is not types.CoroutineType and not inspect.isawaitable(result):
            if not streams.is_stream(result):
                _native.answer(request, result)  # a decorator has answered for the coroutine
                return
            result = streams.send_all(request, result)
        if not self.resumed:
            self._resume()
        serving = self._serve(request, result)
        serving.send(None)
        self._requests[request] = asyncio.Task(serving, loop=self)
        for _ in range(len(self._ready)):
            handle = self._ready.popleft()
            if not handle._cancelled:
                handle._run()

    def cancel(self, request: int) -> None:
        task, info = self._requests.get(request), _native.info(request)
        if task is None or info is None:
            return
        if time.monotonic() > info[4] - _DEADLINE_SLACK and not streams.is_held(request):
            where = "\n".join(chains.describe(each) for each in self._tasks_of(request))
            logs.write(request, logs.WARNING, f"{info[1]} timed out while awaiting\n{where}")
        task.cancel()

    def report(self) -> str:
        """Where each request's coroutines are waiting, the cancelled requests first."""
        lines = []
        for request in sorted(self._requests, key=_native.cancelled, reverse=True):
            info = _native.info(request)
            if info is not None:
                state = ", cancelled" if _native.cancelled(request) else ""
                lines.append(
                    f"Coroutines of request {info[0]} ({chains.one_line(info[1])}{state}):"
                )
                lines += [chains.describe(task) for task in self._tasks_of(request)]
        others = [task for task, owner in self._owners.items() if owner not in self._requests]
        if others := [task for task in others if not task.done()]:
            lines += ["Coroutines of no request:", *(chains.describe(task) for task in others)]
        return "".join(f"{line}\n" for line in lines)

    def finish(self) -> None:
        """Cancel the tasks that are left, and close. The supervisor keeps the deadline."""
        try:
            if tasks := asyncio.all_tasks(self):
                for task in tasks:
                    task.cancel()
                self.run_until_complete(asyncio.wait(tasks))
            self.run_until_complete(self.shutdown_asyncgens())
        finally:
            self.close()

    def _tasks_of(self, request: int) -> list[asyncio.Task[Any]]:
        started = [task for task, owner in self._owners.items() if owner == request]
        return [self._requests[request], *(task for task in started if not task.done())]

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
            # `start` runs it up to here: a task that is cancelled before its first step would
            # otherwise end without entering the `try`, and never answer.
            await _suspend()
            current.owner.set(request)
            _native.hold(request)
            result = await awaitable
            if streams.is_stream(result):
                await streams.send_all(request, result)
                result = None
        except BaseException as error:
            if isinstance(awaitable, types.CoroutineType):
                awaitable.close()  # in case it never began
            if isinstance(error, asyncio.CancelledError) and _native.cancelled(request):
                failures.ending(request)
                if _native.info(request):  # or an item that could not be sent has ended it
                    _native.fail(request, "cancelled", b"the handler's task was cancelled")
            else:
                _native.raised(request, error)
        else:
            _native.answer(request, result)
        finally:
            del self._requests[request]
