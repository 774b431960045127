"""A future's condition, in the place of threading's. It is notified once, as the future ends.

threading's is entered by Python code, so a Ctrl-C there leaves it locked, and the collector would
wait for ever. It also takes over a kilobyte, and there may be a million of them.
"""

from __future__ import annotations

import _thread
import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

_RLock: Any = _thread.RLock


class Condition(_RLock):  # type: ignore[misc]
    __slots__ = ("_bells", "_has_rung")

    def __init__(self) -> None:
        self._bells: tuple[threading.Lock, ...] = ()  # one for each thread that waits
        self._has_rung = False

    def wait(self, timeout: float | None = None) -> bool:
        bell = threading.Lock()
        bell.acquire()
        self._bells += (bell,)
        holdings: list[object] = []
        try:
            # In one call of C, so that no signal handler comes between the release and its record.
            holdings += map(_RLock._release_save, [self])
            return self._has_rung or bell.acquire(True, -1 if timeout is None else max(0, timeout))
        finally:
            for holding in holdings:
                self._acquire_restore(holding)
            if self._bells:
                self._bells = tuple(each for each in self._bells if each is not bell)

    def notify_all(self) -> None:
        bells, self._bells, self._has_rung = self._bells, (), True
        for bell in bells:
            bell.release()


@contextlib.contextmanager
def let_go_of(conditions: Iterable[Any]) -> Iterator[None]:
    """Of those that this thread holds: beneath a signal handler, or since a Ctrl-C broke off
    `concurrent.futures.wait`, which then never releases them."""
    with contextlib.ExitStack() as regain:
        for each in filter(_RLock._is_owned, conditions):
            regain.callback(each._acquire_restore, each._release_save())
        yield
