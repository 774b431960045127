"""End a worker or a template as a Python program ends, and say at each step what it waits for."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import threading
import weakref
from typing import Any, NoReturn

from . import _native, logs

# So much of close_timeout is the threads' alone. The rest is for what must not be lost with them.
_THREADS_SHARE = 0.8
_PLAIN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_FILE: type = io.IOBase.__base__  # type: ignore[assignment]

# Those that the template had open. A collection no longer finds them, since they are frozen.
_inherited: weakref.WeakSet[Any] = weakref.WeakSet()
_shares_code = False


def before_forks() -> None:
    """In a template that holds the code. What is buffered now, each worker would write again."""
    _inherited.update(file for file in _open_files() if isinstance(file, _PLAIN_FILES))
    _flush(list(_inherited))


def disown_template() -> None:
    """In its worker: the hooks so far clean up what the template still owns."""
    global _shares_code
    _shares_code = True
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False


def finish() -> None:
    # A thread that never ends costs its worker an incident, but not what the others have written.
    signal.signal(signal.SIGALRM, _save_while_waiting)
    signal.setitimer(signal.ITIMER_REAL, _native.setting("close_timeout_ns") / 1e9 * _THREADS_SHARE)
    _name_threads()
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        _save()


def leave(status: int) -> NoReturn:
    """By Python's own way out, unless that would finalize what the template still owns."""
    if _shares_code:
        os._exit(status)
    gc.unfreeze()
    _native.let_go()
    sys.exit(status)


def _name_threads() -> None:
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    names = ", ".join(f'"{each.name}"' for each in others if not each.daemon)
    _native.step(logs.c_text(f"waiting for thread {names}" if names else "exiting"))


def _save_while_waiting(number: int, frame: object) -> None:
    _save(is_last=False)
    _name_threads()


def _save(is_last: bool = True) -> None:
    _native.step(b"flushing its files")
    _flush([*_inherited, *_open_files()])
    _native.step(b"running its atexit hooks")
    atexit._run_exitfuncs()
    _native.step(b"flushing its files")
    if _shares_code and is_last:
        logging.shutdown()
        _close_own_archives()
    _flush([*_inherited, *_open_files()])
    logs.flush()


def _open_files() -> list[Any]:
    # Not isinstance, which would wake lazy proxies.
    return [each for each in gc.get_objects() if issubclass(type(each), _FILE)]


def _flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # it is closed, or its reader has gone
            if isinstance(file, _PLAIN_FILES) and file.writable():
                file.flush()


def _close_own_archives() -> None:
    """A compressed file is whole only once it is closed, which no finalizer will do here."""
    for file in _open_files():
        with contextlib.suppress(OSError, ValueError):
            if not isinstance(file, _PLAIN_FILES) and file.writable():
                file.close()
