"""The threads that run a WSGI application's requests, where `threads` is over 1."""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable

from .._worker import _native, current
from . import stuck

_waiting: queue.SimpleQueue[int] = queue.SimpleQueue()  # 0 ends a thread
_threads: list[_Thread] = []
_is_closing = False


class _Thread(threading.Thread):
    request = 0
    _has_begun = False

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        """It starts as one, so that no exit waits for a stuck view. But a thread that a view starts
        takes after this one, and the exit must wait for that."""
        return not self._has_begun

    def run(self) -> None:
        self._has_begun = True
        while request := _waiting.get():
            self.request = request
            if not _is_closing:
                current.owner.set(request)
                _native.serve_wsgi(request)
            self.request = 0


def declare(count: int) -> tuple[Callable[[int], None], Callable[[int], None]]:
    """Returns what the extension calls with a new request, and with one that is overdue."""
    _native.add_resource("threads", functools.partial(_start, count), _stop, False)
    return _waiting.put, _overdue


def _start(count: int) -> None:
    for number in range(1, count + 1):
        thread = _Thread(name=f"web-{number}", daemon=True)
        thread.start()
        _threads.append(thread)


def _stop() -> None:
    """A thread that ends lets go of its locals, such as a database connection."""
    global _is_closing
    _is_closing = True
    idle = [each for each in _threads if not (each.request and _native.info(each.request))]
    for _ in _threads:
        _waiting.put(0)
    for thread in idle:
        thread.join()


def _overdue(request: int) -> None:
    for thread in _threads:
        if thread.request == request and thread.ident is not None:
            stuck.overdue_in_thread(request, thread.ident)
