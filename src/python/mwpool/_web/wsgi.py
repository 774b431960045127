"""Declare a WSGI application. The extension serves it, in workers/python/web/wsgi.c."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._worker import _native

_FILE_BLOCK_BYTES = 256 * 1024  # WEB_PIECE_MAX


def declare(application: Callable[..., Any]) -> None:
    count = _native.setting("threads") or 1
    constants = {
        "wsgi.version": (1, 0),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": count > 1,
        "wsgi.multiprocess": True,  # even one worker overlaps with its successor
        "wsgi.run_once": False,
        "wsgi.file_wrapper": FileWrapper,
        "wsgi.input_terminated": True,
        "SERVER_SOFTWARE": "mwpool",
    }
    if count == 1:
        _native.add_wsgi(application, constants, io.BytesIO, open)
    else:
        from . import threads

        _native.add_wsgi(application, constants, io.BytesIO, open, count, *threads.declare(count))


class FileWrapper:
    """Gives a file's bytes from its position on. Werkzeug seeks in one to serve a range."""

    def __init__(self, filelike: Any, blksize: int = 8192) -> None:
        self.filelike = filelike
        self.blksize = max(blksize, _FILE_BLOCK_BYTES) if _is_at_hand(filelike) else blksize
        if hasattr(filelike, "close"):
            self.close = filelike.close

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        block: bytes = self.filelike.read(self.blksize)
        if not block:
            raise StopIteration
        return block

    def seekable(self) -> bool:
        return bool(hasattr(self.filelike, "seekable") and self.filelike.seekable())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> Any:
        return self.filelike.seek(offset, whence)

    def tell(self) -> Any:
        return self.filelike.tell()


def _is_at_hand(file: Any) -> bool:
    """To wait for a large block from a pipe or a socket would hold back what has come."""
    try:
        return isinstance(file, io.BytesIO) or stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except (AttributeError, OSError, TypeError, ValueError):
        return False
