"""Tell when an exception is the fault of a caller's arguments. Only a failure pays for this."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _native
from .checks import check_for
from .hints import namespace_of, signature_of

_PROBLEMS_MAX = 100
_TEXT_CHARS_MAX = 256
# What code raises when it is given a value of the wrong kind.
_SYMPTOMS = (TypeError, AttributeError, ValueError)

functions: dict[str, Callable[..., Any]] = {}  # by method, but for those that take batches


class Misfit(NamedTuple):
    message: str
    data: Any = None


def of_validation(error: BaseException, *place: str) -> Misfit | None:
    """If pydantic raised it. The input is left out: it may be large, secret or unsendable."""
    if not any(map(_is_validation_error, type(error).__mro__)):
        return None
    problems = [
        {
            "loc": [*place, *(step if type(step) is int else _short(step) for step in each["loc"])],
            "msg": _short(each["msg"]),
            "type": _short(each["type"]),
        }
        for each in error.errors()[:_PROBLEMS_MAX]  # type: ignore[attr-defined]
    ]
    lines = (
        f"{'.'.join(map(str, each['loc'][len(place) :]))}: {each['msg']}".removeprefix(": ")
        for each in problems
    )
    return Misfit("; ".join(lines), problems)


def _is_validation_error(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return kind.__name__ == "ValidationError" and package in ("pydantic", "pydantic_core")


def _short(value: object) -> str:
    return str(value)[:_TEXT_CHARS_MAX].encode(errors="backslashreplace").decode()


def of_handler(request: int, error: BaseException) -> Misfit | None:
    """For an exception that has ended the request's handler."""
    if misfit := of_validation(error):
        return misfit
    info = _native.info(request)
    function = functions.get(info[1]) if info else None
    if function is None or not isinstance(error, _SYMPTOMS):
        return None
    if _is_failed_call(function, error):
        return Misfit(f"the arguments do not fit: {error}")
    return _against_annotations(request, function)


def _is_failed_call(function: Callable[..., Any], error: BaseException) -> bool:
    """Whether Python itself refused the arguments that a decorator passed on."""
    inner = inspect.unwrap(function)
    if inner is function or type(error) is not TypeError or not inspect.isfunction(inner):
        return False
    entered = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    names_it = re.match(rf"(\S+\.)?{re.escape(inner.__name__)}\(\) ", str(error))
    return names_it is not None and inner.__code__ not in entered


def _against_annotations(request: int, function: Callable[..., Any]) -> Misfit | None:
    signature = signature_of(function, follow_wrapped=True, evaluated=True)
    parameters = {} if signature is None else signature.parameters
    annotated = [
        each
        for each in parameters.values()
        if each.annotation is not each.empty
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if signature is None or not annotated:
        return None
    args, keywords = _native.arguments(request)
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError:  # a decorator supplies arguments of its own
        return None
    for each in annotated:
        if each.name in given and given[each.name] is not each.default:
            if why := check_for(each.annotation, namespace_of(function))(given[each.name]):
                return Misfit(f'argument "{each.name}" does not fit: {why}')
    return None
