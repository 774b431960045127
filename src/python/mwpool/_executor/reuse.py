"""Keep an executor from one Parallel call to the next, and share it among those that overlap."""

from __future__ import annotations

import os
import threading
from typing import Any

from . import exits
from .executor import ProcessPoolExecutor


class Reused(ProcessPoolExecutor):
    def __init__(self, workers: int, variables: dict[str, str], options: dict[str, Any]) -> None:
        super().__init__(workers, **options)
        self.users = 0
        self._settings.variables = variables
        self._settings.maker = None  # as with the default backend, since workers outlast a call
        self._options = options
        self._idle_timer: threading.Timer | None = None

    def suits(self, workers: int, variables: dict[str, str], options: dict[str, Any]) -> bool:
        if self._broken or (workers, variables) != (self._max_workers, self._settings.variables):
            return False
        try:
            return options == self._options
        except Exception:  # an array among the initializer's arguments
            return False

    def stop_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None

    def start_timer(self, seconds: float) -> None:
        self._idle_timer = threading.Timer(seconds, _drop_if_idle, [self])
        self._idle_timer.name, self._idle_timer.daemon = "mwpool-idle", True
        self._idle_timer.start()


_lock = threading.RLock()  # the collection of a generator ends a call, at any point
_executors: list[Reused] = []


def acquire(workers: int, variables: dict[str, str], options: dict[str, Any]) -> Reused:
    with _lock:
        executor = next((e for e in _executors if e.suits(workers, variables, options)), None)
        if executor is None:
            _executors.append(executor := Reused(workers, variables, options))
        executor.users += 1
        executor.stop_timer()
        for other in _executors.copy():
            _drop_if_idle(other)
        return executor


def release(executor: Reused, idle_seconds: float) -> None:
    with _lock:
        executor.users -= 1
        if not executor.users and executor in _executors and not exits.has_begun:
            executor.start_timer(idle_seconds)


def _drop_if_idle(executor: Reused) -> None:
    with _lock:
        if not executor.users and executor in _executors:
            _executors.remove(executor)
            executor.stop_timer()
            executor.shutdown(wait=False)


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _executors.clear()


os.register_at_fork(after_in_child=_in_child)
