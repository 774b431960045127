"""A worker's stand-ins for its owner's semaphores and queues' pipes. See inheritance_broker.py."""

from __future__ import annotations

import contextlib
import io
import os
import threading
import time
import weakref
from multiprocessing import connection, reduction, util
from typing import Any

from . import depot
from .inheritance_line import ask
from .inheritance_loans import Claim

# The longest that the broker waits for a semaphore, and so is blind to its client's end.
_WAIT_SECONDS = 0.1
_RECURSIVE_MUTEX = 0
_LAST = -1000  # among multiprocessing's finalizers

_semaphores: weakref.WeakValueDictionary[int, Semaphore] = weakref.WeakValueDictionary()
_will_leave = False


def _leave_at_exit() -> None:
    """By multiprocessing's own hook, which runs in its children too, and after queues' feeders."""
    global _will_leave
    if not _will_leave:
        _will_leave = True
        util.Finalize(None, _leave, exitpriority=_LAST)


def _leave() -> None:
    with contextlib.suppress(OSError):
        ask("leave")


def _in_child() -> None:
    global _will_leave
    _will_leave = False
    for semaphore in _semaphores.values():
        semaphore._after_fork()


os.register_at_fork(after_in_child=_in_child)


class Semaphore:
    """As _multiprocessing.SemLock."""

    def __init__(self, key: int, kind: int, maxvalue: int, name: str | None) -> None:
        self._key = key
        self.kind, self.maxvalue, self.name = kind, maxvalue, name
        self._depth = self._thread = 0

    @property
    def handle(self) -> int:
        """Asked for when a task spawns a child, which opens the real one by its name."""
        if self.name is None:
            raise RuntimeError("a lock of the fork context cannot go to a spawned process")
        return 0

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        return self._acquire(timeout if block else 0, is_entered=False)

    def __enter__(self) -> bool:
        return self._acquire(None, is_entered=True)

    def _acquire(self, timeout: float | None, is_entered: bool) -> bool:
        if self.kind == _RECURSIVE_MUTEX and self._is_mine():
            self._depth += 1
            return True
        _leave_at_exit()
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            seconds = min(deadline - time.monotonic(), _WAIT_SECONDS)
            if ask("acquire", self._key, float(seconds), is_entered)[0]:
                self._thread = threading.get_ident()
                self._depth += 1
                return True
            if seconds < _WAIT_SECONDS:
                return False

    def release(self) -> None:
        if self.kind == _RECURSIVE_MUTEX and not self._is_mine():
            raise AssertionError("attempt to release recursive lock not owned by thread")
        self._depth = max(self._depth - 1, 0)
        if self.kind != _RECURSIVE_MUTEX or not self._depth:
            ask("release", self._key)

    def __exit__(self, *error: object) -> None:
        self.release()

    def _count(self) -> int:
        return self._depth

    def _is_mine(self) -> bool:
        return self._depth > 0 and self._thread == threading.get_ident()

    def _get_value(self) -> int:
        value: int = ask("value", self._key)[0]
        return value

    def _is_zero(self) -> bool:
        return self._get_value() == 0

    def _after_fork(self) -> None:
        self._depth = 0


class _WritersLock(Semaphore):
    """The broker takes the real one as it writes, which saves two questions for each message."""

    def _acquire(self, timeout: float | None, is_entered: bool) -> bool:
        return True

    def release(self) -> None:
        pass


def semaphore_for(is_writers: bool, key: int, *rest: Any) -> Semaphore:
    """One for each, however many pickles bring it."""
    return _semaphores.setdefault(key, (_WritersLock if is_writers else Semaphore)(key, *rest))


class PipeEnd(connection.Connection):
    """The broker moves each message, so that a worker's death leaves none of them in halves."""

    def __init__(self, key: int, readable: bool, writable: bool) -> None:
        super().__init__(Claim(key).detach(), readable, writable)
        self._key = key

    def _send_bytes(self, data: memoryview) -> None:
        value, files = depot.enclose_bytes(data)
        ask("write", self._key, value, files=files)

    def _recv_bytes(self, maxsize: int | None = None) -> io.BytesIO:
        self.poll(None)  # here, where the wait can be interrupted
        return io.BytesIO(depot.take_out(*ask("read", self._key)).pickle)


reduction.register(PipeEnd, connection.reduce_connection)  # type: ignore[attr-defined]
