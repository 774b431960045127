"""Send what is printed or logged to the pool's log, a line at a time, tagged with its request."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import sys
import threading
from typing import Any

from . import _native, current

DEBUG, INFO, WARNING, ERROR = range(4)  # enum mw_log_level
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)
_LINE_BYTES_MAX = 4096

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


class _Handler(logging.Handler):
    def __init__(self, level: int = logging.NOTSET) -> None:
        super().__init__(level)
        self.setFormatter(logging.Formatter("%(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            level = sum(record.levelno >= least for least in _LEVELS[1:])
            write(current.request(), level, self.format(record))
        except Exception:
            self.handleError(record)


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
    """Before users' code loads. The root logger is left alone, for that code to configure."""
    sys.stdout = _open_stream(1, "<stdout>")
    sys.stderr = _open_stream(2, "<stderr>")
    logging.lastResort = _Handler(logging.WARNING)
    _native.watch_lines(_unfinished)
    os.register_at_fork(after_in_child=_unfinished.clear)


def capture_logging() -> None:
    """After it has loaded: take the records that would go nowhere, or to the console."""
    root = logging.getLogger()
    if not root.handlers:
        root.addHandler(_Handler())
        if root.level == logging.WARNING:
            root.setLevel(_LEVELS[_native.setting("log_level")])
    for console in list(root.handlers):
        if type(console) is logging.StreamHandler and console.stream in (sys.stdout, sys.stderr):
            root.removeHandler(console)
            root.addHandler(_in_place_of(console))


def _in_place_of(console: logging.Handler) -> logging.Handler:
    """A handler with the same level, filters and format, whose records keep their severity."""
    handler = _Handler(console.level)
    handler.filters = console.filters
    if console.formatter is not None and console.formatter._fmt != logging.BASIC_FORMAT:
        handler.setFormatter(console.formatter)
    return handler
