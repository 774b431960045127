"""Check an executor's arguments, and spell them for its server."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from .._limits import count, milliseconds

_WORKERS_MAX = 1024
_RETRIES_MAX = 100
_CLOSE_MS_MIN = 5000
_SIZE_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


class Settings:
    def __init__(
        self,
        max_workers: int | None,
        initializer: Callable[..., object] | None,
        initargs: Iterable[Any],
        max_tasks_per_child: int | None,
        timeout: float | None,
        kill_memory: int | str | None,
        retries: int,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self.workers = _worker_count(max_workers)
        self.initializer = None if initializer is None else (initializer, tuple(initargs))
        self.max_tasks = count("max_tasks_per_child", max_tasks_per_child)
        self.timeout_ms = milliseconds("timeout", timeout)
        self.kill_memory = _memory_size(kill_memory)
        self.retries = _retry_count(retries)
        self.variables: dict[str, str] = {}  # to add to the workers' environment
        self.maker: str | None = None  # the module that made the executor, if state is to cross

    def flags(self) -> list[str]:
        """Each task brings its own timeout."""
        changes = [f"retries={self.retries}", f"kill_memory={self.kill_memory}"]
        # Whoever bounds the tasks wants no thread of theirs to hold up the end.
        if self.timeout_ms:
            changes.append(f"close_timeout={max(self.timeout_ms, _CLOSE_MS_MIN)}ms")
        return [f"--workers={self.workers}", *(f"--set={change}" for change in changes)]


def _worker_count(max_workers: int | None) -> int:
    if max_workers is None:
        return min(len(os.sched_getaffinity(0)), _WORKERS_MAX)
    if max_workers <= 0:
        raise ValueError("max_workers must be greater than 0")
    if max_workers > _WORKERS_MAX:
        raise ValueError(f"max_workers must be {_WORKERS_MAX} at most")
    return operator.index(max_workers)


def _retry_count(retries: int) -> int:
    if not 0 <= operator.index(retries) <= _RETRIES_MAX:
        raise ValueError(f"retries must be from 0 to {_RETRIES_MAX}, not {retries!r}")
    return int(retries)


def _memory_size(size: int | str | None) -> int:
    if size is None:
        return 0
    spelling = re.fullmatch(r"(\d+(?:\.\d+)?(?:E\+\d+)?) ?([KMGT]?)(?:I?B)?", str(size).upper())
    if spelling is None:
        raise ValueError(f'kill_memory is a number of bytes or a size such as "2G", not {size!r}')
    size_bytes = int(float(spelling[1]) * (1 << _SIZE_UNITS[spelling[2]]))
    if not 1 << 20 <= size_bytes <= 16 << 40:
        raise ValueError(f"kill_memory must be from 1M to 16T, not {size!r}")
    return size_bytes
