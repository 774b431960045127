"""Tell from an application whether it is for WSGI or for ASGI."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from .._worker.loader import LoadError

_WSGI, _ASGI, _ASGI_2, _FACTORY = "wsgi", "asgi", "asgi 2", "factory"
_BY_ARGUMENT_COUNT = {2: _WSGI, 3: _ASGI, 1: _ASGI_2, 0: _FACTORY}
_BY_FIRST_NAME = {"environ": (_WSGI,), "scope": (_ASGI, _ASGI_2)}
# Where middleware keeps the application that it wraps.
_INNER_NAMES = ("__wrapped__", "app", "application", "wsgi_app", "asgi_app", "_app")
_LAYERS_MAX = 32


def settle(target: str, application: Any, setting: str) -> tuple[bool, Any]:
    """Whether it is for ASGI, and what to call: then always in the way of ASGI 3."""
    kind = _kind_of(application)
    if kind == _ASGI_2 and setting != _WSGI:
        return True, _as_asgi_3(application)
    if setting in (_WSGI, _ASGI) and _may_take(application, 3 if setting == _ASGI else 2):
        return setting == _ASGI, application
    if kind in (None, _FACTORY):
        raise LoadError(
            f"{target} takes neither WSGI's (environ, start_response) nor ASGI's (scope, receive,"
            " send); if it makes the application, put () after its name"
        )
    if setting in (_WSGI, _ASGI):
        raise LoadError(
            f"{target} is not for {setting.upper()}, which -k or `interface` asks for; leave that"
            " out, or name another application"
        )
    return kind == _ASGI, application


def _may_take(application: Any, count: int) -> bool:
    signature = _signature_of(_function_of(application))
    return signature is None or _takes(signature, count)


def _signature_of(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # it is written in C
        return None


def _as_asgi_3(application: Any) -> Any:
    async def call(scope: Any, receive: Any, send: Any) -> None:
        await application(scope)(receive, send)

    return call


def _kind_of(application: Any) -> str | None:
    """A wrapper that takes any arguments is what it wraps. With no sign at all, it is WSGI."""
    for _ in range(_LAYERS_MAX):
        kinds = _possible_kinds(application)
        if len(kinds) <= 1:
            return next(iter(kinds), None)
        inner = _inner_of(application)
        if inner is None:
            break
        application = inner
    return kinds[0]


def _possible_kinds(application: Any) -> list[str]:
    function = _function_of(application)
    signature = _signature_of(function)
    if signature is None:
        return [_WSGI, _ASGI]
    kinds = [kind for count, kind in _BY_ARGUMENT_COUNT.items() if _takes(signature, count)]
    if inspect.iscoroutinefunction(function):
        return [kind for kind in kinds if kind == _ASGI]
    first = next(iter(signature.parameters), "")
    if first != "scope" and not (isinstance(application, type) and _is_async(application)):
        kinds = [kind for kind in kinds if kind != _ASGI_2]  # more likely, a factory
    named = [kind for kind in kinds if kind in _BY_FIRST_NAME.get(first, ())]
    return named[:1] or kinds


def _function_of(application: Any) -> Any:
    """Some middleware chooses its __call__ for each instance."""
    if inspect.isroutine(application) or isinstance(application, (type, functools.partial)):
        return application
    return application.__call__


def _is_async(kind: type) -> bool:
    return inspect.iscoroutinefunction(kind.__call__)


def _takes(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _inner_of(wrapper: Any) -> Any:
    if isinstance(wrapper, functools.partial):
        return wrapper.func
    return next(filter(callable, (getattr(wrapper, name, None) for name in _INNER_NAMES)), None)
