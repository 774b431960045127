"""Turn exceptions into answers, and into text for people."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import traceback
from types import TracebackType
from typing import Any, NoReturn

from .._errors import Error
from .._handler import HandlerError, Throttled
from .._limits import STATUSES
from . import _native, logs, misfits, snapshot
from .hints import signature_of
from .logs import c_text

_MESSAGE_CHARS_MAX = 4096
_TRACEBACK_CHARS_MAX = 16384
_CAUSES_MAX = 1000

serves_site = False


class Requeued(BaseException):
    """Unwinds a handler whose request `describe` has put back in the queue."""


class WrongArguments(BaseException):
    """The arguments do not fit the function, and nothing has run."""

    def __init__(self, why: str, data: Any = None) -> None:
        super().__init__(why)
        self.data = data


class Unsendable(Exception):
    """What a handler has made is not what can be sent. Its text is the answer's."""

    @classmethod
    def because(cls, what: str, error: BaseException) -> Unsendable:
        return cls(f"{what} cannot be sent: {message_of(error) or type(error).__name__}")


class Stopped(Error):
    """Unwinds a stream that nobody reads any more. To an `around` it is an ordinary failure."""

    def __init__(self) -> None:
        super().__init__("cancelled", "the stream was cancelled")


def is_ours(filename: str) -> bool:
    is_import = filename == importlib.__file__ or filename.startswith("<frozen importlib")
    return is_import or snapshot.is_runtime(filename)


def message_of(error: BaseException) -> str:
    try:
        return str(error)[:_MESSAGE_CHARS_MAX]
    except Exception:
        return "(its __str__ failed)"


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


def _frames_of(error: BaseException) -> TracebackType | None:
    """Less the frames of ours that lead to users' code."""
    frames = error.__traceback__
    while frames is not None and is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return frames


def traceback_of(error: BaseException) -> str:
    return _cut("".join(traceback.format_exception(type(error), error, _frames_of(error))))


def _bare_traceback_of(error: BaseException) -> str:
    """With no text of the exception's, or of its causes'."""
    frames = "".join(traceback.format_tb(_frames_of(error)))
    return _cut(f"Traceback (most recent call last):\n{frames}{type(error).__name__}\n")


def _cut(text: str) -> str:
    if len(text) <= _TRACEBACK_CHARS_MAX:
        return text
    return f"{text[: _TRACEBACK_CHARS_MAX // 2]}\n[...]\n{text[-_TRACEBACK_CHARS_MAX // 2 :]}"


def summary_and_traceback(error: BaseException) -> str:
    """A line that says what it is, then the traceback, whose end a log may cut off."""
    summary = summary_of(error).partition("\n")[0]
    return f"{summary}\n{traceback_of(error)}".rstrip()


def signature_mismatch(signature: inspect.Signature | None, args: Any, keywords: Any) -> str | None:
    """Why the arguments do not fit, if they do not."""
    if signature is None:
        return None
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        return f"the arguments do not fit {_text_of(signature)}: {message_of(error)}"
    return None


def _text_of(signature: inspect.Signature) -> str:
    try:
        return str(signature)
    except Exception:  # from the repr of a default or an annotation
        return f"({', '.join(signature.parameters)})"


def _log(request: int, headline: str, error: BaseException) -> None:
    headline = headline.partition("\n")[0]
    logs.write(request, logs.ERROR, f"{headline}\n{traceback_of(error)}".rstrip())
    logs.pass_to_logging(headline, error, _frames_of(error))


def _retire_if_out_of_memory(error: BaseException) -> None:
    """Also where the MemoryError was turned into another exception, or is one of a group."""
    errors = [error]
    for _ in range(_CAUSES_MAX):
        if not errors:
            return
        error = errors.pop()
        if isinstance(error, MemoryError):
            _native.out_of_memory()
            return
        if (cause := error.__cause__ or error.__context__) is not None:
            errors.append(cause)
        if sys.version_info >= (3, 11) and isinstance(error, BaseExceptionGroup):  # noqa: F821
            errors += error.exceptions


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
    request: int, error: BaseException, call: tuple[Any, Any, Any] | None = None
) -> None:
    """Answer a request whose handler raised. With no traceback, `call` was never entered."""
    if _native.is_stray():
        leave_stray(error)
    _retire_if_out_of_memory(error)
    if call is not None and isinstance(error, TypeError) and error.__traceback__ is None:
        function, args, keywords = call
        why = signature_mismatch(signature_of(function, follow_wrapped=False), args, keywords or {})
        error = error if why is None else WrongArguments(why)
    logs.finish_lines(request)
    if _native.info(request) is None:  # it was turned away, or its result refused
        if isinstance(error, SystemExit):
            uncaught(error)
        return
    try:
        _answer_raised(request, error)
    except Exception as inner:  # from the exception's own code, such as a missing attribute
        _retire_if_out_of_memory(inner)
        kind = type(error).__name__
        why = f"the handler raised {kind}, and reading that raised {summary_of(inner)}"
        logs.write(request, logs.ERROR, why)
        _native.fail(request, "handler", c_text(why), c_text(kind))


