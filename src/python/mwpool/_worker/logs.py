"""Send what is printed or logged to the pool's log, tagged with its request.

Loggers, handlers and levels are the code's own, as in any process. Only the console differs: what a
handler writes there while it handles a record is one entry of the pool's log, at its level.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from . import _native, current

DEBUG, INFO, WARNING, ERROR = range(4)  # enum mw_log_level
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)
_LINE_BYTES_MAX = 4096
_ENTRY_BYTES_MAX = 7000  # the pool's log cuts a message off at 8000
# Attributes of a record, which go with it through a queue.
_REQUEST = "_mwpool_request"
_IS_IN_POOLS_LOG = "_mwpool_logged"
# In logging.handlers, which is slow to import.
_BUFFERING_HANDLERS = ("QueueHandler", "BufferingHandler")

# By request, thread and descriptor, so that concurrent writers do not share a line.
_unfinished: dict[tuple[int, int, int], bytes] = {}


def c_text(text: str) -> bytes:
    """Any string as a C string."""
    return text.encode("utf-8", "backslashreplace").replace(b"\0", b"\\x00")


def write(request: int, level: int, text: str) -> None:
    _native.log(request, level, c_text(text))


def _write_line(request: int, line: bytes) -> None:
    for start in range(0, len(line), _LINE_BYTES_MAX):
        piece = line[start : start + _LINE_BYTES_MAX]
        _native.log(request, INFO, piece.replace(b"\0", b"\\x00"))


def finish_lines(request: int | None = None) -> None:
    """Write the lines that lack their end: all, or all but those of other requests in hand."""
    for key in list(_unfinished):
        if request in (None, key[0]) or _native.info(key[0]) is None:
            _write_line(key[0], _unfinished.pop(key, b""))


class _Entry:
    """Gathers what this thread prints within the block. With no level, that is dropped."""

    def __init__(self, request: int, level: int | None) -> None:
        self._request, self._level = request, level
        self.text = b""

    def __enter__(self) -> _Entry:
        self._outer, _thread.entry = _thread.entry, self
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.entry = self._outer
        self._write(self.text.removesuffix(b"\n"))

    def add(self, data: bytes) -> None:
        text, start = self.text + data, 0
        while len(text) - start > _ENTRY_BYTES_MAX:
            limit = start + _ENTRY_BYTES_MAX
            end = text.rfind(b"\n", start, limit) + 1 or limit
            self._write(text[start:end].removesuffix(b"\n"))
            start = end
        self.text = text[start:]

    def _write(self, text: bytes) -> None:
        if text and self._level is not None:
            _native.log(self._request, self._level, text.replace(b"\0", b"\\x00"))


class _Thread(threading.local):
    entry: _Entry | None = None


_thread = _Thread()


class _Lines(io.RawIOBase):
    """What lies under sys.stdout or sys.stderr. Subprocesses still get the real descriptor."""

    def __init__(self, fd: int, name: str) -> None:
        self._fd = fd
        self.name = name

    def fileno(self) -> int:
        return self._fd

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        if _thread.entry is not None:
            _thread.entry.add(data)
            return len(data)
        request = current.request()
        key = (request, threading.get_ident(), self._fd)
        *lines, rest = (_unfinished.pop(key, b"") + data).split(b"\n")
        for line in lines:
            _write_line(request, line.removesuffix(b"\r"))
        if len(rest) >= _LINE_BYTES_MAX:
            _write_line(request, rest)
        elif rest:
            _unfinished[key] = rest
        return len(data)


def _open_stream(fd: int, name: str) -> Any:
    lines: Any = _Lines(fd, name)
    return io.TextIOWrapper(lines, "utf-8", "backslashreplace", write_through=True)


def flush() -> None:
    """Before the process exits. Users' code may have replaced, closed or bypassed our streams."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if stream is not None:
                stream.flush()
    finish_lines()


def capture_output() -> None:
    """Before users' code loads."""
    sys.stdout = _open_stream(1, "<stdout>")
    sys.stderr = _open_stream(2, "<stderr>")
    threading.excepthook = _printing_errors(threading.excepthook)
    sys.unraisablehook = _printing_errors(sys.unraisablehook)
    _native.watch_lines(_unfinished)
    os.register_at_fork(after_in_child=_unfinished.clear)


