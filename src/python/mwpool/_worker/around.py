"""Wrap a method's function in the App's `around` generators. They end when its stream does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

from .._handler import HandlerError
from . import _native, current
from .failures import Unsendable, WrongArguments, leave_stray, signature_mismatch, uncaught
from .hints import signature_of
from .streams import Steps, is_stream, send_all, steps_of

Function = Callable[..., Any]


class _StrayGuard:
    """Ends a handler's forked child before it reaches the second half of an `around`, where it
    would commit or roll back its parent's work."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _native.is_stray():
            leave_stray(error)


_STRAY_GUARD = _StrayGuard()


class _Call:
    """One request on its way through the `around`s. Its result is encoded inside them all, so they
    see a failure to do so; and that failure is the answer, whatever they make of it."""

    __slots__ = ("args", "keywords", "refusal")

    def __init__(self, args: Any, keywords: Any) -> None:
        self.args, self.keywords = args, keywords
        self.refusal: BaseException | None = None

    def encode(self, result: Any) -> object:
        try:
            return _native.encode_result(current.request(), result)
        except BaseException as error:
            self.refusal = error
            raise

    def swallowed(self) -> None:
        """An `around` has swallowed an exception. Those outside it must still not commit."""
        if self.refusal is not None:
            raise self.refusal

    def __enter__(self) -> _Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        refusal, self.refusal = self.refusal, None
        if refusal is None:
            return
        _native.unencodable(current.request(), refusal)
        if error is not refusal and isinstance(error, Exception):
            if not isinstance(error, HandlerError):
                uncaught(error)  # such as a rollback that failed


Layer = Callable[[_Call], Any]


def wrap(name: str, arounds: list[Function], is_async: bool, function: Function) -> Function:
    if not arounds:
        return function
    if is_async:
        wrapped = _wrap_coroutine(function, arounds)
    else:
        for around in filter(inspect.isasyncgenfunction, arounds):
            raise TypeError(f'{around.__name__} is async, so it cannot go around "{name}"')
        wrapped = _wrap_plain(function, arounds)
    return _check_first(wrapped, signature_of(function, follow_wrapped=False))


def _check_first(function: Function, signature: inspect.Signature | None) -> Function:
    """Refuse wrong arguments before any `around` has run, so that "not started" is true."""
    fitting: set[int] = set()  # counts of positional arguments, since binding is slow

    def checked(*args: Any, **keywords: Any) -> Any:
        if keywords or len(args) not in fitting:
            why = signature_mismatch(signature, args, keywords)
            if why is not None:
                raise WrongArguments(why)
            if not keywords and len(args) < 16:
                fitting.add(len(args))
        return function(*args, **keywords)

    return checked


def _wrap_plain(function: Function, arounds: list[Function]) -> Function:
    def innermost(call: _Call) -> object:
        with _STRAY_GUARD:
            result = function(*call.args, **call.keywords)
        if is_stream(result):
            return steps_of(current.request(), result)
        return call.encode(result)

    layers: Layer = innermost
    for around in reversed(arounds):
        layers = _plain_layer(layers, around)

    def wrapped(*args: Any, **keywords: Any) -> Any:
        with _Call(args, keywords) as call:
            result = layers(call)
        return Steps(_leave_after(result, call, call)) if type(result) is Steps else result

    return wrapped


def _plain_layer(inner: Layer, around: Function) -> Layer:
    manager = contextmanager(around)

    def layer(call: _Call) -> Any:
        entered = manager()
        entered.__enter__()
        try:
            with _STRAY_GUARD:
                result = inner(call)
        except BaseException as error:
            if isinstance(error, Unsendable):
                call.refusal = error
            if not entered.__exit__(type(error), error, error.__traceback__):
                raise
            return call.swallowed()
        if type(result) is Steps:
            return Steps(_leave_after(result, entered, call))
        entered.__exit__(None, None, None)
        return result

    return layer


def _leave_after(steps: Steps, entered: Any, call: _Call) -> Iterator[None]:
    """The rest of a `with` block that has been entered."""
    with ExitStack() as stack:
        stack.push(entered)
        try:
            with _STRAY_GUARD:
                yield from steps
        except Unsendable as error:
            call.refusal = error
            raise
    call.swallowed()


def _wrap_coroutine(function: Function, arounds: list[Function]) -> Function:
    async def innermost(call: _Call) -> object:
        try:
            with _STRAY_GUARD:
                result = function(*call.args, **call.keywords)
                if inspect.isawaitable(result):
                    result = await result
                if is_stream(result):
                    await send_all(current.request(), result)
                    return None
        except Unsendable as error:
            call.refusal = error
            raise
        return call.encode(result)

    layers: Layer = innermost
    for around in reversed(arounds):
        layers = _coroutine_layer(layers, around)

    async def wrapped(*args: Any, **keywords: Any) -> Any:
        with _Call(args, keywords) as call:
            return await layers(call)

    return wrapped


def _coroutine_layer(inner: Layer, around: Function) -> Layer:
    manager, async_manager = contextmanager(around), asynccontextmanager(around)

    async def layer(call: _Call) -> Any:
        with manager(), _STRAY_GUARD:
            return await inner(call)
        call.swallowed()

    async def async_layer(call: _Call) -> Any:
        async with async_manager():
            with _STRAY_GUARD:
                return await inner(call)
        call.swallowed()

    return async_layer if inspect.isasyncgenfunction(around) else layer
