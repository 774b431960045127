"""Turn exceptions into answers, and into text for people."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from .._errors import Error
from .._handler import HandlerError, Throttled
from . import _native, logs
from .logs import c_text

_RUNTIME_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MESSAGE_CHARS_MAX = 4096
_TRACEBACK_CHARS_MAX = 16384


class TurnedAway(BaseException):
    """Unwinds a handler whose request `describe` has put back in the queue."""


class WrongArguments(BaseException):
    """The arguments do not fit the function, and nothing has run."""


def is_ours(filename: str) -> bool:
    return filename.startswith((_RUNTIME_FOLDER, "<frozen importlib"))


def message_of(error: BaseException) -> str:
    try:
        return str(error)[:_MESSAGE_CHARS_MAX]
    except Exception:
        return "(its __str__ failed)"


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


def traceback_of(error: BaseException) -> str:
    """As Python prints it, less the frames of ours that lead to users' code."""
    frames = error.__traceback__
    while frames is not None and is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if len(text) <= _TRACEBACK_CHARS_MAX:
        return text
    return f"{text[: _TRACEBACK_CHARS_MAX // 2]}\n[...]\n{text[-_TRACEBACK_CHARS_MAX // 2 :]}"


def account_of(error: BaseException) -> str:
    """A line that says what it is, then the traceback, whose end a log may cut off."""
    summary = summary_of(error).partition("\n")[0]
    return f"{summary}\n{traceback_of(error)}".rstrip()


def signature_of(function: Callable[..., Any], follow_wrapped: bool) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # some built-in functions have none
        return None


def misfit(signature: inspect.Signature | None, args: Any, keywords: Any) -> str | None:
    """Why the arguments do not fit, if they do not."""
    try:
        if signature is not None:
            signature.bind(*args, **keywords)
    except TypeError as error:
        return f"the arguments do not fit {signature}: {message_of(error)}"
    return None


def leave_stray(error: BaseException | None) -> NoReturn:
    """End a handler's forked child as Python would, but run none of the worker's clean-up."""
    status = error.code if isinstance(error, SystemExit) else error
    if status is not None and not isinstance(status, int):
        logs.write(0, logs.ERROR, traceback_of(error) if error else "")
        status = 1
    logs.flush()
    os._exit((status or 0) & 0xFF)


def ending(request: int) -> None:
    """The request's function has returned."""
    if _native.is_stray():
        leave_stray(None)
    logs.finish_lines(request)


def call_failed(
    request: int, error: BaseException, function: Callable[..., Any], args: Any, keywords: Any
) -> None:
    """Calling the request's function raised. With no traceback, it was never entered."""
    if isinstance(error, TypeError) and error.__traceback__ is None:
        why = misfit(signature_of(function, follow_wrapped=False), args, keywords or {})
        error = error if why is None else WrongArguments(why)
    raised(request, error)


def raised(request: int, error: BaseException) -> None:
    """Answer a request whose handler raised."""
    if _native.is_stray():
        leave_stray(error)
    logs.finish_lines(request)
    if _native.info(request) is None:  # it was turned away
        if isinstance(error, SystemExit):
            uncaught(error)
        return
    try:
        _answer_raised(request, error)
    except Exception as trouble:  # from the exception's own code, such as a missing attribute
        kind = type(error).__name__
        why = f"the handler raised {kind}, and reading that raised {summary_of(trouble)}"
        logs.write(request, logs.WARNING, why)
        _native.fail(request, "handler", c_text(why), c_text(kind))


def _answer_raised(request: int, error: BaseException) -> None:
    if isinstance(error, WrongArguments):
        _native.fail(request, "bad_request", c_text(str(error)))
    elif isinstance(error, Throttled):
        _native.throttled(request)
    elif isinstance(error, HandlerError):
        _fail(request, error, str(error.type), str(error.message), error.data)
    elif isinstance(error, SystemExit):
        message = f"the handler called sys.exit({error.code!r}); its worker will be replaced"
        logs.write(request, logs.WARNING, f"{message}\n{traceback_of(error)}".rstrip())
        _native.retire()
        _fail(request, error, "SystemExit", message)
    else:
        logs.write(request, logs.WARNING, f"the handler raised {account_of(error)}")
        data = _nested_error(error) if isinstance(error, Error) else None
        _fail(request, error, type(error).__name__, message_of(error), data)


def _nested_error(error: Error) -> dict[str, Any]:
    names = ("code", "message", "started", "request", "incident", "type", "data")
    return {name: getattr(error, name) for name in names if getattr(error, name) is not None}


def _fail(request: int, error: BaseException, kind: str, message: str, data: Any = None) -> None:
    message = message[:_MESSAGE_CHARS_MAX] or kind
    details = (c_text(kind), c_text(traceback_of(error)))
    try:
        _native.fail(request, "handler", c_text(message), *details, data)
    except Exception as refusal:
        message += f" (its data cannot be sent: {message_of(refusal)})"
        _native.fail(request, "handler", c_text(message), *details)


def undecodable(request: int, error: BaseException) -> None:
    why = f"the arguments cannot be decoded: {summary_of(error)}"
    _native.fail(request, "bad_request", c_text(why))


def unencodable(request: int, error: BaseException) -> None:
    why = f"the result cannot be sent: {message_of(error)}"
    # The encoder's own limits, as against an exception from a hook.
    if isinstance(error, OverflowError) and error.__traceback__ is None:
        _native.fail(request, "too_large", c_text(why))
    else:
        logs.write(request, logs.WARNING, why)
        _fail(request, error, type(error).__name__, why)


def uncaught(error: BaseException) -> None:
    """An exception that belongs to no request: from a signal handler, a task or a close."""
    if _native.is_stray():
        leave_stray(error)
    logs.write(0, logs.ERROR, f"uncaught {account_of(error)}")
    if isinstance(error, SystemExit):
        _native.retire()
