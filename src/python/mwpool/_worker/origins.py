"""Remember which line of the code made each socket, file and thread, while code that may be forked
loads. An audit hook cannot be removed, so no other process has this one."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import snapshot
from .failures import is_ours

_WRITABLE = os.O_WRONLY | os.O_RDWR

_watching = False
_objects: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()  # those with a fileno
_threads: weakref.WeakKeyDictionary[threading.Thread, str] = weakref.WeakKeyDictionary()
_paths: dict[str, str] = {}


@contextlib.contextmanager
def watching() -> Iterator[None]:
    global _watching
    _watching = True
    sys.addaudithook(_on_audit_event)
    thread_class: Any = threading.Thread
    start = thread_class.start

    # Before Python 3.12 a new thread is no audit event.
    def start_and_remember(thread: threading.Thread) -> None:
        _threads[thread] = _place()
        start(thread)

    thread_class.start = start_and_remember
    try:
        yield
    finally:
        _watching = False
        if thread_class.start is start_and_remember:  # a library may have wrapped it in turn
            thread_class.start = start


def of_thread(number: int) -> str:
    for thread, place in list(_threads.items()):
        if thread.native_id == number:
            return f"{place} ({thread.name})"
    return ""


def of_descriptor(fd: int) -> str:
    for thing, place in list(_objects.items()):
        with contextlib.suppress(ValueError):  # it is closed
            if thing.fileno() == fd:
                return place
    return _paths.get(os.path.realpath(f"/proc/self/fd/{fd}"), "")


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    if not _watching:
        return
    # What a hook raises, the code gets. Such things as a bare _socket have no weak references.
    with contextlib.suppress(TypeError, ValueError, OSError, AttributeError):
        if event == "socket.__new__":
            _objects[args[0]] = _place()
        elif event == "sqlite3.connect" or (event == "open" and args[2] & _WRITABLE):
            _paths[os.path.realpath(os.fsdecode(args[0]))] = _place()
        elif event == "subprocess.Popen":
            process: Any = sys._getframe(1).f_locals.get("self")
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                _objects[pipe] = _place()


def _place() -> str:
    """The innermost line of the user's own code, or else of an installed package."""
    frame: FrameType | None = sys._getframe()
    fallback = ""
    while frame is not None:
        path = frame.f_code.co_filename
        if not (is_ours(path) or path.startswith("<") or frame.f_back is None):
            if not snapshot.is_installed(path):
                return f"{path}, line {frame.f_lineno}"
            if not fallback and "-packages/" in path:
                fallback = f"{path}, line {frame.f_lineno}"
        frame = frame.f_back
    return fallback
