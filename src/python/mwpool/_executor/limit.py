"""A task's timeout, which counts the task's own time and not its worker's getting ready for it.

Otherwise a module that is slower to import than the timeout would kill each new worker in turn.
"""

from __future__ import annotations

import builtins
import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from .._worker import _native

UNLIMITED_MS = 365 * 86400 * 1000
LOADING_MS = 300_000


class Limit:
    """Made as the task starts. The router keeps the time, so nothing here needs to stay alive."""

    def __init__(self, timeout_ms: int) -> None:
        self._started = time.monotonic()
        self._limit_ms = timeout_ms
        self._is_paused = False
        _native.limit_task(timeout_ms)

    def _elapsed_ms(self) -> int:
        return math.ceil((time.monotonic() - self._started) * 1000)

    @contextlib.contextmanager
    def paused(self, at_most_ms: int) -> Iterator[None]:
        paused_at_ms = self._elapsed_ms()
        _native.limit_task(min(self._limit_ms + at_most_ms, UNLIMITED_MS))
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self._limit_ms = min(self._limit_ms + self._elapsed_ms() - paused_at_ms, UNLIMITED_MS)
            if not _native.is_stray():
                _native.limit_task(self._limit_ms)

    @contextlib.contextmanager
    def paused_for_imports(self) -> Iterator[None]:
        original = builtins.__import__
        thread: int | None = threading.get_ident()

        def pause_and_import(name: str, *args: Any, **keywords: Any) -> Any:
            if name in sys.modules or self._is_paused or threading.get_ident() != thread:
                return original(name, *args, **keywords)
            with self.paused(LOADING_MS):
                return original(name, *args, **keywords)

        builtins.__import__ = pause_and_import
        try:
            yield
        finally:
            thread = None  # a module may have kept it
            if builtins.__import__ is pause_and_import:
                builtins.__import__ = original
