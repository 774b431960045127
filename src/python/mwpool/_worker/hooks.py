"""Tell the import's atexit hooks that are the code's own from those of libraries. Its own may save
what handlers gather, so each worker must run them; the others tidy up after the import."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import os
from collections.abc import Iterator
from typing import Any

from . import sources
from .loader import LoadError
from .spies import spy

_own: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []
_temporary: list[str] = []  # folders that the import made, as mkdtemp does
_are_for_workers = False
_access = os.access  # unwatched, since our own look is no input of the import


@contextlib.contextmanager
def watching() -> Iterator[None]:
    with spy(atexit, "register", _on_register), spy(atexit, "unregister", _on_unregister):
        with spy(os, "mkdir", _on_mkdir):
            yield


def exist() -> bool:
    return bool(_own)


def forget() -> None:
    """They hold their modules' objects, which must be finalized."""
    _own.clear()


def _on_register(function: Any, /, *args: Any, **keywords: Any) -> None:
    inner = function.func if isinstance(function, functools.partial) else function
    code = getattr(inspect.unwrap(inner), "__code__", None)
    if code is not None and sources.has(code.co_filename):
        _own.append((function, args, keywords))


def _on_unregister(function: Any) -> None:
    _own[:] = [hook for hook in _own if hook[0] != function]


def _on_mkdir(path: Any, mode: int = 0o777, **keywords: Any) -> None:
    if mode == 0o700 and not _access(path, os.F_OK):
        _temporary.append(os.path.abspath(path))


def leave_to_workers() -> None:
    """In a process that is about to become the template, though no setting asked for one."""
    global _are_for_workers
    if _own and (shared := _find_shared()):
        name = getattr(_own[0][0], "__qualname__", _own[0][0])
        raise LoadError(
            f"the workers would share {shared}, and the atexit hook {name} may be meant for that or"
            " for each worker; do its work in a resource, shared or not, or set preload"
        )
    _are_for_workers = True
    for function, _, _ in _own:
        atexit.unregister(function)


def _find_shared() -> str:
    """Something that a hook might take from the other workers, when the first of them ends."""
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "a program that the import started"
    return next(filter(os.path.exists, _temporary), "")


def after_fork() -> None:
    for function, args, keywords in _own if _are_for_workers else ():
        atexit.register(function, *args, **keywords)