def _answer_raised(request: int, error: BaseException) -> None:
    if serves_site:
        _answer_for_site(request, error)
    elif isinstance(error, WrongArguments):
        _send(request, "bad_request", str(error), data=error.data)
    elif isinstance(error, Unsendable):
        unencodable(request, error)
    elif isinstance(error, Stopped):
        _send(request, error.code, error.message)
    elif isinstance(error, Throttled):
        _native.throttled(request)
    elif isinstance(error, HandlerError):
        _fail(request, error, str(error.type), str(error.message), error.data, error.status)
    elif isinstance(error, SystemExit):
        message = f"the handler called sys.exit({error.code!r}); its worker will be replaced"
        _native.retire()
        _log(request, message, error)
        _fail(request, error, "SystemExit", message)
    else:
        _log(request, f"the handler raised {summary_of(error)}", error)
        _answer_unexpected(request, error)


def _answer_for_site(request: int, error: BaseException) -> None:
    """No exception chooses a site's status or has its request run again, and each is logged."""
    info = _native.info(request)
    what = info[5].get("http", "the application") if info else "the application"
    if isinstance(error, SystemExit):
        message = f"{what} called sys.exit({error.code!r}); its worker will be replaced"
        _native.retire()
    else:
        message = f"{what} raised {summary_of(error)}"
    _log(request, message, error)
    _send(request, "handler", message, type(error).__name__)


def _answer_unexpected(request: int, error: BaseException) -> None:
    """The handler has run, so even what its caller is to blame for is no `bad_request`."""
    kind = type(error).__name__
    if isinstance(error, Error):
        _fail(request, error, kind, message_of(error), _nested_error(error), error.status)
    elif misfit := _misfit_of(request, error):
        _fail(request, error, kind, misfit.message, misfit.data, 400)
    else:
        _fail(request, error, kind, message_of(error))


def _misfit_of(request: int, error: BaseException) -> misfits.Misfit | None:
    try:
        return misfits.of_handler(request, error)
    except Exception:  # from users' hooks or annotations; the first exception is the one to tell
        return None


def _nested_error(error: Error) -> dict[str, Any]:
    names = ("code", "message", "started", "request", "incident", "type", "data", "status")
    return {name: getattr(error, name) for name in names if getattr(error, name) is not None}


def _message_for_all(error: BaseException) -> str:
    """For the callers of one batch. Only a literal of the code is sure to quote none of them."""
    message = message_of(error)
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    if codes and any(type(each) is str and each == message for each in codes[-1].co_consts):
        return message
    return f"the handler raised {type(error).__name__} in a shared batch; the log has its text"


def _fail(
    request: int,
    error: BaseException,
    kind: str,
    message: str,
    data: Any = None,
    status: object = None,
) -> None:
    is_shared = len(_native.members(request)) > 1
    if is_shared and not isinstance(error, (HandlerError, Unsendable)):
        message, data, status = _message_for_all(error), None, None
    frames = _bare_traceback_of(error) if is_shared else traceback_of(error)
    # A subclass may mean something else by its `status`.
    number = int(status) if isinstance(status, int) and int(status) in STATUSES else 0
    _send(request, "handler", message or kind, kind, frames, data, number)


def _send(
    request: int,
    code: str,
    message: str,
    kind: str = "",
    frames: str = "",
    data: Any = None,
    status: int = 0,
) -> None:
    message = message[:_MESSAGE_CHARS_MAX]
    details = (c_text(kind), c_text(frames), status)
    try:
        _native.fail(request, code, c_text(message), *details, data)
    except Exception as refusal:
        message += f" (its data cannot be sent: {message_of(refusal)})"
        _native.fail(request, code, c_text(message), *details)


def undecodable(request: int, error: BaseException) -> None:
    why = f"the arguments cannot be decoded: {summary_of(error)}"
    _retire_if_out_of_memory(error)
    if isinstance(error, MemoryError):  # no fault of the caller's, and another worker may do
        _log(request, why, error)
        _fail(request, error, type(error).__name__, why)
    else:
        _native.fail(request, "bad_request", c_text(why))


def unencodable(request: int, error: BaseException) -> None:
    """By these two answers a job knows that its handler has returned, and is not to run again."""
    _retire_if_out_of_memory(error)
    logs.finish_lines(request)
    if isinstance(error, Unsendable):
        why, error = str(error), error.__cause__ or error
    else:
        why = str(Unsendable.because("the result", error))
    _log(request, why, error)
    if isinstance(error, OverflowError) and hasattr(error, "past_limit"):  # ours, not a hook's
        _native.fail(request, "too_large", c_text(why))
    else:
        _fail(request, error, "bad_result", why)


def uncaught(error: BaseException) -> None:
    """An exception that belongs to no request: from a signal handler, a task or a close."""
    if _native.is_stray():
        leave_stray(error)
    _retire_if_out_of_memory(error)
    if isinstance(error, SystemExit):
        _native.retire()
    _log(0, f"uncaught {summary_of(error)}", error)
