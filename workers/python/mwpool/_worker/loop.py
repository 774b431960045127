"""The asyncio loop that a worker's coroutines share. It never sleeps: the runtime's loop does, and
gives this one a turn when it has something to do.

This leans on three private attributes that asyncio has had since 3.7: a loop's `_ready` and
`_scheduled`, and a handle's `_context`.
"""

from __future__ import annotations

import asyncio
import collections
import inspect
import selectors
import time
import weakref
from collections.abc import Awaitable
from typing import Any

from . import _native, chains, current, failures, logs

_LONGEST_SLEEP = 86400.0
_DEADLINE_SLACK = 0.05  # a cancel that comes this near the deadline is taken for a timeout


class _Selector(selectors.EpollSelector):
    quiet = False  # the runtime, which watches our descriptor, has seen nothing on it

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return [] if self.quiet else super().select(timeout)


class _Ready(collections.deque[Any]):
    """Every task step and callback leaves this queue just before it runs. So here the status page
    learns who holds the loop, and one that blocks it is the one blamed."""

    def popleft(self) -> Any:
        handle = collections.deque.popleft(self)
        _native.hold(handle._context.get(current.owner, 0))
        return handle


class Loop(asyncio.SelectorEventLoop):
    _scheduled: list[asyncio.TimerHandle]
    in_turn = False

    def __init__(self) -> None:
        self._epoll = _Selector()
        super().__init__(self._epoll)
        self._ready = _Ready()
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._owners: weakref.WeakKeyDictionary[asyncio.Task[Any], int]
        self._owners = weakref.WeakKeyDictionary()
        _native.attach_loop(self._epoll.fileno(), self.turn, self.start, self.cancel)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        self._owners[task] = current.owner.get()
        return task

    def turn(self, readable: bool) -> int:
        """Run what is due. Returns the nanoseconds until more is, or -1 if nothing waits."""
        if readable or self._delay() == 0:
            self._run_ready(readable)
        return self._delay()

    def start(self, request: int, result: Any) -> None:
        """Take the first step now, so that no other request starts here if that one blocks."""
        if inspect.isawaitable(result):
            self._requests[request] = asyncio.Task(self._serve(request, result), loop=self)
            self._run_ready(readable=False)
        else:  # a decorator has answered for the coroutine
            _native.answer(request, result)

    def cancel(self, request: int) -> None:
        task, info = self._requests.get(request), _native.info(request)
        if task is None or info is None:
            return
        if time.monotonic() > info[4] - _DEADLINE_SLACK:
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
                lines.append(f"Coroutines of request {info[0]} ({info[1]}{state}):")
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

    def _run_ready(self, readable: bool) -> None:
        self.in_turn, self._epoll.quiet = True, not readable
        try:
            self.stop()  # beforehand, which makes run_forever go round once and not wait
            self.run_forever()
        finally:
            self.in_turn = self._epoll.quiet = False
            _native.hold(0)

    async def _serve(self, request: int, awaitable: Awaitable[Any]) -> None:
        current.owner.set(request)
        _native.hold(request)
        try:
            result = await awaitable
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and _native.cancelled(request):
                failures.ending(request)
                _native.fail(request, "cancelled", b"the handler's task was cancelled")
            else:
                failures.raised(request, error)
        else:
            _native.answer(request, result)
        finally:
            del self._requests[request]
