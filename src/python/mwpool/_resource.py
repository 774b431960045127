"""A value that is opened and closed explicitly, and knows which process it belongs to."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import itertools
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# What a parent process opened. Dropping the last reference would run its closing code here.
_abandoned: list[object] = []
_openings = itertools.count(1)
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class _InContext:
    """Awaits in a given context. A task can be given one only from Python 3.11 on."""

    def __init__(self, context: contextvars.Context, awaitable: Awaitable[Any]) -> None:
        self._context, self._awaitable = context, awaitable

    def __await__(self) -> Generator[Any, Any, Any]:
        steps = self._awaitable.__await__()
        resume: Callable[[Any], Any] = steps.send
        value = None
        while True:
            try:
                awaited = self._context.run(resume, value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = steps.send, (yield awaited)
            except BaseException as error:
                resume, value = steps.throw, error


class Resource(Generic[T]):
    """What App.resource makes of a function. Call it to get the open value."""

    # Set in a pool: from then on a per-worker resource opens at its place in the order.
    _pooled = False
    # Runs a coroutine on the worker's loop, where there is one.
    _run: Callable[[Awaitable[Any]], Any] | None = None

    def __init__(self, function: Callable[[], Any], shared: bool) -> None:
        self._name: str = function.__name__
        self._shared = shared
        self.__doc__ = function.__doc__
        self.__wrapped__ = function  # for a unit test that wants a fresh one
        self._is_async = inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(
            function
        )
        if shared and self._is_async:
            raise TypeError(f'the resource "{self._name}" is async, and no loop survives a fork')
        self._value: T
        self._generator: Any = None
        self._context: contextvars.Context  # an async one opens and closes in this
        self._pid = 0  # of the process that opened it
        self._opening = 0  # its place in the order

    def __call__(self) -> T:
        if self._pid != os.getpid() and not (self._shared and self._pid):
            if Resource._pooled and not self._shared and not self._pid:
                raise RuntimeError(
                    f'the resource "{self._name}" is not open: each worker opens it after the fork,'
                    " in the order declared, and closes it in reverse"
                )
            self._open()
        return self._value

    def _open(self) -> None:
        """Open it, unless this process has."""
        with _lock:
            if self._pid == os.getpid():
                return
            if self._pid:
                _abandoned.append((self._generator, self._value))
            opened = self.__wrapped__()
            self._context = contextvars.copy_context()
            is_generator = inspect.isgenerator(opened) or inspect.isasyncgen(opened)
            try:
                self._value = self._advance(opened) if is_generator or self._is_async else opened
            except (StopIteration, StopAsyncIteration):
                raise RuntimeError(f'the resource "{self._name}" did not yield') from None
            if self._is_async or inspect.isasyncgen(opened):
                for variable, value in self._context.items():
                    variable.set(value)  # as if it had run here, like a plain one
            self._generator = opened if is_generator else None
            self._pid = os.getpid()
            self._opening = next(_openings)

    def _close(self) -> None:
        """Close it, if this process opened it."""
        with _lock:
            if self._pid != os.getpid():
                return
            try:
                if self._generator is not None:
                    with contextlib.suppress(StopIteration, StopAsyncIteration):
                        self._advance(self._generator)
                        raise RuntimeError(f'the resource "{self._name}" yielded twice')
            finally:
                self._pid, self._generator = 0, None
                del self._value

    def _advance(self, opened: Any) -> Any:
        if isinstance(opened, Generator):
            return next(opened)
        if Resource._run is None:
            raise RuntimeError(
                f'the resource "{self._name}" is async, so only a worker can open it;'
                f" a unit test can patch it, or drive {self._name}.__wrapped__()"
            )
        step = opened.__anext__() if inspect.isasyncgen(opened) else opened
        return Resource._run(_InContext(self._context, step))


def close_all(resources: Iterable[Resource[Any]]) -> None:
    """Close them in reverse order of opening, all of them even if one raises."""
    with contextlib.ExitStack() as stack:
        for resource in sorted(resources, key=lambda resource: resource._opening):
            stack.callback(resource._close)
