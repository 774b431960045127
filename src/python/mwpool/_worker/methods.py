"""Declare an App's methods to the runtime, each as the kind of handler that its function is."""

from __future__ import annotations

import functools
import inspect
import typing
from collections import abc
from collections.abc import Callable
from typing import Any

from .._app import App, Method
from .._schema import describe
from . import _native, around, batches, logs, misfits
from .annotations import converting
from .hints import namespace_of, resolve, signature_of
from .loader import LoadError

Function = Callable[..., Any]

_SCHEMA_BYTES_MAX = 1 << 20  # MW_SCHEMA_MAX


def is_async(function: Function) -> bool:
    """Also behind a decorator's plain wrapper, or as an object's __call__."""
    inner = inspect.unwrap(function)
    if inspect.isgeneratorfunction(function) and inspect.isasyncgenfunction(inner):
        return False  # the wrapper can read it only on a loop of its own
    behind = (function, inner, type(function).__call__)
    return any(map(_is_async_def, behind)) or _returns(function) in (
        abc.AsyncGenerator,
        abc.AsyncIterator,
    )


def _is_async_def(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _returns(function: Function) -> Any:
    """The class that it is annotated to return. A decorator copies that, so there it is Any."""
    signature = signature_of(function, follow_wrapped=False, evaluated=True)
    if signature is None or inspect.unwrap(function) is not function:
        return Any
    hint = resolve(signature.return_annotation, namespace_of(function))
    return typing.get_origin(hint) or hint


def _surely_streams(function: Function, app: App) -> bool:
    """A decorator may gather a generator's items, and an encode hook those of another iterator."""
    for each in (function, type(function).__call__):
        if inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each):
            return True
    kinds: list[object] = [abc.Generator, abc.AsyncGenerator]
    if app._encode is None:
        kinds += [abc.Iterator, abc.AsyncIterator]
    return _returns(function) in kinds


def _is_listed_as_stream(function: Function, app: App) -> bool:
    """Nearly every decorator passes a stream on. Only its result decides what a request gets."""
    return _surely_streams(function, app) or _surely_streams(inspect.unwrap(function), app)


def declare(app: App) -> None:
    """Before the App's hooks are set, which are not for the pool's own values."""
    set_to_batch = _native.setting("batch") or {}
    for method in app._methods.values():
        _declare(app, method, method.batch > 0 or method.name in set_to_batch)


def _declare(app: App, method: Method, is_batched: bool) -> None:
    function = method.function
    deferred = is_async(function)
    streams = not is_batched and _is_listed_as_stream(function, app)
    wrap = functools.partial(around.wrap, method.name, app._arounds, deferred)
    if is_batched:
        served = _batched(method, _surely_streams(function, app), deferred, wrap)
    elif method.batch_wait_us:
        raise LoadError(f'the method "{method.name}" has a batch_wait, but no batch')
    else:
        served = converting(function, wrap(function))
        misfits.functions[method.name] = function
    _native.add_method(
        method.name,
        served,
        logs.c_text((inspect.getdoc(function) or "").partition("\n")[0]),
        deferred,
        not _is_async_def(function),
        method.idempotent,
        method.max_in_flight,
        method.timeout_ms,
        method.stall_timeout_ms,
        method.kill_on_cancel_ms,
        streams,
        is_batched,
        method.batch,
        method.batch_wait_us,
        _schema_of(function, streams, is_batched),
    )


def _schema_of(function: Function, streams: bool, is_batched: bool) -> bytes:
    """A method that cannot be described is still served."""
    try:
        encoded = _native.encode(describe(function, streams=streams, batched=is_batched))
    except (OverflowError, TypeError, ValueError):  # as under a small max_message
        return b""
    return encoded if len(encoded) <= _SCHEMA_BYTES_MAX else b""


def _batched(
    method: Method, streams: bool, deferred: bool, wrap: Callable[[Function], Function]
) -> Function:
    why = "it streams its items" if streams else batches.find_problem(method.function)
    if why is not None:
        raise LoadError(f'the method "{method.name}" cannot have a batch: {why}')
    return batches.serving(method.function, deferred, wrap)
