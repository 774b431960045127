"""Wrap a method's function in the App's `around` generators."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from .._app import Method
from . import _native
from .failures import WrongArguments, leave_stray, misfit, signature_of

Function = Callable[..., Any]


class _Fence:
    """Ends a handler's forked child before it reaches the second half of an `around`, where it
    would commit or roll back its parent's work."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _native.is_stray():
            leave_stray(error)


_FENCE = _Fence()


def is_coroutine(function: Function) -> bool:
    """Also behind a decorator's plain wrapper, or as an object's __call__."""
    behind = (function, inspect.unwrap(function), type(function).__call__)
    return any(inspect.iscoroutinefunction(candidate) for candidate in behind)


def wrap(method: Method, arounds: list[Function]) -> Function:
    if not arounds:
        return method.function
    function = method.function
    for around in reversed(arounds):
        if is_coroutine(method.function):
            function = _wrap_coroutine(function, around)
        elif inspect.isasyncgenfunction(around):
            raise TypeError(f'{around.__name__} is async, so it cannot go around "{method.name}"')
        else:
            function = _wrap_plain(function, around)
    return _check_first(function, signature_of(method.function, follow_wrapped=False))


def _check_first(function: Function, signature: inspect.Signature | None) -> Function:
    """Refuse wrong arguments before any `around` has run, so that "not started" is true."""
    fitting: set[int] = set()  # counts of positional arguments, since binding is slow

    def checked(*args: Any, **keywords: Any) -> Any:
        if keywords or len(args) not in fitting:
            why = misfit(signature, args, keywords)
            if why is not None:
                raise WrongArguments(why)
            if not keywords and len(args) < 16:
                fitting.add(len(args))
        return function(*args, **keywords)

    return checked


def _wrap_plain(function: Function, around: Function) -> Function:
    manager = contextmanager(around)

    def wrapped(*args: Any, **keywords: Any) -> Any:
        with manager(), _FENCE:
            return function(*args, **keywords)

    return wrapped


def _wrap_coroutine(function: Function, around: Function) -> Function:
    manager, async_manager = contextmanager(around), asynccontextmanager(around)

    async def wrapped(*args: Any, **keywords: Any) -> Any:
        with manager(), _FENCE:
            return await function(*args, **keywords)

    async def async_wrapped(*args: Any, **keywords: Any) -> Any:
        async with async_manager():
            with _FENCE:
                return await function(*args, **keywords)

    return async_wrapped if inspect.isasyncgenfunction(around) else wrapped
