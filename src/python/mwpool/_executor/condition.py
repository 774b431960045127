"""A future's condition, in the place of threading's.

That one is entered by Python code, so a Ctrl-C there leaves it locked, and the collector would wait
for ever. It also takes over a kilobyte, and there may be a million of them.
"""

from __future__ import annotations

import _thread
import threading


class Condition(_thread.RLock):  # type: ignore[misc]
    _bells: tuple[threading.Lock, ...] = ()  # one for each thread that waits

    def wait(self, timeout: float | None = None) -> bool:
        bell = threading.Lock()
        bell.acquire()
        self._bells += (bell,)
        holding = self._release_save()  # type: ignore[attr-defined]
        try:
            return bell.acquire(True, -1 if timeout is None else max(0, timeout))
        finally:
            self._acquire_restore(holding)  # type: ignore[attr-defined]
            if self._bells:
                self._bells = tuple(each for each in self._bells if each is not bell)

    def notify_all(self) -> None:
        if bells := self._bells:
            self._bells = ()
            for bell in bells:
                bell.release()
