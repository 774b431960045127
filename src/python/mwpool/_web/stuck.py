"""Record where a site's request is when its time runs out, and keep track of it until it ends.

A request that holds the loop is the watchdog's. This is for one that awaits, or runs in a thread.
Nothing here runs for a request that ends in time.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _handler
from .._errors import Error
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
    """An ASGI request that has been told to let go, while it or a thread of its own goes on."""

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
        self.has_timed_out = _has_timed_out(request)
        self.since = time.monotonic()
        self.is_recorded = False
        self.first_work: list[object] | None = None
        self.cancelled: set[Task] = set()

    def look(self, threads: list[offloads.Offload]) -> bool:
        """Returns whether anything is left of it."""
        if _native.info(self.request) is None:
            if threads and self._has_lasted(1):
                retire("a thread still works for a request that timed out")
            return bool(threads)
        working = [thread for thread in threads if not thread.waits_for_loop]
        waiting = [thread for thread in threads if thread.waits_for_loop]
        is_stuck = self.has_timed_out and (working or not self.may_idle)
        if not self.is_recorded and (is_stuck or self._has_lasted(0.5)):
            self.is_recorded = True
            self._record(working, waiting)
        if self.let_go is not None and not self._is_on_first_work(working):
            if waiting:
                self._cancel_newest()
            else:
                let_go, self.let_go = self.let_go, None
                let_go()
        return True

    def _has_lasted(self, share: float) -> bool:
        return time.monotonic() > self.since + _seconds("close_timeout_ns") * share

    def _is_on_first_work(self, working: list[offloads.Offload]) -> bool:
        """One that goes from thread to thread would otherwise never be cancelled."""
        if self.first_work is None:
            self.first_work = [thread.context for thread in working]
        return any(thread.context is work for thread in working for work in self.first_work)

    def _record(self, working: list[offloads.Offload], waiting: list[offloads.Offload]) -> None:
        """The likeliest comes first: a middleware's task only waits for the view's, a newer one."""
        if _may_record(bool(working)):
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
    """`tasks_of` gives a request's tasks, oldest first. `let_go` cancels it, and is called once its
    threads' present work has ended: sooner, it would only close what they use. One that `may_idle`
    has an incident only for such a thread, or if it does not let go."""
    global _is_look_due
    if request in _awaiting:
        return
    _awaiting[request] = _Overdue(request, tasks_of, let_go, may_idle)
    if not _is_look_due:  # one look serves all that time out together
        _is_look_due = True
        _look_after(0)


def overdue_in_thread(request: int, ident: int) -> None:
    """For a request that the thread with this ident will end, if its view returns."""
    for ended in [each for each in _in_threads if _native.info(each) is None]:
        del _in_threads[ended]
    _in_threads[request] = ident
    frame = sys._current_frames().get(ident)
    if frame is not None and _has_timed_out(request) and _may_record(True):
        _report(request, True, [offloads.Offload(ident, frame).describe()])


def abandoned_requests() -> list[int]:
    """Those whose tasks a closing worker must neither cancel nor wait for."""
    return [request for request in _awaiting if _native.info(request)]


def _abandoned_threads() -> set[int]:
    idents = {ident for request, ident in _in_threads.items() if _native.info(request)}
    return idents | _idents_in(offloads.by_request() if _awaiting else {})


def _idents_in(found: dict[int, list[offloads.Offload]]) -> set[int]:
    return {thread.ident for request in _awaiting for thread in found.get(request, ())}


def _seconds(setting: str) -> float:
    return float(_native.setting(setting)) / 1e9


def _has_timed_out(request: int) -> bool:
    """A reload or a stop also ends requests. Our clock for one may start after the router's."""
    info = _native.info(request)
    return info is not None and time.monotonic() > info[4] - _seconds("timeout_ns") / 2


@functools.cache
def retire(why: str) -> None:
    """For a stuck thread that the router cannot see, since no overdue request waits for it."""
    logs.write(0, logs.WARNING, f"this worker is being replaced: {why}")
    with contextlib.suppress(Error):  # it is closing already
        _native.retire()


def _may_record(in_thread: bool) -> bool:
    if _allowances[in_thread].take():
        return True
    # With no request's id the lines are all alike, so the log keeps few and counts the rest.
    logs.write(0, logs.WARNING, "a request timed out, among too many to record each")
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
    began = time.thread_time()
    try:
        found = offloads.by_request()
        for request, each in list(_awaiting.items()):
            if not each.look(found.get(request, [])):
                del _awaiting[request]
        _excuse(_idents_in(found))
    finally:
        if _awaiting:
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
