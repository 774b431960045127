"""Record where a site's request is when its time runs out, and keep track of it until it ends.

A request that holds the loop is the watchdog's. This is for one that awaits, or runs in a thread.
Nothing here runs for a request that ends in time.
"""

from __future__ import annotations

import contextvars
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _handler
from .._worker import _native, chains, current, exits, logs
from . import offloads

if TYPE_CHECKING:
    import asyncio

    Task = asyncio.Task[Any]

_INCIDENT_BURST = 10
_INCIDENT_GAP = 6.0
_TASKS_MAX = 16
_LOOK_GAP = 0.05
_LOOK_SPACING = 10  # times its own cost, which grows with the number of threads
_DEADLINE_SLACK = 0.05


class _Allowance:
    """When a database stalls, thousands of requests time out at the same line."""

    def __init__(self) -> None:
        self._full_at = 0.0

    def take(self) -> bool:
        now = time.monotonic()
        full_at = max(self._full_at, now) + _INCIDENT_GAP
        if full_at > now + _INCIDENT_BURST * _INCIDENT_GAP:
            return False
        self._full_at = full_at
        return True


# Apart, so that a flood of awaits does not hide the thread that will cost the worker.
_allowances = {False: _Allowance(), True: _Allowance()}


class _Overdue:
    """An ASGI request that has passed its limit, and has not ended."""

    def __init__(
        self,
        request: int,
        tasks_of: Callable[[int], list[Task]],
        let_go: Callable[[], None],
        may_idle: bool,
    ) -> None:
        self.request = request
        self.tasks_of = tasks_of
        self.let_go: Callable[[], None] | None = let_go
        self.may_idle = may_idle
        self.is_recorded = False
        self.cancelled: set[Task] = set()

    def look(self, threads: list[offloads.Offload]) -> None:
        working = [thread for thread in threads if not thread.waits_for_loop]
        if not self.is_recorded:
            self.is_recorded = True
            self._record(working, [thread for thread in threads if thread.waits_for_loop])
        if working or self.let_go is None:
            return
        if threads:
            self._cancel_newest()
        else:
            let_go, self.let_go = self.let_go, None
            let_go()

    def _record(self, working: list[offloads.Offload], waiting: list[offloads.Offload]) -> None:
        """The likeliest comes first: a middleware's task only waits for the view's, a newer one."""
        if (working or not self.may_idle) and _deserves_incident(self.request, bool(working)):
            tasks = self.tasks_of(self.request)[::-1][:_TASKS_MAX]
            stacks = [thread.describe() for thread in working]
            stacks += [chains.describe(task) for task in tasks]
            stacks += [thread.describe() for thread in waiting]
            _report(self.request, bool(working), stacks)

    def _cancel_newest(self) -> None:
        """From the inside, so that the thread ends before the task that would wait for it does."""
        for task in reversed(self.tasks_of(self.request)[1:]):
            if task not in self.cancelled:
                self.cancelled.add(task)
                task.cancel()
                return


_awaiting: dict[int, _Overdue] = {}
_in_threads: dict[int, int] = {}  # WSGI requests, and their threads' idents
_next_look: asyncio.Handle | None = None
_is_look_due = False


def overdue(
    request: int, tasks_of: Callable[[int], list[Task]], let_go: Callable[[], None], may_idle: bool
) -> None:
    """`tasks_of` gives a request's tasks, oldest first. `let_go` cancels it, and is called once no
    thread works for it: that would not stop the thread, but only close what the thread uses.
    One that `may_idle` has an incident only for such a thread."""
    global _is_look_due
    if request in _awaiting:
        return
    _awaiting[request] = _Overdue(request, tasks_of, let_go, may_idle)
    if not _is_look_due:  # one look serves all that time out together
        _is_look_due = True
        _look_after(0)


def overdue_in_thread(request: int, ident: int) -> None:
    """For a request that the thread with this ident will end, if its view returns."""
    _forget_ended(_in_threads)
    _in_threads[request] = ident
    frame = sys._current_frames().get(ident)
    if frame is not None and _deserves_incident(request, True):
        _report(request, True, [offloads.Offload(ident, frame).describe()])


def abandoned_tasks() -> set[Task]:
    """Those that a closing worker must neither cancel nor wait for."""
    _forget_ended(_awaiting)
    return {task for each in _awaiting.values() for task in each.tasks_of(each.request)}


def _abandoned_threads() -> set[int]:
    _forget_ended(_in_threads)
    found = offloads.by_request() if _awaiting else {}
    idents = {thread.ident for request in _awaiting for thread in found.get(request, ())}
    return idents | set(_in_threads.values())


def _forget_ended(requests: dict[int, Any]) -> None:
    for request in [each for each in requests if _native.info(each) is None]:
        del requests[request]


def _deserves_incident(request: int, in_thread: bool) -> bool:
    """A worker that closes, or has lost its router, also tells its requests to let go."""
    info = _native.info(request)
    if info is None or time.monotonic() < info[4] - _DEADLINE_SLACK:
        return False
    if _allowances[in_thread].take():
        return True
    logs.write(request, logs.WARNING, "a request timed out, among too many to record each")
    return False


def _report(request: int, in_thread: bool, stacks: list[str]) -> None:
    _native.report_stuck(request, in_thread, logs.c_text("\n".join(stacks) + "\n"))


def _look_after(delay: float) -> None:
    global _next_look
    if _next_look is not None:
        _next_look.cancel()
    pool: Any = _handler._pool
    _next_look = pool.loop.call_later(delay, _look, context=contextvars.Context())


def _look() -> None:
    global _is_look_due
    _is_look_due = False
    _forget_ended(_awaiting)
    if not _awaiting:
        _excuse(set())
        return
    began = time.thread_time()
    try:
        found = offloads.by_request()
        for request, each in list(_awaiting.items()):
            each.look(found.get(request, []))
        _excuse({thread.ident for request in _awaiting for thread in found.get(request, ())})
    finally:
        _look_after(max(_LOOK_GAP, (time.thread_time() - began) * _LOOK_SPACING))


def _excuse(idents: set[int]) -> None:
    """An executor's shutdown joins its threads, and a lifespan's shutdown may call that."""
    for thread in threading.enumerate():
        if thread.ident in idents:
            exits.never_join(thread)
        else:
            exits.join_again(thread)


exits.abandoned_threads = _abandoned_threads
_native.watch_threads(current.owner.get)