def _printing_errors(hook: Callable[[Any], object]) -> Callable[[Any], None]:
    def print_error(arguments: Any) -> None:
        with _Entry(current.request(), ERROR):
            hook(arguments)

    return print_error


def capture_logging() -> None:
    """Before users' code loads. Every handler passes through Handler.handle, whatever its class,
    its logger or its thread, and however late it is added."""
    handle = logging.Handler.handle

    @functools.wraps(handle)
    def handle_as_entry(handler: logging.Handler, record: logging.LogRecord) -> Any:
        if getattr(record, _IS_IN_POOLS_LOG, False):
            with _Entry(0, None):
                return _bypasses_our_streams(handler) or handle(handler, record)
        level = sum((record.levelno or 0) >= least for least in _LEVELS[1:])
        with _Entry(_request_of(record, handler), level) as entry:
            handled = handle(handler, record)
            if entry.text and getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT:
                # The pool's log gives the level itself.
                basic, ours = f"{record.levelname}:{record.name}:", f"{record.name}: "
                entry.text = entry.text.replace(c_text(basic), c_text(ours), 1)
            return handled

    logging.Handler.handle = handle_as_entry  # type: ignore[method-assign,assignment]
    logging.lastResort = logging.StreamHandler(_open_stream(2, "<stderr>"))
    logging.lastResort.setFormatter(logging.Formatter("%(name)s: %(message)s"))


class _PoolsLevel(int):
    """A level that the code did not choose."""


def follow_log_level(log_level: int) -> None:
    """Code that never sets logging up is heard at the pool's `log_level`. Once it adds a handler,
    the root has Python's own level, unless the code has given it another."""
    root, add_handler = logging.getLogger(), logging.Logger.addHandler

    @functools.wraps(add_handler)
    def add_and_step_back(logger: logging.Logger, hdlr: logging.Handler) -> None:
        is_set_up = not (isinstance(hdlr, logging.NullHandler) or _is_implied(sys._getframe(1)))
        if is_set_up and type(root.level) is _PoolsLevel:
            root.setLevel(logging.WARNING)
        add_handler(logger, hdlr)

    if not root.handlers and root.level == logging.WARNING:  # a sitecustomize may have set it up
        root.setLevel(_PoolsLevel(_LEVELS[log_level]))
        logging.Logger.addHandler = add_and_step_back  # type: ignore[method-assign,assignment]


def _is_implied(adder: FrameType) -> bool:
    """Whether it is the basicConfig that logging.info() and its like call by themselves."""
    caller = adder.f_back
    return adder.f_code.co_name == "basicConfig" and bool(
        caller and caller.f_globals is vars(logging)
    )


def _bypasses_our_streams(handler: logging.Handler) -> bool:
    """It writes straight to the server's own output, which is where the pool's log goes."""
    stream = getattr(handler, "stream", None)
    return stream is not None and stream in (sys.__stdout__, sys.__stderr__)


def _request_of(record: logging.LogRecord, handler: logging.Handler) -> int:
    """A record that a handler keeps for later takes its request along."""
    if hasattr(record, _REQUEST):
        return int(getattr(record, _REQUEST)) if record.process in (None, os.getpid()) else 0
    request = current.request()
    handlers = sys.modules.get("logging.handlers")
    if isinstance(handler, tuple(getattr(handlers, name, ()) for name in _BUFFERING_HANDLERS)):
        setattr(record, _REQUEST, request)
    return request


def _mark_as_logged(record: logging.LogRecord) -> bool:
    """A filter, since a logger's class may drop `extra`, as Salt's does."""
    setattr(record, _IS_IN_POOLS_LOG, True)
    return True


def pass_to_logging(message: str, error: BaseException, frames: TracebackType | None) -> None:
    """Give the code's own handlers, such as a file or Sentry, an error that the pool's log has."""
    logger = logging.getLogger("mwpool.worker")
    logger.disabled = False  # dictConfig disables each logger that it finds and is not told of
    logger.addFilter(_mark_as_logged)  # unless it is there already
    try:
        logger.error(message, exc_info=(type(error), error, frames))
    except Exception as inner:  # from a filter or a handler
        write(current.request(), ERROR, f"logging that raised {type(inner).__name__}")
