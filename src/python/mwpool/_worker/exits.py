"""End a worker or a template as a Python program ends, and say at each step what it waits for."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import itertools
import logging
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from . import _native, logs

# For so much of close_timeout, things end in order. The rest is for what must not be lost.
_ORDERLY_SHARE = 0.8
_LARGE_HEAP_BLOCKS = 1_000_000
_RUNNING_HOOKS = b"running its atexit hooks"
_ARCHIVES = (("zipfile", "ZipFile"), ("tarfile", "TarFile"), ("shelve", "Shelf"))
_PLAIN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_FILE: type = io.IOBase.__base__  # type: ignore[assignment]

# Those that the template had open. A collection no longer finds them, since they are frozen.
_inherited: weakref.WeakSet[Any] = weakref.WeakSet()
_owns_code = False

# The idents of the threads that are stuck in requests. Each has had its incident.
abandoned_threads: Callable[[], set[int]] = set


def own_code() -> None:
    """In a worker that is about to load the code for itself."""
    global _owns_code
    _owns_code = True


def before_forks() -> None:
    """In a template that holds the code. What is buffered now, each worker would write again."""
    global _owns_code
    _owns_code = False  # if it began as a worker
    _inherited.update(file for file in _open_files() if isinstance(file, _PLAIN_FILES))
    _flush(list(_inherited))


def disown_template() -> None:
    """In its worker: the hooks so far clean up what the template still owns."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False


def never_join(thread: threading.Thread) -> None:
    vars(thread)["join"] = _return_at_once


def join_again(thread: threading.Thread) -> None:
    if vars(thread).get("join") is _return_at_once:
        del vars(thread)["join"]


def finish() -> None:
    global _owns_code
    # What never ends costs its worker an incident, but not what the rest has written.
    signal.signal(signal.SIGALRM, _save_around_threads)
    signal.setitimer(signal.ITIMER_REAL, _native.setting("close_timeout_ns") / 1e9 * _ORDERLY_SHARE)
    _name_threads()
    try:
        if abandoned := abandoned_threads():
            _owns_code = False  # Python's own way out would wait for them
            _end_threads_but(abandoned)
        else:
            threading._shutdown()  # type: ignore[attr-defined]
    finally:
        signal.signal(signal.SIGALRM, _save_around_hooks)
        _run_hooks()
        signal.setitimer(signal.ITIMER_REAL, 0)
        _allow_for_heap()
        _save_files(close=not _owns_code)


def leave(status: int) -> NoReturn:
    """Only a worker that loaded the code takes Python's own way out. A preloaded one would finalize
    what it shares with the others; and a template has served nothing, so it has nothing to save."""
    if not _owns_code:
        os._exit(status)
    _allow_for_heap()
    _native.let_go()
    sys.exit(status)


def discard() -> NoReturn:
    """Its data is out of date, and a hook or a finalizer might save that over the new."""
    finalize: Any = weakref.finalize
    for finalizer, info in list(finalize._registry.items()):
        if getattr(info.func, "__module__", None) == "tempfile":
            with contextlib.suppress(OSError, Warning):
                finalizer()
    os._exit(0)


def _return_at_once(timeout: float | None = None) -> None:
    pass


def _end_threads_but(abandoned: set[int]) -> None:
    """The others may be waiting for those, so they get only part of the time."""
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    for thread in others:
        if thread.ident in abandoned:
            never_join(thread)

    def end() -> None:
        for hook in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
            hook()
        for thread in others:
            if not thread.daemon:
                thread.join()

    ender = threading.Thread(target=end, daemon=True)
    ender.start()
    ender.join(_native.setting("close_timeout_ns") / 1e9 * _ORDERLY_SHARE / 2)


def _allow_for_heap() -> None:
    """To search and free millions of objects takes seconds, and is no hang."""
    if sys.getallocatedblocks() > _LARGE_HEAP_BLOCKS:
        _native.take_time()


def _name_threads() -> None:
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    names = ", ".join(f'"{each.name}"' for each in others if not each.daemon)
    _native.step(logs.c_text(f"waiting for thread {names}" if names else "exiting"))


def _run_hooks() -> None:
    _native.step(_RUNNING_HOOKS)
    atexit._run_exitfuncs()


def _save_around_threads(number: int, frame: object) -> None:
    _run_hooks()
    _save_files()
    _name_threads()


def _save_around_hooks(number: int, frame: object) -> None:
    _save_files()
    _native.step(_RUNNING_HOOKS)


def _save_files(close: bool = False) -> None:
    """An archive is whole only once it is closed; `close` does that where no finalizer will."""
    _native.step(b"flushing its files")
    files = _open_files()
    if close:
        logging.shutdown()
        _flush(files)
        for file in sorted(files, key=lambda file: isinstance(file, _FILE)):  # outermost first
            with contextlib.suppress(OSError, ValueError):
                if not isinstance(file, _PLAIN_FILES) and getattr(file, "writable", lambda: True)():
                    file.close()
    _flush([*_inherited, *files])
    logs.flush()


def _open_files() -> list[Any]:
    """With no Python code run for each object, and none of isinstance's waking of lazy proxies."""
    archives = (getattr(sys.modules.get(module), name, None) for module, name in _ARCHIVES)
    kinds = [_FILE, *filter(None, archives)]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    objects = gc.get_objects()
    address = object.__hash__  # id() would call audit hooks, and a class may be unhashable
    are_files = map(set(map(address, kinds)).__contains__, map(address, map(type, objects)))
    return list(itertools.compress(objects, are_files))


def _flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # it is closed, or its reader has gone
            if isinstance(file, _PLAIN_FILES) and file.writable():
                file.flush()
